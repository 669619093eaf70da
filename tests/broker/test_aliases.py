"""A new source never takes the alias of a built-in or another source. One stored under a built-in's is not lost."""

import json
import shlex

import pytest
from msgspec.structs import replace

from sutler.broker.operations.add import add
from sutler.broker.operations.import_servers import import_server
from sutler.broker.operations.remove import remove
from sutler.broker.operations.trash import restore
from sutler.broker.operations.update import update
from sutler.core.namespaces import Namespace
from sutler.hosts.server_lists import server_from
from sutler.manifest.up import up
from tests.broker.notes import Notes, notes_command, refused

pytestmark = pytest.mark.anyio


@pytest.fixture
def notes(make_broker, context):
    return Notes(make_broker(), context)


async def imported(notes, name):
    command, *args = shlex.split(notes.command)
    server = server_from(name, {"command": command, "args": args}, notes.context.project / "servers.json")
    return (await import_server(notes.broker, notes.context, server, secrets={}, tool_rules=()))["alias"]


async def test_a_built_ins_alias_is_refused_where_it_is_asked_for(notes, context):
    broker, tenant = notes.broker, replace(context, namespace=Namespace(("ann",)))
    await notes.add()
    await remove(broker, context, "notes")
    for asking in (
        notes.add(alias="fs"),
        notes.add(alias="fs", context=tenant),
        restore(broker, context, "notes", "fs"),
    ):
        assert (await refused(asking)).message == "The alias fs belongs to a built-in group."
    (context.project / "sutler.toml").write_text('[sources.shell]\nfrom = "python3 notes.py"\n')
    assert (await up(broker, context))["code"] == "alias_taken"
    assert not broker.catalog.records()


async def test_an_alias_that_is_chosen_automatically_gives_way_to_a_built_in(notes, context):
    assert (await add(notes.broker, context, notes_command(context.project, "fs.py")))["alias"] == "fs-2"
    assert [await imported(notes, "notion") for _ in range(2)] == ["notion-2", "notion-2"]


async def test_a_source_stored_under_a_built_ins_alias_works_and_can_be_renamed(notes, context, monkeypatch):
    broker = notes.broker
    with monkeypatch.context() as earlier:
        earlier.setattr(broker.builtins, "fixed", {})
        await notes.add(alias="fs")
        await imported(notes, "http")
    await notes.call("keep", alias="fs", text="a year")
    assert (await notes.add(alias="fs"))["alias"] == (await update(broker, context, "fs"))["alias"] == "fs"
    assert "restore fs --as" in (await notes.add(alias="fs"))["warnings"][0]
    assert await imported(notes, "http") == "http"
    await remove(broker, context, "fs")
    assert (await refused(restore(broker, context, "fs"))).code == "alias_taken"
    await restore(broker, context, "fs", "mine")
    assert await notes.call("recall", alias="mine") == "a year"


async def test_a_document_keeps_its_alias_when_its_server_moves_and_another_cannot_take_it(make_broker, context):
    broker = make_broker()

    async def add_document(folder, server):
        (path := context.project / folder / "api.json").parent.mkdir(exist_ok=True)
        paths = {"/pets": {"get": {"responses": {"200": {"description": "The pets."}}}}}
        path.write_text(json.dumps({"openapi": "3.0.0", "servers": [{"url": server}], "paths": paths}))
        return await add(broker, context, f"openapi:{path}", "pets")

    await add_document("sent via mail", "https://one.example")
    assert (await add_document("sent via mail", "https://two.example"))["origin"].endswith("https://two.example")
    assert (await refused(add_document("sent via post", "https://two.example"))).code == "alias_taken"
