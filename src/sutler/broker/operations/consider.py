"""`capability_consider`: advice for each subtask, from `broker/advice/`.

It never fails because the registry is down, and says `none` only when it could look.
"""

import asyncio
import contextlib
import re
from collections.abc import Sequence

import msgspec

from sutler.broker.advice.advisor import Advisor
from sutler.broker.broker import Broker
from sutler.broker.finder import Finder, check_limit
from sutler.connectors.a2a.directory import listed_agents
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.discovery.search.messages import MAX_QUERY

MAX_TASKS = 50

_ITEM = re.compile(r"^\s*(?:\d+[.)]|[-*•])\s+(?:\[[ xX]\]\s*)?(\S.*)", re.MULTILINE)


async def consider(broker: Broker, context: Context, task: str | Sequence[str], limit: int = 5) -> Json:
    tasks, limit = _subtasks(task), check_limit(limit)
    finder = Finder(broker, context, await listed_agents(broker.runtime), broker.call_history.skills(context))
    advisors = [Advisor(broker, context, finder, text, limit) for text in tasks]
    advice = await asyncio.gather(*(advisor.advise() for advisor in advisors))
    founds = [advisor.found for advisor in advisors if advisor.found]
    index = max((found.index for found in founds), key=("ready", "partial", "keywords").index, default="ready")
    notes = dict.fromkeys(note for found in founds for note in found.notes)
    return {"status": "ok", "index": index, "advice": advice} | ({"note": " ".join(notes)} if notes else {})


def _subtasks(task: str | Sequence[str]) -> list[str]:
    """A plan may also come as one text, with a numbered or bulleted line for each step, or as the JSON of a list."""
    if isinstance(task, str):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            task = msgspec.json.decode(task, type=list[str])
    if isinstance(task, str):
        task = items if len(items := _ITEM.findall(task[: MAX_TASKS * MAX_QUERY])) > 1 else [task]
    tasks = [text.strip()[:MAX_QUERY] for text in task if text.strip()]
    if not tasks:
        raise SutlerError(Code.BAD_ARGUMENTS, "`task` is empty.", "Give one subtask in English, or a list of them.")
    if len(tasks) > MAX_TASKS:
        raise SutlerError(Code.TOO_MANY, f"There are {len(tasks)} subtasks.", f"Send at most {MAX_TASKS} at a time.")
    return tasks
