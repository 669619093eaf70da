"""A trigger never knows or does more than the caller who made it could, and it stops with that caller's token."""

from typing import TYPE_CHECKING

from sutler.core.context import Context
from sutler.core.data import Json
from sutler.events.triggers import Trigger
from sutler.system.machine import Machine

if TYPE_CHECKING:
    from sutler.guard.tokens import Token


def token_of(machine: Machine, tenant: str) -> "Token | None":
    if not tenant:
        return None
    from sutler.guard.tokens import Tokens

    return Tokens(machine).named(tenant.removeprefix("token:"))


def stamp(token: "Token | None") -> str:
    return repr(token.created) if token else ""


def stands(machine: Machine, trigger: Trigger) -> bool:
    return stamp(token_of(machine, trigger.tenant)) == trigger.token


def may_know(machine: Machine, trigger: Trigger, record: Json) -> bool:
    """Sources are shared among projects, up to a caller's limit. A request is for its own project and tenant."""
    if not trigger.context().sees(record.get("alias", "")):
        return False
    if "reference" not in record:
        return True
    from sutler.guard.requests import Requests

    request = Requests(machine).get(record["reference"])
    asker = Context(host=request.host, project=None, door=request.door)
    return (request.project, asker.tenant) == (trigger.project, trigger.tenant)
