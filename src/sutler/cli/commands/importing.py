"""`sutler import`: takes over the servers that hosts already have."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.commands.edit import offer_sandbox
from sutler.cli.output import note, say, says_yes, show_error
from sutler.cli.running import FAILED, Run, opened, reported, require_terminal, wait_for
from sutler.cli.steps import Clients, DryRun, Yes, agree, chosen_hosts, short, show_outcome, show_plan
from sutler.core.errors import SutlerError
from sutler.core.text import counted

if TYPE_CHECKING:
    from sutler.config.home import Home
    from sutler.hosts.importing import Candidate
    from sutler.hosts.known import Host


def import_servers(
    file: Annotated[
        Path | None, typer.Argument(help="A list of servers. Default: the hosts' own, and this project's.")
    ] = None,
    client: Clients = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this server; repeatable.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the hosts' files as they are.")] = False,
    sandbox: Annotated[
        bool | None,
        typer.Option(help="Then move all imported servers into the sandbox. Default: ask.", show_default=False),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Take over the servers that your hosts already have, and move their keys into secrets."""
    from sutler.hosts.importing import survey
    from sutler.hosts.setup import Setup

    if file and client:
        raise typer.BadParameter("Give a file or --client, not both.")
    if not dry_run:
        require_terminal("import")
    with reported(as_json=False), Setup() as setup:
        files = _files(file, chosen_hosts(client))
        found = [] if file else _project_files(chosen_hosts(client), setup.home)
        # Whoever wrote the repository wrote these, so the owner must see their commands or name the file.
        candidates, staying = survey([*files, *((path, None) for path in found if not yes)], only or ())
        staying += [f"--yes does not cover the project's own servers: sutler import {short(p)}" for p in found if yes]
        _preview(candidates, staying)
        if not candidates and sandbox and not dry_run:
            raise typer.Exit(0 if wait_for(_offer_sandbox(only or None, sandbox, yes)) else FAILED)
        if not candidates:
            say("There is nothing to import." + (f" No usable server is named {' or '.join(only)}." if only else ""))
            raise typer.Exit(FAILED if only else 0)
        confirmed = [candidate for candidate in candidates if _confirm_switches(candidate, dry_run=dry_run, yes=yes)]
        if not confirmed:
            say("Nothing was changed.")
            raise typer.Exit(FAILED)
        plan = [] if keep else setup.hand_over(confirmed, write=False)
    if plan:
        say("\nThen, for each server that works:")
        show_plan(plan)
    if dry_run:
        say("\nThis was a dry run: nothing was changed.")
        return
    agree(yes)
    aliases, all_moved = wait_for(_take_over(confirmed, keep))
    if aliases and not wait_for(_offer_sandbox(None if sandbox and not only else aliases, sandbox, yes)):
        raise typer.Exit(FAILED)
    if not all_moved or confirmed != candidates:
        raise typer.Exit(FAILED)


def _files(file: Path | None, hosts: Sequence["Host"]) -> list[tuple[Path, "Host | None"]]:
    from sutler.hosts.known import known_hosts

    if file is None:
        return [(path, host) for host in hosts or known_hosts() for path in host.files]
    real = os.path.realpath(file.expanduser())
    known = [(path, host) for path, host in _files(None, ()) if os.path.realpath(path) == real]
    return known[:1] or [(file.expanduser().absolute(), None)]


def _project_files(hosts: Sequence["Host"], home: "Home") -> list[Path]:
    from sutler.config.home import project_at
    from sutler.hosts.importing import project_files
    from sutler.hosts.known import known_hosts

    project = project_at(Path.cwd(), home)
    return project_files(hosts or known_hosts(), project) if project else []


def _preview(candidates: Sequence["Candidate"], staying: Sequence[str]) -> None:
    if candidates:
        say("These servers will run as they do now, with no sandbox, and no approvals but those listed:")
    for candidate in candidates:
        say(f"  {candidate.server.name}, from {', '.join(short(place.path) for place in candidate.places)}")
        for line in _facts(candidate):
            say(f"    {line}")
    if any(candidate.imported.whole_environment and candidate.server.argv for candidate in candidates):
        _show_withheld()
    for reason in staying:
        say(reason)


def _facts(candidate: "Candidate") -> Iterator[str]:
    from sutler.hosts.registration import shell_line
    from sutler.secrets.private_values import without
    from sutler.secrets.templates import SLOT, shown

    server = candidate.server
    line = shown(server.url) if server.url else shell_line([*map(shown, server.argv)])
    yield without(line, candidate.private_values(), "***") + (f"  (in {server.cwd})" if server.cwd else "")
    if scope := candidate.imported.scope:
        yield f"only in the project {short(scope)}"
    if plain := server.env | server.headers:
        yield f"keeps {', '.join(plain)}"
    for name, value in candidate.secrets.items():
        read = " and ".join(shown(found[0]) for found in SLOT.finditer(value))
        yield f"{name} is still read from {read} at each start" if read else f"{name} moves to Sutler's secrets"
    if server.env_file:
        yield f"still reads {server.env_file} at each start"
    if server.call_seconds:
        yield f"keeps its limit of {server.call_seconds:g} s for a call"
    for rule in candidate.tool_rules:
        yield f"{rule}  (from {short(Path(rule.file))})"


def _show_withheld() -> None:
    from sutler.connectors.mcp.imported import inherited_variables
    from sutler.packages.inputs import looks_secret

    keys = sorted(filter(looks_secret, os.environ.keys() - inherited_variables(everything=True).keys()))
    such_as = f", such as {', '.join(keys)}" if keys else ""
    say(f"They no longer inherit variables that may be keys{such_as}.")
    say('If one needs such a variable, first name it in its entry, as "env": {"NAME": "${NAME}"}.')


def _confirm_switches(candidate: "Candidate", *, dry_run: bool, yes: bool) -> bool:
    """Whether to import a server whose tools may be switched off where Sutler cannot see. `--yes` is no answer."""
    if not candidate.unread_switches:
        return True
    name, hosts = candidate.server.name, " and ".join(candidate.unread_switches)
    say(f"\nSutler cannot read which tools of {name} you switched off in {hosts}. They would be on again.")
    if dry_run:
        return True
    if not yes and says_yes(f"Import {name} with those tools on? [y/N] "):
        return True
    say(f'{name} stays where it is. List those tools in its entry, as "disabledTools": [...] or [], and import again.')
    return False


async def _take_over(candidates: Sequence["Candidate"], keep: bool) -> tuple[list[str], bool]:
    """The aliases of those that work, and whether everything moved."""
    from sutler.hosts.setup import Setup

    async with opened() as run:
        aliases = [await _import(run, candidate) for candidate in candidates]
        working = [candidate for candidate, alias in zip(candidates, aliases, strict=True) if alias]
        steps = []
        if working and not keep:
            with Setup() as setup:
                steps = setup.hand_over(working, write=True)
            show_outcome((), steps)
    for path in {place.path for candidate in working for place in candidate.places if not place.host}:
        say(f"{short(path)} is not a host's own file, so it is unchanged.")
        say("A host that reads it also starts its own copies, until you remove these servers from it.")
    if any(step.state == "change" for step in steps):
        say("Restart the hosts.")
    return list(filter(None, aliases)), len(working) == len(candidates) and not any(step.problem for step in steps)


async def _offer_sandbox(aliases: Sequence[str] | None, wanted: bool | None, yes: bool) -> bool:
    """None stands for all that have been imported, now or earlier."""
    async with opened() as run:
        imported = [
            record.alias for record in run.broker.catalog.records() if record.imported and not record.config_file
        ]
        return await offer_sandbox(run, aliases or imported, wanted=wanted, yes=yes)


async def _import(run: Run, candidate: "Candidate") -> str:
    """Its alias; empty if it did not work."""
    from sutler.broker.operations.import_servers import import_server

    name, secrets = candidate.server.name, run.runtime.secrets
    try:
        answer = await import_server(
            run.broker,
            run.context,
            candidate.server,
            secrets=candidate.secrets,
            tool_rules=candidate.tool_rules,
            imported=candidate.imported,
        )
    except SutlerError as error:
        error.message, error.details = secrets.redact([error.message, error.details])
        error.next = "Correct its entry, then import it again."
        note(f"{name} did not work, so it stays where it is.")
        show_error(error)
        return ""
    say(f"Imported {name} as {answer['alias']}, with {counted(answer['total'], 'capability', 'capabilities')}.")
    return str(answer["alias"])
