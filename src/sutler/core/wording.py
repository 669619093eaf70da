"""Sutler's own sentences, reworded for a reader who has none of the nine tools.

Errors, notes and warnings are written for an agent, and are stored that way. The command line and the console pass
them through here. tests/cli/test_wording.py fails on a sentence in the source that these tables do not cover.
Never reword what a request shows or what a tool returned: that must be read as it is.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from sutler.core.data import dumps

Table = Mapping[str, str | Callable[[re.Match[str]], str]]

BLOCKED = "The sandbox kept it from something."

# Steps that only an agent can take. They come before the single terms, which would garble them.
STEPS: Table = {
    r"`capability_list` (?:with no alias )?shows the sources": "`sutler list` shows the sources",
    r"`capability_list` with an alias": "`sutler list ALIAS`",
    r"`capability_list` of `([^`]+)`": r"`sutler list \1`",
    r"`capability_verify` of (\S+), or of (\S+) to": r"`sutler verify \1`, or `sutler verify \2` to",
    r"`part` = `code` or a version shows": "`--part code`, or `--part` with a version, shows",
    r"`capability_verify` of (\S+)": r"`sutler verify \1`",
    r"the call in `capability_describe` of (\S+)\.": r"the code in `sutler describe \1`.",
    r'call `capability_write` with only \{"name": "([^"]+)"\}\. Otherwise.*': r"run `sutler write \1`.",
    r"call `capability_add` with the identifier `sutler\.toml`": "run `sutler up`",
    r"([Rr])epeat the `capability_add`": lambda found: f"{'A' if found[1] == 'R' else 'a'}dd the source again",
    r'`capability_search\(query, where="connected"\)`': "`sutler search --where connected WORDS`",
    r"Ask the owner for its address, and give capability_add": "Find its address, and give `sutler add`",
    r"The sandbox kept (?:it|this source|the tool) from what is in `blocked`\.": BLOCKED,
    r"call `capability_add` with the arguments in `add`": "give it that access",
    r"Give `access` as \{.*?\}\.": "Access is folders to read, folders to write, and hosts to reach.",
    r"Repeat the call with (.+?) in `access\.network`": r"Add it again, and let it reach \1",
    r"with (\S+) in `access\.network`": r"and let it reach \1",
    r"with its folder in `access\.read`": "and let it read that folder",
    r"or `access\.network`": "or the network",
    r"give it the network in `access`": "give it the network",
    r"give the folder in `access`": "let it read or write the folder",
    r"Repeat the call with (.+?) in `settings`": r"Add it again with \1 in its settings",
    r"Nothing was saved\. Repeat the call with `description`, `code` and `examples`": (
        "Nothing was saved. Give it a description, its code and an example"
    ),
    r"Repeat the call with `code` and `examples`": "Save it again with its code and an example",
    r"Read `stderr`\.": "Read what it printed.",
    r"Check `writes_made`": "Check what it has written",
    r"A file with a `handle` is not": "A file with a handle is not",
    r" Say in your summary that nothing ready was found\.": "",
}
TERMS: Table = {
    r"`?\bcapability_(add|consider|describe|invoke|list|remove|search|verify|write)\b`?": r"`sutler \1`",
    r"the list `settings\.(\w+)`": r"the list setting `\1`",
    r"`settings\.(\w+)`": r"the setting `\1`",
    r"(?:^|(?<=\. ))`settings`": "A setting",
    r"Leave `settings` out": "Give it no settings",
    r"`settings`": "its settings",
}

_START = r"(?:^|(?<=[.:] ))"  # of a sentence
# The agent is told to turn to the owner, and the owner is told to act.
PERSON: Table = {
    r"Do not (?:repeat it or )?try another way\. Tell the owner what is left undone\.": "",
    r" ?(?:Never ask for the value yourself|Tell the owner|The owner is told, and can put them back)\.": "",
    r"tell the owner what `lacks` says": "see its notes",
    r"Tell the owner, whose ": "",
    r"Tell the owner, who can": "You can",
    r"(?<=, or )to (?=name one with|run )": "",
    r"Repeat the call without it": "Try again without it",
    r"Correct the file, or ask the owner to\.": "Correct the file.",
    rf"{_START}(?:Stop,? and ask|Ask|Tell) the owner to (\w)": lambda found: found[1].upper(),
    r"(?<=, )(?:ask|have) the owner (?:to )?(?!for )|(?<=, or )(?:ask|have) the owner (?:to )?(?!for )": "",
    r"(?<=, and )ask the owner to ": "",
    r"ask the owner for a rule": "make a rule with `sutler rule add`",
    r"ask the owner for its address": "find its address",
    r"Ask the owner for a token": "Use a token",
    r"Ask the owner for (what you need from it|the part that you need)": "Open it on that machine",
    rf"{_START}This needs the owner": "This needs your approval",
    rf"{_START}The owner denied": "You denied",
    rf"{_START}The owner (?:is|was) (then asked|prompted)": lambda found: (
        f"You {'were' if found[1] == 'prompted' else 'are'} {found[1]}"
    ),
    rf"{_START}The owner has": "You have",
    rf"{_START}The owner (must|can|(?:give|set|make|choose)(?=s ))s?": r"You \1",
    r"(?<=[,;] )the owner (must|can|(?:give|run|list)(?=s ))s?": r"you \1",
    r"(?<=[,;] )the owner is asked": "you are asked",
    r"Only the owner gives a secret, in a terminal": "Give a secret with",
    r"\basks the owner\b": "asks you",
    r"(?<=` )in a terminal, then": "and then",
    r"\b([Rr])epeat (?:this|the) call(?: unchanged)?(?= to wait| once|[.,:])": lambda found: (
        "Try again" if found[1] == "R" else "try again"
    ),
}
# Options of the command line, as the fields of the console's forms.
FIELDS: Table = {
    r"`--data` (copies them in|names more)": r"“More of its data to copy in” \1",
    r"`--sandbox --data (.+?)` gives it a copy": r"enter \1 under “More of its data to copy in”",
    r"`--network` narrows that": "Enter them under “Hosts” to narrow that",
    r"grant its folder with `--write`": "enter its folder under “Folders to write”",
    r"`--no-sandbox` gives": "Leaving the sandbox gives",
    r"with `sutler edit --set`": "in its settings",
    r"Restore it with `--as ALIAS`": "Restore it under another alias",
}


def without_tools(text: str) -> str:
    """With commands and plain words in place of the agent's tools and their fields. An agent's shell gets this."""
    return _reworded(_reworded(text, STEPS), TERMS)


def for_owner(text: str) -> str:
    """As `without_tools`, and spoken to the owner."""
    return _reworded(without_tools(text), PERSON).strip()


def for_console(text: str) -> str:
    """As `for_owner`, with the fields of a form in place of options."""
    return _reworded(for_owner(text), FIELDS)


def pairs(given: Mapping[str, Any]) -> list[str]:
    """Values whose names are not ours, such as settings or a call's arguments."""
    return [f"{word(name)} = {word(value)}" for name, value in given.items()]


def word(value: Any) -> str:
    """Quoted unless it is one plain word, so that it cannot pose as a further value."""
    return value if isinstance(value, str) and re.fullmatch(r"[\w./:@~<>-]+", value) else dumps(value)


def _reworded(text: str, table: Table) -> str:
    for pattern, replacement in table.items() if text else ():
        text = re.sub(pattern, replacement, text)
    return text
