"""`sutler search`, `consider` and `sync`: finding capabilities, and bringing the index up to date."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from sutler.cli.output import AsJson, note, reworded, say, table, warn
from sutler.cli.plain import add_command
from sutler.cli.running import opened
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError

Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="The most results to show.")]
VERDICTS = {
    "use": "use what is connected",
    "add": "add a server",
    "write": "save a ready tool",
    "none": "nothing to add",
    "unknown": "could not look everywhere",
}


async def search(
    query: Annotated[list[str], typer.Argument(help="What you need done, in English.")],
    limit: Limit = 5,
    where: Annotated[str, typer.Option(help="`connected`, `registry` or `all`.")] = "all",
    as_json: AsJson = False,
) -> None:
    """Search the connected capabilities and the registry."""
    from sutler.broker.operations.search import search

    if where not in ("all", "connected", "registry"):
        raise typer.BadParameter("it must be connected, registry or all", param_hint="--where")
    async with opened(as_json) as run:
        run.answer(await search(run.broker, run.context, " ".join(query), limit, where), _show_found)


async def consider(
    tasks: Annotated[list[str], typer.Argument(help="Each subtask, in quotes.")],
    limit: Limit = 5,
    as_json: AsJson = False,
) -> None:
    """Advise for each subtask: use what is connected, add a server, save a ready tool, or do it yourself."""
    from sutler.broker.operations.consider import consider

    unquoted = all(len(task.split()) < 2 for task in tasks)
    plan = " ".join(tasks) if unquoted or len(tasks) == 1 else tasks
    async with opened(as_json) as run:
        run.answer(await consider(run.broker, run.context, plan, limit), _show_advice)


async def sync(
    file: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Load JSON Lines, plain or gzipped, instead.")
    ] = None,
    embed: Annotated[bool, typer.Option(help="Also fetch the model, and embed what is new.")] = True,
    as_json: AsJson = False,
) -> None:
    """Bring the copy of the registry and the search index up to date."""
    from sutler.broker.finder import installed

    async with opened(as_json) as run:
        discovery, watched = run.broker.discovery, installed(run.broker.catalog)
        embedder = discovery.embedder

        async def index() -> None:
            if embed and not embedder.model.off:
                with _bar("Embedding", run.context) as report:
                    await embedder.run("foreground", report)

        if embed and not file and embedder.model.awaited:
            embedder.schedule()  # the registry can take hours, and the model does not wait for it
        try:
            with _bar("Reading records", run.context) as report:
                tally = await discovery.sync(file, watched, lambda done: report(done, 0))
        except SutlerError:
            if not file:  # what has been copied, and what is connected, can still be searched by meaning
                await index()
            raise
        await index()
        warnings = [embedder.failure] if embedder.failure else []
        warnings += [
            f"{name} {version} is installed here, and was deleted from the registry. That can mean malware."
            for name, version in watched
            if discovery.status_of(name, version) == "deleted"
        ]
        state = "keywords" if embedder.model.off or embedder.failure else "ready" if embed else "partial"
        counts = {"entries": discovery.mirror.size(), "records": tally.records, "skipped": tally.skipped}
        run.answer({**counts, "index": state, "problems": tally.problems, "warnings": warnings}, _show_synced)


def _show_synced(done: Json) -> None:
    warn(*(f"{problem.rstrip('.')}." for problem in (*done["problems"], *done["warnings"])))
    skipped = f" and skipped {done['skipped']}" if done["skipped"] else ""
    manner = " by keywords only" if done["index"] == "keywords" else ""
    say(f"Read {done['records']} records{skipped}. {done['entries']} entries can be searched{manner}.")


@contextlib.contextmanager
def _bar(label: str, context: Context) -> Iterator[Callable[[int, int], None]]:
    """A total of 0 is an unknown one. Without a terminal, progress comes as plain lines."""
    if not (context.progress and sys.stderr.isatty()):
        yield lambda done, total: context.report(done, total or None, label)
        return
    from rich import console, progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(label, *columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def _show_cards(cards: list[Json]) -> None:
    rows = [(card["name"], card.get("description"), _notes(card)) for card in cards]
    table(("Name", "Description", "Notes"), rows, empty="Nothing matched.")


def _notes(card: Json) -> str:
    needs = card.get("needs")
    notes = [
        card.get("near") and "a near match: check it first",
        card.get("connected") and "connected",
        card.get("skill") and "a saved skill",
        "connected_as" in card and f"connected as {card['connected_as']}",
        card.get("package") or card.get("remote"),
        card.get("version"),
        "maker" in card and f"by {card['maker']}",
        "data" in card and f"data {card['data']}",
        card.get("proven") or (card.get("verified") and "verified here"),
        "last_verdict" in card and "proven" not in card and f"{card['last_verdict']} here",
        card.get("status"),
        f"needs {' '.join(name for names in needs.values() for name in names)}" if isinstance(needs, dict) else needs,
        reworded(card.get("unusable") or card.get("lacks") or card.get("error") or ""),
    ]
    return ", ".join(str(text) for text in notes if text)


def _show_note(given: Json) -> None:
    """A command ends before its background work does."""
    if "note" in given:
        note(reworded(given["note"]))
    if given["index"] == "partial":
        note("`sutler sync` completes the index.")


def _show_found(found: Json) -> None:
    _show_cards(found["results"])
    _show_note(found)


def _command(call: Json) -> str:
    given = call["arguments"]
    if call["tool"] == "capability_write":
        return shlex.join(["sutler", "write", given["name"]])
    return add_command(given)


def _show_advice(given: Json) -> None:
    for number, advice in enumerate(given["advice"]):
        say("\n" * bool(number) + f"{advice['task']}: {VERDICTS[advice['verdict']]}.")
        if candidates := advice["candidates"]:
            _show_cards(candidates)
        if call := next((card["call"] for card in candidates if "call" in card), None):
            say(f"Next: {_command(call)}")
        if all(card.get("near") for card in candidates):
            say(reworded(advice["next"]))
        if alternative := advice.get("alternative"):
            say(f"Or: {_command(alternative['call'])}")
        if nearest := advice.get("nearest"):
            say(f"Also near: {', '.join(nearest)}")
    _show_note(given)
