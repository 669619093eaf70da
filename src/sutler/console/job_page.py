"""The page of a job: its progress, then how it ended. What it waits for can be given there, and it goes on."""

import contextlib

from starlette.responses import Response

from sutler.broker.changes import sentences
from sutler.console.adding import known_entry
from sutler.console.background_jobs import BackgroundJob
from sutler.console.inbox import Card, RequestCard
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.secret_card import SecretCard
from sutler.console.source_fields import access_fields
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError


async def page(request: PageRequest) -> Response:
    return request.page("work.html", **_shown(request))


async def state(request: PageRequest) -> Response:
    return request.part("parts/job.html", **_shown(request))


async def again(request: PageRequest) -> Response:
    return request.done(go=url("work", request.jobs.again(request.jobs.get(request.path("id"))).id))


async def cancel(request: PageRequest) -> Response:
    request.jobs.get(request.path("id")).task.cancel()
    return request.done()


async def paste(request: PageRequest) -> Response:
    """The end of a login, from a browser on another machine."""
    job = request.jobs.get(request.path("id"))
    if not (job.offer and job.offer(request.field("redirect"))):
        raise SutlerError(Code.LOGIN_FAILED, "That is not the end of this login.", "Paste the whole address.")
    return request.done()


def _shown(request: PageRequest) -> Json:
    job = request.jobs.get(request.path("id"))
    answer = job.answer or {}
    form = job.form | access_fields(answer.get("add", {}).get("access"))
    known = known_entry(request, job.subject) if job.kind == "add" and answer else None
    card, changes = _awaited(request, job), sentences(answer.get("changes", {}))
    return {"job": job, "answer": answer, "card": card, "form": form, "known": known, "changes": changes}


def _awaited(request: PageRequest, job: BackgroundJob) -> Card | None:
    broker, answer = request.broker, job.answer or {}
    if "reference" in answer:
        with contextlib.suppress(SutlerError):  # old requests are deleted
            approval = broker.guard.request(answer["reference"])
            return RequestCard(broker, approval, full=True) if approval.state in ("pending", "denied") else None
    if all(item.get("secret") for item in answer.get("missing", ())) and answer.get("status") != "ok":
        record = broker.guard.waiting_add(answer.get("alias", ""))
        return SecretCard(broker, record) if record and broker.guard.missing(record) else None
    return None
