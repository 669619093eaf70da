"""`serve --config FILE`: each server of the file is verified once, on its own, and known from then on."""

import asyncio
from pathlib import Path

from sutler.broker.bring import bring_listed, serve_file
from sutler.broker.broker import Broker
from sutler.core.context import Context
from sutler.hosts.serverfile import Brought, read_servers
from sutler.system.tasks import warn

FIRST_LIST_SECONDS = 2  # some hosts never list again; others drop a server that is slower than this
RETRY_SECONDS = (2, 5, 15, 60, 300)


class Configured:
    def __init__(self, broker: Broker, path: Path) -> None:
        servers, problems = read_servers(path)
        for problem in problems:
            warn(problem)
        broker.problems.append(lambda: problems)
        broker.catalog.config = str(path)
        self._broker = broker
        self._path = path
        self._context = Context(host="config", project=None, door="cli")
        new = serve_file(broker, self._context, path, servers)
        self._first_tries = [broker.tasks.start(self._bring(server, 0)) for server in new]
        self._deadline = asyncio.get_running_loop().time() + FIRST_LIST_SECONDS

    async def settled(self) -> None:
        if self._first_tries and (left := self._deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._first_tries, timeout=left)

    async def _bring(self, server: Brought, failures: int) -> None:
        await bring_listed(self._broker, self._context, self._path, server)
        if server.name in self._broker.unstarted and failures < len(RETRY_SECONDS):
            self._broker.tasks.start(self._again(server, failures))

    async def _again(self, server: Brought, failures: int) -> None:
        await asyncio.sleep(RETRY_SECONDS[failures])
        await self._bring(server, failures + 1)
