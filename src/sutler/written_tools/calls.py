"""The calls that a tool or a script makes. Each is declared, journalled, and taken through the one call path.

A failed call is the code's to handle. A call that needs the owner is not: it ends the whole run, however deep it is.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any

import msgspec

from sutler.core.caller import Caller, WorkFolder
from sutler.core.context import Consent, Context, Door
from sutler.core.data import Json, check_nesting, decode, digest, encode
from sutler.core.errors import Code, SutlerError
from sutler.core.namespaces import full_name
from sutler.core.results import blocks, text_of, value_of
from sutler.guard.guard import Guard
from sutler.runtime import Runtime
from sutler.written_tools.grants import FileFlow, GrantNeeded
from sutler.written_tools.journal import Journal, Step
from sutler.written_tools.tool import ALIAS, READ, SCRIPT

MAX_CALLS = 10_000  # in one run, with all that it calls
REPORT_SECONDS = 1.0
DELIVERY = "delivery of files"  # the name of that step in a journal
FOR_THE_OWNER = {Code.NEEDS_APPROVAL, Code.NEEDS_INPUT, Code.NEEDS_OWNER, Code.DENIED, Code.TOO_MANY_REQUESTS}
FATAL = {*FOR_THE_OWNER, Code.DIVERGED, Code.OUTDATED, Code.TOO_MANY_CALLS, Code.TOO_DEEP, Code.NEEDS_REPLY}

# For a test run: answers a call in place of the call path, as a tuple of one, or lets it through with None.
StandIn = Callable[[str, Json, Context], Awaitable[tuple[Any] | None]]


class CallFailed(Exception):
    """A failed call, which the calling code may handle."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


def only_calls_others(name: str) -> bool:
    """Whether all that it can change, it changes through calls that are seen here."""
    return name == SCRIPT or name.startswith(f"{ALIAS}.")


class Run:
    """One outer call, with all that is nested in it."""

    def __init__(self, runtime: Runtime, caller: Caller, journal: Journal, context: Context) -> None:
        self.runtime = runtime
        self.caller = caller
        self.journal = journal
        self.stand_in: StandIn | None = None
        self.halt: SutlerError | None = None
        self.over = False
        self.in_flight: list[Step] = []
        self._context = context
        self.calls_made = 0
        self.writing_calls = 0  # of those, the ones that may change something
        self._reported = time.monotonic()

    def count(self, name: str) -> None:
        self.calls_made += 1
        if self.calls_made > MAX_CALLS:
            raise SutlerError(Code.TOO_MANY_CALLS, f"The run made more than {MAX_CALLS:,} calls.", "Look for a loop.")
        if time.monotonic() - self._reported > REPORT_SECONDS:
            self._reported = time.monotonic()
            self._context.report(self.calls_made, None, f"Calling {name[:100]}")

    async def confirm(self, prompt: str) -> Consent | None:
        """A host may give up on the call while its dialog is open, and the owner then answers elsewhere."""
        assert self._context.confirm
        self.pause()
        await self.journal.commit()
        consent = await self._context.confirm(prompt)
        if consent not in (None, "deny"):
            for step in self.in_flight:
                step.state = "started"
            self.journal.save(*self.in_flight)
            await self.journal.commit()
        return consent

    def pause(self, reference: str = "") -> None:
        for step in self.in_flight:
            step.state, step.reference = "waiting", reference
        self.journal.save(*self.in_flight)
        self.journal.keep()

    def writes_made(self) -> Json:
        done = (step for step in self.journal.steps if step.writes and step.state == "done" and not step.code)
        return dict(Counter(step.name for step in done if not only_calls_others(step.name)))


class Calls(msgspec.Struct, frozen=True):
    """What one piece of code may call."""

    run: Run
    context: Context
    declared: Collection[str] | None  # None: all that its caller could
    flow: FileFlow
    within: int = -1

    def of_other_code(self, name: str, declared: Collection[str], grant_needed: GrantNeeded) -> "Calls":
        """For code that runs in this one's place, such as a tool under test. This one learns what that reads."""
        run = self.run
        marker = run.journal.begin(self.within, name, {}, False)
        marker.state = "void"  # it only records the reading, and answers no call
        context = self.context.checked_by(self.flow.check_for(marker, party=name))
        flow = FileFlow(run.caller, run.journal, name, f"{self.within}/{name}", grant_needed)
        return Calls(run, context, declared, flow, self.within)

    async def call(self, name: str, arguments: Any) -> Any:
        """The result as data. Raises CallFailed for the code to handle, or a SutlerError that ends it."""
        run, name = self.run, full_name(name)
        try:
            run.count(name)
            self._admit(name, arguments)
            stood_in = run.stand_in and await self._stand_in(run.stand_in, name, arguments)
            value = stood_in[0] if stood_in else await self._journalled(name, arguments)
        except SutlerError as error:
            if error.code in FATAL:
                run.halt = run.halt or error
            raise run.halt or _failed(error) from None
        if run.halt:  # something in between, such as a plugin, caught it
            raise run.halt
        return value

    async def admit_reading(self, path: str) -> None:
        """Before the code can open files itself. For every rule, that is a call of `fs.read`."""
        marker = self.run.journal.begin(self.within, READ, {}, False)
        marker.state = "void"
        await self.run.caller.admit(READ, {"path": path}, self.context.checked_by(self.flow.check_for(marker)))

    async def admit_reading_once(self, path: str) -> None:
        """An approval of one file still holds when the run is repeated for that of the next."""
        journal, name = self.run.journal, f"{READ} {path}"
        if not ((step := journal.step_for(self.within, name, {}, False)) and step.state == "done"):
            await self.admit_reading(path)
            journal.finish(journal.begin(self.within, name, {}, False), "", b"null")

    async def deliver_once(self, folder: WorkFolder) -> None:
        """A tool inside other code may run again when that is repeated after an approval."""
        journal = self.run.journal
        if journal.step_for(self.within, DELIVERY, {}, True):
            return
        journal.save(step := journal.begin(self.within, DELIVERY, {}, True))
        await journal.commit()
        await folder.deliver()
        journal.finish(step, "", b"null")

    def result(self, value: Any) -> Any:
        """The code's result, with the times and ids that its calls really had."""
        return self.run.journal.replacements(self.within).restore(value)

    def _admit(self, name: str, arguments: Any) -> None:
        if self.declared is not None and name not in self.declared:
            fields = {"alias": name.partition(".")[0][:64], "capability": name[:200], "host": self.context.host}
            message = f"{name[:200]} is not declared: the tool may call {', '.join(self.declared) or 'nothing'}."
            error = SutlerError(Code.UNDECLARED, message, "Add it to the tool's `capabilities`.")
            self.run.runtime.audit.record(
                "call", **fields, **self.run.caller.note_failure(error), door=self.context.door
            )
            raise error
        if not isinstance(arguments, dict):
            raise SutlerError(Code.INVALID_ARGUMENTS, f"The arguments of {name[:200]} must be an object.", "Send one.")
        check_nesting(arguments, "The arguments value")

    async def _stand_in(self, stand_in: StandIn, name: str, arguments: Json) -> tuple[Any] | None:
        token = _enclosing.set(self)
        try:
            return await stand_in(name, arguments, self.context)
        finally:
            _enclosing.reset(token)

    async def _journalled(self, name: str, arguments: Json) -> Any:
        journal = self.run.journal
        replacements = journal.replacements(self.within)
        try:
            writes = only_calls_others(name) or self.run.caller.writes(name, arguments, self.context)
        except SutlerError:  # the call path gives the same error, and audits it
            writes = True
        self.run.writing_calls += writes
        if not (step := journal.step_for(self.within, name, arguments, writes)):
            arguments = replacements.restore(arguments)
            step = journal.begin(self.within, name, arguments, writes)
        elif step.state == "done":
            if step.code:
                raise CallFailed(step.code, step.answer.decode())
            return decode(step.answer)
        elif step.state == "started" and writes and not only_calls_others(name):
            raise CallFailed(Code.INTERRUPTED, f"{name} was interrupted and may have run, so it is not repeated.")
        elif step.digest != digest(arguments):  # those that the owner was shown are sent
            arguments = decode(step.arguments) if step.arguments else replacements.restore(arguments)
        replacements.notice(value := await self._perform(step, name, arguments))
        return value

    async def _perform(self, step: Step, name: str, arguments: Json) -> Any:
        run = self.run
        step.state = "started"
        run.journal.save(step)
        await run.journal.commit()
        run.in_flight.append(step)
        token = _enclosing.set(msgspec.structs.replace(self, within=step.number))
        # A nested script shares this code's flow, and checks its own calls against it.
        context = self.context if name == SCRIPT else self.context.checked_by(self.flow.check_for(step))
        try:
            try:
                result = await run.caller.call(name, arguments, context)
            finally:
                self.flow.look_again(step)
            if run.halt:
                raise run.halt
            if result.get("isError"):
                raise SutlerError(Code.TOOL_ERROR, f"{name} failed: {text_of(result)[:4000]}", "")
        except SutlerError as error:
            if (cause := run.halt or error).code in FOR_THE_OWNER:
                run.pause(cause.details.get("reference", ""))
            elif error.code not in FATAL:
                run.journal.finish(step, error.code, _failed(error).message.encode(errors="replace"))
            await run.journal.commit()
            raise
        finally:
            _enclosing.reset(token)
            run.in_flight.remove(step)
        value = _data(result)
        run.journal.finish(step, "", encode(value))
        await run.journal.commit()
        return value


_enclosing: ContextVar[Calls | None] = ContextVar("enclosing", default=None)


@contextlib.contextmanager
def calls_for(
    runtime: Runtime,
    caller: Caller,
    guard: Guard,
    context: Context,
    name: str,
    what: Any,
    declared: Collection[str] | None,
    grant_needed: GrantNeeded,
) -> Iterator[Calls]:
    """For the code of the capability `name`. `what` is equal for a call and its repetition.

    A script inside other code counts as a part of it: it has the same declarations, and knows the same files.
    """
    outer, door = _enclosing.get(), Door.SCRIPT if name == SCRIPT else Door.WRITTEN
    if outer and not outer.run.over and context.depth:
        if declared is None:
            yield msgspec.structs.replace(outer, context=context.nested(door))
        else:
            flow = FileFlow(caller, outer.run.journal, name, str(outer.within), grant_needed)
            yield Calls(outer.run, context.nested(door), declared, flow, outer.within)
        return
    key = None if context.unattended else digest([what, str(context.project or ""), context.tenant, context.occasion])
    run = Run(runtime, caller, Journal(runtime, guard, key), context)
    inner = msgspec.structs.replace(context.nested(door), confirm=context.confirm and run.confirm, run=run.journal.run)
    finished = denied = False  # they stay so when it is cancelled
    try:
        yield Calls(run, inner, declared, FileFlow(caller, run.journal, name, "", grant_needed))
        finished = True
    except SutlerError as error:
        if error.code in FOR_THE_OWNER:
            run.pause()
        denied = error.code == Code.DENIED
        finished = error.code not in (*FOR_THE_OWNER, Code.DIVERGED)
        if made := run.writes_made():
            error.details["writes_made"] = made
            if error.code == Code.NEEDS_APPROVAL:
                error.next += " The calls that it already made will not be made again."
        raise
    finally:
        run.over = True
        run.journal.close(finished=finished, denied=denied)


def _failed(error: SutlerError) -> CallFailed:
    return CallFailed(error.code, f"{error.message} {error.next}".strip())


def _data(result: Json) -> Any:
    """A result with an image or a sound keeps its blocks."""
    has_media = any("data" in block or block.get("type") == "resource_link" for block in blocks(result))
    return {"content": blocks(result)} if has_media and result.get("structuredContent") is None else value_of(result)
