"""The owner finds out why calls failed and which source is broken, in a real browser and at a real terminal."""

import json

import pytest

from bench.wire import PROTOCOL
from tests.console.browser import accessibility_faults, press, visit
from tests.delivery.conftest import MAKER
from tests.openapi.service import Service, document, operation, parameter
from tests.support.scratch import eventually, fixture_command

pytestmark = pytest.mark.heavy
MARKUP = "<img src=x> Slow down"


def reply(request):
    number = int(request.target.rpartition("=")[2])
    return (429, {}, {"error": MARKUP}) if number > 7 else (500, {}, {"message": f"Shard {number} is offline"})


@pytest.fixture
def worked(sutler):
    """An agent has had twenty failures of two causes, a failed add, a delivered file and a request."""
    with Service() as service:
        service.replies["/notes"] = reply
        paths = {"/notes": {"get": operation(parameter("n"), name="find"), "post": operation(name="make")}}
        host, client = sutler.serve(greet=False), {"name": "claude-code", "version": "2"}
        host.request("initialize", {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": client}, 90)
        maker = {"identifier": fixture_command(script=MAKER), "alias": "maker", "access": {"network": False}}
        assert host.answer("capability_add", **maker)["status"] == "ok"
        adding = {"identifier": json.dumps(document(paths, service.url)), "alias": "notes"}
        sutler.approve(host.answer("capability_add", **adding)["reference"])
        assert host.answer("capability_add", **adding)["status"] == "ok"
        for number in range(20):
            host.invoke("notes.find", {"query": {"n": str(number)}})
        host.answer("capability_add", identifier=fixture_command("--no-such-flag"), alias="broken")
        host.invoke("maker.write", {"path": "report.txt"})
        host.invoke("notes.make")
        host.invoke("fs.write", {"path": "$OUTBOX/plan.txt", "content": "Ship it."})
        yield host


def test_failures_are_told_by_cause_on_the_page_and_in_the_log(sutler, worked, console):
    from playwright.sync_api import expect

    page = console()
    visit(page, "/activity")
    rows, causes = page.locator(".audit tbody tr"), page.locator("#causes li")
    expect(causes).to_contain_text([f"HTTP 429: {MARKUP}", "HTTP 500: Shard 7 is offline", "--no-such-flag"])
    expect(rows.filter(has_text="maker.write ran")).to_contain_text("report.txt was created")
    expect(rows.filter(has_text="Adding broken failed")).to_contain_text("Exit code 2")
    expect(rows.filter(has_text="fs.write ran")).to_contain_text("plan.txt was written")
    expect(rows.filter(has_text="notes.make")).to_contain_text(["From Claude Code"])
    expect(rows.filter(has_text="notes.make")).to_have_count(1)
    assert "code=" not in page.inner_text("main")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert accessibility_faults(page) == []
    page.get_by_role("link", name="8 times").click()
    expect(rows).to_have_count(8)
    page.get_by_label("Text").fill("http 429")
    press(page, "Filter")
    expect(rows).to_have_count(12)
    rows.first.get_by_role("link", name="notes.find").click()
    expect(page.locator("h1")).to_contain_text("notes")
    expect(page.locator(".note.bad")).to_contain_text(f"Every recent call of it has failed. HTTP 429: {MARKUP}")
    assert "sutler " not in page.inner_text(".note.bad")
    press(page, "Verify")
    expect(page.locator("main")).to_contain_text("Nothing that a verify can try")
    expect(page.locator(".note.good")).to_have_count(0)
    visit(page, "/sources")
    expect(page.locator(".rows > li .badge:last-child")).to_have_text(["calls fail", "working"])
    visit(page, "/activity")
    rows.filter(has_text="notes.make stopped to wait").get_by_role("link", name="See the request").click()
    expect(page.locator("main")).to_contain_text("notes.make")

    log = sutler.on_terminal("log", "notes").stdout
    assert "20 failures, with 2 causes:" in log and f"12  notes: HTTP 429: {MARKUP}" in log and "code=" not in log
    found = [json.loads(line) for line in sutler.run("log", "--grep", "shard 3", "--json").stdout.splitlines()]
    assert [(one["http_status"], one["reason"]) for one in found] == [(500, "Shard 3 is offline")]
    assert "report.txt was created" in sutler.on_terminal("log", "--grep", "report.txt").stdout
    assert not any(word in json.dumps(sutler.audit()) for word in ("Shard", "Slow down", "report.txt"))

    assert "calls fail" in sutler.on_terminal("list").stdout
    assert "HTTP 429" in sutler.on_terminal("status").stdout
    assert f"notes: Every recent call of it has failed. HTTP 429: {MARKUP}" in sutler.on_terminal("doctor").stdout
    listed = sutler.serve().answer("capability_list", alias="notes")
    assert (listed["health"], listed["condition"]) == ("failed", "failing") and "Slow" not in json.dumps(listed)


@pytest.mark.parametrize(
    "action",
    [
        "invoke = 'maker.write'\narguments = { path = 'report.txt' }",
        """invoke = 'code.run'\narguments = { code = "call('maker.write', {'path': 'report.txt'})" }""",
    ],
    ids=["call", "script"],
)
def test_the_files_that_a_trigger_delivers_are_in_the_log(sutler, action):
    sutler.json("add", fixture_command(script=MAKER), "--alias", "maker", "--network", "none")
    trigger = f"name = 'tick'\nsource = 'schedule'\noptions = {{ every = 1 }}\nmax_count = 1\n{action}"
    (sutler.state / "config.toml").write_text(f"[[triggers]]\nproject = '{sutler.project}'\n{trigger}\n")
    sutler.serve()
    eventually(lambda: "report.txt was created" in sutler.on_terminal("log", "--door", "trigger").stdout)
    assert (sutler.project / "report.txt").exists()
