"""Delivery around every call: finds out whether it involves files, and keeps what its answer must say of them."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import FIFOCache
from msgspec.structs import replace

from sutler.broker.delivery.arguments import Fields, names_in, path_fields, redirected, with_page_url
from sutler.broker.delivery.project_files import ProjectFiles
from sutler.broker.delivery.report import Report
from sutler.broker.delivery.source_call import KEPT, SharedState, SourceCall
from sutler.broker.delivery.staging import Places
from sutler.broker.resolve import Target
from sutler.broker.results.handles import Handles
from sutler.core.context import Context, Door
from sutler.core.data import Json
from sutler.core.namespaces import short_name
from sutler.core.source import Capability
from sutler.runtime import Runtime

if TYPE_CHECKING:
    from sutler.broker.delivery.work_folder import ProjectFolder

Send = Callable[[Target, Json, Context], Awaitable[Json]]


class Deliveries:
    """Delivers for all the calls of one process."""

    def __init__(self, runtime: Runtime, handles: Handles) -> None:
        self._runtime = runtime
        self._handles = handles
        self._shared = SharedState()
        # Both are keyed by the id of the object that is kept with the value.
        self._fields: FIFOCache[int, tuple[Capability, Fields]] = FIFOCache(KEPT)
        self._untold: FIFOCache[int, tuple[Context, Report]] = FIFOCache(KEPT)

    async def run(self, target: Target, arguments: Json, context: Context, send: Send) -> Json:
        """Makes the call. What it made is then in the `notice` for this context."""
        record, instance = target.record, target.instance
        if not instance:  # a built-in may make calls of its own
            is_nested = context.depth and context.door != Door.TRIGGER
            return await send(target, arguments, context if is_nested else replace(context, outermost=context))
        if not record.runs_code or record.as_in_host or context.door == Door.PROBE or context.is_test:
            return await send(target, arguments, context)
        if not instance.own_folders:
            instance.own_folders = self._watch_folders(target)
        began, fields = time.time_ns(), self._fields_of(target)
        if "url" in fields and context.project:
            arguments = with_page_url(target.capability.name, arguments, context.project)
        result = None
        if not (fields and any(names_in(arguments, fields))):
            result = await send(target, arguments, context)
            if not (self._shared.watch.has_changes(instance.own_folders) or record.access.write):
                return result
        report = Report(self._runtime, self._handles, context)
        call = SourceCall(self._runtime, self._shared, target, context.project, report, began)
        try:
            if result is not None:
                return await call.collect(result)
            from sutler.broker.delivery.attempts import Attempts

            attempts = Attempts(target, call, report, dict(names_in(arguments, fields)))
            return await attempts.run(lambda paths: send(target, redirected(arguments, fields, paths), context))
        finally:
            self._tell(context, report)

    def work_folder(self, folder: Path, maker: str, context: Context, *, reads: bool) -> "ProjectFolder":
        from sutler.broker.delivery.work_folder import ProjectFolder

        files = ProjectFiles(self._runtime, context.project, maker, short_name(maker)) if context.project else None
        is_confined = self._runtime.processes.backend().name != "none"
        report = Report(self._runtime, self._handles, context)
        tell = partial(self._tell, context, report)
        return ProjectFolder(folder, files, report, tell, reads=reads, is_confined=is_confined)

    def notice(self, context: Context) -> Json:
        """For the answer that the caller reads. It includes the files of the calls that its code has made."""
        untold = self._untold.pop(id(context), None) if self._untold.currsize else None
        report, late = untold and untold[1], self._shared.late_reports
        if late.currsize and (earlier := late.pop((context.host, context.project), None)):
            report = report.merged(earlier) if report else earlier
        return report.shown() if report else {}

    def _tell(self, context: Context, report: Report) -> None:
        reader = context.outermost if context.depth and context.door != Door.TRIGGER else context
        if reader and (report.entries or report.advice):
            earlier = self._untold.get(id(reader))
            self._untold[id(reader)] = reader, report.merged(earlier[1] if earlier else None)

    def _fields_of(self, target: Target) -> Fields:
        try:
            return self._fields[id(target.capability)][1]
        except KeyError:
            fields = path_fields(target.source.schema(target.capability))
            self._fields[id(target.capability)] = target.capability, fields
            return fields

    def _watch_folders(self, target: Target) -> tuple[str, ...]:
        places, sandbox = Places(self._runtime.home, target.record, None), target.source.sandbox_files()
        roots = tuple(map(str, [places.outbox, places.home, *([sandbox.temporary] if sandbox else [])]))
        for root in roots:
            self._shared.watch.cover(root)
        return roots
