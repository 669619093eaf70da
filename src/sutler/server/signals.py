"""The signals with which hosts and service managers stop a server."""

import asyncio
import contextlib
import signal


def on_stop_signal() -> asyncio.Event:
    signalled = asyncio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with contextlib.suppress(AttributeError, NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(getattr(signal, name), signalled.set)
    return signalled
