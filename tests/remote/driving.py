"""Using a source in this process, as the broker does."""

import asyncio

from sutler.core.context import Context
from sutler.core.results import text_of
from sutler.core.source import AddRequest, Capability


def request_for(url, settings=None, *, access=None, **more):
    return AddRequest(scheme="mcp", target=url, alias="far", settings=settings or {}, access=access, **more)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


class Connection:
    def __init__(self, source, listing):
        self.source, self.listing = source, listing

    async def result(self, tool, context=None, **arguments):
        context = Context(host="test", project=None, door="cli", **context or {})
        return await self.source.call(Capability(tool, {}), arguments, context)

    async def call(self, tool, context=None, **arguments):
        return text_of(await self.result(tool, context, **arguments))
