"""`sutler edit`: changes one source in place."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import to_builtins
from msgspec.structs import replace

from sutler.cli.commands.sources import Alias, show_warnings
from sutler.cli.options import hosts_option, json_option, pairs_option
from sutler.cli.output import AsJson, explained, say, says_yes, show_error
from sutler.cli.running import Run, opened, require_terminal
from sutler.cli.steps import DryRun, Yes, agree
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.text import counted

if TYPE_CHECKING:
    from sutler.broker.editing.change import Difference

Texts = list[str] | None


async def edit(
    alias: Alias,
    args: Annotated[
        Texts, typer.Argument(help="Plain arguments for the server in place of its own, after `--`.")
    ] = None,
    set_: Annotated[Texts, typer.Option("--set", metavar="NAME=VALUE", help="Add or change a setting.")] = None,
    unset: Annotated[Texts, typer.Option(metavar="NAME", help="Remove a setting.")] = None,
    settings: Annotated[
        str | None, typer.Option(metavar="JSON", help="Change these settings; null removes one.")
    ] = None,
    read: Annotated[
        Texts, typer.Option(metavar="FOLDER", help="Let it read a folder and not write it; or `none`.")
    ] = None,
    write: Annotated[Texts, typer.Option(metavar="FOLDER", help="Let it write a folder; or `none`.")] = None,
    network: Annotated[
        Texts, typer.Option(metavar="HOST", help="Let it reach a host or host:port; or `all`, `none`.")
    ] = None,
    revoke: Annotated[Texts, typer.Option(metavar="GRANT", help="Take away one folder or host.")] = None,
    access: Annotated[str | None, typer.Option(metavar="JSON", help="All access, in place of what it has.")] = None,
    version: Annotated[str, typer.Option(help="A version of its package, or `latest`.", show_default=False)] = "",
    sandbox: Annotated[
        bool | None, typer.Option(help="Move an imported server into the sandbox, or back out.", show_default=False)
    ] = None,
    data: Annotated[Texts, typer.Option(metavar="PATH", help="With --sandbox: more of its data to take along.")] = None,
    off: Annotated[
        Texts, typer.Option(metavar="TOOL", help="Switch off a tool, or a pattern such as 'delete_*'.")
    ] = None,
    ask: Annotated[Texts, typer.Option(metavar="TOOL", help="Make a tool ask at each call.")] = None,
    on: Annotated[Texts, typer.Option(metavar="TOOL", help="Undo --off or --ask, or a host's rule.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Change a source's access, settings, version or tools. It keeps its secrets, its data and all the rest."""
    from sutler.broker.editing.change import AccessChange, Change
    from sutler.broker.operations.edit import apply_edit, draft_edit

    if not dry_run:
        require_terminal("edit")
    if as_json and not (yes or dry_run):
        raise typer.BadParameter("--json goes with --dry-run or --yes.")
    values = json_option(settings or "{}", "--settings") | pairs_option(set_, "--set") | dict.fromkeys(unset or ())
    reach = AccessChange(
        whole=json_option(access, "--access") if access else None,
        read=tuple(read or ()),
        write=tuple(write or ()),
        network=hosts_option(network),
        revoke=hosts_option(revoke),
    )
    change = Change(
        settings=values | ({"args": args} if args else {}),
        access=reach,
        version=version,
        sandbox=sandbox,
        data=tuple(data or ()),
        off=tuple(off or ()),
        ask=tuple(ask or ()),
        on=tuple(on or ()),
    )
    if change == Change():
        raise typer.BadParameter("Say what to change: `sutler edit --help` lists the options.")
    async with opened(as_json) as run:
        draft = await draft_edit(run.broker, run.context, alias, change)
        shown = {"difference": to_builtins(draft.difference)}
        if not as_json:
            show_difference(draft.difference)
        if dry_run or not draft.difference.lines:
            run.answer(shown, lambda _: say("Nothing was changed."))
            return
        agree(yes)
        context = replace(run.context, confirm=run.context.confirm or _unanswered)
        run.answer(await apply_edit(run.broker, context, draft) | shown, show_edited)


async def offer_sandbox(run: Run, aliases: Sequence[str], *, wanted: bool | None, yes: bool) -> bool:
    """Moves these imported servers into the sandbox, after one question. False if one that was to move did not.

    Unless that is `wanted`, it asks only where there is a package, since less is known of what other commands need.
    """
    from sutler.broker.editing.change import Change
    from sutler.broker.operations.edit import apply_edit, draft_edit

    records = [run.broker.catalog.get(alias, run.context).record for alias in aliases]
    aliases = [record.alias for record in records if record.runs_code and record.as_in_host]
    if wanted and not aliases:
        say("No imported server runs outside the sandbox.")
    if wanted is False or not aliases:
        return True
    drafts, refusals = [], []
    for alias in aliases if wanted or not yes else ():
        try:
            drafts.append(await draft_edit(run.broker, run.context, alias, Change(sandbox=True)))
        except SutlerError as error:
            refusals.append(run.runtime.secrets.redact(f"{alias} stays outside the sandbox. {explained(error)}"))
    if not (wanted or any(draft.new.kind == "package" for draft in drafts)):
        say("`sutler import --sandbox` moves them into the sandbox, and `sutler edit ALIAS --sandbox` moves one.")
        return True
    say("\nIn the sandbox, each would have only this. `sutler edit ALIAS --no-sandbox` undoes it.")
    for draft in drafts:
        show_difference(draft.difference)
    for refusal in refusals:
        say(refusal)
    if not drafts or not (yes or says_yes("Move them into the sandbox? [y/N] ")):
        return not wanted
    moved = not (wanted and refusals)
    for draft in drafts:
        try:
            show_edited(await apply_edit(run.broker, run.context, draft))
        except SutlerError as error:
            error.message, error.next, error.details = run.runtime.secrets.redact(
                [error.message, error.next, error.details]
            )
            show_error(error)
            moved = False
    return moved


def show_difference(difference: "Difference") -> None:
    say(f"{difference.alias}:" if difference.lines else f"{difference.alias} is like that already.")
    for line in difference.lines:
        say(f"  {line.sign} {line.aspect:<8} {line.text}")
    kept = [f"It keeps {', '.join(difference.secrets)}."] if difference.secrets else []
    for sentence in (*kept, *difference.reasons, *difference.notes) if difference.lines else ():
        say(f"  {sentence}")


def show_edited(edited: Json) -> None:
    name = f"{edited['alias']} {edited['version']}".strip()
    say(f"Changed {name}: {counted(edited['total'], 'capability', 'capabilities')}, sandbox: {edited['sandbox']}.")
    show_warnings(edited)


async def _unanswered(_: str) -> None:
    """With --json the owner is at the terminal, but no question is put there."""
