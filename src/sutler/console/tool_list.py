"""The tools on a source's page: filtering them, and switching them on, off or to always ask."""

from typing import Literal

import msgspec
from starlette.responses import Response

from sutler.broker.catalog import CatalogEntry, tools_of
from sutler.broker.editing.change import Change
from sutler.broker.operations.edit import apply_edit, draft_edit
from sutler.broker.summaries import capability_summary
from sutler.console.filtering import Paged, has_words, paged
from sutler.console.request import PageRequest
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Capability
from sutler.core.tool_rules import ToolRule, always_asks, is_off, literal

State = Literal["on", "ask", "off"]
STATES: tuple[State, ...] = ("on", "ask", "off")


class ToolList(msgspec.Struct, frozen=True):
    """What the filter leaves of a source's tools, including those that are off."""

    page: Paged[Json]
    counts: dict[State, int]  # of all its tools
    query: str
    state: str
    pattern: str  # that names just the tools which were found; empty if none does


def tool_list(request: PageRequest, stored: CatalogEntry | None, alias: str) -> ToolList:
    query, wanted = request.query("q"), request.query("state")
    if stored:
        tools, rules, held = tools_of(stored.listing), stored.record.tool_rules, stored.held
    else:
        groups = request.broker.builtins.groups(alias)
        tools, rules, held = [tool for group in groups for tool in group.capabilities(request.context)], (), {}
    states = {tool.name: _state(rules, tool) for tool in tools}
    found = [tool for tool in tools if wanted in ("", states[tool.name]) and _matches(query, tool)]
    page = paged(found, request.query("page"))
    rows = [
        capability_summary(alias, tool, held.get(tool.name))
        | {"state": states[tool.name], "pattern": literal(tool.name)}
        for tool in page.items
    ]
    counts = {state: list(states.values()).count(state) for state in STATES}
    pattern = "" if wanted else query if "*" in query else "" if query else "*"
    return ToolList(Paged(rows, page.number, page.last, page.total), counts, query, wanted, pattern)


async def switch(request: PageRequest) -> Response:
    broker, context, pattern = request.broker, request.context, request.field("pattern")
    record = broker.catalog.get(request.path("alias"), context).record
    request.check_shown(record.identity)
    changes = {"on": Change(on=(pattern,)), "ask": Change(ask=(pattern,)), "off": Change(off=(pattern,))}
    if not (change := changes.get(state := request.field("state"))):
        raise SutlerError(Code.BAD_ARGUMENTS, "That is not a state of a tool.", "Choose On, Ask or Off.")
    await apply_edit(broker, context, await draft_edit(broker, context, record.alias, change))
    said = {"on": "Switched on", "ask": "Asks at each call", "off": "Switched off"}[state]
    return request.done(f"{said}: {'every tool' if pattern == '*' else pattern}.")


def _state(rules: tuple[ToolRule, ...], tool: Capability) -> State:
    if is_off(rules, tool.name):
        return "off"
    return "ask" if always_asks(rules, tool.name, read_only=tool.effect == "read") else "on"


def _matches(query: str, tool: Capability) -> bool:
    """With a `*` it is a pattern for names, as a rule reads it."""
    return ToolRule("off", (query,)).names(tool.name) if "*" in query else has_words(query, tool.name, tool.description)
