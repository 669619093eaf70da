"""The approvals page, its answers and their history. An answer holds only for what was displayed."""

from collections.abc import Iterable

from starlette.responses import JSONResponse, Response

from sutler.console.inbox import waiting_cards
from sutler.console.rendering import url
from sutler.console.request import PageRequest
from sutler.console.request_card import GroupCard, RequestCard, grouped
from sutler.core.context import Consent
from sutler.core.errors import Code, SutlerError
from sutler.core.text import counted
from sutler.guard.approvals import check_open
from sutler.guard.description import asker_of, gist_of
from sutler.guard.outcomes import Outcome, outcome_of
from sutler.guard.requests import LIFE_SECONDS, ApprovalRequest

HISTORY_ROWS = 50


async def page(request: PageRequest) -> Response:
    cards = waiting_cards(request.broker, request.context)
    requests = [card for card in cards if isinstance(card, RequestCard)]
    return request.page("approvals.html", cards=[*grouped(requests), *(card for card in cards if card not in requests)])


async def waiting(request: PageRequest) -> Response:
    """What every open page asks for each second."""
    return JSONResponse([card.key for card in waiting_cards(request.broker, request.context)])


async def card(request: PageRequest) -> Response:
    cards = [card for card in waiting_cards(request.broker, request.context) if card.key == request.path("key")]
    return request.part("parts/cards.html", cards=cards)


async def group(request: PageRequest) -> Response:
    members = [card for card in _pending(request) if card.group == request.path("group")]
    return request.part("parts/cards.html", cards=grouped(members))


async def one(request: PageRequest) -> Response:
    approval = request.broker.guard.request(request.path("reference"))
    card = RequestCard(request.broker, approval, full=True)
    return request.page("request.html", card=card, outcome=_outcome(request, approval))


async def outcome(request: PageRequest) -> Response:
    approval = request.broker.guard.request(request.path("reference"))
    return request.part("parts/outcome.html", asked=approval, outcome=_outcome(request, approval))


async def history(request: PageRequest) -> Response:
    guard, given = request.broker.guard, request.query("skip")
    skip = int(given) if given.isdecimal() and len(given) < 10 else 0
    closed, rules = guard.closed(skip, HISTORY_ROWS + 1), guard.rules.all()
    rows = [
        (one, outcome_of(one, rules), asker_of(one), gist_of(guard.redacted(one.action)), one.expires - LIFE_SECONDS)
        for one in closed[:HISTORY_ROWS]
    ]
    return request.page("history.html", rows=rows, skip=skip, older=len(closed) > len(rows) and skip + len(rows))


async def answer(request: PageRequest) -> Response:
    card = RequestCard(request.broker, request.broker.guard.request(request.path("reference")))
    check_open(card.request)
    request.check_shown(card.stamp)
    consent = _consent(request, card.shown.choices)
    approval = await request.write(request.broker.answer, card.request.reference, consent)
    return request.done(_outcome(request, approval).text, resumes=consent != "deny")


async def answer_group(request: PageRequest) -> Response:
    """The form has a stamp under the reference of each request that it showed. No other is answered."""
    cards = [card for card in _pending(request) if card.group == request.path("group") and request.field(card.key)]
    if not cards or any(request.field(card.key) != card.stamp for card in cards):
        raise SutlerError(Code.STALE, "These have changed since they were shown, so nothing was done.", "Reload.")
    consent = _consent(request, GroupCard(cards).choices)
    count = await request.write(request.broker.guard.answer_together, [card.key for card in cards], consent)
    return request.done(f"{'Denied' if consent == 'deny' else 'Approved'} {counted(count, 'request')}.")


async def review(request: PageRequest) -> Response:
    """For held tools, when the owner does not wait for the agent to call one."""
    record = request.broker.catalog.get(request.path("alias"), request.context).record
    if approval := await request.write(request.broker.guard.request_held, record, request.context):
        return request.done(go=url("requests", approval.reference))
    await request.write(request.broker.release_holds)
    return request.done(f"Nothing of {record.alias} is held back now.")


def _pending(request: PageRequest) -> list[RequestCard]:
    return [RequestCard(request.broker, approval) for approval in request.broker.guard.pending()]


def _outcome(request: PageRequest, approval: ApprovalRequest) -> Outcome:
    return outcome_of(approval, request.broker.guard.rules.all())


def _consent(request: PageRequest, choices: Iterable[Consent]) -> Consent:
    offered: list[Consent] = [*choices, "deny"]
    if not (consent := next((word for word in offered if word == request.field("consent")), None)):
        raise SutlerError(Code.BAD_ARGUMENTS, "That is not an answer to this request.", f"Give one of {offered}.")
    return consent
