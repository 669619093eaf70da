"""The services that one Sutler process shares among its packages."""

import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sutler.audit.log import Audit
from sutler.config.home import Home
from sutler.config.settings import Settings
from sutler.secrets.store import Secrets
from sutler.storage.store import Store

if TYPE_CHECKING:
    from sutler.sandbox.launcher import Processes
    from sutler.storage.details import Details
    from sutler.storage.trash import Trash


class Runtime:
    """Settings, the database, secrets, the audit and child processes. The slow ones are made on first use."""

    def __init__(self, home: Home, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        home.create()
        self.home = home
        self.settings = settings
        self.clock = clock
        self._folder = _working_folder()
        self.store = Store(home.database)
        self.secrets = Secrets(home, settings, self.store)
        self.audit = Audit(home.audit, self.secrets.redact)

    @cached_property
    def processes(self) -> "Processes":
        from sutler.sandbox.launcher import Processes

        return Processes(self.home, self.settings, self.audit, self.secrets.redact, self._folder)

    @cached_property
    def trash(self) -> "Trash":
        from sutler.storage.trash import Trash

        return Trash(self.store, self.home.root / "trash", self.clock)

    @cached_property
    def details(self) -> "Details":
        from sutler.storage.details import Details

        return Details(self.home.details, self.clock)

    async def close(self) -> None:
        if "processes" in vars(self):
            await self.processes.close()
        if "details" in vars(self):
            await self.details.close()
        await self.store.flush()
        self.audit.close()
        self.store.close()


def _working_folder() -> Path | None:
    """By its name at the start: later the process itself may be in a folder that was moved or deleted."""
    try:
        return Path.cwd()
    except OSError:
        return None
