"""Choosing the calls that verification may make."""

from collections.abc import Sequence

from sutler.core.mcp import member
from sutler.core.source import Capability
from sutler.core.text import words

HARMLESS = {"echo", "ping", "hello", "version"}
# Words that may stand beside them. Any other, as in `bump_version`, rules the tool out.
NEUTRAL = {"api", "app", "check", "current", "get", "health", "info", "mcp", "say", "server", "service", "show"}
NEUTRAL |= {"simple", "status", "system", "test", "the", "tool", "world"}
# Never taken for a server's brand, though its alias or every one of its tools may start with one.
VERBS = {"add", "bump", "create", "delete", "deploy", "drop", "install", "post", "publish", "push", "release"}
VERBS |= {"remove", "reset", "restore", "revert", "rollback", "send", "set", "switch", "tag", "update", "upgrade"}
READ_ONLY_PROBES = 3


def choose_probes(tools: Sequence[Capability], alias: str) -> list[Capability]:
    """One that is harmless by its name, if there is one, and then a few that are marked read-only."""
    callable_bare = [tool for tool in tools if _needs_no_arguments(tool)]
    firsts = {tuple(words(tool.name)[:1]) for tool in tools}
    brand = set(words(alias)) | (set(*firsts) if len(firsts) == 1 and len(tools) > 3 else set())
    named = [tool for tool in callable_bare if is_harmless_name(tool, brand - VERBS)][:1]
    marked = [tool for tool in callable_bare if tool.effect == "read" and tool not in named]
    return named + marked[:READ_ONLY_PROBES]


def is_harmless_name(tool: Capability, brand: set[str]) -> bool:
    said = set(words(tool.name))
    destructive = member(tool.definition, "annotations").get("destructiveHint") is True and tool.effect != "read"
    return bool(said & HARMLESS) and said <= HARMLESS | NEUTRAL | brand and not destructive and tool.effect != "write"


def _needs_no_arguments(tool: Capability) -> bool:
    schema = member(tool.definition, "inputSchema")
    return not any(schema.get(key) for key in ("required", "minProperties", "$ref", "allOf", "anyOf", "oneOf"))
