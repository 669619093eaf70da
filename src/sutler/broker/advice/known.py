"""The catalog's entries that do a task's job, ranked by the job, then by proof and by what works on this machine."""

import contextlib

from msgspec.structs import replace

from sutler.broker.broker import Broker
from sutler.broker.finder import Finder
from sutler.core.access import Access
from sutler.core.data import Json
from sutler.core.entry import Entry
from sutler.core.errors import SutlerError
from sutler.core.text import summary
from sutler.discovery.advice import trust
from sutler.discovery.advice.access import suggest_access, suggest_settings
from sutler.discovery.advice.jobs import Match, catalog, catalog_profiles, match
from sutler.discovery.advice.task import Task
from sutler.discovery.cards import entry_card, needs
from sutler.discovery.catalog.libraries import Library
from sutler.discovery.catalog.starters import Starter
from sutler.discovery.search.messages import CollectionItems
from sutler.discovery.search.worker_client import Collection
from sutler.process.system_programs import PROGRAMS, install_advice

# Added to a job's score, in which one telling word is worth about 1.
SERVER = 0.05  # before a library that does the job as well
UNCALLED = -0.15  # it has only been seen to start
UNNAMED_SERVICE = -0.5  # it needs an account that the task does not speak of
STEPWISE = -0.2  # it edits a file call by call, where the task is to make a new one
ASKS = -0.6  # its add would ask the owner
CANNOT_WORK = -3.0  # it lacks a program, cannot make the new file, or its last add failed: it comes last
CLEAR_LEAD = 0.6  # over the next entry; with less, the model is asked too
JOBS, NEAREST_JOBS = "(jobs)", 60


async def catalog_matches(broker: Broker, finder: Finder, task: Task, named: dict[str, float]) -> list[Match]:
    """The best first. It never waits for the model's download, nor for the registry."""
    matches = _ranked(broker, finder, task, named, {})
    is_clear = bool(matches) and (
        matches[0].is_named
        or (matches[0].score > 2 * CLEAR_LEAD and all(matches[0].score - m.score > CLEAR_LEAD for m in matches[1:]))
    )
    if is_clear or not (cosines := by_entry(await job_cosines(broker, task))):
        return matches
    return _ranked(broker, finder, task, named, cosines)


async def job_cosines(broker: Broker, task: Task) -> dict[str, float]:
    """For the text of each job near the task, how near. Empty until the model has embedded all the jobs."""
    model = broker.discovery.embedder.model
    if model.off or model.awaited or not task.is_english:
        return {}
    texts = list(dict.fromkeys(job.text for profile in catalog_profiles().values() for job in profile.jobs))
    jobs = {JOBS: Collection(0, lambda: CollectionItems(texts=texts))}
    with contextlib.suppress(SutlerError):
        found = await broker.discovery.search(task.plain, NEAREST_JOBS, jobs, registry=False)
        return {hit.name: hit.cosine for hit in found.hits if hit.cosine and found.index == "ready"}
    return {}


def by_entry(cosines: dict[str, float]) -> dict[str, float]:
    """That of each entry's nearest job."""
    return {
        name: max(near)
        for name, profile in catalog_profiles().items()
        if (near := [cosines[job.text] for job in profile.jobs if job.text in cosines])
    }


def catalog_card(broker: Broker, finder: Finder, task: Task, name: str) -> Json:
    known = catalog()[name]
    if isinstance(known, Library):
        call = {"tool": "capability_write", "arguments": {"name": name}}
        card = {"name": name, "description": summary(known.description), **trust.library_facts(known), "call": call}
    else:
        card = entry_card(known.entry) | {"starter": True} | add_fields(broker, finder, task, known.entry)
        if sources := finder.sources_of(known.entry):  # with less access than the task needs
            card["connected_as"] = sources[0].record.alias
    lacks = [advice for program in known.programs if program in PROGRAMS and (advice := install_advice(program))]
    return card | ({"lacks": " ".join(lacks)} if lacks else {})


def add_fields(broker: Broker, finder: Finder, task: Task, entry: Entry, *, is_vendor: bool = False) -> Json:
    """Who made it, where data goes and what was proven; and the call that adds it, if it can run."""
    access = suggest_access(task, entry, broker.runtime.home)
    facts = trust.entry_facts(entry, access, finder.verdict_of(entry), is_vendor=is_vendor)
    if not entry.routes():
        return facts
    arguments: Json = {"identifier": entry.name}
    if settings := suggest_settings(task, entry):
        arguments["settings"] = settings
    if access is not None:
        arguments["access"] = access.shown() or {"network": False}
    return facts | {"call": {"tool": "capability_add", "arguments": arguments}}


def _ranked(
    broker: Broker, finder: Finder, task: Task, named: dict[str, float], cosines: dict[str, float]
) -> list[Match]:
    floor = min(cosines.values(), default=None)
    ranked = []
    for name, profile in catalog_profiles().items():
        found, known = match(task, profile, named.get(name, 0), cosines.get(name, floor)), catalog()[name]
        if found.fits and (isinstance(known, Library) or _can_reach(task, known, is_named=found.is_named)):
            preference = _preference(broker, finder, task, known, is_named=found.is_named)
            ranked.append(replace(found, score=found.score + preference, preference=preference))
    return sorted(ranked, key=lambda found: -found.score)


def _can_reach(task: Task, known: Starter, *, is_named: bool) -> bool:
    """A service sees neither this machine's addresses nor its files, unless the task sends them there by its name."""
    if not known.service and not known.remote:
        return True
    if task.endpoints and not suggest_settings(task, known.entry):
        return bool(known.package and known.service and known.service.sites)
    return is_named or not task.is_local


def lacks_program(known: Starter | Library) -> bool:
    return any(program in PROGRAMS and not PROGRAMS[program].find() for program in known.programs)


def _preference(broker: Broker, finder: Finder, task: Task, known: Starter | Library, *, is_named: bool) -> float:
    by_programs = CANNOT_WORK * lacks_program(known)
    if isinstance(known, Library):
        return by_programs
    has_failed = finder.verdict_of(known.entry) == "failed"
    if known.service:  # nothing else can stand in for the product that a task names
        return 0 if is_named else UNNAMED_SERVICE + CANNOT_WORK * has_failed
    access = suggest_access(task, known.entry, broker.runtime.home) or Access()
    declared = needs(known.entry.routes()[0])
    lacks_setting = len(declared.missing) > len(suggest_settings(task, known.entry))
    asks = bool(access.write or (access.folders and access.network) or declared.secrets or lacks_setting)
    asks |= known.files == "write" and bool(known.types) and task.edits and not task.files  # once it has the file
    is_stepwise = known.files == "write" and any(not f.is_input and f.suffix in known.types for f in task.files)
    return (
        (CANNOT_WORK if known.in_place else STEPWISE) * is_stepwise
        + SERVER
        + UNCALLED * (not known.proof.calls)
        + ASKS * asks
        + by_programs
        + CANNOT_WORK * has_failed
    )
