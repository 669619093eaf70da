"""Requests for approval, and their table. An approval is for one action, and is spent at most once by any process."""

import os
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sutler.core.access import NO_ACCESS, Access
from sutler.core.context import Consent, Context, Door
from sutler.core.data import Json, decode, digest, encode
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import FileWrite
from sutler.guard import tokens
from sutler.guard.pins import Held
from sutler.guard.policy import Need
from sutler.guard.rules import CLOCK_SLACK_SECONDS, Rule
from sutler.runtime import Runtime
from sutler.storage.token_migration import token_in

LIFE_SECONDS = 600  # to answer a request, and again to use the answer
MAX_PENDING = 100
TOKEN_PENDING = 25  # so that one token cannot keep the others from asking
KEPT_SECONDS = 24 * 3600  # so that an old reference is explained, not unknown
MAX_CLIENT_NAME = 100

DENIED_BEFORE = "You denied this earlier, so no rule allows it. Approving takes that denial back."

_ANSWERED = "(state = 'denied' OR (state = 'approved' AND expires > ?))"

# settled: it became a rule or a pin, so nothing is left to spend.
State = Literal["pending", "approved", "denied", "spent", "settled", "expired"]


class Action(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Exactly what would happen, and what each answer would leave standing."""

    kind: Literal["add", "call", "definition", "setup"]
    alias: str
    identity: str
    origin: str
    version: str = ""
    settings: Json = {}
    code_hash: str = ""
    sandbox: str = ""  # empty when no code runs
    access: Access = NO_ACCESS
    destination: str = ""
    capability: str = ""
    arguments: Json = {}
    detail: str = ""
    held: tuple[Held, ...] = ()
    reasons: tuple[str, ...] = ()
    writes_ask: bool = False  # for an add: calls that are not read-only count as writes
    asks_each_time: bool = False  # for a call: no rule can allow it, so each approval is for one call
    only_itself: bool = False  # for a call: it asks for a reason of its own, so no answer covers its whole source
    payload: str = ""  # see `Intent.payload`
    overrides: tuple[str, ...] = ()  # the references of the denials that approving it takes back
    grant: Rule | None = None  # made by any approval
    rule: Rule | None = None  # made by "host" and "always"; for all calls, by "run" and "source"
    parts: tuple["Action", ...] = ()  # for a set-up: its adds. Approving it makes the grant of each

    # No approval is bound to these.
    summary: str = ""  # what it does, as its source says
    file: FileWrite | None = None
    of_source: tuple[Need, ...] = ()  # what rules must meet, for the source
    of_call: tuple[Need, ...] = ()  # and for this call, so that it needs no answer

    @property
    def name(self) -> str:
        return f"{self.alias}.{self.capability}" if self.capability else self.alias


class ApprovalRequest(msgspec.Struct, frozen=True, kw_only=True):
    """An action that was put to the owner, who asked for it, and the answer so far."""

    reference: str
    action: Action  # with secrets redacted
    host: str
    project: str
    door: Door
    client: str = ""  # see `Context.client`
    run: str = ""  # of the script or written tool that asked last
    tenant: str = ""
    token: str = ""
    subject: str = ""  # see `subject_of`
    created: float
    expires: float
    state: State = "pending"
    consent: Consent | None = None
    rule: Rule | None = None  # the rule for calls that the answer made
    covered_by: str = ""  # the id of the later rule that settled it, with no answer


def key_of(action: Action, context: Context) -> str:
    """Equal for those who may spend each other's approvals: all in one project, except holders of different tokens."""
    reasons = tuple(reason for reason in action.reasons if reason != DENIED_BEFORE)  # approving removes that one
    bound = replace(_without_notes(action), reasons=reasons, payload="", overrides=())
    return digest([bound, str(context.project or ""), context.tenant])


def _without_notes(action: Action) -> Action:
    parts = tuple(map(_without_notes, action.parts))
    return replace(action, summary="", file=None, of_source=(), of_call=(), parts=parts)


def target_of(kind: str, capability: str = "") -> str:
    """What answers are looked up by. It is cheap to make, since every call that is not cached asks for it."""
    return f"{kind}:{capability!a}"


def subject_of(action: Action) -> str:
    """Equal for actions that do the same, however they are worded and whatever they still need."""
    return digest([action.kind, action.capability, action.arguments])[:32]


class Requests:
    """The stored requests and their answers. Denied ones are kept until the owner takes the denial back."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._store.write_soon(self._index_older_requests)

    def get(self, reference: str) -> ApprovalRequest:
        found = self._select("reference = ?", reference.strip().lower())
        if not found:
            waiting = [request.reference for request in self.pending()]
            raise not_found("request", reference, waiting, "`sutler approvals` lists those that wait.")
        return found[0]

    def pending(self) -> list[ApprovalRequest]:
        return self._select("state = 'pending' AND expires > ?", self._runtime.clock())

    def closed(self, skip: int, count: int) -> list[ApprovalRequest]:
        """Those that wait no longer, the latest first."""
        condition, order = "state != 'pending' OR expires <= ?", "expires DESC, rowid DESC LIMIT ? OFFSET ?"
        return self._select(condition, self._runtime.clock(), count, skip, order=order)

    def has_answers(self, target: str) -> bool:
        """Whether a denial or an unused approval exists for any source's capability of this name."""
        query = f"SELECT 1 FROM requests WHERE target = ? AND {_ANSWERED} LIMIT 1"
        return bool(self._store.value(query, target, self._runtime.clock()))

    def answers(self, action: Action) -> list[ApprovalRequest]:
        """The denials and the unused approvals of this kind of action, and for a call, of this capability."""
        target = target_of(action.kind, action.capability)
        return self._select(f"target = ? AND {_ANSWERED}", target, self._runtime.clock())

    def open(self, key: str, action: Action, context: Context) -> ApprovalRequest:
        """The live request for this action, or a new one. A reference is never used for a second request."""
        now = self._runtime.clock()
        with self._store.transaction():
            self._end_those_from_the_future()
            if live := self._select("key = ? AND state IN ('pending', 'approved', 'denied') AND expires > ?", key, now):
                if live[-1].state == "pending" and live[-1].run != context.run:
                    self.save(moved := replace(live[-1], run=context.run))
                    return moved
                return live[-1]
            self._store.rows("DELETE FROM requests WHERE expires < ? AND state != 'denied'", now - KEPT_SECONDS)
            self._check_limits(context.token)
            request = ApprovalRequest(
                reference=os.urandom(5).hex(),
                action=self.redacted(action),
                host=context.host,
                project=str(context.project or ""),
                door=context.door,
                client=self._runtime.secrets.redact(context.client)[:MAX_CLIENT_NAME],
                run=context.run,
                tenant=context.tenant,
                token=context.token,
                subject=subject_of(action),
                created=now,
                expires=now + LIFE_SECONDS,
            )
            row = request.reference, key, request.state, request.expires, encode(request)
            found_by = target_of(action.kind, action.capability), request.subject
            self._store.rows("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)", *row, *found_by)
        self.audit("request", request, action=action.kind, door=context.door, reasons=list(action.reasons))
        return request

    def save(self, request: ApprovalRequest) -> None:
        row = request.state, request.expires, encode(request), request.reference
        self._store.rows("UPDATE requests SET state = ?, expires = ?, request = ? WHERE reference = ?", *row)

    def spend(self, reference: str) -> bool:
        """True for exactly one caller."""
        statement = "UPDATE requests SET state = 'spent' WHERE reference = ? AND state = 'approved' AND expires > ?"
        with self._store.transaction() as db:
            self._end_those_from_the_future()
            return db.execute(statement, (reference, self._runtime.clock())).rowcount == 1

    def withdraw(self, identity: str) -> None:
        """No approval outlives the source that it was given for."""
        with self._store.transaction():
            for request in self._select("state IN ('pending', 'approved') AND expires > ?", self._runtime.clock()):
                if request.action.identity == identity:
                    self.save(replace(request, expires=self._runtime.clock()))

    def audit(self, event: str, request: ApprovalRequest, **fields: Any) -> None:
        action = request.action
        names = {"alias": action.alias} | ({"capability": action.name} if action.capability else {})
        self._runtime.audit.record(event, reference=request.reference, **names, **fields)

    def _end_those_from_the_future(self) -> None:
        """The clock was set back, so their age is not known."""
        statement = "UPDATE requests SET state = 'expired' WHERE state IN ('pending', 'approved') AND expires > ?"
        self._store.rows(statement, self._runtime.clock() + LIFE_SECONDS + CLOCK_SLACK_SECONDS)

    def _check_limits(self, token: str) -> None:
        next = "Stop, and ask the owner to run `sutler approvals`."
        count = "SELECT count(*) FROM requests WHERE state = 'pending' AND expires > ?"
        if self._store.value(count, self._runtime.clock()) >= MAX_PENDING:
            message = f"{MAX_PENDING} requests are waiting for the owner already."
            raise SutlerError(Code.TOO_MANY_REQUESTS, message, next)
        if token and sum(one.token == token for one in self.pending()) >= TOKEN_PENDING:
            message = f"{TOKEN_PENDING} requests of this token are waiting for the owner already."
            raise SutlerError(Code.TOO_MANY_REQUESTS, message, next)

    def _select(self, condition: str, *parameters: Any, order: str = "rowid") -> list[ApprovalRequest]:
        now, requests = self._runtime.clock(), []
        for state, stored in self._store.rows(
            f"SELECT state, request FROM requests WHERE {condition} ORDER BY {order}", *parameters
        ):
            request = msgspec.convert(decode(stored), ApprovalRequest)
            expired = request.expires <= now and state in ("pending", "approved")
            requests.append(replace(request, state="expired" if expired else state))
        return requests

    def _index_older_requests(self) -> None:
        """Requests that were stored before they had a subject get one, so that their denials hold too."""
        for request in self._select("target = ''"):
            token = token_in(request.host)
            indexed = replace(request, tenant=tokens.key_of(token), token=token, subject=subject_of(request.action))
            row = target_of(request.action.kind, request.action.capability), indexed.subject, encode(indexed)
            statement = "UPDATE requests SET target = ?, subject = ?, request = ? WHERE reference = ?"
            self._store.rows(statement, *row, request.reference)

    def redacted(self, action: Action) -> Action:
        redact = self._runtime.secrets.redact
        return replace(
            action,
            arguments=redact(action.arguments),
            settings=redact(action.settings),
            detail=redact(action.detail),
            destination=redact(action.destination),
            summary=redact(action.summary),
            file=action.file and replace(action.file, text=redact(action.file.text)),
            parts=tuple(map(self.redacted, action.parts)),
        )
