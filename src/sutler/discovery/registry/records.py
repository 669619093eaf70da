"""Registry records in every shape that the API has had, parsed one at a time.

A record needs only a name. A bad package, remote or input costs only itself, and is named in `problems`.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from sutler.core.data import Json
from sutler.core.entry import Entry, Input, Package, Remote

OFFICIAL = "io.modelcontextprotocol.registry/official"
NAME = re.compile(r"[a-zA-Z0-9.-]+/[a-zA-Z0-9._-]+")
MAX_NAME = 200
MAX_PROSE = 1000  # the official registry stops at 100; others need not
MAX_ITEMS = 200  # of one list
STARTER_NAMESPACE = "sutler.starter"

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True):
    """One version of one server."""

    entry: Entry
    latest: bool = True
    problems: tuple[str, ...] = ()


def parse_record(item: Any) -> Record:
    """Raises ValueError, with the cause, for what is no record at all."""
    outer = _fields(item, "a record")
    server = _fields(outer["server"], "`server`") if "server" in outer else outer
    name = _text(server.get("name")).strip()
    if not name:
        raise ValueError("it has no name")
    if len(name) > MAX_NAME or not NAME.fullmatch(name):
        raise ValueError(f"{name[:60]!r} is not a name of the form namespace/server")

    detail = _optional(server.get("versiondetail"))
    official = _official(server) | _official(outer) | _optional(outer.get("xio.modelcontextprotocol.registry"))
    repository = server.get("repository")
    problems: list[str] = []
    published = _time(official.get("publishedat") or detail.get("releasedate"))
    entry = Entry(
        name=name,
        version=_text(server.get("version") or detail.get("version"))[:255],
        description=_text(server.get("description"))[:MAX_PROSE],
        title=_text(server.get("title"))[:MAX_PROSE],
        status=_text(official.get("status") or server.get("status")).lower() or "active",
        status_message=_text(official.get("statusmessage"))[:MAX_PROSE],
        published_at=published,
        updated_at=_time(official.get("updatedat")) or published,
        repository=_text(repository.get("url") if isinstance(repository, dict) else repository),
        packages=_each(server, "packages", _package, problems),
        remotes=_each(server, "remotes", _remote, problems),
    )
    latest = official.get("islatest", detail.get("islatest"))
    return Record(entry, latest is None or _flag(latest), tuple(f"{name}: {problem}" for problem in problems))


class Batch(msgspec.Struct):
    """The records of a page or a file, and the problems with those that were skipped."""

    records: list[Record] = []
    problems: list[str] = []
    skipped: int = 0

    def take(self, item: Any, where: str) -> None:
        try:
            record = parse_record(item)
            if record.entry.name.lower().startswith(f"{STARTER_NAMESPACE}/"):
                raise ValueError(f"the namespace {STARTER_NAMESPACE} is Sutler's own")
        except ValueError as error:
            self.skip(where, str(error))
        else:
            self.records.append(record)
            self.problems += record.problems

    def skip(self, where: str, why: str) -> None:
        self.skipped += 1
        self.problems.append(f"{where} was skipped: {why}")


def _package(value: Any, problems: list[str]) -> Package:
    package = _fields(value, "a package")
    kind = _text(package.get("registrytype") or package.get("registryname")).strip().lower()
    identifier = _text(package.get("identifier") or package.get("name")).strip()
    if not kind or not identifier:
        raise ValueError("it lacks a type or an identifier")
    given = package.get("transport")
    transport = {"type": given} if isinstance(given, str) else _optional(given)
    stdio = _text(transport.get("type")).lower() in ("", "stdio")
    return Package(
        type="oci" if kind == "docker" else kind,
        identifier=identifier,
        version=_text(package.get("version")),
        serves=None if stdio else _endpoint(transport, problems),
        runtime_arguments=_each(package, "runtimearguments", _argument, problems),
        arguments=_each(package, "packagearguments", _argument, problems),
        variables=_each(package, "environmentvariables", _named, problems),
        sha256=_text(package.get("filesha256")).lower(),
    )


def _remote(value: Any, problems: list[str]) -> Remote:
    remote = _endpoint(_fields(value, "a remote"), problems)
    if not remote.url:
        raise ValueError("it has no URL")
    if remote.transport not in ("streamable-http", "sse"):
        raise ValueError(f"its transport {remote.transport[:40]!r} is unknown")
    return remote


def _endpoint(fields: Json, problems: list[str]) -> Remote:
    transport = _text(fields.get("type") or fields.get("transporttype")).lower()
    return Remote(
        "streamable-http" if transport in ("", "http") or transport.startswith("streamable") else transport,
        _text(fields.get("url")).strip(),
        _each(fields, "headers", _named, problems),
        _variables(fields),
    )


def _argument(value: Any, _: list[str]) -> Input:
    fields = _fields(value, "an argument")
    kind, name = _text(fields.get("type")).lower(), _text(fields.get("name"))
    if kind == "positional" or not name:
        return _input(fields, _text(fields.get("valuehint")) or name, _variables(fields), positional=True)
    return _input(fields, name, _variables(fields))


def _named(value: Any, _: list[str]) -> Input:
    fields = _fields(value, "an input")
    if not (name := _text(fields.get("name")).strip()):
        raise ValueError("it has no name")
    return _input(fields, name, _variables(fields))


def _variables(fields: Json) -> tuple[Input, ...]:
    """Their keys are the publisher's own, so they keep their spelling."""
    variables = fields.get("variables")
    pairs = list(variables.items())[:MAX_ITEMS] if isinstance(variables, dict) else []
    return tuple(_input(_optional(value), _text(name), ()) for name, value in pairs)


def _input(fields: Json, name: str, variables: tuple[Input, ...], *, positional: bool = False) -> Input:
    choices = fields.get("choices")
    return Input(
        name=name,
        positional=positional,
        value=None if fields.get("value") is None else _text(fields["value"]),
        default=None if fields.get("default") is None else _text(fields["default"]),
        description=_text(fields.get("description"))[:MAX_PROSE],
        required=_flag(fields.get("isrequired")),
        secret=_flag(fields.get("issecret")),
        repeated=_flag(fields.get("isrepeated")),
        format=_text(fields.get("format")) or "string",
        choices=tuple(map(_text, choices[:MAX_ITEMS])) if isinstance(choices, list) else (),
        variables=variables,
    )


def _each(fields: Json, key: str, parse: Callable[[Any, list[str]], T], problems: list[str]) -> tuple[T, ...]:
    items = fields.get(key) or []
    parsed = []
    for number, item in enumerate(items[:MAX_ITEMS] if isinstance(items, list) else [items], 1):
        try:
            parsed.append(parse(item, problems))
        except ValueError as error:
            problems.append(f"item {number} of its {key} was left out: {error}")
    return tuple(parsed)


def _fields(value: Any, what: str) -> Json:
    """With keys that read the same in camelCase and in snake_case."""
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be an object")
    return {key.replace("_", "").replace("-", "").lower(): inner for key, inner in value.items()}


def _optional(value: Any) -> Json:
    return _fields(value, "") if isinstance(value, dict) else {}


def _official(fields: Json) -> Json:
    meta = fields.get("meta")
    return _optional(meta.get(OFFICIAL)) if isinstance(meta, dict) else {}


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # half of a surrogate pair cannot be stored
    return str(value).lower() if isinstance(value, int | float) else ""


def _flag(value: Any) -> bool:
    return _text(value).lower() in ("true", "1")


def _time(value: Any) -> str:
    """In one spelling, so that times sort as text."""
    try:
        moment = datetime.fromisoformat(_text(value))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return ""
    return "" if moment.year < 1970 else moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
