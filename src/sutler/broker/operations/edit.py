"""`sutler edit`: `draft_edit` works out the difference, and `apply_edit` makes it once the owner has agreed.

The source keeps its secrets, data, rules and pins. Until the new form has been verified, the old one stays as it was.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from sutler.broker import spaces
from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry, tools_of
from sutler.broker.editing.carried import carry_in, check_nothing_missed, give_back
from sutler.broker.editing.change import AccessChange, Change, Difference, lines_between
from sutler.broker.editing.forms import changed_form, sandboxed_form, unconfined_form
from sutler.broker.operations.add import verify_and_save
from sutler.broker.operations.planning import prepare
from sutler.broker.operations.remove import is_owner, keep_in_trash
from sutler.broker.operations.verify import Expected, VerifyResult
from sutler.broker.reasons import note_error
from sutler.broker.summaries import held_back, shown_origin, warnings_about
from sutler.core.context import Context
from sutler.core.data import Json, check_nesting
from sutler.core.errors import Code, NeedsInput, SutlerError, not_found
from sutler.core.source import Listing, Mount, SourceData, SourceRecord
from sutler.core.tool_rules import ToolRule, switched
from sutler.guard.checks.settings import secret_settings
from sutler.guard.narrowing import given_up, limit_rules
from sutler.guard.policy import covers
from sutler.guard.prompts import OFFLINE_CALLS
from sutler.secrets.private_values import is_secret
from sutler.secrets.store import LOGIN
from sutler.storage.locks import lock
from sutler.storage.trash import Item


class Draft(msgspec.Struct, frozen=True):
    """An edit that the owner has yet to agree to."""

    difference: Difference
    old: SourceRecord
    new: SourceRecord
    generation: int  # of the source that it was made from
    grants_again: bool = False  # its grant is gone, and the edit would give it a new one

    @property
    def restarts(self) -> bool:
        """False if only tools are switched."""
        return self.grants_again or replace(self.new, tool_rules=self.old.tool_rules) != self.old


async def draft_edit(broker: Broker, context: Context, alias: str, change: Change) -> Draft:
    """Changes nothing, and runs nothing."""
    stored = broker.catalog.get(alias, context)
    old, notes = stored.record, list[str]()
    _check(broker, old, change)
    if change.sandbox and old.imported and old.runs_code and not old.sandboxed:
        new, proposed = await sandboxed_form(broker, context, old, change)
        notes += proposed
    elif change.sandbox is False and old.sandboxed:
        new = unconfined_form(old)
        notes += await give_back(broker.runtime, old, write=False)
    else:
        new = await changed_form(broker, context, old, change)
        notes += _data_notes(broker, old, new) if new is not old else []
    new = replace(new, tool_rules=_switched(stored, change), mount=old.mount)
    names = broker.runtime.secrets.names(old.identity)
    again = replace(change, off=(), ask=(), on=()) != Change() and not broker.guard.is_granted(old)
    notes += ["It has no grant now. This gives it a new one."] * again
    difference = Difference(
        alias=old.alias,
        lines=lines_between(old, new, (shown_origin(old), shown_origin(new)), granted=not again),
        secrets=tuple("its login" if name.startswith(LOGIN) else name for name in names),
        notes=tuple(notes),
    )
    draft = Draft(difference, old, new, stored.generation, again)
    reasons = await _reasons(broker, context, draft) if draft.restarts else ()
    return replace(draft, difference=replace(difference, reasons=reasons))


async def apply_edit(broker: Broker, context: Context, draft: Draft) -> Json:
    """Calling this is the owner's consent to the draft's difference. Anything beyond that is asked for as in an add."""
    runtime, alias = broker.runtime, draft.old.alias
    if not is_owner(context):
        next = f"Stop and ask the owner to run `sutler edit {alias}` in a terminal."
        raise SutlerError(Code.NEEDS_OWNER, "Only the owner can edit a source.", next)
    facts = {"alias": alias, "changed": sorted({line.aspect for line in draft.difference.lines}), "host": context.host}
    try:
        async with lock(runtime.home.reconfiguring(alias)):
            now = broker.catalog.get(alias, context)
            if (now.generation, now.record.tool_rules) != (draft.generation, draft.old.tool_rules):
                raise SutlerError(Code.CHANGED, f"{alias} was changed while you read.", "Repeat the edit.")
            if draft.restarts:
                answer = await _replace(broker, context, now.record, draft.new)
            else:
                await runtime.store.write(broker.catalog.amend, alias, tool_rules=draft.new.tool_rules)
                answer = {}
    except SutlerError as error:
        runtime.audit.record("edit", **note_error(runtime, error), **facts)
        error.message += f" {alias} stays as it was."
        raise
    stored = broker.catalog.sources[alias]
    outcome = {
        "version": stored.record.version,
        "sandbox": stored.record.sandbox,
        "access": stored.record.access.shown(),
    }
    runtime.audit.record("edit", status="ok", **facts, **outcome)
    return {"status": "ok", "alias": alias, "total": stored.total} | outcome | answer


def set_mount(broker: Broker, context: Context, alias: str, *, mounted: bool, prefixed: bool = True) -> Json:
    """Choose whether its tools appear as native tools."""
    stored = broker.catalog.get(alias, context)
    alias = stored.record.alias
    broker.catalog.amend(alias, mount=Mount("owner" if mounted else "off", prefixed))
    broker.runtime.audit.record("mount" if mounted else "unmount", alias=alias, status="ok")
    never = mounted and broker.runtime.settings.mount == "never"
    warnings = {"warnings": ['The setting mount = "never" keeps it from showing.']} if never else {}
    return {"status": "ok", "alias": alias, "mounted": mounted, "total": stored.total, **warnings}


def _check(broker: Broker, old: SourceRecord, change: Change) -> None:
    check_nesting(change.settings, "The settings")
    if old.config_file and replace(change, off=(), ask=()) != Change():
        raise SutlerError(Code.CONFIGURED, f"{old.alias} comes from {old.config_file}.", "Change it there.")
    if change.sandbox is not None and not old.runs_code:
        raise SutlerError(Code.UNSUPPORTED, f"{old.alias} runs no code on this machine.", "It needs no sandbox.")
    if change.data and not (change.sandbox and old.imported and not old.sandboxed):
        message = "`--data` is for an imported server that moves into the sandbox."
        raise SutlerError(
            Code.BAD_ARGUMENTS, message, "Give it with `--sandbox`, after `--no-sandbox` if it is in there."
        )
    if (
        change.sandbox is False
        and old.sandboxed
        and (change.settings or change.version or change.access != AccessChange())
    ):
        message = f"`--no-sandbox` gives {old.alias} back the command and settings that it was imported with."
        raise SutlerError(Code.BAD_ARGUMENTS, message, "Make the other changes after that.")
    secrets = broker.runtime.secrets
    declared = [*secrets.names(old.identity), *(item.name for item in (*old.secrets, *old.optional_secrets))]
    found = secret_settings(change.settings, declared, lambda value: secrets.redact(value) is not value)
    found += [
        name for name, one in change.settings.items() if old.imported and isinstance(one, str) and is_secret(name, one)
    ]
    if found:
        message = f"{found[0]} holds a secret, which a setting must not. It was not stored."
        raise SutlerError(Code.SECRET_IN_SETTINGS, message, f"Give it with `sutler secret set {old.alias} NAME`.")


def _switched(stored: CatalogEntry, change: Change) -> tuple[ToolRule, ...]:
    rules, alias, tools = stored.record.tool_rules, stored.record.alias, [one.name for one in tools_of(stored.listing)]
    wanted: dict[Literal["off", "ask", "on"], tuple[str, ...]] = {"off": change.off, "ask": change.ask, "on": change.on}
    for effect, patterns in wanted.items():
        for pattern in (one if one in tools else one.removeprefix(f"{alias}.") for one in patterns):
            if not any(map(ToolRule("off", (pattern,)).names, tools)) and all(
                pattern not in one.tools for one in rules
            ):
                raise not_found(f"tool of {alias}", pattern, tools, f"`sutler list {alias}` shows those that are on.")
            rules = switched(rules, pattern, effect, tools)
    return rules


def _data_notes(broker: Broker, old: SourceRecord, new: SourceRecord) -> list[str]:
    notes = [spaces.place_edited(new, old, broker.runtime.secrets).note]
    if spaces.goes_online(new, old, broker.runtime.secrets):
        notes.append("It keeps its stored data, which may hold what it has read, and could send that over the network.")
    if old.code_hash != new.code_hash:
        notes.append("Its code has changed since it was added. The changed code gets its secrets, data and rules.")
    if new.sandboxed and new.project and new.access.folders != old.access.folders:
        notes.append(f"{new.project} stands for the agent's project. Writing in another asks you once.")
    return list(filter(None, notes))


async def _reasons(broker: Broker, context: Context, draft: Draft) -> tuple[str, ...]:
    """What the new form needs of the owner, and the old one does not have."""
    old, new = draft.old, draft.new
    was, now = [await broker.guard.part_for(record, _in_project(context, new)) for record in (old, new)]
    reasons = [reason for reason in now.reasons if draft.grants_again or reason not in was.reasons]
    if any(rule.calls for rule in broker.guard.rules.of(old.identity)):
        reasons += ["The calls that run without asking still do."] * (not covers(old.access, new.access))
    elif now.grant and now.grant.covers_calls and not broker.runtime.secrets.names(old.identity):
        reasons.append(f"This allows {OFFLINE_CALLS}.")
    return tuple(reasons)


def _in_project(context: Context, record: SourceRecord) -> Context:
    return replace(context, project=Path(record.project) if record.project else None)


async def _replace(broker: Broker, context: Context, old: SourceRecord, new: SourceRecord) -> Json:
    context, notes = _in_project(context, new), list[str]()
    async with contextlib.AsyncExitStack() as trial:
        await trial.enter_async_context(_inheriting(broker, context, old, new))
        if not new.imported and (grant := (await broker.guard.part_for(new, context)).grant):
            await broker.runtime.store.write(broker.guard.rules.add, replace(grant, by="owner"))
        await broker.guard.authorise_add(new, context)
        if old.sandboxed and not new.sandboxed:
            notes += await give_back(broker.runtime, old)
        elif (prepared := await prepare(broker, context, new)) is not new:
            if prepared.identity != new.identity:  # reading a document can lengthen its origin
                await trial.enter_async_context(_inheriting(broker, context, old, prepared))
            new = prepared
        record, found = await _verified(broker, context, old, new)
    found.adopt(broker.pool, broker.catalog.sources.get(record.alias), context)
    answer = {"verdict": found.evidence["verdict"]} | held_back(record.alias, found.held)
    return answer | warnings_about(broker, record, found.evidence) | ({"note": " ".join(notes)} if notes else {})


async def _verified(
    broker: Broker, context: Context, old: SourceRecord, new: SourceRecord
) -> tuple[SourceRecord, VerifyResult]:
    """Gives it its data, starts it and saves it."""
    runtime = broker.runtime
    if bool(old.sandboxed) == bool(new.sandboxed):
        placement = spaces.place_edited(new, old, runtime.secrets)
    else:
        placement = spaces.place(replace(new, data=SourceData()), None, runtime.secrets)
        if new.imported and new.sandboxed:
            try:
                private_home = runtime.home.private_home(placement.record.data.folder)
                await asyncio.to_thread(carry_in, new.sandboxed.carried, private_home)
            except BaseException:
                spaces.delete(runtime.home, spaces.names_of(placement.record))
                raise
            imported = replace(new.imported, sandboxed=replace(new.sandboxed, since=time.time()))
            placement = replace(placement, record=replace(placement.record, imported=imported))

    def check_data(record: SourceRecord, _: Listing) -> None:
        if record.sandboxed and not old.sandboxed:
            working = old.setup.state["cwd"] if "cwd" in old.settings else old.project
            private_home = runtime.home.private_home(record.data.folder)
            check_nothing_missed(record, private_home, Path(working) if working else None)

    record, found, _ = await verify_and_save(broker, context, placement, _hand_over, Expected(listed=check_data))
    return record, found


@contextlib.asynccontextmanager
async def _inheriting(broker: Broker, context: Context, old: SourceRecord, new: SourceRecord) -> AsyncIterator[None]:
    """Gives the new form copies of the old one's secrets, rules and pins. They end unless it is saved."""
    runtime, guard, identity = broker.runtime, broker.guard, new.identity
    rules, evidence, generation = (
        guard.rules.of(identity),
        broker.evidence.of(old),
        broker.catalog.sources[old.alias].generation,
    )
    had = runtime.secrets.names(identity)

    def take_back() -> None:
        broker.catalog.refresh()
        stored = broker.catalog.sources.get(old.alias)
        if stored and stored.generation != generation and stored.record.identity == identity:
            return
        if stored and stored.record.identity == old.identity:
            _return_login(broker, identity, old, had)
            if evidence:
                broker.evidence.record(old, evidence["verdict"], evidence)
        if not (had or broker.catalog.with_identity(identity)):
            guard.revoke(new)
            return
        guard.rules.reset(identity, rules)
        for name in {*runtime.secrets.names(identity)} - {*had}:
            runtime.secrets.remove(identity, name)

    try:
        if identity != old.identity:
            await runtime.secrets.fetch(old.identity)
            await runtime.store.write(guard.copy_to_edited, old, new)
        yield
    except NeedsInput as error:
        if any(item.secret for item in error.missing):
            error.next = f"Give it first, with `sutler secret set {old.alias} NAME --connected`, and repeat the edit."
        raise
    finally:
        await asyncio.shield(runtime.store.write(take_back))


def _return_login(broker: Broker, identity: str, old: SourceRecord, had: list[str]) -> None:
    """The trial may have renewed the login, after which the old form's copy of it no longer works."""
    secrets = broker.runtime.secrets
    for name in (name for name in secrets.names(identity) if name.startswith(LOGIN) and name not in had):
        if (value := secrets.get(identity, name)) and value != secrets.get(old.identity, name):
            secrets.set(old.identity, name, value)


def _hand_over(broker: Broker, old: SourceRecord, new: SourceRecord) -> Item | None:
    """In the transaction that saves the new form. Only data that it does not carry on goes to the trash."""
    broker.guard.extend_to_edited(old, new)
    if old.identity != new.identity and not broker.catalog.with_identity(old.identity):
        broker.call_history.recipes().pass_on(old.identity, new.identity)
        broker.guard.revoke(old)
    if old.identity != new.identity and given_up(old, new):  # the rules that it took over may be wider than it is
        limit_rules(broker.runtime, broker.guard.rules, broker.catalog.with_identity(new.identity))
    if old.sandboxed and not new.sandboxed:
        return keep_in_trash(broker.runtime, old, f"{shown_origin(old)}, with what it stored in the sandbox")
    return None
