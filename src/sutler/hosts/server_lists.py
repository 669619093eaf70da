"""Reads a list of MCP servers in any host's format. A bad entry is reported and skipped."""

import os
import re
import shlex
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.files.text import read_text
from sutler.hosts import jsonc
from sutler.secrets.templates import SLOT, read_variables, slot

SECTIONS = (("mcpservers",), ("servers",), ("mcp", "servers"), ("mcp",), ("contextservers",))
ADDRESSES = ("httpurl", "url", "serverurl")
TRANSPORTS = ("", "stdio", "local", "remote", "http", "streamablehttp", "sse")
YES, NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
VARIABLE = r"\$\{([^{}]+)\}|\{((?:env|file):[^{}]+)\}"
FOLDERS = ("cwd", "workingdirectory", "workingdir")
# A field of a time limit → the seconds in its unit.
CALL_LIMITS = {"tooltimeoutsec": 1, "tooltimeoutms": 0.001, "timeout": 0.001}
START_LIMITS = {"startuptimeoutsec": 1, "startuptimeoutms": 0.001, "timeout": 0.001}
WORKSPACE = "${workspaceFolder}"
LASTING = ("HOME", "USER", "USERPROFILE", "APPDATA", "LOCALAPPDATA")  # the same wherever the owner's hosts start

# When an entry's variables are read. "later" leaves the slots of secrets/templates.py, and `${workspaceFolder}`.
# "never" does too, but only for fields such as `env_vars`: it is for a host to which `${NAME}` is plain text.
Variables = Literal["now", "later", "never"]
T = TypeVar("T")


class HostServer(msgspec.Struct, frozen=True):
    """A server that the owner already has: a command (`argv`) or an address (`url`)."""

    name: str
    argv: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None  # absolute, or under `${workspaceFolder}`
    url: str | None = None
    transport: str = "stdio"  # stdio, streamable-http or sse
    headers: dict[str, str] = {}
    env_file: str = ""  # that has yet to be read
    call_seconds: float = 0  # 0: the entry has no limit of its own
    start_seconds: float = 0

    @property
    def target(self) -> str:
        """Its address or command line, which is the identifier of the source that it becomes."""
        return self.url or shlex.join(self.argv)


def read_servers(path: Path) -> tuple[list[HostServer], list[str]]:
    """The servers that are switched on, and what is wrong with the others. Raises SutlerError for a broken file."""
    servers, problems = [], []
    for name, entry in read_entries(path).items():
        try:
            if server := server_from(name, entry, path):
                servers.append(server)
        except ValueError as error:
            problems.append(f"{path}: server {name!r} is skipped: {error}.")
    return servers, problems


def read_entries(path: Path) -> Json:
    """Every server's entry by its name, as it is written. Of two with one name, the first section's counts."""
    sections = read_sections(path)
    return {name: entry for _, entries in reversed(sections) for name, entry in entries.items()}


def read_sections(path: Path) -> list[tuple[tuple[str, ...], Json]]:
    """The keys under which the file lists servers, as it spells them, each with its entries.

    There are two sections where opencode's file has servers directly under `mcp`, beside `mcp.servers`.
    """
    document = parse(read_text(path), path)
    keys, entries = _main_section(document, path)
    around = document[keys[0]] if len(keys) == 2 else {}
    beside = {name: entry for name, entry in around.items() if name != keys[1] and is_entry(entry)}
    return [(keys, entries), (keys[:1], beside)] if beside else [(keys, entries)]


def _main_section(document: Json, path: Path) -> tuple[tuple[str, ...], Json]:
    for section in SECTIONS:
        keys: tuple[str, ...] = ()
        found: Any = document
        for wanted in section:
            key = next((key for key in found if _fold(key) == wanted), None) if isinstance(found, dict) else None
            keys, found = ((*keys, key), found[key]) if key else (keys, None)
        if isinstance(found, dict):
            if section != ("mcp",) or any(map(is_entry, found.values())):  # Gemini CLI keeps options there
                return keys, found
        elif found:
            message = f"In {path}, `{'.'.join(keys)}` must map each server's name to its entry."
            raise SutlerError(Code.BAD_FILE, message, 'Write it as {"NAME": {"command": ...}}.')
    if not document or any(map(is_entry, document.values())):
        return (), document
    raise SutlerError(Code.NO_SERVERS, f"{path} has no `mcpServers` section.", "Name a file that lists MCP servers.")


def parse(text: str, path: Path) -> Json:
    """A host's settings: TOML by the file's name, otherwise JSON with comments."""
    kind = "TOML" if is_toml(path) else "JSON"
    try:
        if kind == "TOML":
            import tomllib

            return tomllib.loads(text)
        document = jsonc.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"{path} is not valid {kind}: {error}."
        raise SutlerError(Code.BAD_FILE, message, "Correct it and try again.") from error
    if not isinstance(document, dict):
        raise SutlerError(Code.BAD_FILE, f"{path} does not hold a JSON object.", "Correct it and try again.")
    return document


def is_toml(path: Path) -> bool:
    return ".toml" in path.name.lower()


def server_from(name: str, entry: Any, path: Path, variables: Variables = "now") -> HostServer | None:
    """None for an entry that is switched off. Raises ValueError with the cause."""
    if not isinstance(entry, dict):
        raise ValueError("its entry is not an object")
    return None if is_switched_off(entry) else _EntryReader(fields_of(entry), path, variables).server(name)


def is_switched_off(entry: Json) -> bool:
    """A switch that does not clearly say "on" counts as off."""
    said = {name: str(value).strip().lower() for name, value in fields_of(entry).items()}
    return any(said.get(name, "false") not in NO for name in ("disabled", "disable")) or any(
        said.get(name, "true") not in YES for name in ("enabled", "enable", "isactive")
    )


def fields_of(entry: Json) -> Json:
    """An entry's fields by lower-case names without separators."""
    return {_fold(key): value for key, value in entry.items() if value is not None}


def _fold(key: str) -> str:
    return key.strip().lower().replace("_", "").replace("-", "")


def is_entry(value: Any) -> bool:
    return isinstance(value, dict) and not fields_of(value).keys().isdisjoint(("command", *ADDRESSES))


class _EntryReader:
    """Reads the fields of one entry of the file at `path`."""

    def __init__(self, fields: Json, path: Path, variables: Variables) -> None:
        if isinstance(nested := fields.get("command"), dict):  # Zed's
            if unknown := sorted(fields_of(nested).keys() - {"path", "args", "env"}):
                raise ValueError(f"Sutler does not know `command.{unknown[0]}`")
            fields = fields | fields_of(nested) | {"command": fields_of(nested).get("path")}
        self._fields = fields
        self._path = path
        self._expands = variables != "never"
        self._later = variables != "now"
        self._in_opencode = path.stem == "opencode" or (path.parent.name, path.name) == ("opencode", "config.json")

    def server(self, name: str) -> HostServer:
        fields = self._fields
        kind = _fold(str(fields.get("type") or fields.get("transport") or fields.get("transporttype") or ""))
        if kind not in TRANSPORTS:
            raise ValueError(f"its type {kind!r} is not stdio, http or sse")
        server = HostServer(name, call_seconds=self._limit(CALL_LIMITS), start_seconds=self._limit(START_LIMITS))
        address = next((key for key in ADDRESSES if fields.get(key)), None)
        if fields.get("command") and not (address and kind in TRANSPORTS[3:]):
            cwd = next((self._place(key) for key in FOLDERS if fields.get(key)), None)
            env_file = self._place("envfile") if fields.get("envfile") else ""
            env = self._environment({} if self._later or not env_file else _read(read_variables, env_file))
            return replace(server, argv=self._argv(env), env=env, cwd=cwd, env_file=env_file * self._later)
        if not address:
            raise ValueError("it has neither `command` nor `url`")
        url = self._text(fields[address], "url").strip()
        if SLOT.search("/".join(url.split("/")[:3]).partition("?")[0]):
            raise ValueError("its host's name comes from a variable, and Sutler grants one fixed address")
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("its `url` does not start with http:// or https://")
        old = kind == "sse" or (not kind and address != "httpurl" and url.split("?")[0].rstrip("/").endswith("/sse"))
        return replace(server, url=url, transport="sse" if old else "streamable-http", headers=self._headers())

    def _argv(self, env: dict[str, str]) -> tuple[str, ...]:
        command, arguments = self._fields["command"], self._fields.get("args", [])
        if isinstance(command, str):
            program = self._text(command, "command").strip()
            now = _EntryReader({}, self._path, "now")._text(command, "command").strip() if self._expands else program
            whole_line = not arguments and "\\" not in program and not os.path.exists(os.path.expanduser(now))
            words = shlex.split(program) if whole_line else [program]
        elif isinstance(command, list):
            words = [self._text(word, "command", env) for word in command]
        else:
            raise ValueError("`command` must be text")
        if isinstance(arguments, str):
            arguments = shlex.split(arguments)
        if not isinstance(arguments, list):
            raise ValueError("`args` must be a list")
        if not words or not words[0]:
            raise ValueError("`command` is empty")
        return (os.path.expanduser(words[0]), *words[1:], *(self._text(word, "args", env) for word in arguments))

    def _environment(self, listed: dict[str, str]) -> dict[str, str]:
        passed = self._fields.get("envvars", [])
        if self._later and not (isinstance(passed, list) and all(isinstance(name, str) for name in passed)):
            raise ValueError("`env_vars` must be a list of names")
        names = [name for name in passed if isinstance(name, str)] if isinstance(passed, list) else []
        return self._if_set({name: name for name in names}) | listed | self._table("env") | self._table("environment")

    def _headers(self) -> dict[str, str]:
        headers = self._table("headers") | self._table("httpheaders") | self._if_set(self._table("envhttpheaders"))
        if name := self._fields.get("bearertokenenvvar"):
            headers["Authorization"] = "Bearer " + self._variable(f"env:{name}")
        return headers

    def _if_set(self, variables: dict[str, str]) -> dict[str, str]:
        """Each key with the value of the variable that it names."""
        if self._later:
            return {key: slot(f"{name}?") for key, name in variables.items()}
        return {key: os.environ[name] for key, name in variables.items() if name in os.environ}

    def _limit(self, units: dict[str, float]) -> float:
        """In seconds; 0 for none. `timeout` is in seconds for Cline, Roo and Zed, which allow an hour at most."""
        if (key := next((key for key in units if self._fields.get(key)), None)) is None:
            return 0
        if not re.fullmatch(r"\d{1,12}(\.\d+)?", written := str(self._fields[key]).strip()):
            if self._later:
                raise ValueError("its time limit is not a number")
            return 0
        in_seconds = key == "timeout" and float(written) <= 3600 and not self._in_opencode
        return float(written) * (1 if in_seconds else units[key])

    def _table(self, key: str) -> dict[str, str]:
        table = self._fields.get(key) or {}
        if not isinstance(table, dict):
            raise ValueError(f"`{key}` must map names to values")
        return {name: self._text(value, key) for name, value in table.items() if value is not None}

    def _place(self, key: str) -> str:
        """A file or a folder. A relative one is in the workspace."""
        written = os.path.expanduser(self._text(self._fields[key], key))
        if SLOT.search(written):
            raise ValueError(f"its `{key}` comes from a variable")
        if not self._later:
            return os.path.normpath(_workspace(self._path) / written)
        return written if os.path.isabs(written) or written.startswith(WORKSPACE) else f"{WORKSPACE}/{written}"

    def _text(self, value: Any, field: str, own: Container[str] = ()) -> str:
        """`own` are the server's variables. A host leaves those in an argument for the server to expand."""
        if isinstance(value, int | float):
            return str(value).lower()
        if not isinstance(value, str) or "\0" in value or SLOT.search(value):
            raise ValueError(f"`{field}` holds something other than text")
        if self._path.parent.name == ".gemini":  # the one host that also expands $NAME
            value = re.sub(r"\$(\w+)", lambda found: f"${{{found[1]}}}" if found[1] in os.environ else found[0], value)

        def expanded(found: re.Match[str]) -> str:
            is_text = found[1] and (self._in_opencode or (found[1] in own and found[1] not in os.environ))
            return found[0] if is_text else self._variable(found[1] or found[2])

        return re.sub(VARIABLE, expanded, value) if "{" in value and self._expands else value

    def _variable(self, expression: str) -> str:
        if expression.startswith("input:"):
            raise ValueError(f"${{{expression}}} is a value that only its host can ask for")
        if expression.startswith("file:"):
            file = self._path.absolute().parent / os.path.expanduser(expression[5:])
            return slot(f"file:{file}") if self._later else _read(read_text, file).strip()
        name, has_default, default = (expression := expression.removeprefix("env:")).partition(":-")
        if name in ("workspaceFolder", "workspaceRoot"):
            return WORKSPACE if self._later else str(_workspace(self._path))
        if name == "workspaceFolderBasename":
            return f"${{{name}}}" if self._later else _workspace(self._path).name
        if name == "userHome":
            return str(Path.home())
        if name in ("pathSeparator", "/"):
            return os.sep
        if not has_default and name not in os.environ:
            raise ValueError(f"the variable {name} is not set")
        if self._later and name not in LASTING:
            return WORKSPACE if name == "PWD" else slot(expression)
        return os.environ.get(name) or default


def _workspace(path: Path) -> Path:
    """The project that a file such as .vscode/mcp.json belongs to; otherwise the working folder."""
    folder = path.absolute().parent
    return folder.parent if folder.name.startswith(".") and folder.parent != Path.home() else Path.cwd()


def _read(reader: Callable[[Path], T], path: Path | str) -> T:
    try:
        return reader(Path(path))
    except SutlerError as error:
        raise ValueError(error.message.rstrip(".")) from error
