"""Works out what the identifier in an add names. If it could mean two things, the error says how to choose."""

import contextlib
import os
import re
import shlex
from pathlib import Path, PurePath

import msgspec

from sutler.connectors.runner_options import UnknownOption, split_options
from sutler.core.data import MAX_BYTES
from sutler.core.errors import Code, SutlerError
from sutler.process.programs import find_program, split_command

PREFIXES = {"cmd": "command", "command": "command"} | {
    name: name for name in ("npm", "pypi", "mcpb", "mcp", "openapi", "a2a", "registry", "remote")
}
REGISTRY_NAME = re.compile(r"[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)+/[a-zA-Z0-9._-]+(@\S+)?")
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".json.gz", ".yaml.gz", ".yml.gz")
_DOCUMENT_TEXT = re.compile(r"""\A[\ufeff\s]*\{|^["']?(openapi|swagger)["']?\s*:\s""", re.MULTILINE)
_RUNNERS = {"npx": "npm", "bunx": "npm", "uvx": "pypi"}
# What a README puts before a runner: a shell's prompt, or the wrapper that hosts need on Windows.
_BEFORE_RUNNER = r"\A(?:\$ +|cmd(?:\.exe)? +/[cC] +)(?=(?:npx|bunx|uvx)\b)"


class Identified(msgspec.Struct, frozen=True):
    """An identifier taken apart: the kind of source, and which one."""

    scheme: str  # one of AddRequest's, or `registry` or `remote` for a registry name
    target: str
    args: tuple[str, ...] = ()  # that followed the package in an npx or uvx command
    program: str = ""  # that such a command named after `--from PACKAGE`
    python: str = ""  # that it asked for with `--python`, such as 3.12

    @property
    def names_entry(self) -> bool:
        return self.scheme in ("registry", "remote")


def identify(identifier: str, folder: Path) -> Identified:
    """Relative paths are taken from `folder`."""
    text = _as_typed(identifier)
    if not text or "\0" in text:
        raise _unclear("The identifier is empty, or holds a null character.")
    if len(text) > MAX_BYTES:
        message = f"The identifier is larger than {MAX_BYTES >> 20} MiB."
        raise SutlerError(Code.TOO_LARGE, message, "Use a smaller document.")
    if _DOCUMENT_TEXT.search(text):
        return Identified("openapi", identifier.removeprefix("openapi:") if _prefixed_text(text) else identifier)
    if re.search("[\\ud800-\\udfff]", text):
        raise _unclear("The identifier is not valid Unicode.")
    prefix, colon, rest = text.partition(":")
    if colon and (scheme := PREFIXES.get(prefix.lower())):
        if not (rest := rest.strip()):
            raise _unclear(f"Nothing follows `{prefix}:`.")
        is_file = scheme in ("openapi", "mcpb") and "://" not in rest[:10] and not _DOCUMENT_TEXT.search(rest)
        return Identified(scheme, str(_absolute(rest, folder)) if is_file else rest)
    if colon and prefix.lower() in ("http", "https"):
        return Identified("mcpb" if text.partition("?")[0].endswith((".mcpb", ".dxt")) else "url", text)
    if colon and prefix.lower() == "ssh":
        return Identified("ssh", text)
    if re.fullmatch(r"(localhost|[\w-]+(\.[\w-]+)+):\d+(/\S*)?", text):
        next = f"Say `http://{text[:200]}` or `https://{text[:200]}`."
        raise SutlerError(Code.BAD_IDENTIFIER, "An address needs its scheme.", next)
    if colon and re.fullmatch(r"[A-Za-z][\w+-]+", prefix):
        message = f"Sutler cannot run `{prefix}:` sources: it runs npm, PyPI and mcpb packages, commands and URLs."
        raise SutlerError(Code.UNSUPPORTED, message, "Search for another server, or give its local command.")
    return _unprefixed(text, folder)


def without_arguments(identifier: str) -> str:
    """An npx or uvx line as its package alone: its arguments are kept in `settings`, and must not be given twice."""
    if not (meant := _runners_package(identifier)):
        return identifier
    runner = "npx --package" if meant.scheme == "npm" else "uvx --from"
    named = f"{runner} {shlex.join([meant.target, meant.program])}"
    return named if meant.program else f"{meant.scheme}:{meant.target}"


def _runners_package(identifier: str) -> Identified | None:
    """None also for a line with options that an add refuses, which an imported server may have."""
    if PurePath(_as_typed(identifier)[:4096].partition(" ")[0]).stem in _RUNNERS:
        with contextlib.suppress(SutlerError):
            if (meant := identify(identifier, Path())).scheme in _RUNNERS.values():
                return meant
    return None


def unversioned(identifier: str) -> str:
    """The same package or entry, at whatever version is newest."""
    text = without_arguments(identifier).strip()
    if text.startswith(("npx --package ", "uvx --from ")) and (meant := _runners_package(text)) and meant.program:
        package = unversioned(f"{meant.scheme}:{meant.target}").partition(":")[2]
        return shlex.join([*text.split()[:2], package, meant.program])
    if text.startswith("pypi:"):
        return text.partition("==")[0]
    versioned = text.startswith(("npm:", "registry:", "remote:", "@")) or REGISTRY_NAME.fullmatch(text)
    return re.sub(r"(?<=[\w.-])@[^@/]*$", "", text) if versioned else text


def _as_typed(identifier: str) -> str:
    """A runner's line as one line, without what stood before it in a README."""
    text = re.sub(_BEFORE_RUNNER, "", identifier.strip())
    return re.sub(r"\s\\\r?\n", " ", text) if text.startswith(tuple(_RUNNERS)) else text


def _prefixed_text(text: str) -> bool:
    """`openapi:` starts both a YAML document and the prefix."""
    return text.startswith("openapi:") and not re.match(r"""openapi:\s*["']?\d""", text)


def _unprefixed(text: str, folder: Path) -> Identified:
    path = _absolute(text, folder)
    exists = os.path.isfile(path)  # which, unlike Path.is_file, takes a text that is too long to be a name
    if REGISTRY_NAME.fullmatch(text):
        if exists:
            raise _ambiguous(text, "a registry name and a local file", "registry:", "cmd:./", "openapi:")
        return Identified("registry", text)
    if re.fullmatch(r"@[\w.-]+/[\w.-]+(@\S+)?", text):
        return Identified("npm", text)
    if exists or len(text.split()) == 1:
        if text.lower().endswith(_DOCUMENT_SUFFIXES):
            return Identified("openapi", str(path))
        if text.lower().endswith((".mcpb", ".dxt")):
            return Identified("mcpb", str(path))
    try:
        words = split_command(text)
    except ValueError as error:
        raise _unclear(f"The command cannot be split into words: {error}.") from error
    if variable := re.match(r"([A-Za-z_]\w*)=(?!=)", words[0]):
        next = "Give it in `settings`, and leave it out of the line. The owner sets keys with `sutler secret set`."
        raise SutlerError(Code.BAD_IDENTIFIER, f"The line starts by setting the variable {variable[1][:80]}.", next)
    if scheme := _RUNNERS.get(PurePath(words[0]).stem):
        return _from_runner(scheme, words)
    if len(words) == 1 and re.fullmatch(r"\w[\w.-]*((@|==)\S+)?", text) and not exists and not find_program(text):
        raise _ambiguous(text, "an npm or a PyPI package, and no program of that name was found", "npm:", "pypi:")
    return Identified("command", shlex.join(words))


def _from_runner(scheme: str, words: list[str]) -> Identified:
    """A line from a README. The package is installed once and pinned."""
    as_command = "put `cmd:` before the line and give it the network in `access`, to run it as it stands, unpinned"
    try:
        options, rest = split_options("npx" if scheme == "npm" else "uvx", words[1:])
    except UnknownOption as option:
        message = f"Sutler installs the package itself, and cannot follow {option.name} in this {words[0]} command."
        next = option.place or f"Leave the option out. If the server needs it, {as_command}."
        raise SutlerError(Code.BAD_IDENTIFIER, message, next) from None
    named = [one for name in ("--package", "--from", "--spec") for one in options.get(name, ())]
    if "--with" in options or len(named) > 1:
        message = f"This {words[0]} command installs further packages, with {'--with' if scheme == 'pypi' else '-p'}."
        next = f"Try it without them: Sutler repairs some faults of dependencies. If it fails, {as_command}."
        raise SutlerError(Code.BAD_IDENTIFIER, message, next)
    if not rest:
        next = f"Give `{scheme}:PACKAGE` as the identifier, and its arguments in `settings.args`."
        raise SutlerError(Code.BAD_IDENTIFIER, f"It is not clear which package this {words[0]} command runs.", next)
    package, program = (named[0], rest[0]) if named else (rest[0], "")
    package = package.removesuffix("@latest")
    target = package.replace("@", "==") if scheme == "pypi" else package
    python = re.search(r"(?:\A|python@?|==)(3\.\d\d?)(?!\d)", options.get("--python", [""])[-1])
    return Identified(scheme, target, tuple(rest[1:]), program, python[1] if python else "")


def _absolute(text: str, folder: Path) -> Path:
    return folder / (Path.home() / text[2:] if text.startswith("~/") else text)


def _ambiguous(text: str, meanings: str, *prefixes: str) -> SutlerError:
    choices = " or ".join(f"`{prefix}{text[:200]}`" for prefix in prefixes)
    next = f"Say {choices}; `capability_search` finds a server's registry name."
    return SutlerError(Code.AMBIGUOUS, f"{text[:200]!r} could be {meanings}.", next)


def _unclear(message: str) -> SutlerError:
    next = "Give a registry name, `npm:PKG`, `pypi:PKG`, a local command, a URL or an OpenAPI document."
    return SutlerError(Code.BAD_IDENTIFIER, message, next)
