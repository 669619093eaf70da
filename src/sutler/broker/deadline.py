"""A call's clock. Progress restarts it, and it stands still while a person is being asked."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from sutler.core.context import Consent, Context
from sutler.core.data import Json


class Deadline:
    """`context` is the one to give the source: all that it sends to the host through it is redacted."""

    __slots__ = ("_asking", "_outer", "_redact", "_seconds", "context", "timeout")

    def __init__(self, context: Context, seconds: float, redact: Callable[[Any], Any]) -> None:
        self.timeout = asyncio.timeout(seconds)
        self._outer = context
        self._seconds = seconds
        self._redact = redact
        self._asking = 0
        self.context = msgspec.structs.replace(
            context,
            progress=self._progress,
            ask=context.ask and self._ask,
            notify=context.notify and self._notify,
            confirm=context.confirm and self._confirm,
        )

    def _progress(self, done: float, total: float | None, message: str | None) -> None:
        self._restart()
        self._outer.report(done, total, message and self._redact(message))

    def _notify(self, method: str, params: Json) -> None:
        assert self._outer.notify
        self._outer.notify(method, self._redact(params))

    async def _ask(self, method: str, params: Json, key: str = "") -> Json:
        assert self._outer.ask
        with self._paused():
            return await self._outer.ask(method, self._redact(params), key)

    async def _confirm(self, prompt: str) -> Consent | None:
        assert self._outer.confirm
        with self._paused():
            return await self._outer.confirm(prompt)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._asking += 1
        self._restart()
        try:
            yield
        finally:
            self._asking -= 1
            self._restart()

    def _restart(self) -> None:
        with contextlib.suppress(RuntimeError):  # the call is already over
            self.timeout.reschedule(None if self._asking else asyncio.get_running_loop().time() + self._seconds)
