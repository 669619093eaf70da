"""Each limit is refused by a real Sutler whose memory and CPU time are capped, and it goes on serving."""

import gzip
import json
import sys

import pytest

from bench.wire import RpcError
from tests.support.children import UNCONFINED, added, legacy_child, unconfined_host
from tests.support.scratch import fixture_command, text

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")]
MEMORY_BYTES, CPU_SECONDS = 640 << 20, 30
PAST_64_MIB = (64 << 20) + 1
HEAD = {"openapi": "3.0.3", "info": {"title": "Large", "version": "1"}, "servers": [{"url": "https://large.example"}]}


def capped(host):
    import resource

    resource.prlimit(host.proc.pid, resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.prlimit(host.proc.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    return host


def refusal(host, verb, /, **arguments):
    answer = host.answer(f"capability_{verb}", **arguments)
    assert (answer["status"], bool(answer["next"])) == ("error", True), answer
    return answer["message"]


def test_what_is_too_large_too_deep_or_too_many_costs_only_itself(sutler):
    host = capped(unconfined_host(sutler))

    def document(name, data):
        (sutler.project / name).write_bytes(data)
        return refusal(host, "add", identifier=name)

    with pytest.raises(RpcError, match="64 MiB"):
        host.invoke("fs.read", {"path": "x" * PAST_64_MIB})
    added(host, legacy_child(), "old", access=UNCONFINED)
    assert "64 MiB" in refusal(host, "invoke", name="old.flood")
    assert "64 MiB" in document("bomb.json.gz", gzip.compress(b" " * PAST_64_MIB, 1))
    with open(sutler.project / "huge.json", "wb") as sparse:
        sparse.truncate(1 << 30)
    assert "64 MiB" in refusal(host, "add", identifier="huge.json")

    deep = json.loads("[" * 201 + "]" * 201)
    assert "200" in refusal(host, "invoke", name="old.rows", arguments={"deep": deep})
    assert "200" in refusal(host, "add", identifier=legacy_child(), settings={"deep": deep})
    assert "200" in document("deep.json", b'{"openapi": "3.0.3", "x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}")
    assert "nest" in document("deep.yaml", b"openapi: 3.0.3\nx: " + b"[" * 100_000 + b"]" * 100_000)

    assert "20,000" in refusal(host, "add", identifier=fixture_command("--tools", 20_001), access=UNCONFINED)
    paths = {f"/{number}": {"get": {}} for number in range(20_001)}
    assert "20,000" in document("many.json", json.dumps(HEAD | {"paths": paths}).encode())

    again = "call('code.run', {'code': arguments['code'], 'arguments': arguments})"
    assert "8 deep" in refusal(host, "invoke", name="code.run", arguments={"code": again, "arguments": {"code": again}})
    assert text(host.invoke("old.revision")) == "2025-06-18"


def test_the_101st_request_is_refused_and_the_others_keep_waiting(sutler):
    host = capped(sutler.serve())

    def ask(number):
        return host.answer("capability_invoke", name="fs.write", arguments={"path": "a.txt", "content": str(number)})

    references = [ask(number)["reference"] for number in range(100)]
    assert (len(set(references)), ask(100)["code"], ask(0)["reference"]) == (100, "too_many_requests", references[0])
