"""`sutler trigger`: adds, lists and removes triggers, and shows their events."""

import contextlib
import os
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.options import json_option, moment_option, seconds_option
from sutler.cli.output import AsJson, note, reworded, say, table
from sutler.cli.running import Run, interruptible, opened, require_terminal
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.text import summary
from sutler.core.wording import pairs

if TYPE_CHECKING:
    from sutler.events.triggers import Trigger

Name = Annotated[str, typer.Argument(help="The trigger's name, or its id.")]


async def list_triggers(as_json: AsJson = False) -> None:
    """List the triggers of every project."""
    async with opened(as_json) as run:
        triggers = [
            run.app.events.shown(trigger, state)
            | {"id": trigger.id, "project": trigger.project, "tenant": trigger.tenant}
            for trigger, state in run.app.events.trigger_store.all()
        ]
        run.answer({"triggers": triggers, "problems": run.app.events.problems}, _show_triggers)


async def add(
    name: Annotated[str, typer.Argument(help="For a webhook, also its address: /hooks/NAME.")],
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help="A schedule, such as '0 9 * * mon-fri'.")] = None,
    timezone: Annotated[str | None, typer.Option(metavar="ZONE", help="Of --cron; by default UTC.")] = None,
    every: Annotated[str | None, typer.Option(metavar="SPAN", help="An interval, such as 15m.")] = None,
    files: Annotated[str | None, typer.Option(metavar="PATH", help="Changes to this folder or file.")] = None,
    pattern: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only such files.")] = None,
    webhook: Annotated[str | None, typer.Option(metavar="SCHEME", help="standard, github or gitea.")] = None,
    secret_from: Annotated[str | None, typer.Option(metavar="REF", help="env:NAME, file:PATH or cmd:….")] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="`sutler`, or a plugin's source.")] = None,
    options: Annotated[str | None, typer.Option(metavar="JSON", help="Further options of the source.")] = None,
    filter: Annotated[str | None, typer.Option(metavar="JMESPATH", help="Only events for which it holds.")] = None,
    cooldown: Annotated[str | None, typer.Option(metavar="SPAN", help="Drop events this soon after one.")] = None,
    max_count: Annotated[int | None, typer.Option(help="End after this many events.")] = None,
    max_chain: Annotated[int | None, typer.Option(help="Pause after this many actions that may feed it.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="When it ends: 2h, 7d or a date.")] = None,
    invoke: Annotated[str | None, typer.Option(metavar="CAPABILITY", help="Call this for each event.")] = None,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="Its fixed arguments.")] = None,
    from_event: Annotated[list[str] | None, typer.Option(metavar="NAME=JMESPATH", help="An argument.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a trigger for this project."""
    kinds = {"schedule": cron or every, "files": files, "webhook": webhook} | ({source: source} if source else {})
    if len(chosen := [kind for kind, given in kinds.items() if given]) != 1:
        raise typer.BadParameter("choose one of --cron, --every, --files, --webhook and --source")
    if any("=" not in pair for pair in from_event or ()):
        raise typer.BadParameter("give NAME=JMESPATH, such as ref=payload.ref", param_hint="--from-event")
    named = {"cron": cron, "timezone": timezone, "every": seconds_option(every, "--every"), "patterns": pattern}
    named |= {"path": files and os.path.abspath(os.path.expanduser(files)), "scheme": webhook}
    given = {
        "name": name,
        "source": chosen[0],
        "options": _given(named) | (_object(options, "--options") or {}),
        "filter": filter,
        "cooldown": seconds_option(cooldown, "--cooldown"),
        "max_count": max_count,
        "max_chain": max_chain,
        "invoke": invoke,
        "arguments": _object(arguments, "--arguments"),
        "from_event": dict(pair.split("=", 1) for pair in from_event or ()),
    }
    end = moment_option(until, "--until")
    require_terminal("trigger add")
    async with opened(as_json) as run:
        run.answer(await _add(run, _given(given), end, secret_from), _show_added)


async def remove(name: Name, as_json: AsJson = False) -> None:
    """End a trigger. Actions that have not begun are cancelled. One of your own needs a terminal."""
    async with opened(as_json) as run:
        trigger = _find(run, name)
        if trigger.by == "owner":
            require_terminal("trigger remove", "deletes the owner's own trigger for good")
        run.app.events.remove(trigger)
        run.answer({"name": name}, lambda _: say(f"Removed {name}."))


async def events(
    name: Annotated[str | None, typer.Argument(help="Only this trigger's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=20_000)] = 20,
    as_json: AsJson = False,
) -> None:
    """Show the latest events of this project, with what became of their actions."""
    from sutler.events.triggers import scope_of

    async with opened(as_json) as run:
        trigger = _find(run, name) if name else None
        scope = trigger.scope if trigger else scope_of(run.context)
        run.answer({"events": run.app.events.inbox.latest(scope, trigger.name if trigger else "", limit)}, _show_events)


async def pause(name: Name, as_json: AsJson = False) -> None:
    """Hold a trigger's actions back. Its events are still stored."""
    async with opened(as_json) as run:
        run.app.events.trigger_store.set(_find(run, name), paused=1)
        run.answer({"name": name}, lambda _: say(f"Paused {name}."))


async def resume(name: Name, as_json: AsJson = False) -> None:
    """Let a paused trigger act again, beginning with the actions that it held back."""
    require_terminal("trigger resume")
    async with opened(as_json) as run:
        run.app.events.actions.resume(_find(run, name))
        run.answer({"name": name}, lambda _: say(f"Resumed {name}."))


async def retry(
    name: Name, number: Annotated[int, typer.Argument(min=1, max=1 << 53, help="The event's.")], as_json: AsJson = False
) -> None:
    """Run an event's action again, after it failed, was interrupted, or was not approved in time."""
    require_terminal("trigger retry")
    async with opened(as_json) as run:
        run.app.events.actions.retry(_find(run, name), number)
        queued = {"name": name, "number": number}
        run.answer(queued, lambda _: say(f"The action of event {number} is queued for a running Sutler."))


async def _add(run: Run, given: Json, until: float | None, reference: str | None) -> Json:
    from sutler.events.triggers import Spec, bad_trigger, parse

    if "secret" in given["options"]:
        raise bad_trigger("A secret does not belong in --options: use --secret-from, or type it when asked.")
    spec = parse(given, Spec)
    if not spec.name:
        raise bad_trigger("It needs a name.")
    trigger = run.app.events.draft(spec, run.context, by_owner=True)
    trigger = run.app.events.add(trigger, until, _secret(run, trigger, reference))
    await run.app.events.started(trigger)
    state = run.app.events.trigger_store.state_of(trigger)
    hook = {"path": f"/hooks/{trigger.name}", "listener": run.runtime.settings.webhook_listener}
    return (run.app.events.shown(trigger, state) if state else {}) | (hook if trigger.is_hook else {})


def _secret(run: Run, trigger: "Trigger", reference: str | None) -> str:
    from getpass import getpass

    from sutler.events.adapters.webhook import key_of
    from sutler.secrets.vaults import REFERENCES

    if reference is not None and not reference.startswith(REFERENCES):
        message = "--secret-from takes a reference, such as env:NAME or file:PATH, never the secret itself."
        raise SutlerError(Code.BAD_SECRET, message, "Leave it out to type the secret.")
    secret = reference or ""
    if trigger.is_hook:
        if not secret:
            with interruptible(), contextlib.suppress(EOFError):
                secret = getpass("The webhook's secret, as the sender has it (hidden): ").strip()
        key_of(trigger.spec.options["scheme"], run.runtime.secrets.resolve(secret))
    return secret


def _find(run: Run, name: str) -> "Trigger":
    """This project's, else the only one of that name."""
    triggers = [trigger for trigger, _ in run.app.events.trigger_store.all()]
    named = [trigger for trigger in triggers if name in (trigger.name, trigger.id)]
    named = [trigger for trigger in named if trigger.is_for(run.context)] or named
    if not named:
        raise not_found("trigger", name, [trigger.name for trigger in triggers], "`sutler trigger list` shows them.")
    if len(named) > 1:
        ids = ", ".join(f"{trigger.id} ({trigger.tenant or trigger.project or 'no project'})" for trigger in named)
        raise SutlerError(Code.AMBIGUOUS, f"Several triggers are named {name}.", f"Give the id of one: {ids}.")
    return named[0]


def _object(text: str | None, option: str) -> Json | None:
    return None if text is None or text.strip() == "null" else json_option(text, option)


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _show_added(trigger: Json) -> None:
    say(f"Added {trigger['name']}: {trigger['state']}.")
    if problem := trigger.get("problem"):
        note(reworded(problem))
    if listener := trigger.get("listener"):
        address = listener if ":" in listener else f"127.0.0.1:{listener}"
        say(f"Have the sender POST JSON to http://{address}{trigger['path']}")
    elif "path" in trigger:
        say(f"It takes JSON at {trigger['path']} of `sutler serve --http`, or of `webhook_listener` once that is set.")
    if trigger["state"] == "not running":
        say("Triggers fire only while a Sutler serves: under a host, or as `sutler serve --http`.")


def _show_triggers(listed: Json) -> None:
    rows = [
        (
            *(
                one["name"],
                f"{one['source']} {', '.join(pairs(one['options']))}",
                one.get("invoke"),
                one["state"],
                one["count"],
            ),
            *(one.get("open_actions"), one["tenant"] or one["by"], one["project"]),
        )
        for one in listed["triggers"]
    ]
    empty = "There are no triggers. `sutler trigger add --help` shows how to make one."
    table(("Name", "On", "Invokes", "State", "Events", "Queued", "By", "Project"), rows, empty=empty)
    own = [f"{one['name']}: {one['problem']}" for one in listed["triggers"] if "problem" in one]
    for problem in (*own, *listed["problems"]):
        note(reworded(problem))


def _show_events(listed: Json) -> None:
    rows = [
        (
            *(one["number"], one["timestamp"], one["trigger"], one["type"], one.get("action", {}).get("status")),
            summary(", ".join(pairs(one["payload"])), 120),
        )
        for one in listed["events"]
    ]
    table(("Number", "Time", "Trigger", "Type", "Action", "Payload"), rows, empty="There are no events.")
