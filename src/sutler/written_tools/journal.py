"""The journal of a run: when it is repeated after an approval, the calls that it already made are answered from here.

A journal stays in memory until the owner is needed. From then on each step is stored as it happens, so that another
process, or this one after a crash, can take it up. It ends when the run does, and the next identical call is new.

What was read is trusted only while the request lives. After that it is read again, and only the writes are remembered.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from sutler.core.data import MAX_BYTES, Json, digest, encode
from sutler.core.errors import Code, SutlerError
from sutler.guard.guard import Guard
from sutler.guard.rules import RUN
from sutler.runtime import Runtime
from sutler.storage.locks import try_lock
from sutler.written_tools import volatile

WRITES_KEPT_SECONDS = 24 * 3600  # longer than a request, since an owner who comes late makes the agent ask again
READS_KEPT_SECONDS = 1200  # a request's life, and its answer's
READING = "<reading>"  # the name of a step that holds a time or random bytes, which a script was given
MAX_READINGS = 20_000


class Step(msgspec.Struct):
    """One call that a run made, or was about to make."""

    number: int
    within: int  # the step that made this call; -1 for the run itself
    name: str
    digest: str  # of its arguments
    writes: bool
    state: Literal["started", "waiting", "done", "unkept", "void"] = "started"
    arguments: bytes = b""  # until it is done
    code: str = ""  # of its failure
    answer: bytes = b""  # JSON, or the failure's message
    reference: str = ""  # of the request that it waits for
    saved: float = 0
    stale: bool = False  # it is made again, and `answer` is only to compare with
    exact: bool = False  # a write that rested on a read which has changed, so it stands in for no other call
    reader: str = "an earlier call"  # through which it may have read files; the default is for a step that does not say
    flow: str = ""  # the key of the code that got those files
    shape: str = ""  # a digest of its arguments without times and random ids,
    values: list[str] = []  # and those


class Journal:
    """The steps of one run, and those of the earlier run that it continues."""

    def __init__(self, runtime: Runtime, guard: Guard, key: str | None) -> None:
        """With no key it is never stored. Raises if another call is taking up the same journal."""
        self.steps: list[Step] = []
        self._runtime = runtime
        self._store = runtime.store
        self._guard = guard
        self._key = key
        self._id = ""  # once it is stored
        self._new_id = os.urandom(8).hex()
        self._is_new = False  # it has an id, and no row yet
        self._changed: dict[int, Step] = {}
        self._size = 0
        self._lock = contextlib.ExitStack()
        self._unused: dict[tuple[int, str, bool], list[Step]] = defaultdict(list)
        self._stood_in: set[tuple[int, str, str]] = set()
        self._replacements: dict[int, volatile.Replacements] = defaultdict(volatile.Replacements)
        self._readings = 0
        if key:
            self._take_up(key)

    @property
    def run(self) -> str:
        """See `Context.run`."""
        return RUN + (self._id or self._new_id)

    def step_for(self, within: int, name: str, arguments: Json, writes: bool) -> Step | None:
        """The earlier run's step for this call. Each answers once, so identical calls in a loop are counted.

        A step stands in for a call with other arguments only if they differ in nothing but times and random ids.
        Raises when a write that was made is not this one, since going on could repeat it or misreport it.
        """
        if not (unused := self._unused.get((within, name, writes), [])) and not self._stood_in:
            return None
        fingerprint = digest(arguments)
        if not (step := next((step for step in unused if step.digest == fingerprint), None)):
            if (within, name, fingerprint) in self._stood_in:
                raise _diverged(f"called {name} in another order")
            if any(step.exact for step in unused):
                message = f"What the run reads has changed since it stopped, and it now calls {name} differently."
                next_ = "Check `writes_made`: the next such call starts from the beginning."
                raise SutlerError(Code.OUTDATED, message, next_)
            step = self._same_but_for_volatile(unused, arguments)
        if step:
            unused.remove(step)
        elif writes and any(map(self._has_had_effect, unused)):
            raise _diverged(f"called {name} with other arguments than before")
        elif writes and unused:  # it never ran, and the owner has not seen these arguments
            (replaced := unused.pop(0)).state = "void"
            self.save(replaced)
        return step

    def begin(self, within: int, name: str, arguments: Json, writes: bool) -> Step:
        """A secret is never stored, so arguments that hold one are left out."""
        public = self._runtime.secrets.redact(arguments)
        step = Step(len(self.steps), within, name, digest(arguments), writes, reader="")
        step.arguments = encode(arguments) if public == arguments else b""
        step.shape, step.values = volatile.split(public)
        self.steps.append(step)
        return step

    def replacements(self, within: int) -> volatile.Replacements:
        return self._replacements[within]

    def reading(self, within: int, kind: str, read: Callable[[], bytes]) -> bytes:
        """What `read` gave at this point of the earlier run, so that a script does again exactly what it did."""
        unused = self._unused.get((within, READING, False), [])
        if step := next((step for step in unused if step.digest == kind), None):
            unused.remove(step)
            return step.answer
        answer, self._readings = read(), self._readings + 1
        if self._readings <= MAX_READINGS:
            self.steps.append(Step(len(self.steps), within, READING, kind, False, "done", answer=answer, reader=""))
            self.save(self.steps[-1])
        return answer

    def finish(self, step: Step, code: str, answer: bytes) -> None:
        self._size += len(answer)
        if step.stale and (code, answer) != (step.code, step.answer):
            written = [one for one in self.steps if one.writes and one.state != "waiting" and not one.exact]
            for one in written:
                one.exact = True
            self.save(*written)
        step.arguments, step.stale = b"", False
        if step.writes or self._size <= MAX_BYTES:
            step.state, step.code, step.answer = "done", code, answer
        else:
            step.state = "unkept"
        self.save(step)

    def save(self, *steps: Step) -> None:
        """Note that these have changed, for the next `commit`. Does nothing until `keep` has been called."""
        for step in steps if self._id else ():
            step.saved = self._runtime.clock()
            self._changed[step.number] = step

    def keep(self) -> None:
        """From now on it is stored, starting with the steps so far."""
        if not self._id and self._key and self.steps:
            self._id, self._is_new = self._new_id, True
            self._hold(self._id)
            self.save(*self.steps)

    async def commit(self) -> None:
        """Write the steps that `save` has noted to the database."""
        if self._changed:
            await self._store.write(self._store_changes)

    def close(self, *, finished: bool, denied: bool = False) -> None:
        """After a denial it lasts only while the owner could still take that back."""

        def store() -> None:
            with self._store.transaction():
                if finished:
                    self._delete(self._id)
                    return
                self._store_changes()
                if denied:
                    until = self._runtime.clock() + READS_KEPT_SECONDS
                    self._store.rows("UPDATE journals SET expires = ? WHERE id = ?", until, self._id)

        if self._id:
            if finished:
                with contextlib.suppress(OSError):
                    self._end_marker(self._id).touch()  # the delete may have to wait, and die with this process
                self._guard.host_gone(self.run)
            self._store.write_soon(store)
            self._store.write_soon(self._release)  # after that, so that nobody takes up half of it
        else:
            self._lock.close()

    def _release(self) -> None:
        self._lock.close()
        if not self._store.rows("SELECT 1 FROM journals WHERE id = ?", self._id):
            self._delete_files(self._id)

    def _same_but_for_volatile(self, unused: list[Step], arguments: Json) -> Step | None:
        if not unused:
            return None
        shape, values = volatile.split(self._runtime.secrets.redact(arguments))
        if not (step := next((step for step in unused if step.shape == shape), None)):
            return None
        changed = [new.encode() for new, old in zip(values, step.values, strict=True) if new != old]
        if not changed or any(value in one.answer for one in self.steps for value in changed):
            return None  # it differs in a secret, or in data that the run was given
        self._replacements[step.within].learn(values, step.values)
        if step.writes:
            self._stood_in.add((step.within, step.name, step.digest))
        return step

    def _has_had_effect(self, step: Step) -> bool:
        """Whether it may have changed something, itself or through the calls that it made."""
        inner = (one for one in self.steps if one.within == step.number and one.state != "void")
        return step.writes and (step.state != "waiting" or any(map(self._has_had_effect, inner)))

    def _store_changes(self) -> None:
        steps, now = self._changed.values(), self._runtime.clock()
        with self._store.transaction() as db:
            if self._is_new:
                for (old,) in self._store.rows("SELECT id FROM journals WHERE expires <= ?", now):
                    self._delete(old)
                    self._delete_files(old)
                db.execute("INSERT INTO journals VALUES (?, ?, 0)", (self._id, self._key))
            rows = [(self._id, step.number, msgspec.msgpack.encode(step)) for step in steps]
            db.executemany("INSERT OR REPLACE INTO journal_steps VALUES (?, ?, ?)", rows)
            wrote = any(step.writes and step.state not in ("waiting", "void") for step in steps)
            until = now + (WRITES_KEPT_SECONDS if wrote else READS_KEPT_SECONDS)
            db.execute("UPDATE journals SET expires = max(expires, ?) WHERE id = ?", (until, self._id))
        self._changed, self._is_new = {}, False

    def _take_up(self, key: str) -> None:
        query = "SELECT id FROM journals WHERE key = ? AND expires > ? ORDER BY rowid"
        waiting = [id for (id,) in self._store.rows(query, key, self._runtime.clock())]
        for id in waiting:
            query = "SELECT step FROM journal_steps WHERE journal = ? ORDER BY number"
            if self._hold(id) and not self._end_marker(id).exists() and (rows := self._store.rows(query, id)):
                self._id = id
                self.steps = [msgspec.msgpack.decode(row, type=Step) for (row,) in rows]
                if self._has_lapsed():
                    self._distrust()
                for step in self.steps:
                    self._size += len(step.answer)
                    if step.state != "void":
                        self._unused[step.within, step.name, step.writes].append(step)
                return
            self._lock.close()
        if not all(self._end_marker(id).exists() for id in waiting):
            message = "The same call is being carried on already, and running it twice would repeat its writes."
            raise SutlerError(Code.IN_PROGRESS, message, "Wait for that call's answer.")

    def _has_lapsed(self) -> bool:
        """Whether the owner has refused, or has not answered in time, or the answer was left unused."""
        if self._runtime.clock() - max(step.saved for step in self.steps) > READS_KEPT_SECONDS:
            return True
        reference = next((step.reference for step in self.steps if step.state == "waiting"), "")
        try:
            return bool(reference) and self._guard.request(reference).state in ("denied", "expired")
        except SutlerError:
            return True

    def _distrust(self) -> None:
        """Leaves only the writes that were made, and the way to them through nested tools."""
        outer = {step.within for step in self.steps}
        made = [step.number for step in self.steps if step.writes and step.state in ("started", "done")]
        for step in self.steps:
            if step.name == READING:  # the writes that were made may rest on it
                step.state = step.state if step.number < max(made, default=0) else "void"
            elif step.state == "waiting":
                step.state, step.arguments, step.reference = "waiting" if step.number in outer else "void", b"", ""
            elif step.state == "done" and (step.number in outer or not step.writes):
                step.state, step.stale = "unkept", True
        self.save(*self.steps)

    def _hold(self, id: str) -> bool:
        return self._lock.enter_context(try_lock(self._runtime.home.locks / f"journal-{id}"))

    def _delete(self, id: str) -> None:
        with self._store.transaction():
            self._store.rows("DELETE FROM journals WHERE id = ?", id)
            self._store.rows("DELETE FROM journal_steps WHERE journal = ?", id)

    def _delete_files(self, id: str) -> None:
        for path in (self._runtime.home.locks / f"journal-{id}", self._end_marker(id)):
            with contextlib.suppress(OSError):
                path.unlink()

    def _end_marker(self, id: str) -> Path:
        """A file that says that the run has finished, for as long as its rows are still in the database."""
        return self._runtime.home.locks / f"journal-{id}.ended"


def _diverged(how: str) -> SutlerError:
    next = "Check what was written. Make the same calls in a fixed order on each run, or ask the owner for a rule."
    return SutlerError(Code.DIVERGED, f"On being repeated, the run {how}, so it was stopped.", next)
