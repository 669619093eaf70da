"""A tool's examples, which are its tests: their shape, their canned replies, and what counts as a match."""

from typing import Any

import msgspec
from msgspec import UNSET

from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.text import summary
from sutler.workshop.contracts import EXAMPLES
from sutler.workshop.tool import Tool, canonical, schema_fault


class Reply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: Json = {}  # it answers only calls that have these
    reply: Any = None
    error: str | None = None


class Example(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    arguments: Json = {}
    expect: Any = UNSET
    replies: Json | list[Reply] | None = None
    name: str = ""
    description: str = ""


class Replies:
    """Each answers one call, in order, and the last that fits answers all the rest."""

    def __init__(self, given: Json | list[Reply] | None) -> None:
        replies = [Reply(name, reply=reply) for name, reply in given.items()] if isinstance(given, dict) else given
        self._left = list(replies or ())

    def take(self, name: str, arguments: Json) -> Reply | None:
        fitting = [one for one in self._left if canonical(one.name) == name and matches(one.arguments, arguments)]
        if len(fitting) > 1:
            self._left.remove(fitting[0])
        return fitting[0] if fitting else None


def parse_examples(tool: Tool) -> list[Example]:
    if not tool.examples:
        raise SutlerError("no_examples", "A tool is registered only when it has an example that passes.", EXAMPLES)
    examples = []
    for number, given in enumerate(tool.examples, 1):
        try:
            examples.append(msgspec.convert(given, Example))
        except msgspec.ValidationError as error:
            raise SutlerError("bad_example", f"Example {number}: {summary(str(error), 300)}.", EXAMPLES) from error
        if fault := schema_fault(tool.input_schema, examples[-1].arguments):
            message = f"The arguments of example {number} do not fit `input_schema`: {fault}."
            raise SutlerError("bad_example", message, "Correct one or the other.")
    return examples


def matches(expected: Any, value: Any) -> bool:
    """An object may have further keys. All else must be equal, and true is not 1."""
    if isinstance(expected, dict):
        return isinstance(value, dict) and all(key in value and matches(expected[key], value[key]) for key in expected)
    if isinstance(expected, list):
        return isinstance(value, list) and len(expected) == len(value) and all(map(matches, expected, value))
    return bool(expected == value) and isinstance(expected, bool) == isinstance(value, bool)
