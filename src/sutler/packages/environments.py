"""Python environments, pinned with hashes. `pinned_environment` makes one, and builds the wheels that it lacks.

An environment's own interpreter runs the .pth files of its packages, so once they are in, it is never started outside
the sandbox: not by uv, and not to compile bytecode.
"""

import asyncio
import os
import re
import shutil
import ssl
import tomllib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from sutler.core.data import Json, decode, dumps, encode
from sutler.core.errors import Code, SutlerError
from sutler.files.text import read_text
from sutler.net.client import owner_client
from sutler.packages.archives import check_hash, download, top_folder, unpack
from sutler.packages.dependency_trees import DependencyTree, TreeStore, differs_from_lock, parse_requirements
from sutler.packages.indexes.python import uv_index
from sutler.packages.install_context import InstallContext, InstallFailure
from sutler.packages.mirrors import index_login
from sutler.packages.prefixes import naming_disk_errors, prefix_name
from sutler.packages.uv import Python, Release, find_python, find_release, own_python, pinned_indexes, uv

MAX_REPAIRS = 8
NOTES = "sutler.json"
NEEDS_PYTHON = re.compile(r"does not satisfy Python((?:[<>=!~]=?[\d.*]+(?:, ?)?)+)|requires Python ?([<>=]=?[\d.]+)")
NO_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")
NO_VERSION = re.compile(r"there is no version of\s+([\w.-]+)==([\w.!+]*\w)")
LOCKED = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
DEPENDENCY = re.compile(r"(?:depends? on|Because|versions? of|required for|[Ff]ailed to \w+) `?([A-Za-z0-9][\w.-]*\w)")
OTHER_WHEELS = re.compile(r"only found wheels for .* with the following Python \w+ tags?: (.*)")
WITH_PKG_RESOURCES = "setuptools<81"
LEGACY = {"requires": ["setuptools>=40.8"], "build-backend": "setuptools.build_meta:__legacy__"}
# Not the packages' own tests, which nothing imports, and which are about half of the code of NumPy or SciPy.
COMPILE = """
import compileall, re, sys
compileall.compile_dir(sys.argv[1], quiet=2, rx=re.compile(r"site-packages.*[\\\\/]tests[\\\\/]"))
"""

# Calls the hooks of PEP 517. A backend that wants more than was installed gets a second run.
FRONTEND = """
import functools, importlib, json, os, sys
source, out, system, first = json.loads(sys.argv[1])
os.chdir(source)
sys.path[:0] = map(os.path.abspath, system.get("backend-path", []))
module, _, inner = system["build-backend"].partition(":")
backend = functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
if first and (more := getattr(backend, "get_requires_for_build_wheel", list)()):
    with open(os.path.join(out, "more.json"), "w") as file:
        json.dump(more, file)
else:
    backend.build_wheel(out)
"""


class Environment(msgspec.Struct, frozen=True):
    """An installed virtual environment."""

    prefix: Path  # give it to a sandbox as `Confinement.code`
    notes: tuple[str, ...] = ()  # the repairs that making it took

    @property
    def bin(self) -> Path:
        return self.prefix / ("Scripts" if os.name == "nt" else "bin")

    @property
    def python(self) -> Path:
        return self.bin / ("python.exe" if os.name == "nt" else "python")

    @property
    def libraries(self) -> Path:
        return next(self.prefix.glob("lib/python*/site-packages"), self.prefix / "Lib/site-packages")

    @property
    def python_version(self) -> str:
        found = re.search(r"version(?:_info)? = ([\d.]+\d)", read_text(self.prefix / "pyvenv.cfg"))
        return found[1] if found else own_python().version


class _Resolution(msgspec.Struct, frozen=True):
    python: Python
    lock: str  # as `uv pip compile` wrote it
    notes: list[str]  # of the repairs
    indexes: dict[str, Json]  # of each package that is tied to one
    built: dict[str, str]  # for each `name==version` that has no wheel, the hash of its source archive


@naming_disk_errors()
async def pinned_environment(
    context: InstallContext,
    requirements: Sequence[str],
    *,
    python: str = "",
    before: str = "",
    label: str = "",
    compiled: bool = True,
    tree: str = "",
) -> Environment:
    """Made once for equal arguments. `python` is a range of versions, and `before` a day that no release may follow.

    `tree` is the key of a dependency tree, outside of which nothing is installed.

    It lasts a day after this call, or until `context.prefixes.keep(user, environment.prefix.name)` is undone.
    """
    lines = sorted(map(checked_requirement, requirements))
    label = label or " ".join(lines) or "python"
    context.check_dependencies(Requirement(line).name for line in lines)

    async def make(prefix: Path, without: Sequence[str] = ()) -> None:
        allowed = TreeStore(context.runtime.home).get(tree) if tree else DependencyTree()
        versions = ",".join(filter(None, [python, allowed.python]))
        async with context.prefixes.scratch() as wheels:
            found = await _resolve(context, [*lines, *without], versions, before, label, wheels, allowed)
            interpreter, pinned, lock = found.python, found.indexes, _held_to(allowed, found) if tree else found.lock
            for release, source in found.built.items():  # so that it can be built again from the same source
                lock = lock.replace(f"{release} \\\n", f"{release} \\\n    --hash={source} \\\n") if source else lock
            (prefix / "requirements.lock").write_text(lock, "utf-8")
            options = ["--relocatable", "--allow-existing", "--no-project", "--python", interpreter.path]
            await uv(context, f"Installing {label}", "venv", *options, prefix)
            options = ["--require-hashes", "--no-build", "--no-compile-bytecode", "--python", prefix]
            if lock.strip():
                exact = {f"{name}=={version}": pinned[name] for name, version in LOCKED.findall(lock) if name in pinned}
                words = ["pip", "sync", *options, *_links(context, wheels), prefix / "requirements.lock"]
                try:
                    await uv(context, f"Installing {label}", *words, pinned=exact)
                except InstallFailure as failure:
                    # For some minutes after a release, only some of a mirror's servers list it.
                    if not (gone := NO_VERSION.search(failure.output)) or tree or len(without) == MAX_REPAIRS:
                        raise
                    await make(prefix, [*without, f"{gone[1]}!={gone[2]}"])
                    return
        if compiled:
            argv = [interpreter.path, "-I", "-S", "-W", "ignore", "-c", COMPILE, Environment(prefix).libraries]
            await context.run_installer(f"Compiling {label}", argv, prefix.parent, {})
        (prefix / NOTES).write_bytes(encode(found.notes))

    name = prefix_name("python", label, lines, python, before, *context.cache_key("pypi"), *filter(None, [tree]))
    if context.prefixes.exists(name) and not Environment(context.prefixes.path(name)).python.exists():
        context.prefixes.discard(name)  # its Python was upgraded or removed
    prefix = await context.prefixes.obtain(name, make)
    # It may have been installed for another project.
    context.check_dependencies(name for name, _ in LOCKED.findall((prefix / "requirements.lock").read_text("utf-8")))
    return Environment(prefix, tuple(decode((prefix / NOTES).read_bytes())))


@naming_disk_errors()
async def portable_tree(
    context: InstallContext, environment: Environment, requirements: Sequence[str], *, before: str = ""
) -> DependencyTree:
    """The environment's own releases, and those that its requirements need only on other platforms or newer Pythons."""
    lines, version = sorted(map(checked_requirement, requirements)), environment.python_version
    installed = parse_requirements(read_text(environment.prefix / "requirements.lock"))
    async with context.prefixes.scratch() as wheels:
        here, label = DependencyTree(pypi=installed), f"{' '.join(lines)} for other platforms"
        found = await _resolve(context, lines, f"=={version}", before, label, wheels, here, universal=True)
    pins = {
        line: tuple(sorted({*hashes, *installed.get(release, ()), *filter(None, [found.built.get(release)])}))
        for line, hashes in parse_requirements(found.lock).items()
        for release in [line.partition(" ")[0]]
    }
    return DependencyTree(python=f">={'.'.join(version.split('.')[:2])}", pypi=pins)


def _held_to(tree: DependencyTree, found: _Resolution) -> str:
    """The lock with the tree's hashes. A wheel that was built here keeps its own, as its source has been checked."""
    lines = []
    for release, own in parse_requirements(found.lock).items():
        if not (hashes := own if release in found.built else sorted(tree.hashes_of(release))):
            raise differs_from_lock(f"It needs {release}, which is not in the lock.")
        lines.append(" \\\n    --hash=".join([release, *hashes]) + "\n")
    return "".join(lines)


def checked_requirement(text: str) -> str:
    """A name with versions, and nothing that an installer could take for an option, a path or a URL."""
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    if not parsed or parsed.url or not text.isprintable():
        message = f"{text[:200]!r} is not a requirement on a package of the index."
        raise SutlerError(Code.BAD_REQUIREMENT, message, "Give a name and versions, such as httpx>=0.27.")
    parsed.name = canonicalize_name(parsed.name)
    return str(parsed)


async def _resolve(
    context: InstallContext,
    lines: list[str],
    versions: str,
    before: str,
    label: str,
    wheels: Path,
    tree: DependencyTree,
    *,
    universal: bool = False,
) -> _Resolution:
    """Takes another Python, or builds a dependency that has no wheel, for as long as that changes the failure.

    A package in `tree` gets the version that it has there. `universal` resolves for all platforms, beyond it.
    """
    pinned = pinned_indexes(context, (Requirement(line).name for line in lines))
    python, notes, built = await find_python(context, versions), dict[str, str](), dict[str, Release]()
    options = ["--generate-hashes", "--no-build", "--no-header", "--no-annotate"]
    options += [f"--exclude-newer={before}"] if before else []
    options += ["--universal"] * universal + ["--constraints=constraints.in"] * bool(tree.pypi)
    for attempt in range(MAX_REPAIRS + 1):
        words = ["pip", "compile", "requirements.in", *options, "--python", python.path, *_links(context, wheels)]
        try:
            lock = await _compile(context, label, words, lines, pinned, list(tree.pypi))
            sources = {f"{name}=={release.version}": release.source_hash for name, release in built.items()}
            return _Resolution(python, lock, list(notes.values()), pinned, sources)
        except InstallFailure as failure:
            wanted, lacking = _python_wanted(failure.output), NO_WHEEL.search(failure.output)
            if attempt == MAX_REPAIRS:
                raise
            if wanted and wanted not in versions:
                versions = f"{versions},{wanted}".strip(",")
                python, built = await find_python(context, versions), {}
                notes["python"] = f"It needs Python {wanted}, so it runs on Python {python.version}."
            elif lacking and (name := lacking[1]) not in built:
                versions_needed = _version_in(tree, name, python) or _range_of(name, failure.output)
                built[name] = release = await _source_release(context, name, versions_needed, python)
                accepted = tree.hashes_of(f"{name}=={release.version}")
                if tree.pypi and not universal and release.source_hash not in accepted:
                    raise differs_from_lock(f"The source of {name} {release.version} is not in the lock.") from None
                with context.building(name, failure):
                    await _build_wheel(context, name, release, python, wheels)
                if name in pinned:
                    pinned[name] = {"url": str(wheels), "format": "flat"}
                notes[name] = f"{name} {release.version} has no wheel, so it was built in the sandbox."
            else:
                raise
    raise AssertionError("the last attempt returns or raises")


async def _compile(
    context: InstallContext,
    label: str,
    words: Sequence[object],
    lines: list[str],
    pinned: dict[str, Json],
    constraints: list[str],
) -> str:
    """Resolves again whenever a dependency turns up that the project ties to an index. Those are added to `pinned`."""
    while True:
        try:
            lock = await uv(context, f"Resolving {label}", *words, lines=lines, constraints=constraints, pinned=pinned)
            failure, names = None, [name for name, _ in LOCKED.findall(lock)]
        except InstallFailure as error:
            failure, names = error, list(map(canonicalize_name, DEPENDENCY.findall(error.output)))
        context.check_dependencies(names)
        if more := pinned_indexes(context, set(names) - set(pinned)):
            pinned |= more
        elif failure:
            raise failure
        else:
            return lock


def _links(context: InstallContext, wheels: Path) -> list[str]:
    """The option replaces the owner's variable, so both are given."""
    places = [*context.env.get("UV_FIND_LINKS", "").split(","), str(wheels)] if any(wheels.iterdir()) else []
    return [f"--find-links={place}" for place in places if place]


def _python_wanted(output: str) -> str:
    if found := NEEDS_PYTHON.search(output):
        return (found[1] or found[2]).replace(" ", "").rstrip(",.")
    if (found := OTHER_WHEELS.search(output)) and (minors := list(map(int, re.findall(r"cp3(\d+)", found[1])))):
        return f">=3.{min(minors)},<3.{max(minors) + 1}"
    return ""


def _range_of(name: str, output: str) -> str:
    """The versions that something requires, as the resolver's explanation gives them."""
    versions = r"((?:[<>=!~]=?[\w.*+!]+,?)+)"
    named = rf"(?<![\w.-]){re.escape(name)}(?:\[[^\]]*\]|\{{[^}}]*\}})?{versions}"
    found = re.findall(rf"(?:depends? on|require) {named}", output) or re.findall(
        rf"{named} ha(?:s|ve) no usable", output
    )
    return found[-1].rstrip(",.") if found else ""


def _version_in(tree: DependencyTree, name: str, python: Python) -> str:
    here = {"python_full_version": python.version, "python_version": f"3.{python.minor}"}
    pins = (Requirement(line) for line in tree.pypi if line.startswith(f"{name}=="))
    return next((str(pin.specifier) for pin in pins if not pin.marker or pin.marker.evaluate(here)), "")


async def _source_release(context: InstallContext, name: str, versions: str, python: Python) -> Release:
    if not (release := await find_release(context, name, versions, python.path)) or not release.source:
        raise InstallFailure(f"{name}{versions} has neither a wheel for this machine nor a source archive.")
    return release


async def _build_wheel(context: InstallContext, name: str, release: Release, python: Python, wheels: Path) -> None:
    """Puts it in `wheels`. The source archive is fetched and checked outside the sandbox, and run only inside it."""
    label, source = f"{name} {release.version}", release.source or {}

    async def run(requirements: Sequence[str], order: str, work: Path) -> None:
        tools = await pinned_environment(context, requirements, python=f"=={python.version}", compiled=False)
        argv, env = [tools.python, "-I", "-c", FRONTEND, order], {"PATH": str(tools.bin)}
        await context.run_confined(f"Building {label}", argv, work, code=[tools.prefix], env=env)

    async def make(prefix: Path) -> None:
        async with context.prefixes.scratch() as work:
            project, out = await _fetch(context, source, label, work), work / "out"
            system = _build_system(project)
            out.mkdir()
            requirements = list(map(str, system["requires"]))
            for first in (True, False):
                order = dumps([str(project), str(out), system, first])
                try:
                    await run(requirements, order, work)
                except InstallFailure as failure:
                    if "No module named 'pkg_resources'" not in failure.output:
                        raise
                    requirements.append(WITH_PKG_RESOURCES)
                    await run(requirements, order, work)
                if not _is_plain(out / "more.json", work):
                    break
                requirements += map(str, decode(read_text(out / "more.json")))
            built = [path for path in out.glob("*.whl") if _is_plain(path, work) and _is_wheel_of(path, name)]
            if not built:
                raise InstallFailure(f"Building {label} made no wheel of it.", code=Code.BUILD_FAILED)
            await asyncio.to_thread(shutil.copy, built[0], prefix)

    contents = source.get("hashes"), python.version, *context.cache_key("pypi")
    prefix = await context.prefixes.obtain(prefix_name("wheel", label, *contents), make)
    for wheel in prefix.glob("*.whl"):
        await asyncio.to_thread(shutil.copy, wheel, wheels)


async def _fetch(context: InstallContext, source: Json, label: str, work: Path) -> Path:
    archive, limit, url = work / "archive", context.runtime.settings.max_download_mb << 20, source.get("url", "file:")
    with context.step(f"Downloading {label}"):
        if url.startswith("file:"):
            await asyncio.to_thread(shutil.copy, source.get("path") or url2pathname(urlsplit(url).path), archive)
        else:
            bundle = context.env.get("SSL_CERT_FILE")
            trust = {"verify": ssl.create_default_context(cafile=bundle)} if bundle else {}
            login = index_login(url, context.env, (uv_index(index)["url"] for index in context.indexes.indexes))
            await download(owner_client(auth=login, **trust), url, archive, limit)
        if expected := source.get("hashes", {}).get("sha256"):
            await asyncio.to_thread(check_hash, archive, expected, label)
        await asyncio.to_thread(unpack, archive, work / "source", limit)
    return top_folder(work / "source")


def _build_system(project: Path) -> Json:
    try:
        text = read_text(project / "pyproject.toml") if (project / "pyproject.toml").is_file() else ""
        return LEGACY | dict(tomllib.loads(text).get("build-system", {}))
    except (ValueError, TypeError) as error:
        raise InstallFailure(f"The pyproject.toml of {project.name} cannot be read: {error}.") from error


def _is_plain(path: Path, work: Path) -> bool:
    """The build could leave a link, to have a file read for it that it cannot see itself."""
    return path.is_file() and path.resolve().is_relative_to(work)


def _is_wheel_of(path: Path, name: str) -> bool:
    try:
        return parse_wheel_filename(path.name)[0] == canonicalize_name(name)
    except InvalidWheelFilename:
        return False
