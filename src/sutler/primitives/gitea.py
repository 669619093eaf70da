"""`gitea.api`: the owner's Gitea, with the owner's token. Reads are free, and anything else is a write."""

from functools import partial

import msgspec

from sutler.core.context import Context, Reach
from sutler.core.data import Json
from sutler.core.tools import Group
from sutler.primitives.planning import Plan, planned_tool
from sutler.primitives.rest import call_of, request_schema
from sutler.primitives.services import ServiceGroup, check_base_url, table_of
from sutler.system.machine import Machine

PREFIX = "/api/v1"
API = (
    "Call the owner's Gitea API: git repositories, issues, pull requests, releases and files. Returns `body`, and for "
    "a list `total` and `next_page`. A method other than GET asks the owner."
)


class GiteaTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    token: str

    def __post_init__(self) -> None:
        check_base_url(self.url, "url")


def group(machine: Machine) -> Group:
    schema = request_schema("/repos/OWNER/REPO/issues")
    tool = planned_tool("api", API, schema, partial(_plan, machine), Reach(network=True))
    return ServiceGroup("The owner's Gitea server.", tool, partial(_table, machine))


def _table(machine: Machine) -> GiteaTable:
    return table_of("gitea", machine.settings.gitea, GiteaTable, '`url` and `token` (such as "env:GITEA_TOKEN")')


def _plan(machine: Machine, arguments: Json, context: Context) -> Plan:
    from sutler.primitives.gitea_client import perform

    table = _table(machine)
    call = call_of(arguments, table.url.rstrip("/").removesuffix(PREFIX) + PREFIX, PREFIX)
    intent = call.intent(reads=call.method in ("GET", "HEAD"))
    return Plan(intent, partial(perform, machine, table.token, call, int(arguments.get("pages", 1))))
