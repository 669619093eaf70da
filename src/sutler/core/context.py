"""Who is calling, from where, and how they can be reached while the call runs."""

from collections.abc import Awaitable, Callable
from enum import StrEnum, auto
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from sutler.core.data import Json
from sutler.core.errors import Code, SutlerError
from sutler.core.namespaces import Namespace

Progress = Callable[[float, float | None, str | None], None]  # done, total, message
Notify = Callable[[str, Json], None]  # the method and params of a notification for the host
# "host" lasts until this host disconnects. "run" and "source" are for all calls to a source: in one run, or always.
Consent = Literal["once", "run", "host", "always", "source", "deny"]
Confirm = Callable[[str], Awaitable[Consent | None]]  # shows the owner a request; None when there was no answer

MAX_DEPTH = 8


class Question(str):
    """The text for `Confirm`, with the answers that it offers beside "deny"."""

    answers: tuple[Consent, ...]


def answers_to(text: str) -> tuple[Consent, ...]:
    return text.answers if isinstance(text, Question) else ("once",)


def word_for(consent: Consent) -> str:
    """As the owner types it. Its first letter is enough."""
    return {"once": "yes", "deny": "no"}.get(consent, consent)


class Door(StrEnum):
    """The entry point that a call came through. The audit and `sutler log` show it as `door`."""

    TOOL = auto()  # one of the nine tools
    MOUNT = auto()  # a mounted tool
    NATIVE = auto()  # another MCP method, such as resources/read, or a call from a source's own page
    CLI = auto()
    CONSOLE = auto()
    PROBE = auto()  # verification
    WRITTEN = auto()  # a written tool's own call
    SCRIPT = auto()  # likewise, of `code.run`
    TRIGGER = auto()


class Ask(Protocol):
    """A way to ask the host during a call."""

    async def __call__(self, method: str, params: Json, key: str = "") -> Json:
        """Put a question, such as `elicitation/create`, to the host. `key` is the asker's own name for it."""


class Reach(msgspec.Struct, frozen=True):
    """Whether a capability touches files, and whether it can send to the network."""

    files: bool = False
    network: bool = False


class Callee(msgspec.Struct, frozen=True, kw_only=True):
    """A capability as the code or the trigger that calls it sees it."""

    name: str  # in full
    party: str  # who gets the arguments: the alias of a connected source, or else the capability's own name
    reach: Reach = Reach()  # its own, without that of what it declares
    keeps_data: bool = False  # it is a connected source, which may give a later call what this one gave it
    hosts: tuple[str, ...] = ()  # that its source may reach
    origin: str = ""
    version: str = ""  # the hash of its code, or its source's identity
    by_owner: bool = True  # False when an agent can put something else under this name
    code: str = ""
    declares: tuple[str, ...] = ()  # the capabilities that its code may call


# Runs before a call is authorised, and raises SutlerError to stop it.
CallCheck = Callable[[Callee, "Context"], Awaitable[None]]


class Context(msgspec.Struct, kw_only=True):
    """Who is calling, from which project and by which route, and how to reach them meanwhile."""

    host: str  # one connection or command; "token:NAME" or "token:NAME/SESSION" over HTTP
    project: Path | None
    door: Door
    client: str = ""  # the name that the host gives itself, such as "claude-code"; only to show
    is_command: bool = False  # the caller is a `sutler` command, whose process ends with its answer
    tenant: str = ""  # whose results, approvals, recipes and events it has; "" for the owner's own hosts and commands
    token: str = ""  # the name of the token that it came with
    namespace: Namespace = Namespace()  # which sources and written tools it has
    progress: Progress | None = None
    ask: Ask | None = None
    notify: Notify | None = None
    confirm: Confirm | None = None
    abilities: Json = {}  # the MCP capabilities that the host declared
    roots_changes: int = 0  # how often the host has said that its roots have changed
    legacy: bool = False  # the host speaks a revision before 2026-07-28
    meta: Json = {}  # the request's own `_meta`, to pass on
    sources: frozenset[str] | None = None  # the aliases that this caller is limited to
    is_task: Callable[[], bool] | None = None  # whether the host has been answered with a task, which it polls
    patience: float | None = None  # seconds after which the host gives up on an answer
    depth: int = 0  # how many calls this one is nested in
    outermost: "Context | None" = None  # that of the call whose answer the caller reads, if this one is part of it
    run: str = ""  # the run of a script or written tool that it is made in; the same when that goes on after a pause
    occasion: str = ""  # tells identical calls apart, as a trigger's are for different events
    unattended: bool = False  # refuse what would need the owner, without making a request
    is_test: bool = False  # made by a written tool's example, so no file is delivered
    checks: tuple[CallCheck, ...] = ()  # for this call and for every call that is nested in it

    def report(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress:
            self.progress(done, total, message)

    def sees(self, alias: str) -> bool:
        """`alias` is that of a built-in group, or the stored one of a source."""
        return self.namespace.may_use(alias) and (self.sources is None or alias in self.sources or alias == "results")

    def require_all_sources(self) -> None:
        """A caller who is limited to some sources changes none."""
        if self.sources is not None:
            raise SutlerError(
                Code.FORBIDDEN, "This token is limited to calling certain sources.", "Ask the owner to do it."
            )

    def nested(self, door: Door) -> "Context":
        """For a call that a capability makes while it runs. Code never has the owner's view of other tenants."""
        namespace = msgspec.structs.replace(self.namespace, manages_all=False)
        return msgspec.structs.replace(self, door=door, depth=self.depth + 1, meta={}, namespace=namespace)

    def checked_by(self, check: CallCheck) -> "Context":
        return msgspec.structs.replace(self, checks=(*self.checks, check))
