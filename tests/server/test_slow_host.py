"""A host that stops reading stops the work that is done for it, and loses no answer."""

import json
import socket
import subprocess
import threading
import time
from urllib.parse import urlsplit

from sutler.core import mcp
from tests.support.resident import ResidentInThread
from tests.support.scratch import SUTLER, eventually, fixture_command


def big_call(id, size, **more):
    arguments = {"name": "fx.big", "arguments": {"n": size}}
    params = {"name": "capability_invoke", "arguments": arguments, **more}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode() + b"\n"


def calls_once_settled(sutler, at_least):
    def calls():
        return sum(record["door"] == "tool" for record in sutler.audit("call"))

    eventually(lambda: calls() >= at_least)
    before = 0
    while before != (before := calls()):
        time.sleep(0.5)
    return before


def add_fixture(sutler):
    sutler.configure(max_result_chars=0, requests_per_token=2)
    assert sutler.json("add", fixture_command(), "--alias", "fx")["status"] == "ok"


def test_over_stdio_calls_wait_until_the_host_reads_again(sutler):
    add_fixture(sutler)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = sutler.popen([*SUTLER, "serve"], env=sutler.env, cwd=sutler.project, bufsize=1 << 20, **pipes)
    sutler.cleanup.callback(server.kill)
    requests = b"".join(big_call(id, 100_000) for id in range(1000))
    threading.Thread(target=lambda: (server.stdin.write(requests), server.stdin.flush()), daemon=True).start()
    assert calls_once_settled(sutler, 80) < 300
    assert {json.loads(server.stdout.readline())["id"] for _ in range(1000)} == set(range(1000))


def test_over_http_an_unread_answer_keeps_its_place_in_the_tokens_share(sutler):
    add_fixture(sutler)
    resident = ResidentInThread(sutler)
    token = resident.token("slow")
    body = big_call(1, 16 << 20, _meta={mcp.REVISION: mcp.MODERN, mcp.CLIENT_ABILITIES: {}})
    head = (
        f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        f"Mcp-Protocol-Version: {mcp.MODERN}\r\nMcp-Method: tools/call\r\nMcp-Name: capability_invoke\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    clients = [socket.create_connection(("127.0.0.1", urlsplit(resident.url).port)) for _ in range(2)]
    for client in clients:
        client.sendall(head.encode() + body)
        assert client.recv(12) == b"HTTP/1.1 200"
    assert resident.post(token, "tools/list").status_code == 429
    for client in clients:
        client.close()
    eventually(lambda: resident.post(token, "tools/list").status_code == 200)
