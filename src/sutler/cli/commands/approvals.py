"""`sutler approvals`, `approve` and `deny`: the requests that wait for the owner, and the answers."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.commands.secrets import refuse_if_waiting
from sutler.cli.options import moment_option
from sutler.cli.output import AsJson, say, table
from sutler.cli.running import FAILED, Run, interruptible, opened, require_terminal
from sutler.core.context import Consent, word_for
from sutler.core.data import Json
from sutler.core.text import summary

if TYPE_CHECKING:
    from sutler.guard.requests import ApprovalRequest

Reference = Annotated[str, typer.Argument(help="The request's reference, or the alias of a source with held tools.")]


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


async def approve(
    reference: Reference,
    always: Annotated[bool, typer.Option("--always", help="Also make a rule, for this project.")] = False,
    host: Annotated[bool, typer.Option("--host", help="Also make a rule, until the host disconnects.")] = False,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Make a rule that ends: 2h, 7d or a date.")] = None,
    pattern: Annotated[str | None, typer.Option(help="Make a rule for these calls, such as 'git_*'.")] = None,
    everywhere: Annotated[bool, typer.Option("--everywhere", help="Make a rule for every project.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long arguments.")] = False,
) -> None:
    """Show a request, and allow it if you answer y."""
    from sutler.guard.approvals import check_open, grant_beside, rule_for
    from sutler.guard.prompts import choices, extent, prompt, terms

    if always and host:
        raise typer.BadParameter("choose --always or --host, not both")
    end = moment_option(until, "--until")
    chosen: Consent | None = "host" if host else "always" if always or end or pattern or everywhere else None
    require_terminal("approve")
    async with opened() as run:
        request = _find(run, reference)
        check_open(request)
        if rule := chosen and rule_for(request, chosen, end, everywhere, pattern):
            say(prompt(request, full=full, offer={}))
            say(f"This also makes a rule: {terms(rule)}; {extent(rule)}.")
            if grant := grant_beside(request.action, rule):
                say(f"Its grant ({terms(grant)}) lasts until you revoke it.")
            consent = _ask(["once"])
            consent = chosen if consent == "once" else consent
        else:
            say(prompt(request, full=full))
            consent = _ask(list(choices(request)))
        if consent is None:
            say("Not answered. The request still waits.")
            raise typer.Exit(FAILED)
        answered = run.broker.answer(request.reference, consent, until=end, everywhere=everywhere, pattern=pattern)
        _report(run, answered)
    if answered.state == "denied":
        raise typer.Exit(FAILED)


async def deny(
    reference: Annotated[str, typer.Argument(help="The request's reference, or the alias of the source that asks.")],
    as_json: AsJson = False,
) -> None:
    """Refuse a request or a key, or withdraw an approval that has not been used."""
    async with opened(as_json) as run:
        if refuse_if_waiting(run, reference):
            return
        request = run.broker.answer(_find(run, reference).reference, "deny")
        run.answer(_summary(request, run.runtime.clock()), lambda denied: say(f"Denied: {denied['action']}."))


def _find(run: Run, reference: str) -> "ApprovalRequest":
    stored = run.broker.catalog.find(reference, run.context)
    return (stored and run.broker.guard.request_held(stored.record, run.context)) or run.broker.guard.request(reference)


def _ask(offered: list[Consent]) -> Consent | None:
    """None for an empty line, so that a stray Enter decides nothing."""
    words: dict[str, Consent] = {word_for(consent): consent for consent in offered} | {"no": "deny"}
    while True:
        print(f"\nAllow? [{'/'.join(word[0] for word in words)}] ", end="", flush=True)
        with interruptible():
            typed = sys.stdin.readline().strip().lower()
        if not typed:
            return None
        if word := next((word for word in words if typed in (word, word[0])), None):
            return words[word]
        say(f"Type one of: {', '.join(words)}.")


def _report(run: Run, request: "ApprovalRequest") -> None:
    from sutler.guard.prompts import extent, terms

    if request.state == "denied":
        say("Denied. The agent is told so if it tries again.")
    elif request.action.held:
        stored = run.broker.catalog.sources.get(request.action.alias)
        more = f" More are held: run `sutler approve {request.action.alias}`." if stored and stored.held else ""
        say(f"Approved. They can be called again.{more}")
    else:
        limit = ", within 10 minutes" if request.state == "approved" else ""
        say(f"Approved. The agent can now repeat the call{limit}.")
    if rule := request.rule:
        say(f"Rule {rule.id}: {terms(rule)}; {extent(rule)}. `sutler rule revoke {rule.id}` ends it.")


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
        say("`sutler approve REFERENCE` shows one in full; `sutler deny REFERENCE` refuses it.")
    for item in inbox["secrets"]:
        say(f"{item['alias']} ({summary(item['origin'], 100)}) waits for: {summary(item['run'], 200)}")
    if inbox["secrets"]:
        say("`sutler deny ALIAS` refuses a key or a login.")
    for item in inbox["held"]:
        names = summary(", ".join(item["capabilities"]), 100)
        say(f"{item['alias']} has tools held back ({names}): sutler approve {item['alias']}")
    if not (requests or inbox["secrets"] or inbox["held"]):
        say("Nothing waits for you.")
