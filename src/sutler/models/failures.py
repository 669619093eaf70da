"""Turns what a model service or its library raises into one of a few errors, each with its remedy."""

import re
from collections.abc import Iterator
from typing import Any

from sutler.core.data import Json, mapping, sequence, string
from sutler.core.errors import Code, SutlerError
from sutler.core.providers import ProviderInfo
from sutler.core.text import summary

REMEDIES = {
    Code.AUTH_FAILED: "The owner must check `api_key` in [providers.{id}].",
    Code.NOT_FOUND: "See llm.models for the names. If that fails too, the owner must check `base_url`, "
    "which for an OpenAI-compatible service usually ends in /v1.",
    Code.RATE_LIMITED: "Wait, then try again.",
    Code.QUOTA_EXCEEDED: "The owner must check the account's credit and limits.",
    Code.CONTEXT_TOO_LONG: "Send less text at a time, or in a chat lower `max_tokens`.",
    Code.UNSUPPORTED: "Leave that option out, or name another model.",
    Code.BAD_REQUEST: "Correct the request and try again.",
    Code.CONTENT_FILTERED: "The service will not answer this request.",
    Code.REDIRECTED: "Sutler follows no redirect here. The owner must put the final address in `base_url`.",
    Code.PROVIDER_ERROR: "Try again later, or name another `provider`.",
    Code.BAD_REPLY: "Try again. If it persists, the owner must check `kind` and `base_url` in [providers.{id}].",
}
# Compatible servers, Ollama and Gemini have no code for these.
_TOO_LONG = re.compile(r"context (size|length|window)|number of tokens allowed", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"does not support (tools|chat|embeddings)")
_BY_STATUS = {
    401: Code.AUTH_FAILED,
    402: Code.QUOTA_EXCEEDED,
    403: Code.AUTH_FAILED,
    404: Code.NOT_FOUND,
    429: Code.RATE_LIMITED,
}


class Unstreamed(Exception):
    """A server answered a request for a stream with one whole reply."""

    def __init__(self, body: bytes) -> None:
        self.body = body


def failure(code: Code, info: ProviderInfo, what: str, **details: Any) -> SutlerError:
    return SutlerError(code, f"{info.id} {what.rstrip('.')}.", REMEDIES[code].format(id=info.id), **details)


def refusal(
    info: ProviderInfo, status: int, body: Any, *, code: Code | None = None, wait: float | None = None
) -> SutlerError:
    """An HTTP error. `code` is given when more is known than the status says."""
    reason, details = reason_in(body), _google_details(body)
    if status == 400 and "api key" in reason.lower():  # Gemini's answer to a wrong key
        code = Code.AUTH_FAILED
    elif status in (400, 413) and not code and _TOO_LONG.search(reason):
        code = Code.CONTEXT_TOO_LONG
    elif _UNSUPPORTED.search(reason):
        code = Code.UNSUPPORTED
    if any("PerDay" in string(mapping(quota).get("quotaId")) for quota in sequence(details.get("violations"))):
        code, wait = Code.QUOTA_EXCEEDED, None  # the delay that comes with it is seconds, and the quota lasts all day
    elif wait is None and (delay := re.fullmatch(r"(\d{1,9}(\.\d+)?)s", string(details.get("retryDelay")))):
        wait = float(delay[1])
    by_class = {3: Code.REDIRECTED, 4: Code.BAD_REQUEST}.get(status // 100, Code.PROVIDER_ERROR)
    what = f"answered with status {status}" + (f": {reason}" if reason else "")
    return failure(code or _BY_STATUS.get(status, by_class), info, what, http_status=status, retry_after=wait)


def _google_details(body: Any) -> Json:
    """The fields of all of an error's `details`, where Gemini says which quota ran out and how long to wait."""
    details = sequence(mapping(mapping(body).get("error")).get("details"))
    return {name: value for detail in details for name, value in mapping(detail).items()}


def reason_in(body: Any) -> str:
    """The service's own sentence. A long one is cut between words, so that no half of a key escapes redaction."""
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    line = summary(str(body or ""), 500)
    return line.rpartition(" ")[0] + " …" if line.endswith("…") else line


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it: libraries wrap what the HTTP client raises."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
