"""How a source follows its caller into a project that it was not added in.

There it has the folders of its latest add, with the caller's project in place of that add's. The guard decides about
them as about any others, so reading is free and more asks. It never runs there with fewer.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sutler.broker.access import granted_folder
from sutler.broker.catalog import Catalog, is_offered_in
from sutler.broker.delivery.arguments import names_in, path_fields
from sutler.broker.spaces import with_history
from sutler.config.home import Home
from sutler.core.access import Access
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.files.opening import within
from sutler.guard.narrowing import limit_rules
from sutler.guard.policy import access_needs, covers
from sutler.guard.rules import Rules
from sutler.guard.worktrees import folders_given, in_main, moved
from sutler.runtime import Runtime
from sutler.storage.locks import lock


class Lack(NamedTuple):
    """Why a source cannot work for a caller."""

    code: Code
    message: str
    next: str
    only_for_paths: bool = False  # it may need no files at all, so a call that names none can run

    def error(self) -> SutlerError:
        return SutlerError(self.code, self.message, self.next)

    def check(self, schema: Json, arguments: Json) -> None:
        if not self.only_for_paths or any(names_in(arguments, path_fields(schema))):
            raise self.error()


def follow(record: SourceRecord, project: Path | None, home: Home) -> tuple[SourceRecord, Lack | None]:
    """The source as it runs for a project, and what keeps it from working there."""
    here, bare = str(project or ""), record.within(project)
    if record.imported and not is_offered_in(record, project):
        return replace(record, project=here), _for_other_project(record)
    if record.as_in_host and record.runs_per_project:
        return replace(record, project=here), None
    if not record.has_project_spaces:
        return replace(record, project=here) if here and record.runs_per_project else record, None
    if here == record.project:
        return record, None
    given = folders_given(record, here)
    if not (here or given) and any(within(folder, record.project) for folder in record.access.folders):
        return bare, _no_project(record) if record.runs_code else None
    wanted = given or moved(record.access, record.project, here)
    add_again = f"add {record.alias} again here, with the access that it needs."
    try:
        read, write = ({granted_folder(one, project, home) for one in some} for some in (wanted.read, wanted.write))
    except SutlerError as error:
        message = f"{record.alias} cannot have the folders that it was added with in this project. {error.message}"
        return bare, Lack(Code.NOT_GRANTED, message, f"{error.next} Or {add_again}")
    access = replace(record.access, read=tuple(sorted(read - write)), write=tuple(sorted(write)))
    if access.folders and (space := record.active_space) and here in space.withheld:
        if not covers(access, Access(read=space.folders[here])):
            message = f"The data of {record.alias} for this project has seen files that must not gain the network."
            return bare, Lack(Code.NOT_GRANTED, message, f"To give it new data, {add_again}")
        bare = _having_seen(record, here, access).within(project)  # the owner is asked for files with network
    return replace(bare, access=access), None


def access_by_project(
    record: SourceRecord, project: Path | None, home: Home, is_granted: Callable[[SourceRecord], bool]
) -> dict[str, Access | None]:
    """What it really has in this project, and then in each other where it was given folders. None: it must ask."""
    others = [record.project] * bool(record.access.folders) + list(record.grants_by_project)
    others += [record.imported.scope] if record.imported and record.imported.scope else []
    found: dict[str, Access | None] = {}
    for place in dict.fromkeys([str(project or ""), *others]):
        there, lack = follow(record, Path(place) if place else None, home)
        runs = (not lack or lack.only_for_paths) and is_granted(replace(there, project=place))
        found[place] = there.access if runs else None
    return found


async def note_arrival(runtime: Runtime, catalog: Catalog, rules: Rules, run_as: SourceRecord) -> None:
    """Before an authorised source starts: record what its data is about to see, as an add would have."""

    def updated(record: SourceRecord) -> SourceRecord:
        record = _having_seen(with_history(record, runtime.secrets), run_as.project, run_as.access)
        if access_needs(run_as.access, run_as.project) and folders_given(record, run_as.project) is None:
            # The owner has approved these folders here, so an add in another project leaves them alone.
            main, folders = in_main(run_as.project, Access(run_as.access.read, run_as.access.write))
            record = replace(record, grants_by_project=record.grants_by_project | {main: folders})
        return record

    def save() -> None:
        with runtime.store.transaction():
            upgrade_grants(runtime, catalog, rules, run_as.identity)
            now = catalog.sources.get(run_as.alias)
            if now and stored and now.generation == stored.generation:  # or else the start is called off
                record = updated(now.record)
                catalog.amend(record.alias, data=record.data, grants_by_project=record.grants_by_project)

    stored = catalog.sources.get(run_as.alias)
    if not (stored and run_as.access.folders) or run_as.project == stored.record.project:
        return
    if updated(stored.record) != stored.record:
        async with lock(runtime.home.reconfiguring(run_as.alias)):  # or an add in progress would save over the note
            await runtime.store.write(save)


def upgrade_grants(runtime: Runtime, catalog: Catalog, rules: Rules, identity: str) -> None:
    """0.1.0 left a narrowed source its wide grant. That ends before the first add that could use it."""
    holders = catalog.with_identity(identity)
    if old := [record for record in holders if not record.data.spaces]:
        with runtime.store.transaction():
            limit_rules(runtime, rules, holders)
            for record in old:
                catalog.amend_spaces(with_history(record, runtime.secrets))


def folders_elsewhere(record: SourceRecord, previous: SourceRecord) -> dict[str, Access]:
    """What the earlier form of a source was given in other repositories than the one that it is added in now."""
    given, own = dict(previous.grants_by_project), in_main(record.project, Access())[0]
    if previous.access.folders or given:
        given |= [in_main(previous.project, Access(previous.access.read, previous.access.write))]
    return {project: access for project, access in given.items() if in_main(project, Access())[0] != own}


def _having_seen(record: SourceRecord, project: str, access: Access) -> SourceRecord:
    active = record.active_space
    assert active
    folders = active.folders | {project: tuple(sorted({*active.folders.get(project, ()), *access.folders}))}
    seen = replace(active, folders=folders, withheld=tuple(other for other in active.withheld if other != project))
    spaces = tuple(seen if space is active else space for space in record.data.spaces)
    return replace(record, data=replace(record.data, spaces=spaces))


def _for_other_project(record: SourceRecord) -> Lack:
    assert record.imported
    if scope := record.imported.scope:
        return Lack(Code.NOT_GRANTED, f"{record.alias} was imported for {scope} alone.", "Use it from that project.")
    message = f"In this project, the host used another server in place of {record.alias}."
    return Lack(Code.NOT_GRANTED, message, "Use the project's own, or use this one from another project.")


def _no_project(record: SourceRecord) -> Lack:
    is_default = record.kind == "command" and record.access == Access(read=(record.project,))
    return Lack(
        Code.NO_PROJECT,
        f"{record.alias} works in its caller's project, and this caller has none.",
        "Ask the owner to open a folder in the host, or to name one with `--project`. "
        f"Or add {record.alias} again here, with absolute folders or none.",
        only_for_paths=is_default,
    )
