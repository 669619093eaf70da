"""Reading a skill's files. Untrusted ones are never read through a link that leads out of their folder."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from sutler.skills.skill import MAIN, Skill
from sutler.system.sandbox.paths import is_hidden

MAX_FILES, MAX_SKILL_BYTES = 512, 16 << 20  # what every host of the MCP skills extension accepts
MAX_FOLDERS = 512


def read_bytes(path: Path, limit: int, within: Path | None) -> bytes:
    """`within` is a resolved folder that the file must lie in. Raises OSError or ValueError."""
    real = confined(path, within)
    flags = sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY"))  # a pipe must not block
    with open(real, "rb", opener=lambda name, _: os.open(name, os.O_RDONLY | flags)) as file:
        opened = os.fstat(file.fileno())
        if not stat.S_ISREG(opened.st_mode):
            raise ValueError("it is not a regular file")
        if within and not os.path.samestat(opened, confined(real, within).stat()):
            raise ValueError("it was replaced while it was read")
        data = file.read(min(opened.st_size, limit) + 1)
    if len(data) > limit:
        raise ValueError(f"it is larger than {limit >> 10} KiB")
    return data


def confined(path: Path, within: Path | None) -> Path:
    """The resolved path."""
    real = Path(os.path.realpath(path))
    if within and not real.is_relative_to(within):
        raise ValueError("it is a link that leads out of its folder")
    return real


def file_names(skill: Skill) -> list[str]:
    """SKILL.md and its supporting files, within the limits. Dot files and credentials are left out."""
    names, room = [MAIN], MAX_SKILL_BYTES - len(skill.document.encode())
    for name, size in _supporting(skill):
        if len(names) == MAX_FILES:
            break
        if size <= room:
            names.append(name)
            room -= size
    return names


def file_bytes(skill: Skill, name: str) -> bytes | None:
    """`name` is one of `file_names`. None when it cannot be read."""
    if name == MAIN or not skill.folder:
        return skill.document.encode()
    try:
        return read_bytes(skill.folder / name, MAX_SKILL_BYTES, None if skill.trusted else skill.folder)
    except (OSError, ValueError):
        return None


def _supporting(skill: Skill) -> Iterator[tuple[str, int]]:
    if not skill.folder:
        return
    for _, (parent, folders, files) in zip(range(MAX_FOLDERS), os.walk(skill.folder), strict=False):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        for path in (Path(parent, name) for name in sorted(files) if name.isprintable() and not name.startswith(".")):
            name = path.relative_to(skill.folder).as_posix()
            try:
                real = confined(path, None if skill.trusted else skill.folder)
                target = real.relative_to(skill.folder) if real.is_relative_to(skill.folder) else real.name
                if name.lower() != MAIN.lower() and real.is_file() and not (is_hidden(name) or is_hidden(target)):
                    yield name, real.stat().st_size
            except (OSError, ValueError):
                continue
