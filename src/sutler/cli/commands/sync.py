"""`sutler sync`: in the foreground, what a serving Sutler does in the background."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import AsJson, note, say
from sutler.cli.running import answer
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError

if TYPE_CHECKING:
    from sutler.app import App


def register(cli: typer.Typer) -> None:
    cli.command()(sync)


def sync(
    file: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Load JSON Lines, plain or gzipped, instead.")
    ] = None,
    embed: Annotated[bool, typer.Option(help="Also fetch the model, and embed what is new.")] = True,
    as_json: AsJson = False,
) -> None:
    """Bring the copy of the registry and the search index up to date."""

    async def work(app: "App", context: Context) -> Json:
        from sutler.broker.finder import installed

        discovery, watched = app.broker.discovery, installed(app.broker)
        embedder = discovery.embedder

        async def index() -> None:
            if embed and not embedder.model.off:
                with _bar("Embedding", context) as report:
                    await embedder.run("foreground", report)

        try:
            with _bar("Reading records", context) as report:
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
        return {"status": "ok", **counts, "index": state, "problems": tally.problems, "warnings": warnings}

    answer(work, as_json, _show)


def _show(done: Json) -> None:
    for problem in (*done["problems"], *done["warnings"]):
        note(f"Warning: {problem.rstrip('.')}.")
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
