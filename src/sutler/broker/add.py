"""Adding a source. It says `ok` only after verification, and until then what had the alias stays as it was."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from sutler.broker import spaces
from sutler.broker.access import parse_access
from sutler.broker.aliases import check_alias, default_alias, unused
from sutler.broker.broker import Broker
from sutler.broker.catalog import tools_of
from sutler.broker.hints import explain
from sutler.broker.identify import Identified, identify, unversioned, without_arguments
from sutler.broker.remove import release
from sutler.broker.summaries import capability_summary, held_back, shown_origin, warnings_about
from sutler.broker.verify import Examined, examine
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.data import Json, check_nesting, digest
from sutler.core.entry import Entry, Package, Remote
from sutler.core.errors import NeedsInput, StartFailure, SutlerError
from sutler.core.source import AddRequest, SourceRecord
from sutler.core.text import summary
from sutler.guard.checks.settings import masked

MAX_REPAIRS = 8
FIRST_CAPABILITIES = 15
KINDS = {"npm": "package", "pypi": "package", "mcpb": "package", "mcp": "remote"}  # any other scheme is its own kind


class AliasTaken(SutlerError):
    """Another add, in any process, took a default alias while this one was being verified."""


async def add(
    broker: Broker,
    context: Context,
    identifier: str,
    alias: str | None = None,
    settings: Json | None = None,
    access: Json | None = None,
) -> Json:
    context.require_all_sources()
    check_nesting(settings, "`settings`")

    async def attempt(own: Context) -> Json:
        reach = None if access is None else parse_access(access, own.project, broker.machine.home)
        while True:
            request = await request_for(broker, own, identifier, alias, settings or {}, reach)
            planned = await plan(broker, own, request, identifier)
            with contextlib.suppress(AliasTaken):
                return await establish(broker, own, planned, takes_over=bool(alias or request.previous))

    async def work(own: Context) -> Json:
        try:
            answer = await attempt(own)
        except SutlerError as error:
            shown = summary(masked(identifier[:2000].partition("?")[0]), 200)
            broker.machine.audit.record("add", alias=alias, identifier=shown, status=error.status, code=error.code)
            raise
        stored = broker.catalog.sources.get(answer["alias"])
        return answer | {"generation": stored and stored.generation}

    def still_true(answer: Json) -> bool:
        stored = broker.catalog.find(answer["alias"], context)
        return stored is not None and stored.generation == answer["generation"]

    key = digest([identifier, alias, settings, access, str(context.project), context.tenant])
    answer = await broker.jobs.run(key, work, context, still_true)
    return {name: value for name, value in answer.items() if name != "generation"}


async def request_for(
    broker: Broker,
    context: Context,
    identifier: str,
    alias: str | None,
    settings: Json,
    access: Access | None,
    *,
    newest: bool = False,
) -> AddRequest:
    meant = identify(identifier, context.project or Path.cwd())
    if meant.args:
        more = settings.get("args", [])
        settings = settings | {"args": [*meant.args, *more] if isinstance(more, list) else more}
    name = check_alias(alias) if alias else default_alias(meant.scheme, meant.target)
    scheme, target, entry, route = meant.scheme, meant.target, None, None
    if scheme in ("registry", "remote"):
        context.report(0, None, f"looking up {target}")
        entry, route = await _look_up(broker, meant, newest)
        scheme, target = (route.type, route.identifier) if isinstance(route, Package) else ("mcp", route.url)
    request = AddRequest(
        scheme=scheme,
        target=target,
        alias=name,
        settings=settings,
        access=access,
        entry=entry,
        route=route,
        program=meant.program,
        newest=newest,
    )
    if not alias:
        request = replace(request, alias=_alias_for(broker, context, name, identifier, entry))
    broker.catalog.refresh()
    previous = broker.catalog.sources.get(request.alias)
    if previous and previous.record.config:
        message = f"The alias {request.alias} belongs to a server in {previous.record.config}."
        raise SutlerError("bad_alias", message, "Choose another alias.")
    return replace(request, previous=previous.record if previous else None)


async def plan(broker: Broker, context: Context, request: AddRequest, identifier: str) -> SourceRecord:
    record = await broker.connector(KINDS.get(request.scheme, request.scheme)).plan(request, context)
    record = replace(
        record, alias=request.alias, identifier=without_arguments(identifier), project=str(context.project or "")
    )
    if entry := request.entry:
        description = record.description or entry.description
        record = replace(record, registry_name=entry.name, registry_version=entry.version, description=description)
    if record.runs_code:
        record = replace(record, sandbox=broker.machine.processes.backend().name if record.access.sandbox else "none")
    else:
        record = replace(record, sandbox="remote" if record.access.sandbox else "none")
    return spaces.inherit(record, request.previous, broker.machine.secrets)


async def establish(broker: Broker, context: Context, planned: SourceRecord, *, takes_over: bool = True) -> Json:
    """Authorise, install, verify and remember a planned source. `takes_over`: it may replace what has its alias."""
    try:
        record, found = await _make_work(broker, context, planned)
        connector = broker.connector(record.kind)
        try:
            connector.verified(record)  # first, so that no crash leaves a stored source whose files are not kept
            replaced = _save(broker, record, found, takes_over)
        except SutlerError:
            found.hand_over(broker, None, context)
            with contextlib.suppress(SutlerError):
                connector.forget(record)
            raise
    except BaseException:
        spaces.discard(broker, planned)
        raise
    found.hand_over(broker, broker.catalog.sources.get(record.alias), context)
    if replaced:
        release(broker, replaced)
    if planned.identity != record.identity and not broker.catalog.has_identity(planned.identity):
        broker.guard.rules.revoke_all(planned.identity)  # what only loading it needed
    facts = {
        "origin": shown_origin(record),
        "version": record.version,
        "sandbox": record.sandbox,
        "access": record.access.shown(),
    }
    broker.machine.audit.record(
        "add", alias=record.alias, status="ok", **facts, repairs=record.repairs, host=context.host
    )
    return _answer(broker, record, found)


def _save(broker: Broker, record: SourceRecord, found: Examined, takes_over: bool) -> SourceRecord | None:
    broker.catalog.refresh()
    other = broker.catalog.sources.get(record.alias)
    if (
        other
        and not takes_over
        and (other.record.identifier, other.record.origin) != (record.identifier, record.origin)
    ):
        raise AliasTaken("bad_alias", f"Another source has just taken the alias {record.alias}.", "Try again.")
    return broker.catalog.save(record, found.listing, found.held)


async def _make_work(broker: Broker, context: Context, record: SourceRecord) -> tuple[SourceRecord, Examined]:
    """The guard sees the record again whenever it has changed, since it may have come to reach further."""
    await broker.guard.authorise_add(record, context)
    try:
        record = await broker.connector(record.kind).prepare(record, context)
        for repairs_left in range(MAX_REPAIRS, -1, -1):
            await broker.guard.authorise_add(record, context)
            try:
                return record, await examine(broker, record, context, granting=True)
            except StartFailure as failure:
                record = await _repaired(broker, context, record, failure, repairs_left)
    except NeedsInput as lacking:
        if all(missing.secret for missing in lacking.missing):
            raise broker.guard.wait_for(record, lacking.missing, context) from lacking
        raise
    raise AssertionError("the last failure is raised above")


async def _repaired(
    broker: Broker, context: Context, record: SourceRecord, failure: StartFailure, left: int
) -> SourceRecord:
    try:
        if left and (repaired := await broker.connector(record.kind).repair(record, failure, context)):
            return repaired
        raise failure
    except SutlerError as error:
        if error.status == "error" and "add" in failure.details:
            explain(error, {"next": failure.next} | {key: failure.details[key] for key in ("blocked", "add")})
        error.details.setdefault("repairs", list(record.repairs) or None)
        raise


async def _look_up(broker: Broker, meant: Identified, newest: bool) -> tuple[Entry, Package | Remote]:
    name, _, version = meant.target.partition("@")
    entry = await broker.discovery.entry(name, version or None, fresh=newest)
    if entry.status == "deleted":
        message = f"{entry.name} was deleted from the registry, which can mean malware or spam. {entry.status_message}"
        raise SutlerError("deleted", message.strip(), "Search for another server.")
    routes = [route for route in entry.routes() if meant.scheme == "registry" or isinstance(route, Remote)]
    if routes:
        return entry, routes[0]
    types = " and ".join(sorted({package.type for package in entry.packages}))
    has = "has no remote" if meant.scheme == "remote" else "lists no package and no remote"
    if types and meant.scheme == "registry":
        has = f"is published only as {types}, and Sutler runs npm, PyPI and mcpb packages and remotes"
    raise SutlerError("unsupported", f"{entry.name} {has}.", "Search for another server, or give its local command.")


def _alias_for(broker: Broker, context: Context, wanted: str, identifier: str, entry: Entry | None) -> str:
    """Adding the same thing again means the same source; anything else never takes over an alias by default."""
    for stored in broker.catalog.visible(context):
        record = stored.record
        same = (
            record.registry_name == entry.name if entry else unversioned(record.identifier) == unversioned(identifier)
        )
        if same and not record.brought and record.alias.startswith(wanted):
            return record.alias
    return unused(wanted, {*broker.catalog.sources, *broker.builtins.aliases()})


def _answer(broker: Broker, record: SourceRecord, found: Examined) -> Json:
    alias, tools = record.alias, tools_of(found.listing)
    answer: Json = {"status": "ok", "alias": alias, "total": len(tools), "sandbox": record.sandbox}
    answer |= {"origin": shown_origin(record), "version": record.version, "access": record.access.shown()}
    answer |= {"verdict": found.evidence["verdict"]}
    if record.runs_code and record.sandbox != "none":
        answer["outbox"] = str(broker.machine.home.outbox(record.space))
    if record.repairs:
        answer["repairs"] = list(record.repairs)
    first = tools[:FIRST_CAPABILITIES]
    answer["capabilities"] = [capability_summary(alias, tool, found.held.get(tool.name)) for tool in first]
    more = (
        f' `capability_list(alias="{alias}")` or `capability_search` shows the rest.' if len(tools) > len(first) else ""
    )
    answer |= held_back(alias, found.held) | warnings_about(broker, record, found.evidence)
    return answer | {"next": f"Call them with `capability_invoke`; `capability_describe` gives a schema.{more}"}
