"""Keys and the Access page, in real Chromium and at a real terminal."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.browser import accessibility_faults, press, visit
from tests.console.locked_server import RIGHT
from tests.console.owner import Board
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.heavy

WRONG = "mistyped-token-0000"


@pytest.fixture
def shop(sutler):
    script = shutil.copy(Path(__file__).with_name("locked_server.py"), sutler.project)
    return {"identifier": fixture_command(script=script), "alias": "shop"}


def test_two_keys_are_given_one_is_corrected_and_access_is_taken_back(sutler, console, shop):
    host, page = sutler.serve(), console()
    assert host.answer("capability_add", **shop)["status"] == "needs_input"
    card = page.locator(".ask:not(.closed)")
    card.get_by_label("SHOP_API_KEY").fill(RIGHT["SHOP_API_KEY"])
    card.get_by_label("SHOP_TOKEN").fill(WRONG)
    press(card, "Store secrets")
    expect(page.get_by_text("SHOP_API_KEY and SHOP_TOKEN are stored")).to_be_visible()

    assert "sutler secret set shop SHOP_TOKEN" in host.answer("capability_add", **shop)["next"]
    expect(card).to_contain_text("the shop does not know")
    assert WRONG not in page.content()
    card.get_by_label("SHOP_TOKEN").fill(RIGHT["SHOP_TOKEN"])
    press(card, "Store secrets")
    expect(page.get_by_text("SHOP_TOKEN is stored")).to_be_visible()
    assert host.answer("capability_add", **shop)["status"] == "ok"

    unwanted = shop | {"alias": "other", "settings": {"REGION": "eu"}}
    assert host.answer("capability_add", **unwanted)["status"] == "needs_input"
    expect(card).to_contain_text("other needs")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(card.get_by_role("button", name="Refuse")).to_be_enabled()
    assert accessibility_faults(page) == []
    press(card, "Refuse")
    expect(page.get_by_text("Refused. The agent is told")).to_be_visible()
    assert host.answer("capability_add", **unwanted)["code"] == "denied"

    board = Board(sutler)
    sutler.approve(host.answer("capability_add", **board.add)["reference"], "--always")
    visit(page, "/access")
    assert accessibility_faults(page) == []
    assert host.answer("capability_add", **board.add)["status"] == "ok"
    assert not host.invoke("board.post", {"line": "one"}).get("isError")
    press(page.get_by_role("listitem").filter(has_text="All its calls"), "Revoke")
    expect(page.get_by_text("Revoked.")).to_be_visible()
    assert host.invoke("board.post", {"line": "two"})["isError"] and board.posts() == ["one"]
    page.get_by_role("link", name="Replace").first.click()
    assert accessibility_faults(page) == []
    logs = [sutler.state / "audit.jsonl", *sutler.state.glob("logs/*"), *sutler.state.glob("state.db*")]
    assert not [path for path in logs for value in (WRONG, *RIGHT.values()) if value.encode() in path.read_bytes()]


def test_a_key_is_refused_given_and_corrected_at_a_terminal(sutler, shop):
    def give(name, value):
        done = sutler.on_terminal("secret", "set", "shop", name, typed=[("hidden", value)])
        assert done.returncode == 0 and value not in done.stdout
        return done.stdout

    host = sutler.serve()
    host.answer("capability_add", **shop)
    assert "Refused" in sutler.on_terminal("deny", "shop").stdout
    assert "The owner refused" in host.answer("capability_add", **shop)["message"]
    assert sutler.json("approvals")["secrets"] == []

    assert "It also needs" in give("SHOP_API_KEY", RIGHT["SHOP_API_KEY"])
    give("SHOP_TOKEN", WRONG)
    assert host.answer("capability_add", **shop)["status"] == "error"
    assert "sutler secret set shop SHOP_TOKEN" in [item["run"] for item in sutler.json("approvals")["secrets"]]
    assert "This replaces the stored" in give("SHOP_TOKEN", RIGHT["SHOP_TOKEN"])
    assert host.answer("capability_add", **shop)["status"] == "ok"
