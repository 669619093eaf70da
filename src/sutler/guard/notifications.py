"""Tells the owner on their desktop that something waits. It names the source, and nothing that would be sent to it."""

import contextlib
import os

from sutler.core.context import Context, Door
from sutler.core.namespaces import short_name
from sutler.core.text import summary
from sutler.runtime import Runtime
from sutler.storage.locks import try_lock

QUIET_SECONDS = 30  # after a notification, in all processes


def tell_owner(runtime: Runtime, context: Context, alias: str, need: str) -> None:
    """`need` is in Sutler's own words. A failure to show it never affects the call."""
    if not runtime.settings.notify or is_owner_present(context):
        return
    from sutler.process.desktop import notify

    with contextlib.suppress(OSError):
        if _starts_burst(runtime):
            name = summary(runtime.secrets.redact(short_name(alias)), 40)
            notify(f"An agent waits for {need}: {name}. Run “sutler approve” or “sutler console”.")


def is_owner_present(context: Context) -> bool:
    """Whether the call is the owner's own, in the console or at a terminal."""
    return context.host == "console" or (
        context.confirm is not None and (context.is_command or context.door == Door.CLI)
    )


def _starts_burst(runtime: Runtime) -> bool:
    marker, now = runtime.home.locks / "notified", runtime.clock()
    is_first = not marker.exists()
    with try_lock(marker) as held:
        if not held or (not is_first and abs(now - marker.stat().st_mtime) < QUIET_SECONDS):
            return False
        os.utime(marker, (now, now))
    return True
