"""An HTTP client on a connection that someone else opens. TLS still runs from here to the URL's own host."""

from collections.abc import Awaitable, Callable
from typing import Any

import httpcore2
import httpx2

from sutler.system.http import USER_AGENT, owner_client

Stream = httpcore2.AsyncNetworkStream
Dial = Callable[[], Awaitable[Stream]]

CONNECT_SECONDS = 30.0
SOCKETS: Any = httpcore2.AnyIOBackend()


def piped_client(dial: Dial) -> httpx2.AsyncClient:
    trust = httpx2.create_ssl_context()
    transport = httpx2.AsyncHTTPTransport(verify=trust)
    # httpx2 has no option for the back end.
    transport._pool = httpcore2.AsyncConnectionPool(ssl_context=trust, network_backend=_Backend(dial))
    return owner_client(transport=transport, headers={"User-Agent": USER_AGENT})


class _Backend(httpcore2.AsyncNetworkBackend):
    def __init__(self, dial: Dial) -> None:
        self._dial = dial

    async def connect_tcp(self, *_: Any, **__: Any) -> Stream:
        return await self._dial()
