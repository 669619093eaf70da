"""The owner's settings: config.toml, overridden by SUTLER_<NAME> variables.

A bad setting costs only itself. One that restricts Sutler is never lost to a mistake: when it is misplaced, misspelt
or unreadable, the stricter reading holds.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sutler.core.data import Json, decode, dumps
from sutler.core.errors import Code, SutlerError
from sutler.core.namespaces import short_name
from sutler.files.text import read_text

KeyPath = tuple[str | int, ...]  # from the top of the file; a number is the position of a `[[table]]`

# The patterns here are left for `re` to compile at first use, since every start imports this module.
_HEADER = r"\s*\[(\[?)([^\[\]=]+)\]\]?\s*(?:#.*)?$"
_KEY = r"""\s*([\w.\s"'-]+?)\s*="""
Seconds = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Every setting. The docstrings become docs/reference/settings.md; a table is checked by the code that uses it."""

    autonomy: Literal["ask", "sandboxed", "full"] = "sandboxed"
    """What needs the owner. See [approvals](../approvals.md)."""
    approve_in_host: bool | None = None
    """Whether the host's own dialog may ask the owner. Unset, it may, except under `autonomy = "ask"`."""
    notify: bool = True
    """Whether a [desktop notification](../approvals.md#notifications) tells of what waits for the owner."""
    rules: list[Json] = []
    """Standing permissions for [unattended set-ups](../approvals.md#unattended-set-ups)."""
    sandbox: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    """The [back end](../security.md#back-ends); `auto` takes the best that passes its self-test."""
    sandbox_memory_mb: Count = 4096
    """The memory of one confined source."""
    sandbox_processes: Count = 512
    """The processes of one confined source."""
    secret_store: Literal["auto", "keyring", "file"] = "auto"
    """Where [secrets](../approvals.md#secrets) are kept; `auto` is the keyring where there is one."""
    secrets: list[Json] = []
    """References to secrets, for [unattended set-ups](../approvals.md#unattended-set-ups)."""

    mount: Literal["auto", "always", "never"] = "auto"
    """Which hosts get an added source as [native tools](../using.md#mounting)."""
    mount_limit: Count = 30
    """How many tools are mounted, besides those that the owner mounts."""
    mount_bytes: Count | None = None
    """The size of those tools' definitions, in all. Unset, it is 16,000, unless `mount_limit` is over 30."""
    mount_timeout: Seconds = 90
    """Seconds for a source to start, and again to list its tools."""
    call_timeout: Seconds = 300
    """Seconds for a call. Progress restarts the clock, and a question to the user stops it."""
    idle_timeout: Seconds = 600
    """Seconds without a call after which a source is stopped."""
    max_result_chars: Count = 40_000
    """A longer result becomes a [preview and a handle](../using.md#results); 0 never cuts."""
    env_passthrough: list[str] | dict[str, list[str]] = []
    """More variables for children, by name or pattern (`AWS_*`); as a table, by alias, with `"*"` for all."""

    registry_url: str = "https://registry.modelcontextprotocol.io"
    """Any registry with the official one's API; empty turns it off."""
    embedding_model: str = "auto"
    """`auto` fetches the [search model](../search.md#the-model) by itself. Or `off`, or a folder that holds it."""
    agent_cards: list[str] = []
    """URLs of [A2A agents](../agents.md) that appear in search before they are added."""
    read_base_urls: dict[str, str] = {}
    """Alias → the base URL that its reads may reach. It overrides any [document](../openapi.md#the-destination)."""

    relay_proxy: str = ""
    """A proxy for the [download relay](../primitives.md#the-relay)."""
    relay_host: str = ""
    """Or an SSH host to tunnel through."""
    relay_user: str = ""
    """The account on that host."""
    relay_key_file: str = ""
    """Its private key."""
    download_cache_mb: Count = 200
    """The [download caches](../installing.md#disk-space) are emptied when they hold more; 0 keeps none."""
    max_download_mb: Count = 2048
    """The size cap of `http.download`; 0 is none."""
    cos: Json = {}
    """Tencent COS, for [`cos.put`](../primitives.md#services)."""
    gitea: Json = {}
    """For [`gitea.api`](../primitives.md#services)."""
    notion: Json = {}
    """For [`notion.api`](../primitives.md#services)."""
    providers: dict[str, Json] = {}
    """[Model providers](../models.md#providers), by id."""
    default_model: str = ""
    """The model that `llm.chat` uses when a call names none."""

    skill_budget: Count = 600
    """Tokens for the [skills](../skills.md#the-budget) of one phase."""
    learn: bool = True
    """Whether [recipes](../skills.md#recipes) are learned from calls."""
    plugins: list[str] = []
    """The [plugins](../extending.md) to load, by name."""
    plugin_settings: dict[str, Json] = {}
    """A table for each [plugin](../extending.md) that takes settings, as in `[plugin_settings.NAME]`."""
    triggers: list[Json] = []
    """The owner's [triggers](../events.md), for unattended set-ups."""
    webhook_listener: str = ""
    """`[HOST:]PORT` on which to take [webhooks](../events.md#sources)."""
    requests_per_token: Annotated[int, msgspec.Meta(gt=0)] = 64
    """Open requests of one token, past which the [resident Sutler](../resident.md) answers 429."""

    problems: tuple[str, ...] = ()  # not a setting: what was wrong with those that were read
    lines: dict[Any, int] = {}  # not a setting: the line of each key in config.toml, by its KeyPath

    @property
    def asks_in_host(self) -> bool:
        return self.autonomy != "ask" if self.approve_in_host is None else self.approve_in_host

    def entry_problem(self, table: str, number: int, cause: str) -> str:
        """The message for a `[[table]]` entry that is left out."""
        line = self.line_of((table, number - 1), cause)
        fix = f"Correct line {line} of config.toml." if line else "Correct it."
        return f"[[{table}]] entry {number} is ignored: {cause.rstrip('.')}. {fix}"

    def line_of(self, table: KeyPath, cause: str) -> int | None:
        """The line of the key in this table that `cause` quotes, or else of the table's header."""
        quoted = set(re.findall(r"[`'](?:\$\.)?([\w-]+)[`']", cause))
        inside = (
            line for keys, line in self.lines.items() if keys[: len(table)] == table != keys and keys[-1] in quoted
        )
        return next(inside, self.lines.get(table))

    def base_url_of(self, alias: str) -> str:
        """From `read_base_urls`, which holds for every tenant's source of that alias."""
        return self.read_base_urls.get(short_name(alias), "")

    def passthrough(self, alias: str) -> list[str]:
        names = self.env_passthrough
        return names if isinstance(names, list) else [*names.get("*", ()), *names.get(alias, ())]


NAMES = tuple(name for name in Settings.__struct_fields__ if name not in ("problems", "lines"))


# The settings that restrict Sutler → their values from the strictest to the loosest.
STRICTEST_FIRST: dict[str, tuple[Any, ...]] = {
    "autonomy": ("ask", "sandboxed", "full"),
    "approve_in_host": (False, None, True),
    "sandbox": ("bubblewrap", "seatbelt", "auto", "landlock", "none"),
    "secret_store": ("keyring", "auto", "file"),
    "mount": ("never", "auto", "always"),
    "learn": (False, True),
}
LIMITS = ("sandbox_memory_mb", "sandbox_processes", "max_download_mb", "requests_per_token")  # 0 is no limit
OFF = {"registry_url": "", "embedding_model": "off"}  # the value that keeps Sutler from contacting a service
RESTRICTING = (*STRICTEST_FIRST, *LIMITS, *OFF)
WHEN_UNREADABLE: Json = {"autonomy": "ask", "approve_in_host": False, "sandbox": "auto", "learn": False}
SAFETY_WORD = r"(?i)autonom|approv|sandbox|permission|confirm|deny|safe|secur|restrict|read.?only"
FREE_TABLES = {"settings", "arguments", "options", "from_event", "headers"}  # their keys are the owner's own
MISNAMED_FILE = r"(?i)(config|settings|sutler)(\.toml)?(\.(to?ml|txt|ya?ml|json|ini|conf))?"


def load_settings(path: Path, environ: Mapping[str, str]) -> Settings:
    """Never raises. A mistake is listed in `problems`, and can only make the result stricter."""
    loader = _Loader()
    loader.read_file(path)
    loader.read_variables(environ)
    return Settings(**loader.values, problems=tuple(loader.problems), lines=loader.lines)


class _Loader:
    """Collects the settings, and what is wrong with them."""

    def __init__(self) -> None:
        self.values: Json = {}
        self.problems: list[str] = []
        self.lines: dict[KeyPath, int] = {}
        self._path = Path()

    def read_file(self, path: Path) -> None:
        self._path = path
        try:
            written, self.lines = _read(path)
        except SutlerError as error:
            self.values |= {"autonomy": "ask", "learn": False}
            self.problems.append(f'{error.message} {error.next} Until then, autonomy = "ask" and learn = false.')
            return
        misplaced = [found for key in written for found in self._misplaced_in(key, written[key])]
        for keys, _, _ in misplaced:
            if keys[0] in ("read_base_urls", "env_passthrough") and len(keys) == 2:  # it would pass for an alias
                del written[str(keys[0])][keys[1]]
        unknown = []
        for key, value in written.items():
            if (name := _spelled(key)) in NAMES and name not in self.values:
                self._take(name, value, self._place((key,)))
            else:
                unknown.append((key, value))
        for key, value in unknown:
            self._take_unknown(key, value, self._place((key,)))
        for keys, name, value in misplaced:
            table = ".".join(key for key in keys[:-1] if isinstance(key, str))
            fix = f"Move it above the first [table] of the file, as `{name}`."
            effect = self._tighten(name, value)
            self.problems.append(f"{self._place(keys)}: `{keys[-1]}` is inside [{table}]. {fix} {effect}")

    def read_variables(self, environ: Mapping[str, str]) -> None:
        variables = {f"SUTLER_{name.upper()}": name for name in NAMES}
        for variable, name in variables.items():
            if variable in environ:
                self._take(name, _from_text(name, environ[variable]), variable)
        for variable in environ:
            is_near = variable not in variables and variable[:2].upper() == "SU"  # the pattern is slow to compile
            ending = is_near and re.match(r"(?i)su[tl]{2,3}[eo]r[_-]?(.+)", variable)
            if ending and (meant := nearest_name(ending[1], NAMES)) and meant in RESTRICTING:
                effect = self._tighten(meant, environ[variable])
                self.problems.append(f"{variable} is not a setting. Rename it SUTLER_{meant.upper()}. {effect}")

    def _take(self, name: str, value: Any, place: str) -> None:
        try:
            self.values[name] = _convert(name, value)
        except (msgspec.ValidationError, UnicodeError) as error:
            cause = str(error).replace(f" - at `$.{name}`", "")
            choices = [dumps(choice) for choice in STRICTEST_FIRST.get(name, ()) if choice is not None]
            fix = f"Use one of {', '.join(choices)}." if choices else "Correct it."
            self.problems.append(f"{place}: bad {name}: {cause}. {fix} {self._tighten(name, value)}")

    def _take_unknown(self, key: str, value: Any, place: str) -> None:
        """A key at the top of the file that is no setting, or that repeats one in another spelling."""
        meant = nearest_name(key, NAMES)
        if meant == _spelled(key):
            problem = f"`{key}` sets {meant} a second time. Delete one of them."
        else:
            fix = f"Rename it `{meant}`." if meant else "Delete it, or take a name from docs/reference/settings.md."
            problem = f"There is no setting named {key[:200]!r}. {fix}"
        if meant and meant in RESTRICTING:
            effect = self._tighten(meant, value)
        elif any(re.search(SAFETY_WORD, str(keys)) or _is_ask(inner) for keys, inner in nested_values(value, (key,))):
            effect = self._tighten("autonomy", "ask")
        else:
            effect = "It is ignored."
        self.problems.append(f"{place}: {problem} {effect}")

    def _misplaced_in(self, table: str, content: Any) -> Iterator[tuple[KeyPath, str, Any]]:
        """Restricting settings inside a table, which is where TOML puts a line that is appended to the file."""
        for keys, value in nested_values(content, (table,)):
            if len(keys) == 1 or (FREE_TABLES.intersection(keys[1:]) and keys not in self.lines):
                continue
            name = _setting_meant(keys, value)
            own_key = name == "embedding_model" and table == "providers"
            unmistakable = name in ("autonomy", "approve_in_host") and not re.search(r"://|^\[", str(value))
            if name in RESTRICTING and not own_key and (unmistakable or _is_valid(name, value)):
                yield keys, name, value

    def _tighten(self, name: str, value: Any) -> str:
        """Apply a setting that was written wrongly, if it is stricter than what holds. Says what came of it."""
        if name not in RESTRICTING:
            return "It is ignored."
        held = self.values.get(name, getattr(Settings(), name))
        if _is_valid(name, value):
            value = _convert(name, value)
        else:
            words = [choice for choice in STRICTEST_FIRST.get(name, ()) if isinstance(choice, str)]
            value = WHEN_UNREADABLE.get(name, OFF.get(name, nearest_name(str(value), words) or held))
        self.values[name] = min(held, value, key=lambda choice: _looseness(name, choice))
        if self.values[name] is None:
            return "It is ignored."
        return f"Until then, {name} = {dumps(self.values[name])}."

    def _place(self, keys: KeyPath) -> str:
        line = next((self.lines[keys[:end]] for end in range(len(keys), 0, -1) if keys[:end] in self.lines), None)
        return f"{self._path}, line {line}" if line else str(self._path)


def _read(path: Path) -> tuple[Json, dict[KeyPath, int]]:
    if not os.path.lexists(path):
        _refuse_misnamed(path)
        return {}, {}
    import tomllib

    try:
        text = read_text(path)
        return tomllib.loads(text), line_numbers(text)
    except (ValueError, RecursionError) as error:
        raise SutlerError(Code.BAD_FILE, f"{path} is not valid TOML: {error}.", "Correct it.") from error


def _refuse_misnamed(path: Path) -> None:
    """Such as config.toml.txt, which is what some editors save."""
    for name in os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else ():
        if re.fullmatch(MISNAMED_FILE, name) and "autonomy" in read_text(other := path.with_name(name)).lower():
            raise SutlerError(Code.BAD_FILE, f"{other} is not read.", f"Save it as TOML, under the name {path.name}.")


def _setting_meant(keys: KeyPath, value: Any) -> str:
    """The setting that a key inside a table may stand for. A key that holds an address is an alias or a service's."""
    name = _spelled(str(keys[-1]))
    if name in NAMES or "://" in str(value):
        return name
    if FREE_TABLES.intersection(keys[1:]):
        return nearest_name(name, ("autonomy", "approve_in_host", "sandbox")) or name
    return nearest_name(name, NAMES) or ("autonomy" if _is_ask(value) and re.search(SAFETY_WORD, name) else name)


def _spelled(key: str) -> str:
    return key.lower().replace("-", "_")


def _is_ask(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "ask"


def _is_valid(name: str, value: Any) -> bool:
    try:
        _convert(name, value)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def _looseness(name: str, value: Any) -> float:
    if name in STRICTEST_FIRST:
        return STRICTEST_FIRST[name].index(value)
    return value != OFF[name] if name in OFF else value or math.inf


def _convert(name: str, value: Any) -> Any:
    if name in ("autonomy", "mount", "sandbox", "secret_store") and isinstance(value, str):
        value = value.strip().lower()
    return getattr(msgspec.convert({name: value}, Settings, strict=False), name)


def _from_text(name: str, text: str) -> Any:
    """Tables and lists are JSON; a list of names may also be separated by commas."""
    if not isinstance(getattr(Settings(), name), list | dict):
        return text
    try:
        return decode(text)
    except ValueError:
        return [word.strip() for word in text.split(",") if word.strip()]


def nested_values(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each key inside `value`, at any depth, that holds something other than a table."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from nested_values(inner, (*path, key))
    elif isinstance(value, list) and value and all(isinstance(inner, dict) for inner in value):
        for position, inner in enumerate(value):
            yield from nested_values(inner, (*path, position))
    else:
        yield path, value


def line_numbers(text: str) -> dict[KeyPath, int]:
    """The line of each table header and of each key that starts a line. tomllib keeps no positions."""
    lines: dict[KeyPath, int] = {}
    positions: dict[KeyPath, int] = {}  # of the newest `[[table]]` of each name
    table: KeyPath = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(_HEADER, line):
            *outer, last = _parts(header[2])
            table = ()
            for part in outer:
                table += (part, positions[(*table, part)]) if (*table, part) in positions else (part,)
            table += (last,)
            lines.setdefault(table, number)
            if header[1]:
                positions[table] = positions.get(table, -1) + 1
                table += (positions[table],)
                lines[table] = number
        elif key := re.match(_KEY, line[:200]):
            lines.setdefault((*table, *_parts(key[1])), number)
    return lines


def nearest_name(written: str, names: Iterable[str]) -> str | None:
    """The name that `written` is a slip for, if it is close to one."""
    import difflib

    by_letters = {name.replace("_", ""): name for name in names}
    close = difflib.get_close_matches(re.sub(r"[\W_]", "", written.lower()[:100]), by_letters, n=1, cutoff=0.75)
    return by_letters[close[0]] if close else None


def _parts(dotted: str) -> list[str]:
    return [part.strip().strip("\"'") for part in dotted.split(".")]
