"""Looking after sources, in real Chromium and at a real terminal."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.broker.notes import CODE, notes_command
from tests.console.browser import accessibility_faults, press, visit
from tests.hosts.homes import save
from tests.support.scratch import fixture_command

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


def test_an_imported_server_moves_into_the_sandbox(sutler, console):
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
