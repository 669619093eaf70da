"""Editing a source, switching its tools, revoking its grant and restoring it, as the console's forms do."""

import pytest
from msgspec.structs import replace

from sutler.broker.editing.change import AccessChange, Change
from sutler.broker.operations.add import add
from sutler.broker.operations.edit import apply_edit, draft_edit
from sutler.broker.operations.import_servers import import_server
from sutler.broker.operations.list import list_sources
from sutler.broker.operations.remove import remove
from sutler.core.access import Access
from sutler.core.namespaces import Namespace
from sutler.hosts.server_lists import HostServer
from tests.broker.notes import Notes, refused
from tests.console.owner import Page
from tests.openapi.service import Service, document, operation
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

KEY = "a-key-of-some-length"


@pytest.fixture
def notes(app, agent):
    return Notes(app.broker, agent)


def record_of(app, alias="notes"):
    app.broker.catalog.refresh()
    return app.broker.catalog.sources[alias].record


async def edit_form(owner, path="/sources/notes/edit"):
    """With every field as the page fills it."""
    page = await owner.open(path)
    address, fields = page.form("/notes/edit")
    for tag, given in page.tags:
        if tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            fields[given["name"]] = given["value"]
        elif tag == "textarea":
            fields[given["name"]] = page.html.split(f'name="{given["name"]}"')[1].split(">")[1].split("<")[0]
    return address, fields


async def review(owner, form, **typed):
    """The reply, whose hidden field takes the place of the form's."""
    answer = (await owner.send(form, **typed)).json()
    assert "html" in answer, answer
    reply = Page(f'<form action="">{answer["html"]}')
    form[1].update(reply.forms[0][1])
    return reply


async def apply(owner, form, **typed):
    agreed = dict((await review(owner, form, **typed)).tags)["button"]["value"]
    return await owner.act(form, **typed, agreed=agreed)


async def test_only_what_was_typed_changes_and_only_as_it_was_shown(app, owner, notes, agent):
    settings = {"COLOUR": "red", "SIZE": 2, "ODD": " a\u200b\nb", "GONE": "x"}
    await notes.approved(settings=settings, write=["."], network=True)
    await notes.give_key(KEY)
    form = await edit_form(owner)
    assert KEY not in str(form) and "Nothing would change" in (await review(owner, form)).text
    typed = {"setting:COLOUR": "blue", "setting:GONE": "", "hosts": "a.example", "read": form[1]["write"], "write": ""}
    shown = await review(owner, form, **typed)
    assert "COLOUR = red → blue" in shown.text and "It keeps NOTES_KEY" in shown.text
    other = typed | {"setting:COLOUR": "green", "agreed": dict(shown.tags)["button"]["value"]}
    assert "Nothing was done" in (await review(owner, form, **other)).text and record_of(app).settings == settings
    assert "Changed notes" in (await apply(owner, form, **typed)).text
    assert record_of(app).settings == {"COLOUR": "blue", "SIZE": 2, "ODD": " a\u200b\nb"}
    assert record_of(app).access == Access(read=(str(agent.project),), network=("*", "a.example"))
    assert await notes.call("has_key") == "True"


async def test_a_stale_form_is_refused_and_then_keeps_the_other_change(app, owner, notes, agent):
    await notes.add({"COLOUR": "red", "SIZE": "2"}, network=["a.example", "b.example"])
    form, typed = await edit_form(owner), {"setting:COLOUR": "blue", "hosts": "a.example\nb.example\nc.example"}
    agreed = dict((await review(owner, form, **typed)).tags)["button"]["value"]
    change = Change(settings={"SIZE": "3"}, access=AccessChange(revoke=("a.example",)))
    console = replace(agent, door="console")
    await apply_edit(app.broker, console, await draft_edit(app.broker, console, "notes", change))
    assert "has changed since" in (await review(owner, form, **typed, agreed=agreed)).text
    assert record_of(app).settings["COLOUR"] == "red"
    await apply(owner, form, **typed)
    assert record_of(app).settings == {"COLOUR": "blue", "SIZE": "3"}
    assert record_of(app).access.network == ("b.example", "c.example")


async def test_an_edit_that_fails_leads_back_to_what_was_typed(app, owner, notes, agent):
    await notes.add(network=False)
    (agent.project / "fail").touch()
    failed = await apply(owner, await edit_form(owner), read=".", settings="COLOUR=blue")
    assert "stays as it was" in failed.text and record_of(app).access == Access()
    _, fields = await edit_form(owner, next(link for link in failed.links if "job=" in link))
    assert (fields["read"], fields["settings"]) == (".", "COLOUR=blue")


async def test_an_imported_servers_values_are_hidden_and_kept(app, owner, notes, agent):
    env = {"PLAIN_NAME": "hunter2 words", "LEVEL": "2"}
    server = HostServer(name="notes", argv=tuple(notes.command.split()), env=env)
    await import_server(app.broker, agent, server, secrets={}, tool_rules=())
    form = await edit_form(owner)
    assert "hunter2" not in (await owner.open(form[0])).html
    assert (await owner.send(form, **{"setting:PLAIN_NAME": "***x"})).json()["code"] == "bad_settings"
    await apply(owner, form, **{"setting:LEVEL": "3"})
    assert record_of(app).settings == env | {"LEVEL": "3"}
    await owner.act((await owner.open("/sources/notes")).form("/remove"))
    trash = await owner.open("/trash")
    assert "with no sandbox and no approvals" in trash.text
    assert (await owner.send(trash.form("/restore"), shown="")).status_code == 409


async def test_access_is_shown_only_where_it_is_granted(app, owner, notes, agent, sutler):
    (other := sutler.folder / "other").mkdir()
    await notes.approved(write=["."], network=["a.example"])
    app.broker.answer((await refused(notes.call("recall", replace(agent, project=other)))).reference, "once")
    await notes.call("recall", replace(agent, project=other))
    assert f"write {other}, reach a.example in {other}" in (await owner.open("/sources/notes")).text

    for project in (agent.project, other):
        for rule in app.broker.guard.rules.all():
            if rule.project == str(project):
                app.broker.guard.rules.revoke(rule.id)
        pages = [(await owner.open(path)).text for path in ("/sources", "/sources/notes", "/sources/notes/edit")]
        assert not any(f"write {project}" in text or f"files in {project}" in text for text in pages)
        assert (f"write {other}" in pages[0]) == (f"write {other}" in pages[1]) == (project != other)
        listed = list_sources(app.broker, replace(agent, namespace=Namespace(manages_all=True)), "notes")
        assert (listed["access"], "other_projects" in listed) == ({}, project != other)
    assert "a.example" not in str(pages) and "asks" in list_sources(app.broker, agent, "notes")["grant"]

    shown = await review(owner, form := await edit_form(owner), write=".")
    assert f"+ write {agent.project}" in shown.text and f"It can change files in {agent.project}" in shown.text
    await apply(owner, form, write=".")
    assert record_of(app).access == Access(write=(str(agent.project),))
    assert await notes.call("write", path="made", text="x") == "written"


async def test_a_tool_is_switched_only_on_the_source_that_was_shown(owner, notes):
    await notes.add()
    form = (await owner.open("/sources/notes")).form("/tools")
    assert await owner.act(form, state="off") == "Switched off: keep."
    assert (await refused(notes.call("keep"))).code == "tool_off"
    assert (await owner.send(form, state="other")).status_code == 400
    await notes.add({"COLOUR": "red"})
    assert (await owner.send(form, state="on")).status_code == 409
    for query in ("page=0", "page=99", "page=x", "q=[*", "state=x"):
        await owner.open(f"/sources/notes?{query}")


async def test_the_trash_restores_a_file_and_a_source_whose_name_is_taken(app, owner, notes, agent):
    await notes.add()
    await notes.call("keep", text="a year")
    await remove(app.broker, agent, "notes")
    await add(app.broker, agent, fixture_command(), "notes")
    (file := agent.project / "report.txt").write_text("old")
    await app.runtime.trash.keep_copy(file, "before it was replaced")
    file.write_text("new")
    page = await owner.open("/trash?q=report")
    assert "It replaces what is there now" in page.text and "Restored" in await owner.act(page.form("/restore"))
    assert file.read_text() == "old" and (await owner.send(page.form("/restore"))).status_code == 404
    page = await owner.open("/trash?q=source+notes")
    assert "That name is taken" in page.text
    assert "Restored older" in (await owner.act(page.form("/restore"), alias="older")).text
    assert "a year" in str(await app.broker.invoker.call("older.recall", {}, agent))


async def test_an_api_moves_to_another_address_and_gets_its_grant_back(app, owner, agent):
    with Service() as first, Service() as second:
        arguments = first.publish(document({"/a": {"get": operation()}})), "notes", {"base_url": first.url}
        app.broker.answer((await refused(add(app.broker, agent, *arguments))).reference, "once")
        await add(app.broker, agent, *arguments)
        typed = {"setting:base_url": second.url}
        assert second.endpoint in (await review(owner, await edit_form(owner), **typed)).text
        assert "Changed notes" in (await apply(owner, await edit_form(owner), **typed)).text
        await app.broker.invoker.call("notes.op", {}, agent)
        assert second.last.target == "/a"

        app.broker.guard.rules.revoke_all(record_of(app).identity)
        assert f"reach {second.endpoint}" not in (await owner.open("/sources/notes")).text
        assert f"+ network {second.endpoint}" in (await review(owner, await edit_form(owner))).text
        assert "Changed notes" in (await apply(owner, await edit_form(owner))).text
        assert f"reach {second.endpoint}" in (await owner.open("/sources/notes")).text
