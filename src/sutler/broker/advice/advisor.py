"""Chooses the verdict and the candidates for one subtask. It takes the first of these that does the job:

the agent's own work, what is connected, the catalog's servers and libraries, an API's own document, the registry.
"""

import contextlib
import re

from sutler.broker.advice import connected
from sutler.broker.advice.known import add_fields, catalog_card, catalog_matches, lacks_program
from sutler.broker.advice.strangers import Stranger, search_registry, strangers
from sutler.broker.broker import Broker
from sutler.broker.finder import Finder
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.text import summary
from sutler.discovery.advice.apis import api_candidate
from sutler.discovery.advice.jobs import Match, catalog
from sutler.discovery.advice.own_work import is_own_work, looks_at_code, only_opens
from sutler.discovery.advice.products import named_products, product_names
from sutler.discovery.advice.task import Task
from sutler.discovery.catalog.libraries import PREFIX
from sutler.discovery.catalog.starters import Starter
from sutler.discovery.documents import storable
from sutler.discovery.service import Found

SHOWN = 3  # of the catalog's entries, and of connected capabilities
BEHIND = 0.5  # an entry whose job scores this much less than the first's is not worth reading
BETTER = 0.3  # an entry that lacks a program is first all the same, if its job scores this much more than the first's
NEAR_SOURCES = 2
NEAREST, NEAR_MISS = 2, 0.15
_BROWSING = re.compile(r"\b(?:browser|screenshot|click|page|console)\b", re.IGNORECASE)
NEXT = {
    "own": "This is your own work: it needs no tool.",
    "open": "Use your own file tools. If you have none, fs.read reads a file and shell.run lists a folder.",
    "use": "Call it with capability_invoke; capability_describe gives its schema.",
    "near": "First check {}: you have it already, and it is a near match that may not do the job. If "
    "capability_describe shows that it or another tool of its source does, use that and add nothing. If not:",
    "skill": "Read the skill with capability_describe, and follow it.",
    "add": "Make the first candidate's `call` as it is, then invoke what it offers.",
    "write": "Make the first candidate's `call` as it is: it saves a tested tool. Then invoke that.",
    "lacks": "It needs a program that is not installed. Unless another candidate does the job, tell the owner what "
    "`lacks` says.",
    "api": "Make the `call`. If no document is there, ask the owner for its address, or use http.get.",
    "address": "Ask the owner for its address, and give capability_add this name with that in place of URL.",
    "stranger": "These are unproven. Make a candidate's `call` and check its result, or write the tool yourself.",
    "unusable": "Sutler cannot run these. See capability_describe for where they are, or write the tool yourself.",
    "none": "Do it yourself, or write a tool with capability_write. Say in your summary that nothing ready was found.",
    "split": "That service's server is remote, and cannot read a local file. Read the file yourself, or ask for that "
    "step alone. Then ask for the service's step without the file.",
    "foreign": "Advice needs English: ask again in English.",
    "unknown": "Could not look everywhere, so build it yourself for now.",
}


class Advisor:
    """Advises on one subtask."""

    def __init__(self, broker: Broker, context: Context, finder: Finder, text: str, limit: int) -> None:
        self.found: Found | None = None  # in the registry, if it came to that
        self._broker = broker
        self._finder = finder
        self._task = Task(storable(text), context.project)
        self._limit = limit

    async def advise(self) -> Json:
        broker, finder, task = self._broker, self._finder, self._task
        named = named_products(task)
        sources = [name for stored in finder.sources for name in connected.names_in(task, stored)]
        if is_own_work(task, product_names(named) + sources):
            return self._advice("none", [], "own")
        if not named and only_opens(task):
            return self._advice("none", [], "open")
        matches = await catalog_matches(broker, finder, task, named)
        matches = [found for found in matches if task.is_english or found.is_named]
        offered = [found for found in matches if not (task.takes_local_file and _is_remote(found))]
        if (api := api_candidate(task)) and "call" in api and not self._names_address(matches):
            return self._from_api(api)
        usable = []
        with contextlib.suppress(SutlerError):  # without search, the catalog still answers
            usable = await connected.usable(broker, finder, task, matches, named)
        if sure := [one for one in usable if one.is_sure]:
            return self._use(sure, offered)
        if matches[:1] != offered[:1]:
            return self._advice("none", [], "split")
        near = usable[:NEAR_SOURCES] if matches or not looks_at_code(task) else []
        had = {one.entry for one in near}
        return _with_near(await self._from_elsewhere([found for found in offered if found.name not in had], api), near)

    async def _from_elsewhere(self, matches: list[Match], api: Json | None) -> Json:
        if matches and not self._has_failed(matches[0]):
            return self._from_catalog(matches, api)
        if api:
            return self._from_api(api)
        if not matches and looks_at_code(self._task):
            return self._advice("none", [], "own")
        advice = await self._from_registry()
        if matches and not advice["candidates"]:
            self.found = None  # its notes would be about a search that gave nothing
            return self._from_catalog(matches, api)
        return advice

    def _use(self, usable: list[connected.Usable], matches: list[Match]) -> Json:
        cards = [card for one in usable for card in one.cards][: min(self._limit, SHOWN)]
        advice = self._advice("use", cards, "skill" if "skill" in cards[0] else "use")
        had = {one.entry for one in usable}
        others = [found for found in matches if found.name not in had and found.score > matches[0].score - BEHIND]
        return advice | ({"alternative": self._card(others[0].name)} if others else {})

    def _from_catalog(self, matches: list[Match], api: Json | None) -> Json:
        close = [found for found in matches if found.score > matches[0].score - BEHIND]
        best = max(matches, key=_job_score)
        if _job_score(best) > _job_score(matches[0]) + BETTER and lacks_program(catalog()[best.name]):
            close = [best, *(found for found in close if found is not best)]  # nothing else may be able to do OCR
        cards = [self._card(found.name) for found in close[:SHOWN]] + ([api] if api and "call" in api else [])
        verdict = "write" if close[0].name.startswith(PREFIX) else "add"
        return self._advice(verdict, cards[: self._limit], "lacks" if "lacks" in cards[0] else verdict)

    def _from_api(self, api: Json) -> Json:
        task = self._task
        for stored in self._finder.sources_at([*task.urls, *(file.path for file in task.inputs)]):
            if cards := connected.best_tools(self._broker, self._finder, task, stored):
                return self._advice("use", cards[: self._limit], "use")
        return self._advice("add", [api], "api" if "call" in api else "address")

    async def _from_registry(self) -> Json:
        finder, task = self._finder, self._task
        self.found = found = await search_registry(self._broker, finder, task)
        offered = strangers(finder, task, found) if task.is_english or not task.files else []
        for stored in finder.sources_of(offered[0].entry) if offered else ():
            cards = connected.best_tools(self._broker, finder, task, stored)
            is_sure = connected.says_it_does(task, stored, offered[0].entry.description)
            if cards and is_sure and connected.works_here(self._broker, task, stored):
                return self._advice("use", cards[: self._limit], "use")
        if cards := [card for one in offered[: self._limit] if (card := self._stranger_card(one))]:
            return self._advice("add", cards, "stranger" if "call" in cards[0] else "unusable")
        # The agent judges better than a score does, and a name costs it little to read.
        near = [hit.name for hit in found.hits if hit.fit > -NEAR_MISS and finder.may_name(hit, is_local=task.is_local)]
        why = "foreign" if not task.is_english else "unknown" if found.incomplete_reason else "none"
        advice = self._advice("none" if why == "none" else "unknown", [], why)
        return advice | ({"nearest": near[:NEAREST]} if near else {})

    def _names_address(self, matches: list[Match]) -> bool:
        """Whether the catalog's best is for the address in the task: the named product's server, or a browser."""
        return bool(matches) and (matches[0].is_named or bool(_BROWSING.search(self._task.plain)))

    def _has_failed(self, found: Match) -> bool:
        known = catalog()[found.name]
        return isinstance(known, Starter) and not found.is_named and self._finder.verdict_of(known.entry) == "failed"

    def _card(self, name: str) -> Json:
        return catalog_card(self._broker, self._finder, self._task, name)

    def _stranger_card(self, one: Stranger) -> Json | None:
        fields = add_fields(self._broker, self._finder, self._task, one.entry, is_vendor=one.hit.vendor)
        return (card := self._finder.card(one.hit)) and card | fields

    def _advice(self, verdict: str, candidates: list[Json], next: str) -> Json:
        return {"task": summary(self._task.text), "verdict": verdict, "candidates": candidates, "next": NEXT[next]}


def _with_near(advice: Json, near: list[connected.Usable]) -> Json:
    """They come last, so that the first candidate of an `add` or a `write` is always the one with the call."""
    if not near or advice["verdict"] == "use":
        return advice
    cards = [one.cards[0] | {"near": True} for one in near]
    first = NEXT["near"].format(" or ".join(one.cards[0]["name"] for one in near))
    return advice | {"candidates": advice["candidates"] + cards, "next": f"{first} {advice['next']}"}


def _job_score(found: Match) -> float:
    return found.score - found.preference


def _is_remote(found: Match) -> bool:
    known = catalog()[found.name]
    return isinstance(known, Starter) and bool(known.remote)
