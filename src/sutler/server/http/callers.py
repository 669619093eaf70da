"""The holders of tokens: each with its own sessions, and its own share of the server."""

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from sutler.app import App
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.guard.tokens import Token, Tokens
from sutler.server.http.streams import Stream
from sutler.server.session import Session

MAX_SESSIONS = 256  # of one token, and as many streams that stay open
IDLE_SECONDS = 3600  # then a session with no open stream ends, and its host starts another
SWEEP_SECONDS = 0.5


class Overloaded(Exception):
    pass


class Line:
    """A session, with the stream that carries what belongs to no request."""

    def __init__(self, app: App, token: Token, host: str, settled: Callable[[], Awaitable[None]]) -> None:
        self.session = Session(app, host, token.project, self._send, sources=token.sources, settled=settled)
        self.used = time.monotonic()
        self._stream: Stream | None = None
        self._missed: deque[Json] = deque(maxlen=32)

    @property
    def is_idle(self) -> bool:
        return self._stream is None and not self.session.open

    @contextlib.contextmanager
    def listening(self) -> Iterator[Stream]:
        """A new stream takes over from the last, whose client may have lost it unnoticed."""
        self.hang_up()
        stream = self._stream = Stream(None)
        while self._missed:
            stream(self._missed.popleft())
        try:
            yield stream
        finally:
            self.used = time.monotonic()
            if self._stream is stream:
                self._stream = None

    def hang_up(self) -> None:
        if self._stream:
            self._stream.end()

    async def close(self) -> None:
        self.hang_up()
        await self.session.close()

    def _send(self, message: Json) -> None:
        if self._stream:
            self._stream(message)
        elif message not in self._missed:
            self._missed.append(message)


class Caller:
    """One token. Its requests of 2026-07-28, which have no session, share the line with the id ""."""

    def __init__(self, app: App, token: Token, settled: Callable[[], Awaitable[None]]) -> None:
        self.token = token
        self.lines = {"": Line(app, token, token.host, settled)}
        self._app = app
        self._settled = settled
        self._open = {"upload": 0, "request": 0, "stream": 0}

    @contextlib.contextmanager
    def slot(self, kind: str, count: int = 1) -> Iterator[None]:
        """The event loop serves in turn, so this bound on open requests is also a bound on the delay to others."""
        limit = MAX_SESSIONS if kind == "stream" else self._app.machine.settings.requests_per_token
        if self._open[kind] + count > limit:
            raise Overloaded
        self._open[kind] += count
        try:
            yield
        finally:
            self._open[kind] -= count

    async def open_line(self) -> tuple[str, Line]:
        if len(self.lines) > MAX_SESSIONS:
            idle = [id for id, line in self.lines.items() if id and line.is_idle]
            if not idle:
                raise Overloaded
            await self.close_line(min(idle, key=lambda id: self.lines[id].used))
        id = secrets.token_hex(16)
        line = self.lines[id] = Line(self._app, self.token, f"{self.token.host}/{secrets.token_hex(4)}", self._settled)
        return id, line

    async def close_line(self, id: str) -> None:
        if line := self.lines.pop(id, None):
            await line.close()

    async def close(self) -> None:
        for id in list(self.lines):
            await self.close_line(id)


class Callers:
    def __init__(self, app: App, settled: Callable[[], Awaitable[None]]) -> None:
        self._app = app
        self._settled = settled
        self._tokens = Tokens(app.machine)
        self._callers: dict[Token, Caller] = {}

    def identify(self, authorization: str) -> Caller | None:
        scheme, _, value = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := self._tokens.identify(value.strip())):
            return None
        if token not in self._callers:
            self._callers[token] = Caller(self._app, token, self._settled)
        return self._callers[token]

    async def watch(self) -> None:
        """End the sessions of revoked tokens, and those that were abandoned."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(SutlerError):  # the broker's own watch reports a store in trouble
                for token in self._callers.keys() - set(self._tokens.all()):
                    await self._callers.pop(token).close()
            for caller in list(self._callers.values()):
                for id, line in list(caller.lines.items()):
                    if id and line.is_idle and time.monotonic() - line.used > IDLE_SECONDS:
                        await caller.close_line(id)

    async def drain(self, seconds: float) -> None:
        """Let open requests finish, then end every session."""
        lines = [line for caller in self._callers.values() for line in caller.lines.values()]
        for line in lines:
            line.hang_up()
        await asyncio.gather(*(line.session.drain(seconds) for line in lines))
        while self._callers:
            await self._callers.popitem()[1].close()
