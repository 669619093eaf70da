"""From a tool as it was given to a registered one: check, test, ask the owner if need be, and only then register."""

import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sutler.core.access import NO_ACCESS
from sutler.core.caller import Caller
from sutler.core.context import Callee, Context, Reach
from sutler.core.data import Json, digest
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.namespaces import Namespace, short_name, suffix_of
from sutler.core.source import Intent, builtin_record
from sutler.core.text import utc_time
from sutler.guard.guard import Guard
from sutler.guard.policy import PERMIT
from sutler.runtime import Runtime
from sutler.written_tools import author, folders
from sutler.written_tools.calls import FOR_THE_OWNER, Calls, calls_for
from sutler.written_tools.examples import ExampleRunner, parse_examples
from sutler.written_tools.grants import BOTH, grant_for, grant_name, intent_for, reach_and_hash
from sutler.written_tools.headers import requirements_of
from sutler.written_tools.runner import Runner
from sutler.written_tools.tool import ALIAS, Tool, checked_name
from sutler.written_tools.versions import Versions

RECORD = builtin_record(ALIAS)


class ToolRegistrar:
    """Writes, verifies, calls and removes written tools."""

    def __init__(self, runtime: Runtime, caller: Caller, guard: Guard, versions: Versions) -> None:
        self.runner = Runner(runtime, caller, guard)
        self._runtime = runtime
        self._caller = caller
        self._guard = guard
        self._versions = versions

    def intent(self, tool: Tool, context: Context, *, with_reach: bool = True) -> Intent:
        reach, code_hash = reach_and_hash(self._caller, tool.callee, _as_its_tenant(tool, context).nested(context.door))
        reasons = [f"A static check found: {flag}" for flag in tool.flags]
        if self._runtime.settings.autonomy == "ask":
            reasons.append("It runs code on this machine.")
        if reach == Reach(True, True) and (with_reach or reasons):
            reasons.append(BOTH)
        intent = intent_for(self._runtime, tool.full_name, code_hash, tool.effect, reasons, _shown(tool), NO_ACCESS)
        return replace(intent, summary=tool.description) if intent.grant else intent

    async def call(self, tool: Tool, arguments: Json, context: Context) -> Json:
        program = await self.runner.program(tool.full_name, tool.language, tool.code, context, tree=tool.tree)
        program = replace(program, has_files=tool.has_files)
        needed, context = partial(self._grant_to_send, tool), _as_its_tenant(tool, context)
        return await self.runner.call(program, tool.content_hash, tool.capabilities, needed, arguments, context)

    async def write(self, tool: Tool, definitions: Json, context: Context) -> Json:
        """`definitions` describes the declared capabilities, for a model that is to write the code."""
        tool = replace(tool, name=context.namespace.to_store(tool.name, self._stored_names()))
        stamped = replace(tool, generated_at=utc_time(self._runtime.clock()))
        try:
            if not tool.code:
                return await self._without_code(stamped, definitions, context)
            with self._calls("write", tool, context) as calls:
                return await self._submit(stamped, calls)
        except SutlerError as error:
            self._audit("write", tool, context, **self._caller.note_failure(error))
            raise

    async def verify(self, name: str, context: Context) -> Json:
        """Tests what is on disk, or with `NAME@N` an earlier version, and makes it live."""
        name, restoring, version = name.partition("@")
        name = self._to_change(name, context)
        await self._runtime.store.write(self._versions.catch_up, name)
        tool = self.version(name, version) if restoring else self._from_disk(name)
        with self._calls("verify", tool, context) as calls:
            stamped = replace(tool, generated_at=tool.generated_at or utc_time(self._runtime.clock()))
            answer = await self._submit(stamped, calls, from_disk=not restoring, draft=False)
        return answer | {"verdict": "verified"}

    def version(self, name: str, number: str) -> Tool:
        history = {str(tool.version): tool for tool, _ in self._versions.history(name)}
        if not history:
            raise _unknown(name, ())
        if number not in history:
            message = f"{ALIAS}.{name} has no version {number[:20]!r}."
            raise SutlerError(Code.NOT_FOUND, message, f"It has: {', '.join(history)}.")
        return history[number]

    def remove(self, name: str, context: Context) -> Json:
        name = self._to_change(name, context)
        full_name, rules = f"{ALIAS}.{name}", self._guard.rules
        for rule in rules.of(RECORD.identity):
            if rule.calls == (name,) or any(mark.startswith(PERMIT + grant_name(full_name)) for mark in rule.marks):
                rules.revoke(rule.id)
        self._versions.remove(name)
        self.runner.stop(full_name)
        self._runtime.audit.record("remove", alias=ALIAS, capability=full_name, status="ok", host=context.host)
        own = (tool for tool in self._versions.live().values() if context.namespace.owns(tool.name))
        users = [tool.full_name for tool in own if {full_name, short_name(full_name)} & set(tool.capabilities)]
        note = {"note": f"These tools call it, and will fail: {', '.join(users)}."} if users else {}
        return {"status": "ok", "alias": full_name, "removed": True, **note}

    def _to_change(self, name: str, context: Context) -> str:
        """The stored name of a tool or a draft that this caller may verify, restore or remove."""
        name, namespace = checked_name(name), context.namespace
        if not (stored := namespace.find(name, self._stored_names())):
            raise _unknown(name, filter(namespace.may_use, self._versions.live()))
        namespace.check_may_change(stored, f"{ALIAS}.{name}")
        return stored

    def _stored_names(self) -> set[str]:
        """Those of drafts too, which have only a folder."""
        return {*self._versions.live(), *(folder.name for folder in self._runtime.home.tools.glob("*"))}

    def _calls(self, verb: str, tool: Tool, context: Context) -> AbstractContextManager[Calls]:
        name, needed, context = tool.full_name, partial(_grant_to_show_the_model, tool), _as_its_tenant(tool, context)
        return calls_for(self._runtime, self._caller, self._guard, context, name, [verb, tool], ("llm.chat",), needed)

    def _grant_to_send(self, tool: Tool, readers: Collection[str], sender: Callee, context: Context) -> Intent:
        """The same grant that its declarations ask for, as what it leads to stands at this moment."""
        intent = grant_for(tool.full_name, reach_and_hash(self._caller, tool.callee, context)[1], BOTH, _shown(tool))
        return replace(intent, summary=tool.description)

    async def _without_code(self, tool: Tool, definitions: Json, context: Context) -> Json:
        missing, why = self._missing(tool, context), "With `examples`, a configured model would write it."
        if tool.examples and not missing:
            parse_examples(tool)
            try:
                with self._calls("author", replace(tool, generated_at=""), context) as calls:
                    return await author.write_body(tool, definitions, calls, partial(self._submit, calls=calls))
            except author.NoModel:
                why = "No model is set up to write it."
        code = author.skeleton(tool.language, tool.capabilities)
        contract = {"contract": f"{author.contract(tool.language)} {author.EXAMPLES}", "skeleton": code}
        if not tool.description.strip():
            next = "Nothing was saved. Repeat the call with `description`, `code` and `examples`."
            return {"status": "ok", "name": tool.full_name, "registered": False, **contract, "next": next}
        folder = await self._runtime.store.write(self._versions.save_draft, replace(tool, code=code), missing)
        self._audit("write", tool, context, status="draft")
        return {
            "status": "ok",
            "name": tool.full_name,
            "registered": False,
            "draft": True,
            "path": str(folder),
            **contract,
            "missing_capabilities": list(missing),
            **({"near_matches": missing} if missing else {}),
            "next": f"This draft cannot be called. {why} Repeat the call with `code` and `examples`.",
        }

    async def _submit(self, tool: Tool, calls: Calls, *, from_disk: bool = False, draft: bool = True) -> Json:
        missing = self._missing(tool, calls.context)
        try:
            if missing:
                raise _missing_error(missing)
            tool, results = await self._test(tool, calls)
        except SutlerError as error:
            live = self._versions.live().get(tool.name)
            error.details |= {"registered": False, "live_version": live and live.version}
            if error.details.get("cause") == Code.TOOL_FAILED or error.code == Code.BAD_HEADER:
                error.details["contract"] = author.contract(tool.language)
            if draft:
                error.details["path"] = str(await self._runtime.store.write(self._versions.save_draft, tool, missing))
            if live and error.code not in FOR_THE_OWNER and not self._versions.is_edited(tool.name):
                error.next += f" Version {live.version} stays live."
            raise
        by = {"tenant": calls.context.tenant, "project": str(calls.context.project or "")}
        tool = await self._register(replace(tool, **by), from_disk)
        self._audit("write" if draft else "verify", tool, calls.context, status="ok", version=tool.version)
        return {
            "status": "ok",
            "name": tool.full_name,
            "registered": True,
            "version": tool.version,
            "sha256": folders.sha256_of(tool),
            "path": str(self._versions.folder(tool.name)),
            "sandbox": self._runtime.processes.backend().name,
            "capabilities": list(tool.capabilities),
            "missing_capabilities": [],
            **({"dependencies": list(tool.pins)} if tool.pins else {}),
            "results": results,
            "next": f"Call it with `capability_invoke`, as {tool.full_name}.",
        }

    async def _register(self, tool: Tool, from_disk: bool) -> Tool:
        store = self._runtime.store
        tool = await store.write(self._versions.register, tool, from_disk=from_disk)
        store.write_soon(self._versions.catch_up, tool.name)
        if tool.environment:
            store.write_soon(lambda: self._versions.keep_environments(tool.name, self._versions.history(tool.name)))
        return tool

    async def _test(self, tool: Tool, calls: Calls) -> tuple[Tool, list[object]]:
        """Reach is asked for last, so that the owner is not troubled with code that fails."""
        examples, context = parse_examples(tool), calls.context
        tool = replace(tool, flags=findings_in(tool), has_files=True)
        granted = False

        async def authorise(with_reach: bool = True) -> None:
            nonlocal granted
            if not granted and (intent := self.intent(tool, context, with_reach=with_reach)).grant:
                await self._caller.authorise(tool.full_name, intent, context)
                granted = True

        await authorise(with_reach=False)
        program = await self.runner.program(
            tool.full_name, tool.language, tool.code, context, writing=True, tree=tool.tree
        )
        program = replace(program, has_files=True)
        own_calls = calls.of_other_code(tool.full_name, tool.capabilities, partial(self._grant_to_send, tool))
        results = await ExampleRunner(tool, program, self.runner, own_calls).run(examples)
        await authorise()
        prefix = program.spec.prefix
        return replace(tool, environment=prefix.name if prefix else "", pins=_pins(prefix)), results

    def _missing(self, tool: Tool, context: Context) -> dict[str, list[str]]:
        known = {*self._caller.names(context), *tool.own_names} if tool.capabilities else set()
        lacking = [name for name in tool.capabilities if name not in known and not self._exists(name, context)]
        return {name: not_found("", name, sorted(known), "").details["nearest"] for name in lacking}

    def _exists(self, name: str, context: Context) -> bool:
        """For a name that is not listed, as that of a service is not until it is configured."""
        try:
            return self._caller.callee(name, context).name == name
        except SutlerError:
            return False

    def _from_disk(self, name: str) -> Tool:
        try:
            return folders.load(self._versions.folder(name), name)
        except SutlerError as error:
            if error.code != Code.NO_FILE:
                raise
            if live := self._versions.live().get(name):  # a lost file comes back, and an edit beside it is kept
                entry = self._versions.folder(name) / folders.entry_of(live)[0]
                return replace(live, code=folders.code_in(entry)) if entry.exists() else live
            raise _unknown(name, ()) from None

    def _audit(self, event: str, tool: Tool, context: Context, **fields: object) -> None:
        about = {"capability": tool.full_name, "sha256": folders.sha256_of(tool), "host": context.host}
        self._runtime.audit.record(event, alias=ALIAS, **about, **fields)


def _unknown(name: str, known: Iterable[str]) -> SutlerError:
    names = [f"{ALIAS}.{short_name(other)}" for other in known]
    return not_found("written tool", f"{ALIAS}.{name}", names, f"`capability_list` of `{ALIAS}` shows them.")


def _as_its_tenant(tool: Tool, context: Context) -> Context:
    """When the owner runs another tenant's tool, the names that it declares mean what they do for that tenant."""
    foreign = context.namespace.manages_all and not context.namespace.owns(tool.name)
    return replace(context, namespace=Namespace((suffix_of(tool.name),))) if foreign else context


def _shown(tool: Tool) -> str:
    return f"It may call: {', '.join(tool.capabilities) or 'nothing'}\nIts code ({tool.language}):\n{tool.code}"


def _grant_to_show_the_model(tool: Tool, readers: Collection[str], sender: Callee, context: Context) -> Intent:
    return grant_for(
        tool.full_name,
        digest([sender.name, tool.description, tool.capabilities, tool.examples, str(context.project or "")])[:32],
        "Its test read files and failed. For a repair, the model is sent the failure, which can quote them.",
        f"The tool is to do this: {tool.description}",
    )


def _missing_error(missing: dict[str, list[str]]) -> SutlerError:
    named = (f"{name[:200]} (nearest: {', '.join(near)})" if near else name[:200] for name, near in missing.items())
    return SutlerError(
        Code.MISSING_CAPABILITIES,
        f"The tool is not registered, since it declares what does not exist: {'; '.join(named)}.",
        "Correct the names, or add their source with `capability_add`, and write it again.",
        missing_capabilities=list(missing),
        near_matches=missing,
    )


def findings_in(tool: Tool) -> tuple[str, ...]:
    """Its description reaches every later agent, and its dependencies are installed: both get a source's checks."""
    from sutler.guard.checks import names, wording

    dependencies = requirements_of(tool.code)[0] if tool.language == "python" else []
    packages = (re.split(r"[^\w.-]", line.strip(), maxsplit=1)[0].lower() for line in dependencies)
    found = [finding for package in packages for finding in names.package_findings(f"pypi:{package}")]
    return *wording.findings_in(tool.definition), *found


def _pins(prefix: Path | None) -> tuple[str, ...]:
    lock = (prefix / "requirements.lock").read_text("utf-8") if prefix else ""
    return tuple(re.findall(r"^[\w.-]+==[^\s\\;]+", lock, re.MULTILINE))
