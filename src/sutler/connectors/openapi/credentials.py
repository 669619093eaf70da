"""Puts secrets into a request. They are read at each call, so one that the owner sets or removes counts at once."""

import asyncio
import base64
from collections.abc import Mapping
from urllib.parse import quote_plus

import httpx2

from sutler.connectors.openapi.document import mapping, prose
from sutler.connectors.openapi.request import Request
from sutler.connectors.openapi.security import Scheme
from sutler.connectors.openapi.styles import escaped
from sutler.core.data import Json, decode
from sutler.core.errors import SutlerError
from sutler.core.source import SourceRecord
from sutler.core.text import summary
from sutler.system.http import read_limited, shown_url, unreachable
from sutler.system.machine import Machine

TOKEN_SECONDS = 30
TOKEN_BYTES = 1 << 20
DEFAULT_LIFETIME = 3600
USED_SHARE = 0.9  # of a token's lifetime, so that it does not run out on the way


class Credentials:
    def __init__(self, machine: Machine, record: SourceRecord, token_urls: Mapping[str, str]) -> None:
        self._machine = machine
        self._secrets = machine.secrets
        self._alias = record.alias
        self._identity = record.identity
        self._token_urls = token_urls
        self._tokens: dict[tuple[str, ...], tuple[float, str]] = {}
        self._fetching = asyncio.Lock()

    def stored(self) -> list[str]:
        return self._secrets.names(self._identity)

    async def apply(self, request: Request, uses: list[tuple[Scheme, list[str]]], client: httpx2.AsyncClient) -> None:
        if uses:
            await self._secrets.fetch(self._identity)
        for scheme, scopes in uses:
            if scheme.token_url and all(map(self._get, scheme.client)):
                value = await self._token(scheme, scopes, client)
            else:
                value = self._get(scheme.secret)
            if value:
                self._put(request, scheme, value)

    def rejected(self) -> None:
        """The next call fetches a new token."""
        self._tokens.clear()

    def _get(self, name: str) -> str:
        return (self._secrets.get(self._identity, name) or "").strip()

    def _put(self, request: Request, scheme: Scheme, value: str) -> None:
        if not value.isprintable():
            next = f"Ask the owner to run `sutler secret set {self._alias} {scheme.secret}` again."
            raise SutlerError("bad_secret", f"The secret {scheme.secret} holds a line break.", next)
        if scheme.kind == "basic":
            user, _, password = value.partition(":")
            self._secrets.conceal(password or user)
            value = self._basic(user, password)
        elif scheme.slot == ("header", "authorization") and " " in value:
            self._secrets.conceal(value.partition(" ")[2])  # the owner gave the prefix too
        elif scheme.prefix:
            value = f"{scheme.prefix} {value}"
        if scheme.location == "header":
            request.headers[scheme.name.lower()] = value.encode()
        elif scheme.location == "query":
            self._secrets.conceal(escaped(value))
            request.query.append(f"{escaped(scheme.name)}={escaped(value)}")
        else:
            request.cookies.append((scheme.name, value))

    def _basic(self, user: str, password: str) -> str:
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._secrets.conceal(encoded)
        return f"Basic {encoded}"

    async def _token(self, scheme: Scheme, scopes: list[str], client: httpx2.AsyncClient) -> str:
        if not (url := self._token_urls.get(scheme.secret)):
            next = "Add the source again with `settings.token_url`."
            raise SutlerError("bad_document", "The document gives no usable address for OAuth tokens.", next)
        client_id, secret = map(self._get, scheme.client)
        key = (url, client_id, secret, *scopes)
        async with self._fetching:
            expiry, token = self._tokens.get(key, (0.0, ""))
            if token and self._machine.clock() < expiry:
                return token
            form = {"grant_type": "client_credentials"} | ({"scope": " ".join(scopes)} if scopes else {})
            basic = {"Authorization": self._basic(quote_plus(client_id), quote_plus(secret))}
            status, reply = await _post(client, url, form, basic)
            if status in (400, 401, 403):  # some servers take the client only in the form
                status, reply = await _post(client, url, form | {"client_id": client_id, "client_secret": secret}, {})
            if status != 200 or not (token := prose(reply.get("access_token"))):
                reason = summary(prose(reply.get("error_description")) or prose(reply.get("error")) or "no token")
                commands = " and ".join(f"`sutler secret set {self._alias} {name}`" for name in scheme.client)
                message = f"{shown_url(url)} refused the OAuth client ({status}): {reason}."
                raise SutlerError("login_failed", message, f"Ask the owner to check the values with {commands}.")
            self._secrets.conceal(token)
            lifetime = str(reply.get("expires_in")).partition(".")[0][:9]
            seconds = int(lifetime) if lifetime.isdecimal() else DEFAULT_LIFETIME
            self._tokens[key] = self._machine.clock() + seconds * USED_SHARE, token
            return token


async def _post(client: httpx2.AsyncClient, url: str, form: Json, headers: dict[str, str]) -> tuple[int, Json]:
    try:
        async with (
            asyncio.timeout(TOKEN_SECONDS),
            client.stream("POST", url, data=form, headers=headers | {"Accept": "application/json"}) as response,
        ):
            body = await read_limited(response, TOKEN_BYTES)
    except (httpx2.HTTPError, TimeoutError) as error:
        raise unreachable(error, url) from error
    try:
        return response.status_code, mapping(decode(body))
    except ValueError:
        return response.status_code, {}
