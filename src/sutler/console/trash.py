"""The console's page of the trash, and restoring from it."""

from msgspec.structs import replace
from starlette.responses import Response

from sutler.broker.operations.trash import list_trash, prospect_of
from sutler.broker.operations.trash import restore as restore_item
from sutler.console.background_jobs import BackgroundJob
from sutler.console.filtering import has_words, paged
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.core.data import Json, digest
from sutler.core.errors import not_found


async def page(request: PageRequest) -> Response:
    broker, query = request.broker, request.query("q")
    listed = (await list_trash(broker))["trash"]
    items = {item.id: item for item in broker.runtime.trash.items()}
    found = [one for one in listed if one["id"] in items and has_words(query, one["name"], one["kind"], one["about"])]
    shown = paged(found, request.query("page"))
    prospects = {one["id"]: prospect_of(broker, items[one["id"]]) for one in shown.items}
    return request.page("trash.html", page=shown, prospects=prospects, stamp=digest, query=query, total=len(listed))


async def restore(request: PageRequest) -> Response:
    """A source is started and verified again, and may ask for its grants, so it comes back as a job."""
    broker, context, alias = request.broker, request.context, request.field("alias") or None
    if not (item := next((one for one in broker.runtime.trash.items() if one.id == request.path("id")), None)):
        raise not_found("item in the trash", request.path("id"), (), "It was restored or deleted. Reload the page.")
    request.check_shown(digest(prospect_of(broker, item).warning))
    if item.kind != "source":
        done = await restore_item(broker, context, item.id, alias)
        return request.done(f"Restored {done['alias']}. {done.get('note', '')}".strip())

    async def work(job: BackgroundJob) -> Json:
        return await restore_item(broker, replace(context, progress=job.progress), item.id, alias)

    job = request.jobs.start("restore", item.name, work, {"id": item.id, "alias": alias or ""})
    return request.done(go=url("work", job.id))
