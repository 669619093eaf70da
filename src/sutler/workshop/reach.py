"""A tool's reach is the union of what it declares, through any number of other tools, and decides who is asked."""

import contextlib
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

import msgspec

from sutler.core.access import NO_ACCESS, Access
from sutler.core.context import Caller, Context, Reach
from sutler.core.data import digest
from sutler.core.errors import SutlerError
from sutler.core.source import Effect, Intent
from sutler.system.machine import Machine

BOTH = "It reaches both files and network, so it could send those files away."


class _Walk(msgspec.Struct):
    context: Context
    seals: dict[str, str] = {}  # of the tools that were passed


# The way to another tool leads through `Caller.access` and `Source.reach`, which carry nothing of the walk.
_walk: ContextVar[_Walk | None] = ContextVar("walk", default=None)


def reach_of(caller: Caller, name: str, seal: str, declared: Iterable[str]) -> Reach:
    """For `Source.reach`."""
    if not (walk := _walk.get()):
        return survey(caller, name, seal, declared, Context(host="", project=None, door="written"))[0]
    if name in walk.seals:
        return Reach()
    walk.seals[name] = seal
    found = []
    for other in declared:
        with contextlib.suppress(SutlerError):  # what is gone cannot be called either
            found.append(caller.access(other, walk.context))
    return Reach(any(one.files for one in found), any(one.network for one in found))


def survey(caller: Caller, name: str, seal: str, declared: Iterable[str], context: Context) -> tuple[Reach, str]:
    """Its reach, and a hash of its code and of the code of every tool that it leads to."""
    token = _walk.set(walk := _Walk(context))
    try:
        return reach_of(caller, name, seal, declared), digest(walk.seals)[:32]
    finally:
        _walk.reset(token)


def grant_name(name: str, code_hash: str = "") -> str:
    return f"{name}@{code_hash}"


def intent_for(
    machine: Machine, name: str, code_hash: str, effect: Effect, reasons: Sequence[str], shown: str, access: Access
) -> Intent:
    """With any reason to ask, it needs a grant that holds for this code only. `shown` is what the owner then reads."""
    backend = machine.processes.backend()
    reasons = [*reasons, *backend.gaps(access)]
    if backend.name == "none":
        access, effect = Access(sandbox=False), "write" if effect == "write" else "unmarked"
    if not reasons:
        return Intent(effect, access=access if access != NO_ACCESS else NO_ACCESS)
    return Intent(effect, access=access, grant=grant_name(name, code_hash), detail="\n".join([*reasons, shown]))
