"""Learns from calls which arguments work, and gives the broker these recipes and the skills that go in answers.

Nearly every call passes `observe`, so it only counts in memory, and the counts are stored later.
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cachetools import FIFOCache

from sutler.core.context import Context, Door
from sutler.core.data import Json, encode
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Capability, Source, SourceRecord
from sutler.runtime import Runtime
from sutler.skills.argument_templates import ArgumentTemplater, FailedCall, ObservedCalls
from sutler.tasks import warn

if TYPE_CHECKING:
    from sutler.skills.library import Library
    from sutler.skills.recipes import Recipes

FLUSH_SECONDS = 2.0
ENOUGH = 16  # successes of one capability that are noted in that time
FIX_SECONDS = 600  # a success later than this is not taken for the fix of a failure
KEPT = 512  # of templaters, of failures that await a fix, and of unwritten notes
# Failures that other arguments can mend. A refusal by the guard or the owner is not one: going round it is no lesson.
MENDABLE = {
    *(Code.INVALID_ARGUMENTS, Code.BAD_ARGUMENTS, Code.BAD_PATH, Code.BAD_REQUEST, Code.BAD_URL, Code.NOT_FOUND),
    *(Code.NO_FILE, Code.NOT_TEXT, Code.TOO_LARGE, Code.TOO_MANY),
    *(Code.TOOL_ERROR, Code.SOURCE_ERROR, Code.HTTP_ERROR, Code.TIMEOUT),
}


class CallHistory:
    """Collects the shapes of calls, stores them as recipes, and offers recipes and skills back to the agent."""

    def __init__(self, runtime: Runtime, library: Callable[[], "Library"]) -> None:
        self._runtime = runtime
        self._library = library
        self._on = runtime.settings.learn
        # By the capability's id. The capability is kept too, so that its id is not reused.
        self._templaters = FIFOCache[int, tuple[Capability, ArgumentTemplater]](KEPT)
        self._notes: dict[object, ObservedCalls] = {}
        self._failures = FIFOCache[tuple[str, str, str], FailedCall](KEPT)  # by host, alias and capability
        self._successes: dict[int, int] = {}  # since the notes were stored, by the capability's id
        self._guided: set[tuple[str, str]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._trouble = ""

    def has_enough_of(self, capability: Capability) -> bool:
        """Whether another success teaches nothing just now, as in a script's loop."""
        return self._successes.get(id(capability), 0) >= ENOUGH

    def observe(
        self,
        record: SourceRecord,
        capability: Capability,
        arguments: Json,
        context: Context,
        ending: str,
        source: Source | None = None,
    ) -> None:
        """Never raises: learning must not cost a call its result."""
        if not self._on or context.door == Door.PROBE or capability.relay or record.origin == "builtin:skills":
            return
        try:
            if (ending == "ok" or ending in MENDABLE) and isinstance(arguments, dict):
                self._note(record, capability, arguments, context, ending, self._templater(capability, source))
        except Exception as error:
            self._report(f"{record.alias}.{capability.name} is not learned from: {type(error).__name__}")

    def recipes(self) -> "Recipes":
        """The stored ones, with all that this process has seen."""
        self.flush()
        return self._recipes

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        notes, self._notes, self._successes, self._timer = self._notes, {}, {}, None
        if notes:
            self._runtime.store.write_soon(self._save, list(notes.values()))

    close = flush

    def forget(self, record: SourceRecord) -> None:
        self.recipes().forget(record.identity)

    def host_gone(self, host: str) -> None:
        self._guided = {key for key in self._guided if key[0] != host}
        for key in [key for key in self._failures if key[0] == host]:
            del self._failures[key]

    def worked(self, context: Context | None = None) -> Mapping[str, int]:
        """Successful calls by full name; the owner's, unless a caller is given."""
        return self.recipes().worked(context.tenant if context else "") if self._on else {}

    def examples(self, record: SourceRecord, capability: Capability, context: Context) -> Json:
        return self.recipes().shown(record, capability, context.tenant) if self._on else {}

    def skills(self, context: Context) -> list[tuple[str, str]]:
        """Those for a job rather than a phase. A saved one is offered while all its calls are known to work."""
        skills = [one for one in self._library().visible(context) if not one.phases and one.origin != "bundled"]
        worked = self.worked(context) if skills else {}
        usable = (one for one in skills if one.origin != "saved" or all(name in worked for name in one.capabilities))
        return [(skill.reference, skill.description) for skill in usable]

    def skill(self, name: str, context: Context) -> Json | None:
        if not (skill := self._library().find(name, context)):
            return None
        shown = skill.shown() | {"description": skill.description, "phases": list(skill.phases)}
        worked = self.worked(context) if skill.origin == "saved" else None
        if worked is not None and (lacking := [name for name in skill.capabilities if name not in worked]):
            shown["warning"] = f"These are no longer known to work here: {', '.join(lacking)}."
        return shown

    def guidance(self, phase: str, context: Context) -> Json:
        if (context.host, phase) in self._guided or not self._runtime.settings.skill_budget:
            return {}
        self._guided.add((context.host, phase))
        selection = self._library().for_phase(phase, context)
        return {"guidance": selection.shown()} if selection.kept or selection.dropped else {}

    @cached_property
    def _recipes(self) -> "Recipes":
        from sutler.skills.recipes import Recipes

        return Recipes(self._runtime)

    def _save(self, notes: list[ObservedCalls]) -> None:
        try:
            self._recipes.add(notes)
        except SutlerError as error:
            self._report(f"Recipes were not saved. {error.message}")

    def _templater(self, capability: Capability, source: Source | None) -> ArgumentTemplater:
        try:
            return self._templaters[id(capability)][1]
        except KeyError:
            schema: Any = source.schema(capability) if source else capability.definition.get("inputSchema")
            _, templater = self._templaters[id(capability)] = capability, ArgumentTemplater(schema, [schema])
            return templater

    def _note(
        self,
        record: SourceRecord,
        capability: Capability,
        arguments: Json,
        context: Context,
        ending: str,
        templater: ArgumentTemplater,
    ) -> None:
        template, caller = templater.shape(arguments), (context.host, record.alias, capability.name)
        if ending != "ok":
            self._successes.pop(id(capability), None)  # the next success may be its fix
            self._failures[caller] = FailedCall(ending, template, self._runtime.clock(), _hashes(arguments, templater))
            return
        key = id(record), id(capability), context.host, encode(template)
        if not (note := self._notes.get(key)):
            note = self._notes[key] = ObservedCalls(record, capability, context.tenant, template)
        note.count += 1
        self._successes[id(capability)] = self._successes.get(id(capability), 0) + 1
        if (
            caller in self._failures
            and self._runtime.clock() - (failure := self._failures.pop(caller)).time < FIX_SECONDS
        ):
            changed = sorted({name for name, _ in _hashes(arguments, templater).items() ^ failure.hashes.items()})
            if changed or failure.template != template:  # else it was only tried again
                self._notes[object()] = ObservedCalls(record, capability, context.tenant, template, 1, failure, changed)
        if len(self._notes) >= KEPT:
            self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            warn(trouble)


def _hashes(arguments: Json, templater: ArgumentTemplater) -> dict[str, int]:
    return {key: hash(encode(value)) for key, value in arguments.items() if key in templater.declared}
