"""The command line, put together from the modules in commands/."""

import pkgutil
from importlib import import_module
from typing import Annotated

import typer

from sutler import __version__
from sutler.cli import commands

HELP = """One MCP server through which an agent finds, connects or writes the tools it lacks.

Start with `sutler install`. Exit codes: 0 done, 1 failed, 2 bad usage, 3 needs the owner."""


def build(verb: str | None = None) -> typer.Typer:
    """With only `verb`, if there is one of that name: typer takes long to prepare every verb's options."""
    cli = typer.Typer(help=HELP, rich_markup_mode=None, pretty_exceptions_enable=False)
    cli.callback()(_options)
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(cli)
    alone = [one for one in cli.registered_commands if (one.name or getattr(one.callback, "__name__", "")) == verb]
    groups = [one for one in cli.registered_groups if one.name == verb]
    if verb and (alone or groups):
        cli.registered_commands, cli.registered_groups = alone, groups
    return cli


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
