"""The console's forms that give a source a secret or a login. Sending one is also consent to the source shown."""

import asyncio

from starlette.responses import Response

from sutler.broker.operations.secrets import KEPT, forget_secret, give_secret, is_name, take_consent
from sutler.console.background_jobs import BackgroundJob
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.secret_card import SecretCard
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import SourceRecord
from sutler.secrets.redaction import SHORTEST


async def set_secret(request: PageRequest) -> Response:
    """The value is taken as typed: a reference such as `cmd:` would let a page run a command outside the sandbox."""
    record, name, value = _receiver(request), request.field("name"), request.field("value")
    if not is_name(name):
        raise SutlerError(Code.BAD_NAME, "That cannot name a secret.", "Give its name alone, such as API_KEY.")
    place = await give_secret(request.broker, record, name, value, always=bool(request.field("always")), literal=True)
    short = " A value this short cannot be redacted." if len(value) < SHORTEST else ""
    return request.done(f"{name} is stored {KEPT[place]}.{short}")


async def remove_secret(request: PageRequest) -> Response:
    record, name = _receiver(request), request.field("name")
    places = {binding.name: binding.place for binding in request.broker.runtime.secrets.bindings(record.identity)}
    if name not in places:
        raise not_found("secret", name, places, "Reload the page.")
    if places[name] == "config":
        raise SutlerError(Code.CONFIGURED, "That comes from config.toml.", "Delete its [[secrets]] entry there.")
    await request.write(forget_secret, request.broker, record.identity, record.alias, name)
    return request.done(f"Removed it from {record.alias}.")


async def log_in(request: PageRequest) -> Response:
    broker, record, always = request.broker, _receiver(request), bool(request.field("always"))
    resume = request.field("resume")

    async def work(job: BackgroundJob) -> Json:
        job.progress(0, None, "finding where to log in")
        await asyncio.to_thread(_load_oauth)
        from sutler.connectors.mcp.oauth import flow
        from sutler.connectors.mcp.oauth.loopback import Loopback
        from sutler.discovery.catalog.starters import login_habits

        async def show(link: str) -> None:
            if not link.startswith(("https://", "http://")):
                raise SutlerError(Code.LOGIN_FAILED, "Its login page is not a web address.", "Tell its operator.")
            job.progress(0, None, "waiting for you")
            job.link, job.offer = link, loopback.offer

        choices = flow.Choices(habits=await asyncio.to_thread(login_habits, record.destination))
        async with Loopback(await flow.usual_redirect(broker.runtime, record)) as loopback:
            login = await flow.log_in(broker.runtime, record, loopback.redirect_uri, show, loopback.expect, choices)
        await take_consent(broker, record, always=always)
        return {"status": "ok", "alias": record.alias, "issuer": login.issuer, "resume": resume}

    job = request.jobs.start("login", record.alias, work, {"shown": request.field("shown"), "always": str(always)})
    return request.done(go=url("work", job.id), resumes=False)


def _load_oauth() -> None:
    """It imports the SDK, which would hold up the event loop for a second."""
    from sutler.connectors.mcp.oauth import flow  # noqa: F401


def _receiver(request: PageRequest) -> SourceRecord:
    broker, alias = request.broker, request.path("alias")
    if request.field("connected"):
        record = broker.catalog.get(alias, request.context).record
    elif waiting := broker.guard.waiting_add(alias):
        record = waiting
    else:
        raise not_found("waiting add", alias, (), "It has finished or expired. Reload the page.")
    request.check_shown(SecretCard(broker, record).stamp)
    return record
