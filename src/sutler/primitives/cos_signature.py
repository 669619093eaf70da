"""Tencent COS's own request signature, as a pure function."""

import hashlib
import hmac
from collections.abc import Mapping
from urllib.parse import quote


def authorization(
    secret_id: str,
    secret_key: str,
    period: tuple[int, int],
    method: str,
    path: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
) -> str:
    """The header's value. `period` is in Unix seconds, `path` is not percent-encoded, and every header is signed."""
    times = f"{period[0]};{period[1]}"
    (query_names, query_text), (header_names, header_text) = _canonical(query), _canonical(headers)
    request = hashlib.sha1(f"{method.lower()}\n{path}\n{query_text}\n{header_text}\n".encode()).hexdigest()
    fields = {
        "q-sign-algorithm": "sha1",
        "q-ak": secret_id,
        "q-sign-time": times,
        "q-key-time": times,
        "q-header-list": header_names,
        "q-url-param-list": query_names,
        "q-signature": _hmac(_hmac(secret_key, times), f"sha1\n{times}\n{request}\n"),
    }
    return "&".join(f"{name}={value}" for name, value in fields.items())


def _canonical(fields: Mapping[str, str]) -> tuple[str, str]:
    pairs = sorted((quote(name, safe="").lower(), quote(value, safe="")) for name, value in fields.items())
    return ";".join(name for name, _ in pairs), "&".join(f"{name}={value}" for name, value in pairs)


def _hmac(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha1").hexdigest()
