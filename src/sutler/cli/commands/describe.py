"""`sutler describe`: a capability, a source, a library or a registry entry, laid out for reading."""

import shlex
from typing import Annotated

import typer

from sutler.broker import schema_text
from sutler.cli import plain
from sutler.cli.commands.sources import show_capabilities, show_warnings
from sutler.cli.output import AsJson, reworded, say
from sutler.cli.running import opened
from sutler.core.data import Json, mapping
from sutler.core.wording import pairs

HEADING = ("name", "alias", "title", "description")
# Shown in a way of their own, or of use only to a program.
APART = {
    "status",
    "input_schema",
    "output_schema",
    "capabilities",
    "call",
    "code",
    "text",
    "annotations",
    "next_cursor",
}
APART |= {"next", "note", "warnings", "held_total", "evidence", "examples", "response_schema", "parts", *HEADING}
APART |= {"part", "condition", "verified_at", "held"}
OUR_SENTENCES = ("needs", "login", "error", "lacks", "unusable")


async def describe(
    name: Annotated[str, typer.Argument(help="A capability, a source, a registry name or a skill.")],
    part: Annotated[str | None, typer.Option(help="A deeper piece of a large schema, such as body.items.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a capability takes, or what a registry entry would run and need. --json has the whole schema."""
    from sutler.broker.operations.describe import describe

    async with opened(as_json) as run:
        run.answer(await describe(run.broker, run.context, name, part), _show)


def _show(described: Json) -> None:
    for line in dict.fromkeys(filter(None, map(described.get, HEADING))):
        say(line)
    if "input_schema" in described:
        title = f"Its part {described['part']}" if "part" in described else "Arguments"
        _section(title, schema_text.arguments(mapping(described["input_schema"])) or [_without_fields(described)])
    _section(
        "Returns", schema_text.arguments(mapping(described.get("output_schema") or described.get("response_schema")))
    )
    _section("Examples", [_example(one) for one in described.get("examples") or ()])
    say("\n" + "\n".join(plain.fields(_facts(described))))
    if "alias" in described:
        say()
        show_capabilities(described["capabilities"])
        if "next_cursor" in described:
            say(f"`sutler list {described['alias']}` shows them all.")
    written = described["call"]["arguments"] if "call" in described else described
    if text := written.get("code") or described.get("text"):
        say(f"\n{text}")
    show_warnings(described if "alias" in described else described | {"held": ()})
    if step := _next_step(described):
        say(f"\n{step}")


def _without_fields(described: Json) -> str:
    schema = mapping(described["input_schema"])
    return (
        schema_text.type_of(schema, schema)
        if schema.get("type", "object") != "object" or "part" in described
        else "none"
    )


def _facts(described: Json) -> Json:
    facts = {key: value for key, value in described.items() if key not in APART}
    facts |= {key: reworded(facts[key]) for key in OUR_SENTENCES if isinstance(facts.get(key), str)}
    if "alias" not in described:
        facts |= {"calls": described.get("capabilities"), "held_back": described.get("held")}
    evidence = mapping(described.get("evidence"))
    return facts | {"last_check": ", ".join(str(evidence[key]) for key in ("verdict", "time") if key in evidence)}


def _example(example: object) -> str:
    given = mapping(example)
    return ", ".join(pairs(mapping(given.get("arguments", given)))) or "no arguments"


def _next_step(described: Json) -> str:
    if "routes" in described:
        return f"To add it: sutler add {shlex.quote(described['name'])}"
    if isinstance(described.get("held"), str):
        return f"To read its definition: sutler approve {described['name'].partition('.')[0]}"
    if "parts" in described:
        return "For more, add `--part response`, `--part description`, or --part with a nested argument's name."
    return reworded(described.get("next", ""))


def _section(title: str, lines: list[str]) -> None:
    if lines:
        say("\n".join([f"\n{title}:", *(f"  {line}" for line in lines)]))
