"""Adding, reconfiguring and verifying."""

import asyncio

import pytest
from msgspec.structs import replace

from sutler.broker.mounts import mounted_sources
from sutler.broker.operations.add import add
from sutler.broker.operations.describe import describe
from sutler.broker.operations.list import list_sources
from sutler.broker.operations.remove import remove
from sutler.broker.operations.update import update
from sutler.broker.operations.verify import verify
from sutler.broker.operations.write import write
from sutler.core.errors import SutlerError
from sutler.core.results import text_of
from sutler.core.source import Capability, Listing, Mount
from tests.support.children import legacy_child
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio


async def test_a_slow_add_answers_in_progress_and_a_repeat_picks_it_up(make_broker, context, sutler):
    broker, command = make_broker(), fixture_command("--slow-start", 1)
    with pytest.raises(SutlerError) as waiting:
        await add(broker, replace(context, patience=0.01), command, "fx")
    assert waiting.value.code == "in_progress"
    assert (await add(broker, context, command, "fx"))["total"] == 9
    assert len(sutler.audit("verify")) == 1


async def test_a_cancelled_add_leaves_nothing(make_broker, context):
    broker, started = make_broker(), asyncio.Event()
    watching = replace(context, progress=lambda *_: started.set())
    adding = asyncio.create_task(add(broker, watching, fixture_command("--mute"), "fx"))
    await started.wait()
    adding.cancel()
    await broker.tasks.wait(60)
    assert not broker.catalog.visible(context)
    assert not list(broker.runtime.home.root.glob("homes/*"))


async def test_a_source_stays_as_it_was_until_its_reconfiguration_succeeds(make_broker, context):
    broker = make_broker(mount_timeout=20)
    await add(broker, context, fixture_command(), "fx")
    with pytest.raises(SutlerError, match="no-such-flag"):
        await add(broker, context, fixture_command(), "fx", {"args": ["--no-such-flag"]})
    assert text_of(await broker.invoker.call("fx.echo", {"text": "still"}, context)) == "still"
    assert (await add(broker, context, fixture_command(), "fx", {"args": ["--tools", "12"]}))["total"] == 12


async def test_the_folders_that_are_listed_are_those_of_the_callers_project(make_broker, context, sutler):
    broker, other = make_broker(), replace(context, project=sutler.folder / "other")
    other.project.mkdir()
    await add(broker, context, fixture_command(), "fx")
    for caller in (context, other):
        assert list_sources(broker, caller, "fx")["access"] == {"read": [str(caller.project)]}


async def test_a_default_alias_is_reused_for_the_same_thing_and_never_taken_from_another(make_broker, context):
    broker = make_broker()
    commands = (fixture_command(), fixture_command(), fixture_command("--noisy"))
    assert [(await add(broker, context, command))["alias"] for command in commands] == [
        "fixture",
        "fixture",
        "fixture-2",
    ]


async def test_verification_calls_harmless_tools_and_stores_the_evidence(make_broker, context):
    broker = make_broker()
    await add(broker, context, fixture_command(), "fx")
    evidence = (await verify(broker, context, "fx"))["evidence"]
    assert (evidence["verdict"], [probe["tool"] for probe in evidence["probes"]]) == (
        "verified",
        ["echo", "structured"],
    )
    assert (await describe(make_broker(), context, "fx.echo"))["evidence"] == evidence


async def test_a_malformed_definition_costs_only_itself(make_broker, context):
    broker = make_broker()
    answer = await add(broker, context, legacy_child("--odd"), "kid")
    assert [("no name" in text, "bad_schema" in text) for text in answer["warnings"]] == [(True, False)] * 2 + [
        (False, True)
    ]
    for name in ("empty_schema", "remote_ref"):
        assert text_of(await broker.invoker.call(f"kid.{name}", {"a": 1}, context)) == name


async def test_automatic_mounts_fit_their_bytes_and_stay_in_the_projects_that_use_them(make_broker, context, tmp_path):
    broker, other = make_broker(), replace(context, project=tmp_path)
    await add(broker, context, fixture_command("--tools", 9), "small")
    small = broker.catalog.sources["small"]
    wordy = Capability("chart", {"name": "chart", "description": "word " * 3200, "inputSchema": {"type": "object"}})
    broker.catalog.save(replace(small.record, alias="wordy"), Listing([wordy]), {})

    def mounted(caller, **chosen):
        settings = replace(broker.runtime.settings, **chosen)
        found = mounted_sources(broker.catalog.visible(caller), settings, caller.project, hot=True)
        return [one.record.alias for one in found]

    assert (mounted(context), mounted(other)) == (["small"], [])
    assert mounted(context, mount_limit=100) == mounted(context, mount_bytes=40_000) == ["small", "wordy"]
    await broker.invoker.call("small.echo", {"text": "hello"}, other)
    assert mounted(context) == mounted(other) == ["small"]
    broker.catalog.amend("wordy", mount=Mount("owner"))
    broker.catalog.amend("small", mount=Mount())  # as 0.1.0 stored it
    assert mounted(replace(context, project=None)) == ["small", "wordy"]


async def test_whole_sources_are_mounted_up_to_the_limit_and_lists_are_paged(make_broker, context):
    broker = make_broker(mount_limit=20)
    for alias, tools in (("first", 9), ("large", 120), ("third", 11), ("fourth", 10)):
        await add(broker, context, fixture_command("--tools", tools), alias)

    def mounted(hot):
        return [
            one.record.alias
            for one in mounted_sources(
                broker.catalog.visible(context), broker.runtime.settings, context.project, hot=hot
            )
        ]

    assert mounted(hot=True) == ["first", "third"]
    broker.catalog.amend("large", mount=Mount("owner"))
    assert (mounted(hot=True), mounted(hot=False)) == (["first", "large", "third"], ["large"])

    names, page = [], {"next_cursor": None}
    while "next_cursor" in page:
        page = list_sources(broker, context, "large", page["next_cursor"])
        names += [one["name"] for one in page["capabilities"]]
    assert len(set(names)) == len(names) == page["total"] == 120


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({"alias": "../up"}, "bad_alias"),
        ({"alias": "a__b"}, "bad_alias"),
        ({"alias": "written"}, "bad_alias"),
        ({"access": {"reed": ["."]}}, "bad_access"),
        ({"access": {"read": ["nowhere"]}}, "bad_access"),
        ({"access": {"read": ["~/.sutler"]}}, "bad_access"),
        ({"access": {"network": ["localhost"]}}, "bad_access"),
        ({"access": {"network": ["a b"]}}, "bad_access"),
        ({"access": {"network": 1}}, "bad_access"),
        ({"access": {"network": [":"]}}, "bad_access"),
        ({"access": {"network": ["x:" + "9" * 5000]}}, "bad_access"),
    ],
)
async def test_bad_arguments_are_refused_before_anything_runs(make_broker, context, more, code):
    with pytest.raises(SutlerError) as refused:
        await add(make_broker(), context, fixture_command(), **more)
    assert refused.value.code == code


async def test_removing_a_written_tool_forgets_that_it_worked(make_broker, context):
    broker = make_broker()
    await write(broker, context, "one", "Give one.", "def main(arguments):\n    return 1", examples=[{"arguments": {}}])
    await broker.invoker.call("written.one", {}, context)
    assert "written.one" in broker.call_history.worked(context)
    await remove(broker, context, "written.one")
    assert "written.one" not in broker.call_history.worked(context)


async def test_an_update_keeps_the_folders_of_the_project_that_it_is_run_in(make_broker, context, sutler):
    broker, other = make_broker(), replace(context, project=sutler.folder / "other")
    other.project.mkdir()
    await add(broker, context, fixture_command(), "fx")
    await add(broker, other, fixture_command(), "fx", access={})
    await update(broker, context, "fx")
    assert list_sources(broker, context, "fx")["access"] == {"read": [str(context.project)]}
