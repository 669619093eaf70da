"""File changes: one event for each file that changed, with its name and never its content.

Lifetime: one thread. Filtering: `patterns` and `ignore`; an agent sees only the project, without hidden files.
Failure: changes made while no Sutler runs are not reported, and a folder that vanishes is watched once it is back.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

import msgspec

from sutler.core.events import Event, Subscription
from sutler.system.home import Home

QUIET_MS = 100  # changes are gathered until there is a pause this long,
GATHER_MS = 1000  # or for this long at most
LOOK_MS = 300  # how often the folder is checked to be the same one
JOIN_SECONDS = 3


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    path: str = "."
    patterns: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ("node_modules", "__pycache__", "*~")
    hidden: bool = False


class Change(msgspec.Struct, frozen=True):
    path: str
    kinds: frozenset[str]  # of added, modified and deleted: a burst of changes has no order


class FilesAdapter:
    source = "files"

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._options = options = msgspec.convert(subscription.options, Options)
        self._project = project = subscription.project
        self._state = Home.locate().root
        given = Path(os.path.expanduser(options.path))
        if project is None and not (subscription.by_owner and given.is_absolute()):
            raise ValueError("there is no project here to watch")
        self._target = Path(os.path.realpath(project / given if project else given))
        if not subscription.by_owner and (options.hidden or not self._is_open_to_agents(self._target)):
            raise ValueError("an agent can watch only the project, without its hidden files")
        self._folder = self._target if self._target.is_dir() else self._target.parent
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    async def start(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()

        def tell(listener: Callable[..., None], *values: Any) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(listener, *values)

        if not self._folder.is_dir():
            raise FileNotFoundError(f"there is no folder {self._folder}")
        self._thread = threading.Thread(target=self._watch, args=(tell, ready), daemon=True)
        self._thread.start()
        await ready.wait()

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join, JOIN_SECONDS)

    def handle(self, raw: Change) -> Event | None:
        path = Path(raw.path)
        if not self._is_wanted(path) or os.path.isdir(path):
            return None
        if not os.path.lexists(path):
            change = "" if "added" in raw.kinds else "deleted"  # a temporary file came and went
        else:
            change = "created" if "added" in raw.kinds and "deleted" not in raw.kinds else "modified"
        base = self._project if self._project and path.is_relative_to(self._project) else self._folder
        payload = {"path": path.relative_to(base).as_posix(), "absolute_path": str(path)}
        return Event(type=f"file.{change}", payload=payload) if change else None

    def _watch(self, tell: Callable[..., None], ready: asyncio.Event) -> None:
        try:
            import watchfiles

            first = _identity(self._folder)
            for changes in watchfiles.watch(
                self._folder,
                watch_filter=None,
                recursive=self._folder == self._target,
                debounce=GATHER_MS,
                step=QUIET_MS,
                rust_timeout=LOOK_MS,
                yield_on_timeout=True,
                stop_event=self._stopping,
                ignore_permission_denied=True,
            ):
                if not ready.is_set():
                    tell(ready.set)
                kinds: dict[str, set[str]] = {}
                for kind, path in changes:
                    kinds.setdefault(path, set()).add(kind.name)
                    for inner in self._files_in(path) if kind.name == "added" else ():
                        kinds.setdefault(inner, set()).add("added")
                for path in sorted(path for path in kinds if self._is_wanted(Path(path))):
                    tell(self._subscription.emit, Change(path, frozenset(kinds[path])))
                gone = "deleted" in kinds.get(str(self._folder), ())  # a new folder may get the same inode
                if gone or _identity(self._folder) != first:
                    raise FileNotFoundError(f"{self._folder} was removed or replaced")
                if self._folder != self._target and self._target.is_dir():
                    raise IsADirectoryError(f"{self._target} has become a folder")
        except Exception as error:
            tell(self._subscription.fail, error)
        finally:
            tell(ready.set)

    def _files_in(self, new: str) -> Iterator[str]:
        """A new folder is watched only once it is noticed, and by then it may hold files."""
        if self._is_wanted(Path(new), folder=True) and not os.path.islink(new):
            for folder, inner, names in os.walk(new):
                inner[:] = [name for name in inner if self._is_wanted(Path(folder, name), folder=True)]
                yield from (os.path.join(folder, name) for name in names)

    def _is_wanted(self, path: Path, *, folder: bool = False) -> bool:
        if path == self._folder or not path.is_relative_to(self._target) or path.is_relative_to(self._state):
            return False
        inner, options = path.relative_to(self._folder), self._options
        if path != self._target and not options.hidden and _has_dot(inner):
            return False
        if _matches(inner, options.ignore, inner.parts):
            return False
        if options.patterns and not folder and not _matches(inner, options.patterns, (inner.name,)):
            return False
        # The watcher follows links, so where a path really leads counts too.
        return self._subscription.by_owner or all(map(self._is_open_to_agents, (path, Path(os.path.realpath(path)))))

    def _is_open_to_agents(self, path: Path) -> bool:
        from sutler.system.sandbox.paths import is_hidden

        if self._project is None or not path.is_relative_to(self._project):
            return False
        return not (_has_dot(path.relative_to(self._project)) or is_hidden(path))


def _matches(inner: PurePath, patterns: tuple[str, ...], names: tuple[str, ...]) -> bool:
    """A pattern fits the path or one of the names. `*` crosses folders, and `**/` also stands for none."""
    spellings = [spelling for pattern in patterns for spelling in (pattern, pattern.replace("**/", ""))]
    return any(fnmatchcase(text, spelling) for spelling in spellings for text in (inner.as_posix(), *names))


def _has_dot(inner: PurePath) -> bool:
    return any(part.startswith(".") for part in inner.parts)


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
