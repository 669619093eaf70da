"""The connected sources and what each offers, shared by every Sutler on this state folder."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import msgspec

from sutler.core.context import Context
from sutler.core.data import decode, dumps, encode
from sutler.core.errors import not_found
from sutler.core.mcp import is_for_model
from sutler.core.source import Capability, Listing, SourceRecord
from sutler.core.tool_rules import is_off
from sutler.files.repositories import enclosing
from sutler.storage.store import Store
from sutler.tasks import warn


class CatalogEntry:
    """One source as it stood at one revision. Its listing is read on first use."""

    def __init__(self, store: Store, record: SourceRecord, row: tuple[int, str, int, str | None, int, int]) -> None:
        self._total, held, self.has_extras, self.error, self.generation, self.revision = row
        self.record = record
        if any(rule.blocks_source for rule in record.tool_rules):
            self.has_extras = 0
        self.held: dict[str, str] = decode(held)  # capability → why the owner must see it first
        self.parsed = 0, Listing([])  # by the hash of its text; handed on, since other caches go by a schema's id
        self._store = store

    @cached_property
    def listing(self) -> Listing:
        text = self._store.value("SELECT listing FROM listings WHERE alias = ?", self.record.alias)
        if text and hash(text) != self.parsed[0]:
            self.parsed = hash(text), msgspec.convert(decode(text), Listing)
        return self.parsed[1]

    def listing_when_saved(self) -> Listing:
        """As its last add, edit or update found it. Any start or verify since then may have replaced `listing`."""
        text = self._store.value("SELECT listing FROM saved_listings WHERE alias = ?", self.record.alias)
        return msgspec.convert(decode(text), Listing) if text else self.listing

    @cached_property
    def capabilities(self) -> dict[str, Capability]:
        """By name, without those that the owner has switched off or that are not for the agent."""
        return {
            one.name: one for one in switched_on(self.record, self.listing.capabilities) if is_for_model(one.definition)
        }

    @cached_property
    def page_tools(self) -> dict[str, Capability]:
        """By name, those that only the source's own page may call."""
        tools = switched_on(self.record, self.listing.capabilities)
        return {one.name: one for one in tools if not is_for_model(one.definition)}

    @cached_property
    def tools(self) -> list[Capability]:
        """Without those that the owner has switched off."""
        return switched_on(self.record, tools_of(self.listing))

    @property
    def total(self) -> int:
        return len(self.tools) if self.record.tool_rules else self._total

    @cached_property
    def definition_bytes(self) -> int:
        """What its tools add to a host's tool list when they are mounted."""
        from sutler.broker.portable import can_mount, portable_tool

        named = (tool.definition | {"name": f"{self.record.alias}__{tool.name}"} for tool in self.offered)
        return len(encode([portable_tool(definition, modern=True) for definition in named if can_mount(definition)]))

    def merged(self, listing: Listing, run_as: SourceRecord) -> Listing:
        """What to store of a new listing. Resources may name a project's files, so another project's are left out."""
        own = run_as.as_in_host or run_as.project == self.record.project
        return listing if own else msgspec.structs.replace(listing, extras=self.listing.extras)

    @property
    def offered(self) -> list[Capability]:
        """Its tools, without those that are held back."""
        return [tool for tool in self.tools if tool.name not in self.held]


def is_offered_in(record: SourceRecord, project: Path | None) -> bool:
    """An imported server is offered in the projects in which its host offered it."""
    if not ((imported := record.imported) and (imported.scope or imported.overridden_in)):
        return True
    here = str(project or "")
    is_overridden = any(enclosing(here, folder) for folder in imported.overridden_in)
    return not is_overridden and (not imported.scope or bool(enclosing(here, imported.scope)))


def tools_of(listing: Listing) -> list[Capability]:
    return [one for one in listing.capabilities if not one.relay and is_for_model(one.definition)]


def switched_on(record: SourceRecord, capabilities: list[Capability]) -> list[Capability]:
    if not (rules := record.tool_rules):
        return capabilities
    return [one for one in capabilities if not is_off(rules, one.name, is_tool=not one.relay)]


def _read_record(alias: str, text: str) -> SourceRecord | None:
    try:
        return SourceRecord.from_stored(decode(text))
    except (ValueError, msgspec.ValidationError) as error:
        warn(f"The stored record of {alias} cannot be read ({error}). Add that source again.")
        return None


class Catalog:
    """The connected sources as state.db has them, kept in step with other processes."""

    def __init__(self, store: Store) -> None:
        self.revision = -1
        self.sources: dict[str, CatalogEntry] = {}  # as of the last refresh
        self.listeners: list[Callable[[], None]] = []  # told of a change by any process
        self.config: str | None = None  # the `mcpServers` file that this process serves, or ""; None sees them all
        self.config_digests: set[str] | None = None  # of that file's entries, which count before they are stored
        self._store = store
        self._stamp = b""

    def refresh(self, *, thorough: bool = False) -> None:
        thorough = thorough or self._store.db.in_transaction  # whose writes change the stamp only once it commits
        if (stamp := self._store.stamp.read()) == self._stamp and not thorough:
            return
        revision, self._stamp = self._store.value("SELECT revision FROM catalog_clock"), stamp
        if revision == self.revision:
            return
        columns = "alias, record, total, held, has_extras, error, generation, revision"
        rows = self._store.rows(f"SELECT {columns} FROM sources ORDER BY position")
        known, self.sources, self.revision = self.sources, {}, revision
        for row in rows:
            if (stored := known.get(alias := row[0])) and stored.revision == row[-1]:
                self.sources[alias] = stored
            elif record := _read_record(alias, row[1]):
                self.sources[alias] = CatalogEntry(self._store, record, row[2:])
                if stored:
                    self.sources[alias].parsed = stored.parsed
        for listener in list(self.listeners):
            listener()

    def visible(self, context: Context) -> list[CatalogEntry]:
        self.refresh()
        listed = (stored for alias, stored in self.sources.items() if context.namespace.lists(alias, self.sources))
        return [stored for stored in listed if self._shows(stored, context)]

    def find(self, alias: str, context: Context) -> CatalogEntry | None:
        self.refresh()
        stored = self.sources.get(context.namespace.find(alias, self.sources) or "")
        return stored if stored and self._shows(stored, context) else None

    def get(self, alias: str, context: Context) -> CatalogEntry:
        if stored := self.find(alias, context):
            return stored
        aliases = (stored.record.alias for stored in self.visible(context))
        raise not_found("connected source", alias, aliases, "`capability_list` shows the sources.")

    def records(self) -> list[SourceRecord]:
        """Of every connected source, whoever may see it."""
        self.refresh()
        return [stored.record for stored in self.sources.values()]

    def with_identity(self, identity: str) -> list[SourceRecord]:
        return [record for record in self.records() if record.identity == identity]

    def save(self, record: SourceRecord, listing: Listing, held: dict[str, str]) -> SourceRecord | None:
        """Add or replace a source; returns the record that it replaced."""
        with self._store.transaction() as db:
            replaced = db.execute("SELECT record FROM sources WHERE alias = ?", (record.alias,)).fetchone()
            if not replaced:
                db.execute("INSERT INTO sources VALUES (NULL, ?, '', 0, '', 0, NULL, 0, 0)", (record.alias,))
            self._set(record.alias, restart=True, record=dumps(record.stored()), error=None)
            db.execute("DELETE FROM saved_listings WHERE alias = ?", (record.alias,))
            self._put_listing(record.alias, listing, held)
        self.refresh()
        return _read_record(record.alias, replaced[0]) if replaced else None

    def relist(self, stored: CatalogEntry, listing: Listing, held: dict[str, str]) -> None:
        """Ignored if the source was reconfigured or removed meanwhile."""
        if listing == stored.listing and held == stored.held:
            return
        with self._store.transaction():
            alias = stored.record.alias
            if self._store.value("SELECT generation FROM sources WHERE alias = ?", alias) == stored.generation:
                self._store.rows("INSERT OR IGNORE INTO saved_listings SELECT * FROM listings WHERE alias = ?", alias)
                self._put_listing(alias, listing, held)
        self.refresh()

    def amend(self, alias: str, **changes: object) -> None:
        """Change fields of the record that do not affect how the source runs."""
        with self._store.transaction():
            if text := self._store.value("SELECT record FROM sources WHERE alias = ?", alias):
                record = msgspec.structs.replace(SourceRecord.from_stored(decode(text)), **changes)
                self._set(alias, record=dumps(record.stored()))
        self.refresh()

    def amend_spaces(self, record: SourceRecord) -> None:
        """Store what the record knows of its spaces, unless its alias has passed to other data meanwhile."""
        self.refresh()
        if stored := self.sources.get(record.alias):
            was, now = stored.record.data, record.data
            if was.folder in ("", now.folder) and was.spaces != now.spaces:
                self.amend(record.alias, data=msgspec.structs.replace(was, folder=now.folder, spaces=now.spaces))

    def note_error(self, alias: str, error: str | None) -> None:
        """The call that it belongs to does not wait for this."""

        def note() -> None:
            if (stored := self.sources.get(alias)) and stored.error != error:
                self._set(alias, error=error)
                self.refresh()

        self._store.write_soon(note)

    def restart(self, alias: str) -> None:
        self._set(alias, restart=True)
        self.refresh()

    def delete(self, alias: str) -> None:
        with self._store.transaction() as db:
            self._tick()
            for table in ("sources", "listings", "saved_listings"):
                db.execute(f"DELETE FROM {table} WHERE alias = ?", (alias,))
        self.refresh()

    def _shows(self, stored: CatalogEntry, context: Context) -> bool:
        record = stored.record
        imported, listed = record.imported, self.config_digests
        if imported and imported.config_file and listed is not None and imported.config_digest not in listed:
            return False
        if not (context.namespace.manages_all or is_offered_in(record, context.project)):
            return False
        return (not record.config_file or self.config in (None, record.config_file)) and context.sees(record.alias)

    def _put_listing(self, alias: str, listing: Listing, held: dict[str, str]) -> None:
        self._store.rows("INSERT OR REPLACE INTO listings VALUES (?, ?)", alias, dumps(listing))
        self._set(alias, total=len(tools_of(listing)), held=dumps(held), has_extras=bool(listing.extras))

    def _set(self, alias: str, *, restart: bool = False, **columns: object) -> None:
        with self._store.transaction() as db:
            columns["revision"] = self._tick()
            if restart:
                columns["generation"] = columns["revision"]
            assignments = ", ".join(f"{column} = ?" for column in columns)
            db.execute(f"UPDATE sources SET {assignments} WHERE alias = ?", (*columns.values(), alias))

    def _tick(self) -> int:
        self._store.rows("UPDATE catalog_clock SET revision = revision + 1")
        return int(self._store.value("SELECT revision FROM catalog_clock"))
