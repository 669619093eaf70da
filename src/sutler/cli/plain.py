"""The fields of an answer as lines for a person: labels, lists and commands in place of JSON."""

import shlex
from collections.abc import Mapping
from typing import Any

from sutler.core.access import Access
from sutler.core.data import Json, dumps
from sutler.core.wording import pairs

EMPTY: tuple[Any, ...] = (None, "", [], {}, ())
LABELS = {
    "total": "Capabilities",
    "sha256": "SHA-256",
    "routes": "Ways to run it",
    "ms": "Milliseconds",
    "ok": "Worked",
}


def fields(given: Mapping[str, Any]) -> list[str]:
    """A line for each field that has a value, and indented lines for what is nested."""
    lines = []
    for key, value in given.items():
        if value in EMPTY:
            continue
        label = LABELS.get(key) or (key.replace("_", " ").capitalize() if key.islower() else key)
        if key == "access":
            value = reach(value)
        elif key in ("arguments", "settings") and isinstance(value, dict):
            value = pairs(value)
        below = _lines(value)
        is_short = len(below) == 1 and not isinstance(value, dict)
        lines += [f"{label}: {below[0].removeprefix('- ')}"] if is_short else [f"{label}:", *_indented(below)]
    return lines


def reach(access: Json) -> str:
    """Of access as an answer shows it."""
    from sutler.guard import prompts

    return prompts.reach(Access.from_shown(access))


def add_command(given: Json) -> str:
    """The command for the arguments of an add."""
    words = ["sutler", "add", given["identifier"], *(["--alias", given["alias"]] if "alias" in given else [])]
    settings, access = dict(given.get("settings") or {}), given.get("access")
    rest = settings.pop("args") if isinstance(settings.get("args"), list) else []
    words += (word for name, one in settings.items() if isinstance(one, str) for word in ("--set", f"{name}={one}"))
    if typed := {name: one for name, one in settings.items() if not isinstance(one, str)}:
        words += ["--settings", dumps(typed)]
    if access is not None and access.get("sandbox") is False:
        words += ["--access", dumps(access)]
    elif access is not None:
        words += (
            word for key in ("read", "write") for folder in access.get(key) or () for word in (f"--{key}", folder)
        )
        hosts = ["all" if host == "*" else host for host in Access.from_shown(access).network] or ["none"]
        words += (word for host in hosts for word in ("--network", host))
    return shlex.join([*words, *(["--", *map(str, rest)] if rest else [])])


def _lines(value: Any) -> list[str]:
    if isinstance(value, dict):
        return fields(value)
    if not isinstance(value, list | tuple):
        return ("yes" if value is True else "no" if value is False else str(value)).splitlines() or [""]
    items = filter(None, map(_lines, value))
    return [line for first, *rest in items for line in (f"- {first}", *_indented(rest))]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
