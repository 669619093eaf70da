"""`capability_add`: plan → authorise → install → authorise → verify, with repairs → save.

It says `ok` only after verification, and until then what had the alias stays as it was.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from sutler.broker import spaces
from sutler.broker.access import explain, parse_access
from sutler.broker.aliases import AliasTaken, check_not_built_in, is_same_source
from sutler.broker.broker import Broker
from sutler.broker.catalog import Catalog, switched_on, tools_of
from sutler.broker.changes import changes_between, snapshot
from sutler.broker.delivery.arguments import path_fields
from sutler.broker.mounts import used_in
from sutler.broker.operations.planning import plan, prepare, request_for
from sutler.broker.operations.remove import (
    ask_to_change_imported,
    is_owner,
    release_replaced,
    remembered,
    uninstall_if_unused,
    unused_spaces,
)
from sutler.broker.operations.secrets import doubting_keys
from sutler.broker.operations.verify import AS_FOUND, Expected, VerifyResult, examine, waiting_for_secrets
from sutler.broker.overview import overview
from sutler.broker.projects import folders_elsewhere, upgrade_grants
from sutler.broker.reasons import note_error
from sutler.broker.summaries import held_back, shown_origin, warnings_about
from sutler.connectors.identifiers import unversioned
from sutler.core.access import Access
from sutler.core.context import Context, Door
from sutler.core.data import Json, check_nesting, digest, dumps
from sutler.core.errors import Code, StartFailure, SutlerError
from sutler.core.failures import final_failure
from sutler.core.mcp import member
from sutler.core.namespaces import short_name
from sutler.core.source import AddRequest, PlanOutdated, SourceRecord
from sutler.core.text import summary
from sutler.core.tool_rules import merged
from sutler.discovery.catalog.starters import starters
from sutler.guard.checks.settings import masked
from sutler.guard.narrowing import given_up, holds_any, limit_rules, narrowed_elsewhere
from sutler.process.system_programs import advice_for_failure
from sutler.secrets.store import LOGIN, TRASHED, Secrets
from sutler.storage.locks import lock
from sutler.storage.trash import Item, Trash

MAX_REPAIRS = 8
PACKAGE_FAULTS = (Code.INSTALL_FAILED, Code.BUILD_FAILED, Code.NOT_RUNNABLE, Code.NOT_FOUND, Code.NO_PYTHON)

# Lets go of the form that a record replaces, and returns its item in the trash, if it goes there.
Release = Callable[[Broker, SourceRecord, SourceRecord], Item | None]


async def add(
    broker: Broker,
    context: Context,
    identifier: str,
    alias: str | None = None,
    settings: Json | None = None,
    access: Json | None = None,
) -> Json:
    """Runs `_plan_and_establish` as a job, so that the add goes on if the host stops waiting."""
    context.require_all_sources()
    check_nesting(settings, "`settings`")

    async def work(own: Context) -> Json:
        try:
            reach = None if access is None else parse_access(access, own.project, broker.runtime.home)
            answer = await _plan_and_establish(broker, own, identifier, alias, settings or {}, reach)
        except SutlerError as error:
            shown = summary(masked(identifier[:2000].partition("?")[0]), 200)
            broker.runtime.audit.record("add", alias=alias, identifier=shown, **note_error(broker.runtime, error))
            raise
        stored = broker.catalog.sources.get(answer["alias"])
        return answer | {"generation": stored and stored.generation}

    def still_true(answer: Json) -> bool:
        stored = broker.catalog.find(answer["alias"], context)
        return stored is not None and stored.generation == answer["generation"]

    key = digest([identifier, alias, settings, access, str(context.project), context.tenant])
    answer = await broker.jobs.run(key, work, context, still_true)
    return {name: value for name, value in answer.items() if name != "generation"}


async def _plan_and_establish(
    broker: Broker, context: Context, identifier: str, alias: str | None, settings: Json, access: Access | None
) -> Json:
    """Plans again when the plan turns out to be incomplete, or when another alias will do."""
    # As in the owner's other commands, a short alias means a tenant's source when only that tenant has one.
    meant = broker.catalog.find(alias, context) if alias and context.namespace.manages_all else None
    name, narrows = meant.record.alias if meant else alias, context.door in (Door.CLI, Door.CONSOLE)
    taken: set[str] = set()
    while True:
        request = await request_for(broker, context, identifier, name, settings, access, taken=taken)
        request = _with_earlier_settings(request, identifier, settings)
        try:
            planned = await plan(broker, context, request, identifier)
            return await establish(broker, context, planned, by_owner=is_owner(context), narrows=narrows)
        except PlanOutdated:
            continue
        except AliasTaken:
            if name != alias:  # the tenant's is another source, so the owner gets one beside it
                name = alias
            elif alias:
                raise
            else:
                taken.add(short_name(request.alias))  # a default alias gives way


def _with_earlier_settings(request: AddRequest, identifier: str, given: Json) -> AddRequest:
    """An add that gives no settings keeps the source's, and so its secrets. Settings that are all null clear them."""
    previous = request.previous
    if not previous or previous.imported or any(value is not None for value in given.values()):
        return request
    same = unversioned(previous.identifier) == unversioned(identifier)
    same |= previous.origin == unversioned(f"{request.scheme}:{request.target}")
    same |= bool(request.entry and request.entry.name == previous.registry_name)
    kept = {name: value for name, value in previous.settings.items() if same and name not in given}
    return replace(request, settings=kept | {name: one for name, one in request.settings.items() if one is not None})


async def _prepare_or_note(broker: Broker, context: Context, planned: SourceRecord) -> SourceRecord:
    """A package that cannot be installed here is remembered, so that advice puts it last."""
    try:
        return await prepare(broker, context, planned)
    except SutlerError as error:
        if (
            planned.registry_name
            and error.code in PACKAGE_FAULTS
            and not broker.catalog.with_identity(planned.identity)
        ):
            found = broker.runtime.secrets.redact({"error": error.message})
            await broker.runtime.store.write(broker.evidence.record, planned, "failed", found)
        raise


async def establish(
    broker: Broker,
    context: Context,
    planned: SourceRecord,
    *,
    by_owner: bool = False,
    narrows: bool = False,
    installed: bool = False,
    data_of: SourceRecord | None = None,
    expected: Expected = AS_FOUND,
) -> Json:
    """Authorise, install, verify and remember a planned source.

    With `narrows`, its folders in another project shrink too, if the add is about that project.
    For a restore, `installed` says that the record is complete already, and `data_of` whose data it takes up.
    """
    runtime, catalog = broker.runtime, broker.catalog
    record = await _authorise_and_install(broker, context, planned, expected, installed=installed)
    # One add of an alias at a time, in all processes, so that each starts from what the one before it left.
    async with lock(runtime.home.reconfiguring(record.alias)):
        previous = _earlier_form(broker, record)
        before = snapshot(broker, record.alias) if previous else None
        if previous and previous.imported and not (record.imported or by_owner):
            await ask_to_change_imported(broker.guard, context, previous, "replace", access=record.access.shown())
        record = _inheriting(_with_tool_rules(broker, record, previous), previous, context.project)
        narrowed = narrowed_elsewhere(record) if narrows else {}
        placement = spaces.place(_with_grants(record, narrowed), previous or data_of, runtime.secrets)
        record, found, trashed = await verify_and_save(broker, context, placement, expected=expected)
        changes = (
            changes_between(before, snapshot(broker, record.alias))
            if before and record.alias in catalog.sources
            else {}
        )
    found.adopt(broker.pool, catalog.sources.get(record.alias), context)
    if planned.identity != record.identity and not catalog.with_identity(planned.identity):
        await runtime.store.write(broker.guard.rules.revoke_all, planned.identity)  # only loading it needed these
        await runtime.store.write(broker.connector(record.kind).take_over, planned, record)
    notes = [placement.note, _dropped_note(previous, record), _replaced_note(runtime.secrets, trashed)]
    notes.append(_namesake_note(catalog, record, context))
    notes += [] if previous or data_of else [_trash_note(runtime.trash, record)]
    notes += _other_projects_notes(record, narrowed) if narrows else []
    return _report(broker, context, record, found, notes) | ({"changes": changes} if changes else {})


async def _authorise_and_install(
    broker: Broker, context: Context, planned: SourceRecord, expected: Expected, *, installed: bool
) -> SourceRecord:
    runtime, catalog, guard = broker.runtime, broker.catalog, broker.guard
    _earlier_form(broker, planned)  # a taken alias is refused before anyone is asked, or anything installed
    await runtime.store.write(upgrade_grants, runtime, catalog, guard.rules, planned.identity)
    await guard.authorise_add(planned, context)
    with waiting_for_secrets(guard, context, planned):
        record = planned if installed else await _prepare_or_note(broker, context, planned)
    record = expected.prepared(record)
    await guard.authorise_add(record, context)  # it may have come to reach further
    return record


def _other_projects_notes(record: SourceRecord, narrowed: dict[str, Access]) -> list[str]:
    notes = [f"Its folders in {project} are now {dumps(access.shown())}." for project, access in narrowed.items()]
    return notes + [
        f"In the project {project} it still writes {', '.join(access.write)}; add it there to change that."
        for project, access in record.grants_by_project.items()
        if access.write and project not in narrowed
    ]


def _trash_note(trash: Trash, record: SourceRecord) -> str:
    item = next((item for item in trash.items("source") if item.name == record.alias), None)
    if item is None:
        return ""
    command = f"sutler trash restore {item.id} --as ALIAS"
    return f"An earlier {short_name(record.alias)} is in the trash with its data: `{command}` brings it back."


def _namesake_note(catalog: Catalog, record: SourceRecord, context: Context) -> str:
    name = short_name(record.alias)
    if context.namespace.manages_all:
        others = [alias for alias in catalog.sources if short_name(alias) == name and alias != record.alias]
        whose = f"{record.alias} is a token's source. " if not context.namespace.owns(record.alias) else ""
        return (whose + (f"This did not change {', '.join(others)}." if others else "")).strip()
    if name == record.alias or name not in catalog.sources:
        return ""
    return f"This source has data of its own. For you it takes the place of the owner's {name}, until it is removed."


def _earlier_form(broker: Broker, record: SourceRecord) -> SourceRecord | None:
    """What has the record's alias now, if that is the same source. Raises AliasTaken if it may not be replaced."""
    broker.catalog.refresh()
    if not (stored := broker.catalog.sources.get(record.alias)):
        check_not_built_in(record.alias, broker.builtins.fixed)
        return None
    holder = stored.record
    if holder.sandboxed:  # an add would cut it off from the data that goes back to its host
        next = f"Ask the owner to change it with `sutler edit {holder.alias}`, or choose another alias."
        raise AliasTaken(record.alias, "a server that the owner imported", next)
    if holder.config_file == record.config_file and is_same_source(holder, record):
        return holder
    if record.imported and holder.config_file and not Path(holder.config_file).exists():
        return None
    raise AliasTaken(record.alias, f"a server in {holder.config_file}" if holder.config_file else shown_origin(holder))


def _with_tool_rules(broker: Broker, record: SourceRecord, previous: SourceRecord | None) -> SourceRecord:
    """The owner's limits on a source's tools outlast adding it again, adding a copy, and removing it first."""
    copies = [] if record.imported else [other for other in broker.catalog.records() if other.origin == record.origin]
    if not (previous or copies or record.imported):
        copies = [other for other in remembered(broker) if other.origin == record.origin][:1]
    inherited = (rule for other in (previous, *copies) if other for rule in other.tool_rules if not rule.problem)
    return replace(record, tool_rules=merged(inherited, record.tool_rules))


def _inheriting(record: SourceRecord, previous: SourceRecord | None, project: Path | None) -> SourceRecord:
    """The record with the owner's choice of mount, and with the folders that it has in other projects."""
    if previous and previous.mount.mode != "auto":
        record = replace(record, mount=previous.mount)
    elif record.mount.mode == "auto":
        record = replace(record, mount=used_in((previous or record).mount, project))
    if previous is None:
        return record
    was, now = previous.access, record.access
    if previous.identity != record.identity or (was.network, was.sandbox) != (now.network, now.sandbox):
        return record
    return replace(record, grants_by_project=folders_elsewhere(record, previous))


def _with_grants(record: SourceRecord, narrowed: dict[str, Access]) -> SourceRecord:
    """A grant with no folders keeps the source out of that project. A source with none anywhere needs no grants."""
    grants = record.grants_by_project | narrowed
    has_folders = any(access.folders for access in (record.access, *grants.values()))
    return replace(record, grants_by_project=grants if has_folders else {})


async def verify_and_save(
    broker: Broker,
    context: Context,
    placement: spaces.Placement,
    release: Release = release_replaced,
    expected: Expected = AS_FOUND,
) -> tuple[SourceRecord, VerifyResult, Item | None]:
    """Also returns the trash's item for the form that it replaced, if there is one."""
    runtime, record = broker.runtime, placement.record
    try:
        if previous := placement.previous:
            await runtime.store.write(broker.catalog.amend_spaces, previous)
        await asyncio.to_thread(spaces.copy_if_needed, runtime.home, placement)
        record, found = await _verify_with_repairs(broker, context, record, expected)
        try:
            return record, found, await runtime.store.write(_save, broker, record, found, release)
        except BaseException:
            found.adopt(broker.pool, None, context)
            raise
    except BaseException:
        spaces.delete(runtime.home, unused_spaces(broker, record))
        raise


def _save(broker: Broker, record: SourceRecord, found: VerifyResult, release: Release) -> Item | None:
    """One transaction, so that no crash leaves a narrowed source with its wide grant, or loses the earlier form."""
    with broker.runtime.store.transaction():
        broker.connector(record.kind).verified(record)
        if not (replaced := broker.catalog.save(record, found.listing, found.held)):
            return None
        trashed = release(broker, replaced, record)
        if replaced.identity == record.identity and (lost := given_up(replaced, record)):
            others = [one for one in broker.catalog.with_identity(record.identity) if not holds_any(one, lost)]
            limit_rules(broker.runtime, broker.guard.rules, [record, *others])
    uninstall_if_unused(broker, replaced)
    return trashed


async def _verify_with_repairs(
    broker: Broker, context: Context, record: SourceRecord, expected: Expected
) -> tuple[SourceRecord, VerifyResult]:
    """The guard sees the record again before each start, since a repair may have made it reach further."""
    repairs_left = MAX_REPAIRS
    while True:
        with waiting_for_secrets(broker.guard, context, record):
            await broker.guard.authorise_add(record, context)
            with doubting_keys(broker, context, record):
                try:
                    return record, await examine(broker, record, context, granting=True, expected=expected)
                except StartFailure as failure:
                    record = await _repaired(broker, context, record, failure, repairs_left)
                    repairs_left -= 1


def _replaced_note(secrets: Secrets, item: Item | None) -> str:
    if item is None:
        return ""
    way_back = f"is in the trash: `sutler trash restore {item.id}` brings that back."
    if not (names := secrets.names(TRASHED + item.id)):
        return f"Its earlier form {way_back}"
    lost = ", ".join(dict.fromkeys("its login" if name.startswith(LOGIN) else name for name in names))
    keeping = f"Tell the owner, whose `sutler edit {item.name}` changes settings and keeps secrets."
    return f"It no longer has {lost}. Its earlier form, with its secrets, {way_back} {keeping}"


def _dropped_note(previous: SourceRecord | None, record: SourceRecord) -> str:
    had = previous.settings if previous and not record.imported else {}
    dropped = [name for name, value in had.items() if value is not None and record.settings.get(name) is None]
    return f"These settings were left out, so it no longer has them: {', '.join(dropped)}." if dropped else ""


async def _repaired(
    broker: Broker, context: Context, record: SourceRecord, failure: StartFailure, left: int
) -> SourceRecord:
    try:
        if left and (repaired := await broker.connector(record.kind).repair(record, failure, context)):
            return repaired
        raise failure
    except SutlerError as error:
        cause = f"{failure.message}\n{final_failure(failure.stderr)}"
        if error.status == "error" and (install := advice_for_failure(cause)):
            error.next = install
        elif error.status == "error" and "blocked" in failure.details:
            hint = {key: value for key, value in failure.details.items() if key in ("blocked", "add")}
            explain(error, {"next": failure.next} | hint)
        elif error.status == "error" and record.runs_code and record.confined:
            error.next = broker.runtime.processes.backend().advice(cause) or error.next
        error.details.setdefault("repairs", list(record.setup.repairs) or None)
        raise


def _report(broker: Broker, context: Context, record: SourceRecord, found: VerifyResult, notes: list[str]) -> Json:
    """Write a finished add to the audit, and return its answer."""
    facts = {"origin": shown_origin(record), "version": record.version, "sandbox": record.sandbox}
    outcome = {"access": record.access.shown(), "repairs": record.setup.repairs, "host": context.host}
    broker.runtime.audit.record("add", alias=record.alias, status="ok", **facts, **outcome)
    alias, tools = record.alias, switched_on(record, tools_of(found.listing))
    answer: Json = {"status": "ok", "alias": alias, "total": len(tools), "sandbox": record.sandbox}
    answer |= facts | {"access": record.access.shown(), "verdict": found.evidence["verdict"]}
    if record.runs_code and record.sandbox != "none":
        answer["outbox"] = str(broker.runtime.home.outbox(record.data.folder))
        if context.project and any(path_fields(member(tool.definition, "inputSchema")) for tool in tools):
            answer["new_files"] = "Name a new document, media or data file by its path in the project: it is put there."
    if record.setup.repairs:
        answer["repairs"] = list(record.setup.repairs)
    starter = starters().get(record.registry_name) if record.registry_name else None
    proven = [name for name, _ in starter.proof.calls] if starter else []
    answer |= held_back(alias, found.held) | warnings_about(broker, record, found.evidence)
    note = " ".join(filter(None, notes))
    return answer | overview(record, tools, found.held, proven) | ({"note": note} if note else {})
