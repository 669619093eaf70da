"""Reads the values of options: JSON, spans such as 90m or 2h, and dates. A bad one is a usage error."""

import re
import time
from typing import Any

import typer

from sutler.core.data import Json, decode

EXAMPLE = """An object is written as '{"name": "value"}'."""
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def json_value(text: str, option: str) -> Any:
    try:
        return decode(text)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON ({error}). {EXAMPLE}", param_hint=option) from error


def json_option(text: str, option: str) -> Json:
    if not isinstance(value := json_value(text, option), dict):
        raise typer.BadParameter(f"it must be a JSON object. {EXAMPLE}", param_hint=option)
    return value


def pairs_option(pairs: list[str] | None, option: str) -> Json:
    for pair in (pair for pair in pairs or () if "=" not in pair):
        raise typer.BadParameter(f"{pair!r} is not NAME=VALUE", param_hint=option)
    return dict(pair.split("=", 1) for pair in pairs or ())


def hosts_option(hosts: list[str] | None) -> tuple[str, ...]:
    """With "*" for the public internet, and "none" for no network."""
    return tuple({"all": "*", "true": "*", "false": "none"}.get(host, host) for host in hosts or ())


def seconds_option(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    if not (span := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)", text.strip().lower())):
        raise typer.BadParameter(f"{text!r} is not a span such as 90s, 15m or 2h", param_hint=option)
    return float(span[1]) * UNITS[span[2] or "s"]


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
