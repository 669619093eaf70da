"""The catalog's services that a task names, by a product's name or by its web address."""

import re
from collections.abc import Iterable

from sutler.discovery.advice.jobs import AS_SUBJECT, Profile, catalog, catalog_profiles
from sutler.discovery.advice.task import Task
from sutler.discovery.advice.words import read_words, vocabulary
from sutler.discovery.catalog.starters import Starter

BY_ADDRESS = 0.6
SELDOM_ORDINARY = ("slack", "notion", "stripe", "discord", "linear")  # when one of the product's things follows

_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|“[^”]*”|'[^']*')(?!\w)""")
_PREPOSITION = re.compile(r"\b(in|on|to|into|as|against|from|via|with|using|through|of|for|about|that)\b")
_SELECTION = re.compile(r"\b(?:list|overview|count|number|total|which|any|all|some|each|many) of\b")  # of its things
_DESTINATION = re.compile(r"\b(?:in|on|to|into|via|with|using|through|against|as) (?:[\w#'-]+ ){0,3}$")
_DOMAIN = re.compile(r"https?://(?:[^\s/@]*@)?(?:[\w-]+\.)*([\w-]+)\.[a-z]+(?![\w.-])", re.IGNORECASE)


def named_products(task: Task) -> dict[str, float]:
    """By the entry's name: 1 if the job is to be done there, and less if it may only be the task's subject."""
    text = _QUOTED.sub(lambda found: "FILE" if any(f.path in found[0] for f in task.files) else " ", task.text)
    paths = [file.path for file in task.files] + task.folders
    text = " ".join(_placeholder(word, paths) for word in text.split())
    spans = [
        (found.start(), found.end(), name)
        for name, profile in catalog_profiles().items()
        for product in profile.products
        if product.lower() in text.lower()
        for found in re.finditer(rf"(?<![\w-]){re.escape(product)}(?!\w|\.(?!com)[a-z])", text, re.IGNORECASE)
        if _is_name(found, profile)
    ]
    domains = {domain.lower() for url in task.urls for domain in _DOMAIN.findall(url)}
    domains |= task.schemes
    named = {name: BY_ADDRESS for name, profile in catalog_profiles().items() if domains & _domains(profile)}
    for start, end, name in spans:
        is_part = any(s <= start and end <= e and e - s > end - start for s, e, _ in spans)
        if not is_part and not (task.takes_local_file and _is_origin(task, text[:start], text[end:])):
            lead = text[:start].lower()
            before = _PREPOSITION.findall(lead if task.takes_local_file else _SELECTION.sub("", lead))[-1:]
            weight = AS_SUBJECT if set(before) & {"of", "for", "about", "that"} else 1.0
            is_elsewhere = bool(task.urls) and not domains & _domains(catalog_profiles()[name])
            own = _self_hosted(text[start:end]) if is_elsewhere and re.search(r"\bat URL", task.plain) else None
            named[own or name] = max(weight, named.get(own or name, 0))
    return named


def product_names(named: Iterable[str]) -> list[str]:
    return [product for name in named for product in catalog_profiles()[name].products]


def _placeholder(word: str, paths: list[str]) -> str:
    """A name in a path or an address is no mention of a product."""
    if "://" not in word and any(path in word for path in paths):
        return "FILE"
    return "URL" if re.search("[/@]", word) else word


def _is_origin(task: Task, before: str, after: str) -> bool:
    """Whether the product is only where the file came from: "trim the Zoom recording call.mp4"."""
    if "FILE" in _PREPOSITION.split(after)[0] and not re.match(r"\W* (?:and|then)\b|[.;]", after):
        return True
    if _PREPOSITION.search(before):
        return not _DESTINATION.search(before)
    is_made_there = task.words[0].text in ("creat", "add", "updat", "open", "send", "post")
    return not is_made_there or bool(task.noun and task.noun.same & vocabulary().telling)  # "create Jira issues from"


def _domains(profile: Profile) -> set[str]:
    return {product.lower().removesuffix(".com") for product in profile.products}


def _self_hosted(product: str) -> str | None:
    """The entry for an instance of one's own."""
    for name, entry in catalog().items():
        products = entry.service.products if isinstance(entry, Starter) and entry.service else ()
        if f"self-hosted {product}".lower() in map(str.lower, products):
            return name
    return None


def _is_name(found: re.Match[str], profile: Profile) -> bool:
    """An ordinary word is a product's name by its capital, by "in" or "our", or by the product's things after it."""
    if found[0].lower() not in vocabulary().ordinary:
        return True
    before, after = found.string[: found.start()], found.string[found.end() :]
    if not before.strip():
        return after.startswith(":")
    has_thing = any(word.same & profile.names for word in read_words(f"the {after}")[1:2] if not word.phrase)
    is_place = bool(re.search(r"\b(?:in|on|to|from|via|my|our) $", before))
    if found[0][0].isupper():
        return has_thing or is_place or not re.match(r" [A-Z]", after)
    ends_phrase = not re.match(r"[ -](?!(?:and|for|to|that|about|with)\b)\w", after)
    return (is_place and ends_phrase) or (has_thing and (is_place or found[0] in SELDOM_ORDINARY))
