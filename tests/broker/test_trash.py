"""What an agent removes or replaces, the owner can bring back for 30 days."""

import time

import pytest
from msgspec.structs import replace

from sutler.app import App
from sutler.broker.operations.add import add
from sutler.broker.operations.remove import remove
from sutler.broker.operations.trash import list_trash, restore
from sutler.broker.operations.write import write
from sutler.core.results import text_of
from sutler.written_tools import versions
from tests.broker.notes import Notes, notes_command, refused

pytestmark = pytest.mark.anyio


@pytest.fixture
def notes(make_broker, context):
    return Notes(make_broker(), context)


def owner(context, answer="once"):
    async def confirm(prompt):
        return answer

    return replace(context, door="cli", confirm=confirm)


def stored_notes(sutler):
    return sorted(path.read_text() for path in sutler.state.glob("homes/*/notes"))


async def write_number(broker, context, number):
    code = f"def main(arguments):\n    return {number}"
    await write(broker, context, "number", "Give a number.", code, examples=[{"arguments": {}}])


async def test_a_removed_source_comes_back_with_its_data_and_asks_again_for_its_grant(notes, context):
    broker = notes.broker
    await notes.approved("always", write=["."])
    await notes.call("keep", text="a year")
    assert "sutler trash restore notes" in (await remove(broker, context, "notes"))["note"]
    assert (broker.guard.rules.all(), broker.call_history.worked(context)) == ([], {})
    broker.answer((await refused(restore(broker, context, "notes"))).reference, "once")
    await restore(broker, context, "notes")
    assert "notes.keep" in broker.call_history.worked(context)
    assert (await notes.call("recall"), (await list_trash(broker))["trash"]) == ("a year", [])
    assert len(broker.guard.rules.all()) == 1  # the new grant, without the old rule for its calls


async def test_a_secret_in_the_trash_serves_nobody_until_the_owner_restores_it(notes, context):
    broker = notes.broker
    await notes.add()
    await notes.give_key("the-first-key")
    identity = broker.catalog.sources["notes"].record.identity
    await remove(broker, context, "notes")
    assert (await refused(restore(broker, context, "notes"))).code == "needs_owner"
    assert (await refused(restore(broker, owner(context, None), "notes"))).code == "needs_approval"
    await notes.add()
    assert await notes.call("has_key") == "False"
    await notes.give_key("the-second-key")
    await remove(broker, context, "notes")
    await restore(broker, owner(context), (await list_trash(broker))["trash"][1]["id"])
    assert (await notes.call("has_key"), broker.runtime.secrets.get(identity, "NOTES_KEY")) == ("True", "the-first-key")


@pytest.mark.parametrize("how", ["new settings", "secret remove"])
async def test_a_secret_that_an_agent_drops_can_be_restored(notes, context, sutler, how):
    await notes.add()
    await notes.give_key()
    await notes.call("keep", text="a year")
    if how == "new settings":
        assert "with its secrets" in (await notes.add({"COLOUR": "red"}))["note"]
    else:
        sutler.json("secret", "remove", "notes")
    assert await notes.call("has_key") == "False"
    await restore(notes.broker, owner(context), "notes")
    assert (await notes.call("has_key"), await notes.call("recall")) == ("True", "a year")


async def test_a_restore_never_takes_an_alias_and_the_newest_comes_first(notes, context):
    broker = notes.broker
    for text in ("older", "newer"):
        await notes.add()
        await notes.call("keep", text=text)
        await remove(broker, context, "notes")
    await add(broker, context, notes_command(context.project, "rival.py"), "notes")
    assert (await refused(restore(broker, context, "notes"))).code == "alias_taken"
    for alias in ("newer", "older"):
        await restore(broker, context, "notes", alias)
        assert await notes.call("recall", alias=alias) == alias


async def test_only_the_owner_empties_the_trash_and_connected_data_stays(notes, context, sutler):
    await notes.add(read=["."])
    await notes.call("keep", text="set aside")
    await notes.add(network=True)
    await notes.call("keep", text="removed")
    await remove(notes.broker, context, "notes")
    await notes.add()
    await notes.give_key()
    await notes.call("keep", text="connected")
    await notes.add({"COLOUR": "red"})
    assert sutler.run("trash", "empty", "--yes").returncode == 3
    assert stored_notes(sutler) == ["connected", "removed", "set aside"]
    assert sutler.on_terminal("trash", "empty", typed=[("[y", "y")]).returncode == 0
    assert (stored_notes(sutler), sutler.json("trash")["trash"]) == (["connected"], [])
    assert not list(sutler.state.glob("secrets/*"))


async def test_the_trash_keeps_things_for_thirty_days(notes, context, sutler, make_runtime):
    await notes.add()
    await notes.call("keep", text="a year")
    await remove(notes.broker, context, "notes")
    for days, left in ((29, ["a year"]), (31, [])):
        later = App(make_runtime(clock=lambda days=days: time.time() + days * 24 * 3600)).broker
        assert (len((await list_trash(later))["trash"]), stored_notes(sutler)) == (len(left), left)
        await later.close()


async def test_a_written_tool_comes_back_with_its_versions_even_pruned_ones(notes, context, monkeypatch):
    broker = notes.broker
    monkeypatch.setattr(versions, "KEPT_VERSIONS", 2)
    for number in (1, 2, 3):
        await write_number(broker, context, number)
    await remove(broker, context, "written.number")
    await write_number(broker, context, 4)
    assert (await refused(restore(broker, context, "written.number"))).code == "alias_taken"
    await restore(broker, context, "written.number", "three")
    assert text_of(await broker.invoker.call("written.three", {}, context)) == "3"
    await restore(broker, context, "written.number@1")
    history = versions.Versions(broker.runtime).history
    assert [[tool.code[-1] for tool, _ in history(name)] for name in ("three", "number")] == [["3", "2"], ["1", "4"]]


async def test_a_replaced_or_deleted_skill_and_deleted_recipes_come_back(notes, context, sutler):
    broker = notes.broker
    await notes.add()
    await notes.call("recall")
    for description in ("The first.", "The second."):
        skill = {"name": "weekly", "description": description, "steps": ["notes.recall"], "replace": True}
        await broker.invoker.call("skills.save", skill, context)
    (path,) = sutler.state.rglob("weekly/SKILL.md")
    sutler.json("skill", "delete", "weekly")
    for description in ("The second.", "The first."):
        await restore(broker, context, "skill:saved/weekly")
        assert description in path.read_text()
    sutler.json("recipe", "delete", "notes")
    assert not broker.call_history.recipes().all("notes")
    await restore(broker, context, "recipes:notes")
    assert broker.call_history.recipes().all("notes")


async def test_the_advice_for_a_taken_alias_brings_back_the_item_that_was_wanted(notes, context):
    await notes.add()
    await notes.call("keep", text="a year")
    await remove(notes.broker, context, "notes")
    assert "in the trash with its data" in (await notes.add())["note"]
    advice = (await refused(restore(notes.broker, context, "notes"))).next
    await remove(notes.broker, context, "notes")
    await restore(notes.broker, context, advice.partition("trash restore ")[2].partition("`")[0])
    assert await notes.call("recall") == "a year"


async def test_many_versions_of_a_file_share_a_line_and_each_can_be_restored(sutler, make_runtime):
    trash, file = make_runtime().trash, sutler.project / f"{'long' * 30}.csv"
    for number in range(200):
        file.write_text(str(number))
        trash.put("file", str(file), f"version {number}", path=file)
    trash.put("file", str(sutler.project / "b.csv"), "another")
    _, other, grouped, hint = sutler.run("trash").stdout.splitlines()
    assert "another" in other and "version 199 (and 199 older)" in grouped and "trash list FILE" in hint
    _, *every = sutler.run("trash", "list", file.name).stdout.splitlines()
    assert len(every) == 200 and sutler.run("trash", "restore", every[-8].split()[0]).returncode == 0
    assert file.read_text() == "7"
