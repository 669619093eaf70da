"""The console's catalog, search and add form. The owner's add takes the same path as an agent's, guard included."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from starlette.responses import Response

from sutler.broker.operations.add import add as add_source
from sutler.broker.operations.search import search as search_sources
from sutler.broker.operations.write import write
from sutler.connectors.identifiers import identify
from sutler.console import catalog
from sutler.console.background_jobs import BackgroundJob
from sutler.console.entry_form import EntryForm, entry_form
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.source_fields import read_access, read_settings
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.discovery.catalog import libraries

T = TypeVar("T")

LOOK_SECONDS = 30
RESULTS = 15


async def search(request: PageRequest) -> Response:
    """Before a search it shows the catalog, which needs neither the registry nor a model."""
    query, where = request.query("q"), request.query("where") or "all"
    if not query:
        topics = await asyncio.to_thread(catalog.by_topic)
        return request.page("catalog.html", topics=topics, connected=catalog.connected(request.broker, request.context))
    try:
        found = await _in_time(search_sources(request.broker, request.context, query, RESULTS, where))
    except SutlerError as error:
        found = error.answer()
    return request.page("search.html", query=query, where=where, found=found)


async def form(request: PageRequest) -> Response:
    """For an `identifier`, or as the owner filled it for a `job`."""
    job = request.jobs.find(request.query("job"))
    identifier = job.subject if job else request.query("identifier")
    known, problem = None, None
    try:
        if identifier.startswith(libraries.PREFIX):
            return request.page("library.html", listed=catalog.listed_library(libraries.library_named(identifier)))
        known = await _looked_up(request, identifier) if identifier else None
    except SutlerError as error:
        problem = error.answer()
    fields = job.form if job else {"identifier": identifier} | (known.fields if known else {})
    return request.page("add.html", known=known, problem=problem, form=fields)


async def add(request: PageRequest) -> Response:
    broker, context = request.broker, request.context
    identifier, alias = request.field("identifier"), request.field("alias")
    settings, access = read_settings(request.form), read_access(request.form)
    if not identifier:
        raise SutlerError(Code.BAD_ARGUMENTS, "There is nothing to add.", "Give a name, a package, a command or a URL.")
    kind = "library" if identifier.startswith(libraries.PREFIX) else "add"

    async def work(job: BackgroundJob) -> Json:
        own = replace(context, progress=job.progress)
        if kind == "library":
            return await write(broker, own, identifier)
        return await add_source(broker, own, identifier, alias or None, settings, access)

    return request.done(go=url("work", request.jobs.start(kind, identifier, work, request.form).id))


def known_entry(request: PageRequest, identifier: str) -> EntryForm | None:
    """From what is on this machine, as after an add has looked it up."""
    try:
        meant = identify(identifier, request.context.project or Path.cwd())
        name, _, version = meant.target.partition("@")
        entry = request.broker.discovery.known(name, version or None) if meant.names_entry else None
        return entry_form(entry, meant, request.context.project) if entry else None
    except SutlerError:
        return None


async def _looked_up(request: PageRequest, identifier: str) -> EntryForm | None:
    meant = identify(identifier, request.context.project or Path.cwd())
    if not meant.names_entry:
        return None
    name, _, version = meant.target.partition("@")
    entry = await _in_time(request.broker.discovery.entry(name, version or None))
    return entry_form(entry, meant, request.context.project)


async def _in_time(lookup: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(lookup, LOOK_SECONDS)
    except TimeoutError:
        raise SutlerError(Code.TIMEOUT, "The registry did not answer in time.", "Try again shortly.") from None
