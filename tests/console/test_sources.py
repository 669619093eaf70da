import json
import time

import httpx2
import pytest

from sutler.broker.operations.add import add
from sutler.console.activity import chart_of, round_up
from sutler.core.results import text_of
from tests.console.owner import MARKUP, Board
from tests.support.children import legacy_child
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

ADD = ("/add", {})
VALUE = "s3cr3t-value-1234"


async def test_an_add_that_needs_the_owner_asks_in_place_and_goes_on(app, agent, owner, sutler):
    board = Board(sutler)
    asking = await owner.act(ADD, identifier=board.command, alias="board", access="chosen", write=str(sutler.project))
    assert f"write {sutler.project}" in asking.text and "This session" not in asking.text
    assert not app.broker.catalog.find("board", agent)
    assert "Added board with 2 tools" in (await owner.act(asking.form("requests"), consent="once")).text
    assert owner.address("/sources/board") in (await owner.open("/sources")).links


async def test_the_console_shows_and_removes_a_tenants_source(app, owner, sutler):
    token = app.tokens.identify(app.tokens.create("ann", sutler.project))
    tenant = app.context_for(token.host, sutler.project, "tool", token)
    await add(app.broker, tenant, fixture_command(), "kit")
    assert owner.address("/sources/kit~ann") in (await owner.open("/sources")).links
    await owner.act((await owner.open("/sources/kit~ann")).form("remove"))
    assert not app.broker.catalog.find("kit", tenant)


async def test_a_failed_add_says_why_and_keeps_the_form(owner):
    page = await owner.act(ADD, identifier="npm:Not A Name", alias="mine")
    assert "Not A Name" in page.text and page.form("/add")
    assert [given["value"] for _, given in page.tags if given.get("name") == "alias"] == ["mine"]


@pytest.mark.parametrize("autonomy", ["full"])
async def test_a_slow_add_shows_progress_and_can_be_cancelled(app, agent, owner):
    slow = {"identifier": fixture_command("--slow-start", 100), "alias": "slow"}
    place = (await owner.send(ADD, **slow)).json()["go"]
    assert (await owner.send(ADD, **slow)).json()["go"] == place
    page = await owner.wait(place, lambda page: "Starting slow" in page.text)
    assert place in (await owner.open("/sources")).links
    await owner.act(page.form("cancel"))
    await owner.wait(place, lambda page: "You cancelled it" in page.text)
    assert not app.broker.catalog.find("slow", agent)


async def test_a_source_is_shown_as_text_and_is_verified_updated_mounted_and_removed(app, agent, owner, board):
    for host, status in (("a.example", "ok"), ("b.example", "refused"), ("a.example", "ok")):
        app.runtime.audit.record("network", alias="board", host=host, port=443, status=status)
    page = await owner.wait("/sources/board", lambda page: "<b>started</b>" in page.text)
    for shown in (page, await owner.open("/tool?name=board.post"), await owner.open("/search?q=post+a+line")):
        assert MARKUP in shown.text and "b" not in dict(shown.tags)
    assert (page.text.count("a.example:443"), page.text.count("b.example:443")) == (1, 1)
    assert "Checked board" in (await owner.act(page.form("verify"))).text
    assert "board is up to date" in (await owner.act(page.form("update"))).text
    await owner.act(page.form("mount"))
    assert app.broker.catalog.get("board", agent).record.mount.mode == "owner"
    await owner.act((await owner.open("/sources/board")).form("mount"))
    assert app.broker.catalog.get("board", agent).record.mount.mode == "off"
    assert "No source is connected yet" in (await owner.act(page.form("remove"))).text


async def test_a_secret_reaches_its_source_and_no_page(app, agent, owner, board):
    form = (await owner.open("/sources/board")).form("secret")
    assert (await owner.send(form, name="login:x", value=VALUE)).json()["code"] == "bad_name"
    assert "BOARD_TOKEN is stored" in await owner.act(form, name="BOARD_TOKEN", value=VALUE)
    assert text_of(await app.broker.invoker.call("board.key_length", {}, agent)) == str(len(VALUE))
    page = await owner.wait("/sources/board", lambda page: page.text.count("<b>started</b>") > 1)
    assert VALUE not in page.html + (await owner.open("/activity")).html
    await owner.act(page.form("forget"))
    assert app.runtime.secrets.bindings() == []


async def test_a_login_in_the_middle_of_an_add(app, agent, owner, sutler):
    from tests.remote.sites import Issuer, Site

    sutler.cleanup.callback((site := Site(Issuer().app)).stop)
    asking = await owner.act(ADD, identifier=f"mcp:{site.origin}/mcp", alias="far")
    waiting = await owner.act(asking.form("requests"), consent="once")
    assert "far needs a login" in waiting.text
    place = (await owner.send(waiting.form("login"))).json()["go"]
    page = await owner.wait(place, lambda page: "Continue at" in page.text)
    assert (await owner.send(page.form("paste"), redirect="?code=x&state=y")).status_code == 400
    async with httpx2.AsyncClient(trust_env=False) as browser:
        sent_back = await browser.get(next(link for link in page.links if link.startswith(site.origin)))
    await owner.act(page.form("paste"), redirect=sent_back.headers["location"])
    done = await owner.wait(place, lambda page: "Logged in" in page.text)
    assert "Added far" in (await owner.act(done.form("again"))).text


async def test_search_leads_to_a_form_that_says_what_would_run(owner):
    found = await owner.open("/search?q=convert+time+zones")
    page = await owner.open(next(link for link in found.links if "identifier=sutler.starter%2Ftime" in link))
    assert "pypi:mcp-server-time" in page.text and page.form("/add")
    assert "cannot be" in (await owner.open("/search?q=x&where=nowhere")).text


async def test_activity_is_filtered_charted_and_paged(app, owner):
    for number in range(120):
        status = "error" if number % 10 == 0 else "ok"
        app.runtime.audit.record("call", alias="a", capability=f"a.n{number}", status=status, ms=number + 1)
    with open(app.runtime.home.audit, "a") as audit:
        odd = {"time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "event": "odd", "status": [1], "ms": "x"}
        audit.write(f"not json\n{json.dumps(odd)}\n")
    page = await owner.open("/activity")
    assert "Calls120 Errors12" in page.text and "Median latency60 ms 95th percentile114 ms" in page.text
    assert "a.n119" in page.text and "a.n0 " not in page.text
    assert "a.n0 " in (await owner.open(next(link for link in page.links if "skip=" in link))).text
    assert "Calls12 Errors12" in (await owner.open("/activity?status=error&period=1h")).text
    assert "No record matches" in (await owner.open("/activity?alias=b&skip=-1&period=x")).text


def test_the_chart_counts_each_call_in_its_column_and_times_only_those_that_ran():
    calls = [
        {"time": "1970-01-01T00:00:05.000Z", "status": "ok", "ms": 10},
        {"time": "1970-01-01T00:01:05.000Z", "status": "needs_approval", "ms": 1},
        {"time": "1970-01-01T00:01:59.999Z", "status": "error", "ms": 30},
        {"time": "1970-01-01T00:02:00.000Z", "status": "ok"},
        {"time": "never"},
    ]
    columns = chart_of(calls, 0, 60, 2).columns
    assert [(one.calls, one.errors, one.asked, one.times) for one in columns] == [(1, 0, 0, [10]), (2, 1, 1, [30])]
    assert [round_up(value) for value in (0, 1, 3, 10, 11, 950)] == [2, 2, 4, 10, 20, 1000]


@pytest.mark.parametrize("autonomy", ["full"])
async def test_every_source_and_tool_has_a_page_however_odd_its_definition(owner):
    await owner.act(ADD, identifier=legacy_child("--odd"), alias="odd")
    await owner.act(ADD, identifier=fixture_command("--odd-names", "--tools", 60), alias="many")
    sources = [link for link in (await owner.open("/sources")).links if "/sources/" in link]
    tools = [link for source in sources for link in (await owner.open(source)).links if "name=" in link]
    assert {"odd.empty_schema", "many.repo%2Fsearch", "shell.run"} <= {link.partition("=")[2] for link in tools}
    for link in tools:
        await owner.open(link)
    more = next(link for link in (await owner.open("/sources/many")).links if "page=2" in link)
    assert sum("name=" in link for link in (await owner.open(more)).links) == 10
