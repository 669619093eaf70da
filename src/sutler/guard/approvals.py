"""Asks the owner and takes the answer. Consent comes only through `answer`, or a host's or terminal's dialog."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sutler.core.context import Consent, Context, Door
from sutler.core.data import Json
from sutler.core.errors import Code, NeedsApproval, SutlerError
from sutler.core.source import builtin_record
from sutler.guard import denials
from sutler.guard.notifications import tell_owner
from sutler.guard.pins import Pins
from sutler.guard.prompts import choices, description_of, headline, question
from sutler.guard.requests import DENIED_BEFORE, LIFE_SECONDS, Action, ApprovalRequest, Requests, key_of
from sutler.guard.rules import Rule, Rules, unmet
from sutler.guard.sessions import is_session
from sutler.runtime import Runtime

if TYPE_CHECKING:
    from sutler.guard.description import Description

CLOSED: dict[str, str] = {  # the states in which a request takes no answer, each also an error code
    Code.EXPIRED: "has expired",
    Code.SPENT: "was approved, and that approval has been used",
    Code.SETTLED: "was approved already",
}
UNANSWERED = "The owner was prompted, but no choice came back, so this is neither approved nor denied."


class Approvals:
    """Turns an action that needs the owner into a request, and their answer into an approval, a rule or a denial."""

    def __init__(self, runtime: Runtime, rules: Rules, pins: Pins) -> None:
        self.requests = Requests(runtime)
        self._runtime = runtime
        self._rules = rules
        self._pins = pins
        rules.on_added = self._close_covered

    def describe(self, request: ApprovalRequest) -> "Description":
        """For the console and the owner's terminal only, since it may quote a file that the agent cannot read."""
        from sutler.guard.replaced_file import replaced_file

        replaced = None if request.state in CLOSED else replaced_file(request, self._runtime)
        described = description_of(replace(request, action=self.requests.redacted(request.action)))
        return replace(described, replaced=replaced)

    def denials_of(self, action: Action, context: Context, schema: Json | None = None) -> list[ApprovalRequest]:
        """The owner's denials that stand against this action. `schema` is that of a call's arguments."""
        return [request for request in self._answers_to(action, context, schema or {}) if request.state == "denied"]

    def spend_unneeded(self, action: Action, context: Context, schema: Json | None = None) -> None:
        """The action goes ahead, perhaps under a rule. Any approval of it that is left would allow a second run."""
        for request in self._answers_to(action, context, schema or {}):
            asked = request.action
            own = (request.tenant, asked.identity) == (context.tenant, action.identity)
            # An add is authorised again as it grows, and the approval may be for one of its later steps.
            reached = asked.kind != "add" or set(asked.reasons) <= {*action.reasons, DENIED_BEFORE}
            if own and reached and request.state == "approved" and self.requests.spend(request.reference):
                self.requests.audit("spend", request, door=context.door)

    def spend_for_host(self, reference: str) -> None:
        """The rule that this answer made is being used, so a call's answer now gives its grant too."""
        with self._runtime.store.transaction():
            if self.requests.spend(reference) and (request := self.requests.get(reference)).action.kind == "call":
                self._fulfil(request)

    async def obtain(self, action: Action, context: Context, denied: Sequence[ApprovalRequest] = ()) -> None:
        """Returns only once an approval of exactly this action has been spent. `denied` is from `denials_of`."""
        if denied:
            self._refuse_repetition(action, context, denied)
            overrides = tuple(request.reference for request in denied)
            action = replace(action, reasons=(*action.reasons, DENIED_BEFORE), overrides=overrides)
        if context.unattended:
            next = "The owner can allow it in advance with `sutler rule add`, or in config.toml."
            raise SutlerError(Code.NEEDS_OWNER, f"{_summary(action)} Nobody can be asked here.", next)
        key, began = key_of(action, context), self._runtime.clock()
        self._rules.sessions.hold(context.host)
        if (request := await self._runtime.store.write(self._take, key, action, context)) is None:
            return
        summary = _summary(action)
        if context.confirm and (request.state == "pending" or context.door == Door.CLI):
            consent, shown = None, self.describe(request) if context.is_command else description_of(request)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(request.expires - self._runtime.clock()):
                    consent = await context.confirm(question(shown, context.is_command))
            request = await self._runtime.store.write(self._take_answer, request, consent, key, action, context)
            if request is None:
                return
            summary += f" {UNANSWERED}" if consent is None else ""
        if request.state == "denied":
            raise denials.refusal(request)
        if request.created >= began:
            tell_owner(self._runtime, context, action.alias, "your approval")
        raise NeedsApproval(request.reference, summary)

    def answer(
        self,
        reference: str,
        consent: Consent,
        until: float | None = None,
        everywhere: bool = False,
        pattern: str | None = None,
    ) -> ApprovalRequest:
        """An approval that is not used yet can still be denied, and a denial taken back."""
        now = self._runtime.clock()
        if until is not None and until <= now:
            raise SutlerError(Code.BAD_TIME, "That time has passed.", "Give a time in the future.")
        with self._runtime.store.transaction():
            request = self.requests.get(reference)
            check_open(request)
            rule = rule_for(request, consent, until, everywhere, pattern)
            if request.rule and request.rule.id in [known.id for known in self._rules.of(request.action.identity)]:
                self._rules.revoke(request.rule.id)
            request = replace(request, consent=consent, expires=now + LIFE_SECONDS, rule=rule and self._rules.add(rule))
            if consent == "deny":
                request = replace(request, state="denied")
            elif _is_standing(request.action, consent, rule):
                self._fulfil(request)
                request = replace(request, state="settled")
            else:
                request = replace(request, state="approved")
            self.requests.save(request)
            self._close_denials(request)
        self.requests.audit("deny" if consent == "deny" else "approve", request, status=consent)
        return request

    def revoke(self, rule_id: str) -> Rule:
        """An unused approval ends with its rule. It would allow one more call, and give a restarted host the rule."""
        with self._runtime.store.transaction():
            rule = self._rules.get(rule_id)
            self._rules.revoke(rule.id)
            with contextlib.suppress(SutlerError):  # old requests are deleted
                if rule.reference and (request := self.requests.get(rule.reference)).state == "approved":
                    self.requests.save(replace(request, state="expired"))
        return rule

    def answer_together(self, references: Sequence[str], consent: Consent) -> int:
        """One answer to those of these calls that still wait, and their number. A rule from one may close the next."""
        with self._runtime.store.transaction():
            waiting = [reference for reference in references if self.requests.get(reference).state == "pending"]
            for reference in waiting:
                if self.requests.get(reference).state == "pending":
                    self.answer(reference, consent)
        return len(waiting)

    def lift_denials(self, add: Action, project: str) -> None:
        """The owner has consented to this add without a request, by giving it a secret."""
        for request in self.requests.answers(add):
            if request.state == "denied" and denials.is_about(request, add, project):
                self.requests.save(replace(request, state="expired"))

    def _close_covered(self, rule: Rule) -> None:
        """A request that the new rule allows waits no longer: repeating its call needs no answer."""
        for request in self.requests.pending():
            is_other = request.action.identity == rule.identity and request.reference != rule.reference
            if is_other and self._is_covered(request):
                expires = self._runtime.clock() + LIFE_SECONDS
                self.requests.save(replace(request, state="settled", covered_by=rule.id, expires=expires))
                self.requests.audit("approve", request, status="covered", rule=rule.id)

    def _is_covered(self, request: ApprovalRequest) -> bool:
        action, rules = request.action, self._rules.of(request.action.identity)
        if action.overrides or action.asks_each_time or not (action.of_source or action.of_call):
            return False
        project = Path(request.project) if request.project else None
        asker = Context(host=request.host, project=project, door=request.door, run=request.run, tenant=request.tenant)
        lacking = unmet(action.of_source, rules, None, asker) + unmet(action.of_call, rules, action.capability, asker)
        return not lacking

    def _close_denials(self, answered: ApprovalRequest) -> None:
        """The owner's newest answer about an action replaces their earlier denials of it."""
        for other in self.requests.answers(answered.action):
            is_earlier_denial = other.state == "denied" and other.reference != answered.reference
            if is_earlier_denial and denials.is_lifted_by(other, answered):
                self.requests.save(replace(other, state="expired"))

    def _answers_to(self, action: Action, context: Context, schema: Json) -> list[ApprovalRequest]:
        project = str(context.project or "")
        about = (request for request in self.requests.answers(action) if denials.is_about(request, action, project))
        return [request for request in about if denials.has_same_subject(request, action, schema, project)]

    def _refuse_repetition(self, action: Action, context: Context, denied: Sequence[ApprovalRequest]) -> None:
        """Whoever runs a command again at a terminal may have changed their mind; an agent must not nag."""
        if context.confirm and context.door == Door.CLI:
            return
        for request in denied:
            recent = request.expires > self._runtime.clock() and denials.is_repeated_by(request, action)
            if request.tenant == context.tenant and (recent or context.unattended):
                raise denials.refusal(request)

    def _take(self, key: str, action: Action, context: Context) -> ApprovalRequest | None:
        """Spend the approval if there is one; else the request that stands in its way."""
        with self._runtime.store.transaction():
            request = self.requests.open(key, action, context)
            if not self.requests.spend(request.reference):
                return request
            self._fulfil(request)
            is_restarted = is_session(context.host) and request.rule and request.rule.host != context.host
            if request.rule and request.consent == "host" and is_restarted:
                self._rules.add(replace(request.rule, host=context.host))
        self.requests.audit("spend", request, door=context.door)
        return None

    def _take_answer(
        self, shown: ApprovalRequest, consent: Consent | None, key: str, action: Action, context: Context
    ) -> ApprovalRequest | None:
        """While the dialog was open, the request may have been answered elsewhere, or spent by an identical call."""
        with self._runtime.store.transaction():
            now = self.requests.get(shown.reference)
            if consent is None and now.state == "settled" and not now.covered_by:
                return None
            if consent is None and now.covered_by and self._is_covered(now) and not self.denials_of(action, context):
                return None
            if consent and self.answer(self.requests.open(key, action, context).reference, consent).state == "settled":
                return None
            return self._take(key, action, context)

    def _fulfil(self, request: ApprovalRequest) -> None:
        self._pins.accept(request.action.identity, request.action.held)
        for action in (request.action, *request.action.parts):
            if grant := grant_beside(action, request.rule):
                self._rules.add(replace(grant, reference=request.reference, tenant=_only_for(request)))
                self._pins.granted(action.identity, add_follows=action.kind == "add")


def check_open(request: ApprovalRequest) -> None:
    if request.state in CLOSED:
        message = f"The request {request.reference} {CLOSED[request.state]}."
        raise SutlerError(request.state, message, "If it is still wanted, repeating the call makes a new one.")


def rule_for(
    request: ApprovalRequest, consent: Consent, until: float | None, everywhere: bool, pattern: str | None
) -> Rule | None:
    """The rule for calls that this answer would make."""
    action = request.action
    if consent in ("once", "deny") or action.rule is None or (consent == "host" and not is_session(request.host)):
        return None
    if consent in ("run", "source"):
        if consent not in choices(request):
            return None
        pattern = "*"
    rule = replace(
        action.rule,
        calls=(pattern.removeprefix(f"{action.alias}."),) if pattern else action.rule.calls,
        project=None if everywhere else request.project,
        follows=request.project if everywhere and action.identity != builtin_record(action.alias).identity else "",
        host={"host": request.host, "run": request.run}.get(consent, ""),
        tenant=_only_for(request),
        until=until,
        reference=request.reference,
    )
    if action.kind == "call" and not rule.names(action.capability):
        message = f"The pattern {pattern!r} does not match {action.name}."
        raise SutlerError(Code.BAD_PATTERN, message, f"Give one that does, such as '{action.alias}.*'.")
    return rule


def grant_beside(action: Action, rule: Rule | None) -> Rule | None:
    """An answer that makes a rule says by that which calls are allowed and for how long, so its grant adds none."""
    return replace(action.grant, covers_calls=False) if action.grant and rule else action.grant


def _only_for(request: ApprovalRequest) -> str:
    """All tenants have the built-in groups, so an answer about one token's use of them holds for its tenant alone."""
    return request.tenant if request.action.identity == builtin_record(request.action.alias).identity else ""


def _is_standing(action: Action, consent: Consent, rule: Rule | None) -> bool:
    """Whether a rule, a grant or a pin says it all. An add's grant waits to be spent, which binds it to the version."""
    if action.asks_each_time or action.kind == "setup":
        return False
    has_rule = rule is not None and consent != "host"
    return consent == "always" or has_rule or (action.rule is None and action.kind != "add")


def _summary(action: Action) -> str:
    reasons = ("The owner denied it earlier." if reason == DENIED_BEFORE else reason for reason in action.reasons)
    return " ".join([f"This needs the owner: {headline(action)}.", *reasons])
