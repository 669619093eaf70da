"""`sutler list`, `describe` and `invoke`: looking at capabilities and calling them."""

import sys
from typing import Annotated

import typer

from sutler.cli.commands.sources import show_capabilities, show_warnings
from sutler.cli.options import json_option
from sutler.cli.output import AsJson, say, show_json, table
from sutler.cli.results import show_result
from sutler.cli.running import FAILED, interruptible, opened
from sutler.core.data import Json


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
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="Its arguments; `-` reads standard input.")] = "{}",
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
    columns = ("alias", "origin", "version", "total", "health", "trust", "sandbox", "mounted")
    rows = [[_health_label(source) if key == "health" else source.get(key) for key in columns] for source in connected]
    empty = 'No source is connected. Try `sutler search "convert a PDF to Markdown"`.'
    table([column.capitalize() for column in columns], rows, empty=empty)
    groups = [source for source in listed["sources"] if source.get("kind") == "builtin"]
    for health, label in (("ok", "Built in"), ("unavailable", "Built in, not set up")):
        if aliases := [group["alias"] for group in groups if group["health"] == health]:
            say(f"{label}: {', '.join(aliases)}")
    for source in connected:
        show_warnings(source | {"warnings": [f"{source['alias']}: {text}" for text in _troubles(source)]})


def _show_source(listed: Json) -> None:
    show_capabilities(listed["capabilities"])
    if "also" in listed:
        say(f"Also: {', '.join(listed['also'])}")
    show_warnings(listed | {"warnings": _troubles(listed)})


def _health_label(source: Json) -> str:
    from sutler.broker.health import Health

    return Health(source["alias"], source["condition"]).label if "condition" in source else str(source["health"])


def _troubles(source: Json) -> list[str]:
    return [*(source[key] for key in ("trouble", "error", "needs") if key in source), *source.get("warnings", ())]
