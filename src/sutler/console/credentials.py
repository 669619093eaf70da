"""The console's forms that give a source a secret or a login. Sending one is also consent to the source shown."""

import asyncio

from starlette.responses import Response

from sutler.broker.operations.secrets import KEPT, forget_secret, give_secret, is_name, refuse_secrets, take_consent
from sutler.console.background_jobs import BackgroundJob
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.secret_card import SecretCard
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import SourceRecord
from sutler.guard.waiting import names_of
from sutler.secrets.redaction import SHORTEST


async def page(request: PageRequest) -> Response:
    """For replacing the keys of a connected source, or of an add that waits."""
    connected = bool(request.query("connected"))
    records = _named(request, connected)
    record = next((one for one in records if one.identity == request.query("source")), records[0])
    card = SecretCard(request.broker, record, connected, replacing=True)
    return request.page("keys.html", card=card)


async def set_secret(request: PageRequest) -> Response:
    """A value is taken as typed: a reference such as `cmd:` would let a page run a command outside the sandbox."""
    broker, record, values = request.broker, _receiver(request), _entered(request)
    for name, value in values.items():
        place = await give_secret(broker, record, name, value, always=bool(request.field("always")), literal=True)
    said = [f"{' and '.join(values)} {'is' if len(values) == 1 else 'are'} stored {KEPT[place]}."]
    if min(map(len, values.values())) < SHORTEST:
        said.append("A value this short cannot be redacted.")
    if lacking := broker.guard.missing(record):
        said.append(f"It also needs {names_of(lacking)}.")
    elif not (request.field("connected") or request.field("resume")):
        said.append("Tell the agent to try again. You can replace a key under Access.")
    return request.done(" ".join(said))


def _entered(request: PageRequest) -> dict[str, str]:
    """The fields are `name` and `value`, then `name2` and `value2`, and so on. An empty value changes nothing."""
    numbers = [field.removeprefix("name") for field in request.form if field.startswith("name")]
    entered = {request.field(f"name{number}"): request.field(f"value{number}") for number in numbers}
    if not all(map(is_name, entered)):
        raise SutlerError(Code.BAD_NAME, "That cannot name a secret.", "Give its name alone, such as API_KEY.")
    if not any(entered.values()) or any("\0" in value for value in entered.values()):
        raise SutlerError(Code.BAD_SECRET, "No value was given as text, so nothing was stored.", "Enter it again.")
    return {name: value for name, value in entered.items() if value}


async def refuse(request: PageRequest) -> Response:
    await request.write(refuse_secrets, request.broker, _receiver(request))
    return request.done("Refused. The agent is told so if it tries again. You can take this back under Access.")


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
        from sutler.console.login_options import read_choices
        from sutler.discovery.catalog.starters import login_habits

        async def show(link: str) -> None:
            if not link.startswith(("https://", "http://")):
                raise SutlerError(Code.LOGIN_FAILED, "Its login page is not a web address.", "Tell its operator.")
            job.progress(0, None, "waiting for you")
            job.link, job.offer = link, loopback.offer

        choices = read_choices(request, await asyncio.to_thread(login_habits, record.destination))
        async with Loopback(choices.redirect_uri or await flow.usual_redirect(broker.runtime, record)) as loopback:
            login = await flow.log_in(broker.runtime, record, loopback.redirect_uri, show, loopback.expect, choices)
        await take_consent(broker, record, always=always)
        return {"status": "ok", "alias": record.alias, "issuer": login.issuer, "resume": resume}

    form = request.form | ({"client_secret": "given"} if request.field("client_secret") else {})  # it is shown again
    job = request.jobs.start("login", record.alias, work, form)
    return request.done(go=url("work", job.id), resumes=False)


def _load_oauth() -> None:
    """It imports the SDK, which would hold up the event loop for a second."""
    from sutler.connectors.mcp.oauth import flow  # noqa: F401


def _receiver(request: PageRequest) -> SourceRecord:
    cards = [SecretCard(request.broker, record) for record in _named(request, bool(request.field("connected")))]
    card = next((card for card in cards if card.stamp == request.field("shown")), cards[0])
    request.check_shown(card.stamp)
    return card.record


def _named(request: PageRequest, connected: bool) -> list[SourceRecord]:
    """Besides the add that waits, others may have been refused under its alias."""
    broker, alias = request.broker, request.path("alias")
    if connected:
        return [broker.catalog.get(alias, request.context).record]
    if records := [one for one in (*broker.guard.waiting.all(), *broker.guard.waiting.denied()) if one.alias == alias]:
        return records
    raise not_found("waiting add", alias, (), "It has finished or expired. Reload the page.")
