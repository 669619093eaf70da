"""Works out a service's base URL from its document, and builds the record that fixes where requests and logins go.

Grants and secrets are bound to the origin and the settings. So every address that neither the document's own URL
nor the settings fix is written into the origin, and a document that is edited to name another server is another source.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec

from sutler.connectors.openapi.document import Document, prose
from sutler.connectors.openapi.operations import VARIABLE, Operation, find_operations
from sutler.connectors.openapi.security import Security
from sutler.connectors.openapi.styles import is_reserved, spelled
from sutler.connectors.openapi.text_review import screened
from sutler.core.access import Access, split_endpoint
from sutler.core.data import Json, mapping, sequence
from sutler.core.errors import Code, Missing, NeedsInput, SutlerError, not_found
from sutler.core.source import ConnectorSetup, Mount, SourceRecord
from sutler.core.text import summary
from sutler.net.addresses import leaves_its_folder, names_endpoint
from sutler.net.client import grant_for_url, origin_of, shown_url
from sutler.packages.inputs import looks_secret


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `settings` of an OpenAPI source."""

    base_url: str = ""
    variables: dict[str, str | int] = {}  # of the document's server URL
    token_url: str = ""
    headers: dict[str, str | int] = {}  # sent with every request
    secret_headers: tuple[str, ...] = ()  # headers that take a secret, though the document does not say so
    auth: str = ""  # the scheme that the source must not be added without

    @property
    def fixed_headers(self) -> list[tuple[str, str]]:
        return [(name, str(value)) for name, value in self.headers.items()]


def options_of(settings: Json) -> Options:
    next = f"An OpenAPI source takes {', '.join(Options.__struct_fields__)}. Credentials are secrets, not settings."
    try:
        options = msgspec.convert(settings, Options)
    except msgspec.ValidationError as error:
        raise SutlerError(Code.BAD_SETTINGS, f"Bad settings: {error}.", next) from None
    for name in options.secret_headers:
        if is_reserved(name) and name.lower() not in ("authorization", "cookie"):
            raise SutlerError(Code.BAD_SETTINGS, f"The header {name[:80]!r} cannot hold a secret.", next)
    for name, value in options.fixed_headers:
        if looks_secret(name) or name.lower() in ("cookie", *map(str.lower, options.secret_headers)):
            next = "Name it in the list `secret_headers` alone; the owner gives its value with `sutler secret set`."
            raise SutlerError(Code.SECRET_IN_SETTINGS, f"{name[:80]!r} is a secret, and cannot be in `headers`.", next)
        if is_reserved(name) or name.lower() == "content-type" or not value.isprintable():
            message = f"The header {name[:80]!r} cannot be set, or its value holds a control character."
            raise SutlerError(Code.BAD_SETTINGS, message, "Correct it, or leave it out of `headers`.")
    return options


class Draft(msgspec.Struct, frozen=True):
    """What is known of an add before its document is read."""

    alias: str
    name: str  # the document's URL or path, or the hash of its text
    location: str  # what its relative references start from
    settings: dict[str, object]
    asked: Access  # by the agent
    override: str = ""  # from `read_base_urls`
    former_url: str = ""  # of the source that it replaces, if that has a key which the document's origin must not get

    @property
    def fixed_url(self) -> str:
        given = self.override or options_of(self.settings).base_url
        return base_url(given) if given else ""


def unread_record(draft: Draft, wanted: Access) -> SourceRecord:
    """Before the document is read. It holds all that is known to need the owner, so that one request covers it."""
    destination = draft.fixed_url
    known = filter(None, (destination, options_of(draft.settings).token_url))
    grants = [_grant(url, draft.asked | wanted) for url in known]
    is_reading_outside = wanted.folders and not draft.asked.folders
    network = tuple(grant for grant in grants if split_endpoint(grant) or not is_reading_outside)
    return _record(
        draft, destination or draft.former_url, [], Access(draft.asked.read, draft.asked.write, network) | wanted
    )


def read_record(draft: Draft, document: Document, location: str, reached: Access) -> SourceRecord:
    """The source as it will run. Of `reached`, which loading needed, it keeps only what names its destination."""
    options = options_of(draft.settings)
    operations, _ = find_operations(document)
    declared = document_server(document, location, options.variables) or _first_server(operations, options)
    if not (destination := draft.fixed_url or declared):
        missing = Missing("base_url", "setting", description="Where the service is, with any path such as /api/v1.")
        raise NeedsInput([missing], "The document does not say where its service is.")
    security = Security(document, options.secret_headers)
    token_urls = _token_urls(security, options, declared, destination)
    network = {_grant(url, draft.asked | reached) for url in (destination, *token_urls.values())}
    foreign = [url for url in token_urls.values() if url != options.token_url and not same_origin(url, destination)]
    access = Access(draft.asked.read, draft.asked.write, tuple(sorted(network)))
    needed = _needed(security, options)
    optional = security.secrets(operations.values())
    info = mapping(document.root.get("info"))
    about = ": ".join(filter(None, map(prose, (info.get("title"), info.get("description")))))
    return msgspec.structs.replace(
        _record(draft, destination, foreign, access),
        version=summary(str(info.get("version") or ""), 60),
        description=screened(summary(about, 300)),
        secrets=tuple(needed),
        optional_secrets=tuple(secret for secret in optional if secret not in needed),
        setup=ConnectorSetup(state={"token_urls": token_urls, "fixed": bool(draft.fixed_url)}),
    )


def _record(draft: Draft, destination: str, token_urls: list[str], access: Access) -> SourceRecord:
    origin = draft.name if draft.name == draft.location else f"openapi:{draft.name}"  # a URL stands for itself
    is_settled = options_of(draft.settings).base_url and not draft.override
    if destination and not is_settled and not same_origin(destination, draft.name):
        origin += f" -> {destination}"
    if token_urls:
        origin += f" (tokens from {', '.join(sorted(set(token_urls)))})"
    return SourceRecord(
        alias=draft.alias,
        kind="openapi",
        origin=origin,
        settings=draft.settings,
        destination=destination,
        access=access,
        mount=Mount("off"),
    )


def _grant(url: str, offered: Access) -> str:
    """A name that resolves to a private address is reached only as `host:port`, so that form is kept when offered."""
    _, host, port = origin_of(url)
    return next((grant for grant in offered.endpoints if names_endpoint([grant], host, port)), grant_for_url(url))


def _first_server(operations: dict[str, Operation], options: Options) -> str | None:
    return next((url for one in operations.values() for url in usable(one.servers, "", options.variables)), None)


def _token_urls(security: Security, options: Options, declared: str | None, destination: str) -> dict[str, str]:
    """By the name of the scheme's secret."""
    urls = {}
    for scheme in (scheme for scheme in security.schemes.values() if scheme.token_url):
        if options.token_url:
            origin_of(options.token_url)
            urls[scheme.secret] = options.token_url
            continue
        try:
            origin_of(url := urljoin(destination + "/", scheme.token_url))
        except (SutlerError, ValueError):
            continue
        if declared and same_origin(url, declared):  # it moves with the service
            here = urlsplit(destination)
            url = urlsplit(url)._replace(scheme=here.scheme, netloc=here.netloc).geturl()
        urls[scheme.secret] = url
    return urls


def _needed(security: Security, options: Options) -> list[Missing]:
    """Documents demand logins that their services do without, so a secret is required only when `auth` says so."""
    if not options.auth:
        return []
    schemes = {scheme.secret: scheme for scheme in security.all()}
    if not (scheme := schemes.get(options.auth) or security.schemes.get(options.auth)):
        raise not_found("security scheme", options.auth, schemes, f"`settings.auth` is one of {', '.join(schemes)}.")
    return scheme.secrets()


def base_url(url: str) -> str:
    """Checked, and ready for a path to be appended."""
    origin_of(url := url.strip())
    parts = urlsplit(url)
    if "@" in parts.netloc or "?" in url or "#" in url or "{" in url or leaves_its_folder(parts.path):
        message = f"{shown_url(url)} cannot be a base URL: it has a user, a query, a fragment, a variable or `..`."
        raise SutlerError(Code.BAD_URL, message, "Give only its scheme, host, port and path. Credentials are secrets.")
    return url.rstrip("/")


def same_origin(one: str, other: str) -> bool:
    return all(url.lower().startswith("http") for url in (one, other)) and origin_of(one) == origin_of(other)


def document_server(document: Document, location: str, variables: Mapping[str, Any]) -> str | None:
    """The server that also served the document, else the first. None when it names none that can be used."""
    if document.is_swagger:
        return _swagger_server(document, location, variables)
    servers = usable(sequence(document.root.get("servers")) or [{"url": "/"}], location, variables)
    return next((url for url in servers if same_origin(url, location)), servers[0] if servers else None)


def operation_server(operation: Operation, destination: str, variables: Mapping[str, Any]) -> str | None:
    """The operation's own server: one on the destination's origin, if it has such a one."""
    servers = usable(operation.servers, destination + "/", variables)
    return next((url for url in servers if same_origin(url, destination)), servers[0] if servers else None)


def usable(servers: list[Any], location: str, variables: Mapping[str, Any]) -> list[str]:
    urls = []
    for server in map(mapping, servers):
        try:
            urls.append(base_url(urljoin(location, _filled(server, variables) or "/")))
        except (SutlerError, ValueError):
            continue
    return urls


def declared_path(document: Document) -> str:
    """The path that the document puts before those of its operations."""
    first = mapping(next(iter(sequence(document.root.get("servers"))), None))
    try:
        return urlsplit(prose(document.root.get("basePath")) or _filled(first, {})).path.rstrip("/")
    except ValueError:
        return ""


def _filled(server: Mapping[str, Any], variables: Mapping[str, Any]) -> str:
    values = {name: mapping(variable).get("default") for name, variable in mapping(server.get("variables")).items()}
    values |= variables
    url = prose(server.get("url"))
    return VARIABLE.sub(lambda match: match[0] if values.get(match[1]) is None else spelled(values[match[1]]), url)


def _azure_server(document: Document, host: Json, variables: Mapping[str, Any]) -> str | None:
    url = "https://" * (host.get("useSchemePrefix") is not False) + prose(host.get("hostTemplate"))
    defaults = {prose(one.get("name")): one for one in map(document.part, sequence(host.get("parameters")))}
    server = {"url": url.rstrip("/") + prose(document.root.get("basePath")), "variables": defaults}
    return next(iter(usable([server], "", variables)), None)


def _swagger_server(document: Document, location: str, variables: Mapping[str, Any]) -> str | None:
    if azure := mapping(document.root.get("x-ms-parameterized-host")):
        return _azure_server(document, azure, variables)
    own = urlsplit(location if location.lower().startswith("http") else "")
    host = prose(document.root.get("host")).rpartition("://")[2].rstrip("/") or own.netloc
    schemes = [scheme for scheme in ("https", "http") if scheme in sequence(document.root.get("schemes"))]
    # Gitea lists https first even where it serves plain HTTP, and the document's own address is known to work.
    scheme = own.scheme if host == own.netloc else next(iter(schemes), own.scheme or "https")
    path = prose(document.root.get("basePath")).strip("/")
    return next(iter(usable([{"url": f"{scheme}://{host}/{path}"}], "", {})), None) if host else None
