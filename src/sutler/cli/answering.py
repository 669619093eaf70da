"""Showing requests at the terminal, taking the owner's answer, and saying what came of it."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sutler.cli.output import answer_to, say
from sutler.cli.running import Run, interruptible, rule_line
from sutler.console.request_card import GroupCard, RequestCard
from sutler.core.context import Consent, word_for
from sutler.core.errors import Code, SutlerError
from sutler.guard.description import Description
from sutler.guard.outcomes import outcome_of
from sutler.guard.prompts import text_of
from sutler.guard.requests import ApprovalRequest

SKIP, QUIT = "skip", "quit"


def described(card: RequestCard) -> Description:
    """With all that the console's card has, such as how a written tool's code has changed."""
    return replace(card.shown, details=tuple(block for block in card.details if block is not card.shown.replaced))


def show_group(group: GroupCard, *, full: bool) -> None:
    """What they have in common is shown with the first alone."""
    common = {fact.title for fact in group.facts}
    for card in group.members:
        shown = described(card)
        if card is not group.first:
            facts = {label: value for label, value in shown.facts.items() if label not in common}
            reasons = tuple(reason for reason in shown.reasons if reason not in group.reasons)
            shown = replace(shown, summary=None, facts=facts, reasons=reasons)
        say(text_of(shown, full=full, offer={}))


def ask(question: str, words: Sequence[str], *, after_answer: bool = False) -> str | None:
    """One of the words; None for an empty line, so that a stray Enter decides nothing.

    A first letter is enough. Beside "skip", `s` is not taken, since elsewhere it allows a whole source.
    """
    short = {word: word if SKIP in words and word.startswith("s") else word[0] for word in words}
    while True:
        with interruptible():
            typed = answer_to(f"\n{question} [{'/'.join(short.values())}] ", after_answer=after_answer)
        if not typed:
            return QUIT if typed is None and QUIT in words else None
        if word := next((word for word in words if typed in (word, short[word])), None):
            return word
        say(f"Type one of: {', '.join(words)}.")
        after_answer = False


def consents(offered: Iterable[Consent]) -> dict[str, Consent]:
    """By the word that gives each."""
    return {word_for(consent): consent for consent in offered} | {"no": "deny"}


def check_unchanged(run: Run, cards: Iterable[RequestCard]) -> None:
    """While the owner read, a request may have been answered elsewhere, or the file that it replaces changed."""
    from sutler.guard.approvals import check_open

    for card in cards:
        now = RequestCard(run.broker, run.broker.guard.request(card.key))
        check_open(now.request)
        if now.stamp != card.stamp:
            message = f"The request {card.key} has changed since it was shown, so nothing was done."
            raise SutlerError(Code.STALE, message, f"`sutler approve {card.key}` shows it again.")


def show_outcome(run: Run, answered: Sequence[ApprovalRequest]) -> None:
    """Of one request, or of several that had one answer."""
    in_force, first = run.broker.guard.rules.all(), answered[0]
    outcomes = [outcome_of(request, in_force) for request in answered]
    say(f"All {len(answered)}: {outcomes[0].text}" if answered[1:] else outcomes[0].text)
    for rule in {rule.id: rule for outcome in outcomes for rule in outcome.rules}.values():
        say(rule_line(rule))
    if open_ones := [one.reference for one, outcome in zip(answered, outcomes, strict=True) if outcome.can_change]:
        verb = "approve" if first.state == "denied" else "deny"
        several = f"`sutler {verb} REFERENCE` changes your answer to one of {', '.join(open_ones)}."
        say(several if open_ones[1:] else f"`sutler {verb} {open_ones[0]}` changes your answer.")
    stored = run.broker.catalog.sources.get(first.action.alias)
    if first.action.held and first.state != "denied" and stored and stored.held:
        say(f"More are held: run `sutler approve {first.action.alias}`.")
