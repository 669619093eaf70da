"""Calls the operations of a service. Each request is sent once, and stays beneath the base URL of the add."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Container
from functools import cached_property

import httpx2

from sutler.connectors.openapi.bodies import Uploads
from sutler.connectors.openapi.catalog import Catalog
from sutler.connectors.openapi.document_store import DocumentStore
from sutler.connectors.openapi.operations import Operation
from sutler.connectors.openapi.records import base_url, declared_path, operation_server, options_of, same_origin
from sutler.connectors.openapi.request import Request, build_request, query_names, successes
from sutler.connectors.openapi.security import Credentials, DeclaredScheme
from sutler.connectors.openapi.text_review import screened_description
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.data import Json, mapping
from sutler.core.errors import Code, FinishedCall, Missing, SutlerError
from sutler.core.results import json_result
from sutler.core.source import Capability, Intent, Listing, Source, SourceRecord
from sutler.core.text import summary
from sutler.core.tools import bad_argument
from sutler.guard.policy import base_of, is_under
from sutler.guard.waiting import WaitingAdds, refusal
from sutler.net.addresses import AddressRefused
from sutler.net.body import body_of, json_body, media_of
from sutler.net.client import USER_AGENT, follow, grant_for_url, guarded_client, read_limited, shown_url, unreachable
from sutler.net.cookies import Jar, no_cookies
from sutler.runtime import Runtime
from sutler.secrets.redaction import Redactor

CONNECT_SECONDS = 20
MAX_REDIRECTS = 5
REACH_SECONDS = 8
READ_SECONDS = 60  # for the whole of a read; a write has `call_timeout`
REPLY_BYTES = 32 << 20
INLINE_BYTES = 64 << 10  # a larger reply is decoded off the event loop
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, AddressRefused)
USEFUL_HEADERS = re.compile(
    r"^(link|location|etag|last-modified|retry-after|content-range|allow|deprecation|sunset)$"
    r"|total|count$|page|paging|pagination|cursor|next|prev|has-?more|offset|continuation|rate-?limit"
)
PRIVATE_HEADERS = ("set-cookie", "authorization")


class OpenApiSource(Source):
    """A connected service, whose operations are its capabilities."""

    def __init__(self, runtime: Runtime, record: SourceRecord) -> None:
        self._runtime = runtime
        self._record = record
        self._options = options_of(record.settings)
        self._credentials = Credentials(runtime, record)
        self._outbox = runtime.home.outbox(record.data.folder)
        self._jars: defaultdict[str, Jar] = defaultdict(Jar)  # by tenant, since all tenants call the owner's sources
        self._refusals: dict[str, str] = {}  # the grant that each message calls for
        self._was_refused = False
        override = runtime.settings.base_url_of(record.alias)
        self._destination = base_url(override) if override else record.destination
        self._is_fixed = bool(override or record.setup.state["fixed"])
        # The owner may have set `read_base_urls` after the add. Secrets were given for the old server, and stay there.
        self._has_moved = not same_origin(self._destination, record.destination)

    async def start(self) -> None:
        await asyncio.to_thread(lambda: self._catalog)

    async def listing(self) -> Listing:
        return await asyncio.to_thread(lambda: self._catalog.listing())

    def schema(self, capability: Capability) -> Json:
        return self._catalog.schema(capability.name)

    def describe(self, capability: Capability, part: str | None) -> Json:
        operation = self._catalog.operation(capability.name)
        facts: Json = {"request": summary(f"{operation.method} {self._base(operation)}{operation.path}", 400)}
        if not part:
            if note := self._other_server(operation):
                facts["note"] = note
            stored, security = self._credentials.stored(), self._catalog.security
            if security.demands(operation) and not security.choose(operation, stored):
                facts["login"] = summary(f"The document asks for a login. {self._how_to_log_in(operation)}", 600)
        shown = self._catalog.describe(capability.name, part or "", facts)
        own = {"login": shown.pop("login")} if "login" in shown else {}  # the checks flag its `sutler secret set`
        return screened_description(shown) | own

    def intent(self, capability: Capability, arguments: Json, context: Context) -> Intent:
        operation, uploads = self._catalog.operation(capability.name), self._uploads(context)
        request = self._request(operation, arguments, uploads)
        detail = "\n".join(
            f"Uploads {path} ({len(content)} bytes, SHA-256 {hashlib.sha256(content).hexdigest()})"
            for path, content in uploads.files
        )
        return Intent.http("read" if operation.reads else "write", request.method, str(request.url), detail=detail)

    async def call(self, capability: Capability, arguments: Json, context: Context) -> Json:
        operation = self._catalog.operation(capability.name)
        building = operation, arguments, self._uploads(context)
        request = await asyncio.to_thread(self._request, *building) if "body" in arguments else self._request(*building)
        uses = [] if self._has_moved else self._catalog.security.choose(operation, self._credentials.stored())
        jar = self._jars[context.tenant]
        private = jar.private_texts()  # a reply may replace a cookie, and repeat the old one
        try:
            response, data, url = await self._send(operation, request, uses, jar)
        except AddressRefused as refused:
            self._refusals[refused.message] = refused.grant
            raise
        cookies = Redactor(private := private | jar.private_texts())
        self.keeps_state |= bool(private)
        reading = operation, response, data, cookies
        answer = await asyncio.to_thread(self._answer, *reading) if len(data) > INLINE_BYTES else self._answer(*reading)
        answer = cookies.redact(answer | ({} if url == request.url else {"redirected_to": shown_url(url)}))
        if response.status_code == 401:
            self._credentials.rejected()
        used, denial = [scheme for scheme, _ in uses], ""
        if not context.unattended:
            denial = self._tell_of_keys(operation, response, used, context)
        failed = not response.is_success and response.status_code != 304
        if failed and (advice := denial or self._advice(operation, response, used)):
            answer["next"] = advice
        return json_result(answer, error=failed)

    def _tell_of_keys(
        self, operation: Operation, response: httpx2.Response, used: list[DeclaredScheme], context: Context
    ) -> str:
        """The owner is asked for the keys that the service wants, until it accepts them. Says if they have refused."""
        if response.status_code == 401 and operation.node.get("security") != [] and not self._has_moved:
            lacking = self._catalog.security.lacking(operation, self._credentials.stored())
            keys = self._secrets_of([*used, *lacking] or self._first_schemes(operation))
            waiting, self._was_refused = WaitingAdds(self._runtime), True
            names = [key.name for key in keys]
            is_asked = waiting.doubt(self._record, "The service answered 401 Unauthorized.", context, names)
            if not is_asked and waiting.is_refused(self._record):
                return f"{(denial := refusal(self._record.alias, keys)).message} {denial.next}"
        elif self._was_refused and used and response.is_success:
            self._runtime.store.write_soon(WaitingAdds(self._runtime).settle, self._record.identity)
            self._was_refused = False
        return ""

    async def contact(self) -> Json:
        """One anonymous GET of the base URL, whose body is not read. Any status shows that something is there."""
        url, settings = self._destination, self._runtime.settings
        is_free = self._record.access.endpoints or base_of(url, settings.read_base_urls)
        if settings.autonomy == "ask" and not is_free:
            return {
                "url": url,
                "reached": None,
                "note": 'Not tried: autonomy is "ask", and it is not in read_base_urls.',
            }
        try:
            async with asyncio.timeout(REACH_SECONDS), self._client.stream("GET", url) as response:
                status = response.status_code
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, SutlerError) as error:
            return {"url": url, "reached": False, "note": unreachable(error, url).message}
        if status in (502, 503, 504):
            return {"url": url, "reached": False, "note": f"{url} answered {status}: the service is down."}
        return {"url": url, "reached": True, "note": f"{url} answered {status}. No key or operation was tried."}

    def missing_access(self, failure: str, call: FinishedCall | None = None) -> Access | None:
        grants = tuple(grant for message, grant in self._refusals.items() if message in failure)
        return Access(network=grants) if grants else None

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _catalog(self) -> Catalog:
        document = DocumentStore(self._runtime.home).get(self._record.setup.state["document"])
        return Catalog(document, self._options.secret_headers, self._options.headers)

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        network = [grant_for_url(self._destination)] if self._has_moved else self._record.access.network
        return guarded_client(network, cookies=no_cookies())

    def _request(self, operation: Operation, arguments: Json, uploads: Uploads) -> Request:
        base, headers = self._base(operation), self._options.fixed_headers
        return build_request(self._catalog.document, operation, base, arguments, uploads, headers)

    def _uploads(self, context: Context) -> Uploads:
        return Uploads(self._outbox, self._record.access.folders, context.project, self._runtime.home.root)

    def _own_server(self, operation: Operation) -> str | None:
        return None if self._is_fixed else operation_server(operation, self._destination, self._options.variables)

    def _base(self, operation: Operation) -> str:
        """An operation's own server can change the path, but never the scheme, the host or the port."""
        own = self._own_server(operation)
        return own if own and same_origin(own, self._destination) else self._destination

    def _other_server(self, operation: Operation) -> str:
        if not (own := self._own_server(operation)) or same_origin(own, self._destination):
            return ""
        return (
            f"The document puts this operation on {summary(own, 200)}, but a source has one destination. "
            "To call it there, add the document under another alias with that as `settings.base_url`."
        )

    async def _send(
        self, operation: Operation, request: Request, uses: list[tuple[DeclaredScheme, list[str]]], jar: Jar
    ) -> tuple[httpx2.Response, bytes, str]:
        """The last reply, its body, and its URL before any key was added."""

        async def prepare(url: str) -> httpx2.Request:
            outgoing = _outgoing(request, url)
            await self._credentials.apply(outgoing, uses, self._client)
            jar.put_on(outgoing)
            return outgoing

        async def send(url: str) -> httpx2.Response:
            jar.keep(response := await self._client.send(unsent.pop() if unsent else await prepare(url), stream=True))
            return response

        def allow(target: str, _: httpx2.Response) -> str | None:
            keys = {scheme.field for scheme, _ in uses if scheme.place == "query"}  # which `prepare` adds again
            return _without_parameters(target, keys) if self._may_follow(operation, target) else None

        unsent = [await prepare(request.url)]  # if this fails, nothing has been carried out
        seconds = self._runtime.settings.call_timeout
        seconds = min(seconds, READ_SECONDS) if operation.reads else seconds
        try:
            async with asyncio.timeout(seconds):
                response, url = await follow(request.url, send, allow, MAX_REDIRECTS)
                return response, await read_limited(response, REPLY_BYTES), url
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, SutlerError) as error:
            failure = unreachable(error, request.address)
            if not operation.reads and not isinstance(error, NEVER_SENT):
                failure.next = "The request may have been carried out. Check with a read before you repeat it."
            raise failure from None  # the library's error holds the URL, and so perhaps a key

    def _may_follow(self, operation: Operation, target: str) -> bool:
        url = httpx2.URL(target)
        is_plain = not (url.userinfo or "_method" in query_names(url.query.decode()))
        is_inside = is_under(target, str(httpx2.URL(self._base(operation))))
        return operation.reads and self._runtime.settings.autonomy != "ask" and is_plain and is_inside

    def _answer(self, operation: Operation, response: httpx2.Response, data: bytes, cookies: Redactor) -> Json:
        replies = successes(self._catalog.document, operation)
        declared = {name.lower() for reply in replies for name in mapping(reply.get("headers"))}
        answer = {"status": response.status_code, "headers": _shown_headers(response, declared)}
        if (body := json_body(response, data, unlabelled=True)) is not None:
            return answer | body
        if self._runtime.settings.autonomy != "ask":
            body = body_of(
                response, data, self._outbox, lambda data: cookies.redact(self._runtime.secrets.redact(data))
            )
            return answer | {"content_type": media_of(response)} | body
        media = summary(response.headers.get("content-type", "of no stated type"), 80)
        reason = f'The reply ({media}) is not JSON, which autonomy = "ask" requires.'
        if operation.reads and response.is_success:
            raise SutlerError(Code.NOT_JSON, reason, "Use an operation that answers in JSON.")
        return answer | {"body": None, "withheld": reason}

    def _advice(self, operation: Operation, response: httpx2.Response, used: list[DeclaredScheme]) -> str:
        status, security = response.status_code, self._catalog.security
        if response.is_redirect:
            return self._why_not_followed(operation)
        lacking = security.lacking(operation, self._credentials.stored())
        if status == 401 and operation.node.get("security") == []:
            return "The document says that this operation takes no key, so none was sent. Check its arguments."
        if status == 401 and used and not lacking:
            run = self._commands(used)
            return f"The service refused the credential. Ask the owner to check it, with any prefix, and run {run}."
        if status == 401 or (status == 403 and (lacking or (not used and security.demands(operation)))):
            return self._how_to_log_in(operation)
        advice = [self._other_server(operation)]
        path = declared_path(self._catalog.document)
        if status == 404 and self._is_fixed and not self._destination.endswith(path):
            advice.append(f"The document's paths lie under {summary(path)}, which the base URL may have to end with.")
        if status == 404 and lacking and not used:
            advice += ["No key was sent, and a service may hide what is private.", self._how_to_log_in(operation)]
        return " ".join(filter(None, advice))

    def _why_not_followed(self, operation: Operation) -> str:
        if not operation.reads:
            return "A write's redirect is not followed. It may have been carried out, so check before you repeat it."
        if self._runtime.settings.autonomy == "ask":
            return 'No redirect is followed under autonomy = "ask".'
        return (
            f"Only redirects within {self._base(operation)} are followed, and at most {MAX_REDIRECTS}. "
            "If the service has moved, add it again with `settings.base_url`."
        )

    def _how_to_log_in(self, operation: Operation) -> str:
        if self._has_moved:
            return "`read_base_urls` has moved this source since it was added. Add it again, then set its secret."
        security = self._catalog.security
        first = self._first_schemes(operation)
        ways = [[scheme for scheme, _ in uses] for uses in security.alternatives(operation)]
        others = [way for way in ways if not set(way) & set(first)]
        hints = " ".join(secret.description for scheme in first for secret in scheme.secrets())
        names = ", ".join(" + ".join(scheme.secret for scheme in way) for way in others[:4])
        otherwise = f" Other secrets that it takes: {names}." if names else ""
        return f"Ask the owner to run {self._commands(first)}, then repeat this call. {hints}{otherwise}"

    def _first_schemes(self, operation: Operation) -> list[DeclaredScheme]:
        security = self._catalog.security
        return security.lacking(operation, self._credentials.stored()) or security.extras or security.all()[:1]

    def _secrets_of(self, schemes: list[DeclaredScheme]) -> list[Missing]:
        stored = self._credentials.stored()
        return [
            one for scheme in schemes for one in ([scheme.direct()] if scheme.secret in stored else scheme.secrets())
        ]

    def _commands(self, schemes: list[DeclaredScheme]) -> str:
        return " and ".join(f"`sutler secret set {self._record.alias} {one.name}`" for one in self._secrets_of(schemes))


def _outgoing(request: Request, url: str) -> httpx2.Request:
    headers = {"user-agent": USER_AGENT.encode(), "accept-encoding": b"gzip"} | request.all_headers()
    try:
        return httpx2.Request(
            request.method,
            url,
            headers=[(name.encode(), value) for name, value in headers.items()],
            content=request.content,
            extensions={"timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict()},
        )
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise bad_argument(f"The arguments make no valid URL: {summary(str(error))}") from None


def _without_parameters(url: str, names: set[str]) -> str:
    address, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not query_names(pair) & names)
    return f"{address}?{kept}" if kept else address


def _shown_headers(response: httpx2.Response, declared: Container[str]) -> dict[str, str]:
    """Those for paging and rate limits, and those that the document declares."""
    is_head = response.request.method == "HEAD"
    return {
        name: value
        for name, value in response.headers.items()
        if name not in PRIVATE_HEADERS
        and (USEFUL_HEADERS.search(name) or name in declared or (is_head and name.startswith("content-")))
    }
