"""Sutler reads and writes the files of opencode, Devin and Claude Desktop as those hosts do."""

import codecs
import json
import plistlib
import sys

import pytest

from sutler.config.home import Home
from sutler.core.errors import SutlerError
from sutler.files.names import is_protected
from sutler.hosts import rule_files
from sutler.hosts.desired_state import Shared, entry_for
from sutler.hosts.importing import project_files
from sutler.hosts.registration import read_registration
from sutler.hosts.server_lists import read_servers
from tests.hosts.homes import save, snapshot
from tests.hosts.test_host_rules import DROP_OFF, JSON, OPENCODE, STAYS, WORKING, denying, fate
from tests.hosts.test_install import add, host

OLD, NEW = ".codeium/windsurf/mcp_config.json", ".config/devin/mcp_config.json"
MAIN = ".config/opencode/opencode.json"
NO_DROP = {"db_drop_table": "deny"}
LOCAL = {"mcp": {"db": {"type": "local", "command": [sys.executable, *WORKING["args"]]}}}


@pytest.fixture(autouse=True)
def in_the_project(sutler, monkeypatch):
    monkeypatch.chdir(sutler.project)
    monkeypatch.setattr(rule_files, "SYSTEM_ROOT", sutler.folder / "root")


@pytest.mark.parametrize(
    ("expected", "files"),
    [
        (DROP_OFF, {OLD: JSON, ".config/devin/config.json": denying("mcp__db__drop_table")}),
        (STAYS, {NEW: JSON, "../project/.devin/mcp_config.local.json": {"mcpServers": {"db": {"disabled": True}}}}),
        (STAYS, {NEW: JSON, "../project/.devin/hooks.v1.json": {"PreToolUse": [{"matcher": "mcp__db__.*"}]}}),
        (DROP_OFF, {MAIN: OPENCODE, ".opencode/opencode.jsonc": {"permission": NO_DROP}}),
        (STAYS, {MAIN: OPENCODE | {"agents": {"plan": {"permissions": [{"action": "db_*", "effect": "deny"}]}}}}),
    ],
)
def test_rules_are_read_wherever_the_host_reads_them(sutler, expected, files):
    first, *_ = (save(sutler.home / name, json.dumps(content)) for name, content in files.items())
    assert fate([(first, None)]) == expected


@pytest.mark.parametrize("place", ["OPENCODE_PERMISSION", "OPENCODE_CONFIG_CONTENT", "OPENCODE_CONFIG_DIR", "plist"])
def test_opencodes_rules_from_variables_and_an_administrator_hold(sutler, monkeypatch, place):
    rules = {"permission": NO_DROP}
    if place == "plist":
        save(sutler.folder / "root/Library/Managed Preferences/ada/ai.opencode.managed.plist", plistlib.dumps(rules))
    elif place == "OPENCODE_CONFIG_DIR":
        monkeypatch.setenv(place, str(save(sutler.home / "work/opencode.json", json.dumps(rules)).parent))
    else:
        monkeypatch.setenv(place, json.dumps(NO_DROP if place == "OPENCODE_PERMISSION" else rules))
    assert fate([(save(sutler.home / MAIN, json.dumps(OPENCODE)), None)]) == DROP_OFF


@pytest.mark.parametrize(
    ("main", "other", "servers"), [(MAIN, f"{MAIN}c", LOCAL), (NEW, OLD, {"mcpServers": {"db": WORKING}})]
)
def test_a_server_in_a_hosts_other_file_is_imported_and_put_back(sutler, main, other, servers):
    main, other = save(sutler.home / main, "{}"), save(sutler.home / other, json.dumps(servers))
    before = other.read_bytes()
    done = sutler.on_terminal("import", "--yes")
    assert done.returncode == 0, done.stdout
    assert '"db"' not in other.read_text() and '"sutler"' in main.read_text()
    assert ('"sutler"' in other.read_text()) == other.match(OLD)  # an older Windsurf reads only that file
    assert sutler.run("uninstall", "--yes").returncode == 0
    assert other.read_bytes() == before


def test_opencodes_entries_are_imported_from_both_of_its_layouts(sutler):
    nested = {"type": "local", "command": [*LOCAL["mcp"]["db"]["command"]], "environment": {"MODE": "b"}}
    file = save(sutler.home / MAIN, json.dumps({"mcp": LOCAL["mcp"] | {"servers": {"nested": nested}}}))
    before = file.read_bytes()
    done = sutler.on_terminal("import", "--yes")
    assert done.returncode == 0, done.stdout
    assert '"db"' not in file.read_text() and '"nested"' not in file.read_text()
    assert sutler.run("uninstall", "--yes").returncode == 0
    assert json.loads(file.read_bytes()) == json.loads(before)


def test_opencodes_servers_are_read_from_both_of_its_places(sutler):
    flat, nested = ({"type": "local", "command": [program]} for program in ("flat", "nested"))
    both = {"mcp": {"db": flat, "twice": flat, "timeout": {"startup": 9}, "servers": {"twice": nested, "web": nested}}}
    servers, problems = read_servers(save(sutler.home / MAIN, json.dumps(both)))
    assert {server.name: server.target for server in servers} == {"db": "flat", "twice": "nested", "web": "nested"}
    assert problems == []


def test_an_entry_of_opencodes_keeps_its_meaning(sutler, monkeypatch):
    monkeypatch.setenv("ACME", "set")
    entry = {"type": "local", "command": ["sh", "-c", "run ${ACME} ${UNSET} {env:ACME}"], "timeout": 3000}
    [server], _ = read_servers(save(sutler.home / MAIN, json.dumps({"mcp": {"db": entry}})))
    assert (server.argv[2], server.call_seconds) == ("run ${ACME} ${UNSET} set", 3)


def test_devin_is_registered_in_its_own_file_and_form(sutler):
    (sutler.home / ".config/devin").mkdir(parents=True)
    assert {step.state for step in add("windsurf")} == {"change"}
    assert "sutler" in json.loads((sutler.home / NEW).read_text())["mcpServers"]
    entry = entry_for(host("windsurf"), Home.locate(), Shared("http://127.0.0.1:1/mcp", "t"))
    assert entry.keys() == {"url", "transport", "headers"}
    local = save(sutler.project / ".devin/mcp_config.local.json", json.dumps(JSON))
    assert project_files([host("windsurf")], sutler.project) == [local]


@pytest.mark.parametrize("path", ["app/.devin/mcp_config.local.json", "app/.devin/hooks.v1.json", f"ada/{NEW}"])
def test_files_that_make_devin_run_a_command_are_protected(path):
    assert is_protected(path)


@pytest.mark.parametrize("spoil", [lambda data: codecs.BOM_UTF8 + data, lambda data: b"// mine\n" + data])
def test_a_file_that_claude_desktop_cannot_read_is_not_called_set_up(sutler, spoil):
    add("claude-desktop")
    desktop = host("claude-desktop")
    save(desktop.file, spoil(desktop.file.read_bytes()))
    before = snapshot(sutler.home)
    [step] = add("claude-desktop")
    assert step.state == "failed" and "strict JSON" in step.problem and snapshot(sutler.home) == before
    with pytest.raises(SutlerError, match="strict JSON"):
        read_registration(desktop)
