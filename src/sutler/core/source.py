"""The records of sources and capabilities, and `Connector` and `Source`, which each kind of source implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from sutler.core.access import NO_ACCESS, Access
from sutler.core.context import Context, Reach
from sutler.core.data import Json, digest
from sutler.core.entry import Entry, Package, Remote
from sutler.core.errors import Code, FinishedCall, Missing, StartFailure, SutlerError
from sutler.core.namespaces import suffix_of
from sutler.core.tool_rules import ToolRule

MAX_CAPABILITIES = 20_000
PRIVATE_HOME = "${HOME}"  # in the settings of a sandboxed import

# read: marked read-only. write: changes something outside, whatever its source holds. unmarked: neither is known.
Effect = Literal["read", "unmarked", "write"]


class Space(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A private home and an outbox, with all that the code which used them could have copied into them."""

    name: str  # of the folders. Those for further projects have a suffix after a dot
    project: str = ""  # the project whose folders have no suffix
    per_project: bool = False  # it began with folders, so projects never share it

    identity: str = ""  # of the source that used it last,
    access: Access = NO_ACCESS  # and that source's access

    folders: dict[str, tuple[str, ...]] = {}  # by project: every folder that it could read there
    endpoints: tuple[str, ...] = ()  # every private address that it could reach
    secrets: tuple[str, ...] = ()  # the name of every secret that it was given

    withheld: tuple[str, ...] = ()  # projects whose part is set aside, because it would gain the network
    copy_of: str = ""  # the space that it was copied from, unless that one has been used since


class Capability(msgspec.Struct, frozen=True):
    """One callable thing that a source offers."""

    name: str  # within its source
    definition: Json  # an MCP tool definition, exactly as the source gave it
    effect: Effect = "unmarked"
    relay: bool = False  # stands for an MCP method, such as resources/read: callable, but never counted or mounted

    @property
    def description(self) -> str:
        description = self.definition.get("description") or self.definition.get("title")
        return description if isinstance(description, str) else ""


class Listing(msgspec.Struct, frozen=True):
    """All that a started source offers."""

    capabilities: list[Capability]
    extras: dict[str, list[Json]] = {}  # MCP "prompts", "resources" and "resourceTemplates"
    about: Json = {}  # such as the server's name and protocol revision
    problems: list[str] = []  # definitions that were skipped, and why
    probes: bool = False  # whether verification may try its harmless capabilities


class FileWrite(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file that a call would write whole, so that the owner can be shown how it changes."""

    path: str
    argument: str = ""  # the one that holds its new text,
    text: str | None = None  # or else that text. With neither, what is written is not text


class Intent(msgspec.Struct, frozen=True):
    """What one call would do. The guard decides from this, never from the kind of source."""

    effect: Effect
    destination: str = ""  # shown to the owner and bound into the approval, such as "POST https://host/issues"
    access: Access = NO_ACCESS  # what this call reaches beyond its source's own access
    grant: str = ""  # a standing permission that it needs, such as "llm" or "relay"
    detail: str = ""  # more for the owner to read, such as code or a difference; also bound into the approval
    payload: str = ""  # a digest of all that it would write and where, by which a denial knows it in another spelling
    approval_reason: str = ""  # why the owner must approve it, whatever the autonomy
    reach: Reach | None = None  # whether this very call reads files or sends, where that differs from its capability
    url: str = ""  # that it requests, if any
    safe_by_protocol: bool = False  # an HTTP GET or HEAD, which reads whatever its source says of it
    file: FileWrite | None = None
    summary: str = ""  # what it does, for a tool that has no definition yet

    @classmethod
    def http(
        cls, effect: Effect, method: str, url: str, *, access: Access = NO_ACCESS, grant: str = "", detail: str = ""
    ) -> "Intent":
        """For a call that makes one HTTP request."""
        safe = method in ("GET", "HEAD")
        return cls(effect, f"{method} {url}", access, grant, detail, url=url, safe_by_protocol=safe)


class Permission(msgspec.Struct, frozen=True):
    """Something beyond access that a source needs the owner's consent for, such as code from outside the project."""

    mark: str  # equal for the same thing, whichever source needs it
    reason: str  # read by the owner, and by the agent
    sends_secret: bool = False  # then it asks whatever the autonomy


class PlanOutdated(SutlerError):
    """Preparing a source has shown that it needs more than its plan said. A new plan will say so."""


class SourceData(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which private home and outbox a source has. broker/spaces.py decides this."""

    folder: str = msgspec.field(default="", name="space")  # the name of the two folders that are in use
    project: str = msgspec.field(default="", name="space_project")  # the project whose folders have no suffix
    spaces: tuple[Space, ...] = ()  # the one in use and those that are set aside; empty in a record of 0.1.0

    @property
    def space_name(self) -> str:
        """`folder` without a project's suffix."""
        return self.folder.partition(".")[0]


class ConnectorSetup(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a connector worked out while it planned, installed and repaired a source."""

    state: Json = msgspec.field(default={}, name="launch")  # only the connector itself reads this
    repairs: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # what the static checks found in the entry or package; the owner must see these
    permissions: tuple[Permission, ...] = ()
    index: str = ""  # a digest of the project's own package index, if it comes from there


class Mount(msgspec.Struct, frozen=True, omit_defaults=True):
    """Whether a source's tools appear as native tools of the host. broker/mounts.py applies this."""

    mode: Literal["auto", "owner", "off"] = msgspec.field(default="auto", name="mount")
    prefixed: bool = True  # False: mounted under its tools' own names
    # For "auto": the projects that it was added or called in. None for a source of 0.1.0, which may be in use in any.
    used_in: tuple[str, ...] | None = None


class Carried(msgspec.Struct, frozen=True):
    """A file or folder that an imported server took into the sandbox."""

    place: str  # where the unconfined server keeps it; empty if that is not known
    inside: str  # relative to its private home


class Sandboxed(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes to bring an imported server out of the sandbox again."""

    before: Json  # its unconfined record, as stored
    carried: tuple[Carried, ...] = ()
    since: float = 0  # when those were copied


class Imported(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Marks one of the owner's own servers, from `sutler import` or `serve --config`. Its calls need no approval."""

    config_file: str = msgspec.field(default="", name="config")  # of `serve --config`; other hosts do not see it
    config_digest: str = msgspec.field(default="", name="written_as")  # of its entry in the owner's file
    host_rules_read: bool = False  # False for a server that 0.1.0 imported, until its host's rules are carried over
    scope: str = ""  # the one project that it is for, with its subfolders and worktrees
    overridden_in: tuple[str, ...] = ()  # the projects in which its host used another server of its name

    sandboxed: Sandboxed | None = None  # until the owner moves it in, it runs with no sandbox

    # What its host gave it.
    roots: bool = False
    whole_environment: bool = False
    env_file: str = ""  # read at each start
    call_seconds: float = 0  # 0: `call_timeout`
    start_seconds: float = 0  # counts only above `mount_timeout`


class SourceRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that is remembered of a source. Holds no secret's value."""

    alias: str
    kind: str  # the connector that opens it
    origin: str  # the package, URL or command, without a version: "npm:left-pad", "https://host/mcp"
    identifier: str = ""  # as it was given to `add`
    version: str = ""
    registry_name: str = ""
    registry_version: str = ""  # of the entry, which may differ from that of its package
    description: str = ""
    settings: Json = {}  # as they were given to `add`
    code_hash: str = ""  # of local code
    destination: str = ""  # the base URL that its requests go to

    # What the guard decides from.
    access: Access = NO_ACCESS
    project: str = ""  # where the folders of `access` were granted
    grants_by_project: dict[str, Access] = msgspec.field(default={}, name="elsewhere")  # its folders in other projects
    runs_code: bool = False  # on this machine
    sandbox: str = "none"  # the back end in force, "none", or "remote" when nothing runs here
    secrets: tuple[Missing, ...] = ()  # the secrets that it cannot work without
    optional_secrets: tuple[Missing, ...] = ()
    tool_rules: tuple[ToolRule, ...] = ()  # the tools that the owner has switched off, or that always ask

    data: SourceData = SourceData()
    setup: ConnectorSetup = ConnectorSetup()
    mount: Mount = Mount()
    imported: Imported | None = None

    @classmethod
    def from_stored(cls, fields: Json) -> "SourceRecord":
        imported = fields if fields.get("brought") else None
        return msgspec.convert(fields | {"data": fields, "setup": fields, "mount": fields, "imported": imported}, cls)

    def stored(self) -> Json:
        """In the database, the fields of its parts stand beside its own."""
        fields: Json = msgspec.to_builtins(self)
        for part in [fields.pop(name, {}) for name in ("data", "setup", "mount", "imported")]:
            fields |= part
        return fields | ({"brought": True} if self.imported else {})

    @property
    def confined(self) -> bool:
        return self.access.sandbox and self.sandbox != "none"

    @property
    def sandboxed(self) -> Sandboxed | None:
        """For an imported server that the owner has moved into the sandbox."""
        return self.imported.sandboxed if self.imported else None

    @property
    def as_in_host(self) -> bool:
        """Whether it is an imported server that runs just as it did in its host."""
        return self.imported is not None and self.imported.sandboxed is None

    @property
    def config_file(self) -> str:
        """The file of `serve --config` that it comes from, if any."""
        return self.imported.config_file if self.imported else ""

    @property
    def location(self) -> str:
        """The origin of a document or an agent, without the URLs that its connector appended after reading it."""
        return re.split(r"(?i) (?:->|via|\(tokens from) https?://", self.origin, maxsplit=1)[0]

    @property
    def is_inline(self) -> bool:
        """Whether it is an OpenAPI document that was given as text."""
        return self.origin.startswith("openapi:inline:")

    @property
    def identity(self) -> str:
        """What grants, secrets and rules are bound to. It has the tenant, but not the alias or the version."""
        tenant = [suffix] if (suffix := suffix_of(self.alias)) else []
        return digest([self.origin, self.settings, self.code_hash, *tenant])[:32]

    @property
    def active_space(self) -> Space | None:
        return next((space for space in self.data.spaces if space.name == self.data.space_name), None)

    @property
    def has_project_spaces(self) -> bool:
        """Whether each project has its own process, private home and outbox."""
        if self.access.folders or self.grants_by_project:
            return True
        return bool((space := self.active_space) and space.per_project)

    @property
    def runs_per_project(self) -> bool:
        """With no sandbox, it works in the project without any folders."""
        if self.imported and (self.imported.scope or self.imported.overridden_in):
            return True
        unconfined = self.runs_code and not self.confined and not self.config_file and self.kind != "ssh"
        return unconfined or self.has_project_spaces

    def within(self, project: Path | None) -> "SourceRecord":
        """The source with only the folders that it was given in this very project. broker/projects.py adds more."""
        here = str(project or "")
        if here == self.project or not self.has_project_spaces:
            return self
        folders = self.grants_by_project.get(here, NO_ACCESS)
        access = msgspec.structs.replace(self.access, read=folders.read, write=folders.write)
        data = msgspec.structs.replace(self.data, folder=self.space_in(here))
        return msgspec.structs.replace(self, access=access, project=here, data=data)

    def space_in(self, project: str) -> str:
        """A source with folders has a space for each project, so that nothing of one project reaches another."""
        base = self.data.space_name
        if self.sandboxed:  # it had one store for all projects before
            return base
        if (space := self.active_space) and project in space.withheld:
            return f"{base}.{digest(project)[:8]}-online"
        shared = project == self.data.project or not self.has_project_spaces
        return base if shared else f"{base}.{digest(project)[:8]}"


@cache
def builtin_record(alias: str) -> SourceRecord:
    return SourceRecord(alias=alias, kind="builtin", origin=f"builtin:{alias}", sandbox="builtin", mount=Mount("off"))


class SourceCallbacks(msgspec.Struct, frozen=True):
    """How a running source tells the broker what happens to it."""

    changed: Callable[[], None] = lambda: None  # its listing is out of date
    ended: Callable[[str], None] = lambda _: None  # it stopped by itself, for this reason
    reset: Callable[[str], None] = lambda _: None  # it goes on, but has lost what it held in memory, for this reason
    notified: Callable[[str, Json], None] = lambda *_: None  # an MCP notification that belongs to no call


class SandboxFiles(Protocol):
    """What a running sandbox knows of the files that its program makes."""

    temporary: Path  # the real path of its temporary folder

    def take_written(self) -> dict[Path, bool]:
        """Those in its writable grants since this was last asked, each with whether it is new. Linux alone knows."""


class Source(ABC):
    """One connection to a source. Making one has no effect, and nor have `schema`, `intent` and `describe`.

    The broker calls `start` once before the first `call`, and `close` once, also when `start` failed.
    """

    pages_itself = False  # its results are never cut to a preview
    keeps_state = False  # it may remember things between calls, such as an open page, which a restart loses

    async def before_start(self, context: Context) -> None:  # noqa: B027
        """Learn what the start needs from the caller who causes it. A trial start has no such caller."""

    async def start(self) -> None:  # noqa: B027
        """Launch or connect. Raises StartFailure, or NeedsInput for a missing secret or login."""

    @abstractmethod
    async def listing(self) -> Listing:
        """What it offers now. For a server, an answer also proves that it is alive."""

    def schema(self, capability: Capability) -> Json:
        """The JSON Schema that arguments are validated against."""
        schema = capability.definition.get("inputSchema")
        return schema if isinstance(schema, dict) else {}

    def intent(self, capability: Capability, arguments: Json, context: Context) -> Intent:
        return Intent(capability.effect)

    def reach(self, capability: Capability) -> Reach | None:
        """What the capability can reach, when its source's record does not say: for built-in groups."""
        return None

    def describe(self, capability: Capability, part: str | None) -> Json:
        """Fields for `capability_describe`, at least `input_schema`. `part` asks for a deeper piece of it."""
        return {"input_schema": self.schema(capability)}

    @abstractmethod
    async def call(self, capability: Capability, arguments: Json, context: Context) -> Json:
        """An MCP tool result. Cancelling the task cancels the call, and a call that may have run is never repeated.

        `McpSource`, `OpenApiSource` and `A2aSource` in connectors/ implement this, as does each built-in `Group`.
        """

    async def responds(self, seconds: float) -> bool:
        """False if it is hung: it was asked something simple, and answered nothing at all within this time."""
        return True

    async def contact(self) -> Json | None:
        """For `verify`, if a start does not involve the service: its `url`, whether it was `reached`, and a `note`."""
        return None

    def outdated(self) -> bool:
        """Whether it must start afresh before its next call, as when its sandbox has a new file to hide."""
        return False

    def missing_access(self, failure: str, call: FinishedCall | None = None) -> Access | None:
        """Given the text of a failed call: the further access whose lack explains it, if confinement was the cause."""
        return None

    def sandbox_files(self) -> SandboxFiles | None:
        """None unless it is running in a sandbox."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Release all that it holds."""


class AddRequest(msgspec.Struct, frozen=True, kw_only=True):
    """An `add`, with its identifier taken apart."""

    scheme: str  # npm, pypi, mcpb, command, ssh, url, mcp, openapi or a2a
    target: str  # the identifier without its prefix
    alias: str
    settings: Json
    access: Access | None  # None: the connector chooses the default
    entry: Entry | None = None  # for a registry name,
    route: Package | Remote | None = None  # with the way to use it
    previous: SourceRecord | None = None  # what has this alias now
    program: str = ""  # which of a package's programs, if the identifier names one
    python: str = ""  # the minor version that a uvx line asks for
    imported: bool = False  # from a host's own configuration
    newest: bool = False  # an update: look for the newest version, not one that is already installed


# Has the guard decide about a source that turns out to need more than its plan said. Raises unless it may.
Authorise = Callable[[SourceRecord, Context], Awaitable[None]]


class Connector(ABC):
    """Makes sources of one kind. An add goes plan → authorise → prepare → authorise → verify, with repairs."""

    @abstractmethod
    async def plan(self, request: AddRequest, context: Context) -> SourceRecord:
        """What would be added. Runs nothing and reaches nothing that could need the owner.

        Raises NeedsInput for missing settings. Needed secrets go in the record, and the broker asks for them.
        The broker fills in `identifier`, `project`, `data.folder` and `sandbox`.
        """

    async def prepare(self, record: SourceRecord, context: Context) -> SourceRecord:
        """Install or fetch what the authorised plan needs. The result may have another `kind`."""
        return record

    @abstractmethod
    def open(self, record: SourceRecord, callbacks: SourceCallbacks) -> Source: ...

    async def repair(self, record: SourceRecord, failure: StartFailure, context: Context) -> SourceRecord | None:
        """A record that may start, with the repair appended to `repairs`; None when nothing is left to try.

        Raises NeedsInput, or a SutlerError with the true cause, when the failure shows one.
        """
        return None

    def is_installed(self, record: SourceRecord) -> bool:
        """Whether the files that `prepare` installed are still there. Asked before each start."""
        return True

    async def reinstall(self, record: SourceRecord, context: Context) -> SourceRecord:
        """Install the very same again. Only the record's `setup` may change."""
        return record

    async def newest_version(self, planned: SourceRecord, context: Context) -> str:
        """The version that `prepare` would install, found without installing it."""
        return planned.version

    def contents(self, record: SourceRecord) -> tuple[str, ...]:
        """Differs between two stored records when their code or their document does."""
        return (record.code_hash,)

    def take_over(self, planned: SourceRecord, record: SourceRecord) -> None:  # noqa: B027
        """The stored record has another identity than its plan, which no source has. Moves what was bound to that."""

    def verified(self, record: SourceRecord) -> None:  # noqa: B027
        """The record worked and is about to be stored."""

    def forget(self, record: SourceRecord) -> None:  # noqa: B027
        """The source was removed or replaced: delete what only it used."""


def unavailable(what: str, next: str) -> SutlerError:
    return SutlerError(Code.UNAVAILABLE, f"{what} is not set up.", next)
