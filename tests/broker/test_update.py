"""An update says what it changed, and says that a source is up to date only when nothing did."""

import json

import pytest

from sutler.broker.changes import sentences
from sutler.broker.operations.add import add
from sutler.broker.operations.update import update
from tests.broker.notes import CODE, Notes
from tests.hosts.homes import command

REPLACED = CODE.replace('{"name": "keep"}', '{"name": "store"}').replace('"recall", ', '"recall", "title": "New", ')


def publish(project, operations, version="1", about="A reply."):
    paths = {
        f"/{name}": {"get": {"operationId": name, "responses": {"200": {"description": about}}}} for name in operations
    }
    info, servers = {"title": "Shop", "version": version}, [{"url": "http://127.0.0.1:9"}]
    (project / "api.json").write_text(
        json.dumps({"openapi": "3.0.0", "info": info, "servers": servers, "paths": paths})
    )


@pytest.mark.anyio
async def test_the_agents_repeated_add_and_an_update_name_the_tools_that_changed(make_broker, context):
    notes = Notes(make_broker(), context)
    assert "changes" not in await notes.add() | await notes.add()
    assert not (await update(notes.broker, context, "notes"))["updated"]
    (context.project / "notes.py").write_text(REPLACED)
    assert sentences((await notes.add())["changes"]) == [
        "1 tool added: store",
        "1 tool removed: keep",
        "1 tool changed: recall",
    ]
    (context.project / "notes.py").write_text(REPLACED + "# mended")
    updated = await update(notes.broker, context, "notes")
    assert (updated["updated"], updated["changes"]) == (True, {"contents": True})


@pytest.mark.anyio
async def test_a_long_list_of_changes_is_counted_and_cut(make_broker, context):
    broker = make_broker(autonomy="full")
    publish(context.project, ["first"])
    await add(broker, context, "openapi:api.json", "shop")
    publish(context.project, ["first", *(f"n{number}" for number in range(30))])
    [said] = sentences((await update(broker, context, "shop"))["changes"])
    assert said.startswith("30 tools added: n0, ") and said.endswith("n19 and 10 more")


def test_the_command_says_what_changed(sutler, monkeypatch):
    monkeypatch.setenv("SUTLER_AUTONOMY", "full")
    publish(sutler.project, ["old"])
    assert command("add", f"openapi:{sutler.project}/api.json", "--alias", "shop").exit_code == 0
    assert "shop is up to date" in command("update", "shop").stdout
    publish(sutler.project, ["new"], "2")
    said = command("update", "shop").stdout
    assert "Updated shop.\n  Version: 1 → 2\n  1 tool added: new\n  1 tool removed: old" in said
    publish(sutler.project, ["new"], "2", about="")
    assert "API document changed" in command("update", "shop").stdout
    publish(sutler.project, ["new"], "3", about="")
    assert "Version: 2 → 3" in command("add", f"openapi:{sutler.project}/api.json", "--alias", "shop").stdout


@pytest.mark.anyio
async def test_an_update_names_the_tools_that_a_call_has_listed_already(make_broker, context):
    notes = Notes(make_broker(), context)
    (context.project / "notes.py").write_text(CODE.replace('"keep"}', 'open("name").read()}'))
    (context.project / "name").write_text("keep")
    await add(notes.broker, context, notes.command, "notes")
    (context.project / "name").write_text("store")
    await make_broker().invoker.call("notes.recall", {}, context)
    assert "store" in notes.broker.catalog.get("notes", context).capabilities
    updated = await update(notes.broker, context, "notes")
    assert sentences(updated["changes"]) == ["1 tool added: store", "1 tool removed: keep"]
    assert not (await update(notes.broker, context, "notes"))["updated"]
