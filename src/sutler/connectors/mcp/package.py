"""An npm, PyPI or mcpb package as a source. Starting one that is installed loads none of the installing code."""

import os
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from sutler.core.access import INTERNET
from sutler.core.context import Context
from sutler.core.data import digest
from sutler.core.entry import Package
from sutler.core.errors import StartFailure
from sutler.core.source import (
    AddRequest,
    Connector,
    ConnectorSetup,
    PlanOutdated,
    Source,
    SourceCallbacks,
    SourceRecord,
)
from sutler.net.addresses import free_port
from sutler.packages.entries import entry_flags, hinted_extras, runtime_words, usable
from sutler.packages.launch import served, start_of, url_of, with_needs
from sutler.packages.names import npm_package, pypi_package, requirement
from sutler.packages.pins import forget_pins, missing_files, note_pins
from sutler.packages.prefixes import Prefixes
from sutler.packages.recipes import PackageState, RecipeStore
from sutler.runtime import Runtime

T = TypeVar("T")

# Their calls always count as writes. This one's "read-only" transaction ends at a COMMIT inside the query.
NOT_READ_ONLY = ("@modelcontextprotocol/server-postgres",)


class PackageConnector(Connector):
    """Adds and opens MCP servers that come as packages."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def plan(self, request: AddRequest, context: Context) -> SourceRecord:
        entry = request.entry
        package, extras = _package_for(request, context)
        state = PackageState(
            usable(package),
            user=os.urandom(8).hex(),
            extras=extras,
            entry=entry.name if entry else "",
            owned=bool(entry and not entry.starter and package.type != "mcpb"),
            starter=bool(entry and entry.starter),
            published=entry.published_at if entry else "",
            hints=runtime_words(package),
            program=request.program,
            python=request.python or (request.previous.setup.state.get("python", "") if request.previous else ""),
            newest=request.newest,
            project=_project_of(request, context),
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
            setup=ConnectorSetup(flags=entry_flags(package)),
        )
        if is_bundle:
            from sutler.packages.bundles import bundle_permissions

            online = bool(record.access.network)
            permissions = bundle_permissions(package, context.project, online=online)
            record = replace(record, setup=replace(record.setup, permissions=permissions))
        record, state = self._with_indexes(record, state, request.previous if request.newest else None)
        return with_needs(record, _keeping_lock(state, record, request))

    def _with_indexes(
        self, record: SourceRecord, state: PackageState, updated: SourceRecord | None
    ) -> tuple[SourceRecord, PackageState]:
        """With the project's indexes, if they bear on the package. `updated` is the record that an update replaces.

        They become part of the source's origin, so nothing passes from one index's package to another's.
        """
        from sutler.packages.indexes.choice import IndexMemory, index_changed, read_indexes

        project, name = Path(state.project) if state.project else None, state.package.identifier
        indexes, own = read_indexes(state.ecosystem, project), [] if state.package.type == "mcpb" else [name]
        indexes.check_indexed(name)
        if indexes.indexes and indexes.bears_on([*own, *IndexMemory(self._runtime.store).dependencies(name)]):
            indexes.check_usable()
            state = replace(state, indexes=indexes.fingerprint)
            # If only its dependencies come from there, any of the indexes may supply them.
            serving = (indexes.serving(name) if own else []) or indexes.indexes
            places = digest([index.address for index in serving])[:12]
            origin = f"{record.origin} via {serving[0].host} ({places})"
            setup = replace(record.setup, index=places, permissions=(*record.setup.permissions, indexes.permission()))
            record = replace(record, origin=origin, setup=setup)
        if updated and updated.setup.index != record.setup.index:
            raise index_changed(name, project, indexes, "Add it anew, under another alias or after removing this one.")
        return record, state

    async def prepare(self, record: SourceRecord, context: Context) -> SourceRecord:
        from sutler.packages.installer import PackageSetup

        return await self._noting_indexes(record, PackageSetup(self._runtime, record, context).install())

    async def repair(self, record: SourceRecord, failure: StartFailure, context: Context) -> SourceRecord | None:
        from sutler.packages.installer import PackageSetup

        return await self._noting_indexes(record, PackageSetup(self._runtime, record, context).repair(failure))

    async def _noting_indexes(self, record: SourceRecord, installing: Awaitable[T]) -> T:
        """Dependencies are known only once resolved. If one needs the project's index, the next plan has it."""
        from sutler.packages.indexes.choice import IndexMemory
        from sutler.packages.install_context import IndexNeeded

        try:
            return await installing
        except IndexNeeded as needed:
            name, store = msgspec.convert(record.setup.state, PackageState).package.identifier, self._runtime.store
            await store.write(IndexMemory(store).add_dependencies, name, needed.names)
            raise PlanOutdated(needed.code, needed.message, needed.next) from needed

    def open(self, record: SourceRecord, callbacks: SourceCallbacks) -> Source:
        from sutler.connectors.mcp.source import McpSource, WritingMcpSource
        from sutler.connectors.mcp.stdio import StdioTransport

        runtime, state = self._runtime, msgspec.convert(record.setup.state, PackageState)
        if not (serves := served(state)):
            kind = WritingMcpSource if state.package.identifier in NOT_READ_ONLY else McpSource
            return kind(runtime, record, callbacks, StdioTransport(runtime, lambda: start_of(runtime, record).launch))
        from sutler.connectors.mcp.http.served import ServedTransport

        port = free_port()
        start = partial(start_of, runtime, record, port)
        transport = ServedTransport(runtime, start, url_of(record, port), serves.transport)
        return McpSource(runtime, record, callbacks, transport)

    def is_installed(self, record: SourceRecord) -> bool:
        state = msgspec.convert(record.setup.state, PackageState)
        note_pins(self._runtime.home, state)  # 0.1.0 noted none
        return not missing_files(self._runtime.home, state)

    async def reinstall(self, record: SourceRecord, context: Context) -> SourceRecord:
        from sutler.packages.installer import PackageSetup

        return await PackageSetup(self._runtime, record, context).reinstall()

    async def newest_version(self, planned: SourceRecord, context: Context) -> str:
        from sutler.packages.installer import PackageSetup

        return await PackageSetup(self._runtime, planned, context).newest_version()

    def contents(self, record: SourceRecord) -> tuple[str, ...]:
        return msgspec.convert(record.setup.state, PackageState).prefixes

    def verified(self, record: SourceRecord) -> None:
        state = msgspec.convert(record.setup.state, PackageState)
        Prefixes(self._runtime).keep(state.user, *state.prefixes)
        RecipeStore(self._runtime.store).remember(state)
        note_pins(self._runtime.home, state)

    def forget(self, record: SourceRecord) -> None:
        prefixes, state = Prefixes(self._runtime), msgspec.convert(record.setup.state, PackageState)
        forget_pins(self._runtime.home, state)
        prefixes.keep(state.user)
        prefixes.retire_unused()
        prefixes.tidy_in_background()


def _keeping_lock(state: PackageState, planned: SourceRecord, request: AddRequest) -> PackageState:
    """A source that was installed from sutler.lock keeps its pins, until another version is asked for."""
    previous = request.previous
    if request.newest or not previous or previous.origin != planned.origin or not previous.setup.state.get("locked"):
        return state
    was = msgspec.convert(previous.setup.state, PackageState)
    same_code = (state.extras, state.package.sha256) == (was.extras, was.package.sha256)
    same_version = state.package.version in ("", was.package.version, was.recipe.version)
    return state.locked_to(was.recipe, was.tree) if same_code and same_version else state


def _project_of(request: AddRequest, context: Context) -> str:
    """An update reads the files of the project that the source was added in, wherever it is run."""
    if request.newest and (old := request.previous):
        return str(old.setup.state.get("project", old.project))
    return str(context.project or "")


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
