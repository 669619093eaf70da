"""Running sources: started on first use, compared with their pins, stopped when idle, replaced if they crash or hang.

A restart loses what a server held in memory, so each host that had used it is told with its next call.
"""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sutler.broker.catalog import Catalog, CatalogEntry
from sutler.core.context import Context, Door
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.source import Connector, Listing, SourceCallbacks, SourceRecord
from sutler.runtime import Runtime
from sutler.tasks import Tasks

if TYPE_CHECKING:
    from sutler.broker.projects import Lack

BACK_OFF_SECONDS = (0, 0.5, 1, 2, 4, 8)  # before a start, by the number of failures in a row less one
HUNG_SECONDS = 3  # after a call has timed out, for the server to show that it is alive
HUNG_AFTER_TIMEOUTS, HUNG_AFTER_CANCELS = 2, 3  # calls in a row: a server may list its tools and yet run none
RELIST_SECONDS = 0.5  # the least time between two listings of one source

Review = Callable[[SourceRecord, Listing], dict[str, str]]
Key = tuple[str, str]  # the alias and, for a source that works in the project, the project


class RestartNotices:
    """Remembers which hosts have lost a server's state, until each has called that server again and been told."""

    def __init__(self) -> None:
        self._lost: dict[str, dict[str, str]] = {}  # host → alias → why
        self._due: dict[str, dict[str, str]] = {}  # likewise, once the host has called the new process

    def state_lost(self, instance: "Instance", reason: str) -> None:
        for host in instance.hosts if instance.source.keeps_state else ():
            self._lost.setdefault(host, {})[instance.record.alias] = reason
        instance.hosts.clear()

    def called(self, instance: "Instance", host: str) -> None:
        """Its first call of this instance, or the first since its state was lost."""
        if instance.key:
            instance.hosts.add(host)
            if reason := self._lost.get(host, {}).pop(instance.record.alias, None):
                self._due.setdefault(host, {})[instance.record.alias] = reason

    def notice(self, context: Context) -> Json:
        """What this host has yet to be told; empty when there is nothing."""
        if context.host not in self._due or context.door not in (Door.TOOL, Door.MOUNT):
            return {}
        told = " ".join(
            f"{alias} {reason}, so it was started afresh for this call. Whatever it held only in memory, such as "
            "open pages, variables or a login, is gone."
            for alias, reason in self._due.pop(context.host).items()
        )
        return {"restarted": told}

    def forget_host(self, host: str) -> None:
        self._lost.pop(host, None)
        self._due.pop(host, None)


class Instance:
    """One copy of a source, from before its start to its end. It is in the pool for as long as it has a `key`."""

    def __init__(self, pool: "Pool", record: SourceRecord, connector: Connector) -> None:
        self.record = record
        self.connector = connector
        self.key: Key | None = None
        self.lack: Lack | None = None  # why it cannot work for its callers
        self.generation = -1  # of the catalog's entry that it was made from
        self.starting: asyncio.Task[None] | None = None
        self.ready = False
        self.ended = ""  # why, once it has
        self.stale = False  # it has announced a change, so its tools must be listed again
        self.relisting = False
        self.busy = 0  # how many calls are using it
        self._is_checked = False
        self.own_folders: tuple[str, ...] = ()  # in which delivery watches for its new files
        self.projects: set[Path | None] = set()  # in which a call of it has worked
        self.hosts: set[str] = set()  # that have called it
        self.unanswered: list[float] = []  # when each of the latest calls was given up, if none has been answered since
        self.checking = False  # whether it is hung
        self.used = time.monotonic()
        self.source = connector.open(
            record,
            SourceCallbacks(
                changed=lambda: pool.on_changed(self),
                ended=lambda reason: pool.on_ended(self, reason),
                reset=lambda reason: pool.restarts.state_lost(self, reason),
                notified=lambda method, params: pool.on_notified(self, method, params),
            ),
        )

    def is_spent(self) -> bool:
        """Whether it has ended or is outdated, so that a call needs a new instance."""
        return bool(self.ended) or (self.ready and not self._is_checked and self.is_outdated())

    def is_outdated(self) -> bool:
        """Checked once in each turn of the event loop, since the calls of one turn had all arrived before it began."""
        if self._is_checked:
            return False
        if self.source.outdated():
            return True
        self._is_checked = True
        asyncio.get_running_loop().call_soon(setattr, self, "_is_checked", False)
        return False


class Pool:
    """The running sources of this process: one instance for each alias, or for each alias and project."""

    def __init__(
        self, runtime: Runtime, catalog: Catalog, connector: Callable[[str], Connector], review: Review
    ) -> None:
        self.listeners: list[Callable[[SourceRecord, str, Json], None]] = []  # for notifications that belong to no call
        self.restarts = RestartNotices()
        self._runtime = runtime
        self._catalog = catalog
        self._connector = connector
        self._review = review
        self._instances: dict[Key, Instance] = {}
        self._retired: list[Instance] = []  # reconfigured or removed, but still answering a call
        self._failures: dict[str, tuple[int, float]] = {}  # alias → how many in a row, and when the last was
        self._tasks = Tasks()
        self._stopping = Tasks()
        catalog.listeners.append(self._drop_outdated)

    def trial(self, record: SourceRecord) -> Instance:
        """An instance that nobody else can reach. Its maker closes it, or hands it to `adopt`."""
        return Instance(self, record, self._connector(record.kind))

    def get(self, stored: CatalogEntry, project: Path | None) -> Instance:
        """Has no effect until it is started."""
        key = _key(stored.record, project)
        if (
            (instance := self._instances.get(key))
            and instance.ready
            and instance.is_outdated()  # a call that it is busy with may finish, but no other joins it
        ):
            self._retire(instance, "was stopped because its files or its set-up had changed")
        # Until it has started, the project's folders may come and go.
        if (instance := self._instances.get(key)) is None or not (instance.ready or instance.starting):
            from sutler.broker.projects import follow

            record, lack = follow(stored.record, project, self._runtime.home)
            if instance and (instance.record.access, instance.lack) != (record.access, lack):
                self._retire(instance)
            if key not in self._instances:
                instance = self._instances[key] = self.trial(record)
                instance.key, instance.generation, instance.lack = key, stored.generation, lack
        instance = self._instances[key]
        if instance.record.tool_rules != stored.record.tool_rules:  # they change without a restart
            instance.record = replace(instance.record, tool_rules=stored.record.tool_rules)
        return instance

    def adopt(self, instance: Instance, stored: CatalogEntry | None, project: Path | None) -> None:
        """Keep a started trial for the calls that follow, unless its source is gone or already running."""
        key = _key(instance.record, project)
        if not stored or ((other := self._instances.get(key)) and (other.ready or other.busy)):
            self._stop(instance)
            return
        if other:
            self._retire(other)
        instance.key, instance.generation, instance.ready = key, stored.generation, True
        instance.used = time.monotonic()
        self._instances[key] = instance
        if instance.ended:
            self._retire(instance)
        elif instance.stale:
            self.on_changed(instance)

    async def start(self, instance: Instance) -> None:
        """Callers that race share one start, and one who gives up does not cancel it."""
        if instance.starting is None:
            instance.starting = self._tasks.start(self._start(instance))
        await asyncio.wait([instance.starting])
        if not instance.starting.cancelled():
            instance.starting.result()

    def succeeded(self, alias: str) -> None:
        self._failures.pop(alias, None)

    async def replace_if_hung(self, instance: Instance, began: float) -> bool:
        """After the timeout of a call that `began` then. Returns whether the next call will get a new process."""
        return self._gave_up(instance, began, HUNG_AFTER_TIMEOUTS) or not await self._check(instance, HUNG_SECONDS)

    def watch_for_hang(self, instance: Instance, began: float, *, silent_since: float) -> None:
        """After a cancelled call: most hosts give up sooner than `call_timeout`, and the server may only be slow."""
        if time.monotonic() - silent_since >= HUNG_SECONDS:
            self._gave_up(instance, began, HUNG_AFTER_CANCELS)
        if instance.key and not instance.checking:
            instance.checking = True
            checking = self._tasks.start(self._check(instance, self._runtime.settings.call_timeout))
            checking.add_done_callback(lambda _: setattr(instance, "checking", False))

    async def check_running(self, stored: CatalogEntry, project: Path | None) -> bool:
        """Replaces the running copy if it is hung. False if it is silent but in a call, which is left to go on."""
        instance = self._instances.get(_key(stored.record, project))
        if instance is None or not instance.ready:
            return True
        if instance.busy:
            return await instance.source.responds(HUNG_SECONDS)
        if len(instance.unanswered) >= HUNG_AFTER_TIMEOUTS:
            self._hung(instance, now=True)
        await self._check(instance, HUNG_SECONDS)
        return True

    def is_running(self, alias: str) -> bool:
        return any(key[0] == alias and instance.ready for key, instance in self._instances.items())

    def sweep(self) -> None:
        idle_since = time.monotonic() - self._runtime.settings.idle_timeout
        for instance in list(self._instances.values()):
            if not instance.busy and instance.used < idle_since:
                self._retire(instance, f"was stopped after {self._runtime.settings.idle_timeout:g} s without a call")
        for instance in [instance for instance in self._retired if not instance.busy]:
            self._retired.remove(instance)
            self._stop(instance)

    async def stop(self, alias: str) -> None:
        """End it now, calls in flight included."""
        for instance in (*self._instances.values(), *self._retired):
            if instance.record.alias == alias:
                self._retire(instance, now=True)
        await self._stopping.wait(30)

    async def close(self) -> None:
        await self._tasks.close()
        for instance in (*self._instances.values(), *self._retired):
            self._retire(instance, now=True)
        await self._stopping.wait(30)

    def on_changed(self, instance: Instance) -> None:
        instance.stale = True
        if instance.key and instance.ready and not instance.relisting:
            instance.relisting = True
            self._tasks.start(self._relist(instance))

    def on_ended(self, instance: Instance, reason: str) -> None:
        instance.ended = reason
        if instance.key and instance.ready:
            self._retire(instance, reason, now=True)
            self._failed(instance, "crash", f"The server {reason}.")

    def on_notified(self, instance: Instance, method: str, params: Json) -> None:
        for listener in self.listeners if instance.key else ():
            listener(instance.record, method, self._runtime.secrets.redact(params))

    async def _start(self, instance: Instance) -> None:
        from sutler.files.descriptors import raise_descriptor_limit

        raise_descriptor_limit()
        record = instance.record
        if failures := self._failures.get(record.alias):
            pause = BACK_OFF_SECONDS[min(failures[0], len(BACK_OFF_SECONDS)) - 1]
            await asyncio.sleep(failures[1] + pause - time.monotonic())
        try:
            await self._runtime.secrets.fetch(record.identity)
            await instance.source.start()
            await self._list(instance)
        except Exception as error:
            self._retire(instance, now=True)
            self._failed(instance, "restore", error.message if isinstance(error, SutlerError) else repr(error))
            raise
        instance.ready, instance.used = True, time.monotonic()
        self._catalog.note_error(record.alias, None)
        self._runtime.audit.record("restore", alias=record.alias, status="ok", sandbox=record.sandbox)
        if instance.ended:
            self.on_ended(instance, instance.ended)
        elif instance.stale:
            self.on_changed(instance)

    async def _list(self, instance: Instance) -> None:
        instance.stale = False
        await self._runtime.store.write(self._store_listing, instance, await instance.source.listing())

    def _store_listing(self, instance: Instance, listing: Listing) -> None:
        """Writes nothing if the definitions are as they were."""
        self._catalog.refresh()
        if (stored := self._catalog.sources.get(instance.record.alias)) and stored.generation == instance.generation:
            held = self._review(stored.record, listing)
            self._catalog.relist(stored, stored.merged(listing, instance.record), held)
            if listing.capabilities != stored.listing.capabilities:
                self._runtime.audit.record("changed", alias=stored.record.alias, status="ok", held=list(held))

    async def _relist(self, instance: Instance) -> None:
        try:
            while instance.stale and instance.key:
                await self._list(instance)
                await asyncio.sleep(RELIST_SECONDS)
        except SutlerError:
            self._retire(instance)  # its definitions are unknown, so the next use starts afresh
        finally:
            instance.relisting = False

    async def _check(self, instance: Instance, seconds: float) -> bool:
        """Whether it responds. If not, it is stopped."""
        if not instance.key or await instance.source.responds(seconds):
            return True
        self._hung(instance, now=True)
        return False

    def _gave_up(self, instance: Instance, began: float, limit: int) -> bool:
        """Count an unanswered call, and replace the server at the limit. Calls that overlap count as one."""
        if instance.key and instance.source.keeps_state and began >= max(instance.unanswered, default=began):
            instance.unanswered.append(time.monotonic())
        if is_hung := len(instance.unanswered) >= limit:
            self._hung(instance, now=False)
        return is_hung

    def _hung(self, instance: Instance, *, now: bool) -> None:
        if instance.key:
            self._retire(instance, "had stopped answering", now=now)
            self._failed(instance, "crash", "The server stopped answering, and was ended.")

    def _failed(self, instance: Instance, event: str, message: str) -> None:
        alias = instance.record.alias
        self._failures[alias] = self._failures.get(alias, (0, 0))[0] + 1, time.monotonic()
        self._runtime.audit.record(event, alias=alias, status="error", message=message)
        self._catalog.note_error(alias, self._runtime.secrets.redact(message))

    def _drop_outdated(self) -> None:
        for instance in list(self._instances.values()):
            stored = self._catalog.sources.get(instance.record.alias)
            if not stored or stored.generation != instance.generation:
                self._failures.pop(instance.record.alias, None)
                if not stored:
                    instance.hosts.clear()  # whatever takes its alias next is not a restart of it
                self._retire(instance, "was reconfigured", now=not stored)

    def _retire(self, instance: Instance, reason: str = "was stopped", *, now: bool = False) -> None:
        """No new call reaches it. It stops once it is free, or `now`. The reason follows its alias in a sentence."""
        if instance.key:
            self.restarts.state_lost(instance, reason)
            del self._instances[instance.key]
            instance.key = None
            self._retired.append(instance)
        if instance in self._retired and (now or not instance.busy):
            self._retired.remove(instance)
            self._stop(instance)

    def _stop(self, instance: Instance) -> None:
        async def stop() -> None:
            if starting := instance.starting:
                starting.cancel()
                await asyncio.wait([starting])
            await instance.source.close()

        instance.ended = instance.ended or "was stopped"
        self._stopping.start(stop())


def _key(record: SourceRecord, project: Path | None) -> Key:
    return record.alias, str(project or "") if record.runs_per_project else ""
