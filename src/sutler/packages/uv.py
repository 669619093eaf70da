"""Running uv, and asking it what the owner's index offers. No call made here builds a package or runs its code."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.packages.job import InstallFailure, Job
from sutler.packages.mirrors import uv_configuration
from sutler.system.programs import find_program

OUTPUT = {"NO_COLOR": "1", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}


class Release(msgspec.Struct, frozen=True):
    version: str
    uploaded: str  # empty where the index does not say
    source: Json | None  # its source archive: `url` or `path`, and `hashes`


async def uv(job: Job, doing: str, *words: object, lines: Sequence[str] = (), config: Json | None = None) -> str:
    """It works in a folder of its own, where `requirements.in` holds `lines`, so no project's settings apply."""
    import tomlkit

    async with job.prefixes.scratch() as folder:
        (folder / "uv.toml").write_text(tomlkit.dumps(uv_configuration(os.environ) | (config or {})), "utf-8")
        (folder / "requirements.in").write_text("\n".join(lines), "utf-8")
        return await job.installer(doing, [_program(), *words], folder, OUTPUT)


async def find_release(job: Job, name: str, versions: str, python: Path, *options: str) -> Release | None:
    """The best release in a range, whether or not it has a wheel."""
    # With its metadata given and its dependencies not asked for, uv has no reason to build a source archive.
    known = {"dependency-metadata": [{"name": name}]}
    words = ["pip", "compile", "requirements.in", "--no-deps", "--format=pylock.toml", "--python", python, *options]
    try:
        lock = await uv(job, f"Looking up {name}", *words, lines=[name + versions], config=known)
    except InstallFailure as failure:
        if failure.code == "install_failed" and "No solution found" in failure.output:
            return None
        raise
    (found,) = tomllib.loads(lock)["packages"]
    files = [*found.get("wheels", ()), *filter(None, [found.get("sdist")])]
    times = [file["upload-time"].isoformat() for file in files if "upload-time" in file]
    return Release(found["version"], min(times, default=""), found.get("sdist"))


def _program() -> str | Path:
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        if program := find_program("uv"):
            return program
        raise SutlerError("not_runnable", "uv was not found.", "Ask the owner to install Sutler again.") from None
