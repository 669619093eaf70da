"""The resident Sutler's stderr: one JSON object a line."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from sutler.core.data import dumps


class JsonLines(logging.Formatter):
    redact: Callable[[Any], Any] = staticmethod(lambda value: value)

    def format(self, record: logging.LogRecord) -> str:
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        line = {
            "time": stamp,
            "level": record.levelname.lower(),
            "message": record.getMessage().removeprefix("sutler: "),
        }
        line |= getattr(record, "fields", {})
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return dumps(self.redact(line))


def log_as_json() -> JsonLines:
    handler, formatter = logging.StreamHandler(), JsonLines()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("sutler").setLevel(logging.INFO)
    # Python's own reports of an exception are bare tracebacks.
    sys.excepthook = lambda kind, error, traceback: _uncaught(error)
    sys.unraisablehook = lambda report: _uncaught(report.exc_value)
    threading.excepthook = lambda report: _uncaught(report.exc_value)
    return formatter


def _uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        logging.getLogger("sutler").error("uncaught exception", exc_info=error)
