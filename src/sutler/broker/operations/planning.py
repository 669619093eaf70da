"""The first steps of an add: from an identifier to a planned record, and from that to an installed one."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sutler.broker import spaces
from sutler.broker.access import parse_access
from sutler.broker.aliases import AliasTaken, check_alias, check_not_built_in, default_alias, unused
from sutler.broker.broker import Broker
from sutler.config.home import Home
from sutler.connectors.identifiers import Identified, identify, unversioned, without_arguments
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.entry import Entry, Package, Remote
from sutler.core.errors import Code, SutlerError
from sutler.core.namespaces import short_name, suffix_of
from sutler.core.source import AddRequest, SourceRecord
from sutler.discovery.catalog.starters import starters

if TYPE_CHECKING:
    from sutler.discovery.service import Discovery

KINDS = {"npm": "package", "pypi": "package", "mcpb": "package", "mcp": "remote"}  # any other scheme is its own kind


async def request_for(
    broker: Broker,
    context: Context,
    identifier: str,
    alias: str | None,
    settings: Json,
    access: Access | None,
    *,
    newest: bool = False,
    taken: Collection[str] = (),
) -> AddRequest:
    """Take the identifier apart, look up its entry, and choose the alias. `taken` are aliases to avoid."""
    meant = identify(identifier, context.project or Path.cwd())
    if meant.args:
        more = settings.get("args", [])
        settings = settings | {"args": [*meant.args, *more] if isinstance(more, list) else more}
    name = check_alias(alias) if alias else default_alias(meant.scheme, meant.target)
    scheme, target, entry, route = meant.scheme, meant.target, None, None
    if meant.names_entry:
        context.report(0, None, f"looking up {target}")
        entry, route = await _look_up(broker.discovery, meant, newest)
        scheme, target = (route.type, route.identifier) if isinstance(route, Package) else ("mcp", route.url)
        if entry.starter and not alias:
            name = entry.name.partition("/")[2]
        if access is None and entry.starter and isinstance(route, Package):
            access = _starter_access(broker.runtime.home, entry, settings, context.project)
    name = name if alias else _alias_for(broker, context, name, identifier, entry, taken)
    connected = {record.alias: record for record in broker.catalog.records()}
    name = context.namespace.to_store(name, connected)
    if (previous := connected.get(name)) and previous.config_file:
        raise AliasTaken(name, f"a server in {previous.config_file}")
    if not previous:
        check_not_built_in(name, broker.builtins.fixed)
    request = AddRequest(
        scheme=scheme,
        target=target,
        alias=name,
        settings=settings,
        access=access,
        entry=entry,
        route=route,
        previous=previous,
        program=meant.program,
        python=meant.python,
        newest=newest,
    )
    return await _with_known_setup(broker, request) if not entry and scheme in ("npm", "pypi") else request


def _starter_access(home: Home, entry: Entry, settings: Json, project: Path | None) -> Access | None:
    """For an add that names none. A service's package reaches only that service, so that its key can go nowhere else.

    One that works on files reads the project, offline. That needs no approval, and its new documents are delivered.
    Any other has the network only if it needs it.
    """
    starter = starters()[entry.name]
    if starter.service:
        return parse_access({"network": starter.reach(settings)}, None, home)
    if starter.files:
        return Access(read=(str(project),) if project else ())
    return None if starter.endpoint else starter.least_access(project)  # a database may be at any public host


async def _with_known_setup(broker: Broker, request: AddRequest) -> AddRequest:
    """A package that is named directly keeps the set-up of its entry, which may say where its data is."""
    name = unversioned(f"{request.scheme}:{request.target}").partition(":")[2].partition("[")[0]

    def package_in(entry: Entry) -> Package | None:
        return next((one for one in entry.packages if (one.type, one.identifier) == (request.scheme, name)), None)

    previous = request.previous
    if previous and previous.registry_name and previous.origin == f"{request.scheme}:{name}":
        entry = await broker.discovery.entry(previous.registry_name, None)
        if package := package_in(entry):
            return replace(request, entry=entry, route=replace(package, identifier=request.target, version=""))
    for package in filter(None, (package_in(starter.entry) for starter in starters(name).values())):
        if data_files := tuple(one for one in package.variables if (one.default or "").startswith("${HOME}")):
            return replace(request, route=Package(request.scheme, request.target, variables=data_files))
    return request


async def plan(broker: Broker, context: Context, request: AddRequest, identifier: str) -> SourceRecord:
    """The record that would be added. Nothing is run or installed yet."""
    record = await _connector_plan(broker, context, request)
    record = replace(
        record, alias=request.alias, identifier=without_arguments(identifier), project=str(context.project or "")
    )
    if entry := request.entry:
        description = record.description or entry.description
        record = replace(record, registry_name=entry.name, registry_version=entry.version, description=description)
    if record.runs_code:
        record = replace(record, sandbox=broker.runtime.processes.backend().name if record.access.sandbox else "none")
    else:
        record = replace(record, sandbox="remote" if record.access.sandbox else "none")
    return replace(record, data=replace(record.data, folder=spaces.new_name(record.alias)))


async def prepare(broker: Broker, context: Context, planned: SourceRecord) -> SourceRecord:
    """Install or fetch what an authorised plan needs. A bare URL is first asked what it is."""
    if planned.kind:
        return await broker.connector(planned.kind).prepare(planned, context)
    from sutler.connectors.detection import detect

    async def prepare_detected(request: AddRequest) -> SourceRecord:
        record = await _connector_plan(broker, context, request)
        record = replace(
            record, identifier=planned.identifier, project=planned.project, data=planned.data, sandbox=planned.sandbox
        )
        if record.access | planned.access != planned.access:
            await broker.guard.authorise_add(replace(record, secrets=()), context)
        return await prepare(broker, context, record)

    return await detect(broker.runtime, planned, context, prepare_detected)


async def _connector_plan(broker: Broker, context: Context, request: AddRequest) -> SourceRecord:
    """Asks the connector for this kind of source. `App._connector` lists them."""
    if (scheme := request.scheme) == "url":
        from sutler.connectors.detection import evident_scheme, undetected_record

        if not (scheme := evident_scheme(request, broker.runtime.settings)):
            return undetected_record(request)
    return await broker.connector(KINDS.get(scheme, scheme)).plan(request, context)


async def _look_up(discovery: "Discovery", meant: Identified, newest: bool) -> tuple[Entry, Package | Remote]:
    name, _, version = meant.target.partition("@")
    entry = await discovery.entry(name, version or None, fresh=newest)
    return entry, route_of(entry, meant)


def route_of(entry: Entry, meant: Identified) -> Package | Remote:
    """The one that an add takes. Raises if there is none."""
    if entry.status == "deleted":
        message = f"{entry.name} was deleted from the registry, which can mean malware or spam. {entry.status_message}"
        raise SutlerError(Code.DELETED, message.strip(), "Search for another server.")
    routes = [route for route in entry.routes() if meant.scheme == "registry" or isinstance(route, Remote)]
    if routes:
        return routes[0]
    types = " and ".join(sorted({package.type for package in entry.packages}))
    has = "has no remote" if meant.scheme == "remote" else "lists no package and no remote"
    if types and meant.scheme == "registry":
        has = f"is published only as {types}, and Sutler runs npm, PyPI and mcpb packages and remotes"
    raise SutlerError(Code.UNSUPPORTED, f"{entry.name} {has}.", "Search for another server, or give its local command.")


def _alias_for(
    broker: Broker, context: Context, wanted: str, identifier: str, entry: Entry | None, taken: Collection[str]
) -> str:
    """Adding the same thing again means the same source; anything else never takes over an alias by default."""
    for stored in broker.catalog.visible(context):
        record, alias = stored.record, short_name(stored.record.alias)
        same = (
            record.registry_name == entry.name if entry else unversioned(record.identifier) == unversioned(identifier)
        )
        own = context.namespace.owns(record.alias) and not record.imported
        if same and own and alias.startswith(wanted) and alias not in taken:
            return alias
    in_use = (
        short_name(alias) for alias in broker.catalog.sources if context.namespace.owns(alias) or not suffix_of(alias)
    )
    return unused(wanted, {*in_use, *broker.builtins.aliases(), *taken})
