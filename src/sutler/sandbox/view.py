"""The files that one confined program sees. Each back end turns this into its own kind of rules."""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

import sutler
from sutler.config.home import Home
from sutler.core.errors import StartFailure, SutlerError
from sutler.files.listing import Identity, identity
from sutler.files.names import is_hidden, is_manifest
from sutler.files.opening import within
from sutler.files.policy import lies_in
from sutler.files.repositories import Checkout
from sutler.files.survey import Findings, Survey, survey_of
from sutler.process.launch import Confinement
from sutler.sandbox import checkouts
from sutler.sandbox.runtimes import Trail, trails


class View(msgspec.Struct, kw_only=True):
    """All paths are real ones. Where one lies inside another, the inner one decides."""

    home: str
    temporary: str
    readable: list[str] = []
    writable: list[str] = []
    links: dict[str, str] = {}  # on the way to any of them
    granted: list[str] = []  # those that are the owner's own, and in which the rules of `sutler.files` apply
    hidden: list[str] = []
    cleaned: list[str] = []  # those of the hidden files that git needs, less their credentials
    manifests: list[str] = []  # with a login in a URL, to be covered by a copy without it
    git_folders: list[str] = []
    checkouts: dict[str, Checkout] = {}  # by granted folder, those whose git folder lies outside it
    listed: list[str] = []  # between a package and the top of its repository: git needs their entries' names
    sealed: list[str] = []  # Sutler's state: hidden, and never to be changed
    protected: list[str] = []
    pinned: list[str] = []  # writable, but not to be renamed: that would carry a file out of its rule
    identities: dict[str, Identity] = {}  # of the grants and its own folders, at the start
    mounted: dict[str, Identity] = {}  # likewise, of what is protected

    @property
    def writable_grants(self) -> list[str]:
        return [path for path in self.writable if covered(path, self.granted) and not covered(path, self.sealed)]

    @property
    def cleaned_logs(self) -> list[str]:
        """Those that git writes to as it works."""
        written = self.writable_grants
        return [path for path in self.cleaned if covered(path, written) and re.search("/logs/|/FETCH_HEAD$", path)]

    def below_grant(self, path: str) -> str:
        return next((path[len(root) + 1 :] or "." for root in self.granted if within(path, root)), path)

    def shows(self, path: str) -> bool:
        return covered(path, self.readable) or covered(path, self.writable)


class Rules(msgspec.Struct, frozen=True):
    """The findings that bear on one view: real paths that exist, none inside another of its kind."""

    hidden: dict[str, Identity]
    cleaned: dict[str, Identity]
    protected: dict[str, Identity]


def covered(path: str, folders: Iterable[str]) -> bool:
    """`within` any of the folders, for a path with no `..`. With a set or a dict, their number costs no time."""
    if isinstance(folders, set | frozenset | dict):
        return path in folders or any(folder in folders for folder in parents(path))
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def parents(path: str) -> Iterator[str]:
    """Innermost first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not kept or not within(path, kept[-1]):
            kept.append(path)
    return kept


def make_view(confinement: Confinement, needed: list[Trail], temporary: str, state: Home) -> View:
    """`needed` is what the program runs on: the system and its runtime."""
    own, access = _make_folders(confinement, state), confinement.access
    view = View(home=os.path.realpath(confinement.home), temporary=temporary)
    view.links = {link: target for _, passed in needed for link, target in passed.items()}
    private, code, read, write = (_resolve(each, view) for each in (own, confinement.code, access.read, access.write))
    root = os.path.realpath(state.root)
    _add_git_folders(view, read, write, confinement.project, root)
    runtime = [path for path, _ in needed if not within(path, root) or within(path, f"{root}/packages")]
    installed = [path for path in code if within(path, root) and path != root]
    code = [path for path in code if not within(path, root) and not is_hidden(Path(path).name)]
    outside_state = outermost(path for path in (*runtime, *code, *read) if not within(path, root))
    inside_state = outermost(path for path in (*runtime, *installed) if within(path, root))

    view.granted = outermost([*read, *write, *(path for path in code if not covered(path, runtime))])
    view.writable = [*outermost(write), *private]
    view.readable = [path for path in outside_state if not covered(path, view.writable)]
    view.readable += [path for path in inside_state if not covered(path, private)]
    for folder, checkout in view.checkouts.items():
        view.readable += [path for path in checkouts.files_above(folder, checkout.top) if not view.shows(path)]
        view.listed += [path for path in checkouts.folders_above(folder, checkout.top) if not view.shows(path)]
    all_scratch = os.path.dirname(os.path.dirname(temporary))
    view.sealed = [path for path in (root, all_scratch) if covered(path, [*outside_state, *write])]
    itself = _resolve([Path(sutler.__file__).parent, sys.prefix, sys.base_prefix], view) if write else []
    view.protected = [path for path in itself if covered(path, write) and path not in write]
    view.identities = {path: identity(path) for path in (*read, *write, *private)}
    return view


def _add_git_folders(view: View, read: list[str], write: list[str], project: Path | None, state: str) -> None:
    """A grant of a working tree includes its git folder, wherever that lies."""
    for grants in (read, write):
        for folder, checkout in checkouts.checkouts_for(outermost(grants), project).items():
            if not within(checkout.common_folder, state):
                view.checkouts[folder] = checkout
                grants.append(checkout.common_folder)


def _make_folders(confinement: Confinement, state: Home) -> list[Path]:
    """Checks the grants, and makes the writable ones and the program's own folders. Returns the latter."""
    own = [confinement.home, *filter(None, [confinement.outbox]), *confinement.build]
    for folder in own:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for grant in confinement.access.folders:
        _check_grant(grant, state)
    for grant in confinement.access.write:
        with contextlib.suppress(OSError):
            os.makedirs(grant, exist_ok=True)
    return own


def _resolve(paths: Iterable[str | Path], view: View) -> list[str]:
    """The real paths of those that exist. The links on the way are added to the view."""
    found = trails(paths)
    view.links.update(link for _, passed in found for link in passed.items())
    return [reached for reached, _ in found]


def survey_grants(view: View, confinement: Confinement, state: Home) -> dict[Survey, Findings]:
    """The first search of a tree can take seconds. For a folder in the project, the whole project is searched."""
    project, state_root = str(confinement.project or ""), os.path.realpath(state.root)
    folders = [path for path in view.granted if os.path.isdir(path)]
    roots = outermost(project if project and within(path, project) else path for path in folders)
    surveys = [survey_of(root, state_root) for root in roots]
    try:
        for folder in (folder for survey in surveys for folder in survey.findings().git_folders):
            if covered(folder, view.writable) and not os.path.exists(f"{folder}/commondir"):
                with contextlib.suppress(OSError):  # only what exists can be made read-only
                    os.mkdir(f"{folder}/hooks")
        surveyed = {survey: survey.findings() for survey in surveys}
    except SutlerError as error:
        raise StartFailure(f"{error.message} Grant a folder inside it.") from error
    hidden = {path for found in surveyed.values() for path in found.hidden}
    for grant in (grant for grant in confinement.access.folders if project and within(grant, project)):
        if is_hidden(os.path.relpath(grant, project)) or covered(grant, hidden):
            raise StartFailure(f"{grant} holds credentials, which stay hidden. Give a secret with `sutler secret set`.")
    return surveyed


def rules_in(view: View, findings: Iterable[Findings]) -> Rules:
    def bearing(found: dict[str, Identity], folders: set[str]) -> dict[str, Identity]:
        paths = (path for path in found if found[path] and covered(path, folders) and path not in view.granted)
        return {path: found[path] for path in outermost(path for path in paths if not os.path.islink(path))}

    rules, granted, written = Rules({}, {}, {}), set(view.granted), set(view.writable_grants)
    for found in findings:
        rules.hidden.update(bearing(found.hidden, granted))
        rules.cleaned.update(bearing(found.cleaned, granted))
        frozen = {path: each for path, each in found.protected.items() if not _is_git_folder(path, found)}
        rules.protected.update(bearing(frozen, written))
    return rules


def apply_rules(view: View, findings: Collection[Findings], needed: Iterable[str], *, mounts: bool) -> None:
    """`needed` is what the program runs on. Without `mounts`, no cleaned copy can take a manifest's place."""
    rules = rules_in(view, findings)
    barred = outermost([*rules.hidden, *rules.cleaned])
    manifests = {path for path in barred if path not in rules.hidden and is_manifest(view.below_grant(path))}
    view.manifests = sorted(manifests) if mounts else []
    view.hidden = [path for path in barred if not (mounts and path in manifests)]
    view.cleaned = [path for path in view.hidden if path not in rules.hidden and path not in manifests]
    view.git_folders = sorted(path for found in findings for path in found.git_folders if covered(path, view.granted))
    hidden = set(view.hidden)
    view.readable += outermost(path for path in map(os.path.realpath, needed) if _is_environment(path, hidden))
    protected = outermost([*view.protected, *rules.protected, *_kept_for_git(view)])
    view.protected = [path for path in protected if not covered(path, hidden)]
    view.mounted = rules.protected
    links = [path for found in findings for path in found.protected if os.path.islink(path)]
    above = {up for path in (*view.protected, *barred, *view.sealed, *links) for up in parents(path)}
    writable = set(view.writable)
    view.pinned = sorted(path for path in above if covered(path, writable))


def _kept_for_git(view: View) -> list[str]:
    """What belongs to working trees that it cannot write, which git would take for deleted; and its own hooks."""
    own = [checkout for folder, checkout in view.checkouts.items() if covered(folder, view.writable)]
    kept = [path for checkout in own for path in checkouts.hook_folders(checkout) if path not in view.granted]
    for _, git_folder, common in own:
        main = checkouts.working_tree(common) or os.path.dirname(common)
        if git_folder != common and not covered(main, view.writable):
            kept += [f"{common}/HEAD", f"{common}/index"]
    for folder in set(view.git_folders).difference(*own):
        if (tree := checkouts.working_tree(folder)) and not covered(tree, view.writable) and os.path.isdir(tree):
            kept.append(folder)
    written = view.writable_grants
    return [path for path in kept if covered(path, written) and path not in written]


def _is_git_folder(path: str, found: Findings) -> bool:
    """It stays writable. Its hooks and settings do not, which also pins it."""
    return path in found.git_folders or (path.endswith("/.git") and os.path.isdir(path))


def _is_environment(path: str, hidden: set[str]) -> bool:
    """A virtual environment is often named .env."""
    return any(each in hidden and os.path.isfile(f"{each}/pyvenv.cfg") for each in parents(path))


def _check_grant(grant: str, state: Home) -> None:
    real = os.path.realpath(grant)
    if real != os.path.normpath(grant):
        raise StartFailure(f"The granted folder {grant} now leads to {real}, which was not granted.")
    if lies_in(Path(real), state.root.resolve()) or real == "/" or covered(real, ("/proc", "/dev")):
        raise StartFailure(f"{grant} cannot be granted: it is Sutler's own state, or the running system.")
    if lies_in(state.root.resolve(), Path(real)) and not within(os.path.realpath(state.root), real):
        raise StartFailure(f"{grant} holds Sutler's own state under another spelling. Grant it by its usual path.")
