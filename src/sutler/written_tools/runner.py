"""Running a tool's code to its result or to a clear error. Whatever happens, all that it started ends with the run."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sutler.core.access import NO_ACCESS, Access
from sutler.core.caller import Caller, Listed, VoidRun, WorkFolder
from sutler.core.context import Context
from sutler.core.data import Json, check_nesting, decode, encode
from sutler.core.errors import Code, SutlerError
from sutler.core.results import json_result
from sutler.core.text import summary
from sutler.files.caller_paths import CallerPaths
from sutler.files.names import is_manifest
from sutler.files.opening import create_file
from sutler.guard.guard import Guard
from sutler.process.system_programs import advice_for_failure
from sutler.runtime import Runtime
from sutler.written_tools.calls import CallFailed, Calls, calls_for
from sutler.written_tools.grants import GrantNeeded
from sutler.written_tools.headers import requirements_of
from sutler.written_tools.tool import READ, Language
from sutler.written_tools.tool_process import MAX_SHELL_OUTPUT, ProcessSpec, ToolProcess, WarmPool

SHOWN_TRACEBACK = 6000
CHECK_SECONDS = 0.1  # between looks at whether a run has become void
REFUSED = re.compile("Read-only file system|EROFS|Permission denied|EACCES|not permitted|EPERM")
NO_SUCH_FILE = re.compile("No such file|ENOENT")


class Program(msgspec.Struct, frozen=True):
    """Code that is ready to run, with its dependencies installed."""

    name: str
    code: str
    spec: ProcessSpec
    has_files: bool = False  # what it leaves in its working folder is delivered


class Outcome(NamedTuple):
    """What one run of a tool gave."""

    result: Any
    made: list[Path]  # in a test, the files that it would have delivered


class _Job(NamedTuple):
    """What stays the same when a run is repeated."""

    program: Program
    arguments: Json
    calls: Calls
    seconds: float
    given: Mapping[str, bytes]


class Runner:
    """Runs programs in sandboxed processes, and answers their calls."""

    def __init__(self, runtime: Runtime, caller: Caller, guard: Guard) -> None:
        self.runtime = runtime
        self.caller = caller
        self._guard = guard
        self._pool = WarmPool(runtime)
        self._running: dict[ToolProcess, str] = {}

    async def program(
        self,
        name: str,
        language: Language,
        code: str,
        context: Context,
        access: Access = NO_ACCESS,
        *,
        writing: bool = False,
        tree: str = "",
    ) -> Program:
        """Installs its dependencies the first time. Where there is no sandbox, the guard must have been asked."""
        if self.runtime.processes.backend().name == "none":
            access = Access(sandbox=False)
        bash = language == "sh" and re.match(r"#!.*\bbash\b", code)
        spec = ProcessSpec(language, name.partition(".")[0], "bash" if bash else "", access=access)
        dependencies, python = requirements_of(code) if language == "python" else ([], "")
        if dependencies or (python and not _runs_on_ours(python)):
            from sutler.written_tools.dependencies import Dependencies

            wanted = Dependencies(self.runtime, self._guard.authorise_add, name, dependencies, python, context, tree)
            made = await wanted.install(code, writing=writing)
            spec = msgspec.structs.replace(spec, program=str(made.python), prefix=made.prefix)
        return Program(name, code, spec)

    async def call(
        self,
        program: Program,
        version: str,
        declared: Collection[str],
        needed: GrantNeeded,
        arguments: Json,
        context: Context,
    ) -> Json:
        """Runs it with a journal. `version` tells this code from other code of the same name."""
        name, what = program.name, [program.name, version, arguments]
        with calls_for(self.runtime, self.caller, self._guard, context, name, what, declared, needed) as calls:
            result, _ = await self.run(program, arguments, calls, self.runtime.settings.call_timeout)
            return json_result(calls.result(result))

    async def run(
        self, program: Program, arguments: Json, calls: Calls, seconds: float, given: Mapping[str, bytes] | None = None
    ) -> Outcome:
        """`seconds` is for its own work: the time that its calls take does not count.

        An example's `given` files take the place of the project.
        """
        job, before = _Job(program, arguments, calls, seconds, given or {}), calls.run.calls_made
        try:
            return await self._run_on_true_files(job, [])
        except SutlerError as error:
            # Only this failure shows that it opens a file from elsewhere itself, and does not hand the name to a call.
            blocked = (error.details.get("blocked") or {}).get("read", ())
            may_repeat = blocked and _may_read(program, calls) and not given and calls.run.calls_made == before
            if not (may_repeat and (outside := self._files_outside(arguments, calls.context))):
                raise
        return await self._run_on_true_files(job, outside)

    async def _run_on_true_files(self, job: _Job, outside: list[str]) -> Outcome:
        """Each void run leads to more true files, and the last is in the project itself."""
        listed, before = Listed(), job.calls.run.writing_calls
        while True:
            try:
                return await self._run(job, outside, listed)
            except VoidRun as void:
                listed = void.listed
            if job.calls.run.writing_calls != before:
                raise SutlerError(
                    Code.TOOL_FAILED,
                    f"{job.program.name} searched its folder after a call that writes, and may have missed files.",
                    "Have it search before that call, or search $SUTLER_PROJECT.",
                )

    async def _run(self, job: _Job, outside: list[str], listed: Listed) -> Outcome:
        program, arguments, calls, _, given = job
        context, spec = calls.context, program.spec
        if reads := _may_read(program, calls) and not given:
            if not listed.depth:  # or it was admitted for the void run
                await calls.admit_reading(str(context.project))
            for path in outside:
                await calls.admit_reading_once(path)
            spec = self._with_project(spec, arguments, outside, context)
        process = await self._pool.take(spec)
        self._running[process] = program.name
        try:
            with process.in_use():
                if not program.has_files:
                    process.begin(program.code, arguments)
                    return Outcome(await _converse(job, process, None), [])
                work = self.caller.work_folder(process.work, program.name, context, reads=reads)
                for name, data in given.items():
                    create_file(process.work / name, data)
                arguments = await work.fill(arguments, program.code, listed)
                if work.has_copies and not reads:
                    await calls.admit_reading(str(context.project))
                _check_listings(work)  # on a disk where a listing cannot be noticed
                process.begin(program.code, arguments, work.runs_in)
                return await _run_in(job._replace(arguments=arguments), process, work)
        finally:
            del self._running[process]
            if not (outside or context.is_command):
                self._pool.refill(spec)

    def _with_project(self, spec: ProcessSpec, arguments: Json, outside: list[str], context: Context) -> ProcessSpec:
        """It sees what `fs.read` gives for free: the project, the caller's outbox, and others that are named."""
        paths = CallerPaths(self.runtime.home, context)
        named = _files_named(arguments, paths, str(paths.outbox.parent))
        outboxes = (str(path.parent) for path in named if paths.in_outbox(path))
        read = {str(context.project), str(paths.made_outbox()), *outboxes, *outside}
        access = msgspec.structs.replace(spec.access, read=tuple(sorted(read)))
        return msgspec.structs.replace(spec, access=access, project=context.project)

    def _files_outside(self, arguments: Json, context: Context) -> list[str]:
        """Not a manifest, of which `fs.read` gives only a cleaned copy."""
        paths = CallerPaths(self.runtime.home, context)
        named = (path for path in _files_named(arguments, paths, os.sep) if not is_manifest(path))
        return [str(path) for path in named if not (paths.in_project(path) or paths.in_outbox(path))]

    def stop(self, name: str) -> None:
        for process in [process for process, running in self._running.items() if running == name]:
            process.child.kill(f"{name} was removed")

    async def close(self) -> None:
        await self._pool.close()


def _may_read(program: Program, calls: Calls) -> bool:
    context = calls.context
    return program.has_files and READ in (calls.declared or ()) and context.sees("fs") and bool(context.project)


def _files_named(arguments: Json, paths: CallerPaths, prefix: str) -> Iterator[Path]:
    """Those that the path policy shows, of the arguments and their items that start with `prefix`."""
    for value in arguments.values():
        for name in value if isinstance(value, list) else [value]:
            with contextlib.suppress(SutlerError):
                if isinstance(name, str) and name.startswith(prefix) and os.path.isfile(name):
                    paths.open(path := paths.to_read(name)).close()
                    yield path


async def _run_in(job: _Job, process: ToolProcess, work: WorkFolder) -> Outcome:
    """Only a run that has returned its result delivers."""
    calls, before = job.calls, job.calls.run.calls_made
    try:
        result = work.corrected(await _converse(job, process, work))
    except SutlerError as error:
        error.message, error.details = work.corrected([error.message, error.details])
        if work.runs_in != process.work and REFUSED.search(error.details.get("traceback") or ""):
            error.next = "Give it the path of each file that it makes as an argument."
        raise
    # The sandbox has a /tmp and a home of its own, where such a write seems to succeed.
    if calls.run.calls_made == before and (lost := work.output_elsewhere(job.arguments)):
        message = f"Nothing was saved at {lost}: a tool's files can go only to the project."
        raise SutlerError(Code.NOT_ALLOWED, message, "Give a path in the project.")
    if not (work.has_copies or await work.has_changes()):
        return Outcome(result, [])
    await process.finish()
    if calls.context.is_test:
        return Outcome(result, work.made())
    if await work.has_changes():
        await calls.deliver_once(work)
    return Outcome(result, [])


async def _converse(job: _Job, process: ToolProcess, work: WorkFolder | None) -> Any:
    name, left = job.program.name, job.seconds
    while left > 0:
        began = time.monotonic()
        try:
            async with asyncio.timeout(min(left, CHECK_SECONDS) if work else left):
                message = await process.receive()
        except TimeoutError:
            _check_listings(work)
            continue
        finally:
            left -= time.monotonic() - began
        _check_listings(work)
        match message:
            case ["result", text]:
                return _checked(_parsed(text, "The result"))
            case ["output", _, text] if len(text.encode()) > MAX_SHELL_OUTPUT:
                text = f"The tool printed more than {MAX_SHELL_OUTPUT >> 20} MiB, and was stopped."
                raise SutlerError(Code.TOO_MUCH_OUTPUT, text, "Fix it.")
            case ["output", "0", text]:
                return _checked(_shell_result(text))
            case ["output", status, text]:
                stderr = await process.printed()
                raise _failure(name, process, f"{stderr}\n(exit code {status[:10]})" if stderr else "", status, text)
            case ["failure", traceback]:
                raise _failure(name, process, traceback, "", await process.printed())
            case [word, *fields]:
                process.reply(*await _reply(word, fields, work, job))
            case _:
                raise _failure(name, process, await process.printed(), str(await process.child.wait()), "")
    text = f"{name} was stopped: it ran for {job.seconds:g} s without finishing."
    raise SutlerError(Code.TIMEOUT, text, "Look for an endless loop.", printed=await process.printed() or None)


def _check_listings(work: WorkFolder | None) -> None:
    if work and (listed := work.listed_links()):
        raise VoidRun(listed)


async def _reply(word: str, fields: list[str], work: WorkFolder | None, job: _Job) -> tuple[str, bytes]:
    is_call = word == "call" and len(fields) == 2
    try:
        value = _parsed(fields[1], fields[0]) if is_call else _shell_answer(word, fields, job.arguments)
        if is_call and work:
            check_nesting(value, "The arguments value")
            value = work.corrected(value)
    except SutlerError as error:
        return error.code, error.message.encode(errors="replace")
    try:
        if is_call:
            sent, value = value, await job.calls.call(fields[0], value)
            if work and fields[0] != READ:
                await work.refresh(sent)
    except CallFailed as failure:
        return re.sub(r"\W", "_", failure.code), failure.message.encode(errors="replace")
    if job.program.spec.language == "sh" and isinstance(value, str | None):
        return "ok", (value or "").encode(errors="replace")
    return "ok", encode(value)


def _checked(value: Any) -> Any:
    check_nesting(value, "The result")
    return value


def _failure(name: str, process: ToolProcess, traceback: str, exit_code: str, printed: str) -> SutlerError:
    lines = [line for line in traceback.splitlines() if line.strip() and not line.startswith(("    at ", "(exit code"))]
    cause = summary(lines[-1], 400) if lines else f"it ended with exit code {exit_code[:10]} and no result"
    missing_access = process.child.missing_access(traceback)
    known = advice_for_failure(f"{printed}\n{traceback}") or (None if missing_access else process.advice(traceback))
    return SutlerError(
        Code.TOOL_FAILED,
        f"{name} failed: {cause}",
        known or _advice(missing_access, traceback, process.spec),
        blocked=missing_access.shown() if missing_access else None,
        traceback=traceback[-SHOWN_TRACEBACK:].strip() or None,
        printed=printed[-2000:] or None,
    )


def _runs_on_ours(versions: str) -> bool:
    from sutler.packages.uv import fits, own_python

    return fits(own_python().version, versions)


def _advice(missing_access: Access | None, traceback: str, spec: ProcessSpec) -> str:
    if spec.project and missing_access and missing_access.write and not missing_access.network:
        return (
            "The tool cannot change an existing file, or write outside the project. Give it a new path in the project "
            "as an argument, and have it write to that path as given."
        )
    if missing_access:
        through = "`http.get`, or a connected source" if missing_access.network else "`fs.read` or `fs.write`"
        return f"The sandbox kept the tool from what is in `blocked`. Its code must go through `call`, with {through}."
    if not spec.access.read and NO_SUCH_FILE.search(traceback):
        return f"Correct the arguments, or fix the tool. To open the project's files, it must declare `{READ}`."
    return "Correct the arguments, or fix the tool."


def _shell_answer(word: str, fields: list[str], arguments: Json) -> Any:
    """sh has no JSON, so Sutler answers `arg`, `get`, `object` and `now` for it."""
    match word, fields:
        case "arg", [path]:
            return _part(arguments, path)
        case "get", [path, text]:
            return _part(_parsed(text, "get"), path)
        case "object", pairs:
            return dict(map(_member, pairs))
        case "now", []:
            return time.time_ns() // 1_000_000
    raise SutlerError(Code.BAD_REQUEST, f"The tool sent {word[:40]!r}, which is not a request.", "Use `call`.")


def _shell_result(output: str) -> Any:
    """All of it as JSON; else the object or list that it ends with, after any stray `echo`; else the text."""
    output = output.rstrip("\n")
    starts = [output.rfind(f"\n{bracket}") for bracket in "{["]
    for start in (0, *sorted(start for start in starts if start > 0)):
        with contextlib.suppress(ValueError):
            return decode(output[start:])
    return output or None


def _parsed(text: str, where: str) -> Any:
    try:
        return decode(text)
    except ValueError as error:
        message = f"{where}: {summary(text, 80)!r} is not JSON: {error}."
        raise SutlerError(Code.BAD_JSON, message, "Correct it.") from error


def _part(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in filter(None, path.split(".")):
        try:
            value = value[int(step)] if isinstance(value, list) else value[step]
        except (LookupError, TypeError, ValueError):
            return None
    return value


def _member(pair: str) -> tuple[str, Any]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise SutlerError(Code.BAD_JSON, f"object: {pair[:80]!r} is not key=text or key:=JSON.", "Correct it.")
    return (key[:-1], _parsed(value, f"object {key}=")) if key.endswith(":") else (key, value)
