"""What each MCP method does, for a host of either generation."""

import contextlib
from collections.abc import Awaitable, Callable

from sutler.core import mcp
from sutler.core.context import Door
from sutler.core.data import Json, dumps
from sutler.core.errors import JsonRpcError, SutlerError, not_found
from sutler.core.results import blocks, json_result
from sutler.manifest import has_manifest
from sutler.process.jsonrpc import refuse
from sutler.server import relays, skills
from sutler.server.announcing import KINDS
from sutler.server.exchange import Exchange
from sutler.server.session import Session
from sutler.server.tools import DEFINITIONS, INSTRUCTIONS, TOOLS, WITH_MANIFEST, call_tool

Method = Callable[[Session, Exchange], Awaitable[Json]]

EXTENSIONS: Json = {mcp.APPS: {}, mcp.SKILLS: {}, mcp.TASKS: {}}
ABILITIES: Json = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


async def initialize(session: Session, exchange: Exchange) -> Json:
    asked = exchange.params.get("protocolVersion")
    revision = asked if asked in mcp.LEGACY else mcp.LEGACY[0]
    about = {"serverInfo": mcp.SUTLER, "instructions": _instructions(session)}
    return {"protocolVersion": revision, "capabilities": ABILITIES, **about}


async def discover(session: Session, exchange: Exchange) -> Json:
    abilities = ABILITIES | {"extensions": EXTENSIONS}
    return {"supportedVersions": mcp.REVISIONS, "capabilities": abilities, "instructions": _instructions(session)}


def _instructions(session: Session) -> str:
    return INSTRUCTIONS + WITH_MANIFEST * has_manifest(session.project)


async def ping(session: Session, exchange: Exchange) -> Json:
    return {}


async def set_level(session: Session, exchange: Exchange) -> Json:
    if (level := exchange.params.get("level")) not in mcp.LEVELS:
        raise refuse(mcp.INVALID_PARAMS, f"params.level must be one of {', '.join(mcp.LEVELS)}")
    session.exchanges.log_level = level
    return {}


async def listen(session: Session, exchange: Exchange) -> Json:
    wanted = mcp.member(exchange.params, "notifications")
    if "taskIds" in wanted:  # never accepted: tasks are polled
        from sutler.server.tasks import require_extension

        require_extension(exchange)
    accepted: Json = {key: True for kind in KINDS if wanted.get(key := f"{kind}ListChanged") is True}
    for uri in uris if isinstance(uris := wanted.get("resourceSubscriptions"), list) else ():
        with contextlib.suppress(SutlerError):
            await relays.on_resource(session.broker, session.context(exchange, Door.NATIVE), "resources/subscribe", uri)
            accepted.setdefault("resourceSubscriptions", []).append(uri)
    await session.announcer.listen(exchange, accepted)
    return {}


async def list_tools(session: Session, exchange: Exchange) -> Json:
    await session.app.wait_for_config()
    mounted = session.mounted_tools(exchange.modern).items()
    session.announcer.listed("tools", exchange.modern)
    if not mounted:
        return {"tools": DEFINITIONS}
    from sutler.broker.portable import portable_tool

    # With `mount --unprefixed` the owner has Sutler stand in for the server, so its schemas keep their shape.
    native = [
        portable_tool(tool.definition | {"name": name}, modern=exchange.modern, flatten=name != tool.name)
        for name, (_, tool) in mounted
    ]
    tools, own = DEFINITIONS + native, len(DEFINITIONS)
    if session.shows_pages(exchange):
        tools = session.pages(exchange.modern).listed(tools, modern=exchange.modern)
    return {"tools": tools[:own] + session.broker.runtime.secrets.redact(tools[own:])}


async def tools_call(session: Session, exchange: Exchange) -> Json:
    """One of the nine tools goes to `call_tool`, and a mounted tool straight to the invoker."""
    name, arguments = exchange.params.get("name"), exchange.params.get("arguments")
    arguments = {} if arguments is None else arguments
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise refuse(mcp.INVALID_PARAMS, "params.name must be a string, and params.arguments an object")
    broker = session.broker
    if name not in TOOLS and (broker.resolver.starting or broker.resolver.unstarted):
        try:
            await broker.resolver.wait_for_start(name, session.context(exchange, Door.MOUNT))
        except SutlerError as error:
            return json_result(error.answer(), error=True)
    full_name, door = None, Door.TOOL
    if name not in TOOLS:
        if session.shows_pages(exchange):
            arguments = dict(arguments)  # a page's key is taken out, and a retry repeats it
            full_name, door = session.pages(exchange.modern).route(name, arguments), Door.NATIVE
        if not full_name:
            full_name, door = _capability_behind(session, exchange, name), Door.MOUNT
    try:
        if full_name:
            result = await broker.invoker.call(full_name, arguments, session.context(exchange, door))
        else:
            result = await call_tool(broker, session.context(exchange, door), name, arguments)
            if name == "capability_add" and session.takes_new_tools:
                await session.announcer.caught_up()
    except SutlerError as error:
        if full_name and isinstance(error, JsonRpcError) and _is_for_the_host(error, exchange):
            raise
        return json_result(broker.runtime.secrets.redact(error.answer()), error=True)
    if "content" not in result:
        result = result | {"content": []}
    if not exchange.modern and not isinstance(result.get("structuredContent", {}), dict):
        # The older generation allows only an object there.
        value = result.pop("structuredContent")
        if value is not None and not blocks(result):
            result["content"] = [{"type": "text", "text": dumps(value)}]
    return result


def _is_for_the_host(refused: JsonRpcError, exchange: Exchange) -> bool:
    """The host acts on these, not the model: a capability that it lacks, a URL to open, and a task that has failed."""
    code = refused.error.get("code")
    return not exchange.modern if code == mcp.URL_NEEDED else code == mcp.MISSING_ABILITY or bool(exchange.task_id)


def _capability_behind(session: Session, exchange: Exchange, name: str) -> str:
    """A capability answers to its name whether or not it is mounted at this moment."""
    if found := session.mounted_tools(exchange.modern).get(name):
        return f"{found[0]}.{found[1].name}"
    if target := session.broker.resolver.find(name, session.context(exchange, Door.MOUNT)):
        return target.name
    unknown = not_found(
        "tool", name, [*TOOLS, *session.mounted_tools(exchange.modern)], "`tools/list` shows the tools."
    )
    raise refuse(mcp.INVALID_PARAMS, f"{unknown.message} {unknown.next}")


async def list_extras(session: Session, exchange: Exchange) -> Json:
    await session.app.wait_for_config()
    key = relays.LISTS[exchange.method]
    items = relays.listed(session.mounted(exchange.modern), key)
    if key == "prompts":
        items = [*skills.prompts(session, session.context(exchange, Door.NATIVE)), *items]
    session.announcer.listed(exchange.method.partition("/")[0], exchange.modern)
    return {key: session.broker.runtime.secrets.redact(items) if items else items}


async def get_prompt(session: Session, exchange: Exchange) -> Json:
    context = session.context(exchange, Door.NATIVE)
    own = skills.get_prompt(session, context, exchange.params)
    return own or await relays.get_prompt(session.broker, context, exchange.params)


async def on_resource(session: Session, exchange: Exchange) -> Json:
    context, uri = session.context(exchange, Door.NATIVE), exchange.params.get("uri")
    if exchange.method == "resources/read" and (own := skills.read(session, context, uri)):
        return own
    is_page = exchange.method == "resources/read" and isinstance(uri, str) and uri.startswith("ui://")
    try:
        if is_page and (page := await session.pages(exchange.modern).read(session.broker.invoker, context, str(uri))):
            return page
        result = await relays.on_resource(session.broker, context, exchange.method, uri)
    except JsonRpcError as refused:
        if exchange.modern and refused.error.get("code") == mcp.NO_RESOURCE:
            raise JsonRpcError(refused.error | {"code": mcp.INVALID_PARAMS}) from refused
        raise
    if exchange.method == "resources/subscribe":
        session.announcer.watched.add(str(uri))
    return result


async def unsubscribe(session: Session, exchange: Exchange) -> Json:
    """The source stays subscribed, since another host may be watching."""
    session.announcer.watched.discard(str(exchange.params.get("uri")))
    return {}


async def complete(session: Session, exchange: Exchange) -> Json:
    return await relays.complete(session.broker, session.context(exchange, Door.NATIVE), exchange.params)


async def on_task(session: Session, exchange: Exchange) -> Json:
    from sutler.server import tasks

    return tasks.answer(session.exchanges, exchange)


_COMMON: dict[str, Method] = {
    "tools/list": list_tools,
    "tools/call": tools_call,
    "prompts/get": get_prompt,
    "resources/read": on_resource,
    "completion/complete": complete,
    **dict.fromkeys(relays.LISTS, list_extras),
    **skills.METHODS,
}
MODERN_METHODS: dict[str, Method] = _COMMON | {
    "server/discover": discover,
    "subscriptions/listen": listen,
    **dict.fromkeys(mcp.TASK_METHODS, on_task),
}
LEGACY_METHODS: dict[str, Method] = _COMMON | {
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_level,
    "resources/subscribe": on_resource,
    "resources/unsubscribe": unsubscribe,
}
CACHEABLE = {"server/discover", "tools/list", "resources/read", *relays.LISTS}
