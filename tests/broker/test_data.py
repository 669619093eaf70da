"""A source's data stays through every reconfiguration, and never gains the network unasked once it has seen files."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from sutler.broker.operations.add import add
from sutler.broker.operations.secrets import forget_secret
from sutler.broker.operations.update import update
from tests.broker.notes import Notes, notes_command, refused
from tests.support.scratch import SUTLER, eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def notes(make_broker, context):
    return Notes(make_broker(), context)


@pytest.fixture
def other(context, sutler):
    (sutler.folder / "other").mkdir()
    return replace(context, project=sutler.folder / "other")


async def test_data_stays_when_access_settings_code_or_version_change(notes, context):
    outbox = Path((await notes.add(network=True))["outbox"])
    await notes.call("keep", text="a year")
    (outbox / "report").write_text("done")
    for change in ({"network": True}, {}, {"network": True}, {"settings": {"COLOUR": "red"}}, {"read": ["."]}, {}):
        outbox = Path((await notes.add(**change))["outbox"])
        assert (await notes.call("recall"), (outbox / "report").read_text()) == ("a year", "done"), change
    with open(context.project / "notes.py", "a") as script:
        script.write("# edited\n")
    await update(notes.broker, context, "notes")
    assert await notes.call("recall") == "a year"


@pytest.mark.parametrize("detour", [[], [{}]])
async def test_data_that_saw_files_is_set_aside_online_and_returns_with_the_old_access(notes, detour):
    await notes.add(read=["."])
    await notes.call("keep", text="from the project")
    for access in detour:
        await notes.add(**access)
    assert "set aside" in (await notes.add(network=True))["note"]
    assert await notes.call("recall") == ""
    await notes.call("keep", text="from the web")
    assert "is back" in (await notes.add(read=["."]))["note"]
    assert await notes.call("recall") == "from the project"
    await notes.add(network=True)
    assert await notes.call("recall") == "from the web"


async def test_data_goes_online_when_the_owner_approves_files_with_network_but_not_for_edited_code(notes, context):
    await notes.add(read=["."])
    await notes.call("keep", text="from the project")
    await notes.approved(read=["."], network=True)
    await notes.add(network=True)
    assert await notes.call("recall") == "from the project"
    with open(context.project / "notes.py", "a") as script:
        script.write("# edited\n")
    await notes.add(network=True)
    assert await notes.call("recall") == ""


async def test_an_online_source_that_is_given_files_works_on_a_copy(notes):
    await notes.add(network=True)
    await notes.call("keep", text="a year")
    await notes.add(read=["."])
    assert await notes.call("recall") == "a year"
    await notes.call("keep", text="from the project")
    await notes.add(network=True)
    assert await notes.call("recall") == "a year"


@pytest.mark.parametrize(("online", "found"), [(True, "a year"), (False, "")])
async def test_what_a_failed_add_read_does_not_reach_the_network(notes, context, online, found):
    await notes.add(network=online)
    await notes.call("keep", text="a year")
    (context.project / "fail").write_text("from the project")
    assert (await refused(notes.add(read=["."]))).code == "start_failed"
    await notes.add(network=True)
    assert await notes.call("recall") == found


async def test_an_add_that_is_killed_halfway_leaves_the_data_and_the_alias_usable(notes, sutler):
    await notes.add(network=True)
    await notes.call("keep", text="a year")
    argv = [*SUTLER, "add", notes.command, "--alias", "notes", "--set", "HANG=1", "--network", "none"]
    with subprocess.Popen(argv, env=sutler.env, cwd=sutler.project) as adding:
        eventually(lambda: list(sutler.state.glob("homes/*/hanging")))
        adding.kill()
    await notes.add()
    assert await notes.call("recall") == "a year"


async def test_approving_the_network_in_one_project_does_not_take_anothers_data_online(notes, other):
    await notes.add(read=["."])
    await notes.call("keep", text="first")
    await notes.approved(context=other, read=["."])  # the script is outside that project
    await notes.call("keep", other, text="second")
    await notes.approved(context=other, read=["."], network=True)
    assert ((await refused(notes.call("recall"))).code, await notes.call("recall", other)) == (
        "needs_approval",
        "second",
    )
    await notes.add(context=other, settings={"COLOUR": "red"})
    assert (await notes.call("recall"), await notes.call("recall", other)) == ("first", "second")


async def test_data_that_saw_a_secret_does_not_gain_the_network_once_the_secret_is_gone(notes):
    await notes.add()
    await notes.give_key()
    await notes.call("keep", text="a copy of the key")
    forget_secret(notes.broker, notes.broker.catalog.sources["notes"].record.identity, "notes", "NOTES_KEY")
    await notes.add(network=True)
    assert await notes.call("recall") == ""
    await notes.add()
    assert await notes.call("recall") == "a copy of the key"


async def test_a_record_without_a_history_keeps_its_data_and_counts_as_having_seen_its_folders(notes):
    await notes.add(read=["."])
    await notes.call("keep", text="a year")
    data = replace(notes.broker.catalog.sources["notes"].record.data, spaces=())
    notes.broker.catalog.amend("notes", data=data)  # as 0.1.0 stored it
    await notes.add(network=True)
    assert await notes.call("recall") == ""
    await notes.add(read=["."])
    assert await notes.call("recall") == "a year"


async def test_another_command_cannot_take_an_alias_even_in_a_race(notes, make_broker, context):
    commands = notes.command, notes_command(context.project, "rival.py")
    adds = (add(make_broker(), context, command, "notes") for command in commands)
    outcomes = await asyncio.gather(*adds, return_exceptions=True)
    assert sorted(getattr(outcome, "code", "ok") for outcome in outcomes) == ["alias_taken", "ok"]
    await notes.call("keep", text="mine")
    loser = commands[isinstance(outcomes[0], dict)]
    assert (await refused(add(notes.broker, context, loser, "notes"))).code == "alias_taken"
    assert await notes.call("recall") == "mine"


async def test_data_that_was_set_aside_for_a_secret_returns_when_the_edited_code_gets_it(notes, context):
    await notes.add()
    await notes.call("keep", text="a year")
    await notes.give_key()
    with open(context.project / "notes.py", "a") as script:
        script.write("# edited\n")
    assert "`sutler secret set notes NOTES_KEY`" in (await notes.add())["note"]
    assert await notes.call("recall") == ""
    await notes.give_key()
    assert await notes.call("recall") == "a year"


@pytest.mark.heavy
def test_the_memory_starter_keeps_its_graph_when_it_is_added_by_its_package(sutler):
    package, offline = "npm:@modelcontextprotocol/server-memory", ("--network", "none")
    entities = json.dumps({"entities": [{"name": "zebra", "entityType": "animal", "observations": []}]})
    sutler.json("add", "sutler.starter/memory", *offline)
    sutler.run("invoke", "memory.create_entities", entities)
    for words in ((package, "--alias", "memory"), ("sutler.starter/memory",)):
        assert sutler.json("add", *words, *offline)["alias"] == "memory"
        assert "zebra" in sutler.run("invoke", "memory.read_graph").stdout
    sutler.json("add", package, "--alias", "fresh", *offline)
    sutler.run("invoke", "fresh.create_entities", entities)
    assert "zebra" in sutler.run("invoke", "fresh.read_graph").stdout
