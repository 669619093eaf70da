"""`capability_consider`: for each subtask, use what is connected, add something, or do it yourself.

It never fails because the registry is down, and says `none` only when it could look.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from sutler.broker.broker import Broker
from sutler.broker.finder import Finder, check_limit
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.text import summary
from sutler.discovery.discovery import Found
from sutler.discovery.questions import MAX_QUERY, Hit
from sutler.discovery.reach import suggest_access, suggest_settings
from sutler.discovery.terms import is_english

MAX_TASKS = 50
KEPT_SECONDS = 600
KEPT_ANSWERS = 500
SPARE = 5  # hits beyond the limit, among which to find some that can run
LEAD = 0.2  # an entry must fit better than this to be advised over what is connected
BEHIND = 0.3  # a candidate that scores this much less than the first is not worth reading
NEAREST, NEAR_MISS = 2, 0.15

_ITEM = re.compile(r"^\s*(?:\d+[.)]|[-*•])\s+(?:\[[ xX]\]\s*)?(\S.*)", re.MULTILINE)
_NEXT = {
    "use": "Call it with capability_invoke; capability_describe gives its schema.",
    "skill": "Read the skill with capability_describe, and follow it.",
    "add": "Make a candidate's `call`, then invoke what it offers.",
    "unusable": "Sutler cannot run these. See capability_describe for where they are, or write the tool yourself.",
    "none": "Do it yourself, or write a tool with capability_write. Say in your summary that nothing ready was found.",
    "foreign": "Most descriptions are in English: ask again in English.",
    "unknown": "Could not look everywhere, so build it yourself for now.",
}

_kept: WeakKeyDictionary[Broker, OrderedDict[object, tuple[float, Found]]] = WeakKeyDictionary()


async def consider(broker: Broker, context: Context, task: str | Sequence[str], limit: int = 5) -> Json:
    tasks, limit = _subtasks(task), check_limit(limit)
    finder = Finder(broker, context, await broker.listed_agents(), broker.learned.skills(context))
    stamp = finder.stamp, broker.catalog.revision
    founds = await asyncio.gather(*(_find(broker, finder, stamp, text, limit) for text in tasks))
    advice = [_advise(broker, context, finder, text, found, limit) for text, found in zip(tasks, founds, strict=True)]
    index = max((found.index for found in founds), key=("ready", "partial", "keywords").index)
    notes = dict.fromkeys(note for found in founds for note in found.notes)
    return {"status": "ok", "index": index, "advice": advice} | ({"note": " ".join(notes)} if notes else {})


def _subtasks(task: str | Sequence[str]) -> list[str]:
    """A plan may also come as one text, with a numbered or bulleted line for each step."""
    if isinstance(task, str):
        task = items if len(items := _ITEM.findall(task[: MAX_TASKS * MAX_QUERY])) > 1 else [task]
    tasks = [text.strip()[:MAX_QUERY] for text in task if text.strip()]
    if not tasks:
        raise SutlerError("bad_arguments", "`task` is empty.", "Give one subtask in English, or a list of them.")
    if len(tasks) > MAX_TASKS:
        raise SutlerError("too_many", f"There are {len(tasks)} subtasks.", f"Send at most {MAX_TASKS} at a time.")
    return tasks


async def _find(broker: Broker, finder: Finder, stamp: object, task: str, limit: int) -> Found:
    kept, now = _kept.setdefault(broker, OrderedDict()), broker.machine.clock()
    try:
        key = task, limit, stamp, broker.discovery.mirror.standing()
        if key in kept and 0 <= now - kept[key][0] < KEPT_SECONDS:
            return kept[key][1]
        found = await finder.find(task, limit + SPARE, "all")
    except SutlerError as error:
        return Found([], "partial", [error.message], error.message)
    if found.settled:
        kept[key] = now, found
        if len(kept) > KEPT_ANSWERS:
            kept.popitem(last=False)
    return found


def _advise(broker: Broker, context: Context, finder: Finder, task: str, found: Found, limit: int) -> Json:
    cards = [(hit, card) for hit in found.hits if (card := finder.card(hit))]
    connected = [(hit, card) for hit, card in cards if finder.is_connected(hit)]
    ready = [(hit, card) for hit, card in connected if "needs" not in card]  # a built-in may await its set-up
    entries = [(hit, card) for hit, card in cards if not finder.is_connected(hit)]
    # What fits may be connected already, with tools that are described less well than their server.
    present = {card["connected_as"] for hit, card in entries if hit.fit > 0 and "connected_as" in card}
    entries = [(hit, card) for hit, card in entries if "connected_as" not in card]

    def advice(verdict: str, candidates: list[Json], next: str = "") -> Json:
        return {"task": summary(task), "verdict": verdict, "candidates": candidates, "next": _NEXT[next or verdict]}

    floor = max(0, _best_fit(entries) - LEAD)
    if usable := [(hit, card) for hit, card in ready if hit.fit > floor or hit.lot in present]:
        return advice("use", [card for _, card in _leading(usable)[:limit]], "skill" if "skill" in usable[0][1] else "")
    if _best_fit(entries) > 0:
        # One that cannot run gives way to any that can, and that fits.
        ranked = sorted(_leading(entries), key=lambda pair: "unusable" in pair[1] or pair[0].fit <= 0)
        if not any(hit.fit > 0 and "unusable" not in card for hit, card in ranked):
            ranked = _leading(entries)
        candidates = [card | _call(broker, context, finder, task, hit) for hit, card in ranked[:limit]]
        runnable = any("call" in card for card in candidates)
        return advice("add", candidates, "" if runnable else "unusable") | _near_misses(connected)
    near = _near_misses([*connected, *entries])
    if not is_english(task):
        return advice("unknown", [], "foreign") | near
    return advice("unknown" if found.blind else "none", []) | near


def _near_misses(pairs: list[tuple[Hit, Json]]) -> Json:
    """The agent judges better than a score does, and a name costs it little to read."""
    names = [card["name"] for hit, card in pairs if hit.fit > -NEAR_MISS][:NEAREST]
    return {"nearest": names} if names else {}


def _best_fit(pairs: list[tuple[Hit, Json]]) -> float:
    return max((hit.fit for hit, _ in pairs[:SPARE]), default=-1)


def _leading(pairs: list[tuple[Hit, Json]]) -> list[tuple[Hit, Json]]:
    return [(hit, card) for hit, card in pairs if hit.score > pairs[0][0].score - BEHIND]


def _call(broker: Broker, context: Context, finder: Finder, task: str, hit: Hit) -> Json:
    if not (entry := finder.entry(hit)) or not entry.routes():
        return {}
    arguments: Json = {"identifier": entry.name}
    if settings := suggest_settings(task, entry):
        arguments["settings"] = settings
    if access := suggest_access(task, entry, context.project, broker.machine.home):
        arguments["access"] = access.shown()
    return {"call": {"tool": "capability_add", "arguments": arguments}}
