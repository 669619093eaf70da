"""Times as people type them: a span such as 90m or 2h, or a date."""

import re
import time

import typer

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def moment_option(text: str | None, option: str, *, past: bool = False) -> float | None:
    """A span counts from now: back for `past`, else forward."""
    if text is None:
        return None
    if span := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])(?:ec|in|our|ay|eek|econd|inute)?s?", text.strip().lower()):
        return time.time() + float(span[1]) * UNITS[span[2]] * (-1 if past else 1)
    from sutler.guard.configured import moment

    try:
        given = moment(text.strip())
    except ValueError:
        problem = f"{text!r} is neither a span such as 30m, 2h or 7d, nor a time such as 2030-01-31T18:00"
        raise typer.BadParameter(problem, param_hint=option) from None
    if not past and given <= time.time():
        raise typer.BadParameter(f"{text} has passed", param_hint=option)
    return given
