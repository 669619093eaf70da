"""Embedding what has no vector yet. It can stop at any moment and lose no more than one small batch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sutler.discovery.mirror import LOT, Mirror
from sutler.discovery.shelf import Shelf
from sutler.discovery.vectors import Vectors

BATCH = 128


def backlog(mirror: Mirror, vectors: Vectors) -> tuple[dict[int, str], list[int]]:
    """The texts that searches left, by key, and the ids of the mirror's documents that lack a vector."""
    embedded = vectors.keys()
    mirrored = mirror.cache.use(lambda store: Shelf(store.db).keys(LOT))
    return vectors.wanted(), [number for number, key in mirrored if key not in embedded]


def embed_backlog(mirror: Mirror, vectors: Vectors, threads: int, report: Callable[[int, int], None]) -> None:
    """Connected capabilities come first, also those that turn up meanwhile. The caller holds the embedding lock."""
    done = 0

    def embed(gists: dict[int, str], left: int) -> None:
        nonlocal done
        vectors.put(dict(zip(gists, pool.map(vectors.embed, gists.values()), strict=True)))
        done += len(gists)
        report(done, done + left)

    def mirrored(numbers: list[int]) -> dict[int, str]:
        return {item.key: item.gist for _, item in mirror.cache.use(lambda store: Shelf(store.db).fetch(numbers))}

    with ThreadPoolExecutor(threads) as pool:
        while any(pending := backlog(mirror, vectors)):
            wanted, numbers = list(pending[0].items()), pending[1]
            while wanted or numbers:
                if wanted:
                    gists, wanted = dict(wanted[:BATCH]), wanted[BATCH:]
                else:
                    gists, numbers = mirrored(numbers[:BATCH]), numbers[BATCH:]
                embed(gists, len(wanted) + len(numbers))
                wanted = wanted or list(vectors.wanted().items())
    vectors.prune({key for _, key in mirror.cache.use(lambda store: Shelf(store.db).keys(LOT))})
