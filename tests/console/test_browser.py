"""In real Chromium, against real Sutler processes."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.browser import LINK, accessibility_faults, press
from tests.console.owner import MARKUP, Board
from tests.remote.terminal import Terminal
from tests.support.resident import Resident

pytestmark = pytest.mark.heavy


def test_a_write_waits_is_approved_on_the_page_and_then_succeeds_once(sutler, page):
    board, resident = Board(sutler), Resident(sutler)
    token = resident.token("agent")

    def post(line):
        return resident.call(token, "capability_invoke", name="board.post", arguments={"line": line})

    link = LINK.search(sutler.on_terminal("console", "--no-browser").stdout)[0]
    assert link.startswith(resident.base)
    page.goto(link)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.evaluate("window.neverReloaded = true")
    assert resident.answer(token, "capability_add", **board.add)["status"] == "needs_approval"
    press(page, "Approve")
    expect(page.get_by_text("The agent can now repeat")).to_be_visible()
    assert resident.answer(token, "capability_add", **board.add)["status"] == "ok"
    press(page, "Clear answered")

    waiting = json.loads(post("hello"))
    assert "/console" not in json.dumps(waiting) and board.posts() == []
    card = page.locator(f"#card-{waiting['reference']}")
    expect(card).to_contain_text("hello")
    before = card.bounding_box()
    other = page.locator(f"#card-{json.loads(post('other'))['reference']}")
    other_before = other.bounding_box()
    expect(page).to_have_title(re.compile(r"^\(2\)"))

    form = card.locator("form")
    address = resident.base + form.get_attribute("action")
    fields = {"consent": "once", "shown": form.locator("[name=shown]").input_value()}
    cookie = {"cookie": "{name}={value}".format_map(page.context.cookies()[0])}
    own, csrf = {"origin": resident.base}, {"x-csrf-token": page.evaluate("localStorage.getItem('sutler-csrf')")}
    for headers, status in (
        (own | csrf, 401),
        (own | {"authorization": f"Bearer {token}"}, 401),
        (own | cookie, 403),
        (cookie | csrf | {"origin": "http://elsewhere.example"}, 403),
    ):
        assert resident.http.post(address, data=fields, headers=headers).status_code == status
    assert json.loads(post("hello"))["status"] == "needs_approval"

    press(card, "Approve once")
    expect(card).to_contain_text("The agent can now repeat")
    assert (card.bounding_box(), other.bounding_box()) == (before, other_before)
    assert post("hello") == "0"
    assert json.loads(post("hello"))["status"] == "needs_approval"
    assert board.posts() == ["hello"] and page.evaluate("window.neverReloaded")

    page.evaluate("localStorage.removeItem('sutler-csrf')")
    press(other, "Approve once")
    expect(page.get_by_text("lacks the CSRF token")).to_be_visible()
    assert json.loads(post("other"))["status"] == "needs_approval"

    page.goto(f"{resident.base}/console/sources/board")  # as from a bookmark
    expect(page.get_by_text(MARKUP)).to_be_visible()
    assert page.locator("main img, main b").count() == 0 and "ran" not in page.title()

    assert resident.post(None, "tools/list").status_code == 401
    assert resident.post(token, "tools/list", headers={"origin": "http://elsewhere.example"}).status_code == 403
    sutler.json("token", "revoke", "agent")
    assert resident.post(token, "tools/list").status_code == 401
    assert page.context.cookies("http://127.0.0.1:1/console/") == []
    assert page.goto(link).status == 401
    assert link.rpartition("/")[2] not in resident.log_file.read_text()


def test_the_console_alone_by_keyboard_and_on_a_narrow_screen(sutler, page):
    board, host = Board(sutler), sutler.serve()
    page.set_viewport_size({"width": 340, "height": 700})
    with Terminal(sutler, "console", "--no-browser") as terminal:
        page.goto(LINK.search(terminal.answer("Press Enter", ""))[0])
        expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        page.wait_for_load_state()
        page.keyboard.type("gs")
        page.get_by_role("link", name="Add a source").click()
        page.get_by_label("What to add").fill(board.command)
        page.get_by_label("Alias").fill("board")
        page.get_by_label("Only what I choose").check()
        page.get_by_label("Folders to write").fill(".")
        press(page, "Add and verify")
        press(page, "Approve")
        page.get_by_role("link", name="Open board").click()
        page.get_by_text("Enter a secret").click()
        page.get_by_label("Name", exact=True).fill("BOARD_TOKEN")
        page.get_by_label("Value").fill("s3cr3t-value-1234")
        press(page, "Store secret")
        expect(page.get_by_text("BOARD_TOKEN is stored")).to_be_visible()
        assert host.invoke("board.key_length")["content"][0]["text"] == "17"

        assert host.invoke("board.post", {"line": "x" * 300})["isError"]
        root = page.url.partition("/sources")[0]
        for path in ("sources", "sources/board", "tool?name=board.post", "search?q=time", "add", "activity", ""):
            page.goto(f"{root}/{path}")
            assert accessibility_faults(page) == [], path
        for key in ("j", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_text("The agent can now repeat")).to_be_visible()
        assert not host.invoke("board.post", {"line": "x" * 300}).get("isError")

        light = page.evaluate("getComputedStyle(document.body).color")
        press(page, "Theme")
        page.reload()
        assert page.evaluate("getComputedStyle(document.body).color") != light
    expect(page.get_by_text("Sutler does not answer")).to_be_visible()
