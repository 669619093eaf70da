"""Puts a source's secrets on a request. They are read each time, so one that the owner replaces applies at once."""

import asyncio
import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from sutler.connectors.a2a.fields import string, table
from sutler.connectors.a2a.schemes import Scheme
from sutler.core.data import decode
from sutler.core.errors import Missing, SutlerError
from sutler.core.text import summary
from sutler.system.http import read_limited, shown_url
from sutler.system.machine import Machine

if TYPE_CHECKING:
    import httpx2

MAX_TOKEN_BYTES = 1 << 20
DEFAULT_TOKEN_SECONDS = 300
EARLY_SECONDS = 30  # a token is renewed this long before it expires


class Credentials:
    def __init__(self, machine: Machine, identity: str, schemes: Sequence[Scheme]) -> None:
        self._machine = machine
        self._identity = identity
        self._schemes = schemes
        self._tokens: dict[str, tuple[float, str]] = {}  # by client credentials: when it expires, and the token
        self._renewing = asyncio.Lock()

    def named(self) -> list[Missing]:
        return [scheme.missing() for scheme in self._schemes]

    def lacking(self) -> list[Missing]:
        held = self._machine.secrets.names(self._identity)
        return [missing for missing in self.named() if missing.name not in held]

    def drop_tokens(self) -> bool:
        """Whether there were any, so that asking again could help."""
        had, self._tokens = bool(self._tokens), {}
        return had

    async def sign(self, request: "httpx2.Request", http: "httpx2.AsyncClient") -> None:
        await self._machine.secrets.fetch(self._identity)
        for scheme in self._schemes:
            if not (value := (self._machine.secrets.get(self._identity, scheme.secret) or "").strip()):
                continue
            if scheme.place in ("header", "cookie", "bearer") and not (value.isascii() and value.isprintable()):
                message = f"The secret {scheme.secret} has characters that an HTTP header cannot carry."
                raise SutlerError("bad_secret", message, "The owner must set it again with `sutler secret set`.")
            match scheme.place:
                case "header":
                    request.headers[scheme.field] = value
                case "query":
                    request.url = request.url.copy_merge_params({scheme.field: value})
                case "cookie":
                    cookies = [request.headers.get("Cookie"), f"{scheme.field}={value}"]
                    request.headers["Cookie"] = "; ".join(filter(None, cookies))
                case "basic":
                    request.headers["Authorization"] = self._basic(value)
                case "bearer":
                    request.headers["Authorization"] = f"Bearer {value.removeprefix('Bearer ')}"
                case "client":
                    request.headers["Authorization"] = f"Bearer {await self._token(scheme, value, http)}"

    def _basic(self, pair: str) -> str:
        encoded = base64.b64encode(pair.encode()).decode()
        self._machine.secrets.conceal(encoded)
        return f"Basic {encoded}"

    async def _token(self, scheme: Scheme, pair: str, http: "httpx2.AsyncClient") -> str:
        async with self._renewing:
            if self._tokens.get(pair, (0, ""))[0] <= self._machine.clock():
                self._tokens[pair] = await self._exchange(scheme, pair, http)
            return self._tokens[pair][1]

    async def _exchange(self, scheme: Scheme, pair: str, http: "httpx2.AsyncClient") -> tuple[float, str]:
        client_id, _, client_secret = pair.rpartition(":")
        self._machine.secrets.conceal(client_secret)
        headers = {"Authorization": self._basic(f"{quote(client_id, safe='')}:{quote(client_secret, safe='')}")}
        form = {"grant_type": "client_credentials"} | ({"scope": " ".join(scheme.scopes)} if scheme.scopes else {})
        async with http.stream("POST", scheme.token_url, data=form, headers=headers) as response:
            try:
                answer = table(decode(await read_limited(response, MAX_TOKEN_BYTES)))
            except ValueError:
                answer = {}
        token, seconds = string(answer.get("access_token")), answer.get("expires_in")
        if not (response.is_success and token and token.isascii() and token.isprintable()):
            why = summary(string(answer.get("error_description"), answer.get("error"), f"HTTP {response.status_code}"))
            message = f"{shown_url(scheme.token_url)} gave no token for {scheme.secret}: {why}."
            raise SutlerError("unauthorized", message, "The owner must set that secret to CLIENT_ID:CLIENT_SECRET.")
        self._machine.secrets.conceal(token)
        seconds = seconds if isinstance(seconds, int | float) else DEFAULT_TOKEN_SECONDS
        return self._machine.clock() + seconds - EARLY_SECONDS, token
