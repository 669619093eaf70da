"""`sutler update` and `sutler clean`: keeping packages current, and the state folder small."""

from typing import Annotated

import typer

from sutler.cli.commands.sources import show_warnings
from sutler.cli.output import AsJson, note, reworded, say, says_yes, show_error, show_json, size, table
from sutler.cli.running import FAILED, Run, interruptible, on_terminal, opened
from sutler.core.data import Json
from sutler.core.errors import SutlerError


async def update(
    alias: Annotated[str | None, typer.Argument(help="The source. With none, it lists what is outdated.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Update all that is outdated, without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Move a source to its newest version. The old one stays if the new one fails."""
    from sutler.broker.operations.update import check_versions, update

    async with opened(as_json) as run:
        if alias:
            run.answer(await update(run.broker, run.context, alias), _show_updated)
            return
        found = await check_versions(run.broker, run.context)
        due = [one for one in found if one.get("outdated") and not one["locked"]]
        if not as_json:
            _show_versions(found)
        if due and (yes or (not as_json and _agrees(len(due)))):
            for one in due:
                one |= await _update(run, one["alias"], as_json)
    failed = any(one["status"] != "ok" for one in found)
    if as_json:
        show_json({"status": "error" if failed else "ok", "sources": found})
    raise typer.Exit(FAILED if failed else 0)


async def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much it would free.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free the space of download caches and unused packages. It never deletes a source's data."""
    from sutler.broker.operations.disk_usage import clean

    def present(done: Json) -> None:
        freed = "Would free" if dry_run else "Freed"
        say(f"{freed} {size(done['freed'])}. `sutler doctor` shows what holds the other {size(done['left'])}.")
        show_warnings(done)

    async with opened(as_json) as run:
        run.answer(await clean(run.broker, dry_run=dry_run), present)


def _show_versions(found: list[Json]) -> None:
    outdated = [one for one in found if one.get("outdated")]
    if outdated:
        table(("Source", "Installed", "Newest"), [(one["alias"], one["version"], one["newest"]) for one in outdated])
    if locked := [one["alias"] for one in outdated if one["locked"]]:
        say(f"A sutler.lock pins {', '.join(locked)}, so only `sutler update ALIAS` moves them.")
    if current := [one["alias"] for one in found if one["status"] == "ok" and not one["outdated"]]:
        say(f"Up to date: {', '.join(current)}.")
    for one in (one for one in found if one["status"] != "ok"):
        note(reworded(f"{one['alias']} could not be checked. {one['message']} {one['next']}"))
    if not found:
        say("No package is installed.")


def _agrees(count: int) -> bool:
    if not on_terminal():
        say("Nothing was changed. `sutler update --yes` updates them all, and `sutler update ALIAS` one.")
        return False
    with interruptible():
        return says_yes(f"Update {'it' if count == 1 else f'these {count}'}? [y/N] ")


async def _update(run: Run, alias: str, as_json: bool) -> Json:
    from sutler.broker.operations.update import update

    try:
        updated = await update(run.broker, run.context, alias)
    except SutlerError as error:
        if not as_json:
            show_error(error)
        return error.answer()
    if not as_json:
        _show_updated(updated)
    return updated | {"outdated": False}


def _show_updated(updated: Json) -> None:
    from sutler.broker.changes import sentences

    alias, now = updated["alias"], updated["version"]
    say(f"Updated {alias}." if updated["updated"] else f"{alias} is up to date{now and f' at {now}'}.")
    for sentence in sentences(updated["changes"]):
        say(f"  {sentence}")
    for repair in updated.get("repairs", ()) if updated["updated"] else ():
        say(f"Repair: {repair}")
    show_warnings(updated)
