"""One search, from text to hits: gather candidates by keywords and by meaning, then rank them together.

It blocks, and holds the model, so Sutler runs it in a process of its own.
"""

import heapq
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sutler.core.errors import SutlerError
from sutler.discovery import fts
from sutler.discovery.documents import Document, capability_document, entry_document, text_document
from sutler.discovery.fts import KeywordIndex
from sutler.discovery.registry.mirror import COLLECTION, Mirror
from sutler.discovery.search import ranking
from sutler.discovery.search.messages import CollectionItems, SearchRequest, SearchResponse
from sutler.discovery.search.model import Encoder
from sutler.discovery.search.query import QueryParser
from sutler.discovery.search.ranking import Candidate, ParsedQuery

if TYPE_CHECKING:
    from sutler.discovery.search.model import Floats
    from sutler.discovery.search.vectors import Matrix, Vectors

BY_KEYWORDS, BY_MEANING = 25, 50  # candidates from each keyword index, beyond the limit
POSTINGS = 1500  # FTS5 scores every match, so only the rarest words gather candidates; all of them score
POSTINGS_BY_KEYWORDS = 10_000
EMBEDDING_SECONDS = 2.0  # a search embeds new capabilities for this long, and leaves the rest to the background
PROMISING = 16  # and this many keyword matches that the background has not reached
REFRESH_SHARE = 0.05  # of the time may go to reloading vectors while they are being written


class Index:
    """Answers search requests from the mirror and from the collections that it was sent."""

    def __init__(self, folder: Path, load: Callable[[], Encoder]) -> None:
        self._folder = folder
        self._load = load
        self._mirror = Mirror(folder)
        # The kinds are kept apart, so that the words of one do not count in a search of another alone.
        self._capabilities, self._entries, self._texts = _in_memory(), _in_memory(), _in_memory()
        self._index_of: dict[str, KeywordIndex] = {}  # by collection
        self._mirror_indexes: dict[object, KeywordIndex] = {}  # the mirror's, under its edition
        self._parser = QueryParser(None)
        self._vectors: Vectors | None = None
        self._unvectored: dict[str, list[Document]] = {}  # collections whose vectors have not been asked for
        self._matrices: dict[str, tuple[Matrix, object, float]] = {}  # with its edition, and when it may be replaced

    def answer(self, request: SearchRequest) -> SearchResponse:
        for collection, items in request.items.items():
            self._reindex(collection, items)
        no_model = self._load_model()
        self._embed_collections(request.collections)
        query, pool, unembedded = self._mirror.cache.use(lambda store: self._gather(request, self._mirrored(store.db)))
        if not pool:
            return SearchResponse([], unembedded, no_model)
        for candidate in ranking.twinned(pool):
            if candidate.collection == COLLECTION and (entry := self._mirror.entry(candidate.document.name)):
                candidate.updated = entry.published_at
        ranking.score(query, pool)
        if query.meaning:
            ranking.feed_back(pool)
        hits = []
        for is_entry, among in ((False, self._capabilities.size()), (True, query.size)):
            kind = [candidate for candidate in pool if bool(candidate.document.publisher) == is_entry]
            hits += ranking.choose(query, kind, request.boosts, request.limit, among)
        return SearchResponse(sorted(hits, key=lambda hit: -hit.score), unembedded, no_model)

    def close(self) -> None:
        self._mirror.close()
        if self._vectors:
            self._vectors.cache.close()

    def _reindex(self, collection: str, items: CollectionItems) -> None:
        documents = [*map(capability_document, items.capabilities), *map(entry_document, items.entries)]
        documents += map(text_document, items.texts)
        index = self._index_of.setdefault(
            collection, self._entries if items.entries else self._texts if items.texts else self._capabilities
        )
        index.drop([number for number, _ in index.keys(collection)])
        for document in documents:
            index.put(collection, document)
        self._matrices.pop(collection, None)
        self._unvectored[collection] = documents

    def _load_model(self) -> str:
        """Why there is none, if so."""
        if not self._vectors:
            try:
                encoder = self._load()
            except SutlerError as error:
                return f"{error.message} {error.next}"
            from sutler.discovery.search.vectors import Vectors

            self._parser, self._vectors = QueryParser(encoder), Vectors(self._folder, encoder)
        return ""

    def _embed_collections(self, collections: Sequence[str]) -> None:
        """The smallest first, so that one huge source does not keep the others waiting."""
        if not (vectors := self._vectors):
            return
        deadline = time.monotonic() + EMBEDDING_SECONDS
        for documents in sorted((self._unvectored.pop(collection, []) for collection in collections), key=len):
            gists = {document.key: document.gist for document in documents}
            missing = sorted(gists.keys() - vectors.get(gists).keys()) if gists else []
            made = {key: vectors.embed(gists[key]) for key in missing if time.monotonic() < deadline}
            vectors.put(made)
            vectors.want({key: gists[key] for key in missing if key not in made})

    def _mirrored(self, db: sqlite3.Connection) -> KeywordIndex:
        if (edition := self._mirror.cache.edition()) not in self._mirror_indexes:
            self._mirror_indexes = {edition: KeywordIndex(db)}
        return self._mirror_indexes[edition]

    def _gather(self, request: SearchRequest, mirrored: KeywordIndex) -> tuple[ParsedQuery, list[Candidate], int]:
        indexes = [
            (index, collections)
            for index in (self._capabilities, self._entries, self._texts)
            if (collections := [name for name in request.collections if self._index_of.get(name) is index])
        ]
        indexes += [(mirrored, [COLLECTION])] * request.registry
        frequencies = [index.frequency for index, _ in indexes]
        size = sum(index.size() for index, _ in indexes)
        query, vector = self._parser.read(request.text, lambda stem: sum(of(stem) for of in frequencies), size)

        pool, unembedded, count = [], 0, BY_MEANING + request.limit
        by_keywords = request.limit + BY_KEYWORDS + (0 if query.meaning else BY_MEANING)
        for (index, collections), frequency in zip(indexes, frequencies, strict=True):
            stems = _gathering(query, frequency)
            numbers = {*index.matching(stems, by_keywords, None if index is mirrored else collections)}
            numbers.update(index.named(request.text.strip()))
            matrices = [self._matrix(index, collection) for collection in collections] if self._vectors else []
            unembedded += sum(matrix.missing for matrix in matrices)
            if vector is not None:
                from sutler.discovery.search.vectors import nearest

                numbers.update(nearest(matrices, vector, count))
            pool += [
                Candidate(document, collection)
                for collection, document in index.fetch(numbers)
                if collection in collections
            ]
        if vector is not None and pool:
            self._compare(query, pool, vector)
        return query, pool, unembedded

    def _matrix(self, index: KeywordIndex, collection: str) -> "Matrix":
        from sutler.discovery.search.vectors import Matrix

        assert self._vectors
        matrix, known, stale_at = self._matrices.get(collection, (None, None, 0.0))
        if matrix and not matrix.missing and collection != COLLECTION:
            return matrix
        edition = self._mirror.cache.edition(), self._vectors.cache.edition()
        if matrix and isinstance(known, tuple):
            unchanged = known == edition or (known[0] == edition[0] and not matrix.missing)
            if unchanged or time.monotonic() < stale_at:
                return matrix
        began = time.thread_time()
        matrix = Matrix(index.keys(collection), self._vectors)
        self._matrices[collection] = matrix, edition, time.monotonic() + (time.thread_time() - began) / REFRESH_SHARE
        if matrix.missing and collection != COLLECTION and not self._vectors.wanted():  # the vectors were lost
            self._unvectored[collection] = [
                document for _, document in index.fetch(n for n, _ in index.keys(collection))
            ]
        return matrix

    def _compare(self, query: ParsedQuery, pool: list[Candidate], vector: "Floats") -> None:
        from sutler.discovery.search.vectors import unpack

        assert self._vectors
        keys = [candidate.document.key for candidate in pool]
        found = self._vectors.get(keys)
        if lacking := [candidate for candidate, key in zip(pool, keys, strict=True) if key not in found]:
            ranking.score(query, lacking)
            promising = heapq.nlargest(PROMISING, lacking, key=lambda candidate: candidate.score)
            made = {c.document.key: self._vectors.embed(c.document.gist) for c in promising}
            self._vectors.put(made)
            found |= made
        embedded = [(candidate, found[key]) for candidate, key in zip(pool, keys, strict=True) if key in found]
        cosines = unpack([packed for _, packed in embedded]) @ vector
        for (candidate, packed), cosine in zip(embedded, cosines.tolist(), strict=True):
            candidate.vector, candidate.cosine = packed, cosine


def _in_memory() -> KeywordIndex:
    db = sqlite3.connect(":memory:")
    db.executescript(fts.SCHEMA)
    return KeywordIndex(db)


def _gathering(query: ParsedQuery, frequency: Callable[[str], int]) -> list[str]:
    """The weightiest stems whose matches fit the budget. With nothing else to go by, one is taken at any cost."""
    chosen: list[str] = []
    left = POSTINGS if query.meaning else POSTINGS_BY_KEYWORDS
    for stem in sorted(query.weights, key=lambda stem: -query.weights[stem]):
        if (matches := frequency(stem)) and (matches <= left or not (chosen or query.meaning)):
            chosen.append(stem)
            left -= matches
    return chosen
