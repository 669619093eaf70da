"""Grants and rules: the owner's lasting answers. Each is bound to a source's identity, and can be revoked."""

import os
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sutler.core.access import NO_ACCESS, Access
from sutler.core.context import Context
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import SourceRecord
from sutler.guard.policy import INSTALL, SECRET, Need, covers
from sutler.guard.sessions import OpenSessions
from sutler.guard.worktrees import in_main, moved
from sutler.runtime import Runtime

HOST_RULE_SECONDS = 24 * 3600  # a host that is killed never says that it has gone
CLOCK_SLACK_SECONDS = 60  # a small correction of the clock ends no request or rule
RUN = "run:"  # how the `host` of a rule for one run starts
WILDCARDS = ("*", "gap:*", "finding:*", "code:*", "online:*", "index:*")


class Rule(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A grant lets a source have `access`. A rule with `calls` lets those run while it has no more than `access`."""

    id: str = ""
    identity: str
    alias: str = ""  # to show; it decides nothing
    origin: str = ""
    grant: bool = False
    covers_calls: bool = False  # for a grant: the owner was told that it allows the writes of an offline source
    calls: tuple[str, ...] = ()  # patterns for capability names, without the alias
    access: Access = NO_ACCESS
    marks: tuple[str, ...] = ()  # see policy.Need; one that ends in * stands for all that start so
    destination: str = ""  # empty: not known yet, or any
    project: str | None = None  # None: every project. For a grant, it limits only the folders
    follows: str = ""  # for a rule of every project: the one whose folders in `access` stand for the caller's
    host: str = ""
    tenant: str = ""  # the key of the only tenant that it holds for; empty: for all that can call the source
    until: float | None = None
    by: str = "approval"  # approval, secret, owner, config, or "brought" for an imported server
    reference: str = ""  # of the request that it answered
    made: float = 0
    heir: str = ""  # see Rules.pass_to_new_identity

    def meets(self, need: Need, call: str | None, context: Context) -> bool:
        """`call` is None for what the source itself needs."""
        if self.host not in ("", context.host, context.run) or self.tenant not in ("", context.tenant):
            return False
        project = str(context.project or "")
        here = self.project in (None, project)
        grantable = not need.each_call or (need.offline_write and self.covers_calls)
        as_grant = self.grant and grantable and (here or not need.access.folders)
        return (
            (as_grant or (here and call is not None and self.names(call)))
            and covers(self.access, moved(need.access, project, self._follows_for(need)))
            and (not need.permission or any(_mark_covers(mark, need.permission) for mark in self.marks))
            and (not need.destination or self.destination in ("", need.destination))
        )

    def _follows_for(self, need: Need) -> str:
        """An import covers its calls in any project. To write there, or to send files from there, is asked once."""
        is_asked = self.by == "brought" and not need.each_call and (need.access.write or need.access.network)
        return "" if is_asked else self.follows

    def names(self, call: str) -> bool:
        return any(pattern in ("*", call) or fnmatchcase(call, pattern) for pattern in self.calls)


def _mark_covers(mark: str, wanted: str) -> bool:
    if wanted.startswith("gap:") and mark.startswith(f"{wanted.removesuffix('.')}, and "):
        return True  # the gap has shrunk since the owner accepted it
    return mark == wanted or (mark in WILDCARDS and wanted.startswith(mark[:-1]))


def _as_shared(rule: Rule) -> Rule:
    """As it is stored, so that it holds in all worktrees of its repository and outlasts the one that it was made in."""
    if not rule.project:
        return rule
    project, access = in_main(rule.project, rule.access)
    return replace(rule, project=project, access=access)


def unmet(needs: Iterable[Need], rules: list[Rule], call: str | None, context: Context) -> list[Need]:
    """The needs that no rule meets, in the caller's project or in its repository's main working tree."""

    def is_met(need: Need, caller: Context) -> bool:
        return any(rule.meets(need, call, caller) for rule in rules)

    def is_met_in_main(need: Need) -> bool:
        main, access = in_main(here := str(context.project or ""), need.access)
        return main != here and is_met(replace(need, access=access), replace(context, project=Path(main)))

    return [need for need in needs if not (is_met(need, context) or is_met_in_main(need))]


_decode = msgspec.json.Decoder(Rule).decode


class Rules:
    """The table of rules. It is read afresh at each use, so a revocation in one process holds at once in all."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self.on_added: Callable[[Rule], None] = lambda _: None  # called within the transaction that adds one
        self.sessions = OpenSessions(runtime.home.locks)

    def of(self, identity: str) -> list[Rule]:
        return self._in_force(self._store.rows("SELECT rule FROM rules WHERE identity = ? AND NOT revoked", identity))

    def all(self) -> list[Rule]:
        return self._in_force(self._store.rows("SELECT rule FROM rules WHERE NOT revoked ORDER BY rowid"))

    def _in_force(self, rows: Iterable[Sequence[bytes]]) -> list[Rule]:
        """One that is seen to have ended is deleted, so that setting the clock back cannot revive it.

        One with an end that was made in what is now the future has ended too, since its age is not known.
        """
        rules = []
        for (stored,) in rows:
            rule = _decode(stored)
            if rule.until is None or rule.made - CLOCK_SLACK_SECONDS <= self._runtime.clock() < rule.until:
                rules.append(rule)
            else:
                self._store.write_soon(self._store.rows, "DELETE FROM rules WHERE id = ?", rule.id)
        return rules

    def add(self, rule: Rule) -> Rule:
        """Saying the same again makes no second rule. A grant replaces those within it, so one revocation ends all."""
        now = self._runtime.clock()
        rule = _as_shared(rule)
        if rule.host:
            rule = replace(rule, until=min(rule.until or float("inf"), now + HOST_RULE_SECONDS))
        with self._store.transaction():
            self._store.rows("DELETE FROM rules WHERE until <= ?", now)
            known = self.of(rule.identity)
            if same := next((other for other in known if _terms_only(other) == _terms_only(rule)), None):
                return same
            for other in known:
                if _supersedes(rule, other):
                    self._drop(other, "replaced")
            rule = replace(rule, id=f"r-{os.urandom(3).hex()}", made=now)
            row = rule.id, rule.identity, rule.host, rule.until, msgspec.json.encode(rule)
            self._store.rows("INSERT INTO rules VALUES (?, ?, ?, ?, 0, ?)", *row)
            self.on_added(rule)
        self._audit("added", rule)
        return rule

    def add_imported(self, rule: Rule) -> None:
        """The rule for a server that the owner imported. Once revoked, it does not come back with the next start."""
        with self._store.transaction():
            if not self._store.value("SELECT 1 FROM rules WHERE identity = ? AND revoked", rule.identity):
                self.add(rule)

    def get(self, rule_id: str) -> Rule:
        rules = {rule.id: rule for rule in self.all()}
        if rule_id.startswith("config-"):
            raise SutlerError(
                Code.CONFIGURED, f"{rule_id} comes from config.toml.", "Delete its [[rules]] entry there."
            )
        if rule_id not in rules:
            raise not_found("rule", rule_id, rules, "`sutler rule` lists them.")
        return rules[rule_id]

    def revoke(self, rule_id: str) -> None:
        rule = self.get(rule_id)
        self._drop(rule, "revoked", remember=rule.by == "brought")

    def revoke_all(self, identity: str) -> None:
        for rule in self.all():
            if identity in (rule.identity, rule.heir):
                self._drop(rule, "revoked")

    def narrow(self, rule: Rule, accesses: Sequence[Access]) -> None:
        """Replace a rule by one for each of these parts of its access. With none, it ends."""
        with self._store.transaction():
            if not accesses:
                self._drop(rule, "ended")
                return
            self._rewrite(narrowed := replace(rule, access=accesses[0]))
            self._audit("narrowed", narrowed)
            for access in accesses[1:]:
                self.add(replace(rule, access=access))

    def pass_to_new_identity(self, planned: str, found: Rule) -> None:
        """Reading a document can lengthen a source's origin, and so change its identity, in the middle of an add.

        What was approved for the plan passes to the first identity that comes of it, and to no later one. `found`
        names that identity. Consent to a secret never passes.
        """
        with self._store.transaction():
            for rule in self.of(planned):
                if rule.by == "approval" and not rule.heir:
                    marks = tuple(mark for mark in rule.marks if mark != SECRET)
                    names = {"identity": found.identity, "origin": found.origin, "destination": found.destination}
                    self.add(replace(rule, marks=marks, **names))
                    if rule.grant:
                        self._rewrite(replace(rule, heir=found.identity))
                    else:
                        self._drop(rule, "ended")

    def copy(self, identity: str, to: Rule) -> None:
        """Gives the rules of `identity` to the source that `to` names. A revoked rule of an import stays revoked."""
        with self._store.transaction():
            for revoked, stored in self._store.rows("SELECT revoked, rule FROM rules WHERE identity = ?", identity):
                rule = replace(_decode(stored), identity=to.identity, origin=to.origin, heir="")
                if revoked:
                    self._drop(self.add(rule), "revoked", remember=True)
                elif rule.by != "brought" and (rule.until is None or rule.until > self._runtime.clock()):
                    self.add(rule)

    def reset(self, identity: str, rules: Sequence[Rule]) -> None:
        """Leave an identity with exactly these rules, as after an edit."""
        with self._store.transaction():
            for rule in self.of(identity):
                if rule not in rules:
                    self._drop(rule, "ended")
            for rule in rules:
                self.add(rule)

    def share_permissions(self, record: SourceRecord) -> None:
        """Gives a source those of its permissions that the owner has given to another, and has not revoked.

        So new settings do not ask again for the same code, nor a second package for the same index.
        """
        lacking = {permission.mark for permission in record.setup.permissions} - _granted(self.of(record.identity))
        if given := lacking and lacking & _granted(self.all()):
            rule = Rule(identity=record.identity, alias=record.alias, origin=record.origin, grant=True)
            self.add(replace(rule, marks=tuple(sorted(given))))

    def withdraw_permissions(self, record: SourceRecord) -> None:
        """The source has to ask for them again. The rest of its grants stays."""
        marks = {permission.mark for permission in record.setup.permissions}
        for rule in self.all():
            # Earlier tries with other settings have the same alias, and would share the permission again.
            if marks.intersection(rule.marks) and (rule.identity == record.identity or rule.alias == record.alias):
                self.revoke(rule.id)
                if rule.access.folders or rule.access.endpoints or {*rule.marks} - {*marks, INSTALL}:
                    self.add(replace(rule, marks=tuple(mark for mark in rule.marks if mark not in marks)))

    def end_closed_sessions(self) -> None:
        """A host that was killed, or that left before the owner answered, has not ended its own rules."""
        for host in {rule.host for rule in self.all() if rule.host and not rule.host.startswith(RUN)}:
            if not self.sessions.is_open(host):
                self.end_host(host)

    def end_host(self, host: str) -> None:
        self.sessions.end(host)
        for (rule,) in self._store.rows("SELECT rule FROM rules WHERE host = ? AND host != ''", host):
            self._drop(_decode(rule), "ended")

    def fix_destination(self, identity: str, destination: str) -> None:
        """An add is often approved before its document is read. From then on, its rules hold for that address only."""
        for rule in self.of(identity):
            if destination and not rule.destination and rule.by != "brought":
                self._rewrite(replace(rule, destination=destination))

    def _rewrite(self, rule: Rule) -> None:
        self._store.rows("UPDATE rules SET rule = ? WHERE id = ?", msgspec.json.encode(rule), rule.id)

    def _drop(self, rule: Rule, change: str, *, remember: bool = False) -> None:
        statement = "UPDATE rules SET revoked = 1" if remember else "DELETE FROM rules"
        self._store.rows(f"{statement} WHERE id = ?", rule.id)
        self._audit(change, rule)

    def _audit(self, change: str, rule: Rule) -> None:
        from sutler.guard.checks.settings import masked

        terms = {
            name: value for name, value in msgspec.to_builtins(rule).items() if name not in ("id", "identity", "made")
        }
        self._runtime.audit.record("rule", status=change, rule=rule.id, **terms | {"origin": masked(rule.origin)})


def _granted(rules: list[Rule]) -> set[str]:
    return {mark for rule in rules if rule.grant for mark in rule.marks}


def _supersedes(new: Rule, old: Rule) -> bool:
    return (
        not (new.calls or old.calls or old.heir)
        and new.tenant in ("", old.tenant)
        and covers(new.access, old.access)
        and set(new.marks) >= set(old.marks)
        and old.destination in ("", new.destination)
        and (old.project == new.project or not old.access.folders)
    )


def _terms_only(rule: Rule) -> Rule:
    return replace(rule, id="", alias="", reference="", made=0)
