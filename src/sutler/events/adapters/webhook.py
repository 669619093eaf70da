"""Signed webhooks: Standard Webhooks, GitHub and Gitea.

Lifetime: holds nothing; a listener that the owner opened hands it each delivery. Filtering: none of its own.
Failure: `handle` raises SutlerError for a delivery that is not signed or not JSON, and the sender is told.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from sutler.core.data import check_nesting, decode
from sutler.core.errors import SutlerError
from sutler.core.events import Event, Subscription
from sutler.core.text import summary


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    scheme: Literal["standard", "github", "gitea"] | None = None
    secret: str = ""
    hook: str = ""  # instead of those: the owner's webhook trigger whose deliveries this one also gets


class Delivery(msgspec.Struct, frozen=True):
    headers: Mapping[str, str]  # by lower-case name
    body: bytes


class WebhookAdapter:
    source = "webhook"

    def __init__(self, subscription: Subscription) -> None:
        self._options = options = msgspec.convert(subscription.options, Options)
        self._clock = subscription.clock
        if not subscription.by_owner and (options.scheme or options.secret or not options.hook):
            raise ValueError("only the owner can make a webhook, with `sutler trigger add`; name theirs in `hook`")
        if bool(options.hook) == bool(options.scheme):
            raise ValueError("give either `scheme` (standard, github or gitea) with a secret, or `hook`")

    async def start(self) -> None:
        from sutler.events.signatures import key_of

        if self._options.scheme:
            key_of(self._options.scheme, self._options.secret)

    async def stop(self) -> None:
        pass

    def handle(self, raw: Delivery | Event) -> Event | None:
        """With `hook`, it is given the event that the owner's trigger has verified."""
        import hashlib

        from sutler.events.signatures import verify

        if isinstance(raw, Event):
            return raw
        scheme = self._options.scheme or ""
        verify(scheme, self._options.secret, raw.headers, raw.body, self._clock())
        body = _parsed(raw.body)
        payload = body if isinstance(body, dict) else {"body": body}
        if scheme == "standard":
            return Event(type=_type("webhook", payload.get("type")), id=raw.headers["webhook-id"], payload=payload)
        # These two sign the body alone, so a replay could come under a new delivery id.
        fingerprint = hashlib.sha256(raw.body).hexdigest()
        return Event(
            type=_type(scheme, raw.headers.get(f"x-{scheme}-event")),
            id=raw.headers.get(f"x-{scheme}-delivery") or fingerprint,
            fingerprint=fingerprint,
            payload=payload,
        )


def _parsed(body: bytes) -> Any:
    try:
        value = decode(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        raise SutlerError("bad_body", "The body is not JSON.", "Set its content type to application/json.") from None
    check_nesting(value, "The body")
    return value


def _type(prefix: str, named: Any) -> str:
    return f"{prefix}.{summary(named, 100) if named and isinstance(named, str) else 'delivery'}"
