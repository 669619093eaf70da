"""Narrowing a long list by words, and cutting it into pages."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")
PAGE = 50


class Paged(msgspec.Struct, Generic[T], frozen=True):
    """One page of a list. parts/lists.html draws the links to its neighbours."""

    items: Sequence[T]
    number: int  # from 1
    last: int
    total: int


def has_words(query: str, *texts: str) -> bool:
    text = " ".join(texts).casefold()
    return all(word in text for word in query.casefold().split())


def paged(items: Sequence[T], wanted: str) -> Paged[T]:
    """A page past the end gives the last one, since the list may have shrunk."""
    last = max(1, -(-len(items) // PAGE))
    number = min(max(1, int(wanted[:9])), last) if wanted.isdecimal() else 1
    return Paged(items[(number - 1) * PAGE : number * PAGE], number, last, len(items))
