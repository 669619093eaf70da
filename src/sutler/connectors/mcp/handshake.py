"""Finding out which protocol generation a server speaks, without losing one that dislikes being asked."""

import asyncio
import re

from sutler.connectors.mcp.session import Session
from sutler.core import mcp
from sutler.core.data import Json
from sutler.core.errors import Refusal, StartFailure

SILENCE_SECONDS = 2  # after which `initialize` is sent too: some older servers ignore what they do not know

_OWN_FAILURE = re.compile(r"traceback|usage|error|missing|required", re.IGNORECASE)
_ABOUT_THE_QUESTION = re.compile(r"initiali[sz]|discover|jsonrpc|method|request\b", re.IGNORECASE)


async def greet(session: Session, *, legacy_first: bool, fragile: bool) -> Json:
    """The server's account of itself. Sets `session.revision`."""
    if legacy_first:
        try:
            return await _initialize(session)
        except Refusal as refused:
            return _modern(session, await _discover(session), refused)
    discovering = session.tasks.start(_discover(session))
    await asyncio.wait([discovering], timeout=SILENCE_SECONDS if fragile else None)
    if discovering.done() and (found := discovering.result()):
        return _modern(session, found, None)
    try:
        return await _initialize(session)
    except Refusal as refused:  # a slow modern server reads both, and refuses the second
        await asyncio.wait([discovering], timeout=SILENCE_SECONDS)
        return _modern(session, discovering.result() if discovering.done() else None, refused)


def may_have_choked(failure: StartFailure) -> bool:
    """Whether being asked `server/discover` could be what ended the server, so that a second start is worth it."""
    output = failure.stderr + failure.stdout
    return not _OWN_FAILURE.search(output) or bool(_ABOUT_THE_QUESTION.search(output))


async def _discover(session: Session) -> Json | None:
    try:
        found = await session.exchange("server/discover", {}, None, mcp.MODERN)
    except Refusal:
        return None
    versions = found.get("supportedVersions")
    return found if isinstance(versions, list) and mcp.MODERN in versions else None


def _modern(session: Session, found: Json | None, refused: Refusal | None) -> Json:
    if found is None:
        assert refused
        raise refused
    session.revision = mcp.MODERN
    return found | {"serverInfo": mcp.member(mcp.member(found, "_meta"), mcp.SERVER_INFO)}


async def _initialize(session: Session) -> Json:
    hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": session.abilities, "clientInfo": mcp.SUTLER}
    result = await session.exchange("initialize", hello, None, "")
    revision = result.get("protocolVersion")
    session.revision = revision if revision in mcp.LEGACY else mcp.LEGACY[0]
    session.notify("notifications/initialized")
    return result
