"""Showing the owner what will change in the hosts' files, asking, and saying how it went."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import explained, note, say, says_yes
from sutler.cli.running import FAILED, NEEDS_OWNER, on_terminal
from sutler.core.errors import SutlerError

if TYPE_CHECKING:
    from sutler.hosts.install import Step
    from sutler.hosts.known import Host

HOST_NAMES = "claude-code, kimi-code, codex, gemini-cli, opencode, cursor, vscode, claude-desktop or windsurf"

Clients = Annotated[
    list[str] | None, typer.Option("--client", metavar="HOST", help=f"Only this host; repeatable. One of {HOST_NAMES}.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before making the changes.")]


def chosen_hosts(names: Sequence[str] | None) -> list["Host"]:
    from sutler.hosts.known import named_hosts

    try:
        return named_hosts(names or ())
    except SutlerError as error:
        raise typer.BadParameter(explained(error), param_hint="--client") from None


def show_plan(steps: Sequence["Step"]) -> None:
    host = ""
    for step in steps:
        if step.host != host:
            say(host := step.host)
        ending = {"unchanged": ": already set up", "manual": ": left untouched", "failed": ": left untouched"}
        say(f"  {short(step.file)}{ending.get(step.state, '')}")
        for line in step.lines:
            say(f"    {line}")
        _show_problem(step)


def show_outcome(plan: Sequence["Step"], steps: Sequence["Step"]) -> None:
    """Problems that the plan has shown are only named again."""
    for step in steps:
        if step.state == "change":
            say(f"Changed {short(step.file)}" + (f" (backup: {Path(step.backup).name})" if step.backup else ""))
        elif step.problem:
            say(f"Not done for {step.host}: {short(step.file)}")
            if step not in plan:
                _show_problem(step)


def agree(yes: bool) -> None:
    """Ends the command unless the owner says yes."""
    if yes:
        return
    if not on_terminal():
        note("Nothing was changed. There is no terminal to ask on: repeat the command with --yes.")
        raise typer.Exit(NEEDS_OWNER)
    if not says_yes("Go ahead? [y/N] "):
        note("Nothing was changed.")
        raise typer.Exit(FAILED)


def short(path: str | Path) -> str:
    path = Path(path)
    return str("~" / path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else str(path)


def _show_problem(step: "Step") -> None:
    if step.problem:
        say(f"    {step.problem}")
    if step.snippet:
        say("    To do it by hand, merge this in:\n" + textwrap.indent(step.snippet, "      "))
