"""The action behind each kind of request, with the grant and the rule that its answers would make."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sutler.core.access import NO_ACCESS
from sutler.core.data import Json
from sutler.core.source import Capability, Intent, SourceRecord
from sutler.core.tool_rules import literal
from sutler.guard.pins import Held
from sutler.guard.policy import INSTALL, PERMIT, Need, Privileges, binding, only_writes_files, privilege_of, reach_of
from sutler.guard.requests import Action
from sutler.guard.rules import Rule
from sutler.secrets.private_values import public_origin

MAX_HELD_LINES = 400  # in one request; the owner must be able to read what they trust
ALWAYS_ASKS = Need("The owner's rules make this tool ask at each call.", each_call=True)


def add_action(record: SourceRecord, source: Privileges, needs: Sequence[Need], project: str, autonomy: str) -> Action:
    """One request covers all that the add needs."""
    writes_ask = autonomy != "full" and bool(privilege_of(source, source.access))
    return _action(
        record,
        source,
        kind="add",
        reasons=tuple(need.reason for need in needs),
        summary=record.description,
        of_source=tuple(needs),
        writes_ask=writes_ask,
        grant=grant_for(record, source, needs, project, autonomy),
        rule=calls_rule(record, source, ("*",)) if writes_ask else None,
    )


def call_action(
    record: SourceRecord,
    source: Privileges,
    capability: Capability,
    arguments: Json,
    intent: Intent,
    project: str,
    autonomy: str,
    of_source: Sequence[Need],
    of_call: Sequence[Need],
) -> Action:
    """`of_source` is all that the source needs, if it lacks any of that; `of_call` is what this call lacks."""
    permits = [need for need in of_call if need.permission.startswith(PERMIT)]
    grant = grant_for(record, source, [*of_source, *permits], project, autonomy) if of_source or permits else None
    if grant and not of_source:
        grant = replace(grant, access=NO_ACCESS, covers_calls=False, marks=tuple(need.permission for need in permits))
    reach = reach_of(source, intent)
    rule = replace(calls_rule(record, source, (literal(capability.name),)), access=binding(source, reach))
    action = _action(
        record,
        source,
        kind="call",
        capability=capability.name,
        arguments=arguments,
        detail=intent.detail,
        payload=intent.payload,
        summary=intent.summary or capability.description,
        file=intent.file,
        of_source=tuple(of_source),
        of_call=tuple(of_call),
        reasons=tuple(need.reason for need in (*of_source, *of_call)),
        grant=grant,
        rule=rule if len(of_call) > len(permits) and ALWAYS_ASKS not in of_call else None,
        asks_each_time=ALWAYS_ASKS in of_call,
        only_itself=bool(intent.approval_reason),
    )
    return replace(action, access=reach, destination=intent.destination or record.destination)


def definition_action(record: SourceRecord, source: Privileges, wanted: Held, others: Sequence[Held]) -> Action:
    """An update often changes many tools, so one request shows as many as can be read at once."""
    from sutler.guard.description import definition_block

    everything = sorted([wanted, *(item for item in others if item.name != wanted.name)], key=lambda item: item.name)
    page: list[Held] = []
    lines = 0
    for item in everything:
        size = len(definition_block(item).lines)
        if page and lines + size > MAX_HELD_LINES:
            if wanted in page:
                break
            page, lines = [], 0
        page.append(item)
        lines += size
    reasons = tuple(dict.fromkeys(item.why for item in page))
    return _action(record, source, kind="definition", held=tuple(page), reasons=reasons)


def grant_for(record: SourceRecord, source: Privileges, needs: Sequence[Need], project: str, autonomy: str) -> Rule:
    marks = {need.permission for need in needs if need.permission} | ({INSTALL} if record.runs_code else set())
    rule = replace(_rule(record, source), grant=True, access=source.access, marks=tuple(sorted(marks)), project=project)
    return replace(rule, covers_calls=only_writes_files(autonomy, source, source.access))


def calls_rule(record: SourceRecord, source: Privileges, patterns: tuple[str, ...]) -> Rule:
    return replace(_rule(record, source), calls=patterns, access=binding(source, source.access))


def imported_rule(record: SourceRecord, source: Privileges) -> Rule:
    rule = replace(_rule(record, source), destination="", access=source.access, by="brought")
    return replace(rule, grant=True, calls=("*",), marks=("*",), follows=record.project if record.sandboxed else "")


def _rule(record: SourceRecord, source: Privileges) -> Rule:
    return Rule(
        identity=record.identity, alias=record.alias, origin=public_origin(record), destination=source.destination
    )


def _action(record: SourceRecord, source: Privileges, **fields: Any) -> Action:
    return Action(
        alias=record.alias,
        identity=record.identity,
        origin=public_origin(record),
        version=record.version,
        settings={} if record.imported else record.settings,  # the owner's own file may hold keys
        code_hash=record.code_hash,
        sandbox="" if not record.runs_code else record.sandbox if source.access.sandbox else "none",
        access=source.access,
        destination=record.destination,
        **fields,
    )
