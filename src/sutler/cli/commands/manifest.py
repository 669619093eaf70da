"""`sutler export` and `sutler up`: sharing a project's set-up."""

from typing import Annotated

import typer

from sutler.cli.commands.secrets import ask_for_secret
from sutler.cli.output import AsJson, note, reworded, say, show_json, warn
from sutler.cli.running import FAILED, NEEDS_OWNER, Run, opened
from sutler.core.data import Json
from sutler.core.errors import Code, Missing, SutlerError
from sutler.core.text import counted, visible


async def export(
    names: Annotated[
        list[str] | None, typer.Argument(help="Further sources or written.NAME, besides those used in this project.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite entries that were changed in the files.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write this project's sources and written tools to sutler.toml, and their pins to sutler.lock."""
    from sutler.manifest.export import export

    async with opened(as_json) as run:
        run.answer(await export(run.broker, run.context, names or (), force=force), _show_exported)


async def up(
    check: Annotated[bool, typer.Option("--check", help="Change nothing, and exit 1 if anything differs.")] = False,
    take_over: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let it change this, or use its secrets, although another project has it."),
    ] = None,
    unlock: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Set this up without its pins.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set up what this project's sutler.toml asks for, as sutler.lock pins it. It asks you once."""
    from sutler.manifest import status
    from sutler.manifest.up import up

    if check and (take_over or unlock):
        raise typer.BadParameter("--check changes nothing, so it takes no other option")
    async with opened(as_json) as run:
        if check:
            answer = status.check(run.broker, run.context)
        else:
            answer = await up(run.broker, run.context, take_over or (), unlock or ())
            if run.context.confirm and await _took_secrets(run, answer["items"]):
                first = {item["name"]: item for item in answer["items"] if item["state"] == "added"}
                left = [name for name in unlock or () if name not in first]
                answer = await up(run.broker, run.context, take_over or (), left)
                answer["items"] = [first.get(item["name"], item) for item in answer["items"]]
        answer = run.runtime.secrets.redact(answer)
    (show_json if as_json else _show_set_up)(answer)
    raise typer.Exit({"ok": 0, "error": FAILED}.get(answer["status"], NEEDS_OWNER))


async def _took_secrets(run: Run, items: list[Json]) -> bool:
    """Asks for each secret that a source waits for, and says whether any was given."""
    taken = False
    for item in items:
        if not (record := run.broker.guard.waiting_add(item["name"])):
            continue
        for name in (need.name for need in _secrets_of(item) if need.kind != "login"):
            try:
                say(f"\n{record.alias} needs {name}. Press Enter to leave that for later.")
                await ask_for_secret(run, record, name)
                taken = True
            except SutlerError as error:
                if error.code != Code.CANCELLED:
                    raise
    return taken


def _secrets_of(item: Json) -> list[Missing]:
    """None while it lacks a setting too, since a secret is bound to the settings."""
    needs = [Missing(**need) for need in item.get("missing", ())]
    return needs if all(need.secret for need in needs) else []


def _show_set_up(answer: Json) -> None:
    from sutler.guard.waiting import command_for

    for item in answer["items"]:
        if commands := [f"`{command_for(item['name'], need)}`" for need in _secrets_of(item)]:
            item["next"] = f"Run {' and '.join(commands)} in a terminal, and then `sutler up` again."
    _show_items(answer["items"])
    if answer["status"] != "ok":
        note(reworded(answer["message"] + f" {answer['next']}" * (answer["code"] == Code.DRIFT)))
    elif "note" in answer:
        note(reworded(answer["note"]))


def _show_exported(answer: Json) -> None:
    _show_items(answer["items"])
    if others := answer["others"]:
        say(f"Not exported unless you name them: {', '.join(others)}.")
    if answer["status"] != "ok":
        note(reworded(f"{answer['message']} {answer['next']}"))
    elif any(item["state"] in ("added", "updated", "removed") for item in answer["items"]):
        tools = any(item["name"].startswith("written.") for item in answer["items"])
        say(f"Commit sutler.toml and sutler.lock{', with the folders of the written tools' * tools}.")


def _show_items(items: list[Json]) -> None:
    """One line each, whatever a manifest or a server has put in a message."""
    width = max((len(item["name"]) for item in items), default=0)
    for item in items:
        total = counted(item["total"], "capability", "capabilities") if "total" in item else ""
        told = ", ".join(filter(None, [item.get("version"), total])) or reworded(item.get("message", ""))
        say(visible(f"{item['name']:<{width}}  {item['state'].replace('_', ' '):<14}  {told}".rstrip(), keep=""))
        held = f"`sutler approve {item['name']}` shows the tools that are held back." if item.get("held") else ""
        printed = str(item.get("stderr") or "").splitlines()[-5:]
        steps = (reworded(item.get(key) or "") for key in ("next", "note"))
        for line in filter(None, [*(f"| {line}" for line in printed), *steps, held]):
            say(" " * (width + 2) + visible(line, keep=""))
        warn(*item.get("warnings", ()))
