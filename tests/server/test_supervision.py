"""When sources start and stop, and what a crash costs."""

import json

from tests.support.children import UNCONFINED, added, legacy_child, servers_file, unconfined_host
from tests.support.scratch import eventually, fixture_command, text


def test_a_call_that_may_have_run_is_not_repeated_and_the_server_comes_back(sutler):
    host, ledger = unconfined_host(sutler), sutler.folder / "ledger"
    added(host, legacy_child("--ledger", ledger), "kid", access=UNCONFINED)
    crashed = host.answer("capability_invoke", name="kid.write", arguments={"then_crash": True})
    assert (crashed["code"], "out of cheese" in crashed["stderr"]) == ("source_stopped", True)
    assert text(host.invoke("kid.revision")) == "2025-06-18"
    # Verification called neither update_shipping nor bump_version.
    assert ledger.read_text().split() == ["start", "write", "start"]
    assert [record["alias"] for record in sutler.audit("crash")] == ["kid"]


def test_an_idle_source_stops_and_starts_again_on_use(sutler):
    host = unconfined_host(sutler, idle_timeout=0.3)
    added(host, fixture_command(), "fx", access=UNCONFINED)
    first = text(host.invoke("fx.pid"))
    eventually(lambda: not host.answer("capability_list", alias="fx")["running"])
    assert text(host.invoke("fx.pid")) != first


def test_progress_restarts_the_clock_and_silence_ends_the_call(sutler):
    host = unconfined_host(sutler, call_timeout=2)
    added(host, legacy_child(), "kid")
    assert text(host.invoke("kid.count", {"steps": 25, "pause": 0.1})) == "counted"
    assert host.answer("capability_invoke", name="kid.count", arguments={"steps": 1, "pause": 3})["code"] == "timeout"


def test_an_oversized_answer_is_refused_and_the_server_restarted(sutler):
    host = unconfined_host(sutler)
    added(host, legacy_child(), "kid")
    assert "64 MiB" in host.answer("capability_invoke", name="kid.flood")["message"]
    assert text(host.invoke("kid.job")) == "job done"


def test_a_child_gets_only_the_allowed_variables(sutler):
    sutler.env |= {"CLOUD_KEY": "k", "FOR_ALL": "a", "FOR_FX": "f", "FOR_OTHER": "o"}
    host = unconfined_host(sutler, env_passthrough={"*": ["FOR_ALL"], "fx": ["FOR_FX"], "other": ["FOR_OTHER"]})
    added(host, fixture_command(), "fx", settings={"COLOUR": "red"})
    names = set(json.loads(text(host.invoke("fx.env"))))
    assert names & {"CLOUD_KEY", "FOR_ALL", "FOR_FX", "FOR_OTHER", "COLOUR"} == {"FOR_ALL", "FOR_FX", "COLOUR"}


def test_a_change_by_one_process_reaches_the_others_and_outlives_them(sutler):
    watching = sutler.serve()
    assert sutler.json("add", fixture_command(), "--alias", "fx")["status"] == "ok"
    eventually(lambda: watching.notifications)
    assert "fx__echo" in watching.tool_names()

    restarted = sutler.serve()
    assert "fx__echo" in restarted.tool_names()
    assert not restarted.answer("capability_list", alias="fx")["running"]
    assert text(restarted.call("fx__echo", {"text": "back"})) == "back"

    assert watching.answer("capability_remove", alias="fx")["status"] == "ok"
    eventually(lambda: "fx__echo" not in restarted.tool_names())
    assert {"add", "verify", "restore", "call", "remove"} <= {record["event"] for record in sutler.audit()}


def test_servers_of_a_file_are_verified_once_and_again_when_their_command_changes(sutler):
    ledger, config = sutler.folder / "ledger", sutler.folder / "mcp.json"
    servers_file(config, kid=legacy_child("--ledger", ledger), broken="no-such-program-here")
    first = sutler.serve("--config", config)
    eventually(lambda: "kid__rows" in first.tool_names())
    sources = eventually(
        lambda: (
            (found := {one["alias"]: one for one in first.answer("capability_list")["sources"]}).get("broken") and found
        )
    )
    assert (sources["kid"]["sandbox"], sources["kid"]["trust"], sources["broken"]["health"]) == (
        "none",
        "owner",
        "failed",
    )
    assert "kid__rows" not in sutler.serve().tool_names()

    assert "kid__rows" in sutler.serve("--config", config).tool_names()
    assert ledger.read_text().split() == ["start"]

    changed = sutler.serve("--config", servers_file(config, kid=fixture_command()))
    eventually(lambda: "kid__echo" in changed.tool_names())
    assert "kid__rows" not in changed.tool_names()


def test_a_broken_servers_file_is_named_and_left_alone(sutler):
    config = sutler.folder / "mcp.json"
    config.write_text('{"mcpServers": {')
    done = sutler.run("serve", "--config", config)
    assert (done.returncode, done.stdout, str(config) in done.stderr) == (1, "", True)
    assert config.read_text() == '{"mcpServers": {'
