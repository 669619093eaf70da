"""Logging in: the authorization code flow with PKCE, for any front end that can show a URL and take the redirect.

A client's credentials are sent only to the issuer that knows them.
The caller gets the owner's consent first. Importing this module loads the official SDK, which takes about a second.
"""

import asyncio
import base64
import contextlib
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping

import httpx2
import msgspec
from mcp.client.auth import utils as sdk

from sutler import __version__
from sutler.connectors.mcp.http.channels import POST
from sutler.connectors.mcp.http.credentials import Anonymous, endpoint_of
from sutler.connectors.mcp.http.target import Target
from sutler.connectors.mcp.oauth.authority import Authority, find_authority, same_issuer
from sutler.connectors.mcp.oauth.logins import Challenge, Client, Login, Logins, Provider, advice_on, failure, joined
from sutler.connectors.mcp.oauth.loopback import default_redirect
from sutler.core.data import encode
from sutler.core.entry import LoginHabits
from sutler.core.errors import Code, SutlerError
from sutler.core.source import SourceRecord
from sutler.core.text import summary
from sutler.net import client as http
from sutler.net.addresses import AddressRefused, resolve
from sutler.net.oauth import EXCHANGE_SECONDS
from sutler.process import jsonrpc
from sutler.runtime import Runtime

LOGIN_SECONDS = 600  # for the owner to finish in the browser
WITH_SECRET = ("client_secret_basic", "client_secret_post")
# Of the authorization request. They protect the login, or have an option of their own.
OWN_PARAMETERS = {"response_type", "client_id", "redirect_uri", "state", "code_challenge", "code_challenge_method"}
OWN_PARAMETERS |= {"scope", "request", "request_uri"}

Show = Callable[[str], Awaitable[None]]  # sends the owner to this URL
Receive = Callable[[str], Awaitable[Mapping[str, str]]]  # given the `state`: the query of the redirect that has it


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    """What the owner may say about a login, and what the catalog knows of it. Most servers need none of it."""

    client_id: str = ""  # registered beforehand
    client_secret: str = ""
    private_key: str = ""  # in PEM form
    client_metadata_url: str = ""  # a Client ID Metadata Document that the owner hosts
    as_client: bool = False  # the client credentials grant
    scope: str | None = None
    redirect_uri: str = ""  # to be remembered
    parameters: dict[str, str] = {}  # more for the authorization request; an empty one is left out
    trust_issuer: bool = False  # go on with an issuer that breaks a rule
    habits: LoginHabits = LoginHabits()


def parameters_from(pairs: Iterable[str]) -> dict[str, str]:
    """`Choices.parameters`, from the owner's NAME=VALUE pairs."""
    parameters = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not (name and equals):
            raise SutlerError(Code.BAD_ARGUMENTS, "A parameter is not NAME=VALUE.", "Correct --param.")
        if name in OWN_PARAMETERS:
            next = "See --scope, --client-id and --redirect-uri."
            raise SutlerError(Code.BAD_ARGUMENTS, f"--param cannot set {name}.", next)
        parameters[name] = value
    return parameters


async def log_in(
    runtime: Runtime, record: SourceRecord, redirect_uri: str, show: Show, receive: Receive, choices: Choices
) -> Login:
    """Stores the login. A failure leaves any earlier one as it was."""
    check_has_login(record)
    provider, logins = Provider(record), Logins(runtime, record)
    challenge, former = await _challenge(runtime, record, logins.last_challenge()), await logins.load()
    own_resource = ((former.parameters if former else {}) | choices.parameters).get("resource", "")
    authority = await find_authority(provider, record.destination, challenge, own_resource)
    if former and not _is_same_authority(former, authority):  # nothing that the owner chose for it holds for another
        former = None
        authority = await find_authority(
            provider, record.destination, challenge, choices.parameters.get("resource", "")
        )
    await _check_reach(provider, authority.metadata.token_endpoint)
    login = _new_login(authority, choices, former, wider=challenge.wider)
    if not login.trusted:
        _check_rules(authority, login, choices.habits, record.destination)
    if not login.client.id:
        login = msgspec.structs.replace(login, client=await _register(provider, authority, redirect_uri, login.scope))
    if login.as_client:
        login = await provider.renew(login, runtime.clock())
    else:
        await _check_reach(provider, authority.metadata.authorization_endpoint)
        form = await _authorize(authority, login, choices.habits, redirect_uri, show, receive)
        login = await provider.grant(login, form, runtime.clock())
    await logins.save(login)
    logins.forget_challenge()
    trusted = {"trusted_issuer": True} if login.trusted else {}
    runtime.audit.record("login", alias=record.alias, status="ok", issuer=login.issuer, scope=login.scope, **trusted)
    return login


def _is_same_authority(former: Login, authority: Authority) -> bool:
    """A name that is only claimed proves nothing, so the address that gets the secret must then be the same."""
    is_proven = not (authority.is_misnamed or former.trusted)
    is_same_address = former.token_endpoint == authority.metadata.token_endpoint
    return same_issuer(former.issuer, authority.metadata.issuer) and (is_proven or is_same_address)


def _new_login(authority: Authority, choices: Choices, former: Login | None, *, wider: bool) -> Login:
    """Without tokens, and without a client if one must be registered. It keeps what the owner chose for `former`."""
    metadata = authority.metadata
    client, as_client = _given_client(authority, choices), choices.as_client
    if client is None and former and former.client.given:
        client, as_client = former.client, former.as_client
    scope = joined(former.scope if former and wider else "", authority.scope)
    if scope and not as_client and "offline_access" in metadata.scopes_supported:
        scope = joined(scope, "offline_access")
    parameters = (former.parameters if former else {}) | choices.parameters
    return Login(
        metadata.issuer,
        metadata.token_endpoint,
        parameters.get("resource", authority.resource),
        client or Client(""),
        scope if choices.scope is None else choices.scope,
        as_client,
        redirect_uri=choices.redirect_uri or (former.redirect_uri if former else ""),
        parameters=parameters,
        trusted=choices.trust_issuer or bool(former and former.trusted),
    )


def _check_rules(authority: Authority, login: Login, habits: LoginHabits, server: str) -> None:
    if authority.is_misnamed and not authority.is_known_as(habits.issuers, server):
        named, claimed = http.shown_url(authority.named), http.shown_url(login.issuer)
        raise _untrusted(authority, f"The metadata of {named} is about another issuer, {claimed}.")
    if not login.as_client and "S256" not in authority.metadata.code_challenge_methods_supported:
        reason = "does not offer PKCE with S256, without which a login can be stolen on its way back"
        raise _untrusted(authority, f"{http.shown_url(login.issuer)} {reason}.")


def _untrusted(authority: Authority, message: str) -> SutlerError:
    page, tokens = map(http.shown_url, (authority.metadata.authorization_endpoint, authority.metadata.token_endpoint))
    next = (
        f"You would log in at {page}, and {tokens} would get the code. If both are the provider's, add --trust-issuer."
    )
    return SutlerError(Code.LOGIN_FAILED, message, next)


def check_has_login(record: SourceRecord) -> None:
    if record.kind != "remote":
        next = f"Give it a key with `sutler secret set {record.alias} NAME`."
        raise SutlerError(Code.NO_OAUTH, f"{record.alias} is not a remote MCP server, so it has no OAuth login.", next)
    if not record.destination:
        message = f"The add of {record.alias} was refused for a secret in its settings."
        raise SutlerError(Code.NO_OAUTH, message, "Repeat the add without the secret, and then log in.")


async def usual_redirect(runtime: Runtime, record: SourceRecord) -> str:
    """The redirect URI that the owner chose for an earlier login, or else the default."""
    login = await Logins(runtime, record).load()
    return (login.redirect_uri or default_redirect(login.client.port)) if login else default_redirect()


def _given_client(authority: Authority, choices: Choices) -> Client | None:
    if choices.client_id:
        method = _secret_method(authority) if choices.client_secret else "none"
        method = "private_key_jwt" if choices.private_key else method
        return Client(choices.client_id, method, choices.client_secret, choices.private_key, given=True)
    if choices.client_metadata_url and not sdk.is_valid_client_metadata_url(choices.client_metadata_url):
        raise SutlerError(Code.BAD_URL, "A client metadata URL must be HTTPS and have a path.", "Correct it.")
    if choices.client_metadata_url and authority.metadata.client_id_metadata_document_supported:
        return Client(choices.client_metadata_url, given=True)
    return None


async def _register(provider: Provider, authority: Authority, redirect_uri: str, scope: str) -> Client:
    """Anew for each login, since the redirect's port differs and servers forget their clients."""
    metadata = authority.metadata
    by_hand = (
        f"Register an application there with a redirect URI such as {redirect_uri}, or with localhost as its host. "
        "Then log in with --client-id and --redirect-uri."
    )
    if not metadata.registration_endpoint:
        message = f"{http.shown_url(metadata.issuer)} does not let clients register themselves."
        raise SutlerError(Code.LOGIN_FAILED, message, by_hand)
    methods = metadata.token_endpoint_auth_methods_supported or ["none"]
    method = "none" if "none" in methods else _secret_method(authority)
    refreshes = "refresh_token" in (metadata.grant_types_supported or ["refresh_token"])
    registration = {
        "client_name": "Sutler",
        "software_version": __version__,
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", *["refresh_token"] * refreshes],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    } | ({"scope": scope} if scope else {})
    response, reply = await provider.send("POST", metadata.registration_endpoint, json=registration)
    id, secret = reply.get("client_id"), reply.get("client_secret")
    if not response.is_success or not id or not isinstance(id, str):
        if authority.guessed:
            next = "If it takes a key, give that as a secret header with `sutler secret set`."
            raise SutlerError(Code.NO_OAUTH, "The server offers no OAuth login.", next)
        raise SutlerError(Code.LOGIN_FAILED, failure("did not register Sutler", response, reply).message, by_hand)
    if not secret or not isinstance(secret, str):
        return Client(id)
    assigned = reply.get("token_endpoint_auth_method")
    return Client(id, assigned if assigned in ("none", *WITH_SECRET) else _secret_method(authority), secret)


def _secret_method(authority: Authority) -> str:
    offered = authority.metadata.token_endpoint_auth_methods_supported or WITH_SECRET
    return next((method for method in (*WITH_SECRET, "none") if method in offered), WITH_SECRET[0])


async def _authorize(
    authority: Authority, login: Login, habits: LoginHabits, redirect_uri: str, show: Show, receive: Receive
) -> dict[str, str]:
    """The grant that the owner's visit yields."""
    metadata, state, verifier = authority.metadata, secrets.token_urlsafe(24), secrets.token_urlsafe(64)
    query = {
        "response_type": "code",
        "client_id": login.client.id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
        "code_challenge_method": "S256",
        "resource": login.resource,
        "scope": login.scope,
    }
    query = {name: value for name, value in (habits.parameters | login.parameters | query).items() if value}
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            await show(str(httpx2.URL(metadata.authorization_endpoint).copy_merge_params(query)))
            reply = await receive(state)
    except TimeoutError:
        raise _failed(f"Nobody logged in within {LOGIN_SECONDS // 60} minutes.") from None
    if not secrets.compare_digest(reply.get("state", "").encode(), state.encode()):
        raise _failed("The redirect belongs to another login.")
    if "iss" in reply and not authority.is_called(reply["iss"]):
        raise _failed(f"The redirect does not name {http.shown_url(login.issuer)} as its issuer.")
    if not reply.get("code"):
        said = ": ".join(reply[key] for key in ("error", "error_description") if reply.get(key))
        message = f"The login was not granted: {summary(said, 300) or 'no reason given'}."
        raise SutlerError(Code.LOGIN_FAILED, message, advice_on(said) or "Run `sutler login` again.")
    if "iss" not in reply and metadata.authorization_response_iss_parameter_supported and not login.trusted:
        raise _untrusted(authority, "The redirect does not name its issuer, although the metadata says that it will.")
    grant = {"grant_type": "authorization_code", "code": reply["code"]}
    return grant | {"redirect_uri": redirect_uri, "code_verifier": verifier}


async def _challenge(runtime: Runtime, record: SourceRecord, earlier: Challenge) -> Challenge:
    """What the server asks for now, together with what a refused call was told: some refuse only certain calls."""
    target, anonymous = Target.of(record), Anonymous()
    endpoint = await endpoint_of(runtime, record, anonymous)
    with contextlib.suppress(SutlerError, TimeoutError):  # its metadata may still be found
        async with contextlib.aclosing(endpoint), asyncio.timeout(EXCHANGE_SECONDS):
            question = encode(jsonrpc.request(1, "tools/list", {}))
            await (await endpoint.send("POST", target.plain | POST, question)).aclose()
    now = anonymous.challenge or Challenge()
    scope = joined(now.scope, earlier.scope) if earlier.wider else now.scope or earlier.scope
    return msgspec.structs.replace(earlier, metadata_url=now.metadata_url or earlier.metadata_url, scope=scope)


async def _check_reach(provider: Provider, url: str) -> None:
    """Before the owner is sent anywhere. A name that resolves only behind a proxy is left to the request itself."""
    provider.check(url)
    try:
        with contextlib.suppress(OSError):
            await resolve(provider.network, *http.origin_of(url)[1:])
    except AddressRefused as error:
        raise provider.refused(error) from error


def _failed(message: str) -> SutlerError:
    return SutlerError(Code.LOGIN_FAILED, message, "Run `sutler login` again.")
