"""REST requests under a base URL that the owner configured. An argument chooses the path, and never the host."""

import re
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import msgspec

from sutler.plugins import Intent, Json, SutlerError, bad_argument, object_schema
from sutler.plugins.http import encode

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
MAX_PAGES = 100
MAX_URL_CHARS = 16_000


def request_schema(example: str, **more: Json) -> Json:
    pages = "For a read of a list: how many pages to fetch and join."
    optional = {
        "method": {"enum": METHODS + [method.lower() for method in METHODS], "default": "GET"},
        "query": {"type": "object"},
        "body": {"type": ["object", "array"], "description": "Sent as JSON."},
        "pages": {"type": "integer", "minimum": 1, "maximum": MAX_PAGES, "default": 1, "description": pages},
    }
    return object_schema({"path": {"type": "string", "description": f"Such as {example}."}}, optional | more)


class RestRequest(msgspec.Struct, frozen=True):
    """One request, checked to lie under `base`."""

    method: str
    base: str
    path: str  # percent-encoded, with a leading slash
    query: tuple[tuple[str, str], ...]
    body: Any

    @property
    def url(self) -> str:
        return self.base + self.path + (f"?{urlencode(self.query)}" if self.query else "")

    def intent(self, *, reads: bool) -> Intent:
        return Intent.http("read" if reads else "write", self.method, self.url)

    def with_query(self, name: str, value: str) -> "RestRequest":
        kept = (pair for pair in self.query if pair[0] != name)
        return msgspec.structs.replace(self, query=(*kept, (name, value)))


def request_of(arguments: Json, url: str, prefix: str) -> RestRequest:
    """`prefix`, such as /api/v1, goes between the configured `url` and the path. Either of them may hold it too."""
    base = url.rstrip("/").removesuffix(prefix) + prefix
    given, _, query = arguments["path"].strip().removeprefix(base + "/").partition("?")
    path = "/" + given.removeprefix("/")
    path = path.removeprefix(prefix) if path.startswith(prefix + "/") else path
    if "://" in path or path.startswith("//") or not is_plain(path):
        raise bad_argument(f"`path` must be a path under {base}, with no host and no `..`.")
    pairs = parse_qsl(query, keep_blank_values=True)
    for name, value in arguments.get("query", {}).items():
        values = value if isinstance(value, list) else [value]
        pairs += [(name, one if isinstance(one, str) else encode(one).decode()) for one in values if one is not None]
    path = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path)  # as in a file named 100%.txt
    method, body = arguments.get("method", "GET").upper(), arguments.get("body")
    if body and method in ("GET", "HEAD"):
        raise bad_argument(f"A {method} takes no `body`.", "Give the `method`, or use `query`.")
    try:
        call = RestRequest(method, base, quote(path, safe="/%:@,=+"), tuple(pairs), body)
        if len(call.url) > MAX_URL_CHARS:
            raise bad_argument(f"`path` and `query` come to more than {MAX_URL_CHARS:,} characters.")
    except UnicodeError:
        raise bad_argument("`path` or `query` holds half of a surrogate pair.") from None
    return call


def check_base_url(url: str, key: str) -> None:
    """For the `__post_init__` of a plugin's settings."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or set("@?# ") & set(url):
        raise ValueError(f"`{key}` must be an http or https address with no user or query")


def is_plain(path: str) -> bool:
    """Whether no server could take one of its steps as leading upwards."""
    steps = unquote(unquote(path)).replace("\\", "/").split("/")
    return not any(step.partition(";")[0] in (".", "..") for step in steps)


def next_step(service: str, status: int) -> str:
    if status in (401, 403):
        return f"The owner must check the token under [{service}] in config.toml, and what it is allowed."
    if status == 429 or status >= 500:
        return "Try again later. Before you repeat a write, check that it did not happen."
    if 300 <= status < 400:
        return "The redirect was not followed. Use the new path, or ask the owner to check the configured URL."
    return "Correct the request."


def cut_short(error: SutlerError) -> Json:
    """For a list whose later page failed: what was fetched is kept."""
    return {"warning": f"The list is incomplete. {error.message}"}
