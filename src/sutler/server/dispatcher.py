"""Takes a host's JSON-RPC messages and runs each request. Each gets exactly one answer, even a malformed one."""

import asyncio
import contextlib
import traceback
from functools import partial
from typing import Any

from sutler.core import mcp
from sutler.core.data import Json
from sutler.core.errors import JsonRpcError, SutlerError
from sutler.process import jsonrpc
from sutler.server.exchange import Exchange
from sutler.server.methods import CACHEABLE, LEGACY_METHODS, MODERN_METHODS, Method
from sutler.server.session import Session
from sutler.tasks import Tasks, warn

MAX_RUNNING = 64  # requests that start at once; twice as many with large answers may run, and more wait their turn
LARGE_ANSWERS = ("tools/call", "resources/read", "prompts/get")


class Throttle:
    """Makes requests wait while the host is behind in reading, or while many are running. HTTP has its own bounds."""

    def __init__(self, writable: asyncio.Event) -> None:
        self._writable = writable
        self._slots = asyncio.Semaphore(MAX_RUNNING)  # for those that come while as many are open

    def is_needed(self, open_requests: int) -> bool:
        return open_requests > MAX_RUNNING or not self._writable.is_set()

    async def run(self, method: Method, session: Session, exchange: Exchange) -> Json:
        async with self._slots if exchange.method in LARGE_ANSWERS else contextlib.nullcontext():
            while not self._writable.is_set():
                await self._writable.wait()
            return await method(session, exchange)


class Dispatcher:
    """Runs each request of one session as a task, through the functions in methods.py."""

    def __init__(self, session: Session, throttle: Throttle | None = None) -> None:
        self.session = session
        self._exchanges = session.exchanges
        self._throttle = throttle
        self._tasks = Tasks()

    def receive(self, message: Any, send: jsonrpc.Send | None = None) -> None:
        """`send` carries the answer to this message and all that belongs to it."""
        send = send or self.session.send
        if not isinstance(message, dict):
            send(jsonrpc.refusal(None, {"code": mcp.INVALID_REQUEST, "message": "a message must be a JSON object"}))
        elif is_owed_answer(message):
            try:
                self._on_request(message, send)
            except JsonRpcError as refused:
                send(jsonrpc.refusal(message["id"] if jsonrpc.is_id(message.get("id")) else None, refused.error))
        elif "method" in message:
            self._on_notification(message["method"], mcp.member(message, "params"))
        else:
            self._exchanges.requests.settle(message)

    async def drain(self, seconds: float) -> None:
        """Let the requests that are open finish."""
        self.session.announcer.end_listens()
        for exchange in self._exchanges.parked.values():
            exchange.cancel()
        await self._tasks.wait(seconds)

    async def close(self) -> None:
        await self._tasks.close()
        self.session.close()

    def _on_request(self, message: Json, send: jsonrpc.Send) -> None:
        method, id, params = message.get("method"), message.get("id"), message.get("params")
        params = {} if params is None else params
        if not isinstance(method, str) or not isinstance(id, int | str) or isinstance(id, bool):
            raise jsonrpc.refuse(mcp.INVALID_REQUEST, "a request needs a string `method`, and a string or integer `id`")
        if not isinstance(params, dict):
            raise jsonrpc.refuse(mcp.INVALID_PARAMS, "`params` must be an object")
        if (send, id) in self._exchanges.open:
            raise jsonrpc.refuse(mcp.INVALID_REQUEST, "this `id` belongs to a request that is still open")
        modern = _is_modern(method, mcp.member(params, "_meta"))
        if method not in (MODERN_METHODS if modern else LEGACY_METHODS):
            raise jsonrpc.refuse(mcp.NO_METHOD, f"Method not found: {method[:100]}")
        if method == "initialize":
            self.session.abilities = mcp.member(params, "capabilities")
            self.session.client_name = str(mcp.member(params, "clientInfo").get("name") or "")
        if modern and "requestState" in params:
            self._unpark(method, params).resume(id, params, send)
            return
        kind = Exchange
        if modern and method == "tools/call" and mcp.has_extension(params["_meta"][mcp.CLIENT_ABILITIES], mcp.TASKS):
            from sutler.server.tasks import TaskExchange

            kind = TaskExchange
        exchange = self._exchanges.open[send, id] = kind(self._exchanges, message, params, modern, send)
        exchange.task = self._tasks.start(self._answer(exchange))

    def _unpark(self, method: str, params: Json) -> Exchange:
        state = params["requestState"]
        parked = self._exchanges.parked.get(state) if isinstance(state, str) else None
        if not (parked and parked.is_retried_by(method, params)):
            message = "`requestState` is unknown, used, expired or from another call. Make the call again without it."
            raise jsonrpc.refuse(mcp.INVALID_PARAMS, message)
        return self._exchanges.parked.pop(state)

    async def _answer(self, exchange: Exchange) -> None:
        """Runs the function that methods.py has for the request, such as `tools_call`, and sends its outcome."""
        redact = self.session.app.runtime.secrets.redact
        try:
            if self.session.follows_roots(exchange):
                await self.session.find_project(exchange)
            method, throttle = (MODERN_METHODS if exchange.modern else LEGACY_METHODS)[exchange.method], self._throttle
            if throttle and throttle.is_needed(len(self._exchanges.open)):
                method = partial(throttle.run, method)
            result = await method(self.session, exchange)
            if exchange.modern:
                fresh = {"ttlMs": 0, "cacheScope": "private"} if exchange.method in CACHEABLE else {}
                result = result | fresh | {"resultType": "complete", "_meta": mcp.member(result, "_meta") | mcp.SIGNED}
            exchange.finish({"result": result})
        except JsonRpcError as refused:
            retired = exchange.modern and refused.error.get("code") == mcp.URL_NEEDED
            exchange.finish({"error": redact(refused.error | ({"code": mcp.INTERNAL_ERROR} if retired else {}))})
        except SutlerError as error:
            message = f"{error.message} {error.next}"
            exchange.finish({"error": redact({"code": mcp.INTERNAL_ERROR, "message": message, "data": error.answer()})})
        except Exception as error:
            warn(redact(traceback.format_exc()))
            message = f"Sutler failed with {type(error).__name__}: {str(error)[:300]}. Its stderr has the details."
            exchange.finish({"error": redact({"code": mcp.INTERNAL_ERROR, "message": message})})

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/initialized":
            self.session.announcer.opened(modern=False)
        elif method == "notifications/roots/list_changed":
            self.session.roots_changed()
        elif method == "notifications/cancelled":
            for (_, id), exchange in list(self._exchanges.open.items()):
                if id == params.get("requestId"):
                    exchange.cancel()


def is_owed_answer(message: Json) -> bool:
    """A request is, and so is whatever is neither a notification nor an answer."""
    if "method" not in message:
        return "result" not in message and "error" not in message
    return "id" in message or not isinstance(message["method"], str)


def _is_modern(method: str, meta: Json) -> bool:
    revision = meta.get(mcp.REVISION)
    if method != "server/discover" and (revision is None or revision in mcp.LEGACY):
        return False
    if not isinstance(revision, str) or not isinstance(meta.get(mcp.CLIENT_ABILITIES), dict):
        raise jsonrpc.refuse(mcp.INVALID_PARAMS, f"params._meta needs {mcp.REVISION} and {mcp.CLIENT_ABILITIES}")
    if revision != mcp.MODERN:
        supported = {"requested": revision, "supported": mcp.REVISIONS}
        raise jsonrpc.refuse(mcp.BAD_REVISION, "Unsupported protocol version", supported)
    return True
