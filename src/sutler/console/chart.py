"""Calls, errors and latency over time, counted from audit records."""

import math
from collections.abc import Iterable
from datetime import datetime

import msgspec

from sutler.core.data import Json


class Tally(msgspec.Struct):
    start: float = 0
    calls: int = 0
    errors: int = 0
    asked: int = 0  # stopped for the owner
    times: list[float] = []  # in ms, sorted; only of calls that were not stopped

    def percentile(self, share: float) -> float | None:
        """By nearest rank."""
        return self.times[max(math.ceil(share * len(self.times)) - 1, 0)] if self.times else None


class Chart(msgspec.Struct, frozen=True):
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
