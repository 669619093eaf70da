"""The Access page: every grant, rule, tool rule, key and login, by source, also for what is not connected."""

import msgspec
from starlette.responses import Response

from sutler.broker.operations.revoke import revoke_rule
from sutler.broker.operations.secrets import KEPT, forget_secret
from sutler.console.request import PageRequest
from sutler.core.access import Access
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.guard import prompts
from sutler.guard.policy import FINDING, GAP, PERMIT, SECRET
from sutler.guard.rules import Rule
from sutler.hosts.ledger import IDENTITY
from sutler.secrets.private_values import public_origin, without_arguments
from sutler.secrets.store import Binding

MARKS = {
    SECRET: "It may use the keys or the login that you gave it.",
    GAP: "It may run although the sandbox cannot fully confine it.",
    FINDING: "It may run despite what the checks of its code found.",
    "code:": "It may run code from outside the project.",
    "index:": "It may install from the project's package index.",
}
MADE_BY = {
    "approval": "you approved a request",
    "secret": "you gave it a key or logged in",
    "owner": "you made this rule",
    "brought": "you imported it",
}


class Holder(msgspec.Struct):
    """A source, a built-in group or an unfinished add, with all that it has been given."""

    alias: str
    origin: str
    record: SourceRecord | None = None
    is_connected: bool = False
    is_refused: bool = False
    rules: list[Rule] = []
    secrets: list[Binding] = []

    @property
    def is_builtin(self) -> bool:
        return self.origin.startswith("builtin:")


async def page(request: PageRequest) -> Response:
    guard, now = request.broker.guard, request.broker.runtime.clock()
    await request.write(guard.rules.end_closed_sessions)
    return request.page(
        "access.html",
        holders=sorted(_holders(request).values(), key=lambda holder: (not holder.alias, holder.alias)),
        configured=[rule for rule in guard.configured.all() if rule.until is None or rule.until > now],
        problems=guard.problems,
        allowed=allowed,
        made_by=MADE_BY,
        kept=KEPT | {"config": "as config.toml says"},
    )


async def revoke(request: PageRequest) -> Response:
    await request.write(revoke_rule, request.broker, request.path("id"))
    return request.done("Revoked. What it allowed will ask again.")


async def forget(request: PageRequest) -> Response:
    """A secret's stamp changes whenever it is set, so one that was replaced since it was shown stays."""
    for holder in _holders(request).values():
        for secret in holder.secrets:
            if secret.stamp == request.field("shown") and secret.place != "config":
                await request.write(forget_secret, request.broker, secret.identity, holder.alias, secret.name)
                return request.done("Forgotten. It stays valid at its service until you revoke it there.")
    raise SutlerError(Code.STALE, "This has changed since it was shown, so nothing was done.", "Reload the page.")


def allowed(rule: Rule) -> list[str]:
    """What a grant or a rule allows, in sentences."""
    said = []
    if rule.calls:
        which = "All its calls, writes too," if rule.calls == ("*",) else f"Calls to {', '.join(rule.calls)}"
        within = "" if rule.grant or rule.access == Access() else f", {prompts.limit(rule.access)}"
        said.append(f"{which} run without asking{within}.")
    if rule.grant and rule.access != Access():
        said.append(f"It has this access: {prompts.reach(rule.access)}.")
    if rule.covers_calls and rule.access.write:
        said.append("Its writes do not ask while it has no network and no key.")
    permits = [mark.removeprefix(PERMIT) for mark in rule.marks if mark.startswith(PERMIT)]
    said += [f"It may use {name}." for name in permits if not (rule.calls and name == rule.alias)]
    said += [words for start, words in MARKS.items() if any(mark.startswith(start) for mark in rule.marks)]
    return said or ["It may be added."]


def _holders(request: PageRequest) -> dict[str, Holder]:
    """By identity. Of several sources that share one, the first stands for all."""
    broker, waiting = request.broker, request.broker.guard.waiting
    holders: dict[str, Holder] = {}
    for record in (stored.record for stored in broker.catalog.visible(request.context)):
        holder = Holder(record.alias, public_origin(record), record, is_connected=True)
        if holders.setdefault(record.identity, holder) is not holder and record.tool_rules:
            holders[record.alias] = holder  # tool rules are its own
    for record in waiting.all():
        holders.setdefault(record.identity, Holder(record.alias, public_origin(record), record))
    for record in waiting.denied():
        holders.setdefault(record.identity, Holder(record.alias, public_origin(record), record)).is_refused = True
    for rule in broker.guard.rules.all():
        origin = without_arguments(rule.origin) if rule.by == "brought" else rule.origin
        holders.setdefault(rule.identity, Holder(rule.alias, origin)).rules.append(rule)
    for secret in broker.runtime.secrets.bindings():
        if secret.identity != IDENTITY:  # `uninstall` needs these
            holders.setdefault(secret.identity, Holder("", "")).secrets.append(secret)
    return {
        key: holder
        for key, holder in holders.items()
        if holder.rules or holder.secrets or holder.is_refused or (holder.record and holder.record.tool_rules)
    }
