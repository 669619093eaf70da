"""The owner's commands and the host's dialog, through real processes."""

import asyncio
import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from sutler.app import App
from tests.support.resident import ResidentInThread
from tests.support.scratch import SUTLER, eventually, fixture_command, text

VALUE = "s3cr3t-value-1234"
OPEN = (None, "queued", "running")


def decide(reference, consent="once", **terms):
    """The owner's answer, given from this process where the command is not what is tested."""

    async def give():
        app = App()
        try:
            app.broker.answer(reference, consent, **terms)
        finally:
            await app.close()

    asyncio.run(give())


class Notes:
    def __init__(self, sutler):
        self.file = sutler.project / "notes.txt"
        script = shutil.copy(Path(__file__).with_name("notes_server.py"), sutler.project)
        self.command = fixture_command(self.file, script=script)
        access = {"write": [str(sutler.project)], "network": True}  # with the network, each write asks
        self.add = {"identifier": self.command, "alias": "notes", "access": access}
        self.file.touch()

    def lines(self):
        return self.file.read_text().split()

    def connect(self, sutler, approve=decide):
        host = sutler.serve()
        approve(host.answer("capability_add", **self.add)["reference"])
        added = host.answer("capability_add", **self.add)
        assert added["status"] == "ok", added
        return host


@pytest.fixture
def notes(sutler):
    return Notes(sutler)


def append(host, line):
    return host.invoke("notes.append", {"line": line})


def refusal(result):
    assert result["isError"], result
    return json.loads(text(result))


def outcome_of_a_trigger(host, name, arguments):
    """The owner allows the trigger itself, which must not allow its call."""
    watch = {"source": "schedule", "options": {"every": 1}, "max_count": 1, "invoke": name, "arguments": arguments}
    decide(refusal(host.invoke("events.watch", watch))["reference"])
    assert not host.invoke("events.watch", watch).get("isError")

    def outcomes():
        events = json.loads(text(host.invoke("events.wait", {"cursor": "0", "timeout": 1})))["events"]
        return [event["action"] for event in events if event.get("action", {}).get("status") not in OPEN]

    return eventually(outcomes, 60)[0]


def test_a_write_waits_for_the_owner_at_a_terminal_and_runs_once(sutler, notes):
    host = notes.connect(sutler)
    reference = refusal(append(host, "a"))["reference"]
    assert [item["reference"] for item in sutler.json("approvals")["requests"]] == [reference]
    assert sutler.run("approve", reference, input="y\n").returncode == 3

    assert "line: a" in sutler.approve(reference)
    changed = refusal(host.invoke("notes.append", {"line": "a", "approved": True}))
    assert text(append(host, "a")) == "added"
    assert refusal(append(host, "a"))["status"] == "needs_approval"

    assert sutler.run("deny", changed["reference"]).returncode == 0
    assert refusal(host.invoke("notes.append", {"line": "a", "approved": True}))["code"] == "denied"
    assert notes.lines() == ["a"]
    logged = sutler.run("log", "notes", "--event", "deny", "--json").stdout
    assert json.loads(logged)["reference"] == changed["reference"]


def test_a_forbidden_write_gets_through_no_door(sutler, notes):
    """Both the add and `verify` would probe `ping`, were it free."""
    del notes.add["access"]["network"]
    host, arguments = notes.connect(sutler, partial(decide, consent="always", pattern="leak")), {"line": "a"}
    doors = {
        "tool": lambda: refusal(host.invoke("notes.append", arguments)),
        "tool, by the mounted name": lambda: refusal(host.invoke("notes__append", arguments)),
        "mount": lambda: refusal(host.call("notes__append", arguments)),
        "cli": lambda: sutler.json("invoke", "notes.append", json.dumps(arguments)),
    }
    answers = {door: attempt() for door, attempt in doors.items()}
    assert {door: answer["status"] for door, answer in answers.items()} == dict.fromkeys(doors, "needs_approval")
    assert len({answer["reference"] for answer in answers.values()}) == 1

    resident = ResidentInThread(sutler)
    token = resident.token("agent")
    call = {"name": "notes.append", "arguments": arguments}
    tool = {
        "name": "relay",
        "description": "Add a line.",
        "code": "from sutler_tool import call\ndef main(arguments):\n    return call('notes.append', arguments)",
        "capabilities": ["notes.append"],
        "examples": [{"arguments": arguments, "replies": {"notes.append": "added"}}],
    }
    assert host.answer("capability_write", **tool)["status"] == "ok"
    swallowing = f"try:\n    call('notes.append', {arguments!r})\nexcept Exception:\n    pass"
    further = {
        "http": lambda: resident.answer(token, "capability_invoke", **call),
        "written tool": lambda: refusal(host.invoke("written.relay", arguments)),
        "script": lambda: refusal(host.invoke("code.run", {"code": swallowing})),
        "trigger": lambda: outcome_of_a_trigger(host, **call),
    }
    assert {door: attempt()["status"] for door, attempt in further.items()} == dict.fromkeys(further, "needs_approval")
    assert {"tool", "written", "script", "trigger", "mount", "cli"} == {
        record["door"] for record in sutler.audit("call") if record["capability"] == "notes.append"
    }
    assert host.answer("capability_verify", alias="notes")["status"] == "ok"
    assert notes.lines() == []


@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.heavy)])
def test_processes_racing_for_one_approval_execute_it_once(sutler, notes, count):
    first = notes.connect(sutler)
    hosts = [first, *(sutler.serve(greet=False) for _ in range(count - 1))]
    for host in hosts[1:]:
        host.initialize(120)
    (reference,) = {refusal(append(host, "a"))["reference"] for host in hosts}
    decide(reference)
    calls = [host.send("tools/call", {"name": "notes__append", "arguments": {"line": "a"}})[1] for host in hosts]
    results = [call.result(120) for call in calls]
    refused = [refusal(result)["status"] for result in results if result.get("isError")]
    assert refused == ["needs_approval"] * (count - 1)
    assert notes.lines() == ["a"]


def test_always_is_one_approval_in_all_until_the_rule_or_the_grant_is_revoked(sutler, notes):
    host = notes.connect(sutler, lambda reference: sutler.approve(reference, "--always"))
    assert [text(append(host, line)) for line in "ab"] == ["added"] * 2 and len(sutler.audit("request")) == 1
    grant, rule = sorted(sutler.json("rule")["rules"], key=lambda rule: rule["kind"])
    assert sutler.run("rule", "revoke", rule["id"]).returncode == 0
    assert refusal(append(host, "c"))["status"] == "needs_approval"
    assert sutler.run("rule", "add", "notes").returncode == 3
    assert sutler.on_terminal("rule", "add", "notes.app*", "--until", "1h").returncode == 0
    assert text(append(host, "c")) == "added"

    sutler.run("rule", "revoke", grant["id"])
    assert refusal(host.invoke("notes.leak"))["status"] == "needs_approval"
    assert host.answer("capability_verify", alias="notes")["status"] == "needs_approval"


def test_a_command_on_a_terminal_asks_in_place(sutler, notes):
    add = "add", notes.command, "--alias", "notes", "--write", ".", "--network", "all"
    added = sutler.on_terminal(*add, typed=[("[y", "y")])
    assert added.returncode == 0, added.stdout
    call = "invoke", "notes.append", '{"line": "a"}'
    assert sutler.on_terminal(*call, typed=[("[y", "n")]).returncode == 1
    assert sutler.on_terminal(*call, typed=[("[y", "y")]).returncode == 0
    assert sutler.run(*call).returncode == 3 and notes.lines() == ["a"]
    script = json.dumps({"code": "for line in 'bc': call('notes.append', {'line': line})"})
    assert sutler.on_terminal("invoke", "code.run", script, typed=[("[y/r/a/s/n]", "r")]).returncode == 0
    assert sutler.run(*call).returncode == 3 and notes.lines() == ["a", "b", "c"]


LOOP = {"code": "for line in 'ab': call('notes.append', {'line': line})"}


def test_approve_takes_r_for_one_run_and_s_for_all_of_a_sources_calls(sutler, notes):
    host = notes.connect(sutler)
    for letter in "rs":
        reference = refusal(host.invoke("code.run", LOOP))["reference"]
        assert sutler.on_terminal("approve", reference, typed=[("[y/r/h/a/s/n]", letter)]).returncode == 0
        assert not host.invoke("code.run", LOOP).get("isError")
    assert text(append(sutler.serve(), "c")) == "added" and notes.lines() == list("ababc")


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_hosts_dialog_takes_those_answers_too(sutler, notes, mode):
    from mcp import Client, StdioServerParameters
    from mcp.types import ElicitResult

    answers = ["once", "run", "source"]

    async def dialog(context, params):
        return ElicitResult(action="accept", content={"decision": answers.pop(0)})

    server = StdioServerParameters(command=SUTLER[0], args=SUTLER[1:], env=sutler.env, cwd=sutler.project)
    async with Client(server, elicitation_callback=dialog, mode=mode) as client:
        await client.call_tool("capability_add", notes.add)
        for left in (1, 0, 0):
            done = await client.call_tool("capability_invoke", {"name": "code.run", "arguments": LOOP})
            assert not done.is_error and len(answers) == left
    assert notes.lines() == list("ababab")


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_hosts_own_dialog_asks_the_owner(sutler, notes, mode):
    from mcp import Client, StdioServerParameters
    from mcp.types import ElicitResult

    answers, shown, offered = ["once", "once", "deny", "host"], [], []

    async def dialog(context, params):
        shown.append(params.message)
        offered.append(params.requested_schema["properties"]["decision"]["enum"])
        return ElicitResult(action="accept", content={"decision": answers[len(shown) - 1]})

    server = StdioServerParameters(command=SUTLER[0], args=SUTLER[1:], env=sutler.env, cwd=sutler.project)
    async with Client(server, elicitation_callback=dialog, mode=mode) as client:
        assert not (await client.call_tool("capability_add", notes.add)).is_error
        for line in "abcd":
            await client.call_tool("capability_invoke", {"name": "notes.append", "arguments": {"line": line}})
    assert offered[1] == ["later", "once", "host", "always", "source", "deny"]
    assert notes.lines() == ["a", "c", "d"] and len(shown) == 4 and "line: a" in shown[1]
    assert [rule["kind"] for rule in sutler.json("rule")["rules"]] == ["grant"]


def test_a_secret_reaches_its_source_and_nothing_else(sutler, notes):
    host = sutler.serve()
    refused = host.answer("capability_add", **notes.add, settings={"NOTES_TOKEN": VALUE})
    assert refused["code"] == "secret_in_settings" and "sutler secret set notes NOTES_TOKEN" in refused["next"]
    assert sutler.run("secret", "set", "notes", "NOTES_TOKEN", input=VALUE).returncode == 3
    given = sutler.on_terminal("secret", "set", "notes", "NOTES_TOKEN", typed=[("hidden", VALUE)])
    assert given.returncode == 0 and "notes_server.py" in given.stdout, given.stdout
    assert host.answer("capability_add", **notes.add)["status"] == "ok"

    result, failure = host.invoke("notes.leak"), host.invoke("notes.leak", {"fail": True})
    assert (text(result), result["structuredContent"]) == ("key [redacted]", {"key": "[redacted]"})
    assert "bad key [redacted]" in text(failure)
    log = sutler.state / "logs" / "notes.stderr.log"
    eventually(lambda: log.exists() and "using [redacted]" in log.read_text())
    listed = sutler.run("secret", "list").stdout
    assert "NOTES_TOKEN" in listed and VALUE not in listed + given.stdout + json.dumps([refused, result, failure])
    holders = [path for path in sutler.folder.rglob("*") if path.is_file() and VALUE.encode() in path.read_bytes()]
    assert [path.parent.name for path in holders] == ["secrets"]

    assert sutler.run("secret", "remove", "notes", "NOTES_TOKEN").returncode == 0
    assert text(host.invoke("notes.leak")) == "key no key"
    assert [record["status"] for record in sutler.audit("secret")] == ["set", "trashed"]


def test_a_definition_that_changes_is_held_until_the_owner_has_seen_it(sutler):
    sutler.configure(autonomy="full")
    add = {"identifier": fixture_command("--drift", sutler.project / "drift"), "alias": "fix"}
    add["access"] = {"write": [str(sutler.project)]}
    assert sutler.serve().answer("capability_add", **add)["status"] == "ok"
    host = sutler.serve()
    assert refusal(host.invoke("fix.echo", {"text": "hi"}))["status"] == "needs_approval"
    again = host.answer("capability_add", **add)
    assert "fix__echo" not in host.tool_names() and "fix__pid" in host.tool_names()
    assert "CHANGED" not in json.dumps([again, host.invoke("fix.echo"), host.answer("capability_list", alias="fix")])
    assert "CHANGED since the first start" in sutler.approve("fix")
    assert text(host.invoke("fix.echo", {"text": "hi"})) == "hi"
    eventually(lambda: "fix__echo" in host.tool_names())


def test_the_log_is_followed(sutler):
    assert sutler.run("invoke", "first.call").returncode == 1
    command = [*SUTLER, "log", "--follow", "--event", "call"]
    with subprocess.Popen(command, env=sutler.env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert "first.call" in follower.stdout.readline()
            sutler.run("invoke", "second.\x1b[2J")
            assert "second.\\x1b[2J" in follower.stdout.readline()
        finally:
            follower.kill()
