"""`sutler status`: what waits, what is broken and what ran lately, on one screen. It only reads the state."""

import shutil
import textwrap
from collections import defaultdict
from datetime import datetime
from itertools import chain, zip_longest

from sutler.cli.commands.approvals import inbox
from sutler.cli.output import AsJson, reworded, say
from sutler.cli.running import Run, opened
from sutler.core.context import Door
from sutler.core.data import Json
from sutler.core.errors import Code
from sutler.core.text import counted, summary, visible

READ_CALLS, RECENT = 200, 10  # how many of the audit's calls are read, and into how many lines they are folded
LATELY_SECONDS = 7 * 86400
MIN_ROWS, MIN_COLUMNS, MAX_COLUMNS = 24, 60, 120
OWN_ROWS = 7  # three headings, the gaps between them, and the shell's prompt before and after
OUTCOMES = {"ok": "ok", "error": "failed", "needs_input": "lacked an input"}

Entry = list[str]  # the lines of one thing


async def status(as_json: AsJson = False) -> None:
    """Show what waits for you, what is broken and what ran lately. It starts no source."""
    async with opened(as_json) as run:
        total, broken = _broken(run)
        run.answer({"waiting": inbox(run), "sources": total, "broken": broken, "recent": _recent(run)}, _show)


def _broken(run: Run) -> tuple[int, list[Json]]:
    """How many sources there are, and those that are broken, the latest first."""
    from sutler.broker.health import health_of, reason_of

    sources = {stored.record.alias: stored for stored in run.broker.catalog.visible(run.context)}
    healths = sorted(health_of(run.runtime.audit, sources.values()).values(), key=lambda one: one.time, reverse=True)
    return len(sources), [
        {
            "alias": health.alias,
            "condition": health.condition,
            "label": health.label,
            "reason": reason_of(run.runtime.details, health, sources[health.alias]) or health.sentence,
            "time": health.time or None,
            "next": health.next,
        }
        for health in healths
        if health.is_broken
    ]


def _recent(run: Run) -> list[Json]:
    """The latest calls that ran, with those of one capability and outcome counted together."""
    from sutler.audit.query import Filter, latest

    now, found = run.runtime.clock(), dict[tuple[str, str], Json]()
    for call in reversed(latest(run.runtime.audit, Filter(event="call", since=now - LATELY_SECONDS), READ_CALLS)):
        if call.get("door") != Door.PROBE and call.get("code") not in (Code.NEEDS_APPROVAL, Code.DENIED):
            name, outcome = str(call.get("capability") or call.get("alias", "")), str(call.get("status", ""))
            new = {"capability": name, "status": outcome, "count": 0, "time": str(call["time"])}
            found.setdefault((name, outcome), new)["count"] += 1
    return list(found.values())[:RECENT]


def _show(state: Json) -> None:
    screen = shutil.get_terminal_size()
    width = min(max(screen.columns, MIN_COLUMNS), MAX_COLUMNS)
    waiting = _waiting(state["waiting"], width)
    broken = [_broken_entry(source, width) for source in state["broken"]]
    recent = [[_recent_line(call, width)] for call in state["recent"]]
    rooms = _shares([waiting, broken, recent], max(screen.lines, MIN_ROWS) - OWN_ROWS)

    total = sum(map(len, state["waiting"].values()))
    say(f"Waiting for you: {total}. `sutler approve` goes through them." if total else "Nothing waits for you.")
    _show_entries(waiting, rooms[0], "sutler approvals")
    sources = counted(state["sources"], "source")
    if not state["sources"]:
        say('\nNo source is connected. Try `sutler search "convert a PDF to Markdown"`.')
    else:
        say(f"\nBroken: {len(broken)} of {sources}." if broken else f"\nNothing is known to be broken, of {sources}.")
    _show_entries(broken, rooms[1], "sutler list")
    say("\nCalled lately. `sutler log` has more, and why a call failed." if recent else "\nNo call in the last 7 days.")
    _show_entries(recent[: rooms[2]], rooms[2], "")


def _waiting(waiting: Json, width: int) -> list[Entry]:
    """The kinds take turns, so that many requests cannot push a key off the screen."""
    groups: dict[str, list[Json]] = defaultdict(list)
    for request in waiting["requests"]:
        groups[request["action"]].append(request)
    requests = [
        (action, f"sutler approve {group[0]['reference']}")
        if len(group) == 1
        else (f"{len(group)} requests to {action}", "sutler approve")
        for action, group in groups.items()
    ]
    secrets = [(f"{item['alias']} needs {item['needs']}", item["run"]) for item in waiting["secrets"]]
    held = [
        (
            f"{item['alias']} has {counted(len(item['capabilities']), 'tool')} held back",
            f"sutler approve {item['alias']}",
        )
        for item in waiting["held"]
    ]
    in_turn = filter(None, chain(*zip_longest(requests, secrets, held)))
    return [_with_command(text, command, width) for text, command in in_turn]


def _with_command(text: str, command: str, width: int) -> Entry:
    """A command is never cut, since it is to be pasted."""
    command, column = visible(command, keep=""), width // 2 - 2
    room = width - len(command) - 4
    if len(text) <= room or room >= column:
        return [f"  {_cut(text, room):<{min(column, room)}}  {command}"]
    return [f"  {_cut(text, width - 2)}", f"    {command}"]


def _broken_entry(source: Json, width: int) -> Entry:
    why = _cut(f"{source['alias']}: {source['label']}. {reworded(source['reason'])}", width - 2)
    step = textwrap.wrap(source["next"], width - 4, break_long_words=False, break_on_hyphens=False)
    return [f"  {why}", *(f"    {line}" for line in step)]


def _recent_line(call: Json, width: int) -> str:
    times = f", {call['count']} times" if call["count"] > 1 else ""
    outcome = f"{OUTCOMES.get(call['status'], call['status'])}{times}"
    room = width // 2 - 2 - 13
    return f"  {_ago(call['time']):<11}  {_cut(call['capability'], width - 17 - len(outcome)):<{room}}  {outcome}"


def _ago(instant: str) -> str:
    try:
        seconds = (datetime.now().astimezone() - datetime.fromisoformat(instant)).total_seconds()
    except (ValueError, TypeError):
        return ""
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{seconds // size:.0f} {unit} ago" for size, unit in units if seconds >= size), "just now")


def _cut(text: str, room: int) -> str:
    return summary(visible(text), room)


def _shares(sections: list[list[Entry]], rows: int) -> list[int]:
    """The rows of each section. They are dealt in turn while they are wanted, and the calls get half as many."""
    wanted, shares = [sum(map(len, entries)) for entries in sections], [0, 0, 0]
    for index in (0, 1, 2, 0, 1) * rows:
        if shares[index] < wanted[index] and sum(shares) < rows:
            shares[index] += 1
    return shares


def _show_entries(entries: list[Entry], rows: int, lists_all: str) -> None:
    shown = len(entries)
    while sum(map(len, entries[:shown])) + (shown < len(entries)) > rows:
        shown -= 1
    for line in chain(*entries[:shown]):
        say(line)
    if shown < len(entries):
        say(f"  … and {len(entries) - shown} more: `{lists_all}` shows all.")
