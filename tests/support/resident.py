"""A resident Sutler on loopback, and raw requests to it."""

import asyncio
import contextlib
import json
import logging
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
from anyio.from_thread import start_blocking_portal
from typer.testing import CliRunner

from sutler.app import App
from sutler.cli.main import build
from sutler.core import mcp
from sutler.net.asgi_server import AsgiServer
from sutler.server.http.address import listening_address
from tests.support.scratch import SUTLER, eventually


class Resident:
    def __init__(self, sutler, *flags, address="0"):
        self.sutler, self.log_file = sutler, sutler.folder / "resident.log"
        sutler.skip_self_test()
        with open(self.log_file, "wb") as log:
            argv = [*SUTLER, "serve", "--http", address, *map(str, flags)]
            self.process = sutler.popen(argv, env=sutler.env, cwd=sutler.home, stdin=subprocess.DEVNULL, stderr=log)
        sutler.cleanup.callback(self.stop)
        self.url = eventually(self._listening, 90)
        self.base = self.url.removesuffix("/mcp")
        self.http = sutler.cleanup.enter_context(
            httpx2.Client(timeout=90, trust_env=False, verify=False, limits=httpx2.Limits(max_connections=None))
        )

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def token(self, name, *flags, cwd=None):
        return self.owner("token", "create", name, *flags, cwd=cwd)["token"]

    def owner(self, *words, cwd=None):
        """As `sutler.json`, but in this process. The thread gives the command an event loop of its own."""
        with contextlib.chdir(cwd or self.sutler.project), ThreadPoolExecutor(1) as thread:
            argv = [*map(str, words), "--json"]
            done = thread.submit(CliRunner().invoke, build(words[0]), argv, env=self.sutler.env, catch_exceptions=False)
            return json.loads(done.result().stdout)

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


class ResidentInThread(Resident):
    """The same site on loopback, but served by this process, which saves the start and the end of another."""

    def __init__(self, sutler):
        self.sutler, enter = sutler, sutler.cleanup.enter_context
        log = enter(contextlib.closing(logging.FileHandler(sutler.folder / "resident.log")))
        logging.getLogger("sutler").addHandler(log)
        sutler.cleanup.callback(logging.getLogger("sutler").removeHandler, log)
        with contextlib.chdir(sutler.home), mock.patch.dict(os.environ, sutler.env):
            portal = enter(start_blocking_portal(backend_options={"use_uvloop": True}))
            self.base = enter(portal.wrap_async_context_manager(_serving()))
        self.url = f"{self.base}/mcp"
        self.http = enter(httpx2.Client(timeout=90, trust_env=False, verify=False))


@contextlib.asynccontextmanager
async def _serving():
    from sutler.server.http.resident import Site
    from sutler.server.http.token_holders import TokenHolders

    app, address = App(), listening_address("0", None, None, False, ())
    app.serve_config(None)
    holders = TokenHolders(app)
    server = AsgiServer(Site(app, address, holders))
    app.serve_in_background()
    with address.bind() as listener:
        serving = asyncio.ensure_future(server.serve([listener]))
        yield address.url(listener.getsockname()[1])
        await holders.drain(0)
        server.should_exit = True
        await asyncio.gather(serving, app.close())
