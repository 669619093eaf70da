"""Runs a search for one caller, over its capabilities and the registry, and turns the hits into results."""

import functools
from collections.abc import Iterable

from sutler.broker.broker import Broker
from sutler.broker.catalog import Catalog, CatalogEntry
from sutler.broker.summaries import capability_summary
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.entry import Entry, Package
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Capability
from sutler.core.text import summary
from sutler.core.tools import Group
from sutler.discovery.advice.trust import is_demo, is_remote
from sutler.discovery.cards import entry_card
from sutler.discovery.catalog.starters import starters
from sutler.discovery.documents import CapabilityText, capability_text, storable
from sutler.discovery.search.messages import CollectionItems, Hit
from sutler.discovery.search.worker_client import Collection
from sutler.discovery.service import Found

MAX_LIMIT = 50
AGENTS, SKILLS = "(agents)", "(skills)"
# Added to a score, in which a good match is about 0.3 above a poor one.
CONNECTED = 0.08
BY_VERDICT = {"verified": 0.06, "listed": 0.04, "failed": -0.08}
WORKED, OFTEN = 0.01, 4  # for each doubling of its successful calls, up to this many


def check_limit(limit: int) -> int:
    if limit < 1:
        raise SutlerError(Code.BAD_ARGUMENTS, "`limit` must be at least 1.", "Correct it.")
    return min(limit, MAX_LIMIT)


def installed(catalog: Catalog) -> list[tuple[str, str]]:
    """The registry names and versions of the sources, for the sync to watch."""
    return [(r.registry_name, r.registry_version or r.version) for r in catalog.records() if r.registry_name]


class Finder:
    """Searches for one caller, and turns the hits into cards. It is made for one request."""

    def __init__(
        self, broker: Broker, context: Context, agents: list[Entry], skills: Iterable[tuple[str, str]] = ()
    ) -> None:
        self._broker = broker
        self._agents = {agent.name: agent for agent in agents}
        self._evidence = broker.evidence.latest()
        self._sources = {stored.record.alias: stored for stored in broker.catalog.visible(context)}
        self._builtins: dict[str, tuple[Group, Capability]] = {}
        self._boosts = {name: BY_VERDICT.get(evidence["verdict"], 0) for name, evidence in self._evidence.items()}
        self._standard: set[str] = set()
        self._collection_of: dict[str, str] = {}  # of each built-in capability
        self.collections: dict[str, Collection] = {}

        for alias, stored in self._sources.items():
            self.collections[alias] = Collection(stored.revision, functools.partial(_items_of, stored))
            verdict = self._evidence.get(stored.record.origin, {}).get("verdict", "")
            self._boosts[alias] = CONNECTED + BY_VERDICT.get("failed" if stored.error else verdict, 0)
            if name := stored.record.registry_name:  # its entry must not be lost among its many rivals
                self._boosts[name] = self._boosts[alias]
        for number, (alias, group) in enumerate(broker.builtins.visible(context)):
            capabilities = group.capabilities(context)
            self._builtins |= {f"{alias}.{capability.name}": (group, capability) for capability in capabilities}
            if alias in broker.builtins.fixed and alias != "written":
                self._standard |= {f"{alias}.{capability.name}" for capability in capabilities}
            stamp = tuple((capability.name, capability.description) for capability in capabilities)
            name = f"({alias} {number})"
            self.collections[name] = Collection(stamp, functools.partial(_offered, alias, capabilities))
            self._collection_of |= {f"{alias}.{capability.name}": name for capability in capabilities}
            self._boosts[name] = 0 if group.setup_hint() else CONNECTED
        self._skills = dict(skills)
        if saved := [CapabilityText(storable(name), storable(about)) for name, about in self._skills.items()]:
            self.collections[SKILLS] = Collection(tuple(saved), lambda: CollectionItems(saved))
            self._boosts[SKILLS] = CONNECTED
        for name, calls in broker.call_history.worked(context).items():
            self._boosts[name] = self._boosts.get(name, 0) + WORKED * min(OFTEN, calls.bit_length())

    @property
    def stamp(self) -> int:
        """Changes with anything that this caller's results depend on, other than the registry."""
        collections = tuple((name, collection.stamp) for name, collection in self.collections.items())
        evidence = tuple((name, found["verdict"]) for name, found in self._evidence.items())
        return hash((collections, evidence, tuple(self._agents.values()), tuple(self._boosts.items())))

    async def find(self, query: str, limit: int, where: str) -> Found:
        collections = {} if where == "registry" else dict(self.collections)
        if agents := list(self._agents.values()):
            collections[AGENTS] = Collection(tuple(agents), lambda: CollectionItems(entries=agents))
        search, sources = self._broker.discovery.search, installed(self._broker.catalog)
        with_registry = where != "connected"
        return await search(query, limit, collections, registry=with_registry, boosts=self._boosts, installed=sources)

    @property
    def has_own(self) -> bool:
        """Whether anything was written, saved or connected."""
        return bool(self._skills or self._builtins.keys() - self._standard or self._sources)

    def standard_hits(self) -> list[Hit]:
        """The capabilities that every Sutler has."""
        return [Hit(name, self._collection_of[name], 0, 0) for name in sorted(self._standard)]

    def written_card(self, tool: str) -> Json | None:
        return self._capability_card(Hit(f"written.{tool}", "", 0, 0))

    @property
    def sources(self) -> Iterable[CatalogEntry]:
        return self._sources.values()

    def source(self, alias: str) -> CatalogEntry | None:
        return self._sources.get(alias)

    def collection_of(self, name: str) -> str:
        """Of a built-in capability, a written tool or a skill."""
        return self._collection_of.get(name, SKILLS)

    def sources_of(self, entry: Entry) -> list[CatalogEntry]:
        """Those that were added by its name, or by its package or address."""
        names = _names(entry)
        return [s for s in self._sources.values() if {s.record.registry_name, s.record.origin} & names]

    def sources_at(self, places: Iterable[str]) -> list[CatalogEntry]:
        """Those whose document or service is at the site of one of these URLs, or in one of these files."""
        sites = ["/".join(place.split("/")[:3]) + "/" if "://" in place else f"/{place}/" for place in places]
        return [
            stored
            for stored in self._sources.values()
            if any(site in f"/{own}/" for site in sites for own in (stored.record.origin, stored.record.destination))
        ]

    def starters(self) -> dict[str, str]:
        """By alias, the name of the catalog's entry that a source came from."""
        names, records = _starter_names(), (stored.record for stored in self._sources.values())
        return {r.alias: name for r in records if (name := names.get(r.registry_name) or names.get(r.origin))}

    def verdict_of(self, entry: Entry) -> str | None:
        """Of its last add on this machine. The failure of another version says nothing of this one."""
        tried = [self._evidence[name] for name in _names(entry) if name in self._evidence]
        if not tried:
            return None
        last = max(tried, key=lambda evidence: evidence["time"])
        versions = {"", entry.version, *(package.version for package in entry.packages)}
        return None if last["verdict"] == "failed" and last["version"] not in versions else str(last["verdict"])

    def may_name(self, hit: Hit, *, is_local: bool) -> bool:
        """A remote is not even named for a local file or address."""
        return bool(entry := self.entry(hit)) and not (entry and is_local and is_remote(entry))

    def is_standard(self, hit: Hit) -> bool:
        """Whether every Sutler has it."""
        return hit.collection not in self._sources and hit.name in self._standard

    def is_connected(self, hit: Hit) -> bool:
        return hit.collection in self.collections

    def entry(self, hit: Hit) -> Entry | None:
        """None for a demo or a test, unless it was asked for by its name."""
        if hit.collection == AGENTS:
            return self._agents.get(hit.name)
        entry = self._broker.discovery.known(hit.name)
        return None if entry and hit.fit < 1 and is_demo(entry) else entry

    def card(self, hit: Hit) -> Json | None:
        """None for what has gone since it was ranked."""
        if hit.collection == SKILLS:
            return {"name": hit.name, "description": summary(self._skills.get(hit.name, "")), "skill": True}
        if self.is_connected(hit):
            return self._capability_card(hit)
        if not (entry := self.entry(hit)):
            return None
        verdict, source = self.verdict_of(entry), next(iter(self.sources_of(entry)), None)
        extras = {
            "last_verdict": verdict if verdict in ("failed", "degraded") else None,
            "connected_as": source and source.record.alias,
            "starter": entry.starter,
            "vendor": hit.vendor,
            "copies": hit.copies,
        }
        card = entry_card(entry) | {"verified": verdict in ("verified", "listed")}
        return card | {key: value for key, value in extras.items() if value}

    def _capability_card(self, hit: Hit) -> Json | None:
        alias, _, name = hit.name.partition(".")
        if stored := self._sources.get(hit.collection):
            capability, trouble = stored.capabilities.get(name), {"error": stored.error and summary(stored.error)}
        else:
            group, capability = self._builtins.get(hit.name, (None, None))
            trouble = {"needs": group.setup_hint() if group else None}
        if not capability:
            return None
        return capability_summary(alias, capability) | {"connected": True} | {k: v for k, v in trouble.items() if v}


def _items_of(stored: CatalogEntry) -> CollectionItems:
    """What is held back is not searched: its text is what the owner has yet to see."""
    return _offered(stored.record.alias, stored.offered)


def _offered(alias: str, capabilities: list[Capability]) -> CollectionItems:
    return CollectionItems([capability_text(alias, capability) for capability in capabilities])


@functools.cache
def _starter_names() -> dict[str, str]:
    return {known: name for name, starter in starters().items() for known in _names(starter.entry)}


def _names(entry: Entry) -> set[str]:
    """Its own, and the origin of a source that was added by its package or address."""
    names = {entry.name}
    for route in entry.routes()[:1]:
        if not isinstance(route, Package):
            names.add(route.url)
        elif not route.arguments or entry.starter:  # arguments can select one of several servers in a package
            names.add(f"{route.type}:{route.identifier}")
    return names
