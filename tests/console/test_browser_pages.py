"""Every page in real Chromium: light and dark, desktop and phone, empty and full.

With SCREENSHOTS set to a folder, a picture of each is saved there.
"""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from starlette.routing import compile_path

from bench.wire import PROTOCOL
from sutler.console.site import PAGES
from tests.console.browser import accessibility_faults, press, visit
from tests.console.owner import Board
from tests.openapi.service import Service, document, operation
from tests.support.scratch import fixture_command, text

pytestmark = pytest.mark.heavy

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 800}
LOOKS = [("light", "desktop"), ("dark", "phone")]  # both colours and both layouts
LOOKS += [("dark", "desktop"), ("light", "phone")] if os.environ.get("SCREENSHOTS") else []
FRAGMENTS = {"/waiting", "/waiting/{key}", "/groups/{group}", "/requests/{reference}/outcome", "/work/{id}/state"}
ALWAYS_THERE = ["/", "/history", "/sources", "/trash", "/search", "/search?q=spreadsheet", "/add", "/access"]
ALWAYS_THERE += ["/activity", "/add?identifier=sutler.starter/excel", "/tool?name=fs.read", "/no-such-page"]
PATHS = {
    "/notes": {
        "get": operation(name="list", summary="List the notes"),
        "post": operation(body={"type": "object"}, name="create", summary="Create a note and email it to subscribers"),
    },
    "/drafts": {"delete": operation(name="clear", summary="Delete all drafts")},
}


def faults_of(page, state, paths):
    faults = {}
    for path in paths:
        visit(page, path)
        for colours, device in LOOKS:
            page.emulate_media(color_scheme=colours)
            page.set_viewport_size(PHONE if device == "phone" else DESKTOP)
            faults[path, colours, device] = accessibility_faults(page)
            if folder := os.environ.get("SCREENSHOTS"):
                name = "".join(char if char.isalnum() else "_" for char in path[1:]) or "approvals"
                page.screenshot(path=f"{folder}/{state}-{name}-{colours}-{device}.png", full_page=True)
    return {where: found for where, found in faults.items() if found}


def test_the_pages_of_a_new_sutler_are_accessible(console):
    assert faults_of(console(), "empty", ALWAYS_THERE) == {}


def test_the_pages_with_thirty_sources_and_ten_requests_are_accessible(sutler, console):
    host = sutler.serve(greet=False)
    hello = {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": {"name": "claude-code", "version": "2"}}
    host.request("initialize", hello, 90)
    reference = fill(sutler, host)
    page = console()
    expect(page).to_have_title("(10) Approvals · Sutler")
    visit(page, "/sources/notes")
    press(page, "Verify")
    page.wait_for_url("**/work/*")
    expect(page.locator("[data-running]")).to_have_count(0)
    paths = [*ALWAYS_THERE, f"/requests/{reference}", "/work/" + page.url.rpartition("/")[2], "/access/keys/shop"]
    paths += ["/sources/board", "/sources/billing", "/sources/board/edit", "/tool?name=notes.create"]
    assert faults_of(page, "full", paths) == {}
    patterns = {route: compile_path(route)[0] for route in PAGES.keys() - FRAGMENTS}
    assert [route for route, form in patterns.items() if not any(form.match(urlsplit(p).path) for p in paths)] == []
    assert len(sutler.json("list")["sources"]) >= 30


def fill(sutler, host):
    """Sources that work, fail and are in the trash, answers, a rule, and requests of each kind. Gives a reference."""
    service, board = sutler.cleanup.enter_context(Service()), Board(sutler, "Post a line. It never sends mail.")

    def connect(**add):
        if reference := (answer := host.answer("capability_add", **add)).get("reference"):
            sutler.approve(reference)
            answer = host.answer("capability_add", **add)
        assert answer["status"] == "ok", answer

    def ask(name, **arguments):
        return json.loads(text(host.invoke(name, arguments)))["reference"]

    connect(**board.add)
    for alias in ("notes", "billing"):
        address = service.publish(document(PATHS, f"{service.url}/{alias}"), f"/{alias}.json")
        connect(identifier=f"openapi:{address}", alias=alias, access={"network": [service.endpoint]})
    for number in range(28):  # no call is made to them, so their address is never contacted
        unused = json.dumps(document(PATHS, f"https://team-{number}.example"))
        assert host.answer("capability_add", identifier=unused, alias=f"team-{number}")["status"] == "ok"
    host.answer("capability_remove", alias="team-27")
    host.invoke("notes.list")
    for status, why in ((429, "Too many requests"), *[(500, "The database is read-only")] * 4):
        service.replies["/billing/notes"] = status, {}, {"message": why}
        host.invoke("billing.list")
    sutler.on_terminal("deny", ask("notes.clear"))
    sutler.approve(ask("billing.create", body={"title": "Invoice"}), "--always")

    rows = [{"id": number, "name": f"Row {number}"} for number in range(400)]
    reference = ask("notes.create", body={"title": "Stock", "text": "Dear all,\nhere is the list.", "rows": rows})
    for title in ("We have moved", "Opening hours", "Holidays"):
        ask("notes.create", body={"title": title})
    ask("billing.clear")
    (sutler.project / "plan.txt").write_text("Ship on Monday.\nTell the team.\n")
    ask("fs.write", path="plan.txt", content="Ship on Friday.\nTell the team.\n")
    board.describe("Post a line. It also sends mail.")
    host.answer("capability_verify", alias="board")
    ask("board.post", line="Hello")
    for alias in ("wiki", "forum"):
        host.answer("capability_add", **board.add | {"alias": alias, "settings": {"SITE": alias}})
    script = shutil.copy(Path(__file__).with_name("locked_server.py"), sutler.project)
    host.answer("capability_add", identifier=fixture_command(script=script), alias="shop")
    return reference
