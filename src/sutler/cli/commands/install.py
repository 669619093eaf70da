"""`sutler install`, `uninstall` and `hint`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import AsJson, explained, say, show_json
from sutler.cli.running import FAILED, reported, require_terminal, wait_for
from sutler.cli.steps import Clients, DryRun, Yes, agree, chosen_hosts, show_outcome, show_plan
from sutler.core.errors import SutlerError

if TYPE_CHECKING:
    from sutler.hosts.install import Step
    from sutler.hosts.known import Host
    from sutler.hosts.setup import Setup

DEFAULT_PORT = 8765
FIRST_SYNC = (
    "`sutler sync` now runs in the background, for the registry and the search model. The catalog works already."
)


def install(
    client: Clients = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    hot_mount: Annotated[
        bool, typer.Option("--hot-mount", help='Show new tools to every host at once: sets mount = "always".')
    ] = False,
    with_hook: Annotated[
        bool, typer.Option("--with-hook", help="Remind the agent of Sutler at each prompt, with `sutler hint`.")
    ] = False,
    shared: Annotated[
        bool, typer.Option("--shared", help="Point the hosts at one resident Sutler, and write its service file.")
    ] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help=f"For --shared; default {DEFAULT_PORT}.")] = None,
    project: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, resolve_path=True, help="A fixed project for these hosts."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Register Sutler with the hosts on this machine, and give them its skill."""
    from sutler.discovery.first_sync import start_first_sync
    from sutler.hosts.setup import Options, Setup, present_hosts

    if port and not shared:
        raise typer.BadParameter("--port goes with --shared.")
    if project and not (shared or client):
        raise typer.BadParameter("--project goes with --shared or --client, since most hosts say which is theirs.")
    if project and not dry_run:
        require_terminal("install --project")
    options = Options(with_hook, hot_mount, (port or DEFAULT_PORT) if shared else None, project)
    with reported(as_json), Setup() as setup:
        hosts = chosen_hosts(client) or present_hosts(setup.home)

        def finish(steps: Sequence["Step"]) -> list[str]:
            started = [FIRST_SYNC] if start_first_sync(setup.runtime) else []
            return [*started, *setup.after_install(hosts, options, steps)]

        _carry_out(partial(setup.install, hosts, options), finish, dry_run=dry_run, yes=yes, as_json=as_json)


def uninstall(client: Clients = None, dry_run: DryRun = False, yes: Yes = False, as_json: AsJson = False) -> None:
    """Take Sutler out of the hosts, and give them back the servers that were imported."""
    from sutler.hosts.known import known_hosts
    from sutler.hosts.setup import Setup

    with reported(as_json), Setup() as setup:
        hosts = chosen_hosts(client) or known_hosts()

        def work(*, write: bool) -> list["Step"]:
            """The data goes first, so that no host starts a server without it."""
            return [*_give_data_back(setup, hosts, write=write), *setup.uninstall(hosts, write=write)]

        _carry_out(work, setup.after_uninstall, dry_run=dry_run, yes=yes, as_json=as_json)


def hint(
    phase: Annotated[
        str | None, typer.Option(help="Print this phase's skills: plan, execute, transfer, summarize.")
    ] = None,
    event: Annotated[str | None, typer.Option(help="Wrap the text in the JSON that this hook event takes.")] = None,
    home: Annotated[str | None, typer.Option(help="The state folder, in place of SUTLER_HOME.")] = None,
) -> None:
    """Print the one-line planning reminder, for a host's prompt hook."""
    from sutler.cli.hint import main

    given = {"phase": phase, "event": event, "home": home}
    raise typer.Exit(main([f"--{name}={value}" for name, value in given.items() if value]))


def _give_data_back(setup: "Setup", hosts: Sequence["Host"], *, write: bool) -> list["Step"]:
    """What the servers that go back to these hosts have stored in the sandbox."""
    if not (names := setup.taken_from(hosts)):
        return []
    from sutler.broker.editing.carried import give_back, sandboxed_imports
    from sutler.hosts.install import Step

    try:
        records = sandboxed_imports(setup.runtime, names)
    except SutlerError as error:  # a damaged state must not keep Sutler in the hosts
        return [Step("Stored data", str(setup.home.root), "failed", problem=explained(error))]
    said = {record.alias: wait_for(give_back(setup.runtime, record, write=write)) for record in records}
    return [
        Step("Stored data", f"the data of {alias}", "change", lines=lines) for alias, lines in said.items() if lines
    ]


def _carry_out(
    work: Callable[..., list["Step"]],
    advice: Callable[[Sequence["Step"]], list[str]],
    *,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """`work` gives the plan, and then does it."""
    steps = plan = work(write=False)
    changing = any(step.state == "change" for step in plan)
    if not as_json:
        show_plan(plan)
    if not dry_run:
        agree(yes or not changing)
        steps = work(write=True)
    notes = ["This was a dry run: nothing was changed."] if dry_run else advice(steps)
    troubled = any(step.problem for step in steps)
    if as_json:
        show_json({"status": "error" if troubled else "ok", "dry_run": dry_run, "steps": steps, "notes": notes})
    else:
        say("" if plan else "There is nothing to change.")
        show_outcome(plan, () if dry_run else steps)
        for line in notes:
            say(line)
    if troubled:
        raise typer.Exit(FAILED)
