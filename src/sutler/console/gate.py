"""What a request must show before a page is drawn or an action taken. No bearer token counts here."""

import ipaddress
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import Request

from sutler.console.passes import Passes, Session, place_of
from sutler.core.data import digest
from sutler.core.errors import SutlerError

MAX_FORM_BYTES = 1 << 20
NEW_LINK = "Run `sutler console` in a terminal for a new link."

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class Gate:
    """With `secure`, the server in front has checked the Host header against its names, and a proxy may rewrite it."""

    def __init__(self, passes: Passes, secure: bool) -> None:
        self.passes = passes
        self.secure = secure

    def check_host(self, request: Request) -> None:
        if not (self.secure or is_loopback(request.headers.get("host", ""))):
            raise _forbidden("Without TLS, the console answers only under a loopback address.")

    def admit(self, request: Request) -> Session:
        headers, acts = request.headers, request.method not in ("GET", "HEAD")
        cookie = request.cookies.get(cookie_name(request), "")
        session = self.passes.session(cookie) if request.path_params.get("place") == place_of(cookie) else None
        if not session or not (self.secure or urlsplit(session.origin).netloc == headers.get("host", "").lower()):
            raise SutlerError("logged_out", "You are not logged in.", NEW_LINK)
        if headers.get("origin", None if acts else session.origin) != session.origin:
            raise _forbidden("Requests from another origin are refused.")
        if acts and not session.accepts(headers.get("x-csrf-token", "")):
            raise _forbidden("The request lacks the CSRF token of this login.")
        return session


def cookie_name(request: Request) -> str:
    """Consoles on two ports share a cookie jar."""
    return f"sutler_{digest(request.headers.get('host', '').lower())[:8]}"


def is_loopback(netloc: str) -> bool:
    try:
        name = urlsplit(f"//{netloc}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > MAX_FORM_BYTES:
            raise SutlerError("too_large", "The form is larger than 1 MiB.", "Send less, or use the command line.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _forbidden(message: str) -> SutlerError:
    return SutlerError("forbidden", message, NEW_LINK)
