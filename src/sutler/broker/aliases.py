"""Aliases: what is legal, and a good default."""

import re
import shlex
from collections.abc import Container
from pathlib import PurePath
from urllib.parse import urlsplit

from sutler.core.errors import SutlerError

MAX_ALIAS = 32
RESERVED = ("results", "written", "capability", "sutler")
_FILLER = {"mcp", "server", "servers", "api", "www", "com", "io", "org", "net", "github", "openapi", "swagger"}
_FILLER |= {"main", "index", "dist", "build", "src", "modelcontextprotocol", "json", "yaml", "yml", "py", "js", "gz"}


def check_alias(alias: str) -> str:
    if legal_alias(alias) != alias or alias in RESERVED:
        rule = f"An alias is up to {MAX_ALIAS} letters, digits, `-` and single `_`, and none of {', '.join(RESERVED)}."
        raise SutlerError("bad_alias", f"{alias[:80]!r} cannot be an alias. {rule}", "Choose another alias.")
    return alias


def legal_alias(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+|__+", "-", name)[:MAX_ALIAS].strip("-_") or "source"


def default_alias(scheme: str, target: str) -> str:
    """The most telling part of the name: `time` for mcp-server-time, `acme` for com.acme/mcp."""
    for part in _parts(scheme, target):
        if telling := [word for word in re.findall(r"[a-z0-9]+", part.lower()) if word not in _FILLER]:
            return legal_alias("-".join(telling)[:24])
    return "api" if scheme == "openapi" else "source"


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
