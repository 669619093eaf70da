"""`gitea.api`: the owner's Gitea, with the owner's token. Reads are free, and anything else is a write.

Gitea's rules: some lists link to their next page and the others give only a total. Only reads are repeated, since a
second POST makes a second issue.
"""

import asyncio
from functools import partial
from urllib.parse import urlsplit

import httpx2
import msgspec

from sutler.plugins import Context, Json, Plugin, PreparedCall, Reach, SutlerError
from sutler.plugins.bundled import rest
from sutler.plugins.http import (
    MAX_BYTES,
    Retries,
    body_of,
    encode,
    follow,
    http_error,
    owner_client,
    readable,
    retry_after,
    send,
)

READS = Retries(2, (429, 502, 503, 504), repeatable=True)
WRITES = Retries(0)
MAX_REDIRECTS = 5  # a renamed repository or user redirects
REPLY_SECONDS = 120.0  # a migration or a merge answers only when it is done
PREFIX = "/api/v1"
API = (
    "Call the owner's Gitea API: git repositories, issues, pull requests, releases and files. Returns `body`, and for "
    "a list `total` and `next_page`. A method other than GET asks the owner."
)


class GiteaTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`[gitea]` in config.toml."""

    url: str
    token: str

    def __post_init__(self) -> None:
        rest.check_base_url(self.url, "url")


class Page(msgspec.Struct, frozen=True):
    """What one reply says of the list that it is a part of."""

    number: int
    items: list[object] | None  # None: it is no list
    size: int  # in bytes
    total: int | None
    linked: int | None  # the next page's number, if a link gives it

    def next_number(self, full: int) -> int | None:
        """`full` is how many items a full page has; 0 goes by the link alone."""
        if self.linked or not (self.items and self.total and full):
            return self.linked
        return self.number + 1 if self.number * full < self.total else None


def register(plugin: Plugin) -> None:
    settings = plugin.read_settings(GiteaTable, '`url` and `token` (such as "env:GITEA_TOKEN")')

    def prepare(arguments: Json, context: Context) -> PreparedCall:
        table = settings()
        call = _with_joined_filters(rest.request_of(arguments, table.url, PREFIX))
        intent = call.intent(reads=call.method in ("GET", "HEAD"))
        return PreparedCall(intent, partial(_perform, plugin, table.token, call, int(arguments.get("pages", 1))))

    schema = rest.request_schema("/repos/OWNER/REPO/issues")
    plugin.description, plugin.primitive = "The owner's Gitea server.", True
    plugin.add_tool("api", API, schema, prepare=prepare, reach=Reach(network=True))


async def _perform(plugin: Plugin, token: str, call: rest.RestRequest, pages: int, context: Context) -> Json:
    headers = {"Authorization": f"token {await plugin.secret(token, 'token')}"}
    async with owner_client(headers=headers, timeout=httpx2.Timeout(REPLY_SECONDS, connect=20)) as client:
        response, data = await _request(client, call)
        answer = {"status": "ok", "http_status": response.status_code}
        answer |= await asyncio.to_thread(body_of, response, data, plugin.files(context).outbox, plugin.redact)
        first = _page_of(call, response, answer, len(data))
        paging = await _join_pages(client, call, first, pages, context) if call.method == "GET" else _paging(first, 0)
    return answer | paging


async def _join_pages(
    client: httpx2.AsyncClient, call: rest.RestRequest, first: Page, pages: int, context: Context
) -> Json:
    """Adds the items of later pages to those of `first`, and says what is left."""

    async def fetch(number: int) -> Page:
        later = call.with_query("page", str(number))
        response, data = await _request(client, later)
        return _page_of(later, response, readable(response, data) or {}, len(data))

    if (items := first.items) is None:
        return _paging(first, 0)
    last, size, full = first, first.size, len(items)
    try:
        for fetched in range(1, pages):
            if not (number := last.next_number(full)) or size > MAX_BYTES:
                break
            context.report(fetched, None, f"{len(items)} items so far")
            last = await fetch(number)
            items += last.items or []
            size += last.size
        may_be_short = last is first and first.number > 1 and not first.linked  # so `full` may be too low
        if may_be_short and (number := last.next_number(full)) and not (await fetch(number)).items:
            return _paging(last, 0)
    except SutlerError as error:
        return _paging(last, full) | rest.cut_short(error)
    return _paging(last, full)


async def _request(client: httpx2.AsyncClient, call: rest.RestRequest) -> tuple[httpx2.Response, bytes]:
    reads = call.method in ("GET", "HEAD")
    content = None if reads or call.body is None else encode(call.body)
    headers = {"Content-Type": "application/json"} if content else {}
    data = b""

    async def send_to(url: str) -> httpx2.Response:
        nonlocal data
        build = partial(client.build_request, call.method, url, content=content, headers=headers)
        response, data = await send(client, build, READS if reads else WRITES)
        return response

    def allow(url: str, _: httpx2.Response) -> str | None:
        stays = url.startswith(f"{httpx2.URL(call.base)}/") and rest.is_plain(urlsplit(url).path)
        return url if reads and stays else None

    response, _ = await follow(call.url, send_to, allow, MAX_REDIRECTS)
    if response.is_success:
        return response, data
    location = str(response.next_request.url) if response.next_request else None
    next = rest.next_step("gitea", response.status_code)
    raise http_error(response, data, next, location=location, retry_after=retry_after(response))


def _page_of(call: rest.RestRequest, response: httpx2.Response, answer: Json, size: int) -> Page:
    body = answer.get("body")
    counted = body.get("total_count", "") if isinstance(body, dict) else ""  # as the lists of Actions do
    total = _number(response.headers.get("x-total-count", str(counted)))
    return Page(_number(dict(call.query).get("page", "")) or 1, _items(body), size, total, _linked_page(response))


def _paging(page: Page, full: int) -> Json:
    paging = {"total": page.total, "next_page": page.next_number(full)}
    return {name: value for name, value in paging.items() if value is not None}


def _with_joined_filters(call: rest.RestRequest) -> rest.RestRequest:
    """A search for issues takes labels and milestones with commas. Of a repeated name it reads only the first."""
    for name in ("labels", "milestones") if call.path.endswith(("/issues", "/issues/search")) else ():
        if values := [value for key, value in call.query if key == name]:
            call = call.with_query(name, ",".join(values))
    return call


def _items(body: object) -> list[object] | None:
    """Searches wrap their list, as in {"ok": true, "data": [...]}."""
    lists = [value for value in (body.values() if isinstance(body, dict) else [body]) if isinstance(value, list)]
    return lists[0] if len(lists) == 1 else None


def _linked_page(response: httpx2.Response) -> int | None:
    """Only the number is taken from the link: its host is whatever the server believes its own to be."""
    try:
        return _number(httpx2.URL(response.links.get("next", {}).get("url", "")).params.get("page", ""))
    except httpx2.InvalidURL:
        return None


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None
