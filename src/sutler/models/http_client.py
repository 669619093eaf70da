"""The HTTP client for one service. It carries the owner's credentials and no others, and only to the owner's address.

The vendors' libraries read keys, accounts and extra headers from the environment, so every request's headers are
rebuilt here, whichever library made it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx2

from sutler.core.data import MAX_BYTES, Json, decode, encode
from sutler.core.errors import Code, SutlerError
from sutler.core.providers import ProviderInfo
from sutler.models.failures import Unstreamed, failure, refusal
from sutler.net.body import reply_text
from sutler.net.client import USER_AGENT, origin_of, owner_client, read_limited, unreachable
from sutler.net.retries import retry_after

CONNECT_SECONDS = 10.0
KEPT_HEADERS = {"host", "accept", "content-type", "content-length", "anthropic-beta"}


class ModelHttpClient:
    """Sends one provider's requests, with its credentials."""

    def __init__(self, info: ProviderInfo, headers: Callable[[], Awaitable[dict[str, str]]], seconds: float) -> None:
        self._info = info
        self._headers = headers
        hooks = {"request": [self._sign], "response": [self._screen]}
        self.client = owner_client(timeout=httpx2.Timeout(seconds, connect=CONNECT_SECONDS), event_hooks=hooks)

    async def ask(self, path: str, body: Json | None = None, **query: Any) -> Any:
        """The JSON answer to a GET, or with `body` to a POST."""
        url = self._info.address + path
        sent: Json = {"content": encode(body), "headers": {"Content-Type": "application/json"}} if body else {}
        try:
            async with self.client.stream("POST" if body else "GET", url, params=query, **sent) as response:
                content = await read_limited(response, MAX_BYTES)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise unreachable(error, url) from None
        text = reply_text(response, content)
        try:
            value = await asyncio.to_thread(decode, text)
        except ValueError:
            if response.is_success:
                raise failure(Code.BAD_REPLY, self._info, f"did not answer {path} with JSON") from None
            value = text
        if not response.is_success:
            raise refusal(self._info, response.status_code, value, wait=retry_after(response))
        return value

    async def greeting(self, url: str) -> bytes | None:
        """The short text at a service's front page, or else nothing. None if it is down or refuses the key."""
        try:
            async with self.client.stream("GET", url, timeout=CONNECT_SECONDS) as response:
                is_answer = not response.is_server_error and response.status_code != 401
                return await read_limited(response, 100) if is_answer else None
        except (httpx2.HTTPError, httpx2.InvalidURL):
            return None
        except SutlerError as error:
            return b"" if error.code in (Code.REDIRECTED, Code.BAD_REPLY, Code.TOO_LARGE) else None

    async def _sign(self, request: httpx2.Request) -> None:
        if origin_of(str(request.url)) != origin_of(self._info.address):
            raise failure(Code.REDIRECTED, self._info, "pointed to another address")
        kept = {name: value for name, value in request.headers.items() if name in KEPT_HEADERS}
        request.headers = httpx2.Headers(kept | {"user-agent": USER_AGENT, "accept-encoding": "identity"})
        for name, value in (await self._headers()).items():
            request.headers[name] = value

    async def _screen(self, response: httpx2.Response) -> None:
        if response.is_redirect:
            raise refusal(self._info, response.status_code, "")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, self._info)
        kind = response.headers.get("Content-Type", "") if response.is_success else ""
        if "html" in kind or ("json" in kind and "ndjson" not in kind and _streams(response.request)):
            body = (await response.aread()).lstrip()
            if body.startswith(b"<"):
                raise failure(Code.BAD_REPLY, self._info, "answered with a web page")
            if body.startswith(b"{") and _streams(response.request):
                raise Unstreamed(body)


def replaying(body: bytes) -> httpx2.AsyncClient:
    """A client that reaches nothing and answers with this, so that a library can read a reply that is already here."""
    headers = {"Content-Type": "application/json"}
    return owner_client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=body)))


def _streams(request: httpx2.Request) -> bool:
    return request.method == "POST" and decode(request.content).get("stream") is True


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, info: ProviderInfo) -> None:
        self._stream = stream
        self._info = info

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            if (size := size + len(piece)) > MAX_BYTES:
                message = f"The reply from {self._info.id} is larger than {MAX_BYTES >> 20} MiB."
                raise SutlerError(Code.TOO_LARGE, message, "Ask for less, such as with `max_tokens`.")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
