"""Describes a failure for the owner: its status, a short redacted reason, and whose fault it may be."""

import contextlib
import re
from collections.abc import Callable
from enum import StrEnum, auto
from http import HTTPStatus
from typing import Any

from sutler.core.data import Json, decode, dumps, mapping
from sutler.core.errors import Code, NeedsInput, SutlerError
from sutler.core.failures import blames_request, final_failure
from sutler.core.mcp import INVALID_PARAMS
from sutler.core.results import text_of
from sutler.core.source import SourceRecord
from sutler.core.text import summary
from sutler.guard.checks.settings import masked
from sutler.runtime import Runtime

MAX_REASON = 240
MAX_PARSED = 1 << 18  # a longer result is taken as text
MAX_NESTING = 5
# Where services put their words in an error object, the most telling first.
WORDS = ("message", "error_description", "detail", "msg", "error", "errors", "reason", "title", "text", "body")
DOWN_CODES = (Code.UNREACHABLE, Code.CONNECTION_LOST)
REFUSAL_CODES = (Code.TOOL_ERROR, Code.SOURCE_ERROR, Code.AGENT_ERROR, Code.HTTP_ERROR)  # of the request, or not
ERROR_CODES = (Code.SOURCE_STOPPED, Code.SESSION_LOST, Code.NOT_MCP, Code.BAD_REPLY, Code.TIMEOUT)
STATUSES = {"http_status": "HTTP", "exit_code": "Exit code", "rpc_code": "JSON-RPC"}
_PAGE = re.compile(r"\s*<(!doctype|html|head|body)\b", re.IGNORECASE)


class Fault(StrEnum):
    """What a failure says about its source. The audit holds it as `fault`, for `health.py`."""

    DOWN = auto()  # its service was not reached
    KEY = auto()  # its key or login is refused, or missing
    ERROR = auto()  # it failed, and nothing points to the request
    NOT_FOUND = auto()  # HTTP 404: a wrong argument or, if every operation has it, a wrong base URL
    REQUEST = auto()  # it answered that the request is wrong


def note_error(runtime: Runtime, error: SutlerError, source: SourceRecord | None = None, **more: Any) -> Json:
    """Keep the reason, and return the fields for the audit. `source` is given if the call got as far as that."""
    fields: Json = {"status": error.status, "code": error.code}
    if reference := error.details.get("reference"):  # the request says the rest
        return fields | {"reference": reference}
    redact = runtime.secrets.redact
    detail = _statuses(error.details) | _reason(_with_cause(redact(error.message), error.details, redact))
    lacks_key = isinstance(error, NeedsInput) and any(missing.secret for missing in error.missing)
    fault = source and _fault(Code.UNAUTHORIZED if lacks_key else error.code, detail, source)
    return fields | ({"fault": fault} if fault else {}) | {"detail": runtime.details.keep(detail | more)}


def note_result(runtime: Runtime, result: Json, source: SourceRecord | None, **more: Any) -> Json:
    """As `note_error`, for a result that has `isError`."""
    redact = runtime.secrets.redact
    text = redact(text_of(result) or dumps(result.get("structuredContent") or ""))
    value: Any = text
    if len(text) < MAX_PARSED:
        with contextlib.suppress(ValueError, RecursionError):
            value = redact(decode(text))
    detail = _statuses(mapping(value))
    body = mapping(value).get("body") if detail else value
    said = _words_in(value) or (dumps(body) if body and not isinstance(body, str) else "")
    detail |= _reason(_with_cause(said, mapping(value), redact) or _phrase(detail.get("http_status", 0)))
    fields: Json = {"status": "error", "code": Code.TOOL_ERROR}
    fields |= {"fault": _fault(Code.TOOL_ERROR, detail, source)} if source else {}
    return fields | {"detail": runtime.details.keep(detail | more)}


def note_verdict(runtime: Runtime, found: Json) -> Json:
    """The audit's fields for a verify that did not reach the service, or whose probes all failed."""
    if (service := found.get("service")) and service["reached"] is False:
        fault, said = Fault.DOWN, service["note"]
    else:
        fault, said = Fault.ERROR, found["probes"][0]["error"]
    return {"fault": fault, "detail": runtime.details.keep(_reason(runtime.secrets.redact(said)))}


def reason_text(detail: Json) -> str:
    """A kept reason after its status, as in "HTTP 429: Slow down"."""
    reason = str(detail.get("reason", ""))
    status = ", ".join(f"{label} {detail[key]}" for key, label in STATUSES.items() if key in detail)
    return f"{status}: {reason}" if status else reason


def _fault(code: str, detail: Json, source: SourceRecord) -> Fault | None:
    # A program's HTTP status may be that of any address which the agent gave it.
    status = 0 if source.runs_code and code == Code.TOOL_ERROR else detail.get("http_status", 0)
    if code == Code.UNAUTHORIZED or status == 401:
        return Fault.ERROR if status == 403 else Fault.KEY
    if code in DOWN_CODES or status in (502, 503, 504):
        return Fault.DOWN
    if code in ERROR_CODES or status in (402, 403, 407, 408, 429) or status >= 500:
        return Fault.ERROR
    if code not in REFUSAL_CODES:
        return None
    if status >= 400:
        return Fault.NOT_FOUND if status == 404 else Fault.REQUEST
    is_request = blames_request(detail["reason"], by_code=detail.get("rpc_code") == INVALID_PARAMS)
    return Fault.REQUEST if is_request else Fault.ERROR


def _statuses(fields: Json) -> Json:
    http = fields.get("http_status", fields.get("status"))
    found = {
        "http_status": http if isinstance(http, int) and 300 <= http < 600 else None,
        "exit_code": fields.get("exit_code"),
        "rpc_code": mapping(fields.get("error")).get("code"),
    }
    return {name: number for name, number in found.items() if type(number) is int and abs(number) < 1 << 32}


def _words_in(value: Any, depth: int = 0) -> str:
    if isinstance(value, str):
        return "" if _PAGE.match(value) else value.strip()
    if depth == MAX_NESTING:
        return ""
    inner = value[:1] if isinstance(value, list) else [mapping(value).get(key) for key in WORDS]
    return next(filter(None, (_words_in(part, depth + 1) for part in inner if part)), "")


def _with_cause(said: str, fields: Json, redact: Callable[[str], str]) -> str:
    """A long text is cut to its cause, and a program's last complaint is added."""
    if len(said) > MAX_REASON and "\n" in said:
        said = final_failure(said) or said
    stderr = redact(fields["stderr"]).strip() if isinstance(fields.get("stderr"), str) else ""
    cause = final_failure(stderr) or stderr.rpartition("\n")[2]
    return (
        said if summary(cause, 60).rstrip("…") in " ".join(said.split()) else f"{summary(said, MAX_REASON * 4)} {cause}"
    )


def _reason(text: str) -> Json:
    return {"reason": summary(masked(text[: MAX_REASON * 8]), MAX_REASON).encode(errors="replace").decode()}


def _phrase(status: int) -> str:
    return next((known.phrase for known in HTTPStatus if known == status), "It gave no reason.")
