"""`notion.api`: the owner's Notion workspace. Reads are free, searches and queries among them; the rest are writes."""

import re
from functools import partial

import msgspec

from sutler.core.context import Context, Reach
from sutler.core.data import Json
from sutler.core.tools import Group
from sutler.primitives.planning import Plan, bad_argument, planned_tool
from sutler.primitives.rest import call_of, request_schema
from sutler.primitives.services import ServiceGroup, check_base_url, table_of
from sutler.system.machine import Machine

PREFIX = "/v1"
VERSION = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
READ_POSTS = re.compile(r"/(search|(data_sources|databases)/[\w-]+/query)/?")
API = (
    "Call the owner's Notion API: pages, blocks, databases, comments and search. Returns `body`, with `has_more` and "
    "`next_cursor` in it for a list. Rows are read with POST /data_sources/ID/query. A change asks the owner."
)


class NotionTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    token: str
    version: str = "2026-03-11"
    url: str = "https://api.notion.com"

    def __post_init__(self) -> None:
        check_base_url(self.url, "url")
        if not re.fullmatch(VERSION, self.version):
            raise ValueError('`version` must be a date such as "2026-03-11"')


def group(machine: Machine) -> Group:
    version = {"type": "string", "pattern": f"^{VERSION}$", "description": "The Notion-Version, if not the owner's."}
    schema = request_schema("/search or /blocks/ID/children", version=version)
    tool = planned_tool("api", API, schema, partial(_plan, machine), Reach(network=True))
    return ServiceGroup("The owner's Notion workspace.", tool, partial(_table, machine))


def _table(machine: Machine) -> NotionTable:
    written = machine.settings.notion
    if "version" in written:  # without quotes, TOML reads it as a date
        written = written | {"version": str(written["version"])}
    return table_of("notion", written, NotionTable, '`token` (such as "env:NOTION_TOKEN")')


def _plan(machine: Machine, arguments: Json, context: Context) -> Plan:
    from sutler.primitives.notion_client import perform

    table = _table(machine)
    call = call_of(arguments, table.url.rstrip("/").removesuffix(PREFIX) + PREFIX, PREFIX)
    if isinstance(call.body, list):
        raise bad_argument("Notion takes an object as `body`.")
    reads = call.method in ("GET", "HEAD") or (call.method == "POST" and bool(READ_POSTS.fullmatch(call.path)))
    version, pages = arguments.get("version", table.version), int(arguments.get("pages", 1))
    return Plan(call.intent(reads=reads), partial(perform, machine, table.token, version, call, reads, pages))
