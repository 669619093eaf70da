"""Installing a connected source again, unchanged, when its files have gone."""

from sutler.broker.catalog import Catalog
from sutler.broker.reasons import note_error
from sutler.core.context import Context
from sutler.core.data import digest
from sutler.core.errors import SutlerError
from sutler.core.source import Connector, SourceRecord
from sutler.runtime import Runtime
from sutler.storage.locks import lock


async def reinstall(runtime: Runtime, catalog: Catalog, connector: Connector, alias: str, context: Context) -> None:
    """It keeps its data, secrets and grants. If its files are now elsewhere, every process starts it afresh."""

    def save(before: SourceRecord, after: SourceRecord) -> None:
        with runtime.store.transaction():
            catalog.refresh()
            if (now := catalog.sources.get(alias)) and now.record.setup == before.setup:
                connector.verified(after)
                if digest(after.setup) != digest(before.setup):  # as stored, where a tuple is a list
                    catalog.amend(alias, setup=after.setup)
                    catalog.restart(alias)

    async with lock(runtime.home.reconfiguring(alias)):
        catalog.refresh()
        if not (stored := catalog.sources.get(alias)) or connector.is_installed(record := stored.record):
            return
        try:
            await runtime.store.write(save, record, await connector.reinstall(record, context))
        except SutlerError as error:
            runtime.audit.record("reinstall", alias=alias, **note_error(runtime, error), version=record.version)
            error.message = f"The files of {alias}, or their Python, are gone. {error.message}"
            raise
        runtime.audit.record("reinstall", alias=alias, status="ok", version=record.version)
