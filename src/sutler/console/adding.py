"""The console's search page and add form. The owner's add takes the same path as an agent's, guard included."""

import asyncio
from collections.abc import Awaitable

from msgspec.structs import replace
from starlette.responses import Response

from sutler.broker.operations.add import add as add_source
from sutler.broker.operations.describe import describe
from sutler.broker.operations.search import search as search_sources
from sutler.connectors.identifiers import REGISTRY_NAME
from sutler.console.background_jobs import BackgroundJob
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.source_fields import access_fields, read_access, read_settings
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError

LOOK_SECONDS = 30
RESULTS = 15


async def search(request: PageRequest) -> Response:
    query, where = request.query("q"), request.query("where") or "all"
    found = await _look_up(search_sources(request.broker, request.context, query, RESULTS, where)) if query else None
    return request.page("search.html", query=query, where=where, found=found, access_fields=access_fields)


async def form(request: PageRequest) -> Response:
    identifier, entry = request.query("identifier"), None
    if REGISTRY_NAME.fullmatch(identifier):
        entry = await _look_up(describe(request.broker, request.context, identifier))
    return request.page("add.html", entry=entry, form=dict(request.http.query_params))


async def add(request: PageRequest) -> Response:
    broker, context = request.broker, request.context
    identifier, alias = request.field("identifier"), request.field("alias")
    settings, access = read_settings(request.form), read_access(request.form)
    if not identifier:
        raise SutlerError(Code.BAD_ARGUMENTS, "There is nothing to add.", "Give a name, a package, a command or a URL.")

    async def work(job: BackgroundJob) -> Json:
        own = replace(context, progress=job.progress)
        return await add_source(broker, own, identifier, alias or None, settings, access)

    return request.done(go=url("work", request.jobs.start("add", identifier, work, request.form).id))


async def _look_up(lookup: Awaitable[Json]) -> Json:
    """A failure is an answer too, which the page shows."""
    try:
        return await asyncio.wait_for(lookup, LOOK_SECONDS)
    except TimeoutError:
        return SutlerError(Code.TIMEOUT, "The registry did not answer in time.", "Try again shortly.").answer()
    except SutlerError as error:
        return error.answer()
