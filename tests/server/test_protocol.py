"""What Sutler writes on the wire, for good messages and for bad ones."""

import json
import subprocess

import jsonschema_rs
import pytest

from bench.wire import RpcError
from sutler.core import mcp
from sutler.server.tools import DEFINITIONS
from tests.support.children import added, legacy_child
from tests.support.programs import shared
from tests.support.scratch import SUTLER, text

META = {mcp.REVISION: mcp.MODERN, mcp.CLIENT_ABILITIES: {"elicitation": {}}}


def request(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


def piped(sutler, *lines):
    done = subprocess.run(
        SUTLER, input=b"\n".join(lines), env=sutler.env, cwd=sutler.project, capture_output=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_nine_tools_fit_in_7000_bytes():
    assert len(DEFINITIONS) == 9
    assert len(json.dumps(DEFINITIONS)) <= 7000


def test_a_malformed_message_costs_only_itself(sutler):
    answers = piped(
        sutler,
        b"not json",
        b"\xff\xfe",
        b"42",
        b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": ' + b"[" * 100_000,
        b'{"jsonrpc": "2.0", "id": 2}',
        b'{"jsonrpc": "2.0", "id": 3, "method": "tools/call", "params": []}',
        request(4, "no/such"),
        request(5, "tools/call", name="capability_lst"),
        request(6, "tools/list", _meta=META | {mcp.REVISION: "2030-01-01"}),
        request(7, "server/discover"),
        b'{"jsonrpc": "2.0", "id": 8, "method": "ping", "params": {"x": "' + b"x" * (65 << 20) + b'"}}',
        b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": [99]}}',
        b"\xef\xbb\xbf" + request("last", "ping") + b"\r",
    )
    errors = {answer["id"]: answer["error"] for answer in answers if "error" in answer}
    codes = {1: -32700, 2: -32600, 3: -32602, 4: -32601, 5: -32602, 6: -32022, 7: -32602, 8: -32700}
    assert {id: error["code"] for id, error in errors.items() if id} == codes
    assert "capability_list" in errors[5]["message"]
    assert "64 MiB" in errors[8]["message"]
    assert [answer["id"] for answer in answers].count(None) == 3
    assert {"jsonrpc": "2.0", "id": "last", "result": {}} in answers


def test_each_revision_is_answered_in_kind_and_a_batch_as_one(sutler):
    hellos = [request(revision, "initialize", protocolVersion=revision) for revision in (*mcp.LEGACY, "1999-01-01")]
    [answers] = piped(sutler, b"[" + b",".join(hellos) + b"]")
    agreed = {answer["id"]: answer["result"]["protocolVersion"] for answer in answers}
    assert agreed == {revision: revision for revision in mcp.LEGACY} | {"1999-01-01": mcp.LEGACY[0]}


def test_a_parked_call_resumes_once_and_only_for_itself(sutler):
    sutler.configure(mount="never")
    host = sutler.serve()
    added(host, legacy_child(), "kid")
    call = {"name": "capability_invoke", "arguments": {"name": "kid.greet"}, "_meta": META}
    parked = host.request("tools/call", call)
    [key] = parked["inputRequests"]
    retry = call | {"requestState": parked["requestState"]}
    answer = {"inputResponses": {key: {"action": "accept", "content": {"name": "Ada"}}}}

    with pytest.raises(RpcError, match="another call"):
        host.request("tools/call", retry | answer | {"arguments": {"name": "kid.write"}})
    asked_again = host.request("tools/call", retry)
    retry["requestState"] = asked_again["requestState"]
    assert text(host.request("tools/call", retry | answer)) == "hello Ada"
    with pytest.raises(RpcError, match="used"):
        host.request("tools/call", retry | answer)


@pytest.mark.heavy
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_results_are_valid_under_the_official_schema(sutler, revision):
    schema = json.loads(shared("data", "mcp", f"mcp.schema.{revision}.json").read_text())
    sutler.configure(mount="always")
    host, modern = sutler.serve(), revision == mcp.MODERN
    added(host, legacy_child("--odd"), "kid")
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    for method, params, kind in [
        ("server/discover", {}, "DiscoverResult") if modern else ("initialize", hello, "InitializeResult"),
        ("tools/list", {}, "ListToolsResult"),
        ("tools/call", {"name": "kid__media"}, "CallToolResult"),
        ("tools/call", {"name": "capability_describe", "arguments": {"name": "nothing"}}, "CallToolResult"),
        ("prompts/list", {}, "ListPromptsResult"),
        ("prompts/get", {"name": "kid__review", "arguments": {"topic": "tea"}}, "GetPromptResult"),
        ("resources/list", {}, "ListResourcesResult"),
        ("resources/templates/list", {}, "ListResourceTemplatesResult"),
        ("resources/read", {"uri": "note://welcome"}, "ReadResourceResult"),
        # Last, since this child takes the next line that it gets for the answer to its question.
        ("tools/call", {"name": "kid__greet"}, "InputRequiredResult" if modern else "CallToolResult"),
    ]:
        result = host.request(method, params | ({"_meta": META} if modern else {}))
        jsonschema_rs.validate(schema | {"$ref": f"#/$defs/{kind}"}, result)
    assert host.notifications
    for notification in host.notifications:
        jsonschema_rs.validate(schema | {"$ref": "#/$defs/ServerNotification"}, notification)
