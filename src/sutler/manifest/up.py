"""`sutler up`: plan → one request → add the sources side by side → register the written tools.

Each source goes through the ordinary add. One that fails leaves what had its alias as it was, and stops no other.
"""

import asyncio
import contextlib
import graphlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sutler.broker.broker import Broker
from sutler.broker.catalog import tools_of
from sutler.broker.operations.add import establish
from sutler.broker.operations.verify import Expected
from sutler.broker.operations.write import written_tools
from sutler.broker.reasons import note_error
from sutler.core.context import Context
from sutler.core.data import Json, digest
from sutler.core.errors import Code, Missing, SutlerError, not_found
from sutler.core.source import Listing, PlanOutdated, SourceRecord
from sutler.files.opening import folder_holding
from sutler.files.text import explained
from sutler.manifest import LOCK, MANIFEST
from sutler.manifest.definitions import changed_tools, definition_hashes
from sutler.manifest.ledger import Ledger
from sutler.manifest.reading import Setup
from sutler.manifest.sources import WantedSource, reaches_only
from sutler.manifest.status import drift_of, existing_setup, lacking_secrets
from sutler.manifest.steps import Planner, Step, ask_once
from sutler.manifest.tool_files import WantedTool
from sutler.packages.dependency_trees import TreeStore, differs_from_lock
from sutler.written_tools.registrar import RECORD, findings_in

AT_ONCE = 4
DONE = ("ok", "added")


async def up(broker: Broker, context: Context, take_over: Collection[str] = (), unlock: Collection[str] = ()) -> Json:
    """Runs as a job, so that it goes on if the host stops waiting. `unlock` names entries whose pins are ignored."""

    async def work(own: Context) -> Json:
        setup = existing_setup(broker, own)
        for name in {*take_over, *unlock} - setup.wanted.keys():
            raise not_found(f"entry of {MANIFEST}", name, setup.wanted, "`sutler up --check` lists them.")
        return await _Up(broker, own, setup, take_over, unlock).run()

    key = digest([MANIFEST, str(context.project), context.tenant, sorted(take_over), sorted(unlock)])
    return await broker.jobs.run(key, work, context, lambda answer: answer["status"] == "ok")


class _Up:
    """One run, with the outcome of each entry."""

    def __init__(
        self, broker: Broker, context: Context, setup: Setup, take_over: Collection[str], unlock: Collection[str]
    ) -> None:
        self._broker, self._context, self._setup, self._unlock = broker, context, setup, unlock
        self._home = broker.runtime.home
        self._planner = Planner(broker, context, setup, take_over)
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._items: dict[str, Json] = {}

    async def run(self) -> Json:
        project, ledger = self._setup.project, Ledger.load(self._home, self._setup.project)
        steps = [step for step in await asyncio.gather(*map(self._step, self._setup.wanted.values())) if step]
        if steps:
            await ask_once(self._broker, self._context, steps, ledger, project)
        async with asyncio.TaskGroup() as adds:
            for step in steps:
                if isinstance(step.wanted, WantedSource) and step.planned:
                    adds.create_task(self._add(step.wanted, step.planned))
        for wanted in _callees_first([step.wanted for step in steps if isinstance(step.wanted, WantedTool)]):
            with self._reporting(wanted.name):
                await self._register(wanted)
        for name in (name for name, item in self._items.items() if item["state"] in DONE):
            ledger.agreed[name] = self._setup.wanted[name].fingerprint
            ledger.approved.pop(name, None)
        ledger.save(self._home, project)
        return self._answer()

    async def _step(self, wanted: WantedSource | WantedTool) -> Step | None:
        if wanted.name in self._unlock:
            wanted = (
                replace(wanted, lock=None) if isinstance(wanted, WantedTool) else replace(wanted, written_lock=None)
            )
        with self._reporting(wanted.name):
            drift = drift_of(self._broker, wanted, self._setup.project)
            if drift and self._setup.has_lock and not wanted.lock and wanted.name not in self._unlock:
                next = "If it is new, the owner runs `sutler up --unlock NAME` and then `sutler export`."
                raise SutlerError(Code.LOCK_MISMATCH, f"{LOCK} does not pin it.", next)
            if isinstance(wanted, WantedTool):
                if drift or (wanted.lock and not wanted.is_pinned):
                    return self._planner.tool_step(wanted, drift)
                self._items[wanted.name] = {"state": "ok"}
            elif drift or wanted.name in self._unlock:
                return await self._planner.source_step(wanted, drift or "is installed again")
            elif lacking := lacking_secrets(self._broker, wanted):
                needs = [Missing(name, "variable", secret=True) for name in lacking]
                raise self._broker.guard.wait_for(
                    self._broker.catalog.sources[wanted.name].record, needs, self._context
                )
            else:
                self._items[wanted.name] = {"state": "ok"}
                return await self._planner.grant_step(wanted)
        return None

    async def _add(self, wanted: WantedSource, planned: SourceRecord) -> None:
        expected = Expected(partial(self._prepared, wanted), partial(self._check_tools, wanted))
        async with self._slots:
            with self._reporting(wanted.name):
                _make_folders(wanted)
                try:
                    added = await establish(self._broker, self._context, planned, expected=expected)
                except PlanOutdated as outdated:  # its dependencies are on the project's own index
                    outdated.next = "Run it again: the request then includes that index."
                    raise
                told = {key: added[key] for key in ("version", "total", "note", "warnings", "held") if added.get(key)}
                self._finished(wanted.name, told)

    def _prepared(self, wanted: WantedSource, record: SourceRecord) -> SourceRecord:
        """Only now is it known where a service's document leads, and so which secrets it would find."""
        self._planner.check_folders(record)
        self._planner.check_secrets(record)
        if not record.runs_code and not reaches_only(record.access, wanted.access):
            message = f"It would reach {', '.join(record.access.network)}, which is more than its `network` lists."
            raise SutlerError(Code.NOT_ALLOWED, message, f"If that is right, the owner lists it in {MANIFEST}.")
        declared = {need.name: need for need in (*record.optional_secrets, *record.secrets)}
        needs = [declared.get(name) or Missing(name, "variable", secret=True) for name in wanted.entry.secrets]
        secrets = tuple(dict.fromkeys([*record.secrets, *needs]))
        return replace(record, secrets=secrets, tool_rules=wanted.entry.tool_rules)

    def _check_tools(self, wanted: WantedSource, record: SourceRecord, listing: Listing) -> None:
        found = definition_hashes(record, tools_of(listing), self._home)
        if wanted.lock and wanted.lock.tools is not None and (changed := changed_tools(wanted.lock.tools, found)):
            raise differs_from_lock(f"Its tools are not those that {LOCK} pins: {changed}.")

    async def _register(self, wanted: WantedTool) -> None:
        broker, context, tool = self._broker, self._context, wanted.tool
        needed = {name for called in tool.capabilities for name in (called, called.partition(".")[0])} - {wanted.name}
        if lacking := sorted(name for name in needed & self._items.keys() if self._items[name]["state"] not in DONE):
            self._items[wanted.name] = {"state": "waiting", "message": f"It needs {', '.join(lacking)} first."}
            return
        if wanted.lock:
            TreeStore(self._home).put(wanted.lock.tree)
            tool = replace(tool, tree=wanted.lock.tree.key)
        registrar = written_tools(broker.builtins, context).registrar
        grant = registrar.intent(replace(tool, flags=findings_in(tool)), context).grant
        if grant and broker.runtime.settings.autonomy != "full":  # the request showed its code and what it calls
            await broker.runtime.store.write(broker.guard.permit, RECORD, grant)
        context.report(0, None, f"testing {wanted.name}")
        await registrar.write(tool, {}, context)
        self._finished(wanted.name, {})

    def _finished(self, name: str, told: Json) -> None:
        self._items[name] = {"state": "added", **told}
        self._context.report(0, None, f"{name} is ready ({len(self._items)} of {len(self._setup.wanted)})")

    @contextlib.contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except SutlerError as error:
            if error.code == Code.BAD_HASH:
                error = differs_from_lock(error.message)
            elif error.code == Code.INSTALL_FAILED and self._setup.wanted[name].lock:
                error.next = "Check that your package index has the pinned versions, or run `sutler up --unlock NAME`."
            self._broker.runtime.audit.record("up", alias=name, **note_error(self._broker.runtime, error))
            told = error.answer() | {"next": error.next.replace("--unlock NAME", f"--unlock {name}")}
            self._items[name] = {"state": told.pop("status"), **told}

    def _answer(self) -> Json:
        """Its status and its `next` are those of the entries that most need someone."""
        items = [{"name": name, **self._items[name]} for name in self._setup.wanted]
        unpinned = [name for name, wanted in self._setup.wanted.items() if not wanted.is_pinned or name in self._unlock]
        note = {"note": f"`sutler export` pins {', '.join(unpinned)} in {LOCK}."} if unpinned else {}
        for status in ("error", "needs_approval", "needs_input"):
            if stopped := [item for item in items if item["state"] == status]:
                message = f"Not set up: {', '.join(item['name'] for item in items if item['state'] not in DONE)}."
                next = " ".join(dict.fromkeys(item["next"] for item in stopped))
                return {"status": status, "code": stopped[0]["code"], "message": message, "items": items, "next": next}
        next = "`capability_list` with an alias shows its capabilities."
        return {"status": "ok", "items": items, **note, "next": next}


def _make_folders(wanted: WantedSource) -> None:
    """Git keeps no empty folder. A link that has appeared on the path since it was checked is refused."""
    for folder in map(Path, wanted.access.folders):
        with explained(folder, "made"), folder_holding(folder / "any", create=True):
            pass


def _callees_first(tools: list[WantedTool]) -> list[WantedTool]:
    by_name = {wanted.name: wanted for wanted in tools}
    calls = {name: by_name.keys() & set(wanted.tool.capabilities) - {name} for name, wanted in by_name.items()}
    try:
        return [by_name[name] for name in graphlib.TopologicalSorter(calls).static_order()]
    except graphlib.CycleError:  # each then fails, and names the one that it lacks
        return tools
