"""`sutler list`, `describe` and `invoke`: looking at capabilities and calling them."""

import shutil
import sys
from typing import Annotated

import typer

from sutler.cli.commands.sources import show_capabilities, show_warnings
from sutler.cli.options import json_option
from sutler.cli.output import AsJson, cell_text, say, show_json, table
from sutler.cli.results import show_result
from sutler.cli.running import FAILED, interruptible, opened
from sutler.core.data import Json

COLUMNS = {key: key.capitalize() for key in ("alias", "origin", "version", "total", "health", "trust", "sandbox")}
COLUMNS |= {"total": "Tools", "mounted": "Mounted"}
WIDE, MIN_ORIGIN = 120, 16  # characters


async def list_(
    alias: Annotated[str | None, typer.Argument(help="Show this source's capabilities.")] = None,
    cursor: Annotated[str | None, typer.Option(help="With --json: the previous `next_cursor`.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the sources, or one source's capabilities."""
    from sutler.broker.operations.list import list_sources

    key = "capabilities" if alias else "sources"
    async with opened(as_json) as run:
        listed = list_sources(run.broker, run.context, alias, cursor)
        while "next_cursor" in listed and not as_json:
            page = list_sources(run.broker, run.context, alias, listed["next_cursor"])
            listed = page | {key: listed[key] + page[key]}
        run.answer(listed, _show_source if alias else _show_sources)


async def invoke(
    name: Annotated[str, typer.Argument(help="The capability, as alias.name.")],
    arguments: Annotated[str, typer.Argument(metavar="JSON", help="Its arguments; `-` reads standard input.")] = "{}",
    select: Annotated[str | None, typer.Option(help="A JMESPath expression that trims a JSON result.")] = None,
    as_json: AsJson = False,
) -> None:
    """Call a capability."""
    if arguments == "-":
        with interruptible():
            arguments = sys.stdin.read()
    given = json_option(arguments, "JSON")
    async with opened(as_json) as run:
        result = await run.broker.invoker.call(name, given, run.context, select)
    (show_json if as_json else show_result)(result)
    if result.get("isError"):
        raise typer.Exit(FAILED)


def _show_sources(listed: Json) -> None:
    connected = [source for source in listed["sources"] if source.get("kind") != "builtin"]
    empty = 'No source is connected. Try `sutler search "convert a PDF to Markdown"`.'
    table(*_source_table(connected), empty=empty)
    groups = [source for source in listed["sources"] if source.get("kind") == "builtin"]
    for health, label in (("ok", "Built in"), ("unavailable", "Built in, not set up")):
        if aliases := [group["alias"] for group in groups if group["health"] == health]:
            say(f"{label}: {', '.join(aliases)}")
    for source in connected:
        show_warnings(source | {"warnings": [f"{source['alias']}: {text}" for text in _troubles(source)]})


def _source_table(sources: list[Json]) -> tuple[list[str], list[list[object]]]:
    """At a terminal a source takes one line, so a narrow one gets fewer columns. `sutler describe` has the rest."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    keys = [key for key in COLUMNS if not (width and width < WIDE and key in ("version", "trust"))]
    rows: list[Json] = [
        {key: source.get(key) for key in keys} | {"health": _health_label(source)} for source in sources
    ]
    if width and rows:
        widths = (max(len(cell_text(row[key])) for row in [*rows, COLUMNS]) + 2 for key in keys if key != "origin")
        room = max(width - sum(widths), MIN_ORIGIN)
        rows = [row | {"origin": _without_middle(str(row["origin"]), room)} for row in rows]
    return [COLUMNS[key] for key in keys], [list(row.values()) for row in rows]


def _without_middle(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 3]}…{text[room // 3 + 1 - room :]}"


def _show_source(listed: Json) -> None:
    show_capabilities(listed["capabilities"])
    if "also" in listed:
        say(f"Also: {', '.join(listed['also'])}")
    show_warnings(listed | {"warnings": _troubles(listed)})


def _health_label(source: Json) -> str:
    from sutler.broker.health import Health

    return Health(source["alias"], source["condition"]).label if "condition" in source else str(source["health"])


def _troubles(source: Json) -> list[str]:
    from sutler.broker.health import Health

    broken = [f"{source['trouble']} {Health(source['alias'], source['condition']).next}"] if "trouble" in source else []
    return [*broken, *(source[key] for key in ("error", "needs") if key in source), *source.get("warnings", ())]
