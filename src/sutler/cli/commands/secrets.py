"""`sutler secret`: gives a source a secret. No value is ever printed, or taken from the command line."""

from typing import Annotated

import typer

from sutler.cli.output import AsJson, note, say, table
from sutler.cli.running import Run, interruptible, on_terminal, opened, require_terminal
from sutler.cli.steps import short
from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import SourceRecord
from sutler.core.text import visible
from sutler.secrets.private_values import public_origin
from sutler.secrets.vaults import REFERENCES

Alias = Annotated[str, typer.Argument(help="The source's alias.")]
UNFINISHED = "an add that was never finished"


async def set_secret(
    alias: Alias,
    name: Annotated[str, typer.Argument(help="The variable, argument or header that it fills.")],
    reference: Annotated[
        str | None, typer.Argument(help="env:NAME, file:PATH or cmd:COMMAND, in place of typing it.")
    ] = None,
    always: Annotated[bool, typer.Option("--always", help="Also allow the source's calls in its project.")] = False,
    connected: Annotated[
        bool, typer.Option("--connected", help="For the connected source, not an add that waits.")
    ] = False,
) -> None:
    """Bind a secret to one source. This is also your consent to the add that waits for it."""
    if reference is not None and not reference.startswith(REFERENCES):
        raise typer.BadParameter("a value would stay in your shell's history: leave it out, and type it when asked")
    from sutler.broker.operations.secrets import is_name

    if not is_name(name):
        raise typer.BadParameter("give the secret's name alone, such as API_KEY", param_hint="NAME")
    require_terminal("secret set")
    async with opened() as run:
        record = _receiver(run, alias, connected)
        await ask_for_secret(run, record, name, reference, always=always)
        _say_what_is_left(run, record)


async def ask_for_secret(
    run: Run, record: SourceRecord, name: str, reference: str | None = None, *, always: bool = False
) -> None:
    """Shows the owner what would receive it, and stores what they enter. Raises `cancelled` if that is nothing."""
    from sutler.broker.operations.secrets import give_secret

    _show_receiver(run, record, name, always)
    with interruptible():
        value = _entered(name, reference)
    _report(run, record, name, await give_secret(run.broker, record, name, value, always=always))


async def list_secrets(
    alias: Annotated[str | None, typer.Argument(help="Only this source's.")] = None, as_json: AsJson = False
) -> None:
    """List the names of the secrets, and where each is kept."""
    async with opened(as_json) as run:
        secrets = [item for _, item in _listed(run) if alias in (None, item["alias"])]
        entries = [] if alias else _host_entries(run)
        run.answer({"secrets": secrets} | ({"host_entries": entries} if entries else {}), _show_secrets)


async def remove(
    alias: Alias,
    name: Annotated[str | None, typer.Argument(help="By default all of them, logins too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Forget a secret, and stop the running copies of its source. Without a terminal, it goes to the trash."""
    from sutler.broker.operations.secrets import forget_secret, trash_secrets

    async with opened(as_json) as run:
        listed = _listed(run)
        found = [
            (identity, item) for identity, item in listed if item["alias"] == alias and name in (None, item["name"])
        ]
        if not found:
            known = (f"{item['alias']} {item['name']}" for _, item in listed)
            raise not_found("secret", f"{alias} {name or ''}".strip(), known, "`sutler secret list` shows them.")
        if not (found := [(identity, item) for identity, item in found if item["place"] != "config"]):
            raise SutlerError(Code.CONFIGURED, "That comes from config.toml.", "Delete its [[secrets]] entry there.")
        for identity in dict(found):
            names = [item["name"] for owner, item in found if owner == identity]
            if on_terminal():
                for one in names:
                    forget_secret(run.broker, identity, alias, one)
            else:
                await run.runtime.store.write(trash_secrets, run.broker, identity, alias, names)
        removed = {"alias": alias, "removed": [item["name"] for _, item in found]}
        run.answer(removed, lambda done: say(f"Removed {', '.join(done['removed'])} from {alias}."))


def refuse_if_waiting(run: Run, alias: str) -> bool:
    """For `sutler deny`: whether a source of this alias asked for a key or a login. Its held tools come first."""
    from sutler.broker.aliases import stored_alias
    from sutler.broker.operations.secrets import refuse_secrets
    from sutler.guard.waiting import command_for, names_of

    catalog, waiting = run.broker.catalog, run.broker.guard.waiting
    record = waiting.get(stored_alias(catalog, waiting.all(), run.context, alias))
    if not record or ((stored := catalog.find(alias, run.context)) and stored.held):
        return False
    refuse_secrets(run.broker, record)
    asked = waiting.missing(record) or waiting.given(record)
    said = f"Refused to give {record.alias} {names_of(asked)}. The agent is told so if it tries again."
    way_back = f" `{command_for(record.alias, asked[0])}` takes that back." if asked else ""
    refused = {"alias": record.alias, "state": "denied", "refused": [item.name for item in asked]}
    run.answer(refused, lambda _: say(visible(said + way_back, keep="")))
    return True


def _receiver(run: Run, alias: str, connected: bool) -> SourceRecord:
    """An agent chooses the alias of its add, so the owner is warned when that is not the source they may expect."""
    from sutler.broker.aliases import stored_alias

    alias = stored_alias(run.broker.catalog, run.broker.guard.waiting.all(), run.context, alias)
    stored = run.broker.catalog.find(alias, run.context)
    waiting = None if connected else run.broker.guard.waiting_add(alias)
    if stored and waiting and stored.record.identity != waiting.identity:
        note(f"Warning: this is for a waiting add that differs from the {alias} which is connected now.")
        note("To give it to the connected one, press Ctrl-C and add --connected.\n")
    if record := waiting or (stored and stored.record):
        return record
    aliases = [record.alias for record in _sources(run)]
    raise not_found("source or waiting add", alias, aliases, "Run the add first; it then waits for its secret.")


def _show_receiver(run: Run, record: SourceRecord, name: str, always: bool) -> None:
    from sutler.broker.operations.secrets import sent_to, service_of
    from sutler.guard.prompts import describe

    action = run.broker.guard.consent_action(record)
    say(f"{name} will be given to {record.alias}:\n\n{describe(action, record.project)}\n")
    say(f"It can be sent: {visible(sent_to(run.runtime, record), keep='')}.")
    if (service := service_of(record)) and service.key_page:
        say(f"Get it at: {service.key_page}")
    if name in run.runtime.secrets.names(record.identity):
        say(f"This replaces the stored {visible(name)}.")
    declared = [item.name for item in (*record.secrets, *record.optional_secrets) if item.kind != "login"]
    if declared and name not in declared:
        note(f"Warning: it declares {', '.join(declared)}, and no {name}.")
    if action.writes_ask and not record.imported:
        asks = "Each call that may write will ask, unless you use `sutler secret set --always`."
        say("All its calls, writes too, will be allowed in this project." if always else asks)


def _entered(name: str, reference: str | None) -> str:
    from getpass import getpass

    try:
        if reference is None:
            value = getpass(f"Value of {visible(name)} (hidden; entering it is your consent): ").strip()
        else:
            value = reference if input("Allow? [y/n] ").strip().lower() in ("y", "yes") else ""
    except EOFError:
        value = ""
    if not value:
        raise SutlerError(Code.CANCELLED, "Nothing was stored.", "Run the command again to set it.")
    return value


def _report(run: Run, record: SourceRecord, name: str, place: str) -> None:
    from sutler.broker.operations.secrets import KEPT
    from sutler.secrets.redaction import SHORTEST

    try:
        if len(run.runtime.secrets.get(record.identity, name) or "") < SHORTEST:
            note("Warning: a value this short cannot be redacted.")
    except SutlerError as error:
        note(f"Warning: {error.message}")
    say(f"{name} is stored {KEPT[place]}.")


def _say_what_is_left(run: Run, record: SourceRecord) -> None:
    from sutler.guard.waiting import command_for

    if more := [command_for(record.alias, item) for item in run.broker.guard.missing(record)]:
        say(f"It also needs: {'; '.join(more)}")
    elif run.broker.guard.waiting_add(record.alias):
        say("The agent can now repeat its call.")


def _sources(run: Run) -> list[SourceRecord]:
    return [*run.broker.guard.waiting.all(), *(stored.record for stored in run.broker.catalog.visible(run.context))]


def _listed(run: Run) -> list[tuple[str, Json]]:
    """A secret whose add was never finished goes by its identity, so that it can still be removed."""
    from sutler.hosts.ledger import IDENTITY

    records = {record.identity: record for record in _sources(run)}
    listed = []
    for binding in run.runtime.secrets.bindings():
        if binding.identity == IDENTITY:  # `uninstall` needs these, so they cannot be removed here
            continue
        record = records.get(binding.identity)
        alias, origin = (record.alias, public_origin(record)) if record else (binding.identity[:12], UNFINISHED)
        reference = binding.reference if binding.place == "reference" else None
        item = {"alias": alias, "origin": origin, "name": binding.name, "place": binding.place, "reference": reference}
        listed.append((binding.identity, item))
    return sorted(listed, key=lambda pair: (pair[1]["alias"], pair[1]["name"]))


def _host_entries(run: Run) -> list[Json]:
    """The entries that `import` took out of the hosts' files. The secret store keeps each whole."""
    from sutler.hosts.ledger import Ledger

    files = Ledger(run.runtime.home, lambda: run.runtime.secrets).files
    edits = ((file, done.edit) for file, record in files.items() for done in record.done)
    return [{"server": edit.keys[-1], "file": file} for file, edit in edits if edit.kind == "taken"]


def _show_secrets(listed: Json) -> None:
    rows = [
        (item["alias"], item["name"], item["reference"] or item["place"], item["origin"]) for item in listed["secrets"]
    ]
    table(("Source", "Name", "Kept in", "Origin"), rows, empty="There are no secrets.")
    if entries := [f"{item['server']} from {short(item['file'])}" for item in listed.get("host_entries", ())]:
        say(f"Also kept, for `sutler uninstall` to put back, are the entries of {', '.join(entries)}.")
