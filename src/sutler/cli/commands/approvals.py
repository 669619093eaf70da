"""`sutler approvals` and `deny`: listing what waits for the owner, and refusing it."""

from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.commands.secrets import refuse_if_waiting
from sutler.cli.output import AsJson, say, table
from sutler.cli.running import Run, opened
from sutler.core.data import Json
from sutler.core.text import summary

if TYPE_CHECKING:
    from sutler.guard.requests import ApprovalRequest


async def approvals(as_json: AsJson = False) -> None:
    """List what waits for you: requests, adds that lack a secret, and held tools."""
    async with opened(as_json) as run:
        run.answer(inbox(run), _show_inbox)


def inbox(run: Run) -> Json:
    """All that waits for the owner."""
    from sutler.guard.waiting import command_for
    from sutler.secrets.private_values import public_origin

    guard = run.broker.guard
    secrets = [
        {
            "alias": record.alias,
            "origin": public_origin(record),
            "needs": "a login" if item.kind == "login" else item.name,
            "run": command_for(record.alias, item),
        }
        for record in guard.waiting.all()
        for item in guard.missing(record)
    ]
    holding = [stored for stored in run.broker.catalog.visible(run.context) if stored.held]
    held = [{"alias": stored.record.alias, "capabilities": list(stored.held)} for stored in holding]
    requests = [_summary(request, run.runtime.clock()) for request in guard.pending()]
    return {"requests": requests, "secrets": secrets, "held": held}


async def deny(
    reference: Annotated[str, typer.Argument(help="The request's reference, or the alias of the source that asks.")],
    as_json: AsJson = False,
) -> None:
    """Refuse a request or a key, or withdraw an approval that has not been used."""
    async with opened(as_json) as run:
        if refuse_if_waiting(run, reference):
            return
        request = run.broker.answer(find_request(run, reference).reference, "deny")
        run.answer(_summary(request, run.runtime.clock()), lambda denied: say(f"Denied: {denied['action']}."))


def find_request(run: Run, reference: str) -> "ApprovalRequest":
    stored = run.broker.catalog.find(reference, run.context)
    return (stored and run.broker.guard.request_held(stored.record, run.context)) or run.broker.guard.request(reference)


def _summary(request: "ApprovalRequest", now: float) -> Json:
    from sutler.guard.prompts import headline

    action = request.action
    return {
        "reference": request.reference,
        "state": request.state,
        "action": headline(action),
        "kind": action.kind,
        "name": action.name,
        "origin": action.origin,
        "destination": action.destination,
        "access": action.access.shown(),
        "arguments": action.arguments,
        "reasons": list(action.reasons),
        "project": request.project,
        "host": request.host,
        "seconds_left": round(request.expires - now),
    }


def _show_inbox(inbox: Json) -> None:
    if requests := inbox["requests"]:
        rows = [
            (item["reference"], summary(item["action"], 100), item["project"], f"{-(-item['seconds_left'] // 60)} min")
            for item in requests
        ]
        table(("Reference", "Action", "Project", "Expires in"), rows)
        say("`sutler approve` goes through them. With a reference, it shows only that one.")
        say("`sutler deny REFERENCE` refuses one.")
    for item in inbox["secrets"]:
        say(f"{item['alias']} ({summary(item['origin'], 100)}) waits for: {summary(item['run'], 200)}")
    if inbox["secrets"]:
        say("`sutler deny ALIAS` refuses a key or a login.")
    for item in inbox["held"]:
        names = summary(", ".join(item["capabilities"]), 100)
        say(f"{item['alias']} has tools held back ({names}): sutler approve {item['alias']}")
    if not (requests or inbox["secrets"] or inbox["held"]):
        say("Nothing waits for you.")
