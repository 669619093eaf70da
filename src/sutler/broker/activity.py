"""The audit as the owner reads it: each record with its kept reason and files, searched, and grouped by cause."""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from sutler.audit.query import Filter
from sutler.broker.reasons import reason_text
from sutler.broker.sentences import caller_of, sentence_of
from sutler.core.context import Door
from sutler.core.data import Json

ECHOES = ("verify", "restore", "crash")  # their failure is also that of the call or the add which met it
WRITERS = ("fs.write", "results.save")  # the destination of their call is the file that they write
# What differs between two failures of one cause: quoted text, a path or a URL's path, and any word with a digit.
_PARTICULARS = re.compile(r"""(?<!\w)(['"`]).*?\1|(?<![:/])/[^\s/]\S*|[\w-]*\d[\w.-]*""")


class Entry(msgspec.Struct, frozen=True):
    """One audit record, with what is still kept of its reason and its files."""

    record: Json
    detail: Json

    @property
    def sentence(self) -> tuple[str, str, str]:
        return sentence_of(self.record)

    @property
    def caller(self) -> str:
        return caller_of(self.record)

    @property
    def reason(self) -> str:
        """Once it is no longer kept, the error's code stands for it."""
        if self.detail.get("reason"):
            return reason_text(self.detail)
        code = self.record.get("code") if self.record.get("status") == "error" else None
        return str(self.record.get("message") or str(code or "").replace("_", " ").capitalize())

    @property
    def destination(self) -> str:
        """Where a call went, unless `files` says so."""
        return "" if self._has_written else str(self.record.get("destination") or "")

    @property
    def files(self) -> list[str]:
        written = [f"{self.record['destination']} was written"] if self._has_written else []
        more = [self.detail["more_files"]] if "more_files" in self.detail else []
        return [*written, *map(_file_text, self.detail.get("files", ())), *more]

    @property
    def _has_written(self) -> bool:
        return (
            self.record.get("capability") in WRITERS
            and self.record.get("status") == "ok"
            and "destination" in self.record
        )


class Cause(msgspec.Struct):
    """The failures of one source that differ only in their particulars."""

    newest: Entry
    count: int = 0

    @property
    def words(self) -> tuple[str, str]:
        """What it is about, and the rest of a line. A reason that starts with that name does not repeat it."""
        about, reason = str(self.newest.record.get("alias") or self.newest.sentence[1]), self.newest.reason
        return about, reason.removeprefix(about) if reason.startswith(f"{about} ") else f": {reason}"


def with_details(records: Iterable[Json], details: dict[str, Json]) -> list[Entry]:
    return [Entry(record, details.get(str(record.get("detail")), {})) for record in records]


def without_repeats(entries: list[Entry]) -> list[Entry]:
    """A request has a record of its own. That is left out beside the record of the call or the add that it stopped."""
    stopped = {entry.record.get("reference") for entry in entries if entry.record.get("status") == "needs_approval"}
    return [
        one for one in entries if one.record.get("event") != "request" or one.record.get("reference") not in stopped
    ]


def searching(wanted: Filter, details: dict[str, Json]) -> Filter:
    """The filter, with its text sought in reasons and files too."""
    text = wanted.text.lower()
    entries = {id: Entry({}, detail) for id, detail in details.items()} if text else {}
    found = (id for id, entry in entries.items() if text in "\n".join([entry.reason, *entry.files]).lower())
    return replace(wanted, details=frozenset(found))


def of_cause(wanted: Filter, details: dict[str, Json], id: str) -> Filter:
    """The filter, for only the failures that have the same cause as that one."""
    key = _cause_key(Entry({}, details.get(id, {})))
    alike = (other for other, detail in details.items() if id in details and _cause_key(Entry({}, detail)) == key)
    return replace(wanted, text=id, details=frozenset(alike))


def causes_of(newest_first: Iterable[Entry]) -> list[Cause]:
    """The most frequent first."""
    causes: dict[tuple[object, ...], Cause] = {}
    for entry in newest_first:
        record = entry.record
        if entry.reason and record.get("event") not in ECHOES and record.get("door") != Door.PROBE:
            causes.setdefault((str(record.get("alias")), *_cause_key(entry)), Cause(entry)).count += 1
    return sorted(causes.values(), key=lambda cause: -cause.count)


def _cause_key(entry: Entry) -> tuple[str, str]:
    statuses = reason_text(entry.detail | {"reason": ""})
    return statuses, _PARTICULARS.sub("", entry.detail.get("reason") or entry.reason)


def _file_text(file: Json) -> str:
    if "change" not in file or "why" in file:
        return f"{file['path']} was not delivered. {file.get('why', '')}".strip()
    return f"{file['path']} was {file['change']}" + (", outside the project" if "handle" in file else "")
