"""The libraries that Sutler advises as `library:PACKAGE`, each with a tested tool to start from.

An entry's `code` is plain functions, and each public one is an action of the tool. The tool's dependencies, `main`,
input schema and usage are made from the entry, so they cannot disagree with it. Code that calls `_csv` or
`_csv_records` gets them from `CSV_READER`.
"""

import ast
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sutler.core.data import Json
from sutler.core.errors import not_found

PREFIX = "library:"
FOLDER = Path(__file__).with_name("libraries")
JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}
CSV_READER = r'''
def _csv(path, numbers=False):
    """The rows, split as the heading is. With `numbers`, a column of 1.200,5 between semicolons becomes 1200.5."""
    import csv, re
    with open(path, newline="", encoding="utf-8-sig") as file:
        separator = max(",;\t", key=re.sub(r'"[^"]*"', "", file.readline()).count)
        file.seek(0)
        head, *rows = filter(None, csv.reader(file, delimiter=separator))
    for at in range(len(head)) if numbers and separator == ";" else ():
        full = [row for row in rows if row[at:] and row[at]]
        is_number = all(re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?", row[at]) for row in full)
        for row in full if is_number and any("," in row[at] for row in full) else ():
            row[at] = row[at].replace(".", "").replace(",", ".")
    return [head, *rows]

def _csv_records(path, numbers=False):
    head, *rows = _csv(path, numbers)
    assert all(len(row) <= len(head) for row in rows), f"A row of {path} has more values than its heading"
    return [dict(zip(head, row + [""] * len(head))) for row in rows]
'''


class LibraryProof(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Real uses of every action, in a project with the example's files and those of scripts/catalog/samples.py."""

    calls: tuple[tuple[Json, str], ...]  # the tool's arguments, and what its result must contain
    files: dict[str, str] = {}  # more input files, with their text
    makes: dict[str, str] = {}  # files that must then be in the project, each with what its description must contain


class Library(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One file of the catalog: a library, the jobs that it does, and a tool that does the commonest of them."""

    package: str  # the name of the file
    description: str
    topic: str  # a key of topics.py
    jobs: tuple[str, ...]  # each an action and a kind of thing, as someone would ask for it
    types: tuple[str, ...] = ()  # the suffixes of the files that it handles
    version: str = ""  # none for a module of Python's own, or for a program
    licence: str
    also: tuple[str, ...] = ()  # the other packages that the tool imports, each as NAME==VERSION
    programs: tuple[str, ...] = ()  # that must be installed, by their names in process/system_programs.py
    reads: bool = True  # whether the tool opens the project's files
    code: str  # a parameter has the type of its annotation, else of its default, else it is text
    example: Json  # it must pass in any project, so it brings its own `files`
    proof: LibraryProof

    @property
    def name(self) -> str:
        return PREFIX + self.package

    @property
    def tool_name(self) -> str:
        return self.package.replace("-", "_")

    @property
    def proven(self) -> str:
        return "a real call was checked"

    @property
    def requirements(self) -> list[str]:
        return [f"{self.package}=={self.version}", *self.also] if self.version else list(self.also)

    @property
    def actions(self) -> dict[str, ast.FunctionDef]:
        functions = (node for node in ast.parse(self.code).body if isinstance(node, ast.FunctionDef))
        return {function.name: function for function in functions if not function.name.startswith("_")}

    @property
    def usage(self) -> str:
        """The tool's arguments, for an agent that does not see its code."""
        actions = self.actions
        lines = [
            f"{name * (len(actions) > 1)}({ast.unparse(function.args)}) {ast.get_docstring(function) or ''}".strip()
            for name, function in actions.items()
        ]
        return "\n".join(["Give `action` and its arguments:" if len(actions) > 1 else "Arguments:", *lines])

    @property
    def write_arguments(self) -> Json:
        """The whole call of `capability_write`. `{"name": "library:PACKAGE"}` is short for it."""
        return {
            "name": self.tool_name,
            "description": f"{self.description} {self.usage}",
            "code": self._whole_code(),
            "input_schema": self._schema(),
            "capabilities": ["fs.read"] if self.reads else [],
            "examples": [self.example],
        }

    def _whole_code(self) -> str:
        header = f"# /// script\n# dependencies = {json.dumps(self.requirements)}\n# ///\n" if self.requirements else ""
        first, *others = self.actions
        action = 'globals()[arguments.pop("action")]' if others else first
        reader = CSV_READER if re.search(r"\b_csv(_records)?\(", self.code) else ""
        return f"{header}{self.code}{reader}\ndef main(arguments):\n    return {action}(**arguments)\n"

    def _schema(self) -> Json:
        actions = self.actions
        parameters = [parameter for function in actions.values() for parameter in _parameters(function)]
        properties: Json = {}
        for name, schema, _ in parameters:
            properties[name] = schema if properties.get(name, schema) == schema else {}
        if len(actions) == 1:
            return {"properties": properties, "required": [name for name, _, required in parameters if required]}
        return {"properties": {"action": {"enum": list(actions)}, **properties}, "required": ["action"]}


def _parameters(function: ast.FunctionDef) -> Iterator[tuple[str, Json, bool]]:
    """Each with its schema, and whether it is required."""
    given = function.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    for parameter, default in zip(given.args, defaults, strict=True):
        kind = type(ast.literal_eval(default)).__name__ if default else "str"
        yield (
            parameter.arg,
            _schema_of(ast.unparse(parameter.annotation) if parameter.annotation else kind),
            not default,
        )


def _schema_of(kind: str) -> Json:
    outer, _, inner = kind.partition("[")
    if outer == "list":
        return {"type": "array", "items": _schema_of(inner.removesuffix("]"))}
    return {"type": JSON_TYPES[outer]} if outer in JSON_TYPES else {}


@functools.cache
def libraries() -> dict[str, Library]:
    """By `library:PACKAGE`."""
    return {PREFIX + path.stem: _read(path) for path in sorted(FOLDER.glob("*.toml"))}


def library_named(name: str) -> Library:
    paths = {PREFIX + path.stem: path for path in FOLDER.glob("*.toml")}
    if not (path := paths.get(name.lower().replace("_", "-"))):
        raise not_found(
            "library in the catalog", name, paths, "Any other can be a dependency of a tool that you write."
        )
    return _read(path)


def _read(path: Path) -> Library:
    return msgspec.convert(msgspec.toml.decode(path.read_text("utf-8")) | {"package": path.stem}, Library)
