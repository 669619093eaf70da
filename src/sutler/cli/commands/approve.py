"""`sutler approve`: the owner reads a request, or all that waits, and answers."""

from typing import Annotated

import typer

from sutler.cli.commands.approvals import find_request, inbox
from sutler.cli.options import moment_option
from sutler.cli.output import say
from sutler.cli.running import FAILED, Run, opened, require_terminal
from sutler.core.context import Consent


async def approve(
    reference: Annotated[
        str | None, typer.Argument(help="The request's reference, or the alias of a source with held tools.")
    ] = None,
    always: Annotated[bool, typer.Option("--always", help="Also make a rule, for this project.")] = False,
    host: Annotated[bool, typer.Option("--host", help="Also make a rule, until the host disconnects.")] = False,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Make a rule that ends: 2h, 7d or a date.")] = None,
    pattern: Annotated[str | None, typer.Option(help="Make a rule for these calls, such as 'git_*'.")] = None,
    everywhere: Annotated[bool, typer.Option("--everywhere", help="Make a rule for every project.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not cut long arguments.")] = False,
) -> None:
    """Show a request, and allow it if you answer y. With no reference, go through all that waits."""
    from sutler.cli import answering
    from sutler.console.request_card import RequestCard
    from sutler.guard.approvals import check_open, grant_beside, rule_for
    from sutler.guard.prompts import extent, terms, text_of

    if always and host:
        raise typer.BadParameter("choose --always or --host, not both")
    end = moment_option(until, "--until")
    chosen: Consent | None = "host" if host else "always" if always or end or pattern or everywhere else None
    if chosen and reference is None:
        raise typer.BadParameter("a rule is made from one request: give its reference, from `sutler approvals`")
    require_terminal("approve")
    async with opened() as run:
        if reference is None:
            await _go_through_all(run, full)
            return
        card = RequestCard(run.broker, request := find_request(run, reference))
        check_open(request)
        rule = chosen and rule_for(request, chosen, end, everywhere, pattern)
        say(text_of(answering.described(card), full=full, offer={} if rule else None))
        offered = answering.consents(card.shown.choices)
        if chosen and rule:
            say(f"This also makes a rule: {terms(rule)}; {extent(rule)}.")
            if grant := grant_beside(request.action, rule):
                say(f"Its grant ({terms(grant)}) lasts until you revoke it.")
            offered = {"yes": chosen, "no": "deny"}
        if not (word := answering.ask("Allow?", list(offered))):
            say("Not answered. The request still waits." if request.state == "pending" else "Your answer stands.")
            raise typer.Exit(FAILED)
        answering.check_unchanged(run, [card])
        answered = run.broker.answer(card.key, offered[word], until=end, everywhere=everywhere, pattern=pattern)
        answering.show_outcome(run, [answered])
    if answered.state == "denied":
        raise typer.Exit(FAILED)


async def _go_through_all(run: Run, full: bool) -> None:
    from sutler.cli.walk import Walk

    if not any(inbox(run).values()):
        say("Nothing waits for you.")
        return
    await Walk(run, full=full).through_all()
    left = sum(map(len, inbox(run).values()))
    say(f"\nStill waiting: {left}. `sutler approvals` lists them." if left else "\nNothing else waits for you.")
