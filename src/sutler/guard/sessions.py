"""Which hosts' sessions are still open, in any Sutler process. A rule for one session lasts no longer."""

import contextlib
from pathlib import Path

from sutler.core.data import digest
from sutler.storage.locks import try_lock


def is_session(host: str) -> bool:
    """A command ends with its answer, and the console never disconnects."""
    return host != "console" and not host.startswith("cli:")


class OpenSessions:
    """A session holds a lock from its first request for approval. The system releases it if the process is killed."""

    def __init__(self, locks: Path) -> None:
        self._locks = locks
        self._held: dict[str, contextlib.ExitStack] = {}

    def hold(self, host: str) -> None:
        if host in self._held or not is_session(host):
            return
        with contextlib.ExitStack() as stack:
            if stack.enter_context(try_lock(self._path(host))):
                self._held[host] = stack.pop_all()

    def is_open(self, host: str) -> bool:
        with try_lock(self._path(host)) as was_free:
            return not was_free

    def end(self, host: str) -> None:
        if held := self._held.pop(host, None):
            held.close()
        with contextlib.suppress(OSError):
            self._path(host).unlink()

    def _path(self, host: str) -> Path:
        return self._locks / f"session-{digest(host)[:24]}"
