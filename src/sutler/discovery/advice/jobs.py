"""Which of the catalog's entries, or of the connected tools, does a task's job: its action, on its kind of thing.

score = the rarity of the task's words in the best job, less for later phrases and for words found only in other jobs
        + what speaks for it: the task's file types, its direction, a product or tool that it names
"""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise

import msgspec

from sutler.discovery.advice.access import reads_urls
from sutler.discovery.advice.task import Task
from sutler.discovery.advice.words import Word, direction, read_name, read_words, vocabulary
from sutler.discovery.catalog.libraries import Library, libraries
from sutler.discovery.catalog.starters import Starter, starters
from sutler.discovery.terms import stem

ELSEWHERE = 0.55  # what a word counts that is in the entry, but not in its best job
SYNONYM, KIND = 0.9, 0.8  # a verb of the same group; the kind that a word is of
UNKNOWN, LATER_UNKNOWN = 0.6, 0.25  # the rarity of a word that no entry has; after a preposition it is often a value
TELLING, RARE = 0.6, 0.85  # the rarity at which a noun decides by itself, and does so after an unknown word
TYPES, WRONG_TYPE = 0.35, 0.45
DIRECTION = 0.3
TWO_FILES = 0.25  # for a job on two things, if the task has two files; against it, if not
ACTION = 0.2
TITLE, PRODUCT = 0.35, 2.0  # the task has a word of its name; it names its product
ENOUGH = 0.8
ENOUGH_SHARE, MOST = 0.4, 0.7  # of the task that a job must account for, with its action and without
MEANING, USUAL, CLOSE = 1.5, 0.35, 0.55  # the weight of the model's cosine, where it begins, and where it suffices
AS_SUBJECT = 0.5  # how surely a product is named in "a chart of Stripe revenue", against 1 in "refund it in Stripe"
KEPT_TOOLS = 20_000

_HOLDING = ("of", "in", "on", "from", "to")
_AT_ADDRESS = re.compile("url|page|site|browser|http", re.IGNORECASE)
_ASIDE = re.compile(r"\b(?:such as|for example|e\.g\.)|, which\b")


class Job(msgspec.Struct, frozen=True):
    """One action on a kind of thing."""

    text: str
    names: frozenset[str]
    actions: frozenset[str]
    takes: frozenset[str]
    makes: frozenset[str]

    @property
    def changes(self) -> bool:
        return bool(self.actions) and self.actions.isdisjoint(vocabulary().lookups)

    @classmethod
    def of(cls, text: str, words: list[Word]) -> "Job":
        return cls(text, _union(w.same for w in words), _union(w.actions for w in words), *direction(words))


class Profile(msgspec.Struct, frozen=True):
    """All that is matched of an entry or a tool."""

    name: str
    jobs: tuple[Job, ...]
    names: frozenset[str]  # of all its jobs, its description and its types
    title: frozenset[str]  # the words of its own name
    types: frozenset[str]
    products: tuple[str, ...] = ()
    reads: bool = False  # the project's files
    fetches: bool = False  # what is at a URL
    is_library: bool = False
    is_tool: bool = False
    subject: frozenset[str] = frozenset()  # what its entry or source is for, such as "git" or "crypto"


class Match(msgspec.Struct, frozen=True):
    """How well a profile does a task's job."""

    name: str
    score: float
    fits: bool  # it probably does the job
    has_action: bool = False
    is_named: bool = False  # the task names its product
    preference: float = 0.0  # the part of its score that is for proof, and for what an add would need


@functools.cache
def catalog() -> dict[str, Starter | Library]:
    return {**starters(), **libraries()}


@functools.cache
def catalog_profiles() -> dict[str, Profile]:
    return {name: _entry_profile(name, entry) for name, entry in catalog().items()}


@functools.lru_cache(KEPT_TOOLS)
def tool_profile(name: str, description: str) -> Profile:
    """A tool's job is its name, and the first sentence of its description."""
    known, (alias, _, tool) = vocabulary(), name.rpartition(".")
    sentence = re.split(r"(?<=[.!?])\s|\n", description.strip()[:300], maxsplit=1)[0]
    words = [*read_name(tool), *read_words(_ASIDE.split(sentence)[0])]
    title = _union(word.same for word in (*read_name(alias), *read_name(tool)))
    names = title | _union(word.same for word in words)
    # One that names no format takes any of the kind that is in its name.
    kinds = title - {"data", "map", "document", "code"}
    of_kind = (known.names(key) for key in map(stem, known.suffixes) if known.broader(key) & kinds)
    types, fetches = names & known.formats or _union(of_kind), bool(_AT_ADDRESS.search(f"{name} {sentence}"))
    return Profile(name, (Job.of(sentence, words),), names, title, types, fetches=fetches, is_tool=True)


def _subject_of(jobs: Collection[Job]) -> frozenset[str]:
    """The words that half of the jobs have."""
    counts = Counter(name for job in jobs for name in job.names if name not in vocabulary().actions)
    return frozenset(name for name, count in counts.items() if 2 * count >= len(jobs) > 1)


def match(task: Task, profile: Profile, named: float = 0.0, cosine: float | None = None) -> Match:
    """`named` is from `named_products`, and `cosine` is the model's, between the task and the nearest job."""
    jobs = [job for job in profile.jobs if named or not _is_for_product(job, profile)]
    actions = _union(job.actions for job in jobs)
    anywhere = {word: _worth(word, profile.names, actions) for word in task.words}
    known = {word for word in task.words if anywhere[word][0]}
    if not jobs or not task.words or not (named or cosine or known):
        return Match(profile.name, 0, fits=False)

    acting = [job for job in jobs if any(_worth(verb, job.names, job.actions)[0] for verb in task.verbs)]
    scored = ((_job_score(task, job, anywhere) + ACTION * (job in acting), job) for job in jobs)
    score, job = max(scored, key=lambda pair: pair[0])
    share = score / _sum_once((word.weight * _worth_at_best(word), min(word.same)) for word in task.words)
    by_type, handles_files = _type_score(task, profile)
    score += (by_type or 0) + _title_score(task, profile, job) + PRODUCT * named
    score += ACTION / 2 * (task.changes and bool(acting) and job not in acting)  # another of its jobs has the action
    score -= WRONG_TYPE * any(word not in known for word in task.targets)
    score += MEANING * (cosine - USUAL) if cosine else 0
    if task.reads_url and not profile.products and not profile.is_tool:
        score += TYPES if profile.fetches else -2 * WRONG_TYPE

    has_action = job in acting
    if not task.words[0].actions:  # a verb that words.toml lacks, or none
        has_action |= task.words[0] in known or (handles_files and not task.verbs and not profile.is_tool)
        has_action |= profile.is_tool and not task.changes and not task.verbs and not job.changes  # "the price of"
    things = _things_in(task, profile, job)
    if named:  # a product that is only the task's subject must have the job as well
        fits = named > AS_SUBJECT or (has_action and len(things) > 1)
        return Match(profile.name, score, fits, has_action, is_named=True)
    if handles_files:
        is_stated = (has_action or len(things) > 1) and not _removes_unknown(task, known)
    else:
        is_stated = _has_object(task, profile, things, known) and share >= (ENOUGH_SHARE if has_action else MOST)
    is_meant = (cosine or 0) >= CLOSE and (by_type or 0) >= 0
    is_other = names_another(task, known, handles_files=handles_files)
    is_stated &= handles_files or len(things) > 1 or not _is_of_another_thing(task, profile, known)
    fits = (is_stated or is_meant) and score >= ENOUGH and by_type is not None and not is_other
    return Match(profile.name, score, fits, has_action)


def is_about(task: Task, text: str) -> bool:
    """Whether a text has the task's noun, a proper name of it or two of its things, and is for no other product."""
    names = _union(word.same for word in read_words(text))
    known = {word for word in task.words if (word.same | word.kinds) & names}
    things = [word for word in known if not word.actions and not word.is_subject]
    has_object = len(things) > 1 or any(word == task.noun or word.is_name for word in things) or not task.noun
    return has_object and not names_another(task, known, handles_files=bool(task.files))


def names_another(task: Task, known: Collection[Word], *, handles_files: bool) -> bool:
    """Whether the job is some other product's: "run ESLint", "my Oracle database", "create an invoice in Zoho"."""
    own = [word for word in task.words if not word.is_subject and not word.clause]
    is_lookup = bool(own) and (not own[0].actions or bool(own[0].actions & vocabulary().actions["how"]))
    if any(word.is_name and not word.is_format and word in known for word in own):
        return False
    for word, after in pairwise([*own, None]):
        if not word or not word.is_name or word.is_format or word.text in vocabulary().common_names:
            continue
        if word in known or any(other.is_format for other in own if other.is_name and other.phrase == word.phrase):
            continue
        is_method = handles_files and task.noun in known and not any(file.is_code for file in task.files)
        if word.phrase == 0 and own[0].text == "run" and not is_method:  # as in "run a Welch t-test on a.csv"
            return True
        modifies = after and after in known and word.phrase == after.phrase and not after.is_format
        modifies = modifies and after and after.text not in vocabulary().of_places
        modifies = modifies and len(word.text) > 2  # not "ER diagram"
        is_place = word.after in ("on", "via") or (word.after == "in" and not is_lookup)  # a lookup may name a city
        if not handles_files and ((modifies and word.after != "for") or is_place):
            return True
    return False


def _job_score(task: Task, job: Job, anywhere: dict[Word, tuple[float, str]]) -> float:
    found = []
    for word, (worth, name) in anywhere.items():
        elsewhere = 1 if word.clause else 0 if word.actions else ELSEWHERE  # a later clause may be another of its jobs
        worth, name = max(_worth(word, job.names, job.actions), (worth * elsewhere, name))
        found.append((word.weight * worth, name))
    files = vocabulary().formats | vocabulary().file_kinds
    agreed = bool((task.takes - task.makes) & job.takes) + bool((task.makes - task.takes) & job.makes)
    opposed = int(bool(task.takes & job.makes and job.takes and not task.takes & job.takes))
    opposed += bool(task.makes & job.takes and not (task.makes & job.makes or task.takes & job.takes & files))
    formats, asked = job.names & vocabulary().formats, [word for word in task.words if word.is_format]
    is_other_format = bool(formats and asked) and not any((word.same | word.kinds) & job.names for word in asked)
    score = _sum_once(found) + DIRECTION * (agreed / 2 - opposed - is_other_format)
    given = task.takes & vocabulary().formats
    if given and job.takes & formats and not given & job.takes and not task.takes & job.names - formats:
        score -= WRONG_TYPE * (1 + bool(given & job.makes))  # it starts from another format, or even ends in this one
    if task.inputs and " two " in job.text:
        score += TWO_FILES if len(task.inputs) == 2 else -TWO_FILES
    return score


def _title_score(task: Task, profile: Profile, job: Job) -> float:
    """A task may name an entry, such as jq. A job such as "search Wikipedia" counts for less unless it does.

    So does "import a CSV file into SQLite" for a task on other files.
    """
    known = vocabulary()
    title = profile.title - known.file_kinds - known.formats if profile.types else profile.title
    if any(word.same & title and not word.actions and not word.is_subject for word in task.words):
        return TITLE
    if profile.is_tool:
        return 0
    if not profile.types:
        return -TITLE * bool(title & job.names)
    mentioned = _union(word.same | word.kinds for word in task.words)
    return -TITLE * bool(task.files and profile.title & job.names & known.formats - mentioned)


def _sum_once(worths: Iterable[tuple[float, str]]) -> float:
    """Two words for one thing, as in "Jupyter notebook", count once."""
    return sum({name: worth for worth, name in sorted(worths)}.values())


def _worth(word: Word, names: frozenset[str], actions: frozenset[str]) -> tuple[float, str]:
    """How telling its best match is, and what it matched."""
    rarity = _rarities()
    ways = ((1.0, word.same & names), (KIND, word.kinds & names), (SYNONYM, word.actions & actions))
    return max(((share * rarity.get(name, 1.0), name) for share, shared in ways for name in shared), default=(0.0, ""))


def _worth_at_best(word: Word) -> float:
    rarity = _rarities()
    return max(
        (rarity[name] for name in word.same | word.actions if name in rarity),
        default=LATER_UNKNOWN if word.phrase else UNKNOWN,
    )


def _things_in(task: Task, profile: Profile, job: Job) -> list[Word]:
    """The task's things that the job has. Of a tool only the name counts: a description mentions too much."""
    found: dict[str, Word] = {}
    for word in task.words:
        names = (
            profile.title
            if profile.is_tool and not (word.is_format and word.same & job.names)
            else job.names | profile.title
        )
        if not word.actions and not word.is_subject and (name := _worth(word, names, frozenset())[1]):
            found[name] = found[name] if name in found and found[name] == task.noun else word
    return list(found.values())


def _has_object(task: Task, profile: Profile, things: list[Word], known: Collection[Word]) -> bool:
    """A common noun alone is not enough: "the tide tables" are no database's."""
    if not task.noun or len(things) > 1:
        return True
    if not things:
        return False
    if task.reads_url and profile.fetches and task.noun in known:
        return True
    thing, kinds = things[0], vocabulary().file_kinds | vocabulary().telling
    if thing != task.noun and task.noun in known:
        return True
    before = [word for word in task.words[1 : task.words.index(thing)] if word.phrase == thing.phrase]
    is_plain = all(word in known or word.is_name for word in before)
    is_telling = _worth_at_best(thing) >= (TELLING if is_plain else RARE) or bool((thing.same | thing.kinds) & kinds)
    is_telling |= is_plain and bool(thing.same & profile.title)
    return thing.is_format or (is_telling and (thing == task.noun or bool(thing.same & task.makes)))


def _is_of_another_thing(task: Task, profile: Profile, known: Collection[Word]) -> bool:
    """What shows git's log does not show "the logs of the container", nor "the log from Okta"."""
    own = [word for word in task.words if not word.actions and not word.is_subject and not word.clause]
    is_made = bool(task.words[0].actions & vocabulary().actions["make"])  # "a histogram of" is of anything
    if is_made or task.inputs or not (profile.is_tool or profile.reads or profile.fetches):
        return False
    holder = [word for word in own if word.phrase == 1 and word.after in _HOLDING]
    if not holder or holder[-1] in known or any((word.same | word.kinds) & profile.subject for word in own):
        return False
    is_route = holder[0].after == "from" and any(word.after == "to" for word in own)
    return not is_route and (holder[0].after in ("from", "on") or not holder[-1].is_name)  # else it names a value


def _removes_unknown(task: Task, known: Collection[Word]) -> bool:
    """What can remove a photo's metadata cannot remove its background."""
    is_removal = task.words[0].actions == vocabulary().actions["remov"]
    is_known = any(word in known for word in task.words[1:] if not word.phrase and not word.clause)
    return is_removal and not is_known and not all(file.is_text for file in task.inputs)


def _type_score(task: Task, profile: Profile) -> tuple[float | None, bool]:
    """What the task's files say for it, or None if they rule it out; and whether it is made for such files."""
    known = vocabulary()
    if task.schemes and not any(known.names(stem(scheme)) & profile.names for scheme in task.schemes):
        return None, False
    if not (files := [file for file in task.files if not (file.is_code and profile.products)]):
        return 0.0, False
    handled = [file for file in files if known.names(stem(file.suffix)) & profile.types]
    inputs, outputs = task.inputs, [file for file in files if not file.is_input]
    takes, makes = (any(file in handled for file in some) for some in (inputs, outputs))
    takes &= profile.reads or profile.is_tool or not profile.is_library
    is_text = all(file.is_text for file in inputs)  # which an agent can read itself, and pass on
    takes_any = profile.reads and (not profile.types or "zip" in profile.types)
    if not (takes or is_text or takes_any):
        return None, False
    score = TYPES * len({file.suffix for file in handled}) / len({file.suffix for file in files})
    score -= WRONG_TYPE * bool(inputs and not (takes or takes_any))
    return score, (takes and not all(file.is_code for file in inputs)) or (makes and is_text)


def _is_for_product(job: Job, profile: Profile) -> bool:
    return any(product.split()[0].lower() in job.text.lower() for product in profile.products)


def _entry_profile(name: str, entry: Starter | Library) -> Profile:
    known = vocabulary()
    jobs = tuple(Job.of(text, read_words(text)) for text in entry.jobs)
    types = frozenset(one for suffix in entry.types for one in known.names(stem(suffix)))
    title = _union(word.same for word in read_name(re.split("[/:]", name)[1])) - {"py"}
    names = _union(job.names for job in jobs) | _union(word.same for word in read_words(entry.description)) | types
    names |= title | _union(known.broader(stem(suffix)) for suffix in entry.types)
    subject = _subject_of(jobs) | title | types
    if isinstance(entry, Library):
        return Profile(name, jobs, names, title, types, reads=entry.reads, is_library=True, subject=subject)
    products = entry.service.products if entry.service else ()
    fetches = entry.network or reads_urls(entry)
    title = frozenset() if products else title
    return Profile(name, jobs, names, title, types, products, bool(entry.files), fetches, subject=subject)


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)


@functools.cache
def _rarities() -> dict[str, float]:
    """From 1 for a word of one entry down to 0. The services are many and alike, so each counts as a part of one."""
    counts: Counter[str] = Counter()
    size = 0
    for profile in catalog_profiles().values():
        size += (weight := 1 if profile.products else 4)
        counts.update(dict.fromkeys(profile.names | _union(job.actions for job in profile.jobs), weight))
    return {name: min(1.0, math.log(1 + size / count) / math.log(1 + size / 4)) for name, count in counts.items()}
