"""`capability_describe`: one capability, one source, a library, or what a registry entry would run and need."""

from sutler.broker.broker import Broker
from sutler.broker.operations.list import list_sources
from sutler.broker.resolve import Target
from sutler.broker.summaries import shown_origin
from sutler.connectors.identifiers import REGISTRY_NAME
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.tools import Group
from sutler.discovery.catalog import libraries
from sutler.guard.checks.settings import MASK, masked_settings
from sutler.process.system_programs import install_advice

_FIELDS = {"title": "title", "annotations": "annotations", "outputSchema": "output_schema"}


async def describe(broker: Broker, context: Context, name: str, part: str | None = None) -> Json:
    if name.startswith(libraries.PREFIX):
        return _library(libraries.library_named(name))
    if target := broker.resolver.find(name, context):
        return _capability(broker, context, target, part)
    if stored := broker.catalog.find(name, context):
        record, settings = stored.record, masked_settings(stored.record.settings)
        if record.imported:  # any of the owner's values may be a key
            settings = dict.fromkeys(settings, MASK)
        about = {"description": record.description, "settings": settings, "repairs": list(record.setup.repairs)}
        return list_sources(broker, context, name) | about | {"evidence": broker.evidence.of(record)}
    if context.sees(name) and broker.builtins.groups(name):
        return list_sources(broker, context, name)
    if skill := broker.call_history.skill(name, context):
        return {"status": "ok", **skill}
    if REGISTRY_NAME.fullmatch(wanted := name.removeprefix("registry:").removeprefix("remote:")):
        return await _entry(broker, context, name, wanted)
    return _capability(broker, context, broker.resolver.resolve(name, context), part)


def _capability(broker: Broker, context: Context, target: Target, part: str | None) -> Json:
    record, capability = target.record, target.capability
    answer: Json = {"status": "ok", "name": target.name}
    if target.held:
        next = "Invoke it to make a request that shows the owner its definition."
        return answer | {"held": target.held, "origin": shown_origin(record), "next": next}
    answer |= {"description": capability.description, "effect": capability.effect}
    answer |= {shown: capability.definition[key] for key, shown in _FIELDS.items() if key in capability.definition}
    answer |= {"origin": shown_origin(record), "version": record.version, "sandbox": record.sandbox}
    answer |= {"evidence": broker.evidence.of(record), "examples": []}
    answer |= broker.call_history.examples(record, capability, context)
    if isinstance(target.source, Group):
        if lacking := target.source.setup_hint():
            answer["needs"] = lacking
        if (stored := broker.catalog.find(record.alias, context)) and capability.name in stored.capabilities:
            answer["shadows"] = f"The tool of the same name in the connected source {shown_origin(stored.record)}."
    return answer | target.source.describe(capability, part)


def _library(library: libraries.Library) -> Json:
    """The call has a name of its own, so that taking the tool as it is never replaces a changed one."""
    arguments = library.write_arguments | {"name": f"my_{library.tool_name}", "description": library.description}
    needs = " ".join(filter(None, map(install_advice, library.programs)))
    return {
        "status": "ok",
        "name": library.name,
        **({"version": library.version} if library.version else {}),
        "licence": library.licence,
        "jobs": list(library.jobs),
        "proven": library.proven,
        **({"needs": needs} if needs else {}),
        "call": {"tool": "capability_write", "arguments": arguments},
        "next": f'To use it as it is, call `capability_write` with only {{"name": "{library.name}"}}. '
        "Otherwise change this call, and make it.",
    }


async def _entry(broker: Broker, context: Context, name: str, wanted: str) -> Json:
    registry_name, _, version = wanted.partition("@")
    try:
        entry = await broker.discovery.entry(registry_name, version or None)
    except SutlerError:
        if broker.catalog.find(name.partition(".")[0], context):  # `alias.a/b` looks like a registry name too
            broker.resolver.resolve(name, context)
        raise
    evidence = broker.evidence.latest().get(entry.name)
    return {"status": "ok", **broker.discovery.details(entry), "evidence": evidence}
