"""/mcp, for a caller whose token has been checked: Streamable HTTP in both protocol generations."""

import asyncio
import time
from typing import Any

from mcp.shared import inbound
from starlette.requests import Request
from starlette.types import Send

from sutler.core import mcp
from sutler.core.data import MAX_BYTES, Json, decode
from sutler.server.http.callers import Caller, Line
from sutler.server.http.streams import Stream, respond
from sutler.system.jsonrpc import is_id, refusal

SESSION = "mcp-session-id"
REVISION = "mcp-protocol-version"


class Rejected(Exception):
    def __init__(
        self, status: int, message: str, code: int = mcp.INVALID_REQUEST, id: Any = None, data: Any = None
    ) -> None:
        self.status = status
        error = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self.body = refusal(id if is_id(id) else None, error)


async def read_body(request: Request, limit: int) -> bytes:
    too_large = Rejected(413, f"The body is larger than {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise too_large
    return bytes(body)


async def handle(caller: Caller, request: Request, send: Send, logged: Json) -> None:
    """Raises Rejected or Overloaded before anything is sent."""
    if request.method == "POST":
        with caller.slot("upload"):
            value = _parsed(request, await read_body(request, MAX_BYTES))
        await _post(caller, request, send, value, logged)
    elif request.method == "GET" and SESSION in request.headers:
        with caller.slot("stream"), _line(caller, request).listening() as stream:
            await stream.deliver(request.receive, send)
    elif request.method == "DELETE" and SESSION in request.headers:
        _line(caller, request)
        await caller.close_line(request.headers[SESSION])
        await respond(send, 200)
    else:
        await respond(send, 405, Rejected(405, "Send MCP messages with POST.").body, {"allow": "POST"})


def _parsed(request: Request, body: bytes) -> Any:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Rejected(415, "The Content-Type must be application/json.")
    try:
        value = decode(body)
    except ValueError as error:
        raise Rejected(400, f"The body is not JSON: {error}", mcp.PARSE_ERROR) from error
    if not value or not all(isinstance(one, dict) for one in (value if isinstance(value, list) else [value])):
        raise Rejected(400, "The body must be a JSON-RPC message.")
    return value


async def _post(caller: Caller, request: Request, send: Send, value: Any, logged: Json) -> None:
    messages: list[Json] = value if isinstance(value, list) else [value]
    first, headers = messages[0], {}
    logged["rpc"] = str(first.get("method", "answer"))[:60]
    asked = [one for one in messages if "id" in one and "result" not in one and "error" not in one]
    if modern := _is_modern(request, first):
        if not asked:  # a cancel is a closed stream here: ids are not unique among the clients of a token
            await respond(send, 202)
            return
        line = caller.lines[""]
        _check_modern(request, value, line)
    elif first.get("method") != "initialize":
        line = _line(caller, request)
    else:
        with caller.slot("request"):
            headers[SESSION], line = await caller.open_line()
    if not asked:  # answers and cancels always get through, since they free what is waiting
        for message in messages:
            line.session.receive(message, lambda _: None)
        await respond(send, 202)
        return
    with caller.slot("stream" if first.get("method") == "subscriptions/listen" else "request", len(asked)):
        stream = Stream(len(asked), modern=modern, batch=isinstance(value, list))
        for message in messages:
            line.session.receive(message, stream)
        exchange = (
            line.session.open.get((stream, asked[0]["id"])) if len(asked) == 1 and is_id(asked[0]["id"]) else None
        )
        if exchange and exchange.task:
            exchange.task.add_done_callback(stream.end)  # a cancelled request gets no answer
        await stream.deliver(request.receive, send, headers)
        if exchange and exchange.task and exchange.send is stream and exchange.id is not None:
            if modern:
                exchange.cancel()
            else:  # hanging up cancels nothing in the older generation, so the call keeps its slot
                await asyncio.wait([exchange.task])


def _is_modern(request: Request, message: Json) -> bool:
    in_body = mcp.member(mcp.member(message, "params"), "_meta").get(mcp.REVISION)
    revisions = [revision for revision in (request.headers.get(REVISION), in_body) if revision is not None]
    if message.get("method") == "initialize" and in_body is None:
        return False
    return message.get("method") == "server/discover" or any(revision not in mcp.LEGACY for revision in revisions)


def _line(caller: Caller, request: Request) -> Line:
    if not (id := request.headers.get(SESSION)):
        raise Rejected(400, "Send `initialize` first, and its Mcp-Session-Id with each later request.")
    if id not in caller.lines:  # another token's session is as unknown as one that never was
        raise Rejected(404, "This session has ended. Send `initialize` again.")
    caller.lines[id].used = time.monotonic()
    return caller.lines[id]


def _check_modern(request: Request, message: Any, line: Line) -> None:
    """The routing headers must say what the body says, since a gateway in front may have acted on them."""
    if not isinstance(message, dict) or not isinstance(message.get("method"), str):
        raise Rejected(400, "A request must be one object with a string `method`.")
    params, fault = mcp.member(message, "params"), None
    route = inbound.classify_inbound_request(message, headers=request.headers, supported_modern_versions=[mcp.MODERN])
    if twice := inbound.find_duplicated_routing_header(request.headers.items()):
        fault = inbound.InboundLadderRejection(mcp.HEADER_MISMATCH, f"The {twice} header appears more than once.")
    elif isinstance(route, inbound.InboundLadderRejection):
        fault = route
    elif message["method"] == "tools/call" and (tool := line.session.mounted_tools(True).get(str(params.get("name")))):
        schema, arguments = tool[1].definition.get("inputSchema"), mcp.member(params, "arguments")
        fault = inbound.validate_mcp_param_headers(schema, arguments, request.headers)
    if fault:
        data = fault.data | {"supported": mcp.REVISIONS} if fault.code == mcp.BAD_REVISION else fault.data
        raise Rejected(400, fault.message, fault.code, message["id"], data)
