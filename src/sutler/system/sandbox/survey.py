"""Finds what must be hidden or kept read-only in granted folders, and notices when that has changed."""

import os
import time
from collections.abc import Collection, Iterable

import msgspec

from sutler.core.errors import StartFailure
from sutler.system.sandbox.paths import HIDDEN_NAME, PROTECTED_NAME, UNSEARCHED, is_hidden, is_protected

SURVEY_SECONDS = 30
SETTLED_NANOSECONDS = 2 * 10**9  # a folder changed more lately could change again within one tick of its clock
WATCHED_FOLDERS = 32  # each costs one stat a call
NESTING = {".git", ".config", ".local", ".docker", ".cargo", ".gem", ".codex", "library"}  # a rule looks inside these


class Findings(msgspec.Struct):
    hidden: list[str] = []
    protected: list[str] = []
    folders: list[str] = []  # still to search


class Surveyor:
    """Remembers each folder, so that a later start reads only those that changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, Findings]] = {}

    def survey(self, root: str, sealed: Collection[str]) -> Findings:
        """Links are not followed. A tree that is too large to search is refused, never shown unsearched."""
        found, deadline = Findings(folders=[root] if os.path.isdir(root) else []), time.monotonic() + SURVEY_SECONDS
        while found.folders:
            if time.monotonic() > deadline:
                raise StartFailure(f"{root} is too large to search for credential files. Grant a folder inside it.")
            if (folder := found.folders.pop()) not in sealed:
                here = self._look(folder)
                found.hidden += here.hidden
                found.protected += here.protected
                found.folders += here.folders
        return found

    def _look(self, folder: str) -> Findings:
        try:
            changed = os.stat(folder).st_ctime_ns
            if (known := self._known.get(folder)) and known[0] == changed:
                return known[1]
            found = _read(folder)
        except (FileNotFoundError, NotADirectoryError):
            return Findings()
        except OSError:
            return Findings(hidden=[folder])
        if time.time_ns() - changed > SETTLED_NANOSECONDS:
            self._known[folder] = changed, found
        return found


def _read(folder: str) -> Findings:
    found, parts = Findings(), folder.split("/")
    start = next((index for index, part in enumerate(parts) if part.lower() in NESTING), None)
    context = "" if start is None else "/".join(parts[start:]) + "/"
    # Inside a folder that was granted although a rule names it, only the entry's own name counts.
    deep_hidden = bool(context) and not is_hidden(context)
    in_git = ".git" in parts
    with os.scandir(folder) as entries:
        for entry in entries:
            name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
            special = not is_folder and not entry.is_file(follow_symlinks=False) and not entry.is_symlink()
            if in_git and is_folder and name in ("objects", "refs", "logs", "lfs") and parts[-1] != "modules":
                continue
            if special or HIDDEN_NAME.match(name) or (deep_hidden and is_hidden(context + name)):
                found.hidden.append(entry.path)  # a socket or a pipe leads out, even from a read-only folder
                continue
            if name == ".git" or PROTECTED_NAME.match(name) or (context and _begins_protection(context, name)):
                found.protected.append(entry.path)
            if is_folder and name not in UNSEARCHED:
                found.folders.append(entry.path)
    return found


def _begins_protection(context: str, name: str) -> bool:
    return is_protected(context + name) and (context.endswith(".git/") or not is_protected(context))


class Watch:
    """Rules bind to files as they were at the start. An editor that saves `.env` by renaming makes a new file."""

    def __init__(self, folders: Iterable[str], itemised: Collection[str]) -> None:
        self._itemised = itemised  # folders in which every entry needs a rule of its own
        nearest = sorted(set(folders), key=lambda folder: (folder.count("/"), folder))[:WATCHED_FOLDERS]
        self._changed = {folder: _changed_at(folder) for folder in nearest}
        self._entries = {folder: self._ruled(folder) for folder in nearest}
        self._fresh: set[str] = set()

    def new_entries(self) -> set[str]:
        """Paths that need a rule and have none."""
        for folder, before in self._changed.items():
            if (now := _changed_at(folder)) != before:
                self._changed[folder] = now
                self._fresh |= {path for path, _ in self._ruled(folder) - self._entries[folder]}
        return self._fresh

    def existed(self, path: str) -> bool:
        return any(path == known for known, _ in self._entries[os.path.dirname(path)])

    def _ruled(self, folder: str) -> set[tuple[str, int]]:
        try:
            if folder in self._itemised:
                with os.scandir(folder) as entries:
                    return {(entry.path, entry.inode()) for entry in entries}
            found = _read(folder)
            return {(path, os.lstat(path).st_ino) for path in found.hidden + found.protected}
        except OSError:
            return set()


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0
