"""Giving, correcting and refusing keys, and the Access page."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from sutler.broker.health import IN_A_ROW
from sutler.broker.operations.add import add
from sutler.core.errors import Missing, NeedsApproval, NeedsInput
from sutler.core.results import text_of
from sutler.core.source import SourceRecord
from sutler.core.tool_rules import ToolRule
from sutler.guard.waiting import WaitingAdds
from sutler.process import desktop
from tests.console.locked_server import RIGHT
from tests.console.owner import Board
from tests.support.scratch import fixture_command, text

pytestmark = pytest.mark.anyio

KEY = Missing("API_KEY", "variable", secret=True)
FAR = SourceRecord(alias="far", kind="remote", origin="https://far.example/mcp", destination="https://far.example/mcp")
DOCUMENT = {
    "openapi": "3.0.0",
    "info": {"title": "Shop", "version": "1"},
    "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}},
    "security": [{"key": []}],
    "paths": {"/stock": {"get": {"operationId": "stock", "responses": {"200": {"description": "It."}}}}},
}


@pytest.mark.heavy
async def test_a_key_that_a_connected_api_wants_is_asked_for_refused_given_and_corrected(app, agent, owner, sutler):
    from tests.remote.sites import Site

    def front(seen):
        if seen.path == "/openapi.json":
            return JSONResponse(DOCUMENT | {"servers": [{"url": site.origin}]})
        return JSONResponse({"left": 3}) if seen.headers.get("x-key") == "right-key" else Response(status_code=401)

    sutler.cleanup.callback((site := Site(lambda _: Response(), front=front)).stop)
    wanted = app.broker, agent, f"openapi:{site.origin}/openapi.json", "shop"
    with pytest.raises(NeedsApproval) as asked:
        await add(*wanted)
    app.broker.answer(asked.value.reference, "once")
    await add(*wanted)
    assert "sutler secret set shop key" in text(await app.broker.invoker.call("shop.stock", {}, agent))
    page = await owner.open("/")
    assert "shop needs key Giving" in page.text and "401" in page.text and "header X-Key" in page.text
    await owner.act(page.form("refuse"))
    assert "The owner refused" in text(await app.broker.invoker.call("shop.stock", {}, agent))
    giving = next(link for link in (await owner.open("/access")).links if "/keys/" in link)
    await owner.act((await owner.open(giving)).form("secret"), value="wrong-key")
    assert (await app.broker.invoker.call("shop.stock", {}, agent))["isError"]
    page = await owner.open("/")
    assert "shop needs key again" in page.text and f"Only to {site.origin}" in page.text
    assert "wrong-key" not in page.html
    await owner.act(page.form("secret"), value="right-key")
    assert not (await app.broker.invoker.call("shop.stock", {}, agent)).get("isError")
    assert (await owner.http.get(owner.address("/waiting"))).json() == []


async def test_a_key_that_a_server_refuses_keeps_its_card_and_can_be_replaced_before_that(app, agent, owner):
    guard = app.broker.guard
    guard.wait_for(FAR, [KEY], agent)
    await owner.act((await owner.open("/")).form("secret"), value="first-value")
    replacing = next(link for link in (await owner.open("/access")).links if "/keys/" in link)
    await owner.act((await owner.open(replacing)).form("secret"), value="second-value")
    assert app.runtime.secrets.get(FAR.identity, "API_KEY") == "second-value"
    assert "did not accept" in guard.wait_for(FAR, [KEY], agent).message
    assert "far needs API_KEY again" in (await owner.open("/")).text


async def test_a_wrong_key_that_shows_only_in_tool_errors_leads_to_where_it_is_replaced(app, agent, owner, board):
    await owner.act((await owner.open("/sources/board")).form("secret"), name="BOARD_TOKEN", value="mistyped")
    for _ in range(IN_A_ROW):
        failed = await app.broker.invoker.call("board.key_length", {}, agent)
    assert "sutler secret set board BOARD_TOKEN" in text_of(failed)
    page = await owner.open("/sources/board")
    assert "If a key is wrong, replace it. See" in page.text
    replacing = await owner.open(next(link for link in page.links if "/keys/" in link))
    await owner.act(replacing.form("secret"), value="right")
    assert text_of(await app.broker.invoker.call("board.key_length", {}, agent)).splitlines()[0] == "5"


async def test_several_keys_are_stored_together_or_not_at_all(app, agent, owner):
    app.broker.guard.wait_for(FAR, [KEY, replace(KEY, name="TOKEN")], agent)
    form = (await owner.open("/")).form("secret")
    for bad in ({"value": "a-good-one", "value2": "a\0b"}, {"value": " ", "value2": ""}):
        assert (await owner.send(form, **bad)).json()["code"] == "bad_secret"
    assert app.runtime.secrets.bindings() == []
    assert "It also needs API_KEY" in await owner.act(form, value2="the-token")


async def test_a_refusal_takes_back_what_was_given_and_holds_until_the_owner_gives_the_key(app, agent, owner):
    guard, keys = app.broker.guard, [KEY, replace(KEY, name="TOKEN")]
    guard.wait_for(FAR, keys, agent)
    await owner.act((await owner.open("/")).form("secret"), value="the-first-of-two")
    await owner.act((await owner.open("/")).form("refuse"))
    assert (app.runtime.secrets.bindings(), guard.rules.all()) == ([], [])
    for again in (FAR, replace(FAR, settings={"other": 1}), replace(FAR, alias="renamed")):
        assert guard.wait_for(again, keys, agent).code == "denied"
    assert (await owner.http.get(owner.address("/waiting"))).json() == []
    giving = next(link for link in (await owner.open("/access")).links if "/keys/" in link)
    await owner.act((await owner.open(giving)).form("secret"), value="the-key", value2="the-token")
    await guard.authorise_add(guard.waiting_add("far"), agent)
    assert "refused" not in (await owner.open("/access")).text


async def test_a_refusal_stays_when_another_source_asks_under_its_alias(app, agent, owner):
    guard, other = app.broker.guard, replace(FAR, origin="https://other.example/mcp")
    guard.wait_for(FAR, [KEY], agent)
    await owner.act((await owner.open("/")).form("refuse"))
    assert guard.wait_for(other, [KEY], agent).code == "needs_input"
    for again in (FAR, replace(FAR, settings={"other": 1})):
        assert guard.wait_for(again, [KEY], agent).code == "denied"
    assert guard.waiting_add("far").origin == other.origin
    giving = next(link for link in (await owner.open("/access")).links if "/keys/" in link)
    await owner.act((await owner.open(giving)).form("secret"), value="the-key")
    assert [one.identity for one in app.runtime.secrets.bindings()] == [FAR.identity] and guard.waiting.denied() == []


async def test_only_the_catalogs_key_page_is_a_link(app, agent, owner):
    stranger = replace(KEY, description='Get it at <a href="https://evil.example">https://evil.example</a>')
    app.broker.guard.wait_for(FAR, [stranger], agent)
    with pytest.raises(NeedsInput):
        await add(app.broker, agent, "sutler.starter/discord")
    page = await owner.open("/")
    assert [link for link in page.links if "//" in link] == ["https://discord.com/developers/applications"]
    assert "https://evil.example" in page.text and "Can be sentTo its program" in page.text


@pytest.mark.parametrize("consent", ["always", "host"])
async def test_the_rule_of_an_add_that_was_not_repeated_is_listed_and_revoked(app, agent, owner, sutler, consent):
    board = Board(sutler)
    with pytest.raises(NeedsApproval) as asked:
        await add(app.broker, agent, **board.add)
    app.broker.answer(asked.value.reference, consent)
    page = await owner.open("/access")
    assert "not connected" in page.text and "All its calls, writes too, run without asking" in page.text
    for form in [form for form in page.forms if "revoke" in form[0]]:
        await owner.act(form)
    assert "You have allowed nothing yet" in (await owner.open("/access")).text
    with pytest.raises(NeedsApproval):
        await add(app.broker, replace(agent, host="restarted"), **board.add)


async def test_tool_rules_logins_and_keys_without_a_source_are_listed(app, agent, owner, board):
    app.broker.catalog.amend("board", tool_rules=(ToolRule("off", ("post",)),))
    app.runtime.secrets.set("no-such-source", "login:https://far.example", '{"access_token": "the-login-token"}')
    page = await owner.open("/access")
    assert "Switched off: post" in page.text and "logged in as you" in page.text and "the-login-token" not in page.html
    await owner.act(page.form("forget"))
    assert app.runtime.secrets.bindings() == []
    assert (await owner.send(page.form("forget"))).status_code == 409


@pytest.mark.heavy
async def test_the_owners_own_add_asks_again_for_a_wrong_key(owner, sutler):
    script = shutil.copy(Path(__file__).with_name("locked_server.py"), sutler.project)
    page = await owner.act(("/add", {}), identifier=fixture_command(script=script), alias="shop")
    page = await owner.act(page.form("secret"), value=RIGHT["SHOP_API_KEY"], value2="mistyped-token")
    assert "the shop does not know" in page.text and "mistyped-token" not in page.html
    assert "Added shop" in (await owner.act(page.form("secret"), value2=RIGHT["SHOP_TOKEN"])).text


async def test_a_key_that_waits_makes_one_notification(make_runtime, agent, clock, monkeypatch):
    shown = []
    monkeypatch.setattr(desktop, "notify", shown.append)
    waiting = WaitingAdds(make_runtime(clock, notify=True))
    for seconds in (0, 60):
        clock.ahead = seconds
        waiting.ask(FAR, [KEY], agent)
    assert len(shown) == 1 and "a key or a login: far" in shown[0]
