"""What became of a request: the answer, the grants and rules that it left, and whether it can still be changed."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from sutler.core.context import Door
from sutler.guard.requests import LIFE_SECONDS, ApprovalRequest
from sutler.guard.rules import Rule


class Outcome(msgspec.Struct, frozen=True):
    """As it stands now, which may be long after the answer."""

    verdict: Literal["waiting", "approved", "denied", "covered", "expired"]
    text: str  # in whole sentences
    rules: tuple[Rule, ...] = ()  # in force, and made by this answer or covering it. Revoking them undoes it
    can_change: bool = False


def outcome_of(request: ApprovalRequest, in_force: Sequence[Rule]) -> Outcome:
    """`in_force` is from `Rules.all`."""
    if request.state == "pending":
        return Outcome("waiting", "It waits for you.")
    if request.consent == "deny":
        if request.state == "denied":
            return Outcome("denied", "Denied. The agent is told so if it tries again.", can_change=True)
        return Outcome("denied", "Denied. A later answer has replaced this one.")
    named = request.covered_by or (request.rule.id if request.rule else "")
    rules = tuple(rule for rule in in_force if rule.id == named or rule.reference == request.reference)
    if request.covered_by:
        then = "The agent can now repeat the call." if rules else "That rule has ended since."
        return Outcome("covered", f"Closed, because a new rule allowed it. {then}", rules)
    if request.consent is None:
        return Outcome("expired", "It expired with no answer, so nothing was done.")
    ended = " The rule that it made has ended." if request.rule and not any(rule.calls for rule in rules) else ""
    return Outcome("approved", _approval(request, bool(rules)) + ended, rules, request.state == "approved")


def _approval(request: ApprovalRequest, has_rules: bool) -> str:
    action = request.action
    if action.held:
        return "Trusted. It can be called again, unless you switch the tool off or remove its source."
    if request.state == "expired":
        return "Approved, but the approval ended before it was used."
    if request.state == "spent":
        return "Approved, and the approval was used."
    if request.state == "settled" and not has_rules:
        return "Approved." if request.rule else "Approved. The grant that it made has ended, or another one holds."
    if request.door == Door.CONSOLE:
        return "Approved."
    if request.state == "settled":
        return "Approved. The agent can now repeat the call."
    grant = " That makes a grant, which you can revoke." if action.grant or action.parts else ""
    return f"Approved. The agent can now repeat the call, within {LIFE_SECONDS // 60} minutes.{grant}"
