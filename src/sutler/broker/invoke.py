"""The one path of every call: resolve → validate → authorise → execute → redact and bound → audit."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sutler.broker.access import corrected_add, explain
from sutler.broker.callees import callee_of, may_return_files, note_files_given
from sutler.broker.catalog import Catalog
from sutler.broker.deadline import Deadline, Deadlines
from sutler.broker.delivery.calls import Deliveries
from sutler.broker.evidence import Evidence
from sutler.broker.mounts import note_call
from sutler.broker.planted import PlantedFiles
from sutler.broker.pool import Instance, Pool
from sutler.broker.resolve import Resolver, Target
from sutler.broker.results import bounding
from sutler.broker.results.handles import Handles
from sutler.broker.serial import SerialCalls
from sutler.broker.validation import Validators
from sutler.core import mcp
from sutler.core.caller import WorkFolder
from sutler.core.context import MAX_DEPTH, Callee, Context, Door
from sutler.core.data import Json
from sutler.core.errors import Code, FinishedCall, NeedsInput, StartFailure, SutlerError
from sutler.core.results import text_of
from sutler.core.source import Capability, Intent, SourceRecord, builtin_record
from sutler.runtime import Runtime
from sutler.storage.locks import lock
from sutler.tasks import Tasks

if TYPE_CHECKING:
    from sutler.guard.guard import Guard
    from sutler.skills.call_history import CallHistory

# Many servers report a failure as ordinary text, so the first line of any result is read for one.
_FAILED = re.compile("error|fail|denied|not (?:found|installed)|no such|not exist|cannot|could not|unable|refused")
MAX_STARTS = 3  # for one call


class Invoker:
    """Runs calls of capabilities, whichever entry point they come from. Implements `core.caller.Caller`."""

    def __init__(
        self,
        runtime: Runtime,
        resolver: Resolver,
        catalog: Catalog,
        pool: Pool,
        handles: Handles,
        evidence: Evidence,
        tasks: Tasks,
        *,
        guard: Callable[[], "Guard"],
        call_history: Callable[[], "CallHistory"],
        release_holds: Callable[[], None],
    ) -> None:
        self.validators = Validators()
        self._runtime = runtime
        self._resolver = resolver
        self._catalog = catalog
        self._pool = pool
        self._handles = handles
        self._evidence = evidence
        self._tasks = tasks
        self._guard = guard
        self._call_history = call_history
        self._release_holds = release_holds
        self._serial = SerialCalls(runtime, tasks)
        self._deliveries = Deliveries(runtime, handles)
        self._planted = PlantedFiles(runtime)
        self._deadlines = Deadlines(runtime.settings.call_timeout, runtime.secrets.redact)

    async def call(self, name: str | Target, arguments: Json, context: Context, select: str | None = None) -> Json:
        """An MCP tool result. Raises SutlerError. A probe passes the Target of a source that is not stored yet."""
        began, target, outcome = time.perf_counter(), None, {"status": "error", "code": Code.INTERNAL}
        intent = None
        try:
            choose = bounding.selector(select) if select else None
            target = self._resolver.find(name, context) if isinstance(name, str) else name
            target = target or await self._resolve_once_started(str(name), context)
            intent, arguments = await self._admit(target, arguments, context)
            while isinstance(name, str) and target.instance and target.instance.is_spent():  # while the owner was asked
                before, target = target, self._resolver.resolve(name, context)
                if target.held or (target.record, target.capability) != (before.record, before.capability):
                    intent, arguments = await self._admit(target, arguments, context)
            if target.instance and not target.instance.ready:
                target, intent, arguments = await self._start(target, intent, arguments, context)
            sent = time.monotonic()
            send = self._execute_and_sweep if target.record.access.write else self._execute
            result = await self._serial.run(target, partial(self._deliveries.run, target, arguments, context, send))
            failed = bool(result.get("isError"))
            answer = self._finish(target, result, FinishedCall(sent, arguments, failed), context, choose)
            notice = self._notices(context)
            outcome = (
                self._outcome(result, target, notice, context) if failed or "files" in notice else {"status": "ok"}
            )
            if intent.destination:
                outcome["destination"] = self._without_query(intent) if "?" in intent.url else intent.destination
            return bounding.with_notice(answer, notice) if notice and not context.depth else answer
        except SutlerError as error:
            error.details |= (notice := self._notices(context))
            outcome = self._outcome(error, target if intent else None, notice, context)
            redact = self._runtime.secrets.redact
            error.message, error.next, error.details = redact([error.message, error.next, error.details])
            raise
        except asyncio.CancelledError:
            outcome = {"status": "cancelled"}
            raise
        except Exception as error:
            failure = SutlerError(Code.INTERNAL, f"Sutler failed with {type(error).__name__}: {error}", "")
            outcome = self._outcome(failure, None, {}, context)
            raise
        finally:
            self._audit(target or str(name), arguments, context, outcome, began)

    def writes(self, name: str, arguments: Json, context: Context) -> bool:
        target = self._resolver.resolve(name, context)
        arguments = self.validators.check_arguments(target.name, target.source.schema(target.capability), arguments)
        if target.capability.effect == "read":  # whatever its arguments, so its intent need not be worked out
            return False
        return target.source.intent(target.capability, arguments, context).effect != "read"

    def names(self, context: Context) -> list[str]:
        return self._resolver.all_names(context)

    def callee(self, name: str, context: Context) -> Callee:
        return callee_of(self._resolver.resolve(name, context), self._catalog)

    async def note_files_given(self, alias: str, context: Context) -> None:
        catalog, project = self._catalog, str(context.project or "")
        async with lock(self._runtime.home.reconfiguring(alias)):  # or an add in progress would save over the note
            await self._runtime.store.write(note_files_given, catalog, self._runtime.secrets, alias, project)

    def note_failure(self, error: SutlerError) -> Json:
        from sutler.broker.reasons import note_error

        return note_error(self._runtime, error)

    def work_folder(self, folder: Path, maker: str, context: Context, *, reads: bool) -> WorkFolder:
        return self._deliveries.work_folder(folder, maker, context, reads=reads)

    async def admit(self, name: str, arguments: Json, context: Context) -> None:
        await self._admit(self._resolver.resolve(name, context), arguments, context)

    async def authorise(self, name: str, intent: Intent, context: Context) -> None:
        alias, _, local = name.partition(".")
        await self._guard().authorise_call(builtin_record(alias), Capability(local, {}), {}, intent, context)

    async def _resolve_once_started(self, name: str, context: Context) -> Target:
        await self._resolver.wait_for_start(name, context)
        return self._resolver.resolve(name, context)

    def _notices(self, context: Context) -> Json:
        """They go with the answer that the agent reads, also when a script made the call that caused them."""
        if context.depth or context.door == Door.NATIVE:
            return self._deliveries.notice(context) if context.door == Door.TRIGGER else {}  # only for Activity
        return self._deliveries.notice(context) | self._pool.restarts.notice(context) | self._planted.notice(context)

    async def _admit(self, target: Target, arguments: Json, context: Context) -> tuple[Intent, Json]:
        """Validate and authorise. Until this returns, the call has had no effect. Also gives the arguments to send."""
        if context.depth > MAX_DEPTH:
            message = f"Calls are nested more than {MAX_DEPTH} deep at {target.name}."
            raise SutlerError(Code.TOO_DEEP, message, "Check whether a tool calls itself.")
        guard, record = self._guard(), target.record
        if target.held:
            await guard.authorise_definition(record, target.capability, context)
            await self._runtime.store.write(self._release_holds)
        arguments = self.validators.check_arguments(target.name, target.source.schema(target.capability), arguments)
        intent = target.source.intent(target.capability, arguments, context)
        if target.instance and target.instance.lack:
            target.instance.lack.check(target.source.schema(target.capability), arguments)
        for check in context.checks:
            await check(callee_of(target, self._catalog, intent.reach), context)
        await guard.authorise_call(
            record,
            target.capability,
            arguments,
            intent,
            context,
            primitive=target.primitive,
            schema_of=target.source.schema,
        )
        return intent, arguments

    async def _start(
        self, target: Target, intent: Intent, arguments: Json, context: Context
    ) -> tuple[Target, Intent, Json]:
        """Starting shows the source's present definitions; if this one is not as it was, it is admitted afresh."""
        from sutler.broker.projects import note_arrival

        starts = 0
        while (instance := target.instance) and not instance.ready:
            starts += 1
            instance.busy += 1
            try:
                if not instance.connector.is_installed(instance.record):
                    await self._reinstall(instance, context)
                await note_arrival(self._runtime, self._catalog, self._guard().rules, instance.record)
                await instance.source.before_start(context)
                if instance.key:  # or it was reconfigured meanwhile
                    await self._pool.start(instance)
            except SutlerError as error:
                raise self._explained(error, target, context) from None
            finally:
                instance.busy -= 1
            before, target = target, self._resolver.resolve(target.name, context)
            again = starts < MAX_STARTS and instance.source.outdated()  # its files changed while it started
            if target.instance is not instance and target.record == before.record and not again:
                message = f"{before.record.alias} {instance.ended or 'was stopped'} just after it started."
                raise SutlerError(Code.SOURCE_STOPPED, message, "Try again; its log says why it stopped.")
            if target.held or (target.record, target.capability) != (before.record, before.capability):
                intent, arguments = await self._admit(target, arguments, context)
        return target, intent, arguments

    async def _reinstall(self, instance: Instance, context: Context) -> None:
        """It goes on if the caller gives up, since a large install can outlast a host's patience."""
        from sutler.broker.reinstall import reinstall

        work = reinstall(self._runtime, self._catalog, instance.connector, instance.record.alias, context)
        await asyncio.shield(self._tasks.start(work))

    async def _execute_and_sweep(self, target: Target, arguments: Json, context: Context) -> Json:
        """For a source with a writable folder. The call fails if it made a protected file, such as a git hook."""
        if not target.record.runs_code or context.door == Door.PROBE:
            return await self._execute(target, arguments, context)
        with self._planted.watching(target.record, context) as undone:
            result = await self._execute(target, arguments, context)
        return result | {"isError": True} if undone and context.door != Door.NATIVE else result

    async def _execute(self, target: Target, arguments: Json, context: Context) -> Json:
        """Send the call to its source, within its time limit. `Deliveries.run` calls this as `send`."""
        pool, instance, began = self._pool, target.instance, time.monotonic()
        if instance:
            instance.busy += 1
            if context.host not in instance.hosts:
                pool.restarts.called(instance, context.host)
        imported = target.record.imported
        deadline = Deadline(self._deadlines, context, imported.call_seconds if imported else 0, instance)
        try:
            with deadline as watched:
                result = await target.source.call(target.capability, arguments, watched)
        except TimeoutError:
            is_occupied = self._deadlines.has_task(instance)
            hung = instance is not None and not is_occupied and await pool.replace_if_hung(instance, began)
            raise _timeout(target, deadline.seconds, hung=hung) from None
        except asyncio.CancelledError:
            if instance and not self._deadlines.has_task(instance):
                pool.watch_for_hang(instance, began, silent_since=deadline.since)
            raise
        except SutlerError as error:
            raise self._explained(error, target, context, FinishedCall(began, arguments)) from None
        finally:
            if instance:
                instance.busy -= 1
                instance.used = time.monotonic()
        if instance:
            instance.unanswered.clear()
            if context.host not in instance.hosts:  # a remote's session was renewed for this very call
                pool.restarts.called(instance, context.host)
            if context.project not in instance.projects and context.door != Door.PROBE:
                instance.projects.add(context.project)
                note_call(self._runtime.store, self._catalog, target.record, context.project)
        pool.succeeded(target.record.alias)
        return result

    def _explained(
        self, error: SutlerError, target: Target, context: Context, call: FinishedCall | None = None
    ) -> SutlerError:
        """The error with its remedy: a request to the owner for a secret, or the access or program that is missing."""
        if not target.instance or context.unattended:
            return error
        if isinstance(error, NeedsInput):
            secret = all(missing.secret for missing in error.missing)
            return self._guard().wait_for(target.record, error.missing, context) if secret else error
        if error.code == Code.UNAUTHORIZED:
            self._guard().waiting.doubt(target.record, error.message, context)
        evidence = error.stderr if isinstance(error, StartFailure) else str(error.details.get("stderr") or "")
        return explain(error, _remedy(self._runtime, target, f"{error.message}\n{evidence}", call))

    def _finish(
        self, target: Target, result: Json, call: FinishedCall, context: Context, choose: bounding.Selector | None
    ) -> Json:
        """The result as the caller gets it: redacted, selected, cut to size, and with any hint."""
        failed, has_schema = result.get("isError"), "outputSchema" in target.capability.definition
        mismatch = self._mismatch(target, result) if has_schema and not failed else None
        # Redacted first: `select` could otherwise take a secret apart.
        clean: Json = self._runtime.secrets.redact(result)
        if context.door == Door.NATIVE:
            return clean
        result, hint = clean, {}
        if target.record.runs_code and not target.record.as_in_host and (call.is_error or _opens_with_failure(result)):
            hint = _remedy(self._runtime, target, text_of(result)[:8000], call)
        if failed and not hint:
            hint = self._key_advice(target.record, text_of(result))
        if choose and not failed:
            result = bounding.selected(result, choose)
        if not (context.depth or context.door == Door.PROBE or target.source.pages_itself):
            mounted = context.door == Door.MOUNT
            result = bounding.bound(
                result,
                self._handles,
                self._runtime.settings.max_result_chars,
                context,
                keep_structured=mounted and (has_schema or _is_shown_in_page(target, context)),
                quiet=mounted and bool(target.record.imported),  # the owner's own servers answer as they did before
            )
            if not may_return_files(target, self._catalog):
                self._handles.mark_fileless(result["_meta"][bounding.HANDLE])
            if context.door == Door.TOOL and not (choose or failed or target.record.sandbox == "builtin"):
                hint = hint or bounding.trimming_advice(clean, self._runtime.settings.max_result_chars)
        if hint and (failed or not context.depth):
            result = bounding.with_notice(result, hint)
        return bounding.marked(result, bounding.WARNING, mismatch) if mismatch else result

    def _key_advice(self, record: SourceRecord, failure: str) -> Json:
        """Many servers start with any key, and tell of a wrong one only in a tool's error."""
        from sutler.core.failures import LOGIN_ADVICE, advice_for
        from sutler.guard.waiting import command_for

        if record.imported or not (record.runs_code or record.kind == "remote") or advice_for(failure) != LOGIN_ADVICE:
            return {}
        commands = [f"`{command_for(record.alias, item)}`" for item in self._guard().waiting.given(record)]
        return {"next": f"If a key is wrong, ask the owner to run {' or '.join(commands)}."} if commands else {}

    def _mismatch(self, target: Target, result: Json) -> str | None:
        """A result that breaks its own outputSchema is evidence and a warning, and is still delivered."""
        schema = target.capability.definition["outputSchema"]
        if not isinstance(schema, dict):
            return None
        if "structuredContent" not in result:
            fault = "it has no structuredContent"
        elif problems := self.validators.problems(schema, result["structuredContent"]):
            fault = f"at {problems[0]['field']}"
        else:
            return None
        warning: str = self._runtime.secrets.redact(
            f"A result of {target.name} did not match its outputSchema: {fault}."
        )
        self._runtime.store.write_soon(self._evidence.warn, target.record, warning)
        return warning

    def _outcome(self, ending: Json | SutlerError, target: Target | None, notice: Json, context: Context) -> Json:
        """Keep a call's reason and files for the owner. Returns its outcome for the audit, with the host's name."""
        from sutler.broker.reasons import note_error, note_result
        from sutler.guard.requests import MAX_CLIENT_NAME

        runtime, source = self._runtime, target.record if target and target.instance else None
        files = runtime.secrets.redact({key: notice[key] for key in ("files", "more_files") if key in notice})
        if isinstance(ending, SutlerError):
            outcome = note_error(runtime, ending, source, **files)
        elif ending.get("isError"):
            outcome = note_result(runtime, ending, source, **files)
        else:
            outcome = {"status": "ok", "detail": runtime.details.keep(files)}
        return outcome | (
            {"client": runtime.secrets.redact(context.client)[:MAX_CLIENT_NAME]} if context.client else {}
        )

    def _without_query(self, intent: Intent) -> str:
        """A query holds arguments. It is cut after redaction, so that no secret is cut in two."""
        return str(self._runtime.secrets.redact(intent.destination)).partition("?")[0]

    def _audit(self, target: Target | str, arguments: Json, context: Context, outcome: Json, began: float) -> None:
        """Arguments and results are the user's data, and are left out."""
        self._runtime.audit.record(
            "call",
            alias=target.partition(".")[0][:64] if isinstance(target, str) else target.record.alias,
            capability=target[:200] if isinstance(target, str) else target.name,
            **outcome,
            door=context.door,
            host=context.host,
            ms=int((time.perf_counter() - began) * 100_000) / 100,  # five times as fast as `round`
        )
        ending, history = outcome.get("code") or outcome["status"], self._call_history()
        if not isinstance(target, str) and not (ending == "ok" and history.has_enough_of(target.capability)):
            seen = target.record, target.capability, arguments, context, ending, target.source
            if context.door == Door.MOUNT:  # after the answer has gone out
                asyncio.get_running_loop().call_soon(history.observe, *seen)
            else:
                history.observe(*seen)


def _timeout(target: Target, seconds: float, *, hung: bool) -> SutlerError:
    message = f"{target.name} gave no answer and no progress for {seconds:g} s, so it was cancelled."
    is_own = target.record.imported and target.record.imported.call_seconds
    limit = "the time limit in its entry, and import it again" if is_own else "`call_timeout`"
    if hung:
        message += " Its server had stopped answering, and starts afresh on its next use."
    return SutlerError(Code.TIMEOUT, message, f"It may have run. If it only needs longer, the owner can raise {limit}.")


def _is_shown_in_page(target: Target, context: Context) -> bool:
    """Then its structured content is for the page, which cannot fetch the rest of a preview."""
    return mcp.has_extension(context.abilities, mcp.APPS) and bool(mcp.pages_of(target.capability.definition))


def _opens_with_failure(result: Json) -> bool:
    """Many servers report a failure as an ordinary result."""
    try:
        return bool(_FAILED.search(result["content"][0]["text"][:200].partition("\n")[0].lower()))
    except (LookupError, TypeError, AttributeError):  # it does not begin with text
        return False


def _remedy(runtime: Runtime, target: Target, failure: str, call: FinishedCall | None) -> Json:
    """Fields for the answer: the program to install, the access to add, or else what the sandbox cannot do."""
    from sutler.process.system_programs import advice_for_failure

    missing_access = target.source.missing_access(failure, call)
    if target.record.runs_code and (advice := advice_for_failure(failure)):
        return {"next": advice}
    is_sandboxed = target.record.runs_code and target.record.confined
    if is_sandboxed and not missing_access and (limit := runtime.processes.backend().advice(failure)):
        return {"next": limit}
    return corrected_add(target.record, missing_access)
