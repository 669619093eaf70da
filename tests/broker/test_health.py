"""A source's health follows what happened to its calls, and the reason of a failure is kept for the owner alone."""

import contextlib
import json
import sqlite3
import time

import pytest

from sutler.audit.query import Filter, latest
from sutler.broker.activity import with_details
from sutler.broker.operations.add import add
from sutler.broker.operations.list import list_sources
from sutler.broker.operations.verify import verify
from sutler.broker.operations.write import write
from sutler.broker.reasons import MAX_REASON, note_error, note_result, reason_text
from sutler.core.errors import Code, JsonRpcError, StartFailure, SutlerError
from sutler.core.results import json_result, text_result
from sutler.core.source import SourceRecord
from sutler.core.tools import LocalTool, ToolGroup
from sutler.storage import details
from tests.broker.notes import refused
from tests.openapi.service import Service, document, operation, parameter
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

PROGRAM = SourceRecord(alias="kid", kind="command", origin="kid", runs_code=True)


class Api:
    """A connected service, which one broker calls and another lists."""

    def __init__(self, service, caller, reader, context):
        self.service, self.caller, self.reader, self.context = service, caller, reader, context

    async def call(self, status, name="a", body=None, times=1):
        self.service.replies[f"/{name}"] = status and (status, {}, body or {})
        for _ in range(times):
            with contextlib.suppress(SutlerError):
                await self.caller.invoker.call(f"api.{name}", {}, self.context)

    @property
    def listed(self):
        return list_sources(self.reader, self.context)["sources"][0]

    @property
    def state(self):
        return self.listed["health"], self.listed["condition"]

    async def verdict(self):
        return (await verify(self.reader, self.context, "api"))["verdict"]


@pytest.fixture
async def api(make_broker, context):
    with Service() as service:
        paths = {f"/{name}": {"get": operation(parameter("q"), name=name)} for name in "abc"}
        made = Api(service, make_broker(autonomy="full"), make_broker(), context)
        await add(made.caller, context, json.dumps(document(paths, service.url)), "api")
        yield made


async def test_health_follows_the_calls_of_another_process(api):
    assert api.state == ("ok", "unused")
    await api.call(200)
    assert api.state == ("ok", "working")
    await api.call(500, times=2)
    assert api.state == ("ok", "working")
    await api.call(429)
    assert (*api.state, api.listed["trust"]) == ("failed", "failing", "degraded")
    assert await api.verdict() == "degraded"
    await api.call(200)
    assert api.state == ("ok", "recovered")
    await api.call(200, times=5)
    assert api.state == ("ok", "working")
    assert await api.verdict() == "listed"


async def test_a_call_that_was_never_sent_says_nothing_and_a_probe_shows_that_it_works(make_broker, context):
    broker = make_broker()
    await add(broker, context, fixture_command(), "fix")

    def condition():
        return list_sources(broker, context, "fix")["condition"]

    await refused(broker.invoker.call("fix.echo", {"text": []}, context))
    assert condition() == "unused"
    broker.runtime.audit.record("call", alias="fix", capability="fix.echo", status="cancelled", door="tool")
    assert condition() == "unknown"
    assert (await verify(broker, context, "fix"))["verdict"] == "verified"
    assert condition() == "working"


async def test_a_failed_write_an_undeclared_call_and_a_fault_of_sutlers_keep_their_reasons(make_broker, context):
    async def divide(*_):
        raise ZeroDivisionError("with hunter2-2000")

    broker = make_broker()
    broker.runtime.secrets.conceal("hunter2-2000")
    broker.builtins.fixed["odd"] = lambda: ToolGroup("", [LocalTool("divide", "", {"type": "object"}, divide, "read")])
    with pytest.raises(ZeroDivisionError):
        await broker.invoker.call("odd.divide", {}, context)
    code = "from sutler_tool import call\ndef main(arguments):\n    return call('odd.divide', {})\n"
    await refused(write(broker, context, "halve", "Halve it.", code, examples=[{"arguments": {}}]))
    runtime = broker.runtime
    entries = with_details(latest(runtime.audit, Filter(status="error"), None), runtime.details.all())
    assert [entry.record["event"] for entry in entries] == ["call", "call", "write"]
    assert entries[0].reason == "Sutler failed with ZeroDivisionError: with [redacted]"
    assert all("odd.divide is not declared" in entry.reason for entry in entries[1:])
    assert "not declared" not in runtime.home.audit.read_text()


@pytest.mark.parametrize("status", [None, 503])
async def test_a_service_that_is_down_is_so_until_it_answers(api, status):
    await api.call(200)
    await api.call(status)
    assert api.state == ("failed", "down")
    assert await api.verdict() == "listed"
    assert api.state == ("ok", "unknown")
    api.service.replies["/"] = status and (status, {}, {})
    assert await api.verdict() == "degraded"
    assert api.state == ("failed", "down")
    await api.call(200)
    assert api.state == ("ok", "recovered")


async def test_a_refused_key_counts_until_another_is_set_and_its_reason_reaches_no_agent(api):
    await api.call(401, body={"message": "Account 7731 is closed"})
    assert api.state == ("failed", "key_refused")
    answers = [api.listed, await verify(api.reader, api.context, "api")]
    assert answers[1]["verdict"] == "degraded"
    assert "Account" not in json.dumps(answers)
    assert "Account" not in api.reader.runtime.home.audit.read_text()
    api.caller.runtime.audit.record("secret", status="set", alias="api", name="key")
    assert api.state == ("ok", "unknown")


async def test_the_audit_has_the_address_of_a_call_without_its_query(api):
    await api.caller.invoker.call("api.a", {"query": {"q": "my illness"}}, api.context)
    assert "illness" in api.service.last.target
    [call] = latest(api.caller.runtime.audit, Filter(event="call"), None)
    assert call["destination"] == f"GET {api.service.url}/a"


async def test_wrong_arguments_and_missing_things_are_not_the_sources_fault(api):
    await api.call(200)
    for status in (400, 404, 409, 422):
        await api.call(status, times=4)
    for _ in range(4):
        with pytest.raises(SutlerError):
            await api.caller.invoker.call("api.a", {"no": "such"}, api.context)
    assert api.state == ("ok", "working")
    await api.call(404, "b")
    await api.call(404, "c")
    assert api.state == ("failed", "failing")  # as with a wrong base URL


@pytest.mark.parametrize(
    ("failure", "reason", "fault"),
    [
        (text_result("Error: no such table: users"), "Error: no such table: users", "request"),
        (text_result("Invalid API key"), "Invalid API key", "error"),
        (text_result("connect ECONNREFUSED 127.0.0.1:5432"), "connect ECONNREFUSED 127.0.0.1:5432", "error"),
        (text_result("Traceback:\n" + '  File "x.py"\n    y\n' * 40 + "OSError: full"), "OSError: full", "error"),
        (text_result("bad token=abcd1234efgh and hunter2-2000"), "bad token=*** and [redacted]", "error"),
        (json_result({"status": 401, "body": {"errors": [{"detail": "Who?"}]}}), "HTTP 401: Who?", "error"),
        (json_result({"status": 502, "body": "<html><body>x"}), "HTTP 502: Bad Gateway", "error"),
        (
            json_result({"message": "It failed.", "exit_code": 3, "stderr": "boom"}),
            "Exit code 3: It failed. boom",
            "error",
        ),
        ({"content": 7}, "It gave no reason.", "error"),
        (
            JsonRpcError({"code": -32602, "message": "Odd"}),
            "JSON-RPC -32602: The source refused the request: Odd",
            "request",
        ),
        (StartFailure("It ended.", stderr="KeyError: 'x'", exit_code=1), "Exit code 1: It ended. KeyError: 'x'", None),
    ],
)
async def test_a_reason_is_the_cause_with_its_status_and_no_secret(make_runtime, failure, reason, fault):
    runtime = make_runtime()
    runtime.secrets.conceal("hunter2-2000")
    fields = (note_error if isinstance(failure, SutlerError) else note_result)(runtime, failure, PROGRAM)
    assert (reason_text(runtime.details.all()[fields["detail"]]), fields.get("fault")) == (reason, fault)


async def test_reasons_are_bounded_in_size_number_and_life(make_runtime, monkeypatch):
    now = [time.time()]
    runtime = make_runtime(lambda: now[0])
    monkeypatch.setattr(details, "MAX_KEPT", 3)
    ids = [note_error(runtime, SutlerError(Code.TIMEOUT, "long " * 9999, ""))["detail"] for _ in range(5)]
    assert {id: len(kept["reason"]) for id, kept in runtime.details.all().items()} == dict.fromkeys(ids[2:], MAX_REASON)
    now[0] += details.KEPT_SECONDS + 1
    assert runtime.details.of(ids) == {}
    with contextlib.closing(sqlite3.connect(runtime.home.details)) as db:
        assert db.execute("SELECT count(*) FROM details").fetchone() == (0,)


@pytest.mark.parametrize("trouble", ["folder", "damaged", "locked"])
async def test_a_call_does_not_depend_on_keeping_its_reason(api, trouble):
    path = api.caller.runtime.home.details
    await api.call(200)
    assert not path.exists()
    with contextlib.ExitStack() as stack:
        if trouble == "locked":
            await api.call(400)
            stack.enter_context(contextlib.closing(sqlite3.connect(path))).execute("BEGIN IMMEDIATE")
        else:
            path.mkdir() if trouble == "folder" else path.write_text("not a database " * 100)
        api.service.replies["/a"] = 401, {}, {"message": "No"}
        assert '"message":"No"' in (await api.caller.invoker.call("api.a", {}, api.context))["content"][0]["text"]
    assert api.state == ("failed", "key_refused")


def as_server(request):
    """A remote MCP server with one tool."""
    message = json.loads(request.body or "{}")
    if "id" not in message:
        return 202 if message else 405, {}, b""
    about = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "x", "version": "1"},
    }
    results = {"initialize": about, "tools/list": {"tools": [{"name": "a", "inputSchema": {"type": "object"}}]}}
    result = (results | {"tools/call": text_result("done")}).get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    return 200, {}, {"jsonrpc": "2.0", "id": message["id"], **reply}


@pytest.mark.parametrize(("status", "condition"), [(503, "down"), (401, "key_refused"), (500, "not_starting")])
async def test_a_remote_server_that_does_not_start_says_why(make_broker, context, status, condition):
    with Service() as service:
        service.replies["/a"] = as_server
        first = make_broker(autonomy="full")
        await add(first, context, f"{service.url}/a", "api")
        api = Api(service, make_broker(), first, context)
        await api.call(status)
        assert api.state == ("failed", condition)
        service.replies["/a"] = as_server
        await api.caller.invoker.call("api.a", {}, context)
        assert api.state == ("ok", "recovered")
