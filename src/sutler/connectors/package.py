"""An npm, PyPI or mcpb package as a source. Starting one that is installed loads none of the installing code."""

import os
import threading

import msgspec
from msgspec.structs import replace

from sutler.core.access import INTERNET
from sutler.core.context import Context
from sutler.core.entry import Package
from sutler.core.errors import StartFailure
from sutler.core.source import AddRequest, Connector, Link, Source, SourceRecord
from sutler.packages.entries import entry_flags, free_port, hinted_extras, runtime_words, usable
from sutler.packages.names import npm_package, pypi_package, requirement
from sutler.packages.prefixes import Prefixes
from sutler.packages.recipes import Plan, Recipes
from sutler.packages.starting import served, start_of, url_of, with_needs
from sutler.system.machine import Machine


class PackageConnector(Connector):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    async def plan(self, request: AddRequest, context: Context) -> SourceRecord:
        entry = request.entry
        package, extras = _package_for(request, context)
        plan = Plan(
            usable(package),
            user=os.urandom(8).hex(),
            extras=extras,
            entry=entry.name if entry else "",
            owned=bool(entry and not entry.starter and package.type != "mcpb"),
            published=entry.published_at if entry else "",
            hints=runtime_words(package),
            program=request.program,
            newest=request.newest,
        )
        is_bundle = package.type == "mcpb"  # its address changes with each version, and its entry's name does not
        record = SourceRecord(
            alias=request.alias,
            kind="package",
            origin=f"{package.type}:{entry.name if entry and is_bundle else package.identifier}",
            version=package.version,
            settings=request.settings,
            code_hash=package.sha256 if is_bundle and not entry else "",
            access=request.access or INTERNET,
            runs_code=True,
            flags=entry_flags(package),
        )
        return with_needs(record, plan)

    async def prepare(self, record: SourceRecord, context: Context) -> SourceRecord:
        from sutler.packages.setup import Setup

        return await Setup(self._machine, record, context).install()

    async def repair(self, record: SourceRecord, failure: StartFailure, context: Context) -> SourceRecord | None:
        from sutler.packages.setup import Setup

        return await Setup(self._machine, record, context).repair(failure)

    def open(self, record: SourceRecord, link: Link) -> Source:
        from sutler.connectors.mcp.source import McpSource
        from sutler.connectors.mcp.stdio import StdioTransport

        machine, plan = self._machine, msgspec.convert(record.launch, Plan)
        if not (serves := served(plan)):
            return McpSource(machine, record, link, StdioTransport(machine, lambda: start_of(machine, record).launch))
        from sutler.connectors.remote.served import ServedTransport

        port = free_port()
        transport = ServedTransport(
            machine,
            lambda: start_of(machine, record, port).launch,
            url_of(record, port),
            serves.transport,
            lambda: start_of(machine, record, port).headers,
        )
        return McpSource(machine, record, link, transport)

    def verified(self, record: SourceRecord) -> None:
        plan = msgspec.convert(record.launch, Plan)
        Prefixes(self._machine).keep(plan.user, *plan.prefixes)
        Recipes(self._machine.store).remember(plan)

    def forget(self, record: SourceRecord) -> None:
        prefixes = Prefixes(self._machine)
        prefixes.keep(msgspec.convert(record.launch, Plan).user)
        prefixes.retire_unused()
        threading.Thread(target=prefixes.sweep, name="sweep").start()


def _package_for(request: AddRequest, context: Context) -> tuple[Package, tuple[str, ...]]:
    """With its name and version checked, whether they come from the agent or from an entry."""
    route = request.route if isinstance(request.route, Package) else Package(request.scheme, request.target)
    if route.type == "mcpb":
        from sutler.packages.bundles import bundle_for_this_machine, bundle_named

        if not request.entry:
            return bundle_for_this_machine([bundle_named(request.target, context.project)]), ()
        listed = [one for one in request.entry.packages if one.type == "mcpb" and not os.path.isabs(one.identifier)]
        bundle = bundle_for_this_machine(listed)
        return replace(bundle, version=bundle.version or request.entry.version), ()
    extras: tuple[str, ...] = ()
    if route.type == "npm":
        named = npm_package(route.identifier)
        named = npm_package(f"{named.identifier}@{route.version or named.version}")
    else:
        named, extras = pypi_package(route.identifier)
        version = route.version.replace("latest", "") or named.version
        named, extras = pypi_package(requirement(named.identifier, version, (*extras, *hinted_extras(route))))
    version = "" if request.newest and not request.entry else named.version
    return replace(route, identifier=named.identifier, version=version), extras
