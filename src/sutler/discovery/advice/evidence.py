"""Decides whether something that is already connected does a task: surely (`use`), perhaps (a near match), or not.

Each tool that search found for the task gets `Signs`: a few numbers, such as how close the two are in meaning and
whether the catalog has something closer. Their weighted sum is the tool's score, the log of the odds that its source
does the job. `bench/advice_weights.py` fits the weights to labelled tasks.

A high score is not enough for `use`. The tool must also have no conflict with the task: a tool that searches Airbnb
is very close to "book the Airbnb", but lacks its action.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import astuple, replace

from sutler.discovery.advice.jobs import Match, Profile, match, names_another
from sutler.discovery.advice.task import Task
from sutler.discovery.advice.words import Word, vocabulary
from sutler.discovery.terms import ENGLISH, spoken, stem, stems


class Signs(msgspec.Struct, frozen=True):
    """What speaks for and against one tool. Closeness is the model's cosine or, with no model, a score by words."""

    closeness: float  # of the task and the tool
    lead: float  # of its source's closest tool over the rivals: other sources, and what is close by chance
    rivals: float  # how close those are
    behind_source: float  # how much closer another connected source is,
    behind_catalog: float  # and the catalog's closest entry
    size: float  # the log of the number of its source's tools: among many, one is close by chance
    words: float  # the score by the words that it shares with the task
    known: float  # the share of the task's things that its source mentions anywhere
    is_catalogs_choice: float  # its source came from the entry that would be advised, or from one as good
    is_named: float  # the task names its source
    other_name: float  # the task has a name that may be another product's
    other_subject: float  # the task's noun is one of its words, but of something unknown: "the price of copper"
    constant: float = 1.0


WITH_MODEL = Signs(
    closeness=4.4,
    lead=5.1,
    rivals=-5.6,
    behind_source=-6.4,
    behind_catalog=-4.2,
    size=-0.2,
    words=0.6,
    known=2.8,
    is_catalogs_choice=2.9,
    is_named=0.9,
    other_name=-1.6,
    other_subject=-0.3,
    constant=-1.2,
)
WITHOUT_MODEL = Signs(
    closeness=1.0,
    lead=5.5,
    rivals=-7.9,
    behind_source=-0.8,
    behind_catalog=-4.8,
    size=-0.1,
    words=0.7,
    known=4.5,
    is_catalogs_choice=2.4,
    is_named=1.3,
    other_name=-1.4,
    other_subject=0.0,
    constant=-1.3,
)
SURE, SURE_WITHOUT_MODEL = 2.0, 2.5  # the score that `use` needs, for at most 1 in 20 to be wrong
NEAR, CONFLICT = -3.6, -1.5  # the score that a near match needs, and what a conflict adds to it
MAX_LEAD, MAX_WORDS = 0.15, 3.0  # more tells nothing more
AS_GOOD = 0.1  # an entry that scores this much less than the catalog's best does the job as well
BY_CHANCE = 10  # the catalog's entry of this rank shows how close an unrelated tool gets
BY_CHANCE_IN_WORDS, WORDS_PER_COSINE = 0.2, 5

_MEDIA = frozenset(map(stem, ("image", "audio", "video")))  # a tool for these seldom lists its formats


class Tool(msgspec.Struct, frozen=True):
    """A capability, or one job of the catalog's entry that its source came from."""

    profile: Profile  # with one job
    cosine: float | None
    description: str = ""


class Source(msgspec.Struct, frozen=True):
    """A connected source, written tool or skill, with those of its tools that were found for a task."""

    name: str
    entry: str  # of the catalog, if it came from there
    tools: list[Tool]
    words: frozenset[str]  # of all its tools
    size: int
    is_named: bool
    is_other_product: bool  # the task names a product of the catalog, and this is not for it


class Evidence(msgspec.Struct, frozen=True):
    """How likely one tool is to do a task."""

    source: Source
    tool: Tool
    signs: Signs
    score: float
    has_conflict: bool
    is_sure: bool

    @property
    def is_near(self) -> bool:
        """A source that the task names always is. With no model, a verb in common is not enough."""
        return self.source.is_named or (self.score >= NEAR and bool(self.tool.cosine or self.signs.known))


def weigh(task: Task, sources: Sequence[Source], matches: list[Match], cosines: Mapping[str, float]) -> list[Evidence]:
    """The likeliest first. `matches` and `cosines` are of the catalog's entries; with no model there are no cosines."""
    weights, sure = (WITH_MODEL, SURE) if cosines else (WITHOUT_MODEL, SURE_WITHOUT_MODEL)
    found = []
    for source, tool, signs in _signs(task, sources, matches, cosines):
        score = sum(weight * sign for weight, sign in zip(astuple(weights), astuple(signs), strict=True))
        # Only the model can tell that a coin has a "price of Ethereum" and no "price of copper".
        conflict = has_conflict(task, source, tool) or bool(signs.other_subject and not cosines)
        found.append(
            Evidence(source, tool, signs, score + CONFLICT * conflict, conflict, score >= sure and not conflict)
        )
    return sorted(found, key=lambda one: (not one.is_sure, -one.score))


def has_conflict(task: Task, source: Source, tool: Tool) -> bool:
    return (
        source.is_other_product
        or _lacks_action(task, source, tool)
        or _lacks_object(task, source)
        or _lacks_input(task, source, tool)
        or _lacks_format(task, tool.profile)
    )


def words_of(text: str) -> frozenset[str]:
    """Its stems, and those of their synonyms."""
    return frozenset(name for key in set(stems(text)) for name in vocabulary().names(key))


def _signs(
    task: Task, sources: Sequence[Source], matches: list[Match], cosines: Mapping[str, float]
) -> Iterator[tuple[Source, Tool, Signs]]:
    by_words = {tool: min(MAX_WORDS, match(task, tool.profile).score) for source in sources for tool in source.tools}
    closeness = {tool: (tool.cosine or 0) if cosines else by_words[tool] / WORDS_PER_COSINE for tool in by_words}
    closest = {source.name: max(closeness[tool] for tool in source.tools) for source in sources}
    by_job = {found.name: found.score - found.preference for found in matches}
    chosen = {name for name, score in by_job.items() if score >= by_job[matches[0].name] - AS_GOOD}
    entries = cosines or {name: score / WORDS_PER_COSINE for name, score in by_job.items()}
    things = _things(task)
    for source in sources:
        own = closest[source.name]
        other = max((value for name, value in closest.items() if name != source.name), default=0)
        same = {source.entry, *(found.name for found in matches if found.is_named and source.is_named)}
        catalog = sorted((value for name, value in entries.items() if name not in same), reverse=True) or [0]
        rivals = max(other, catalog[:BY_CHANCE][-1] if cosines else BY_CHANCE_IN_WORDS)
        known = [word for word in task.words if _is_in(word, source.words)]
        signs = Signs(
            closeness=0,
            lead=min(MAX_LEAD, own - rivals),
            rivals=rivals,
            behind_source=max(0, other - own),
            behind_catalog=max(0, catalog[0] - own),
            size=math.log(source.size),
            words=0,
            known=sum(word.weight for word in things if word in known) / (sum(word.weight for word in things) + 0.5),
            is_catalogs_choice=source.entry in chosen,
            is_named=source.is_named,
            other_name=not source.is_named and _names_another(task, known),
            other_subject=not source.is_named and _is_on_another_subject(task, source, known),
        )
        for tool in source.tools:
            yield source, tool, replace(signs, closeness=closeness[tool], words=by_words[tool])


def _lacks_action(task: Task, source: Source, tool: Tool) -> bool:
    """Whether the task asks for more than to get something, and the tool has no verb like its own."""
    verb, actions, job = task.words[0], vocabulary().actions, tool.profile.jobs[0]
    own = job.names | words_of(tool.description)
    # Another of its source's tools may have the object: "check the cargo" does not audit the berths.
    is_elsewhere = task.noun and _is_in(task.noun, source.words) and not _is_in(task.noun, own | tool.profile.types)
    if is_elsewhere and task.inputs:
        return True
    if verb.actions:
        has_synonym = not is_elsewhere and any(verb.actions & actions.get(name, set()) for name in job.names)
        return not (has_synonym or verb.same & own or (verb.actions & actions["get"] and not job.changes))
    first, second, *_ = *task.plain.lower().split(), ""
    if first in ENGLISH or second in ("of", "for", "and"):  # a question, or the name of what is wanted
        return False
    if task.changes:  # by a verb that words.toml lacks: what gets an image's colours does not "colorize" it
        return verb.same.isdisjoint(tool.profile.title if job.actions and not job.changes else own)
    return not (verb.is_format or verb.text in vocabulary().filler or _is_in(verb, source.words))


def _lacks_object(task: Task, source: Source) -> bool:
    """What can remove a photo's metadata cannot remove its background, nor turn it into a painting."""
    words = [word for word in task.words[1:] if not (word.clause or word.is_subject or word.actions)]
    changed = [word for word in words if not word.phrase]
    is_converted = task.words[0].actions & vocabulary().actions["transform"] and not task.targets
    results = [word for word in words if is_converted and word.after in ("to", "into")]
    is_lacking = any(part and not any(_is_in(word, source.words) for word in part) for part in (changed, results))
    return task.changes and bool(task.inputs) and is_lacking


def _lacks_input(task: Task, source: Source, tool: Tool) -> bool:
    """Whether it cannot read the task's file or page. An agent can read a text file itself, and pass the text on."""
    profile, known = tool.profile, vocabulary()
    if task.urls and task.reads_url and not (profile.fetches or source.is_named):
        return True
    if not (suffixes := [stem(file.suffix) for file in task.inputs if not file.is_text]):
        return False
    formats, kinds = (frozenset().union(*map(of, suffixes)) for of in (known.names, known.broader))
    if not profile.is_tool:  # a job may be for only one of its entry's types
        files = profile.jobs[0].names & (known.formats | known.file_kinds)
        if not profile.reads or (files and files.isdisjoint(formats | kinds)):
            return True
    return (profile.types or source.words).isdisjoint(formats | (kinds & _MEDIA))


def _lacks_format(task: Task, profile: Profile) -> bool:
    """Also if it only goes the other way: what makes a PDF of images does not read one."""
    job, known = profile.jobs[0], vocabulary()
    given = {name for file in task.inputs for name in known.names(stem(file.suffix))}
    if given & job.makes - job.takes and job.takes & (known.formats | known.file_kinds):
        return True
    return any(word.same.isdisjoint(given | profile.names | profile.types) for word in task.targets)


def _names_another(task: Task, known: list[Word]) -> bool:
    """An unknown name is often the place of the job: "upload it to Vimeo", "get the user from Okta"."""
    names = [
        word for word in _things(task) if word.is_name and not (word in known or word.is_format or word.is_subject)
    ]
    after = {word.after for word in names}
    is_place = bool(after - {"", "of", "for"}) if task.changes else "from" in after and "to" not in after
    return is_place or names_another(task, known, handles_files=False)


def _is_on_another_subject(task: Task, source: Source, known: list[Word]) -> bool:
    """Not if a word of the task says what the source is for, as "crypto" does."""
    subject = words_of(spoken(source.name)).union(*(t.profile.subject | t.profile.types for t in source.tools))
    things = [word for word in _things(task) if not (word.is_subject or word.clause)]
    qualifiers = [word for word in things if word.is_name or not word.phrase or word.after in ("of", "for")]
    shared = sum(word in known and not word.phrase for word in things)
    unknown = [word for word in qualifiers if word not in known and not (word.is_name and shared > 1)]
    return bool(shared and unknown) and not any(_is_in(word, subject) for word in task.words if not word.actions)


def _things(task: Task) -> list[Word]:
    first, known = task.words[0], vocabulary()
    words = task.words[task.changes or first.text in known.filler or first.singular in ENGLISH :]
    return [word for word in words if not (word.actions or word.text in known.common_names)]


def _is_in(word: Word, names: frozenset[str]) -> bool:
    return not names.isdisjoint(word.same | word.kinds) or names.issuperset(word.text.split("_"))
