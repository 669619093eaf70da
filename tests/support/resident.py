"""A resident Sutler on loopback, and raw requests to it."""

import contextlib
import json
import subprocess

import httpx2

from sutler.core import mcp
from tests.support.scratch import SUTLER, eventually


class Resident:
    def __init__(self, sutler, *flags, address="0"):
        self.sutler, self.log_file = sutler, sutler.folder / "resident.log"
        with open(self.log_file, "wb") as log:
            argv = [*SUTLER, "serve", "--http", address, *map(str, flags)]
            self.process = subprocess.Popen(argv, env=sutler.env, cwd=sutler.home, stdin=subprocess.DEVNULL, stderr=log)
        sutler.cleanup.callback(self.stop)
        self.url = eventually(self._listening, 90)
        self.base = self.url.removesuffix("/mcp")
        self.http = sutler.cleanup.enter_context(
            httpx2.Client(timeout=90, trust_env=False, limits=httpx2.Limits(max_connections=None))
        )

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def token(self, name, *flags, **options):
        return self.sutler.json("token", "create", name, *flags, **options)["token"]

    def post(self, token, method, params=None, headers=None, abilities=None):
        """A request of 2026-07-28."""
        params = dict(params or {})
        params["_meta"] = params.get("_meta", {}) | {mcp.REVISION: mcp.MODERN, mcp.CLIENT_ABILITIES: abilities or {}}
        routing = {"mcp-protocol-version": mcp.MODERN, "mcp-method": method, "mcp-name": params.get("name", "")}
        sent = routing | ({"authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        return self.http.post(
            self.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=sent
        )

    def call(self, token, tool, **arguments):
        """The text of a tool's result."""
        reply = self.post(token, "tools/call", {"name": tool, "arguments": arguments})
        return json.loads(reply.text.rpartition("data: ")[2] if reply.text[0] != "{" else reply.text)["result"][
            "content"
        ][0]["text"]

    def answer(self, token, tool, **arguments):
        return json.loads(self.call(token, tool, **arguments))

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(40)
        self.process.kill()
        return None

    def _listening(self):
        assert self.process.poll() is None, self.log_file.read_text()
        return next((line["url"] for line in self.log() if line["message"] == "listening"), None)
