"""`sutler doctor`: what works, and the fix for what does not."""

import asyncio
import time
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from sutler.cli.output import AsJson, say, show_json, size
from sutler.cli.running import FAILED
from sutler.core import wording
from sutler.core.errors import SutlerError

if TYPE_CHECKING:
    from sutler.app import App
    from sutler.discovery.service import Discovery
    from sutler.hosts.doctor import Check

REGISTRY_SECONDS = 3
LARGEST, NOTABLE_BYTES = 10, 1_000_000  # how many users of disk space are named, and from what size
MARKS = {"ok": "ok", "warning": "warn", "critical": "FAIL"}


async def doctor(as_json: AsJson = False) -> None:
    """Check this installation and each host's registration. Exits 1 when Sutler cannot work."""
    checks = await _examine()
    critical = any(check.state == "critical" for check in checks)
    if as_json:
        show_json({"status": "error" if critical else "ok", "checks": checks})
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            say(f"{MARKS[check.state]:4}  {check.name:{width}}  {wording.for_owner(check.detail)}")
            if check.fix:
                say(f"{'':4}  {'':{width}}  Fix: {wording.for_owner(check.fix)}")
    if critical:
        raise typer.Exit(FAILED)


async def _examine() -> list["Check"]:
    """A state that cannot be opened is one finding, and the checks that do not need it still run."""
    from sutler.app import App
    from sutler.config.home import Home
    from sutler.hosts import doctor
    from sutler.hosts.known import known_hosts

    programs = asyncio.gather(*map(doctor.check_program, ("node", "npm", "uv")), doctor.check_hint())
    checks = [doctor.check_python(), doctor.check_sdk(), *await programs, doctor.check_program_lookup()]
    try:
        app = App()
    except SutlerError as error:
        checks.append(doctor.failed("state", error, critical=True))
    else:
        try:
            checks += [doctor.check_state(app.runtime), *doctor.check_settings(app.runtime.settings, _problems(app))]
            checks += [doctor.check_sandbox(app.runtime), *doctor.check_quarantine(app.runtime.home)]
            checks += [*_check_sources(app), *_check_space(app)]
            discovery = app.broker.discovery
            checks.append(await _check_registry(discovery))
            try:
                checks += [_check_index(discovery), _check_model(discovery, app.runtime.home.cache)]
            except SutlerError as error:
                checks.append(doctor.failed("index", error))
        finally:
            await app.close()
    return checks + await doctor.check_hosts(known_hosts(), Home.locate())


def _problems(app: "App") -> list[str]:
    try:
        app.broker.builtins.aliases()  # loads the owner's primitives and the plugins' tools
        return [problem for told in app.broker.problems for problem in told()]
    except SutlerError:  # the state is damaged, which is a finding of its own
        return list(app.runtime.settings.problems)


def _check_sources(app: "App") -> list["Check"]:
    """From what has happened to them. None is started."""
    from sutler.broker.health import health_of, reason_of
    from sutler.hosts.doctor import Check

    try:
        app.broker.catalog.refresh()
    except SutlerError:  # the state is damaged, which is a finding of its own
        return []
    sources, runtime, checks = app.broker.catalog.sources, app.runtime, []
    for alias, health in health_of(runtime.audit, sources.values()).items():
        if health.is_broken:
            detail = f"{alias}: {health.sentence} {reason_of(runtime.details, health, sources[alias])}"
            checks.append(Check("source", "warning", runtime.secrets.redact(detail.strip()), health.next))
    return checks or [Check("sources", "ok", f"{len(sources)} connected, and none is known to be broken")]


def _check_space(app: "App") -> list["Check"]:
    from sutler.broker.operations.disk_usage import can_be_freed, space_used
    from sutler.hosts.doctor import Check

    def largest(sizes: dict[str, int]) -> str:
        names = sorted(sizes, key=lambda name: -sizes[name])
        return ", ".join(f"{name} {size(sizes[name])}" for name in names[:LARGEST] if sizes[name] >= NOTABLE_BYTES)

    try:
        space, unneeded = space_used(app.runtime.home, app.broker.catalog.records()), can_be_freed(app.broker)
    except (SutlerError, OSError):  # the state is damaged, which is a finding of its own
        return []
    detail = ": ".join(filter(None, [size(sum(space.areas.values())), largest(space.areas)]))
    detail += f". `sutler clean` frees {size(unneeded)}" if unneeded >= NOTABLE_BYTES else ""
    details = {"space": detail, "packages": largest(space.packages), "data": largest(space.data)}
    return [Check(name, "ok", detail) for name, detail in details.items() if detail]


async def _check_registry(discovery: "Discovery") -> "Check":
    from sutler.hosts.doctor import Check
    from sutler.net.client import shown_url

    if (registry := discovery.refresher.registry) is None:
        return Check("registry", "ok", "turned off: registry_url is empty")
    try:
        await registry.page({"limit": "1"}, REGISTRY_SECONDS)
    except SutlerError as error:
        fix = "Check the network, HTTPS_PROXY and registry_url. Until then, search uses what is on this machine."
        return Check("registry", "warning", error.message, fix)
    return Check("registry", "ok", f"{shown_url(registry.url)} answers")


def _check_index(discovery: "Discovery") -> "Check":
    from sutler.hosts.doctor import Check

    state, size = discovery.mirror.sync_state(), discovery.mirror.size()
    if not state.complete:
        online = "Run `sutler sync`, or let the first search start it."
        fix = online if discovery.refresher.registry else "Set registry_url, or run `sutler sync --from FILE`."
        return Check("index", "warning", f"The copy of the registry is incomplete, with {size} entries.", fix)
    when = time.strftime("synced on %Y-%m-%d", time.localtime(state.synced)) if state.synced else "from a file"
    return Check("index", "ok", f"{size} entries, {when}")


def _check_model(discovery: "Discovery", cache: Path) -> "Check":
    from sutler.discovery.search.vectors import Vectors
    from sutler.discovery.search.worker_main import backlog
    from sutler.hosts.doctor import Check

    model = discovery.embedder.model
    if model.off:
        return Check("model", "ok", "turned off: search matches keywords only")
    try:
        vectors = Vectors(cache, model.load())
    except SutlerError as error:
        return Check("model", "warning", f"{error.message} Search matches keywords only.", error.next)
    waiting = len(backlog(discovery.mirror, vectors)[1])
    vectors.cache.close()
    if waiting:
        return Check("model", "warning", f"{waiting} entries are not embedded yet.", "Run `sutler sync`.")
    return Check("model", "ok", f"loads from {model.folder}")
