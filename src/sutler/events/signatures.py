"""A webhook's signature is checked over its raw bytes, in constant time, before anything in it is read."""

import base64
import hmac
from collections.abc import Mapping

from sutler.core.errors import SutlerError

TOLERANCE_SECONDS = 300  # either way, for the signed time of Standard Webhooks
SHORTEST_KEY = 8


def key_of(scheme: str, secret: str) -> bytes:
    """Raises SutlerError for a secret that could sign nothing safely."""
    key = secret.encode(errors="replace")
    if scheme == "standard":
        text = secret.removeprefix("whsec_")
        try:
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            message = "A Standard Webhooks secret is whsec_ and then base64."
            raise SutlerError("bad_secret", message, "The owner must copy it from the sender again.") from None
    if len(key) < SHORTEST_KEY:
        message = f"The webhook's secret is missing or shorter than {SHORTEST_KEY} bytes."
        raise SutlerError("bad_secret", message, "The owner must give it a longer one.")
    return key


def verify(scheme: str, secret: str, headers: Mapping[str, str], body: bytes, now: float) -> None:
    key = key_of(scheme, secret)
    if scheme == "standard":
        _verify_standard(key, headers, body, now)
    elif scheme == "github":
        _compare("sha256=" + hmac.digest(key, body, "sha256").hex(), [headers.get("x-hub-signature-256", "").lower()])
    else:
        _compare(hmac.digest(key, body, "sha256").hex(), [headers.get("x-gitea-signature", "").lower()])


def _verify_standard(key: bytes, headers: Mapping[str, str], body: bytes, now: float) -> None:
    name, time = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    whole = name and time.isascii() and time.isdigit() and len(time) < 20
    signature = hmac.digest(key, f"{name}.{time}.".encode(errors="replace") + body, "sha256")
    # One match among several is enough, so that a sender can rotate its key.
    _compare(
        "v1," + base64.b64encode(signature).decode(), headers.get("webhook-signature", "").split() if whole else []
    )
    if abs(now - int(time)) > TOLERANCE_SECONDS:
        message = f"The delivery was signed more than {TOLERANCE_SECONDS} s from now."
        raise SutlerError("stale", message, "Sign it afresh, and check both clocks.")


def _compare(right: str, given: list[str]) -> None:
    if not any(hmac.compare_digest(right.encode(), one.encode(errors="replace")) for one in given):
        raise SutlerError("bad_signature", "The signature is missing or wrong.", "Check the webhook's secret.")
