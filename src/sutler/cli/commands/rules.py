"""`sutler rule`: lists, adds and revokes grants and rules."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from sutler.cli.options import moment_option
from sutler.cli.output import AsJson, say, table, warn
from sutler.cli.running import opened, require_terminal
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found

if TYPE_CHECKING:
    from sutler.broker.broker import Broker
    from sutler.core.source import SourceRecord
    from sutler.guard.rules import Rule


async def list_rules(as_json: AsJson = False) -> None:
    """List the grants and rules in force."""
    async with opened(as_json) as run:
        guard, now = run.broker.guard, run.runtime.clock()
        guard.rules.end_closed_sessions()
        configured = [rule for rule in guard.configured.all() if rule.until is None or rule.until > now]
        rules = [_summary(rule) for rule in (*guard.rules.all(), *configured)]
        tool_rules = [
            {"source": stored.record.alias, "rule": str(rule), "from": rule.problem or rule.file}
            for stored in run.broker.catalog.visible(run.context)
            for rule in stored.record.tool_rules
        ]
        run.answer({"rules": rules, "tool_rules": tool_rules, "problems": guard.problems}, _show_rules)


async def add(
    capability: Annotated[str, typer.Argument(help="alias.name, a pattern such as 'git.git_*', or an alias for all.")],
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="When it ends: 2h, 7d or a date.")] = None,
    project: Annotated[str | None, typer.Option(metavar="FOLDER", help="Its project; by default this one.")] = None,
    everywhere: Annotated[bool, typer.Option("--everywhere", help="In every project.")] = False,
    read: Annotated[list[str] | None, typer.Option(metavar="FOLDER", help="Such calls may read this.")] = None,
    write: Annotated[list[str] | None, typer.Option(metavar="FOLDER", help="Such calls may write this.")] = None,
    network: Annotated[list[str] | None, typer.Option(metavar="HOST", help="A host, host:port or `all`.")] = None,
    grant: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A named grant, such as llm.")] = None,
    as_json: AsJson = False,
) -> None:
    """Allow calls without being asked."""
    from sutler.broker.access import parse_access
    from sutler.broker.resolve import split_name
    from sutler.config.home import project_at
    from sutler.guard.policy import PERMIT

    if project and everywhere:
        raise typer.BadParameter("choose --project or --everywhere, not both")
    end = moment_option(until, "--until")
    require_terminal("rule add")
    async with opened(as_json) as run:
        folder = Path(project or ".").expanduser()
        where = project_at(folder, run.runtime.home) if folder.is_dir() else None
        if where is None and not everywhere:
            next = "Give --project FOLDER or --everywhere."
            raise SutlerError(Code.NO_PROJECT, f"{folder.resolve()} is not a project.", next)
        alias, pattern = split_name(capability)
        record, names = _source(run.broker, replace(run.context, project=where), alias)
        rule = run.broker.guard.draft_rule(record, pattern or "*")
        if pattern and not any(map(rule.names, names)):
            raise not_found("capability", capability, (f"{alias}.{name}" for name in names), "Nothing matches it.")
        hosts = ["*" if host == "all" else host for host in network or ()]
        given = {"read": read or [], "write": write or [], "network": hosts}
        permits = [*(grant or ()), *([alias] if record.kind == "builtin" else [])]
        rule = replace(
            rule,
            access=rule.access | parse_access(given, Path.cwd(), run.runtime.home),
            marks=tuple(PERMIT + name for name in dict.fromkeys(permits)),
            project=None if everywhere else str(where),
            follows=str(where or "") if everywhere and record.kind != "builtin" else "",
            until=end,
        )
        added = {"rule": _summary(run.broker.guard.rules.add(rule))}
        run.answer(added, lambda made: say("Rule {id} for {source}: {allows}; {extent}.".format_map(made["rule"])))


async def revoke(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="As `sutler rule` lists them.")],
    as_json: AsJson = False,
) -> None:
    """End grants or rules at once, in every running Sutler."""
    from sutler.broker.operations.revoke import revoke_rule

    async with opened(as_json) as run:
        rules = run.broker.guard.rules
        found = [rules.get(rule_id) for rule_id in dict.fromkeys(ids)]
        for rule in found:
            revoke_rule(run.broker, rule.id)
        run.answer({"revoked": [_summary(rule) for rule in found]}, _show_revoked)


def _source(broker: "Broker", context: Context, alias: str) -> tuple["SourceRecord", list[str]]:
    from sutler.broker.projects import follow
    from sutler.core.source import builtin_record

    if (groups := broker.builtins.groups(alias)) and not broker.catalog.find(alias, context):
        return builtin_record(alias), [tool.name for group in groups for tool in group.capabilities(context)]
    stored = broker.catalog.get(alias, context)
    return follow(stored.record, context.project, broker.runtime.home)[0], list(stored.capabilities)


def _summary(rule: "Rule") -> Json:
    from sutler.guard.prompts import extent, terms
    from sutler.secrets.private_values import without_arguments

    return {
        "id": rule.id,
        "kind": "rule" if rule.calls else "grant",
        "source": rule.alias or rule.origin,
        "origin": without_arguments(rule.origin) if rule.by == "brought" else rule.origin,
        "allows": terms(rule),
        "extent": extent(rule),
        "calls": list(rule.calls),
        "access": rule.access.shown(),
        "project": rule.project,
        "until": rule.until,
        "by": rule.by,
    }


def _show_rules(listed: Json) -> None:
    warn(*listed["problems"])
    if listed["tool_rules"]:
        table(("Source", "Tool rule", "From"), [list(rule.values()) for rule in listed["tool_rules"]])
        say("")
    rows = [[rule[key] for key in ("id", "kind", "source", "allows", "extent", "by")] for rule in listed["rules"]]
    table(("ID", "Kind", "Source", "Allows", "Holds", "From"), rows, empty="There are no grants or rules.")


def _show_revoked(done: Json) -> None:
    for rule in done["revoked"]:
        say("Revoked {id} for {source}: {allows}.".format_map(rule))
