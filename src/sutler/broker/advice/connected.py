"""What a caller has that does a task's job, in the caller's project.

Search finds the tools that may. A source or written tool that came from the catalog also has its entry's jobs.
`discovery/advice/evidence.py` then says how likely each is.
"""

import re
from collections import defaultdict
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from sutler.broker.advice.known import CANNOT_WORK, by_entry, job_cosines
from sutler.broker.aliases import default_alias, telling_words
from sutler.broker.broker import Broker
from sutler.broker.catalog import CatalogEntry
from sutler.broker.finder import Finder
from sutler.broker.projects import follow
from sutler.broker.summaries import shown_origin
from sutler.core.access import Access
from sutler.core.data import Json
from sutler.discovery.advice import trust
from sutler.discovery.advice.access import folders_of, suggest_access
from sutler.discovery.advice.evidence import Evidence, Source, Tool, has_conflict, weigh, words_of
from sutler.discovery.advice.jobs import AS_SUBJECT, Match, catalog_profiles, match, tool_profile
from sutler.discovery.advice.products import product_names
from sutler.discovery.advice.task import Task
from sutler.discovery.catalog.libraries import PREFIX, Library, libraries
from sutler.discovery.catalog.starters import starters
from sutler.discovery.search.messages import Hit
from sutler.discovery.terms import spoken
from sutler.guard.policy import covers

SEARCHED, WEIGHED = 80, 5  # tools in all, and of one source
TOOLS = 3  # that are shown of a source
READ = 600  # characters of a tool, for the words of its source

_words: WeakKeyDictionary[CatalogEntry, frozenset[str]] = WeakKeyDictionary()


class Usable(msgspec.Struct, frozen=True):
    """Capabilities of one source, the likeliest first."""

    cards: list[Json]
    entry: str = ""  # of the catalog, which it came from
    is_sure: bool = True  # otherwise it only may do the job


def names_in(task: Task, stored: CatalogEntry) -> set[str]:
    """The task's names for a source. They are its alias, or part of its package's name, its host or its title."""
    record = stored.record
    title = record.description.partition(":")[0] if record.kind == "openapi" else ""
    scheme, _, target = record.location.partition(":")
    name = default_alias(scheme, record.location if target.startswith("//") else target)
    words = telling_words(f"{name} {title}")
    runs = {"".join(words[at : at + length]) for at in range(len(words)) for length in (1, 2, 3)}
    return task.proper_names & (runs | {_squashed(record.alias)})


async def usable(
    broker: Broker, finder: Finder, task: Task, matches: list[Match], named: dict[str, float]
) -> list[Usable]:
    """The best first. `matches` are the catalog's, and `named` the services that the task names."""
    by_source: dict[str, list[Evidence]] = defaultdict(list)
    for one in await evidence(broker, finder, task, matches, named):
        by_source[one.source.name].append(one)
    found = []
    for name, (best, *others) in by_source.items():
        # Nothing else could be advised for a job in a named product than that product's own server.
        is_sure = best.is_sure or (best.source.entry in named and bool(best.signs.is_catalogs_choice))
        tools = [one.tool.profile.name for one in (best, *others) if one.tool.profile.is_tool]
        if (is_sure or best.is_near) and (cards := _cards(broker, finder, task, name, tools)):
            found.append(Usable(cards, best.source.entry, is_sure))
    for stored in finder.sources:  # search may find no tool of one that the task names
        is_missed = stored.record.alias not in by_source and names_in(task, stored)
        if is_missed and works_here(broker, task, stored) and (cards := best_tools(broker, finder, task, stored)):
            found.append(Usable(cards, is_sure=False))
    return found + _standard(finder, task, matches)


async def evidence(
    broker: Broker, finder: Finder, task: Task, matches: list[Match], named: dict[str, float]
) -> list[Evidence]:
    """For the tools that search finds, of the sources that can reach what the task names."""
    if not finder.has_own or not task.words:
        return []
    hits = (await finder.find(task.plain, SEARCHED, "connected")).hits
    cosines = await job_cosines(broker, task) if any(hit.cosine for hit in hits) else {}
    tools: dict[str, list[Tool]] = defaultdict(list)
    for hit in hits:
        name = hit.collection if finder.source(hit.collection) else hit.name
        card = not finder.is_standard(hit) and len(tools[name]) < WEIGHED and finder.card(hit)
        if card and "needs" not in card and not _library_of(card):
            tools[name].append(_tool(finder, hit, card))
    entries = _entries(finder)
    for name, entry in entries.items():
        profile, fits = catalog_profiles()[entry], any(found.name == entry for found in matches)
        jobs = [job for job in profile.jobs if fits or job.text in cosines or tools[name] or not cosines]
        tools[name] += [Tool(replace(profile, jobs=(job,)), cosines.get(job.text)) for job in jobs]
    unable = {found.name for found in matches if found.preference < CANNOT_WORK / 2}
    sources = [_source(finder, task, name, entries.get(name, ""), its, named) for name, its in tools.items() if its]
    sources = [one for one in sources if one.entry not in unable and _can_reach(broker, finder, task, one)]
    return weigh(task, sources, matches, by_entry(cosines))


def best_tools(broker: Broker, finder: Finder, task: Task, stored: CatalogEntry) -> list[Json]:
    """Of a source that is known to do the job."""
    return _cards(broker, finder, task, stored.record.alias, [])


def says_it_does(task: Task, stored: CatalogEntry, description: str) -> bool:
    """By its description in the registry: a server may describe its tools less well than itself."""
    tool = Tool(tool_profile(f"{stored.record.alias}.", description), None, description)
    source = Source(stored.record.alias, "", [tool], words_of(description), 1, is_named=False, is_other_product=False)
    return bool(task.words) and not has_conflict(task, source, tool)


def works_here(broker: Broker, task: Task, stored: CatalogEntry, wanted: Access | None = None) -> bool:
    """Whether it can reach what the task names. `wanted` is what its entry would be added with."""
    record, lack = follow(stored.record, task.project, broker.runtime.home)
    if task.takes_local_file and _is_far(stored):
        return False
    if lack and (task.files or not lack.only_for_paths):
        return False
    if not record.runs_code or not record.confined:
        return True
    if wanted is None:
        wanted = Access(folders_of(task, broker.runtime.home) if task.inputs else (), network=tuple(task.endpoints))
    elif not task.inputs and not wanted.write and task.files:  # a new file is delivered
        wanted = Access(network=wanted.network)
    # Where a database is, was settled by its add.
    network = tuple(host for host in wanted.network if host not in wanted.endpoints or host in task.endpoints)
    return covers(record.access, replace(wanted, network=network))


def _standard(finder: Finder, task: Task, matches: list[Match]) -> list[Usable]:
    """The tools that every Sutler has are so broad that they must beat the catalog outright."""
    if not task.is_english or (matches and matches[0].is_named):
        return []
    cards = [card for hit in finder.standard_hits() if (card := finder.card(hit)) and "needs" not in card]
    scored = [(match(task, tool_profile(card["name"], card["description"])), card) for card in cards]
    least = matches[0].score if matches else 0
    scored = [(found, card) for found, card in scored if found.fits and found.has_action and found.score >= least]
    return [Usable([card]) for _, card in sorted(scored, key=lambda pair: -pair[0].score)]


def _entries(finder: Finder) -> dict[str, str]:
    """The catalog's entry for each source or written tool that came from one."""
    cards = filter(None, (finder.written_card(library.tool_name) for library in libraries().values()))
    return finder.starters() | {card["name"]: known.name for card in cards if (known := _library_of(card))}


def _tool(finder: Finder, hit: Hit, card: Json) -> Tool:
    stored = finder.source(hit.collection)
    description = stored.capabilities[hit.name.partition(".")[2]].description[:READ] if stored else card["description"]
    return Tool(tool_profile(hit.name, card["description"]), hit.cosine, description)


def _source(finder: Finder, task: Task, name: str, entry: str, tools: list[Tool], named: dict[str, float]) -> Source:
    stored, profile = finder.source(name), catalog_profiles().get(entry)
    words = _words_of(stored) if stored else words_of(f"{spoken(name)} {tools[0].description}")
    size = (len(stored.offered) if stored else 0) + (len(profile.jobs) if profile else 0)
    about = f"{name} {stored.record.origin} {stored.record.description}" if stored else name + tools[0].description
    is_named = entry in named or any(_squashed(product) in _squashed(about) for product in product_names(named))
    if stored:
        is_named |= bool(names_in(task, stored)) or any(f"{_squashed(name)}." in url for url in task.urls)
    is_other = not is_named and max(named.values(), default=0) > AS_SUBJECT
    return Source(name, entry, tools, words | profile.names if profile else words, size or 1, is_named, is_other)


def _words_of(stored: CatalogEntry) -> frozenset[str]:
    if stored not in _words:
        texts = (f"{spoken(tool.name)} {tool.description[:READ]}" for tool in stored.offered)
        _words[stored] = words_of(" ".join([spoken(stored.record.alias), *texts]))
    return _words[stored]


def _can_reach(broker: Broker, finder: Finder, task: Task, source: Source) -> bool:
    if not (stored := finder.source(source.name)):
        return True
    if _is_far(stored) and (task.takes_local_file if source.is_named else task.is_local):
        return False
    if known := starters().get(source.entry):
        return works_here(broker, task, stored, suggest_access(task, known.entry, broker.runtime.home) or Access())
    return source.is_named or works_here(broker, task, stored)


def _cards(broker: Broker, finder: Finder, task: Task, source: str, tools: list[str]) -> list[Json]:
    """`tools` are those that search found. With none, they are chosen by their words."""
    if not (stored := finder.source(source)):
        card = finder.card(Hit(source, finder.collection_of(source), 0, 0))
        if card and (known := _library_of(card)):
            card |= {"description": known.description, "usage": known.usage} | trust.library_facts(known)
        return [card] if card else []
    if not tools:
        about = {f"{source}.{tool.name}": tool.description for tool in stored.offered}
        tools = sorted(about, key=lambda name: -match(task, tool_profile(name, about[name])).score)
    cards = [card for name in tools[:TOOLS] if (card := finder.card(Hit(name, source, 0, 0)))]
    return [cards[0] | _facts(broker, task, stored), *cards[1:]] if cards else []


def _library_of(card: Json) -> Library | None:
    """If it is a library's ready tool, and no other of that name."""
    known = libraries().get(PREFIX + card["name"].removeprefix("written.").replace("_", "-"))
    return known if known and card["description"].startswith(known.description[:40]) else None


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _is_far(stored: CatalogEntry) -> bool:
    return stored.record.kind == "remote" and not stored.record.runs_code and not stored.record.access.endpoints


def _facts(broker: Broker, task: Task, stored: CatalogEntry) -> Json:
    record = follow(stored.record, task.project, broker.runtime.home)[0]
    access = record.access if record.confined or not record.runs_code else Access(sandbox=False)
    known, verdict = starters().get(record.registry_name), (broker.evidence.of(record) or {}).get("verdict", "")
    maker = trust.maker_of(known) if known else shown_origin(record)
    return {"maker": maker, "data": trust.data_of(access), "proven": trust.proven_by(known, verdict)}
