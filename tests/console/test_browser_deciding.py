"""Reading and answering requests in real Chromium, as real Sutler processes make them."""

import json

import pytest
from playwright.sync_api import expect

from bench.wire import PROTOCOL
from tests.console.browser import accessibility_faults, press, visit
from tests.console.owner import Board
from tests.openapi.service import Service, document, operation
from tests.support.scratch import text

pytestmark = pytest.mark.heavy

SUMMARY = "Create a note and email it to all subscribers"
SCREEN = {"width": 1280, "height": 1000}


@pytest.fixture
def host(sutler):
    host = sutler.serve(greet=False)
    hello = {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": {"name": "claude-code", "version": "2"}}
    host.request("initialize", hello, 90)
    return host


@pytest.fixture
def notes(sutler, host):
    with Service() as service:
        create = operation(body={"type": "object"}, name="create", summary=SUMMARY)
        address = service.publish(document({"/notes": {"post": create}}, service.url))
        connect(sutler, host, identifier=f"openapi:{address}", alias="notes", access={"network": [service.endpoint]})
        service.requests.clear()
        yield service


def connect(sutler, host, **add):
    sutler.approve(host.answer("capability_add", **add)["reference"])
    assert host.answer("capability_add", **add)["status"] == "ok"


def card_of(page, result):
    return page.locator(f"#card-{json.loads(text(result))['reference']}")


def test_a_card_says_who_asks_for_what_and_stays_a_screen_tall(sutler, host, notes, console):
    page = console()
    page.set_viewport_size(SCREEN)
    rows = [{"id": number, "name": f"Row {number}"} for number in range(400)]
    bodies = [
        {"rows": rows, "text": "Dear all,\nwe have moved.", "last": "NEEDLE"},
        {f"key{number}": "value " * 50 for number in range(25)} | {"z": "NEEDLE"},
        {"text": "語" * 9000 + "NEEDLE"},
        {"a": {"b": {"c": [{"text": "line\n" * 300 + "NEEDLE"}] * 9}}},
    ]
    for body in bodies:
        card = card_of(page, host.invoke("notes.create", {"body": body}))
        expect(card).to_contain_text("Asked by Claude Code")
        expect(card.get_by_role("figure", name="The source notes says")).to_contain_text(SUMMARY)
        assert card.bounding_box()["height"] < SCREEN["height"]
        assert body is not bodies[0] or all(part in card.inner_text() for part in ("Dear all,\nwe have", "NEEDLE"))
        card.locator("summary:visible").last.click()
        assert "NEEDLE" in card.inner_text()
    assert accessibility_faults(page) == []

    lines = [f"setting {number} is on" for number in range(400)]
    (sutler.project / "list.txt").write_text("\n".join([*lines, "only the owner reads this"]))
    lines[200] = "setting 200 is off"
    asked = host.invoke("fs.write", {"path": "list.txt", "content": "\n".join(lines)})
    expect(card_of(page, asked).locator("mark:visible")).to_have_text(["on", "off"])
    expect(card_of(page, asked)).to_contain_text("- only the owner reads this")
    assert "only the owner" not in text(asked) + sutler.run("approvals", "--json").stdout

    about = "Posts a line to the board. " * 30 + "It {} mails the line to others. " + "It is quick. " * 10
    board = Board(sutler, about.format("never"))
    connect(sutler, host, **board.add)
    board.describe(about.format("also"))
    host.answer("capability_verify", alias="board")
    expect(card_of(page, host.invoke("board.post", {"line": "a"})).locator("mark:visible")).to_have_text(
        ["never", "also"]
    )
    page.set_viewport_size({"width": 390, "height": 800})
    assert accessibility_faults(page) == []


def test_calls_of_one_tool_are_answered_together_and_the_answers_can_be_undone(sutler, host, notes, console):
    def create(title):
        return host.invoke("notes.create", {"body": {"title": title}})

    asked = {title: create(title) for title in ("one", "two", "spam")}
    page = console()
    group, spam = page.get_by_role("article", name="3 calls of notes.create"), card_of(page, asked["spam"])
    press(spam, "Deny")
    expect(spam.get_by_role("link", name="Change answer")).to_be_visible()
    late = card_of(page, create("late"))
    expect(late).to_be_visible()
    assert accessibility_faults(page) == []
    press(group, "Approve all")
    expect(group).to_contain_text("Approved 2 requests.")
    expect(card_of(page, asked["one"]).get_by_role("link", name="Change answer")).to_be_visible()
    for title in (*asked, "late"):
        create(title)
    assert [json.loads(request.body)["title"] for request in notes.requests] == ["one", "two"]
    expect(card_of(page, asked["one"])).to_contain_text("the approval was used")
    expect(group.get_by_role("link", name="Change answer")).to_have_count(1)

    press(card_of(page, create("later")), "Group them")
    group = page.get_by_role("article", name="2 calls of notes.create")
    expect(group).to_be_visible()
    last = card_of(page, create("last"))
    press(last, "Always")
    expect(last).to_contain_text("Rule for notes: calls to create")
    expect(late).to_contain_text("a new rule allowed it")
    press(group, "Revoke rule")
    expect(last).to_contain_text("The rule that it made has ended.")

    again = card_of(page, create("again"))
    expect(again).to_be_visible()
    assert sutler.on_terminal("rule", "add", "notes.create").returncode == 0
    expect(again).to_contain_text("a new rule allowed it")
    press(again, "Revoke rule")
    expect(again).to_contain_text("That rule has ended")

    page.reload()
    page.get_by_role("link", name="History").click()
    expect(spam).to_contain_text("body.title: spam")
    assert accessibility_faults(page) == []
    page.get_by_role("link", name="Change answer").click()
    press(page, "Approve once")
    expect(page.get_by_text("You can still change your answer")).to_contain_text("Approved.")
    assert not create("spam").get("isError")
    visit(page, "/history")
    expect(spam).to_contain_text("the approval was used")
    expect(page.get_by_role("link", name="Change answer")).to_have_count(0)
