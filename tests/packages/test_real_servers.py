"""Real registry entries that fail under a plain launch work after one add, confined and with no network."""

import pytest

from bench import servers
from tests.support.programs import shared

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def test_entries_that_a_plain_launch_fails_on_work_after_one_add(sutler):
    data = shared("data")
    servers.prepare(sutler, data)
    rows = {row["identifier"]: row for row in servers.recorded_rows(data)}
    for identifier in ("@coo-quack/calc-mcp", "mcp-neo4j-data-modeling"):
        outcome = servers.try_row(sutler, rows[identifier])
        assert outcome["call"] == "right", outcome
        assert outcome["answer"]["sandbox"] != "none"
    assert servers.try_row(sutler, rows["astro-mcp"])["answer"]["code"] == "not_runnable"
