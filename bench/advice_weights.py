"""Fits the weights in src/sutler/discovery/advice/evidence.py to the `tuning` needs, by logistic regression.

    python bench/advice_weights.py DATA STATE [--model auto|off] [--needs FILE]

The arguments are those of advice.py. Needs of other sets are left out, so that they can judge the result.
"""

import argparse
import asyncio
from pathlib import Path

import msgspec
import numpy as np
from advice import NEEDS, able, asked

from sutler.broker.advice.connected import evidence
from sutler.broker.advice.known import catalog_matches
from sutler.broker.finder import Finder
from sutler.discovery.advice.evidence import Signs
from sutler.discovery.advice.own_work import is_own_work
from sutler.discovery.advice.products import named_products, product_names
from sutler.discovery.advice.task import Task

RIDGE, WIDEST = 4, 0.35  # a weight is held back by the square of its sign's spread, up to this
BY_PATTERN = 0.25  # what a need counts that only a pattern labels


async def examples(data, state, model, path):
    """For each need and source: the signs of its tools, whether it does the job, and how much that counts."""
    found = []
    async for broker, context, need, sources in asked(data, state, model, path):
        task = Task(need["text"], context.project)
        named = named_products(task)
        if not sources or need["set"] != "tuning" or is_own_work(task, product_names(named)):
            continue
        finder, by_source = Finder(broker, context, []), {}
        for one in await evidence(broker, finder, task, await catalog_matches(broker, finder, task, named), named):
            if not one.has_conflict:
                by_source.setdefault(one.source.name, []).append(msgspec.structs.astuple(one.signs))
        counts = 1 if "setup" in need else BY_PATTERN
        found += [(np.array(signs, float), name in able(need, sources), counts) for name, signs in by_source.items()]
    return found


def fit(found):
    """Only sources are labelled, so each step takes a source's best tool under the weights so far."""
    tools, does, counts = zip(*found, strict=True)
    ridge = np.diag(RIDGE * np.minimum(np.concatenate(tools).std(axis=0), WIDEST) ** 2 + 1e-6)
    weights = np.eye(len(ridge))[0]
    for _ in range(15):
        best = np.array([signs[(signs @ weights).argmax()] for signs in tools])
        chance = 1 / (1 + np.exp(-best @ weights))
        slope = best.T @ (counts * (chance - does)) + ridge @ weights
        weights -= np.linalg.solve((best.T * (counts * chance * (1 - chance))) @ best + ridge, slope)
    return Signs(*weights.round(1).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("state", type=Path)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--needs", type=Path, default=NEEDS)
    given = parser.parse_args()
    print(fit(asyncio.run(examples(given.data, given.state.resolve(), given.model, given.needs))))
