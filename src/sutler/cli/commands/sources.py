"""`sutler add`, `verify`, `update`, `remove`, `mount` and `unmount`: managing sources."""

from typing import Annotated

import typer

from sutler.cli.options import hosts_option, json_option, pairs_option
from sutler.cli.output import AsJson, note, reworded, say, table, warn
from sutler.cli.running import interruptible, opened
from sutler.cli.steps import Yes, agree
from sutler.core.data import Json
from sutler.core.text import counted

Alias = Annotated[str, typer.Argument(help="The source's alias.")]


async def add(
    identifier: Annotated[
        str, typer.Argument(help="A registry name, npm:PKG, pypi:PKG, a command, a URL or a document.")
    ],
    args: Annotated[list[str] | None, typer.Argument(help="Plain arguments for the server, after `--`.")] = None,
    alias: Annotated[str | None, typer.Option(help="A short name for it.")] = None,
    set_: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One setting.")] = None,
    settings: Annotated[str | None, typer.Option(metavar="JSON", help="All settings, as the tool takes them.")] = None,
    read: Annotated[list[str] | None, typer.Option(metavar="FOLDER", help="Let it read a folder.")] = None,
    write: Annotated[list[str] | None, typer.Option(metavar="FOLDER", help="Let it write a folder.")] = None,
    network: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host, host:port, `all` or `none`.")
    ] = None,
    access: Annotated[str | None, typer.Option(metavar="JSON", help="All access, as the tool takes it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Install or connect a source, verify it, and remember it."""
    from sutler.broker.operations.add import add

    chosen = json_option(settings or "{}", "--settings") | pairs_option(set_, "--set")
    chosen |= {"args": args} if args else {}
    hosts = [host for host in hosts_option(network) if host != "none"]
    flags = {key: value for key, value in {"read": read, "write": write, "network": hosts}.items() if value}
    reach = json_option(access or "{}", "--access") | flags if access or flags or network else None
    async with opened(as_json) as run:
        run.answer(await add(run.broker, run.context, identifier, alias, chosen, reach), show_added)


async def verify(alias: Alias, as_json: AsJson = False) -> None:
    """Probe a source again, and record the evidence."""
    from sutler.broker.operations.verify import verify

    async with opened(as_json) as run:
        run.answer(await verify(run.broker, run.context, alias), lambda found: show_verified(alias, found))


async def remove(alias: Alias, as_json: AsJson = False) -> None:
    """Stop a source or a written tool, end its grants, and move it to the trash."""
    from sutler.broker.operations.remove import remove

    async with opened(as_json) as run:
        removed = await remove(run.broker, run.context, alias)
        run.answer(removed, lambda done: say(reworded(f"Removed {alias}. {done.get('note', '')}".strip())))


async def mount(
    alias: Alias,
    unprefixed: Annotated[bool, typer.Option("--unprefixed", help="Under its tools' own names.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Show a source's capabilities as native tools in every host, outside `mount_limit`."""
    await _set_mount(alias, as_json, mounted=True, prefixed=not unprefixed, yes=yes)


async def unmount(alias: Alias, as_json: AsJson = False) -> None:
    """Keep a source out of the hosts' tool lists. It can still be invoked."""
    await _set_mount(alias, as_json, mounted=False, prefixed=True)


def show_added(added: Json) -> None:
    from sutler.broker.changes import sentences

    name = f"{added['alias']} {added['version']}".strip()
    total = counted(added["total"], "capability", "capabilities")
    say(f"Added {name}: {total}, {added['verdict']}, sandbox: {added['sandbox']}.")
    for sentence in sentences(added.get("changes", {})):
        say(f"  {sentence}")
    for repair in added.get("repairs", ()):
        say(f"Repair: {repair}")
    if "topics" in added:
        say(f"{added['about']}\nTopics: {added['topics']}".strip())
    show_capabilities(added["capabilities"])
    if added["total"] > len(added["capabilities"]):
        say(f"`sutler list {added['alias']}` shows them all.")
    show_warnings(added)


def show_verified(alias: str, found: Json) -> None:
    total = f", {counted(found['total'], 'capability', 'capabilities')}" if "total" in found else ""
    say(f"{alias}: {found.get('verdict', found['status'])}{total}.")
    for probe in (found.get("evidence") or {}).get("probes", ()):
        say(f"  called {probe['tool']}: {'ok' if probe['ok'] else probe['error']}")
    if (service := (found.get("evidence") or {}).get("service")) and service["reached"] is not False:
        say(f"  {'reached its service' if service['reached'] else 'its service'}: {service['note']}")
    show_warnings(found)


def show_capabilities(capabilities: list[Json]) -> None:
    rows = [(one["name"], one.get("arguments"), one.get("description") or one.get("held")) for one in capabilities]
    if rows:
        table(("Capability", "Arguments", "Description"), rows)


def show_warnings(given: Json) -> None:
    if given.get("note"):
        note(reworded(given["note"]))
    for held in given.get("held", ()):
        note(f"Held back: {held['name']}: {held['why']}")
    if total := given.get("held_total"):
        note(f"`sutler approve {given['alias']}` shows what is held back ({total} in all).")
    warn(*given.get("warnings", ()))


async def _set_mount(alias: str, as_json: bool, *, mounted: bool, prefixed: bool, yes: bool = False) -> None:
    from sutler.broker.mounts import mount_warning
    from sutler.broker.operations.edit import set_mount

    def present(done: Json) -> None:
        total = counted(done["total"], "capability", "capabilities")
        say(f"Mounted the {total} of {alias}." if mounted else f"Unmounted {alias}.")
        show_warnings(done)

    async with opened(as_json) as run:
        if mounted and (cost := mount_warning(run.broker.catalog.get(alias, run.context), run.runtime.settings)):
            warn(cost)
            with interruptible():
                agree(yes or not run.context.confirm)  # a script is warned, and goes on
        run.answer(set_mount(run.broker, run.context, alias, mounted=mounted, prefixed=prefixed), present)
