"""The command line, put together from the modules in commands/."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sutler import __version__
from sutler.cli.commands import (
    approvals,
    approve,
    calls,
    console,
    demo,
    describe,
    doctor,
    edit,
    importing,
    install,
    log,
    login,
    manifest,
    recipes,
    rules,
    search,
    secrets,
    serve,
    skills,
    sources,
    status,
    tokens,
    trash,
    triggers,
    upkeep,
    write,
)
from sutler.cli.help import Commands, Subcommands, Verb
from sutler.cli.output import AsJson
from sutler.cli.running import wait_for

Command = Callable[..., Any]

# A command's name is the first word of its function's: `list_rules` is `list`.
COMMANDS: tuple[Command, ...] = (
    *(approvals.approvals, approve.approve, approvals.deny, calls.list_, describe.describe, calls.invoke),
    *(console.console, demo.demo, doctor.doctor, importing.import_servers),
    *(install.install, install.uninstall, install.hint, log.log, login.login, serve.node),
    *(manifest.export, manifest.up, status.status),
    *(search.consider, search.search, serve.serve),
    *(sources.add, sources.verify, sources.remove, sources.mount, sources.unmount),
    *(edit.edit, search.sync, upkeep.update, upkeep.clean, write.write),
)
GROUPS: dict[str, tuple[str, tuple[Command, ...]]] = {
    "recipe": (
        "List, show and delete learned recipes. `learn = false` in config.toml turns them off.",
        (recipes.list_recipes, recipes.show, recipes.delete),
    ),
    "rule": ("List, add and revoke grants and rules.", (rules.list_rules, rules.add, rules.revoke)),
    "secret": (
        "Set, list and remove the secrets of sources.",
        (secrets.set_secret, secrets.list_secrets, secrets.remove),
    ),
    "skill": (
        "List, show, delete and turn off skills.",
        (skills.list_skills, skills.show, skills.delete, skills.off, skills.on),
    ),
    "token": (
        "Create, list, join and revoke tokens for `serve --http`.",
        (tokens.create, tokens.list_tokens, tokens.join, tokens.revoke),
    ),
    "trash": (
        "List, restore or delete what was removed in the last 30 days.",
        (trash.list_items, trash.restore, trash.empty),
    ),
    "trigger": (
        "React to schedules, file changes, webhooks and Sutler's events.",
        (
            triggers.list_triggers,
            triggers.add,
            triggers.remove,
            triggers.events,
            triggers.pause,
            triggers.resume,
            triggers.retry,
        ),
    ),
}
HELP = """One MCP server through which an agent finds, connects or writes the tools it lacks.

Start with `sutler install`. `sutler COMMAND --help` explains one command.
Exit codes: 0 done, 1 failed, 2 bad usage, 3 needs the owner."""


def build(command: str | None = None) -> typer.Typer:
    """With only `command`, if there is one of that name: typer takes long to prepare every command's options."""
    cli = typer.Typer(cls=Commands, help=HELP, rich_markup_mode=None, pretty_exceptions_enable=False)
    cli.callback()(_options)
    if command in ("--help", "--version"):
        return cli
    known = command in (*GROUPS, *map(_name, COMMANDS))
    for function in COMMANDS:
        if not known or _name(function) == command:
            _add(cli, function)
    for name, (help, functions) in GROUPS.items():
        if not known or name == command:
            cli.add_typer(_group(name, help, functions), name=name)
    return cli


def _group(name: str, help: str, functions: tuple[Command, ...]) -> typer.Typer:
    """A group that starts with `list` runs that when no subcommand is named."""

    def list_by_default(invocation: typer.Context, as_json: AsJson = False) -> None:
        if invocation.invoked_subcommand is None:
            wait_for(functions[0](as_json))

    group = typer.Typer(
        cls=Subcommands, help=help, rich_markup_mode=None, no_args_is_help=_name(functions[0]) != "list"
    )
    if _name(functions[0]) == "list":
        group.callback(invoke_without_command=True)(list_by_default)
    for function in functions:
        _add(group, function)
    return group


def _add(cli: typer.Typer, function: Command) -> None:
    @functools.wraps(function)
    def in_event_loop(**options: Any) -> None:
        wait_for(function(**options))

    cli.command(_name(function), cls=Verb)(in_event_loop if inspect.iscoroutinefunction(function) else function)


def _name(function: Command) -> str:
    return function.__name__.partition("_")[0]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"sutler {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
