"""How written tools, scripts and triggers call other capabilities, and what their declared calls can lead to."""

import contextlib
import enum
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sutler.core.context import Callee, Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.source import Intent


class Depth(enum.IntEnum):
    """How much of a folder that code lists is true files, and not links."""

    NONE = 0
    FILES = 1  # those directly in it
    VISIBLE = 2  # all below it, apart from the insides of hidden folders and installed packages
    ALL = 3
    IN_PROJECT = 4  # it is too large to copy, so the code runs in the project itself, read-only


class Listed(NamedTuple):
    """The folders that earlier runs of a call listed, and how the next run gets them."""

    folders: frozenset[Path] = frozenset()
    depth: Depth = Depth.NONE


class VoidRun(Exception):
    """The code has listed a folder of links, and may have missed files."""

    def __init__(self, listed: Listed) -> None:
        self.listed = listed


class WorkFolder(Protocol):
    """The working folder of one run, which stands for the project."""

    @property
    def has_copies(self) -> bool:
        """Of the project's files."""

    @property
    def runs_in(self) -> Path:
        """Once it is filled: itself, or else the project."""

    async def fill(self, arguments: Json, code: str, listed: Listed) -> Json:
        """Before `code` runs. Returns the arguments, with the project's paths leading into the folder."""

    def listed_links(self) -> Listed | None:
        """If the code has listed a folder that lacks true files, what it did is void. This is for the next `fill`."""

    def output_elsewhere(self, arguments: Json) -> str | None:
        """Of the arguments that `fill` gave, one that asks for a file where the code cannot leave one."""

    async def refresh(self, arguments: Json) -> None:
        """After a call that the code made: brings in the files that it named and changed."""

    def corrected(self, value: Any) -> Any:
        """With the project's paths in the place of the folder's."""

    async def has_changes(self) -> bool: ...

    def made(self) -> list[Path]:
        """The files that are new or changed, relative to the folder."""

    async def deliver(self) -> None:
        """Once the code has ended. The answer lists the files. Raises if one that was asked for is refused."""


class Caller(Protocol):
    """The call path, as handed to code that calls other capabilities."""

    async def call(self, name: str, arguments: Json, context: Context) -> Json:
        """An MCP tool result. Calls with `context.depth` above 0 are never cut to a preview."""

    def writes(self, name: str, arguments: Json, context: Context) -> bool:
        """Whether the call may change something: it is not marked read-only. Raises for a wrong name or arguments."""

    def names(self, context: Context) -> list[str]:
        """Every capability, as `alias.name`."""

    def callee(self, name: str, context: Context) -> Callee:
        """What this name means now. Raises for a wrong name."""

    async def note_files_given(self, alias: str, context: Context) -> None:
        """Record that this source is about to be called by code that has read files, so its data may hold them."""

    def note_failure(self, error: SutlerError) -> Json:
        """Keep the reason of a failure that was not a call's for the owner. Returns the fields for its audit record."""

    def work_folder(self, folder: Path, maker: str, context: Context, *, reads: bool) -> WorkFolder:
        """For an empty folder that the code named `maker` is about to run in. With `reads`, it shows the project."""

    async def admit(self, name: str, arguments: Json, context: Context) -> None:
        """Check and authorise a call as if it were made, for code that is given the same access directly."""

    async def authorise(self, name: str, intent: Intent, context: Context) -> None:
        """Have the guard decide about `intent` under the name of a built-in capability, without calling anything."""


def reachable(caller: Caller, start: Callee, context: Context) -> list[Callee]:
    """`start`, then each capability that it declares, directly or through other tools, as they are at this moment."""
    found = {start.name: start}
    waiting = list(start.declares)
    seen = {start.name, *waiting}
    while waiting:
        with contextlib.suppress(SutlerError):  # what is gone cannot be called either
            callee = caller.callee(waiting.pop(0), context)
            if found.setdefault(callee.name, callee) is not callee:
                continue
            waiting += [name for name in callee.declares if name not in seen]
            seen.update(callee.declares)
    return list(found.values())
