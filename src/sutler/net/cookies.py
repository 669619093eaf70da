"""A cookie jar in memory, for a client that talks to one origin."""

import re
from collections import deque
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from urllib.parse import unquote

import httpx2

MAX_COOKIES = 100
MAX_COOKIE_CHARS = 4096
CSRF_HEADERS = {"XSRF-TOKEN": "x-xsrf-token", "csrftoken": "x-csrftoken"}  # as Angular, Laravel and Django expect
HTTP_ONLY = ("HttpOnly", "httponly", "HTTPOnly")
SESSION_NAME = re.compile(r"sess|sid\b|token|auth(?!or)|jwt|key\b|srf", re.IGNORECASE)
SHORTEST_SESSION, SHORTEST_OTHER = 8, 16  # a shorter value, such as a language, is also ordinary text
RANDOM_PART = re.compile(r"[\w+/]+(?:-[\w+/]+)*")  # an id or a signature, as in `s:ID.SIGNATURE` and `DATA--SIGNATURE`


def no_cookies() -> CookieJar:
    """For a client, which would otherwise keep every reply's cookies and send them to any port of that host."""
    return CookieJar(DefaultCookiePolicy(allowed_domains=[]))


class _OneOrigin(DefaultCookiePolicy):
    """Ignores `Domain`, which behind a proxy names another host. A cookie goes back only to where it came from."""

    def set_ok_domain(self, cookie: Cookie, request: object) -> bool:
        return True

    def return_ok_domain(self, cookie: Cookie, request: object) -> bool:
        return True

    def domain_return_ok(self, domain: str, request: object) -> bool:
        return True


class Jar:
    """Keeps the cookies that a service sets, and sends them back by their paths until they expire."""

    def __init__(self) -> None:
        self._jar = CookieJar(_OneOrigin(secure_protocols=("https", "http")))  # the scheme never changes
        self._cookies = httpx2.Cookies(self._jar)
        self._dropped: deque[Cookie] = deque(maxlen=MAX_COOKIES)  # too many or too long to send, and still private

    def keep(self, response: httpx2.Response) -> None:
        if "set-cookie" in response.headers:
            self._cookies.extract_cookies(response)
            for position, cookie in enumerate(list(self._jar)):
                if position >= MAX_COOKIES or len(_pair(cookie)) > MAX_COOKIE_CHARS or not _pair(cookie).isascii():
                    self._jar.clear(cookie.domain, cookie.path, cookie.name)
                    self._dropped.append(cookie)

    def put_on(self, request: httpx2.Request) -> None:
        """A cookie or a header that the request has already stays as it is."""
        if not len(self._jar):
            return
        self._cookies.set_cookie_header(bare := httpx2.Request(request.method, request.url))
        pairs = _pairs(request)
        given = {pair.partition("=")[0] for pair in pairs}
        for pair in _pairs(bare):
            name, _, value = pair.partition("=")
            if name not in given:
                pairs.append(pair)
                if name in CSRF_HEADERS and unquote(value).isascii() and unquote(value).isprintable():
                    request.headers.setdefault(CSRF_HEADERS[name], unquote(value))
        if pairs:
            request.headers["cookie"] = "; ".join(pairs)

    def private_texts(self) -> set[str]:
        """What must be redacted from a reply that repeats a cookie."""
        texts = set()
        for cookie in (*self._jar, *self._dropped):
            is_session = SESSION_NAME.search(cookie.name) or any(map(cookie.has_nonstandard_attr, HTTP_ONLY))
            if len(value := (cookie.value or "").strip('"')) >= (1 if is_session else SHORTEST_SESSION):
                texts.add(_pair(cookie))
            if len(value) >= (SHORTEST_SESSION if is_session else SHORTEST_OTHER):
                texts |= {value, unquote(value)}
            if is_session:
                texts.update(filter(_looks_random, RANDOM_PART.findall(unquote(value))))
        return texts


def _looks_random(part: str) -> bool:
    """Long, and not a name such as `regional_administrator` or `RegionalAdministrator`."""
    return len(part) >= SHORTEST_OTHER and not re.fullmatch(r"(?:[A-Z]?[a-z]{2,}+[_/-]?)++|[A-Z_]+", part)


def _pair(cookie: Cookie) -> str:
    return f"{cookie.name}={cookie.value}"


def _pairs(request: httpx2.Request) -> list[str]:
    return [pair for pair in request.headers.get("cookie", "").split("; ") if pair]
