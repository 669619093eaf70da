"""The console's main flow in real Firefox, through a resident Sutler."""

import json
import shutil
from pathlib import Path

import pytest

from tests.console.browser import LINK
from tests.console.firefox import firefox
from tests.console.locked_server import RIGHT
from tests.console.owner import MARKUP, Board
from tests.support.resident import Resident
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.heavy


def test_an_add_and_a_call_are_approved_keys_are_given_and_a_rule_is_revoked(sutler):
    board, resident = Board(sutler), Resident(sutler)
    token, browser = resident.token("agent"), sutler.cleanup.enter_context(firefox(sutler.folder))

    def post(line):
        return resident.call(token, "capability_invoke", name="board.post", arguments={"line": line})

    browser.ask("url", url=LINK.search(sutler.on_terminal("console", "--no-browser").stdout)[0])
    browser.sees("Nothing waits for you")
    assert resident.answer(token, "capability_add", **board.add)["status"] == "needs_approval"
    browser.press("Approve")
    browser.sees("The agent can now repeat")
    assert resident.answer(token, "capability_add", **board.add)["status"] == "ok"
    browser.press("Clear answered")

    assert json.loads(post("hello"))["status"] == "needs_approval"
    browser.sees(MARKUP.partition('"')[0])
    browser.press("Always")
    browser.sees("Revoke rule")
    assert post("hello") == "0"
    browser.press("Clear answered")

    script = shutil.copy(Path(__file__).with_name("locked_server.py"), sutler.project)
    shop = {"identifier": fixture_command(script=script), "alias": "shop"}
    assert resident.answer(token, "capability_add", **shop)["status"] == "needs_input"
    for name, value in RIGHT.items():
        browser.type(f'//label[contains(., "{name}")]//input', value)
    browser.press("Store secrets")
    browser.sees("are stored")
    assert resident.answer(token, "capability_add", **shop)["status"] == "ok"

    browser.press("Activity")
    browser.sees("board~agent.post")
    browser.press("Access")
    browser.press("Revoke", within='//li[contains(., "to post")]')
    browser.sees("Revoked.")
    assert json.loads(post("again"))["status"] == "needs_approval" and board.posts() == ["hello"]
    assert browser.run("return document.querySelectorAll('main img, main b').length") == 0
