"""`sutler trash`: lists, restores and deletes what was removed or replaced."""

import os
from collections import Counter
from typing import Annotated

import typer

from sutler.cli.output import AsJson, reworded, say, table
from sutler.cli.running import interruptible, on_terminal, opened
from sutler.cli.steps import Yes, agree
from sutler.core.data import Json


async def list_items(
    as_json: AsJson = False,
    name: Annotated[str | None, typer.Argument(help="List every version of this file, or item of this name.")] = None,
) -> None:
    """List what is in the trash, the newest first. The versions of one file share a line."""
    from sutler.broker.operations.trash import list_trash

    async with opened(as_json) as run:
        listed = await list_trash(run.broker)
        if name is None:
            run.answer(listed, _show_items)
        else:
            named = [item for item in listed["trash"] if item["name"] in (name, os.path.realpath(name))]
            run.answer(listed | {"trash": named}, _show_versions)


async def restore(
    name: Annotated[str, typer.Argument(help="An alias or another name from `sutler trash`, or an item's id.")],
    alias: Annotated[str | None, typer.Option("--as", metavar="ALIAS", help="Restore it under another name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Bring something back with its data. A source asks again for any grant."""
    from sutler.broker.operations.trash import restore

    async with opened(as_json) as run:
        restored = await restore(run.broker, run.context, name, alias)
        run.answer(restored, lambda done: say(f"Restored {done['alias']}. {reworded(done.get('note', ''))}".strip()))


async def empty(yes: Yes = False) -> None:
    """Delete all that is in the trash, for good. It needs a terminal."""
    from sutler.broker.operations.trash import empty, list_trash

    async with opened() as run:
        listed, items = await list_trash(run.broker), run.runtime.trash.items()
        if on_terminal():
            _show_items(run.runtime.secrets.redact(listed))
            if not items:
                return
            with interruptible():
                agree(yes)
        say(f"Items deleted: {(await empty(run.broker, run.context, items))['deleted']}.")


def _show_items(listed: Json) -> None:
    versions = Counter(item["name"] for item in listed["trash"] if item["kind"] == "file")
    has_older, rows = max(versions.values(), default=0) > 1, []
    for item in listed["trash"]:
        if count := versions.pop(item["name"], 0) if item["kind"] == "file" else 1:
            about = item["about"] + (f" (and {count - 1:,} older)" if count > 1 else "")
            rows.append(
                (item["name"], item["kind"], about, ", ".join(item["secrets"]), item["expires"][:10], item["id"])
            )
    table(("Name", "Kind", "What", "Secrets", "Kept until", "Id"), rows, empty="The trash is empty.")
    if has_older:
        say("`sutler trash list FILE` lists a file's older versions, and `sutler trash restore ID` brings one back.")


def _show_versions(listed: Json) -> None:
    rows = [(item["id"], item["removed"], item["about"], item["expires"][:10]) for item in listed["trash"]]
    table(("Id", "Removed", "What", "Kept until"), rows, empty="Nothing in the trash has that name.")
