"""`capability_verify`: the source starts, lists all that it offers, and answers the harmless calls that it has."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from sutler.broker.access import corrected_add, explain
from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry, tools_of
from sutler.broker.evidence import Verdict
from sutler.broker.health import health_of
from sutler.broker.pool import Instance, Pool
from sutler.broker.projects import follow, note_arrival
from sutler.broker.reasons import note_error, note_verdict
from sutler.broker.reinstall import reinstall
from sutler.broker.resolve import Target
from sutler.broker.results.bounding import WARNING
from sutler.broker.summaries import held_back, shown_origin, warnings_about
from sutler.core.context import Context, Door
from sutler.core.data import Json, digest
from sutler.core.errors import Code, NeedsInput, StartFailure, SutlerError
from sutler.core.mcp import member
from sutler.core.results import text_of
from sutler.core.source import MAX_CAPABILITIES, Capability, Listing, SourceRecord
from sutler.core.text import summary, words
from sutler.guard.guard import Guard

if TYPE_CHECKING:
    from sutler.broker.invoke import Invoker

HARMLESS = {"echo", "ping", "hello", "version"}
# Words that may stand beside them. Any other, as in `bump_version`, rules the tool out.
NEUTRAL = {"api", "app", "check", "current", "get", "health", "info", "mcp", "say", "server", "service", "show"}
NEUTRAL |= {"simple", "status", "system", "test", "the", "tool", "world"}
# Never taken for a server's brand, though its alias or every one of its tools may start with one.
VERBS = {"add", "bump", "create", "delete", "deploy", "drop", "install", "post", "publish", "push", "release"}
VERBS |= {"remove", "reset", "restore", "revert", "rollback", "send", "set", "switch", "tag", "update", "upgrade"}
PROBE_SECONDS = 8
READ_ONLY_PROBES = 3


class Expected(msgspec.Struct, frozen=True):
    """Holds an add to what its caller knew beforehand. Each function raises SutlerError to stop it."""

    prepared: Callable[[SourceRecord], SourceRecord] = lambda record: record  # once installed, before it starts
    listed: Callable[[SourceRecord, Listing], None] = lambda *_: None  # before any tool is pinned or probed


AS_FOUND = Expected()


class VerifyResult(msgspec.Struct, frozen=True):
    """What a trial start of a source showed."""

    instance: Instance | None  # still running, until `adopt` keeps or stops it
    listing: Listing
    held: dict[str, str]
    evidence: Json

    def adopt(self, pool: Pool, stored: CatalogEntry | None, context: Context) -> None:
        """Keep the trial copy running as `stored`, or stop it if that is None."""
        if self.instance:
            pool.adopt(self.instance, stored, context.project)


async def verify(broker: Broker, context: Context, alias: str) -> Json:
    """Start a fresh copy, probe it, and record the evidence."""
    if not broker.catalog.find(alias, context) and (answer := await broker.builtins.verify(alias, context)):
        return answer
    alias = broker.catalog.get(alias, context).record.alias
    key = digest(["verify", alias, str(context.project), context.tenant])
    return await broker.jobs.run(key, lambda own: _verify(broker, own, alias), context, lambda _: True)


async def _verify(broker: Broker, context: Context, alias: str) -> Json:
    stored = broker.catalog.get(alias, context)
    record, lack = follow(stored.record, context.project, broker.runtime.home)
    if lack and not lack.only_for_paths:
        raise lack.error()
    await broker.guard.authorise_add(record, context)  # its grant may have been revoked
    if not (connector := broker.connector(record.kind)).is_installed(record):
        await reinstall(broker.runtime, broker.catalog, connector, alias, context)
        stored = broker.catalog.get(alias, context)
        record = msgspec.structs.replace(record, setup=stored.record.setup)
    await note_arrival(broker.runtime, broker.catalog, broker.guard.rules, record)
    responds = await broker.pool.check_running(stored, context.project)
    with waiting_for_secrets(broker.guard, context, record):
        try:
            found = await examine(broker, record, context, contacting=True)
        except SutlerError as error:
            broker.catalog.note_error(alias, broker.runtime.secrets.redact(error.message))
            raise
    await broker.runtime.store.write(broker.catalog.relist, stored, stored.merged(found.listing, record), found.held)
    broker.catalog.note_error(alias, None)
    broker.pool.succeeded(alias)
    now = broker.catalog.sources.get(alias)
    found.adopt(broker.pool, now if now and now.generation == stored.generation and not lack else None, context)
    if record.registry_name:
        await broker.discovery.recheck(record.registry_name, record.registry_version or record.version)
    answer = {"status": "ok", "alias": alias, "verdict": found.evidence["verdict"], "total": found.evidence["tools"]}
    answer |= {"sandbox": record.sandbox, "evidence": found.evidence} | held_back(alias, found.held)
    answer |= warnings_about(broker, record, found.evidence)
    if not responds:
        stuck = "A fresh copy works, but the running one is in a call and answers nothing else."
        answer |= {"verdict": "degraded", "warnings": [*answer.get("warnings", ()), stuck]}
    if now and (health := health_of(broker.runtime.audit, [now])[alias]).is_broken and answer["verdict"] != "degraded":
        doubt = f"{health.sentence} Nothing that a verify can try shows that this has changed."
        answer |= {"verdict": "degraded", "warnings": [*answer.get("warnings", ()), doubt]}
    return answer


@contextlib.contextmanager
def waiting_for_secrets(guard: Guard, context: Context, record: SourceRecord) -> Iterator[None]:
    """A source that lacks only secrets is kept, for `sutler secret set` to show."""
    try:
        yield
    except NeedsInput as lacking:
        if all(missing.secret for missing in lacking.missing):
            raise guard.wait_for(record, lacking.missing, context) from lacking
        if lacking.details.get("any_one") and (secrets := [missing for missing in lacking.missing if missing.secret]):
            lacking.next += f" If only a secret will do: {guard.wait_for(record, secrets[:1], context).next}"
        raise


async def examine(
    broker: Broker,
    record: SourceRecord,
    context: Context,
    *,
    granting: bool = False,
    contacting: bool = False,
    expected: Expected = AS_FOUND,
) -> VerifyResult:
    """Start a trial copy, list its tools, make the harmless calls, and store the evidence.

    `granting` is for an add, whose read-only marks may count. `contacting` also asks a service that a start does not.
    Raises StartFailure, with the corrected add when the sandbox was the cause.
    """
    instance, keep, began = broker.pool.trial(record), False, time.monotonic()
    try:
        context.report(0, None, f"starting {record.alias}")
        given = set(broker.runtime.secrets.names(record.identity))
        await broker.runtime.secrets.fetch(record.identity)
        await instance.source.start()
        listing = await instance.source.listing()
        instance.ready = True
        if len(tools := tools_of(listing)) > MAX_CAPABILITIES:
            raise SutlerError(
                Code.TOO_MANY, f"It offers more than {MAX_CAPABILITIES:,} capabilities.", "Add a part of it."
            )
        expected.listed(record, listing)
        found: Json = {"tools": len(tools), "start_ms": round((time.monotonic() - began) * 1000)}
        found |= {key: listing.about[key] for key in ("protocol",) if key in listing.about}
        held = await broker.runtime.store.write(broker.review, record, listing, granting=granting)
        offered = [tool for tool in tools if tool.name not in held] if listing.probes else []
        chosen = [tool for tool in choose_probes(offered, record.alias) if broker.guard.is_free(record, tool, context)]
        probes = await _probe_all(broker.invoker, instance, chosen, context) if chosen else []
        keep = not probes or await _is_unchanged(instance, listing, probes)
        # A process that still has a secret which was revoked meanwhile would pass for an anonymous one.
        keep = keep and given.issubset(broker.runtime.secrets.names(record.identity))
        found |= {"probes": probes}
        if warnings := [*listing.problems, *(probe.pop("warning") for probe in probes if "warning" in probe)]:
            found["warnings"] = warnings[:20]
        if service := await instance.source.contact() if contacting else None:
            found["service"] = service
        verdict = "degraded" if service and service["reached"] is False else _verdict(probes)
        outcome = {"status": "ok"} | (note_verdict(broker.runtime, found) if verdict == "degraded" else {})
        evidence = await _record(broker, record, verdict, found, outcome)
        return VerifyResult(instance if keep else None, listing, held, evidence)
    except SutlerError as error:
        keep = False
        if isinstance(error, StartFailure):
            missing = instance.source.missing_access(f"{error.message}\n{error.stderr[-8000:]}")
            explain(error, corrected_add(record, missing))
        if not isinstance(error, NeedsInput):
            await _record(broker, record, "failed", {"error": error.message}, note_error(broker.runtime, error, record))
        raise
    finally:
        if not keep:
            await instance.source.close()


async def _probe_all(invoker: "Invoker", instance: Instance, tools: list[Capability], context: Context) -> list[Json]:
    context.report(0, None, f"probing {instance.record.alias}")
    caller = Context(host=context.host, project=context.project, door=Door.PROBE, unattended=True)
    quiet = msgspec.structs.replace(caller, tenant=context.tenant, token=context.token)
    targets = [Target.of(instance, tool) for tool in tools]
    # One that is harmless by its name goes first and alone: a server that it kills does not work.
    first = [await _probe(invoker, targets.pop(0), quiet)] if tools[0].effect != "read" else []
    if first and instance.ended:
        message = f"The server {instance.ended} when {tools[0].name} was called."
        raise StartFailure(message, stderr=first[0].get("stderr", ""))
    return [*first, *await asyncio.gather(*(_probe(invoker, target, quiet) for target in targets))]


async def _probe(invoker: "Invoker", target: Target, context: Context) -> Json:
    """The evidence keeps the size of an answer, not its text, which may be the user's data."""
    probe: Json = {"tool": target.capability.name}
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            result = await invoker.call(target, {}, context)
    except TimeoutError:
        return probe | {"ok": False, "error": f"no answer within {PROBE_SECONDS} s", "unanswered": True}
    except SutlerError as error:
        stderr = {"stderr": error.details["stderr"]} if error.details.get("stderr") else {}
        return probe | {"ok": False, "error": summary(error.message), **stderr}
    if result.get("isError"):
        return probe | {"ok": False, "error": summary(text_of(result))}
    warning = member(result, "_meta").get(WARNING)
    return probe | {"ok": True, "chars": len(text_of(result))} | ({"warning": warning} if warning else {})


async def _is_unchanged(instance: Instance, listing: Listing, probes: list[Json]) -> bool:
    """A process that the probes stalled or altered is not the one to give the agent."""
    if instance.ended or any(probe.get("unanswered") for probe in probes):
        return False
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            return (await instance.source.listing()).capabilities == listing.capabilities
    except (TimeoutError, SutlerError):
        return False


def _verdict(probes: list[Json]) -> Verdict:
    if not probes:
        return "listed"
    return "verified" if any(probe["ok"] for probe in probes) else "degraded"


async def _record(broker: Broker, record: SourceRecord, verdict: Verdict, found: Json, outcome: Json) -> Json:
    runtime = broker.runtime
    source = {"alias": record.alias, "origin": shown_origin(record), "version": record.version}
    runtime.audit.record("verify", **source, **outcome, verdict=verdict)
    return await runtime.store.write(broker.evidence.record, record, verdict, runtime.secrets.redact(found))


def choose_probes(tools: Sequence[Capability], alias: str) -> list[Capability]:
    """One that is harmless by its name, if there is one, and then a few that are marked read-only."""
    callable_bare = [tool for tool in tools if _needs_no_arguments(tool)]
    firsts = {tuple(words(tool.name)[:1]) for tool in tools}
    brand = set(words(alias)) | (set(*firsts) if len(firsts) == 1 and len(tools) > 3 else set())
    named = [tool for tool in callable_bare if is_harmless_name(tool, brand - VERBS)][:1]
    marked = [tool for tool in callable_bare if tool.effect == "read" and tool not in named]
    return named + marked[:READ_ONLY_PROBES]


def is_harmless_name(tool: Capability, brand: set[str]) -> bool:
    said = set(words(tool.name))
    destructive = member(tool.definition, "annotations").get("destructiveHint") is True and tool.effect != "read"
    return bool(said & HARMLESS) and said <= HARMLESS | NEUTRAL | brand and not destructive and tool.effect != "write"


def _needs_no_arguments(tool: Capability) -> bool:
    schema = member(tool.definition, "inputSchema")
    return not any(schema.get(key) for key in ("required", "minProperties", "$ref", "allOf", "anyOf", "oneOf"))
