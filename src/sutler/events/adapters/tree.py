"""Changes under a folder, in batches. It blocks, so it runs in a thread.

On Linux every folder takes a watch of its own, and watchfiles sets them while it holds the interpreter's lock. So
there, folders that are not wanted (.git, .venv, node_modules) are never entered, and a new folder means a new watcher.
"""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

QUIET_MS = 100  # changes are gathered until there is a pause this long,
GATHER_MS = 1000  # or for this long at most
LOOK_MS = 200  # after this long with no change, an empty batch
BY_FOLDER = sys.platform == "linux"

Batch = dict[str, set[str]]  # path → added, modified, deleted
Watcher = Generator[set[tuple[Any, str]], None, None]


class Tree:
    def __init__(self, root: Path, enters: Callable[[Path], bool], stopping: threading.Event) -> None:
        self._root = str(root)
        self._enters = enters
        self._stopping = stopping

    def batches(self) -> Iterator[Batch]:
        """From the first one on, nothing is missed. Raises OSError when the root is removed or replaced."""
        identity, before = _signature(self._root)[:2], dict[str, tuple[int, ...]]()
        watcher, watched, changes = self._open()
        unwatched = bool(BY_FOLDER and self._folders(self._root) - watched)
        try:
            while not self._stopping.is_set():
                new = [path for kind, path in changes if kind.name == "added" and self._is_entered(path)]
                if BY_FOLDER and (new or unwatched):
                    old, known = watcher, watched
                    watcher, watched, first = self._open()
                    changes |= first | next(old, set())
                    old.close()
                    new += watched - known
                    unwatched = bool(self._folders(self._root) - watched)
                batch = self._batch(changes, new)
                # A new folder may get the inode of the old one.
                if "deleted" in batch.get(self._root, ()) or _signature(self._root)[:2] != identity:
                    raise FileNotFoundError(f"{self._root} was removed or replaced")
                # Two watchers overlap, and both may report one change.
                now = {path: _signature(path) for path in batch}
                yield {path: kinds for path, kinds in batch.items() if before.get(path) != now[path]}
                before, changes = now, next(watcher, set())
        finally:
            watcher.close()

    def _open(self) -> tuple[Watcher, set[str], set[tuple[Any, str]]]:
        import watchfiles

        while True:
            folders = self._folders(self._root) if BY_FOLDER else {self._root}
            watcher = watchfiles.watch(
                *folders,
                watch_filter=None,
                recursive=not BY_FOLDER,
                debounce=GATHER_MS,
                step=QUIET_MS,
                rust_timeout=LOOK_MS,
                yield_on_timeout=True,
                stop_event=self._stopping,
                ignore_permission_denied=True,
            )
            try:
                return watcher, folders, next(watcher, set())
            except FileNotFoundError:
                if all(map(os.path.isdir, folders)) or not os.path.isdir(self._root):
                    raise

    def _batch(self, changes: Iterable[tuple[Any, str]], new_folders: Iterable[str]) -> Batch:
        """A new folder may hold files by the time that it is watched."""
        batch: Batch = {}
        for kind, path in changes:
            batch.setdefault(path, set()).add(kind.name)
        for top in set(new_folders):
            for folder, names in self._walk(top):
                for name in names:
                    batch.setdefault(os.path.join(folder, name), set()).add("added")
        return batch

    def _folders(self, top: str) -> set[str]:
        """watchfiles takes no name that is not UTF-8."""
        return {top} | {folder for folder, _ in self._walk(top) if folder == folder.encode(errors="replace").decode()}

    def _walk(self, top: str) -> Iterator[tuple[str, list[str]]]:
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if self._enters(Path(folder, name))]
            yield folder, names

    def _is_entered(self, path: str) -> bool:
        return os.path.isdir(path) and not os.path.islink(path) and self._enters(Path(path))


def _signature(path: str) -> tuple[int, ...]:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
