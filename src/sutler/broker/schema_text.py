"""A JSON Schema as lines for the owner, at the terminal and in the console."""

import textwrap
from typing import Any

from sutler.broker.signatures import Signature
from sutler.core.data import Json, mapping, sequence
from sutler.core.text import summary
from sutler.core.wording import word

TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list"}
MAX_DEPTH = 4  # of nested arguments


def arguments(schema: Json, depth: int = MAX_DEPTH) -> list[str]:
    """What a JSON Schema takes: a line for each argument, with its description and its own fields below it."""
    lines = []
    for name, given in mapping(schema.get("properties")).items():
        field = mapping(given)
        inner = arguments(mapping(field.get("items")) or field, depth - 1) if depth else []
        kind = TYPES.get(str(field.get("type")), "object") if inner else type_of(given, schema)
        facts = [kind, *(["required"] if name in sequence(schema.get("required")) else [])]
        facts += [f"by default {word(field['default'])}"] if field.get("default") not in (None, "", [], {}) else []
        about = textwrap.wrap(str(field.get("description") or ""), 72)
        lines += [f"{summary(name)}  {', '.join(facts)}", *(f"    {line}" for line in (*about, *inner))]
    return lines


def type_of(field: Any, root: Json) -> str:
    """In a word, or else as a signature writes it."""
    alone = root | {"properties": {"_": field}, "required": ["_"]}
    kind = Signature(alone, with_optional=True).line().partition(": ")[2] or "string"
    return TYPES.get(kind, kind)
