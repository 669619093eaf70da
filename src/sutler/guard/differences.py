"""How one text differs from another, as lines in which the changed words are marked."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal

from sutler.guard.blocks import Line, Words, shown

CONTEXT_LINES = 2
MAX_STEPS = 4_000_000  # of one comparison. Beyond that, all between the first and the last change counts as changed
LEAST_KEPT = 0.4  # of the characters of changed lines. With less, they are new lines, and no words are marked
TOKEN = re.compile(r"\w+|.", re.DOTALL)

Change = tuple[int, int, int, int]  # where it starts and ends in the old, and in the new


def difference(old: Sequence[str], new: Sequence[str]) -> tuple[Line, ...]:
    """Empty if they are the same."""
    lines: list[Line] = []
    done = 0
    for start, end, new_start, new_end in _changes(old, new):
        lines += _unchanged(old[done:start], after_change=bool(lines), before_change=True)
        lines += _changed(old[start:end], new[new_start:new_end])
        done = end
    return (*lines, *_unchanged(old[done:], after_change=True, before_change=False)) if lines else ()


def _changes(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    first = _common(old, new)
    last = _common(old[first:][::-1], new[first:][::-1])
    old, new = old[first : len(old) - last], new[first : len(new) - last]
    if not (old or new):
        return []
    if (len(old) + len(new)) * (len({*old} ^ {*new}) + len(old) // 200) > MAX_STEPS:
        return [(first, first + len(old), first, first + len(new))]
    steps = SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > MAX_STEPS // 40).get_opcodes()
    return [(first + a, first + b, first + c, first + d) for kind, a, b, c, d in steps if kind != "equal"]


def _common(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _unchanged(texts: Sequence[str], *, after_change: bool, before_change: bool) -> list[Line]:
    first, last = CONTEXT_LINES * after_change, len(texts) - CONTEXT_LINES * before_change
    if last - first < 2:
        return _lines(texts, " ")
    left_out = _lines([f"{last - first:,} unchanged lines"], "…")
    return [*_lines(texts[:first], " "), *left_out, *_lines(texts[last:], " ")]


def _changed(old: Sequence[str], new: Sequence[str]) -> list[Line]:
    """Lines that correspond stand in pairs, so that the start of a long change shows both sides."""
    if len(old) == len(new) > 1:
        pairs = [_with_marks([one], [other]) for one, other in zip(old, new, strict=True)]
        if all(pairs):
            return [line for pair in pairs for line in pair]
    return _with_marks(old, new) or [*_lines(old, "-"), *_lines(new, "+")]


def _with_marks(old: Sequence[str], new: Sequence[str]) -> list[Line]:
    """Empty if they have too little in common."""
    before, after = "\n".join(old), "\n".join(new)
    was, now = TOKEN.findall(before), TOKEN.findall(after)
    changes: list[Change] = []
    for change in _changes(was, now):
        if changes and was[changes[-1][1] : change[0]] == [" "]:  # adjacent words get one mark
            before_it = changes.pop()
            change = before_it[0], change[1], before_it[2], change[3]
        changes.append(change)
    removed, added = [change[:2] for change in changes], [change[2:] for change in changes]
    kept = len(before) - sum(len("".join(was[start:end])) for start, end in removed)
    if kept <= LEAST_KEPT * min(len(before), len(after)):
        return []
    return [*_marked(was, removed, "-"), *_marked(now, added, "+")]


def _marked(tokens: list[str], spans: list[tuple[int, int]], sign: Literal["+", "-"]) -> list[Line]:
    edges = [0, *(edge for span in spans for edge in span), len(tokens)]
    lines: list[list[Words]] = [[]]
    for index in range(len(edges) - 1):
        for number, text in enumerate("".join(tokens[edges[index] : edges[index + 1]]).split("\n")):
            lines += [[]] if number else []
            lines[-1] += [Words(shown(text), changed=index % 2 == 1)] if text else []
    return [Line(tuple(words), sign) for words in lines]


def _lines(texts: Sequence[str], sign: Literal["+", "-", " ", "…"]) -> list[Line]:
    return [Line((Words(shown(text)),), sign) for text in texts]
