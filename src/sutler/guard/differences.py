"""How one text differs from another, as lines in which the changed words are marked."""

import re
from collections.abc import Sequence
from difflib import Match, SequenceMatcher
from typing import Literal

from sutler.guard.blocks import Line, Words, shown

CONTEXT_LINES = 2
MAX_STEPS = 1_000_000  # of one difference, whose worst case would otherwise take minutes
LEAST_KEPT = 0.4  # of the characters of changed lines. With less, they are new lines, and no words are marked
TOKEN = re.compile(r"\w+|.", re.DOTALL)

Change = tuple[int, int, int, int]  # where it starts and ends in the old, and in the new


def difference(old: Sequence[str], new: Sequence[str]) -> tuple[Line, ...]:
    """Empty if they are the same."""
    lines: list[Line] = []
    done, matcher = 0, _Matcher()
    for start, end, new_start, new_end in matcher.changes(old, new):
        lines += _unchanged(old[done:start], after_change=bool(lines), before_change=True)
        lines += _changed(old[start:end], new[new_start:new_end], matcher)
        done = end
    return (*lines, *_unchanged(old[done:], after_change=True, before_change=False)) if lines else ()


class _Matcher(SequenceMatcher[str]):
    """Finds no more matches once its steps are used up, so that what is left to compare counts as changed."""

    b2j: dict[str, list[int]]

    def __init__(self) -> None:
        super().__init__()
        self._steps = MAX_STEPS
        self._old: Sequence[str] = ()

    def changes(self, old: Sequence[str], new: Sequence[str]) -> list[Change]:
        first = _common(old, new)
        last = _common(old[first:][::-1], new[first:][::-1])
        self._old = old[first : len(old) - last]
        self.set_seqs(self._old, new[first : len(new) - last])
        return [
            (first + a, first + b, first + c, first + d) for kind, a, b, c, d in self.get_opcodes() if kind != "equal"
        ]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if self._steps > 0:
            self._steps -= sum(1 + len(self.b2j.get(item, ())) for item in self._old[alo:ahi])
        return super().find_longest_match(alo, ahi, blo, bhi) if self._steps > 0 else Match(alo, blo, 0)


def _common(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _unchanged(texts: Sequence[str], *, after_change: bool, before_change: bool) -> list[Line]:
    first, last = CONTEXT_LINES * after_change, len(texts) - CONTEXT_LINES * before_change
    if last - first < 2:
        return _lines(texts, " ")
    left_out = _lines([f"{last - first:,} unchanged lines"], "…")
    return [*_lines(texts[:first], " "), *left_out, *_lines(texts[last:], " ")]


def _changed(old: Sequence[str], new: Sequence[str], matcher: _Matcher) -> list[Line]:
    """Lines that correspond stand in pairs, so that the start of a long change shows both sides."""
    if len(old) == len(new) > 1:
        pairs = [_with_marks([one], [other], matcher) for one, other in zip(old, new, strict=True)]
        if all(pairs):
            return [line for pair in pairs for line in pair]
    return _with_marks(old, new, matcher) or [*_lines(old, "-"), *_lines(new, "+")]


def _with_marks(old: Sequence[str], new: Sequence[str], matcher: _Matcher) -> list[Line]:
    """Empty if they have too little in common."""
    before, after = "\n".join(old), "\n".join(new)
    was, now = TOKEN.findall(before), TOKEN.findall(after)
    changes: list[Change] = []
    for change in matcher.changes(was, now):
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
