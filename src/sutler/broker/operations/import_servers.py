"""`sutler import` and `serve --config`: the owner's own servers. They run unconfined, mounted and with no prompt."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from sutler.broker.aliases import legal_alias, unused
from sutler.broker.broker import Broker
from sutler.broker.catalog import Catalog
from sutler.broker.reasons import note_error
from sutler.config.settings import Settings
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.data import Json, digest
from sutler.core.errors import SutlerError
from sutler.core.source import AddRequest, Imported, Mount
from sutler.core.tool_rules import ToolRule
from sutler.hosts.server_lists import HostServer
from sutler.secrets import templates
from sutler.secrets.private_values import keys_in_target, with_placeholders
from sutler.tasks import warn

NOT_IN_FIRST_DIGESTS = ("env_file", "call_seconds", "start_seconds")  # an entry without them keeps its stored digest


async def import_server(
    broker: Broker,
    context: Context,
    server: HostServer,
    *,
    secrets: dict[str, str],
    tool_rules: tuple[ToolRule, ...],
    imported: Imported = Imported(),  # noqa: B008
) -> Json:
    """`secrets` are further variables, or headers for a URL, whose values go to the secret store.

    `imported` says where it comes from, and what its host gave it besides its entry.
    """
    from sutler.broker.operations.add import establish
    from sutler.broker.operations.planning import plan

    config = imported.config_file
    if imported.scope:
        context = replace(context, project=Path(imported.scope))
    if server.url:
        scheme, target, access = "mcp", server.url, None
        settings: Json = {"transport": server.transport, "headers": dict(server.headers)}
    else:
        scheme, target, access = "command", server.target, Access(sandbox=False)
        settings = dict(server.env) | ({"cwd": server.cwd} if server.cwd else {})
    for key in (*secrets.values(), *keys_in_target(target)):
        broker.runtime.secrets.conceal(key)
    target, keys = with_placeholders(target, server.cwd or str(context.project or Path.cwd()))
    if not config:
        await _leave_sandbox(broker, context, fingerprint(server, secrets), imported.scope)
    alias = _alias(broker, server, target, imported)
    previous = stored.record if (stored := broker.catalog.sources.get(alias)) else None
    request = AddRequest(
        scheme=scheme,
        target=target,
        alias=alias,
        settings=settings,
        access=access,
        previous=previous,
        imported=True,
    )
    record = await plan(broker, context, request, target)
    mount = Mount("off" if previous and previous.mount.mode == "off" else "owner")
    imported = replace(
        imported,
        config_digest=fingerprint(server, secrets),
        host_rules_read=True,
        env_file=server.env_file,
        call_seconds=server.call_seconds or _longer_than_default(imported.call_seconds, broker.runtime.settings),
        start_seconds=server.start_seconds,
    )
    # The owner may edit their own code freely. Two entries with one command are still two sources, with two keys.
    record = replace(record, imported=imported, mount=mount, code_hash=digest([config, alias])[:16])
    record = replace(record, tool_rules=tool_rules, setup=replace(record.setup, flags=()))
    for name, value in (secrets | keys).items():
        kept = templates.STORED + value if templates.SLOT.search(value) else value
        await broker.runtime.secrets.save(record.identity, name, kept, literal=True)
    try:
        answer = await establish(broker, context, record)
    except SutlerError as error:
        if error.status == "error" and not (previous and previous.identity == record.identity):
            broker.runtime.store.write_soon(broker.guard.revoke, record)
        raise
    if imported.scope:
        name = legal_alias(server.name)
        namesake = name if name in broker.catalog.sources else unused(name, broker.builtins.fixed)
        await broker.runtime.store.write(_hide_namesake, broker.catalog, namesake, imported.scope)
    return answer


def _hide_namesake(catalog: Catalog, alias: str, project: str) -> None:
    """A project's server takes the place of a user-level one of its name, also if that was imported earlier."""
    catalog.refresh()
    was = stored.record.imported if (stored := catalog.sources.get(alias)) else None
    if was and not (was.scope or was.config_file) and project not in was.overridden_in:
        catalog.amend(alias, imported=replace(was, overridden_in=(*was.overridden_in, project)))


async def import_listed(
    broker: Broker, context: Context, path: Path, server: HostServer, tool_rules: tuple[ToolRule, ...]
) -> bool:
    """One server of an `mcpServers` file. Its failure costs only itself. Returns whether to try it again later.

    A command that has run to its end may be no server at all, so it is not run again.
    """
    from sutler.hosts.importing import split_secrets

    server, secrets = split_secrets(server)
    try:
        imported = Imported(config_file=str(path))
        await import_server(broker, context, server, secrets=secrets, tool_rules=tool_rules, imported=imported)
        broker.resolver.unstarted.pop(server.name, None)
    except SutlerError as error:
        cause = broker.runtime.secrets.redact(f"{error.message} {error.details.get('stderr') or ''}".strip())
        if broker.resolver.unstarted.get(server.name) != cause:
            broker.runtime.audit.record("add", alias=server.name, **note_error(broker.runtime, error))
            warn(f"{server.name} in {path}: {cause}")
        broker.resolver.unstarted[server.name] = cause
        return error.details.get("exit_code") is None
    return False


async def _leave_sandbox(broker: Broker, context: Context, config_digest: str, scope: str) -> None:
    """An entry that is imported again runs as its host has it, with whichever copy of its data is newer."""
    from sutler.broker.editing.change import Change
    from sutler.broker.operations.edit import apply_edit, draft_edit

    for record in broker.catalog.records():
        if (was := record.imported) and was.sandboxed and (was.config_digest, was.scope) == (config_digest, scope):
            await apply_edit(broker, context, await draft_edit(broker, context, record.alias, Change(sandbox=False)))


def _longer_than_default(seconds: float, settings: Settings) -> float:
    """A host's usual limit for a call, unless Sutler's is as long, or the owner has chosen one."""
    return seconds if settings.call_timeout == Settings().call_timeout < seconds else 0


def _alias(broker: Broker, server: HostServer, target: str, imported: Imported) -> str:
    """Its own name, unless that is a built-in's or another source's. A project's server then gets the project's too."""
    records = broker.catalog.records()
    own = {
        record.alias
        for record in records
        if record.imported
        and (record.config_file, record.imported.scope) == (imported.config_file, imported.scope)
        and record.identifier in (target, server.target)
    }
    in_use = (record.alias for record in records if not record.config_file or Path(record.config_file).exists())
    others = {*in_use, *broker.builtins.fixed} - own
    name = legal_alias(server.name)
    if name in others and imported.scope:
        name = legal_alias(f"{name}-{Path(imported.scope).name}")
    return unused(name, others)


def fingerprint(server: HostServer, secrets: dict[str, str]) -> str:
    """Changes with the way that a server is started, and not with its host's rules."""
    env, headers = (server.env, server.headers | secrets) if server.url else (server.env | secrets, server.headers)
    fields = msgspec.structs.asdict(replace(server, env=env, headers=headers))
    return digest({name: value for name, value in fields.items() if value or name not in NOT_IN_FIRST_DIGESTS})[:32]
