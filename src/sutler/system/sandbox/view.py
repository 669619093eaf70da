"""The files that one confined program sees. Each back end turns this into its own kind of rules."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

import sutler
from sutler.core.errors import StartFailure
from sutler.system.home import Home, project_at
from sutler.system.launch import Confinement
from sutler.system.sandbox.paths import is_hidden
from sutler.system.sandbox.places import Trail, trails, within
from sutler.system.sandbox.survey import Surveyor


class View(msgspec.Struct, kw_only=True):
    """All paths are real ones. Where one lies inside another, the inner one decides."""

    home: str
    temporary: str
    readable: list[str] = []
    writable: list[str] = []
    links: dict[str, str] = {}  # on the way to any of them
    granted: list[str] = []  # those that are the owner's own, and in which the rules of `paths` apply
    hidden: list[str] = []
    sealed: list[str] = []  # Sutler's state: hidden, and never to be changed
    protected: list[str] = []
    pinned: list[str] = []  # writable, but not to be renamed: that would carry a file out of its rule

    def shows(self, path: str) -> bool:
        return covered(path, self.readable) or covered(path, self.writable)


def covered(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not within(path, kept[-1]):
            kept.append(path)
    return kept


def make_view(confinement: Confinement, needed: list[Trail], temporary: str, state: Home) -> View:
    """`needed` is what the program runs on: the system and its runtime."""
    links = {link: target for _, passed in needed for link, target in passed.items()}

    def real(paths: Iterable[str | Path]) -> list[str]:
        found = trails(paths)
        links.update(link for _, passed in found for link in passed.items())
        return [reached for reached, _ in found]

    own = [confinement.home, *filter(None, [confinement.outbox]), *confinement.build]
    for folder in own:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    root, access = os.path.realpath(state.root), confinement.access
    for grant in access.folders:
        _check_grant(grant, state)
    for grant in access.write:
        with contextlib.suppress(OSError):
            os.makedirs(grant, exist_ok=True)
    runtime = [path for path, _ in needed if not within(path, root) or within(path, f"{root}/packages")]
    code = real(confinement.code)
    ours = [path for path in code if within(path, root) and path != root]
    code = [path for path in code if not within(path, root) and not is_hidden(Path(path).name)]
    read, write = real(access.read), real(access.write)

    view = View(home=os.path.realpath(confinement.home), temporary=temporary, links=links)
    view.granted = outermost([*read, *write, *(path for path in code if not covered(path, runtime))])
    view.writable = [*outermost(write), *real(own)]
    outside = outermost(path for path in (*runtime, *code, *read) if not within(path, root))
    inside = outermost(path for path in (*runtime, *ours) if within(path, root))
    view.readable = [path for path in outside if not covered(path, view.writable)]
    view.readable += [path for path in inside if not covered(path, real(own))]
    seals = (root, os.path.dirname(os.path.dirname(temporary)))
    view.sealed = [path for path in seals if covered(path, outside) or covered(path, write)]
    itself = real([Path(sutler.__file__).parent, sys.prefix, sys.base_prefix]) if write else []
    view.protected = [path for path in itself if covered(path, write) and path not in write]
    return view


def apply_rules(view: View, surveyor: Surveyor, needed: Iterable[str]) -> None:
    """Searches the granted folders. It can take seconds, so it is run in a thread."""
    protected = []
    for root in view.granted:
        found = surveyor.survey(root, view.sealed)
        view.hidden += found.hidden
        protected += [path for path in found.protected if covered(path, view.writable)]
    view.hidden = outermost(_targets(view.hidden, view))
    view.readable += outermost(path for path in map(os.path.realpath, needed) if _is_environment(path, view.hidden))
    repositories = [path for path in protected if path.endswith("/.git") and os.path.isdir(path)]
    for repository in repositories:
        with contextlib.suppress(OSError):  # only what exists can be made read-only
            os.mkdir(f"{repository}/hooks")
            protected.append(f"{repository}/hooks")
    kept = [path for path in _targets(protected, view) if path not in map(os.path.realpath, repositories)]
    view.protected = outermost(path for path in (*view.protected, *kept) if covered(path, view.writable))
    view.protected = [path for path in view.protected if not covered(path, view.hidden)]
    ruled = (*view.protected, *view.hidden, *view.sealed)
    above = {str(parent) for path in ruled for parent in Path(path).parents}
    view.pinned = [path for path in above if covered(path, view.writable) and path not in view.writable]


def _is_environment(path: str, hidden: list[str]) -> bool:
    """A virtual environment is often named .env."""
    return any(within(path, each) and path != each and os.path.isfile(f"{each}/pyvenv.cfg") for each in hidden)


def _targets(paths: Iterable[str], view: View) -> list[str]:
    """The rule for a link applies to what it leads to, unless that is a whole grant."""
    real = map(os.path.realpath, paths)
    return [path for path in real if os.path.exists(path) and covered(path, view.granted) and path not in view.granted]


def _check_grant(grant: str, state: Home) -> None:
    real = os.path.realpath(grant)
    if real != os.path.normpath(grant):
        raise StartFailure(f"The granted folder {grant} now leads to {real}, which was not granted.")
    if within(real, os.path.realpath(state.root)) or real == "/" or covered(real, ("/proc", "/dev")):
        raise StartFailure(f"{grant} cannot be granted: it is Sutler's own state, or the running system.")
    with contextlib.suppress(OSError):
        project = project_at(Path.cwd(), state)
        if project and within(real, str(project)) and is_hidden(os.path.relpath(real, project)):
            raise StartFailure(f"{grant} holds credentials, which stay hidden. Give a secret with `sutler secret set`.")
