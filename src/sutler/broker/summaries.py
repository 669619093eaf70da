"""How sources and capabilities are shown in answers: briefly, since an agent reads every word."""

from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry
from sutler.broker.health import Health
from sutler.broker.projects import access_by_project, follow
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.mcp import member
from sutler.core.source import Capability, SourceRecord
from sutler.core.text import summary
from sutler.guard.checks.settings import masked
from sutler.secrets.private_values import public_origin

SHOWN_PARAMETERS = 12
SHOWN_HELD = 10
MAX_ORIGIN = 300


def shown_origin(record: SourceRecord) -> str:
    """For answers and the audit. A command, above all one of the owner's, may have a key among its arguments."""
    return summary(masked(public_origin(record)[: MAX_ORIGIN * 8]), MAX_ORIGIN)


def capability_summary(alias: str, capability: Capability, held: str | None = None) -> Json:
    """A held capability shows only its name: the rest is what the owner has yet to see."""
    name = f"{alias}.{capability.name}"
    if held:
        return {"name": name, "held": summary(held)}
    schema = member(capability.definition, "inputSchema")
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    names = sorted(member(schema, "properties"), key=lambda key: key not in required)
    shown = [key if key in required else f"{key}?" for key in names[:SHOWN_PARAMETERS]]
    arguments = ", ".join(shown + ["…"] * (len(names) > SHOWN_PARAMETERS))
    return {"name": name, "description": summary(capability.description), "arguments": arguments}


def source_summary(broker: Broker, stored: CatalogEntry, context: Context, mounted: bool, health: Health) -> Json:
    record = follow(stored.record, context.project, broker.runtime.home)[0]
    evidence = broker.evidence.of(record) or {}
    verdict = evidence.get("verdict", "unverified")
    if health.is_broken and verdict in ("verified", "listed"):  # that was before
        verdict = "degraded"
    shown: Json = {
        "alias": record.alias,
        "kind": record.kind,
        "origin": shown_origin(record),
        "version": record.version,
        **health.shown(),
        "running": broker.pool.is_running(record.alias),
        "trust": "held" if stored.held else "owner" if record.imported else verdict,
        "sandbox": record.sandbox,
        **_granted_access(broker, stored.record, context),
        "total": stored.total,
        "mounted": mounted,
    }
    optional = {"registry_name": record.registry_name, "error": stored.error, "verified_at": evidence.get("time")}
    shown |= {key: value for key, value in optional.items() if value}
    return shown | held_back(record.alias, stored.held) | warnings_about(broker, record, evidence)


def _granted_access(broker: Broker, record: SourceRecord, context: Context) -> Json:
    """What it has now, which after a revoke is less than it was added with. Only the owner sees other projects."""
    (_, here), *others = access_by_project(
        record, context.project, broker.runtime.home, broker.guard.is_granted
    ).items()
    shown: Json = {"access": here.shown()} if here else {"access": {}, "grant": "none here, so its next call asks"}
    elsewhere = {project: Access(has.read, has.write).shown() for project, has in others if has and has.folders}
    return shown | ({"other_projects": elsewhere} if elsewhere and context.namespace.manages_all else {})


def held_back(alias: str, held: dict[str, str]) -> Json:
    shown = [{"name": f"{alias}.{name}", "why": summary(why)} for name, why in list(held.items())[:SHOWN_HELD]]
    return {"held": shown, "held_total": len(held)} if shown else {}


def warnings_about(broker: Broker, record: SourceRecord, evidence: Json) -> Json:
    warnings = [*record.setup.warnings, *evidence.get("warnings", ())]
    if (service := evidence.get("service")) and service["reached"] is False:
        warnings.append(f"Its service was not reached at the last verify: {service['note']}")
    elif evidence.get("verdict") == "degraded":
        probe = evidence["probes"][0]
        warnings.append(f"It lists its tools, but {probe['tool']} failed: {probe['error']}")
    if (alias := record.alias) in broker.builtins.fixed:
        renaming = f"`sutler remove {alias}`, and then `sutler trash restore {alias} --as ALIAS`"
        warnings.append(f"The built-in {alias} wins where a tool has the same name. To rename it: {renaming}.")
    if record.registry_name:
        warnings += _missing_programs(record.registry_name)
        status = broker.discovery.status_of(record.registry_name, record.registry_version or record.version)
        if status == "deleted":
            warnings.append(
                f"{record.registry_name} was deleted from the registry, which can mean malware. Tell the owner."
            )
        elif status == "deprecated":
            warnings.append(f"{record.registry_name} is deprecated in the registry.")
    return {"warnings": warnings} if warnings else {}


def _missing_programs(registry_name: str) -> list[str]:
    from sutler.discovery.catalog.starters import starters
    from sutler.process.system_programs import install_advice

    starter = starters("programs").get(registry_name)
    return [
        f"It cannot work yet: {advice}" for advice in map(install_advice, starter.programs if starter else ()) if advice
    ]
