"""A source's health, worked out from what the audit says of it, so that it holds across processes and costs no call.

The words here are Sutler's own, and any agent may read them. What the source said is behind `Health.detail`.
"""

from collections.abc import Iterable
from enum import StrEnum, auto

import msgspec

from sutler.audit.log import Audit
from sutler.audit.query import newest_of_sources
from sutler.broker.catalog import CatalogEntry
from sutler.broker.reasons import Fault, reason_text
from sutler.core.context import Door
from sutler.core.data import Json
from sutler.core.errors import Code
from sutler.storage.details import Details

IN_A_ROW = 3  # failures of unclear cause, before the source is blamed
RECENT = 5  # calls that worked, after which earlier trouble is no longer told
READ_BYTES = 8 << 20  # of the audit's end
CHANGES = ("add", "edit", "update")
EVENTS = ("call", "verify", "crash", "restore", "secret", "login", *CHANGES)
NOT_SENT = (Code.NEEDS_APPROVAL, Code.DENIED, Code.TOOL_OFF, Code.INVALID_ARGUMENTS, Code.UNDECLARED)


class Condition(StrEnum):
    """How a source is doing. `capability_list` gives it as `condition`."""

    WORKING = auto()
    RECOVERED = auto()
    UNUSED = auto()
    UNKNOWN = auto()
    DOWN = auto()
    KEY_REFUSED = auto()
    FAILING = auto()
    NOT_STARTING = auto()
    STOPPED = auto()


BY_FAULT: dict[str, Condition] = {Fault.DOWN: Condition.DOWN, Fault.KEY: Condition.KEY_REFUSED}  # one is enough
# A label, a sentence, and the owner's next step.
WORDS = {
    Condition.WORKING: ("working", "Its calls work.", ""),
    Condition.RECOVERED: ("recovered", "It was failing, and works again.", ""),
    Condition.UNUSED: ("not used yet", "It has had no call since it was added or changed.", ""),
    Condition.UNKNOWN: ("not known", "No recent call shows whether it works.", ""),
    Condition.DOWN: (
        "service down",
        "Its service did not answer when it was last tried.",
        "Check that the service is up, then run `sutler verify {alias}`.",
    ),
    Condition.KEY_REFUSED: (
        "key refused",
        "Its service wants a valid key or login.",
        "Give it one with `sutler secret set {alias} NAME`, or `sutler login {alias}`.",
    ),
    Condition.FAILING: (
        "calls fail",
        "Every recent call of it has failed.",
        "`sutler log {alias} --status error` says why. One call that works clears this.",
    ),
    Condition.NOT_STARTING: ("does not start", "It does not start.", "`sutler verify {alias}` tries again."),
    Condition.STOPPED: ("has stopped", "It crashed or hung.", "It starts afresh on its next use."),
}


class Health(msgspec.Struct, frozen=True):
    """One source's condition, with the words for it."""

    alias: str
    condition: Condition
    time: str = ""  # of the newest record that shows it
    detail: str = ""  # the id of that record's reason, which is for the owner alone

    @property
    def is_broken(self) -> bool:
        return self.condition not in (Condition.WORKING, Condition.RECOVERED, Condition.UNUSED, Condition.UNKNOWN)

    @property
    def label(self) -> str:
        return WORDS[self.condition][0]

    @property
    def sentence(self) -> str:
        return WORDS[self.condition][1]

    @property
    def next(self) -> str:
        return WORDS[self.condition][2].format(alias=self.alias)

    def shown(self) -> Json:
        """The fields of an answer."""
        fields = {"health": "failed" if self.is_broken else "ok", "condition": self.condition}
        trouble = {"trouble": self.sentence} | ({"failed_at": self.time} if self.time else {})
        return fields | trouble if self.is_broken else fields


def health_of(audit: Audit, sources: Iterable[CatalogEntry]) -> dict[str, Health]:
    """By alias. Ask for all at once, since the audit is read once."""
    histories = {stored.record.alias: _History(stored) for stored in sources}
    open_aliases = set(histories)
    for record in newest_of_sources(audit, open_aliases, EVENTS, READ_BYTES):
        if histories[record["alias"]].take(record):
            open_aliases.remove(record["alias"])
    return {alias: history.health() for alias, history in histories.items()}


def reason_of(details: Details, health: Health, stored: CatalogEntry) -> str:
    """Why it is broken, if that is still kept. Only for the owner: it may quote another agent's call."""
    detail = details.of([health.detail]).get(health.detail) if health.is_broken and health.detail else None
    return reason_text(detail) if detail else stored.error or ""


class _History:
    """Reads one source's records, the newest first, until they settle its health."""

    def __init__(self, stored: CatalogEntry) -> None:
        self._alias = stored.record.alias
        self._is_stopped = bool(stored.error)
        self._worked: list[Json] = []
        self._failures: list[Json] = []  # in a row
        self._trouble: Health | None = None
        self._mended: set[str] = set()  # the faults, capabilities and "verify" that a later record has put right
        self._was_called = False
        self._was_probed = False  # and a probe worked
        self._has_failed = False  # in a call, and not for a wrong request
        self._was_mended = False  # it has failed, and no call has worked since that was put right
        self._is_changed = False  # older calls were of another set-up

    def take(self, record: Json) -> bool:
        """Returns whether older records no longer matter."""
        event, is_ok = record["event"], record.get("status") == "ok"
        if event == "call" and record.get("code") in NOT_SENT:
            return False
        if self._is_stopped:
            return self._take_stop(record)
        if event == "verify" and is_ok:
            return self._take_verify(record) or self._is_changed
        if self._is_changed:
            return event == "call" and record.get("door") != Door.PROBE
        if event == "call" and record.get("door") != Door.PROBE:
            self._was_called = True
            return self._take_success(record) if is_ok else self._take_failure(record)
        if event in CHANGES and is_ok:
            self._is_changed = True
        elif self._worked:  # which shows more than any remedy before it
            return event in ("crash", "restore") and self._take_stop(record)
        elif event == "login" or (event == "secret" and record.get("status") == "set"):
            self._mended |= {Fault.KEY, Fault.ERROR, Fault.NOT_FOUND}
        elif event == "call" and is_ok:  # a probe
            self._was_probed = True
            self._mended.add(str(record.get("capability")))
        return False

    def health(self) -> Health:
        if self._is_stopped:
            return self._trouble or Health(self._alias, Condition.NOT_STARTING)
        if self._worked:
            return self._from(self._worked[0], Condition.RECOVERED if self._trouble else Condition.WORKING)
        if self._trouble:
            return self._trouble
        if self._is_changed and not self._was_called:
            return Health(self._alias, Condition.UNUSED)
        return Health(
            self._alias, Condition.WORKING if self._was_probed and not self._has_failed else Condition.UNKNOWN
        )

    def _take_success(self, record: Json) -> bool:
        if self._was_mended:
            return True
        self._worked.append(record)
        self._failures.clear()
        self._mended.clear()
        return len(self._worked) > RECENT

    def _take_stop(self, record: Json) -> bool:
        """For a source that was not running. A remote server's start fails when it is down, or refuses a key."""
        if record["event"] == "crash":
            self._trouble = self._from(record, Condition.STOPPED)
        elif record.get("fault") in BY_FAULT:
            self._trouble = self._from(record, BY_FAULT[record["fault"]])
        elif record["event"] in ("restore", "verify") and record.get("status") == "error":
            self._trouble = self._from(record, Condition.NOT_STARTING)
        return self._trouble is not None

    def _take_verify(self, record: Json) -> bool:
        fault = record.get("fault")
        if fault and not self._mended & {fault, "verify"}:
            self._trouble = self._from(record, BY_FAULT.get(fault, Condition.FAILING))
        if not self._worked:
            self._mended |= {Fault.DOWN, "verify"}
        return self._trouble is not None

    def _take_failure(self, record: Json) -> bool:
        fault = record.get("fault")
        self._has_failed |= fault not in (None, Fault.REQUEST)
        if not fault or self._mended & {fault, record.get("capability")}:
            self._was_mended |= bool(fault) and not self._worked
            return False
        if fault in BY_FAULT:
            self._trouble = self._from(record, BY_FAULT[fault])
            return True
        if fault in (Fault.REQUEST, Fault.NOT_FOUND) and not self._worked:
            self._mended.add(Fault.DOWN)  # it answered
        if fault == Fault.REQUEST:
            return False
        self._failures.append(record)
        missing = {one.get("capability") for one in self._failures if one["fault"] == Fault.NOT_FOUND}
        if len(missing) + sum(one["fault"] == Fault.ERROR for one in self._failures) >= IN_A_ROW:
            self._trouble = self._from(self._failures[0], Condition.FAILING)
        return self._trouble is not None

    def _from(self, record: Json, condition: Condition) -> Health:
        return Health(self._alias, condition, str(record.get("time", "")), str(record.get("detail", "")))
