"""Where a path leads, and whether a primitive may touch it. The rules are the sandbox's, and no approval lifts them."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import sutler
from sutler.core.context import Context
from sutler.core.data import digest
from sutler.core.errors import SutlerError
from sutler.system.home import Home
from sutler.system.sandbox.paths import is_hidden, is_protected

SPACE = "primitives"
RUNNING_SYSTEM = ("/proc", "/dev", "/sys")

Rule = Callable[[Path], bool]


class Places:
    """As one caller sees them."""

    def __init__(self, home: Home, context: Context) -> None:
        self._home = home
        self._context = context
        self._outboxes = home.outboxes.resolve()
        self.outbox = self._outboxes / (f"{SPACE}-{digest(context.tenant)[:12]}" if context.tenant else SPACE)

    def made_outbox(self) -> Path:
        try:
            self._outboxes.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.outbox.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            message = f"The outbox {self.outbox} cannot be made: {error.strerror}."
            raise SutlerError("bad_state", message, "The owner must check that folder and the disk.") from error
        return self.outbox

    def in_outbox(self, path: Path) -> bool:
        return self._outboxes in path.parent.parents

    def in_project(self, path: Path) -> bool:
        return self._context.project is not None and path.is_relative_to(self._context.project)

    def to_read(self, given: str) -> Path:
        """The real path."""
        return self._checked(*self._resolve(given))

    def to_write(self, given: str) -> Path:
        """The real path."""
        named, real = self._resolve(given)
        self._checked(named, real)
        if given.endswith(("/", os.sep)) or not real.name:
            raise SutlerError("bad_path", f"{real} names a folder.", "Give the path of a file.")
        if not self.in_outbox(real) and (self._falls_under(is_protected, named, real) or self._is_own_code(real)):
            message = f"{named} stays read-only: it is a git hook, Sutler's code, or settings that make programs run."
            raise SutlerError("protected_file", message, f"Write it to {self.outbox}, and ask the owner to copy it.")
        return real

    def _resolve(self, given: str) -> tuple[Path, Path]:
        first, _, rest = given.partition("/")
        try:
            path = self.outbox / rest.lstrip("/") if first in ("$OUTBOX", "${OUTBOX}") else Path(given)
            path = Path(os.path.expanduser(path))
            if not path.is_absolute():
                if self._context.project is None:
                    message = f"{given[:200]!r} is relative, and there is no project."
                    raise SutlerError("no_project", message, "Give an absolute path, or one that starts with $OUTBOX/.")
                path = self._context.project / path
            return Path(os.path.normpath(path)), path.resolve()
        except (OSError, ValueError, RuntimeError) as error:
            raise SutlerError("bad_path", f"{given[:200]!r} is not a usable path: {error}.", "Correct it.") from error

    def _checked(self, named: Path, real: Path) -> Path:
        if _lies_in(real, self._home.root) or any(map(real.is_relative_to, RUNNING_SYSTEM)):
            message = f"{named} is Sutler's own state or the running system, which is never granted."
            raise SutlerError("not_allowed", message, "Leave that path alone.")
        if self.in_outbox(real):
            if not self._may_use(real.relative_to(self._outboxes).parts[0]):
                raise SutlerError("not_allowed", f"{named} is in another caller's outbox.", f"Use {self.outbox}.")
        elif self._falls_under(is_hidden, named, real):
            message = f"{named} may hold credentials, so it stays hidden."
            raise SutlerError("hidden_file", message, "Leave it alone. The owner gives secrets with `sutler secret`.")
        return real

    def _may_use(self, space: str) -> bool:
        """A token's holder has an outbox of their own, and those of the sources that they see."""
        alias = space.rpartition("-")[0] or space
        if space == self.outbox.name or not self._context.tenant:
            return True
        return alias.lower() != SPACE and self._context.sees(alias)

    def _falls_under(self, rule: Rule, named: Path, real: Path) -> bool:
        project = self._context.project

        def applies(path: Path) -> bool:
            # A project may itself lie in a folder that a rule names, such as .claude/worktrees.
            exempt = project is not None and path.is_relative_to(project) and rule(project)
            return rule(path.relative_to(project) if project and exempt else path)

        if applies(named) or applies(real):
            return True
        targets = (Path(os.path.realpath(link)) for link in self._links_above(real) if applies(link))
        return any(real.is_relative_to(target) and target != project for target in targets)

    def _links_above(self, path: Path) -> Iterator[Path]:
        """The rule for a link also covers what it leads to, as with `.env -> config/live`."""
        folders = [folder for folder in path.parents if self.in_project(folder)] or [path.parent]
        for folder in (*folders, folders[-1] / ".git"):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                yield from [Path(entry.path) for entry in entries if entry.is_symlink()]

    def _is_own_code(self, path: Path) -> bool:
        folders = (Path(sutler.__file__).parent, Path(sys.prefix), Path(sys.base_prefix))
        project = self._context.project
        return any(_lies_in(path, folder) and not (project and _lies_in(project, folder)) for folder in folders)


def folder_of(path: Path) -> str:
    """What the guard is asked for. "Always" covers it, so it is never the whole disk."""
    return str(path if path.parent == path.parent.parent else path.parent)


def _lies_in(path: Path, folder: Path) -> bool:
    """By identity, since a file system may know one folder by several spellings."""
    for place in (path, *path.parents):
        with contextlib.suppress(OSError):
            if place.samefile(folder):
                return True
    return False
