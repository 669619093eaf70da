"""Looking after sources, in real Chromium and at a real terminal."""

import json
import sys

import pytest
from playwright.sync_api import expect

from bench.wire import RpcError
from tests.broker.notes import CODE, notes_command
from tests.broker.test_health import as_server
from tests.console.browser import accessibility_faults, press, visit
from tests.hosts.homes import save
from tests.openapi.service import Service
from tests.support.scratch import eventually, fixture_command, text

pytestmark = pytest.mark.heavy

KEY = "key-5f1c9a7e3b2d"


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def called(sutler, tool, **arguments):
    done = sutler.run("invoke", tool, json.dumps(arguments))
    return (done.stdout + done.stderr).strip()


def test_a_source_is_edited_revoked_removed_and_restored(sutler, console):
    sutler.json("add", notes_command(sutler.project), "--alias", "notes", "--set", "COLOUR=red", "--set", "SIZE=2")
    called(sutler, "notes.keep", text="a year")
    page = console()
    main, writes = page.locator("main"), f"write {sutler.project}"
    visit(page, "/sources/notes")
    follow(page, "Edit")
    expect(page.get_by_label("Folders to read")).to_have_value(str(sutler.project))
    page.get_by_label("COLOUR").fill("green")
    press(page, "Review the changes")
    expect(main).to_contain_text("COLOUR = red → green")
    page.get_by_label("COLOUR").fill("blue")
    expect(page.get_by_role("button", name="Apply")).to_have_count(0)
    page.get_by_label("Folders to write").fill(".")
    press(page, "Review the changes")
    expect(main).to_contain_text(f"It can change files in {sutler.project}")
    assert accessibility_faults(page) == []

    assert sutler.on_terminal("edit", "notes", "--set", "SIZE=3", "--yes").returncode == 0
    press(page, "Apply")
    expect(main).to_contain_text("notes has changed since this form was filled")
    expect(page.get_by_label("COLOUR")).to_have_value("blue")
    press(page, "Review the changes")
    press(page, "Apply")
    follow(page, "Open notes")
    expect(main).to_contain_text("COLOUR = blue, SIZE = 3")
    expect(main).to_contain_text(writes)
    called(sutler, "notes.write", path="made", text="x")
    assert (sutler.project / "made").read_text() == "x"

    press(page, "Revoke")
    expect(main).to_contain_text("It has no grant now")
    expect(main).not_to_contain_text(writes)
    described = sutler.run("describe", "notes").stdout
    assert "its next call asks" in described and writes not in described
    press(page, "Remove")
    press(page, "Remove it")
    follow(page, "Trash")
    expect(page.get_by_role("button", name="Restore notes")).to_be_visible()
    assert accessibility_faults(page) == []
    press(page, "Restore notes")
    page.locator("button[value=once]").click()
    expect(main).to_contain_text("Restored notes")
    assert called(sutler, "notes.recall") == "a year"


def test_an_imported_server_moves_into_the_sandbox_and_back(sutler, console):
    script, diary = save(sutler.folder / "servers/notes.py", CODE), save(sutler.home / "diary", "private")
    entry = {"command": sys.executable, "args": ["-S", str(script)], "env": {"NOTES_KEY": KEY}}
    save(sutler.home / ".cursor/mcp.json", json.dumps({"mcpServers": {"notes": entry}}))
    save(sutler.home / "notes", "a year")
    assert sutler.on_terminal("import", "--yes").returncode == 0
    assert called(sutler, "notes.read", path=str(diary)) == "private"
    page = console()
    visit(page, "/sources?only=unconfined")
    follow(page, "notes")
    follow(page, "Move it into the sandbox")
    press(page, "Review the changes")
    expect(page.get_by_label("The difference")).to_contain_text("Enter them under “Hosts”")
    assert "--" not in page.get_by_label("The difference").inner_text()
    page.get_by_label("Leave out the network").check()
    press(page, "Review the changes")
    expect(page.get_by_label("The difference")).to_contain_text(str(sutler.home / "notes"))
    assert KEY not in page.content() and accessibility_faults(page) == []
    press(page, "Apply")
    follow(page, "Open notes")
    expect(page.locator("main")).not_to_contain_text("It runs with no sandbox")
    expect(page.locator("main")).not_to_contain_text("the public internet")
    assert (called(sutler, "notes.recall"), called(sutler, "notes.has_key")) == ("a year", "True")
    assert "Error" in called(sutler, "notes.read", path=str(diary))

    called(sutler, "notes.keep", text="two years")
    press(page, "Off: write")
    expect(page.locator("#tools h2")).to_contain_text("1 off")
    follow(page, "Edit")
    page.get_by_label("Run it in the sandbox").uncheck()
    press(page, "Review the changes")
    expect(page.get_by_label("The difference")).to_contain_text("→ none")
    expect(page.get_by_label("Why it needs you")).to_contain_text("sandbox")
    press(page, "Apply")
    follow(page, "Open notes")
    expect(page.locator("main")).to_contain_text("It runs with no sandbox")
    assert ((sutler.home / "notes").read_text(), called(sutler, "notes.has_key")) == ("two years", "True")
    assert called(sutler, "notes.read", path=str(diary)) == "private"
    assert "switched off" in called(sutler, "notes.write", path="x")


def test_a_remote_server_keeps_its_key_and_its_other_settings_through_an_edit(sutler, console):
    service = sutler.cleanup.enter_context(Service())
    service.replies["/mcp"] = as_server
    settings = {"headers": {"X-Team": "blue"}, "secret_headers": ["X-Key"]}
    adding = {"identifier": f"mcp:{service.url}/mcp", "alias": "far", "settings": settings}
    host = sutler.serve()
    assert host.answer("capability_add", **adding)["status"] == "needs_input"
    sutler.on_terminal("approve", typed=[("Give it?", "y"), ("hidden", KEY)])
    access = host.answer("capability_add", **adding)["access"]
    page = console()
    visit(page, "/sources/far/edit")
    press(page, "Review the changes")
    expect(page.locator("main")).to_contain_text("Nothing would change")
    page.locator("[name='setting:headers']").fill('{"X-Team": "green"}')
    press(page, "Review the changes")
    expect(page.get_by_label("The difference")).to_contain_text("It keeps X-Key")
    assert KEY not in page.content()
    press(page, "Apply")
    follow(page, "Open far")
    press(page, "Verify")
    expect(page.locator("main")).to_contain_text("Checked far. It lists its tools.")
    assert (service.last.headers["X-Team"], service.last.headers["X-Key"]) == ("green", KEY)
    assert host.answer("capability_list", alias="far")["access"] == access


def test_a_tool_that_is_switched_off_is_reached_by_no_route(sutler, console):
    sutler.configure(autonomy="full", mount="always")
    sutler.json("add", notes_command(sutler.project), "--alias", "notes")
    trigger = "name = 'tick'\nsource = 'schedule'\noptions = { every = 1 }\ninvoke = 'notes.keep'"
    save(sutler.state / "config.toml", f"[[triggers]]\nproject = '{sutler.project}'\n{trigger}\n")
    host, calling = sutler.serve(), "call('notes.keep', {})"
    code = f"from sutler_tool import call\ndef main(arguments):\n    return arguments and {calling}\n"
    tool = {"description": "Keep.", "code": code, "capabilities": ["notes.keep"], "examples": [{"arguments": {}}]}
    assert host.answer("capability_write", name="keeper", **tool)["registered"]

    def results():
        calls = [("notes.keep", {}), ("code.run", {"code": calling}), ("written.keeper", {"now": 1})]
        return [host.invoke(*call) for call in calls]

    def of_trigger():
        return [call.get("code", "ok") for call in sutler.audit("call") if call["door"] == "trigger"]

    assert not any(result.get("isError") for result in results()) and "ok" in eventually(of_trigger)
    assert not host.call("notes__keep", {}, 90).get("isError")
    page = console()
    visit(page, "/sources/notes")
    press(page, "Off: keep")
    expect(page.locator("#tools h2")).to_contain_text("1 off")
    assert [text(result) for result in results() if "switched off" not in text(result)] == []
    assert "notes__keep" not in host.tool_names() and "switched off" in called(sutler, "notes.keep")
    with pytest.raises(RpcError, match="no tool named"):
        host.call("notes__keep", {}, 90)
    eventually(lambda: of_trigger()[-1] == "tool_off")


def test_many_tools_are_filtered_switched_and_mounted_only_after_a_warning(sutler, console):
    sutler.json("add", fixture_command("--tools", 1124), "--alias", "many")
    sutler.json("add", fixture_command(), "--alias", "few")
    refused = sutler.on_terminal("mount", "many", typed=[("Go ahead?", "n")])
    assert "1,124 tools" in refused.stdout and "tokens" in refused.stdout and not sutler.json("list", "many")["mounted"]
    assert "tokens" not in sutler.on_terminal("mount", "few").stdout

    page = console()
    visit(page, "/sources")
    page.get_by_label("Filter the sources").fill("MANY")
    press(page, "Filter")
    expect(page.locator("main")).to_contain_text("1 of 2 connected sources")
    follow(page, "many")
    rows = page.locator("#tools li")
    expect(rows).to_have_count(50)
    page.set_viewport_size({"width": 390, "height": 800})
    assert len(page.content()) < 100_000 and accessibility_faults(page) == []
    press(page, "Mount")
    expect(page.locator("#mounting")).to_contain_text("tokens of the agent's context")
    press(page, "Mount them all")
    expect(page.get_by_role("button", name="Unmount")).to_be_visible()
    assert sutler.json("list", "many")["mounted"]

    page.get_by_text("Switch all 1,124 tools at once").click()
    press(page, "Off: all that are listed")
    expect(page.locator("#tools h2")).to_contain_text("1,124 off")
    page.get_by_label("Filter the tools").fill("ech*")
    press(page, "Filter")
    expect(rows).to_have_count(1)
    assert "switched off" in called(sutler, "many.echo", text="hi")
    for state, answer in (("Ask", "sutler approve"), ("On", "hi there")):
        press(page, f"{state}: echo")
        expect(page.get_by_role("button", name=f"{state}: echo")).to_have_attribute("aria-pressed", "true")
        assert answer in called(sutler, "many.echo", text="hi there")
    assert sutler.json("list", "many")["total"] == 1
