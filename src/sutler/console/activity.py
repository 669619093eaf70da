"""The console's Activity page: the audit log, filtered, with a chart of its calls and the causes of its failures."""

import asyncio
import contextlib
import math
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from sutler.audit.query import Filter, newest_first
from sutler.broker.activity import Cause, causes_of, of_cause, searching, with_details, without_repeats
from sutler.console.request import PageRequest
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.guard.guard import Guard

# The label of each period, the seconds of one column, and the number of columns.
PERIODS = {
    "1h": ("Last hour", 60, 60),
    "24h": ("Last 24 hours", 1800, 48),
    "7d": ("Last 7 days", 3 * 3600, 56),
    "30d": ("Last 30 days", 12 * 3600, 60),
}
FILTERS = ("alias", "capability", "event", "status", "door", "text")
PAGE = 100
MAX_CHARTED = 200_000
FAILED = ("error", "needs_input")
MAX_GROUPED = 5000  # the newest failures of each status


class Tally(msgspec.Struct):
    """The calls in one span of time."""

    start: float = 0
    calls: int = 0
    errors: int = 0
    asked: int = 0  # stopped for the owner
    times: list[float] = []  # in ms, sorted; only of calls that were not stopped

    def percentile(self, share: float) -> float | None:
        """By nearest rank."""
        return self.times[max(math.ceil(share * len(self.times)) - 1, 0)] if self.times else None


class Chart(msgspec.Struct, frozen=True):
    """The columns of the activity chart, and their total."""

    columns: list[Tally]
    total: Tally

    @property
    def most_calls(self) -> float:
        return round_up(max(column.calls for column in self.columns))

    @property
    def slowest(self) -> float:
        return round_up(max(column.percentile(0.95) or 0 for column in self.columns))


def chart_of(calls: Iterable[Json], start: float, step: float, count: int) -> Chart:
    """A record with no readable time is left out."""
    chart = Chart([Tally(start + step * index) for index in range(count)], Tally(start))
    for call in calls:
        try:
            index = int((datetime.fromisoformat(call["time"]).timestamp() - start) // step)
        except (KeyError, TypeError, ValueError):
            continue
        asked = call.get("status") in ("needs_approval", "needs_input")
        for tally in (chart.columns[index], chart.total) if 0 <= index < count else ():
            tally.calls += 1
            tally.errors += call.get("status") == "error"
            tally.asked += asked
            if not asked and isinstance(call.get("ms"), int | float):
                tally.times.append(call["ms"])
    for tally in (*chart.columns, chart.total):
        tally.times.sort()
    return chart


def round_up(value: float) -> float:
    """The top of an axis: a round number whose half is whole."""
    power: float = 10 ** math.floor(math.log10(max(value, 1)))
    return next(top for digit in (1, 2, 4, 6, 8, 10) if (top := digit * power) >= max(value, 2))


def _still_kept(guard: Guard, records: list[Json]) -> list[str]:
    """The references of the requests that have a page."""
    kept = []
    for reference in {str(record["reference"]) for record in records if "reference" in record}:
        with contextlib.suppress(SutlerError):
            kept.append(guard.request(reference).reference)
    return kept


async def page(request: PageRequest) -> Response:
    runtime = request.broker.runtime
    period = request.query("period") if request.query("period") in PERIODS else "24h"
    _, step, count = PERIODS[period]
    start = (math.floor(runtime.clock() / step) + 1 - count) * step
    chosen = {name: request.query(name) for name in FILTERS}
    details, cause = runtime.details.all(), request.query("cause")
    wanted = Filter(**chosen, details=frozenset(), since=start)
    wanted = of_cause(wanted, details, cause) if cause else searching(wanted, details)
    skip = int(text) if (text := request.query("skip")).isdecimal() and len(text) < 8 else 0

    def read() -> tuple[list[Json], Chart, list[Cause]]:
        records = list(islice(newest_first(runtime.audit, wanted), skip, skip + PAGE + 1))
        calls = islice(newest_first(runtime.audit, replace(wanted, event="call")), MAX_CHARTED)
        failing = [replace(wanted, status=status) for status in FAILED if wanted.status in ("", status)]
        failures = (record for each in failing for record in islice(newest_first(runtime.audit, each), MAX_GROUPED))
        return records, chart_of(calls, start, step, count), causes_of(with_details(failures, details))

    records, chart, causes = await asyncio.to_thread(read)
    sources = [stored.record.alias for stored in request.broker.catalog.visible(request.context)]
    return request.page(
        "activity.html",
        entries=without_repeats(with_details(records[:PAGE], details)),
        requests=_still_kept(request.broker.guard, records),
        causes=causes,
        cause=cause,
        older=skip + PAGE if len(records) > PAGE else 0,
        skip=skip,
        chart=chart,
        capped=chart.total.calls >= MAX_CHARTED,
        chosen=chosen,
        period=period,
        periods={key: label for key, (label, _, _) in PERIODS.items()},
        aliases=[*sources, *request.broker.builtins.aliases()],
    )
