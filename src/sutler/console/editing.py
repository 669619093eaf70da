"""The form that edits a source. It shows the difference first, and is never redrawn, so no typing is lost."""

import contextlib
import json
import re

import msgspec
from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from sutler.broker.editing.change import NONE, AccessChange, Change, shown_settings
from sutler.broker.operations.edit import Draft, apply_edit, draft_edit
from sutler.broker.projects import follow
from sutler.console.background_jobs import BackgroundJob
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.source_fields import Form, access_fields, changed_settings, read_access, settings_fields
from sutler.core.access import NO_ACCESS, Access
from sutler.core.data import Json, digest, dumps
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.guard.checks.settings import MASK

TIME_IN_A_NAME = re.compile(r"-\d{8}-\d{6}")  # of a copy that is set aside, which differs from draft to draft


class Filled(msgspec.Struct, frozen=True):
    """What a form was filled with. It comes back with the form, and only what differs from it is changed."""

    settings: Json  # masked
    access: Access | None  # None: it has no grant
    sandbox: bool


async def form(request: PageRequest) -> Response:
    record = request.broker.catalog.get(request.path("alias"), request.context).record
    now = _filled(request, record)
    fields = settings_fields(now.settings) | access_fields((now.access or NO_ACCESS).shown())
    fields |= {"filled": json.dumps(msgspec.to_builtins(now)), "shown": _stamp(record, now)}
    fields["sandbox"] = "yes" * now.sandbox or request.query("sandbox")
    if (job := request.jobs.find(request.query("job"))) and (job.kind, job.subject) == ("edit", record.alias):
        fields = job.form
    return request.page(
        "edit.html",
        record=record,
        form=fields,
        now=now,
        project=request.context_of(record).project,
        has_masks=MASK in dumps(now.settings),
        secrets=request.broker.runtime.secrets.names(record.identity),
    )


async def edit(request: PageRequest) -> Response:
    """Answers with the difference, until the form comes with the digest of that very difference."""
    broker = request.broker
    record = broker.catalog.get(request.path("alias"), request.context).record
    context, now = request.context_of(record), _filled(request, record)

    def review(status: int = 200, **values: object) -> Response:
        template = request.templates.get_template("parts/edit_review.html")
        html = template.render(record=record, now=now, shown=_stamp(record, now), **values)
        return JSONResponse({"html": html}, status)

    if request.field("shown") != _stamp(record, now):
        return review(409, stale=True)
    draft = await draft_edit(broker, context, record.alias, _change(request.form, now))
    if not draft.restarts or request.field("agreed") != _digest(draft):
        return review(draft=draft, agreed=_digest(draft), outdated=bool(request.field("agreed")))

    async def work(job: BackgroundJob) -> Json:
        return await apply_edit(broker, replace(context, progress=job.progress), draft)

    return request.done(go=url("work", request.jobs.start("edit", record.alias, work, request.form).id))


def _filled(request: PageRequest, record: SourceRecord) -> Filled:
    runtime, project = request.broker.runtime, request.context_of(record).project
    access = follow(record, project, runtime.home)[0].access if request.broker.guard.is_granted(record) else None
    return Filled(shown_settings(record, runtime.secrets.redact), access, record.access.sandbox)


def _stamp(record: SourceRecord, filled: Filled) -> str:
    return digest([record.identity, record.version, record.project, filled])


def _digest(draft: Draft) -> str:
    """The identity stands for the values that the difference masks."""
    return digest([TIME_IN_A_NAME.sub("", dumps(draft.difference)), draft.new.identity])


def _change(form: Form, now: Filled) -> Change:
    was = _sent_back(form)
    settings = changed_settings(form, was.settings)
    for name, value in settings.items():
        if MASK in dumps(value) and MASK in dumps(was.settings.get(name)):
            message = f"{name} has a hidden part, {MASK}, so it cannot be changed in part."
            raise SutlerError(Code.BAD_SETTINGS, message, "Type its whole value, or leave it as it was.")
    sandbox = bool(form.get("sandbox"))
    change = Change(
        settings={name: value for name, value in settings.items() if value is not None or name in now.settings},
        sandbox=sandbox if sandbox != was.sandbox else None,
    )
    if not sandbox:  # the fields below are hidden
        return change
    data = tuple(filter(None, map(str.strip, form.get("data", "").splitlines())))
    return replace(change, access=_access_change(form, was, now), data=data)


def _sent_back(form: Form) -> Filled:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(form.get("filled", ""), type=Filled)
    raise SutlerError(Code.BAD_ARGUMENTS, "The form is incomplete.", "Reload the page.")


def _access_change(form: Form, was: Filled, now: Filled) -> AccessChange:
    """Lines that were added or taken out. A source with no grant gets only what the owner has typed."""
    typed, before, has = read_access(form) or {}, was.access or NO_ACCESS, now.access or NO_ACCESS
    hosts = typed.get("network", [])
    afresh = [NONE] * (now.sandbox and not now.access)
    read = [one for one in typed.get("read", ()) if one not in before.read]
    write = [one for one in typed.get("write", ()) if one not in before.write]
    network = [one for one in hosts if one not in before.network]
    if network and "*" in hosts and "*" in has.network:  # or else a host that is named takes its place
        network.append("*")
    gone = {*before.folders, *before.network} - {one for some in typed.values() for one in some}
    return AccessChange(
        read=(*afresh, *read),
        write=(*afresh, *write),
        network=(*([NONE] if form.get("offline") else afresh), *network),
        revoke=tuple(sorted(gone & {*has.folders, *has.network})),
    )
