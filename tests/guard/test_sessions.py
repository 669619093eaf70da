"""A rule for a session, or with an end, lasts no longer than that."""

import pytest

from sutler.guard.prompts import choices
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

HOUR = 3600


def calls_rules(desk):
    return [rule for rule in desk.guard.rules.all() if rule.calls]


@pytest.mark.parametrize(("host", "offered"), [("cli:7", False), ("console", False), ("stdio:7-a", True)])
async def test_this_session_is_an_answer_only_where_there_is_one(desk, host, offered):
    reference = await desk.call(await desk.granted(desk.service(network=("127.0.0.1:81",))), host=host, door="written")
    assert ("host" in choices(desk.guard.request(reference))) == offered
    desk.guard.answer(reference, "host")
    assert len(calls_rules(desk)) == offered


async def test_a_session_rule_does_not_move_to_a_command(desk):
    api = await desk.granted(desk.service(network=("127.0.0.1:81",)))
    desk.guard.answer(await desk.call(api), "host")
    assert await desk.call(api, host="cli:7") is None
    assert [rule.host for rule in calls_rules(desk)] == ["one"]


def test_the_rule_of_a_killed_host_goes_away(sutler):
    def session_rules():
        return [rule for rule in sutler.json("rule", "list")["rules"] if "disconnects" in rule["extent"]]

    host = sutler.serve()
    wanted = {"identifier": fixture_command(), "access": {"write": ["."], "network": True}}
    sutler.approve(host.answer("capability_add", **wanted)["reference"], "--host")
    assert len(session_rules()) == 1
    host.proc.kill()
    host.proc.wait()
    assert session_rules() == []


@pytest.mark.parametrize("moves", [(2 * HOUR, -2 * HOUR), (-HOUR, HOUR)])
async def test_setting_the_clock_back_revives_no_rule(desk, moves):
    api = await desk.granted(desk.service(network=("127.0.0.1:81",)))
    desk.guard.answer(await desk.call(api), "always", until=desk.now + HOUR)
    assert await desk.call(api) is None
    for seconds in moves:
        desk.now += seconds
        assert await desk.call(api)
