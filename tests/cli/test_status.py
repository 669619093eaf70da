"""`sutler status`: one screen of what waits, what is broken and what ran lately."""

import re

import pytest

from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio


@pytest.mark.heavy
async def test_thirty_sources_and_ten_requests_fit_one_screen_with_a_command_for_each(sutler, agent):
    for number in range(29):
        await agent.add(f"api{number}")
        await agent.read(f"api{number}", *((503, {"message": "Down for \x1b[2Jrepairs"}) if number < 8 else ()))
    references = [await agent.ask(f"api{max(number, 13)}", f"note {number}") for number in range(10, 20)]
    await agent.hold("odd")
    await agent.wait_for_keys("weather", "X-Key")
    sent = len(agent.service.requests)

    sutler.env |= {"COLUMNS": "80", "LINES": "24"}
    done = sutler.on_terminal("status")
    lines = done.stdout.splitlines()
    assert (done.returncode, len(lines) <= 22, max(map(len, lines)) <= 80) == (0, True, True), done.stdout
    for expected in (
        "Waiting for you: 12",
        r"4 requests to call api13\.create +sutler approve\s",
        rf"call api14\.create +sutler approve {references[4]}",
        r"weather needs (\S+) +sutler secret set weather \1",
        "odd has 1 tool held back +sutler approve odd",
        r"and \d more: `sutler approvals`",
        "Broken: 8 of 30 sources",
        r"api7: service down\. HTTP 503: Down for \\x1b\[2Jrepairs\s+.*`sutler verify api7`",
        r"just now +api28\.read +ok",
    ):
        assert re.search(expected, done.stdout), (expected, done.stdout)

    whole = sutler.json("status")
    assert [request["reference"] for request in whole["waiting"]["requests"]] == references
    assert [source["alias"] for source in whole["broken"]] == [f"api{number}" for number in range(7, -1, -1)]
    assert len(agent.service.requests) == sent


def test_status_of_a_new_state_says_how_to_begin_and_later_starts_no_source(sutler):
    assert re.search("Nothing waits.*`sutler search .*No call", sutler.on_terminal("status").stdout, re.DOTALL)
    sutler.configure(autonomy="full")
    starts = sutler.project / "drift"  # the server makes it when it starts
    assert sutler.run("add", fixture_command("--drift", starts), "--alias", "fx", "--write", ".").returncode == 0
    starts.unlink()
    assert "Nothing is known to be broken, of 1 source." in sutler.on_terminal("status").stdout
    assert not starts.exists()
