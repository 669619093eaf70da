"""What Sutler knows of one connected host, over stdio or HTTP."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sutler.app import App
from sutler.broker.catalog import CatalogEntry
from sutler.broker.mounts import mounted_sources, mounted_tools
from sutler.core import mcp
from sutler.core.context import Ask, Consent, Context, Door, answers_to
from sutler.core.data import Json
from sutler.core.errors import SutlerError
from sutler.core.source import Capability, SourceRecord
from sutler.process import jsonrpc
from sutler.server import relays
from sutler.server.announcing import Announcer
from sutler.server.exchange import Exchange, Exchanges
from sutler.server.tools import TOOLS

if TYPE_CHECKING:
    from sutler.guard.tokens import Token
    from sutler.server.apps import Pages
    from sutler.server.roots import Roots

PATIENCE_SECONDS = 45  # some hosts give a call 60 s
RELISTING_CLIENTS = ("claude-code", "gemini-cli-mcp-client", "opencode")
Mounted = dict[str, tuple[str, Capability]]

# The dialog that asks the owner for an approval.
CHOICES: dict[Consent, str] = {
    "once": "Allow once",
    "run": "Allow all calls to this source for this run",
    "host": "Allow until this host disconnects",
    "always": "Always allow in this project",
    "source": "Always allow all calls to this source in this project",
    "deny": "Deny",
}
UNDECIDED = "later"  # the first choice and the default, since those are what a host fills in by itself
HOW_TO_DENY = "To refuse, choose Deny. Declining or closing this dialog leaves the request waiting."


class Session:
    """A host's project, token and abilities, the tools that are mounted for it, and its open requests."""

    def __init__(
        self, app: App, host: str, project: Path | None, send: jsonrpc.Send, *, token: "Token | None" = None
    ) -> None:
        """`send` carries what belongs to no request."""
        self.app = app
        self.broker = app.broker
        self.exchanges = Exchanges()
        self.announcer = Announcer(send, self._snapshot)
        self.send = send
        self.abilities: Json = {}  # the MCP capabilities that it declared in `initialize`
        self.client_name = ""  # as it gave it there
        self.roots: Roots | None = None  # once the host has been asked for them
        self._roots_changes = 0
        # A token that names no project has none, or its holder could choose any folder to read.
        self._roots_count = project is not None if token else project is None
        self._host = host
        self._project = project
        self._token = token
        self._stamp = app.runtime.store.stamp
        self._mounted: dict[bool, tuple[object, Mounted]] = {}
        self._context: tuple[bytes, Context] | None = None
        self._called = False
        self._pages: Pages | None = None  # of MCP Apps
        self.broker.catalog.listeners.append(self.announcer.check)
        self.broker.pool.listeners.append(self._on_source_notification)

    @property
    def project(self) -> Path | None:
        return self._project

    def follows_roots(self, exchange: Exchange) -> bool:
        return self._roots_count and "roots" in self._abilities(exchange)

    def roots_changed(self) -> None:
        self._roots_changes += 1
        if self.roots:
            self.roots.changed()

    async def find_project(self, exchange: Exchange) -> None:
        """Before a request runs. It keeps the project that it gets here, even if the roots change meanwhile."""
        from sutler.server.roots import Roots

        self.roots = self.roots or Roots(self.app.runtime.home, self._project)
        exchange.project = self._project if self._is_only_relayed(exchange) else await self.roots.project(exchange)
        if exchange.project != self._project and not (self._token and exchange.modern):
            self._project, self._context = exchange.project, None
            self.announcer.check()

    def _is_only_relayed(self, exchange: Exchange) -> bool:
        """Over 2026-07-28, asking costs a round trip in each request, which a server that we stand in for would not."""
        if not (self._token and exchange.modern):
            return False
        if exchange.method != "tools/call":
            return True
        name = str(exchange.params.get("name"))
        if mounted := self.mounted_tools(exchange.modern).get(name):
            record = self.broker.catalog.sources[mounted[0]].record
            return not (record.mount.prefixed or record.runs_code or record.access.folders)
        return name not in TOOLS and "__" not in name and "." not in name  # nothing has such a name

    def context(self, exchange: Exchange, door: Door) -> Context:
        meta, abilities = exchange.meta, self._abilities(exchange)
        asks = "elicitation" in abilities and self.app.runtime.settings.asks_in_host
        self._called = True
        return replace(
            self._base,
            project=exchange.project if self._roots_count and "roots" in abilities else self._project,
            door=door,
            client=str(mcp.member(meta, mcp.CLIENT_INFO).get("name") or "") if exchange.modern else self.client_name,
            progress=exchange.progress,
            ask=exchange.ask,
            notify=exchange.notify,
            confirm=partial(_confirm_in_host, exchange.ask)
            if asks and mcp.can_answer(abilities, "elicitation/create", {})
            else None,
            abilities=abilities,
            roots_changes=self._roots_changes,
            legacy=not exchange.modern,
            meta=self._passed_on(meta, exchange.modern),
            is_task=exchange.is_task,
            patience=PATIENCE_SECONDS,
        )

    def mounted(self, modern: bool) -> list[CatalogEntry]:
        """Those whose prompts and resources are listed. The lists may name the files of the project that added one."""
        return [
            stored for stored in self._mounted_sources(modern) if not (self._token and self._is_foreign(stored.record))
        ]

    def mounted_tools(self, modern: bool) -> Mounted:
        state = self.broker.catalog.revision, self._stamp.read(), self._project
        if (known := self._mounted.get(modern)) is None or known[0] != state:
            tools = mounted_tools(self._mounted_sources(modern), TOOLS)
            known = self._mounted[modern] = state, tools
        return known[1]

    def shows_pages(self, exchange: Exchange) -> bool:
        return mcp.has_extension(self._abilities(exchange), mcp.APPS)

    def pages(self, modern: bool) -> "Pages":
        from sutler.server.apps import Pages

        self._pages = self._pages or Pages()
        self._pages.update(self.mounted_tools(modern), self.broker.catalog.sources, TOOLS)
        return self._pages

    @property
    def takes_new_tools(self) -> bool:
        """Whether the model is to get a new tool in its very next step. No other host is worth waiting for."""
        return self.app.runtime.settings.mount == "always" or self.client_name in RELISTING_CLIENTS

    def close(self) -> None:
        self.broker.catalog.listeners.remove(self.announcer.check)
        self.broker.pool.listeners.remove(self._on_source_notification)
        if self._called:
            self.broker.host_gone(self._host)

    @property
    def _base(self) -> Context:
        """Made afresh after any write to the database, since the owner can join tenants at any time."""
        stamp = self._stamp.read()
        if self._context is None or self._context[0] != stamp:
            self._context = stamp, self.app.context_for(self._host, self._project, Door.NATIVE, self._token)
        return self._context[1]

    def _abilities(self, exchange: Exchange) -> Json:
        return mcp.member(exchange.meta, mcp.CLIENT_ABILITIES) if exchange.modern else self.abilities

    def _mounted_sources(self, modern: bool) -> list[CatalogEntry]:
        """2026-07-28 forbids a list to change as the side effect of a request, so its hosts need `mount = "always"`."""
        settings = self.app.runtime.settings
        hot = settings.mount == "always" or not modern
        return mounted_sources(self.broker.catalog.visible(self._base), settings, self._project, hot=hot)

    def _is_foreign(self, record: SourceRecord) -> bool:
        """Whether it runs once for each project, and this record is for another."""
        return record.within(self._project) is not record

    def _on_source_notification(self, record: SourceRecord, method: str, params: Json) -> None:
        if self._base.sees(record.alias) and not self._is_foreign(record):
            self.announcer.resource_updated(method, params)

    def _passed_on(self, meta: Json, modern: bool) -> Json:
        """A request's `_meta`, less what belongs to this hop."""
        passed = meta and {
            key: value for key, value in meta.items() if key != "progressToken" and not key.startswith(mcp.RESERVED)
        }
        level = meta.get(mcp.LOG_LEVEL) if modern else self.exchanges.log_level
        return passed | {mcp.LOG_LEVEL: level} if level else passed

    def _snapshot(self, kind: str, modern: bool) -> object:
        if kind == "tools":
            return self.mounted_tools(modern)
        mounted = self.mounted(modern)
        return [relays.listed(mounted, key) for method, key in relays.LISTS.items() if method.startswith(kind)]


def _approval_form(answers: tuple[Consent, ...]) -> Json:
    names = {answer: name for answer, name in CHOICES.items() if answer in (*answers, "deny")}
    if "source" not in names:  # a yes to an add or a grant lasts
        names["once"] = "Allow"
    decision = {
        "type": "string",
        "title": "Your answer",
        "enum": [UNDECIDED, *names],
        "enumNames": ["Decide later", *names.values()],  # the form that hosts of every revision can show
        "default": UNDECIDED,
    }
    return {"type": "object", "properties": {"decision": decision}, "required": ["decision"]}


async def _confirm_in_host(ask: Ask, prompt: str) -> Consent | None:
    """Asks the owner through the host's own dialog, which the model cannot answer. None leaves the request waiting.

    Only a choice that someone picked counts. Hosts decline, cancel and accept dialogs by policy, with nobody at them.
    """
    question = {"message": f"{prompt}\n\n{HOW_TO_DENY}", "requestedSchema": _approval_form(answers_to(prompt))}
    try:
        answer = await ask("elicitation/create", question, "approval")
    except SutlerError:
        return None
    decision = mcp.member(answer, "content").get("decision") if answer.get("action") == "accept" else None
    return next((choice for choice in CHOICES if choice == decision), None)
