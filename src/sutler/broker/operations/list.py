"""`capability_list`: the sources, or the capabilities of one of them."""

from sutler.broker.broker import Broker
from sutler.broker.health import health_of
from sutler.broker.mounts import mounted_sources
from sutler.broker.summaries import capability_summary, source_summary
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.tools import Group

PAGE = 50


def list_sources(broker: Broker, context: Context, alias: str | None = None, cursor: str | None = None) -> Json:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise SutlerError(Code.BAD_CURSOR, f"{cursor[:40]!r} is not a cursor.", "Pass `next_cursor` as it was given.")
    start = int(cursor or 0)
    return _capabilities(broker, context, alias, start) if alias else _sources(broker, context, start)


def _sources(broker: Broker, context: Context, start: int) -> Json:
    """Connected sources come first. The built-in groups follow on the last page."""
    connected, settings = broker.catalog.visible(context), broker.runtime.settings
    mounted = mounted_sources(connected, settings, context.project, hot=True)
    health = health_of(broker.runtime.audit, page := connected[start : start + PAGE])
    sources = [source_summary(broker, one, context, one in mounted, health[one.record.alias]) for one in page]
    if not (more := _more(start, len(connected))):
        sources += (source for source in _not_yet_verified(broker) if context.sees(source["alias"]))
        groups = (_group_summary(alias, group, context) for alias, group in broker.builtins.visible(context))
        sources += (group for group in groups if group["total"])
    problems = [problem for told in broker.problems for problem in told()] if context.sources is None else []
    answer = {"status": "ok", "project": context.project and str(context.project), "sources": sources, **more}
    return answer | ({"warnings": problems} if problems else {})


def _not_yet_verified(broker: Broker) -> list[Json]:
    """The servers of an `mcpServers` file that are still starting, or that failed to."""
    shown = {"trust": "owner", "sandbox": "none", "origin": broker.catalog.config, "total": 0}
    starting = [{"alias": name, "health": "starting", **shown} for name in broker.resolver.starting]
    return starting + [
        {"alias": name, "health": "failed", **shown, "error": why} for name, why in broker.resolver.unstarted.items()
    ]


def _capabilities(broker: Broker, context: Context, alias: str, start: int) -> Json:
    stored = broker.catalog.find(alias, context)
    groups = broker.builtins.groups(alias) if context.sees(alias) else []
    built_in = [capability for group in groups for capability in group.capabilities(context)]
    if stored:
        tools, held = stored.tools, stored.held
        connected, settings = broker.catalog.visible(context), broker.runtime.settings
        mounted = stored in mounted_sources(connected, settings, context.project, hot=True)
        health = health_of(broker.runtime.audit, [stored])[stored.record.alias]
        about = source_summary(broker, stored, context, mounted, health)
        also = [*built_in, *(capability for capability in stored.capabilities.values() if capability.relay)]
        about |= {"also": [f"{alias}.{capability.name}" for capability in also]} if also else {}
    elif groups:
        tools, held, about = built_in, {}, _group_summary(alias, groups[0], context)
    else:
        known = [source.record.alias for source in broker.catalog.visible(context)]
        known += (name for name, _ in broker.builtins.visible(context))
        raise not_found("source", alias, known, "`capability_list` with no alias shows the sources.")
    page = [capability_summary(alias, tool, held.get(tool.name)) for tool in tools[start : start + PAGE]]
    return {"status": "ok", **about, "total": len(tools), "capabilities": page, **_more(start, len(tools))}


def _group_summary(alias: str, group: Group, context: Context) -> Json:
    lacking = group.setup_hint()
    shown = {"alias": alias, "kind": "builtin", "origin": "builtin", "trust": "builtin", "sandbox": "builtin"}
    about = {"description": group.description, "total": len(group.capabilities(context))}
    return shown | about | ({"health": "unavailable", "needs": lacking} if lacking else {"health": "ok"})


def _more(start: int, total: int) -> Json:
    return {"next_cursor": str(start + PAGE)} if start + PAGE < total else {}
