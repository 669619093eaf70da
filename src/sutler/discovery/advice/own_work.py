"""Whether a task is the agent's own work: thinking, or writing code or prose.

Such a task often mentions a format or a product, as "fix the PDF renderer" and "write a function that posts to Slack"
do. So it is read phrase by phrase, and a phrase is about its noun, which is its last word.
"""

import re
from collections.abc import Collection
from itertools import groupby

from sutler.discovery.advice.task import Task
from sutler.discovery.advice.words import MAKE_IT, Word, singular, vocabulary
from sutler.discovery.terms import stems

EDITED = frozenset({"md", "markdown", "txt", "rst", "yaml", "yml", "toml", "ini", "json", "html"})  # as code is
_PLACES = ("in", "inside", "across", "to", "from")
_MAKING = ("make", "creat", "build", "convert", "turn", "extract")  # their result is a new thing
_OPENING = ("read", "open", "show", "view", "print", "list")
_STORED = ("file", "folder", "directory", "project", "content", "text")
_TRACKED = ("bug", "commit", "branch", "release", "repo")  # after a product's name, these are its things
_IDENTIFIER = re.compile(  # getUser, get_user, call(), --flag
    r"(?<![\w./@-])(?:[a-z]{3,}[A-Z][a-z]\w*|_*[a-z]+_\w+|\w+\(\)|--[a-z][\w-]+)(?![\w/@]|\.\w)"
)
_QUESTION = re.compile(
    r"^how (?:does|do i|to)\b|\bdifference between an? | what \w+ (?:does|means)\b|\bout why\b", re.IGNORECASE
)
_RUNS_TESTS = re.compile(r"(?:re)?run (?:all |the |our |my )+(?:[\w-]+ ){0,2}(?:tests|suite)\b", re.IGNORECASE)

Phrase = list[Word]


def is_own_work(task: Task, products: Collection[str]) -> bool:
    """`products` are the names of the services that the task mentions."""
    if not task.words or _verb_is(task, "operating") or _is_in_product(task, products) or _names_its_tool(task):
        return False
    if _has_outside_input(task):
        return _writes_code(task)
    if task.words[0].text in ("summar", "summaris", "review") and _has_name(task) and not _speaks_of_code(task):
        return False  # "summarise the Wikipedia article" must first get it
    if _verb_is(task, "thinking", "programming") or _QUESTION.search(task.plain) or _RUNS_TESTS.match(task.plain):
        return True
    if _is_looking(task):
        return False
    return _edits_text(task) or (_speaks_of_code(task) and not _makes_something_else(task))


def only_opens(task: Task) -> bool:
    """Whether it asks only to see a text file or a folder as it is, which takes no parser."""
    if not task.words or task.words[0].text not in _OPENING or task.urls or task.is_public:
        return False
    suffixes = {singular(file.suffix) for file in task.files}
    is_plain = all(word.singular in _STORED or word.singular in suffixes for word in task.words[1:])
    names_file = bool(task.files or task.folders or re.search(r"\bfiles?\b", task.plain))
    return is_plain and names_file and all(file.is_text and file.is_input for file in task.files)


def looks_at_code(task: Task) -> bool:
    """Whether it only reads, searches or runs the project's code, which an agent can do without a stranger's tool."""
    is_looking = bool(task.words) and _is_looking(task) and not _verb_is(task, "operating")
    return is_looking and _speaks_of_code(task) and not _has_outside_input(task) and not _has_name(task)


def _is_looking(task: Task) -> bool:
    is_lookup = bool(task.words[0].actions) and not task.changes and not _verb_is(task, "editing")
    return is_lookup or _verb_is(task, "running")


def _has_name(task: Task) -> bool:
    """A word with one capital, which may be a product that the catalog lacks."""
    common = vocabulary().common_names
    names = (word for word in task.words if word.is_name and word.text not in common and not _is_code([word], "vague"))
    return any(re.search(rf"\b{re.escape(word.singular.capitalize())}s?\b", task.plain) for word in names)


def _is_in_product(task: Task, products: Collection[str]) -> bool:
    """As in "fix the title in Linear" and "create a Jira bug", but not "add a Slack alert to the script"."""
    names = {stem for product in products for stem in stems(product)}
    phrases = _phrases(task)
    is_thought = _verb_is(task, "thinking", "programming") and not _verb_is(task, "reading")
    is_in_code = any(phrase[0].after in _PLACES and _is_code(phrase, "code") for phrase in phrases)
    for phrase in (phrase for phrase in phrases if any(word.text in names for word in phrase)):
        is_its_thing = phrase[-1].singular in _TRACKED or not _is_code(phrase, "code", "vague")
        if is_its_thing and phrase[0].after in (("in", "on") if _verb_is(task, "thinking") else ("in", "on", "of")):
            return True
        is_edit = _verb_is(task, "editing") and (is_in_code or phrase[0].after == "for" or not is_its_thing)
        if not (is_thought or is_edit or (_is_code(phrase, "code") and not is_its_thing)):
            return True
    return False


def _names_its_tool(task: Task) -> bool:
    """As in "format it with Ruff" and "commit it in git"."""
    if any(word.text == "git" and not word.is_subject for word in task.words):
        is_written = _verb_is(task, "editing") and _noun_is(_object(task), "code", "prose")
        return not (is_written or _verb_is(task, "thinking", "programming"))
    means = [word for word in task.words if word.after in ("with", "using") and not word.is_subject]
    return any(word.is_name for word in means) and not _verb_is(task, "editing", "thinking", "programming")


def _has_outside_input(task: Task) -> bool:
    """An address, or a file or format that an agent cannot edit as text."""
    if task.is_public or (task.urls and not _verb_is(task, "thinking")):
        return True
    if any(not file.is_code and file.suffix not in EDITED for file in task.files):
        return True
    if _verb_is(task, "thinking", "programming") and not _verb_is(task, "reading"):
        return False
    words = [word for phrase in _phrases(task) if not _is_code(phrase, "code", "vague") for word in phrase]
    return any(word.is_format and word.text not in EDITED for word in words)


def _writes_code(task: Task) -> bool:
    """As in "write a function that reads report.pdf"."""
    if task.words[0].text == "write" or _verb_is(task, "programming"):
        return _is_code(_object(task), "code", "vague")
    is_change = _verb_is(task, "editing", "thinking") and not task.urls and all(file.is_code for file in task.files)
    return is_change and _is_code(_object(task), "code")


def _edits_text(task: Task) -> bool:
    """Prose, or something in a file of prose or of settings."""
    if not task.files:
        return _verb_is(task, "editing") and _noun_is(_object(task), "prose") and not _has_name(task)
    is_in_file = any(phrase[0].after in _PLACES and phrase[-1].text in EDITED for phrase in _phrases(task))
    is_change = _verb_is(task, "editing") or not task.words[0].actions
    return is_in_file and is_change and task.words[0].text not in _MAKING and not task.words[0].is_format


def _speaks_of_code(task: Task) -> bool:
    """One sure sign in the first clause is enough, and so are two doubtful ones."""
    nouns = vocabulary().nouns
    words = {word.singular for word in task.words[1:] if not word.actions and not word.clause}
    if any(file.is_code for file in task.files) or words & nouns["code"]:
        return True
    doubtful = len(words & nouns["vague"]) + bool(_IDENTIFIER.search(task.text))
    is_edited = not _object(task) or any(_noun_is(phrase, "vague") for phrase in _phrases(task))
    return doubtful > 1 or (doubtful == 1 and is_edited and _verb_is(task, "editing"))


def _makes_something_else(task: Task) -> bool:
    """As in "make a diagram of the module"."""
    kinds = vocabulary().file_kinds - {"code"} | vocabulary().telling
    return task.words[0].text in _MAKING and any(word.same & kinds for word in _object(task)[-1:])


def _phrases(task: Task) -> list[Phrase]:
    """Without the verbs, and without what the task is only about."""
    words = (word for word in task.words[1:] if not word.actions and not word.is_subject)
    phrases = [list(phrase) for _, phrase in groupby(words, lambda word: (word.clause, word.phrase))]
    if phrases and MAKE_IT.match(task.text):  # in "make the button red", the noun is not last
        nouns = [at for at, word in enumerate(phrases[0]) if _noun_is([word], "code", "vague", "prose")]
        phrases[0] = phrases[0][: nouns[-1] + 1] if nouns else phrases[0]
    return phrases


def _object(task: Task) -> Phrase:
    return next((phrase for phrase in _phrases(task) if not phrase[0].clause and not phrase[0].phrase), [])


def _is_code(phrase: Phrase, *groups: str) -> bool:
    return _noun_is(phrase, *groups) or any("code" in word.kinds for word in phrase[-1:])


def _noun_is(phrase: Phrase, *groups: str) -> bool:
    return bool(phrase) and any(phrase[-1].singular in vocabulary().nouns[group] for group in groups)


def _verb_is(task: Task, *groups: str) -> bool:
    return any(task.words[0].text in vocabulary().verbs[group] for group in groups)
