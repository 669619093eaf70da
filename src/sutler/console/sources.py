"""The console's pages that list the sources and show one, and their actions, such as verify and remove."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from sutler.audit.log import Audit
from sutler.audit.query import Filter, newest_first
from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry
from sutler.broker.health import health_of, reason_of
from sutler.broker.mounts import mount_warning
from sutler.broker.operations.describe import describe
from sutler.broker.operations.edit import set_mount
from sutler.broker.operations.list import list_sources
from sutler.broker.operations.remove import remove as remove_source
from sutler.broker.operations.update import update as update_source
from sutler.broker.operations.verify import verify as verify_source
from sutler.broker.projects import access_by_project
from sutler.console.background_jobs import BackgroundJob
from sutler.console.filtering import has_words
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.secret_card import SecretCard
from sutler.console.tool_list import tool_list
from sutler.core.access import Access, endpoint
from sutler.core.context import Context
from sutler.core.data import Json, digest
from sutler.core.source import SourceRecord, builtin_record

LOG_BYTES = 32 << 10
HOSTS_SECONDS = 30 * 24 * 3600
MAX_CONNECTIONS = 5000  # the newest that are looked at


class Kind(NamedTuple):
    """A choice in the list's filter."""

    label: str
    test: Callable[[Json], object]


KINDS = {
    "": Kind("All sources", lambda _: True),
    "trouble": Kind("With a problem", lambda one: one["health"] == "failed" or one.get("warnings") or one.get("held")),
    "mounted": Kind("Mounted", lambda one: one.get("mounted")),
    "unconfined": Kind("With no sandbox", lambda one: one["sandbox"] == "none"),
}


class Reached(msgspec.Struct, frozen=True):
    """A network address that a source tried to reach, and how that ended."""

    address: str
    status: str
    time: str


async def page(request: PageRequest) -> Response:
    listed = list_sources(request.broker, request.context)
    sources = listed["sources"]
    while cursor := listed.get("next_cursor"):
        listed = list_sources(request.broker, request.context, cursor=cursor)
        sources += listed["sources"]
    stored, query, only = request.broker.catalog.sources, request.query("q"), request.query("only")
    found = [source for source in sources if KINDS.get(only, KINDS[""]).test(source)]
    found = [one for one in found if has_words(query, *_searched(one, stored.get(one["alias"])))]
    found.sort(key=lambda source: source["health"] != "failed")
    return request.page(
        "sources.html",
        connected=[source for source in found if source.get("kind") != "builtin"],
        built_in=[source for source in found if source.get("kind") == "builtin"],
        total=sum(source.get("kind") != "builtin" for source in sources),
        query=query,
        only=only,
        kinds={key: kind.label for key, kind in KINDS.items()},
        stored=stored,
        health=health_of(request.broker.runtime.audit, request.broker.catalog.visible(request.context)),
        is_granted=request.broker.guard.is_granted,
        access_of=lambda record: _access_of(request, record),
        warnings=listed.get("warnings", ()),
        jobs=request.jobs.running(),
    )


async def one(request: PageRequest) -> Response:
    broker, alias = request.broker, request.path("alias")
    runtime, stored = broker.runtime, broker.catalog.find(alias, request.context)
    record = stored.record if stored else builtin_record(alias)
    source = list_sources(broker, request.context_of(record), alias)
    hosts = await asyncio.to_thread(hosts_reached, runtime.audit, alias, runtime.clock() - HOSTS_SECONDS)
    health = health_of(runtime.audit, [stored])[record.alias] if stored else None
    cost = mount_warning(stored, runtime.settings) if stored else ""
    await request.write(broker.guard.rules.end_closed_sessions)
    return request.page(
        "source.html",
        source=source,
        record=record,
        receiver=SecretCard(broker, record, connected=True) if stored else None,
        evidence=broker.evidence.of(record),
        rules=[*broker.guard.rules.of(record.identity), *broker.guard.configured.of(record)],
        secrets=runtime.secrets.bindings(record.identity),
        hosts=hosts,
        log=_end_of(runtime.home.log(alias)),
        access=_access_of(request, record) if stored else {},
        granted=stored and broker.guard.is_granted(record),
        health=health,
        reason=reason_of(runtime.details, health, stored) if stored and health else "",
        tools=tool_list(request, stored, alias),
        mount_cost=cost,
        mount_stamp=digest(cost),
    )


async def tool(request: PageRequest) -> Response:
    name = request.query("name")
    stored = request.broker.catalog.find(alias := name.partition(".")[0], request.context)
    part = "code" if alias == "written" else None
    described = await describe(request.broker, request.context_of(stored.record if stored else None), name, part)
    return request.page("tool.html", tool=described, name=name, alias=alias)


async def verify(request: PageRequest) -> Response:
    return _start(request, "verify", verify_source)


async def update(request: PageRequest) -> Response:
    return _start(request, "update", update_source)


async def mount(request: PageRequest) -> Response:
    alias, mounted = request.path("alias"), request.field("mounted") == "yes"
    stored = request.broker.catalog.get(alias, request.context)
    if mounted and (cost := mount_warning(stored, request.broker.runtime.settings)):
        request.check_shown(digest(cost))
    done = await request.write(set_mount, request.broker, request.context, alias, mounted=mounted)
    said = f"Mounted {alias}: its tools now show in every host." if mounted else f"Unmounted {alias}."
    return request.done(" ".join([said, *done.get("warnings", ())]))


async def remove(request: PageRequest) -> Response:
    alias = request.path("alias")
    if stored := request.broker.catalog.find(alias, request.context):
        request.check_shown(stored.record.identity)
    done = await remove_source(request.broker, request.context, alias)
    return request.done(f"Removed {alias}. {done.get('note', '')}".strip(), url("sources"))


def hosts_reached(audit: Audit, alias: str, since: float) -> list[Reached]:
    """Each address once, with how its newest connection ended."""
    newest: dict[str, Reached] = {}
    for record in islice(newest_first(audit, Filter(alias=alias, event="network", since=since)), MAX_CONNECTIONS):
        address = endpoint(str(record.get("host")), record.get("port", 0))
        newest.setdefault(address, Reached(address, record.get("status", ""), record.get("time", "")))
    return list(newest.values())


def _searched(source: Json, stored: CatalogEntry | None) -> list[str]:
    description = stored.record.description if stored else source.get("description", "")
    return [source["alias"], source["origin"], source.get("registry_name", ""), description]


def _access_of(request: PageRequest, record: SourceRecord) -> dict[str, Access | None]:
    broker = request.broker
    return access_by_project(record, request.context.project, broker.runtime.home, broker.guard.is_granted)


def _start(request: PageRequest, kind: str, verb: Callable[[Broker, Context, str], Awaitable[Json]]) -> Response:
    broker, alias = request.broker, request.path("alias")
    stored = broker.catalog.find(alias, request.context)
    context = request.context_of(stored.record if stored else None)

    async def work(job: BackgroundJob) -> Json:
        return await verb(broker, replace(context, progress=job.progress), alias)

    return request.done(go=url("work", request.jobs.start(kind, alias, work).id))


def _end_of(log: Path) -> str:
    """Whole lines only. They were redacted when they were written."""
    try:
        with open(log, "rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - LOG_BYTES))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    return (text.partition("\n")[2] or text if start else text).rstrip()
