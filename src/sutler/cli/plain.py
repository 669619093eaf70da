"""The fields of an answer as lines for a person: labels, lists and commands in place of JSON."""

import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from sutler.core.data import Json, dumps, mapping, sequence
from sutler.core.text import summary

EMPTY: tuple[Any, ...] = (None, "", [], {}, ())
LABELS = {
    "total": "Capabilities",
    "sha256": "SHA-256",
    "routes": "Ways to run it",
    "ms": "Milliseconds",
    "ok": "Worked",
}
TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list"}
MAX_DEPTH = 4  # of nested arguments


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


def arguments(schema: Json, depth: int = MAX_DEPTH) -> list[str]:
    """What a JSON Schema takes: a line for each argument, with its description and its own fields below it."""
    lines = []
    for name, given in mapping(schema.get("properties")).items():
        field = mapping(given)
        inner = arguments(mapping(field.get("items")) or field, depth - 1) if depth else []
        kind = TYPES.get(str(field.get("type")), "object") if inner else type_of(given, schema)
        facts = [kind, *(["required"] if name in sequence(schema.get("required")) else [])]
        facts += [f"by default {_word(field['default'])}"] if field.get("default") not in EMPTY else []
        about = textwrap.wrap(str(field.get("description") or ""), 72)
        lines += [f"{summary(name)}  {', '.join(facts)}", *_indented(_indented([*about, *inner]))]
    return lines


def type_of(field: Any, root: Json) -> str:
    """In a word, or else as a signature writes it."""
    from sutler.broker.signatures import Signature

    alone = root | {"properties": {"_": field}, "required": ["_"]}
    kind = Signature(alone, with_optional=True).line().partition(": ")[2] or "string"
    return TYPES.get(kind, kind)


def pairs(given: Json) -> list[str]:
    """Values whose names are not ours, such as a call's arguments."""
    return [f"{name} = {_word(value)}" for name, value in given.items()]


def reach(access: Json) -> str:
    """Of access as an answer shows it."""
    from sutler.core.access import Access
    from sutler.guard import prompts

    read, write = (tuple(access.get(key) or ()) for key in ("read", "write"))
    return prompts.reach(Access(read, write, _hosts(access), access.get("sandbox", True)))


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
        hosts = ["all" if host == "*" else host for host in _hosts(access)] or ["none"]
        words += (word for host in hosts for word in ("--network", host))
    return shlex.join([*words, *(["--", *map(str, rest)] if rest else [])])


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _hosts(access: Json) -> tuple[str, ...]:
    network = access.get("network")
    return ("*",) if network is True else tuple(network or ())


def _lines(value: Any) -> list[str]:
    if isinstance(value, dict):
        return fields(value)
    if not isinstance(value, list | tuple):
        return ("yes" if value is True else "no" if value is False else str(value)).splitlines() or [""]
    items = filter(None, map(_lines, value))
    return [line for first, *rest in items for line in (f"- {first}", *_indented(rest))]


def _word(value: Any) -> str:
    """As it would be typed."""
    return value if isinstance(value, str) else dumps(value)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
