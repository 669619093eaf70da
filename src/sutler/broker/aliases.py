"""Aliases: what is legal, who may take one, a good default, and the short form of a tenant's `NAME~TENANT`."""

import re
import shlex
from collections.abc import Container
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from sutler.broker.catalog import Catalog
from sutler.core.context import Context
from sutler.core.errors import Code, SutlerError
from sutler.core.namespaces import SEPARATOR, short_name
from sutler.core.source import SourceRecord

MAX_ALIAS = 32
BUILT_IN = "a built-in group"  # as the holder of an alias
NAME_FIELDS = ("alias", "name", "connected_as")  # of an answer
RESERVED = ("results", "written", "capability", "sutler")
_FILLER = {"mcp", "server", "servers", "api", "www", "com", "io", "org", "net", "github", "openapi", "swagger"}
_FILLER |= {"main", "index", "dist", "build", "src", "modelcontextprotocol", "json", "yaml", "yml", "py", "js", "gz"}


class AliasTaken(SutlerError):
    """Another package, command or URL holds the alias."""

    def __init__(self, alias: str, holder: str, next: str = "Choose another alias, or leave it out.") -> None:
        super().__init__(Code.ALIAS_TAKEN, f"The alias {alias} belongs to {holder}.", next)


def is_same_source(one: SourceRecord, other: SourceRecord) -> bool:
    """Whether both are the same package, command or URL, whatever their settings, access and version."""
    if one.setup.index != other.setup.index:
        return False
    if one.registry_name and one.registry_name == other.registry_name:
        return True
    if one.identifier == other.identifier and one.imported and other.imported:
        return True
    if one.runs_code or other.runs_code:
        return one.origin == other.origin
    is_url = "://" in one.identifier  # whose placeholders the settings fill
    return (is_url and one.identifier == other.identifier) or _address(one) == _address(other)


def _address(record: SourceRecord) -> str:
    """A document that is given as text is corrected as one goes, so it is known by its service."""
    return f"inline:{record.destination or record.origin}" if record.is_inline else record.location


def check_alias(alias: str) -> str:
    """A tenant's suffix is for the caller's namespace to check."""
    if legal_alias(short_name(alias)) != short_name(alias) or short_name(alias) in RESERVED:
        rule = f"An alias is up to {MAX_ALIAS} letters, digits, `-` and single `_`, and none of {', '.join(RESERVED)}."
        raise SutlerError(Code.BAD_ALIAS, f"{alias[:80]!r} cannot be an alias. {rule}", "Choose another alias.")
    return alias


def check_not_built_in(alias: str, built_in: Container[str]) -> None:
    """For a new source: the built-in's capabilities would answer in place of its own."""
    if (name := short_name(alias)) in built_in:
        raise AliasTaken(name, BUILT_IN, f"Choose another alias, such as {unused(name, built_in)}.")


def legal_alias(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+|__+", "-", name)[:MAX_ALIAS].strip("-_") or "source"


def default_alias(scheme: str, target: str) -> str:
    """The most telling part of the name: `time` for mcp-server-time, `acme` for com.acme/mcp."""
    for part in _parts(scheme, target):
        if telling := telling_words(part):
            return legal_alias("-".join(telling)[:24])
    return "api" if scheme == "openapi" else "source"


def telling_words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _FILLER]


def unused(alias: str, taken: Container[str]) -> str:
    candidates = (alias if number == 1 else f"{alias[: MAX_ALIAS - 5]}-{number}" for number in range(1, 10_000))
    return next(name for name in candidates if name not in taken and name not in RESERVED)


def _parts(scheme: str, target: str) -> list[str]:
    """Pieces to make an alias from, the most specific first."""
    if "\n" in target or target.lstrip().startswith("{"):
        title = re.search(r"""["']?title["']?\s*:\s*["']?([^"'\n]+)""", target[:100_000])
        return [title[1]] if title else []
    try:
        if scheme == "command":
            words = [word for word in shlex.split(target) if not word.startswith("-")] or [""]
            interpreted = len(words) > 1 and re.match(r"python|node|deno|bun|ruby|(ba)?sh$", PurePath(words[0]).name)
            path = PurePath(words[1] if interpreted else words[0])
            return [path.stem, *reversed(path.parent.parts)]
        if "://" in target:
            host = urlsplit(target).hostname or ""
            return ["local"] if re.fullmatch(r"localhost|[\d.:]+", host) else host.split(".")[-2::-1] or [host]
    except ValueError:
        return []
    name = re.split(r"(?<=.)@|[=\[<>~]", target)[0]
    return name.split("/")[::-1]


def with_short_names(catalog: Catalog, context: Context, value: Any) -> Any:
    """An answer with the caller's own names. Paths and advice keep the stored ones, for the owner's commands."""
    if isinstance(value, list):
        return [with_short_names(catalog, context, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _short(catalog, context, item)
        if key in NAME_FIELDS and isinstance(item, str)
        else with_short_names(catalog, context, item)
        for key, item in value.items()
    }


def _short(catalog: Catalog, context: Context, name: str) -> str:
    if SEPARATOR not in name:
        return name
    alias, dot, rest = name.partition(".")
    if alias == "written":
        return f"{alias}.{short_name(rest)}" if context.namespace.owns(rest) else name
    if alias not in catalog.sources and context.namespace.owns(alias):  # as when it has just been removed
        return short_name(alias) + dot + rest
    return context.namespace.shown(alias, catalog.sources) + dot + rest


def stored_alias(catalog: Catalog, waiting: list[SourceRecord], context: Context, alias: str) -> str:
    """Which connected source or waiting add the owner means. A secret must never go to a guess."""
    known = {record.alias for record in (*catalog.records(), *waiting)}
    if found := context.namespace.find(alias, known):
        return found
    if several := sorted(other for other in known if short_name(other) == alias):
        message = f"Several tenants have a source named {alias}."
        raise SutlerError(Code.AMBIGUOUS, message, f"Say {' or '.join(several)}.")
    return alias
