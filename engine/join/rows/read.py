"""A query's rows as blocks: as they are, listed from its factors, or sampled."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import ceil

import numpy as np

from joinfit.cores import available_cores
from joinfit.engine.job import Job
from joinfit.engine.join.planning import FeatureChooser
from joinfit.engine.join.rows.factor import Factor, total_rows
from joinfit.engine.join.rows.factoring import FactorisedJoin, Pieces, explain, read_factors
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.listing import CHUNK_ROWS, chunk_of, listed, whole
from joinfit.engine.join.rows.sampler import JoinSampler
from joinfit.engine.join.rows.store import ArrayStore

__all__ = ["MAX_LISTED_ROWS", "blocks", "blocks_of", "explain", "explain_rows", "read_rows"]

MAX_LISTED_ROWS = 50_000_000
_SAMPLED_ROWS = 5_000_000
_FEW_REPEATS = 4  # a root whose rows the join repeats no more than this is copied


def read_rows(job: Job, choose: FeatureChooser, *, ignore_execution: bool = False) -> JoinRows:
    """Return the labelled rows of the job's query, all from one snapshot."""
    if ignore_execution:
        job = replace(job, options=job.options | {"execution": "client"})
    return blocks(job, choose)


def explain_rows(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_rows` would follow."""
    return explain(job, choose)


def blocks(job: Job, choose: FeatureChooser) -> JoinRows:
    """The labelled rows of the job's query, all from one snapshot."""
    return blocks_of(job, read_factors(job, choose))


def blocks_of(job: Job, factored: FactorisedJoin) -> JoinRows:
    try:
        with job.stage("list"):
            return _blocks(job, factored)
    except BaseException:
        factored.store.close()
        raise


def _blocks(job: Job, factored: FactorisedJoin) -> JoinRows:
    store, folds = factored.store, defaultdict[int, float](float)
    for piece in (piece for pieces in factored.trees for piece in pieces):
        folds[int(piece.entry[0])] += piece.joined_rows
        store.release()
    total = total_rows(folds.values())
    roots = sum(piece.rows.size for pieces in factored.trees for piece in pieces)
    most = job.options.get("max_listed_rows", MAX_LISTED_ROWS)
    factorised: list[Factor] = []
    if total > max(most, _FEW_REPEATS * roots):
        factorised = [whole(pieces, store) for pieces in factored.trees]
        random, share = np.random.default_rng(job.options["seed"]), min(most, _SAMPLED_ROWS) / total
        made = (chunk for root in factorised for chunk in _sampled(root, share, random, store))
    else:
        made = (chunk for pieces in factored.trees for chunk in _listed(pieces, store))
    chunks = []
    for chunk in made:
        chunks.append(chunk)
        store.release()
        job.advance(0)
    threads = available_cores()
    return JoinRows(
        factored.features,
        factored.levels,
        factored.classes,
        chunks,
        dict(sorted(folds.items())),
        factored.unlabelled,
        factorised,
        factored.plan,
        store,
        ThreadPoolExecutor(threads, "joinfit-pass"),
        threads,
    )


def _listed(pieces: Pieces, store: ArrayStore) -> Iterator[Chunk]:
    if pieces[0].star:
        yield from (chunk_of(p, None, int(p.entry[0]), False, store.keep) for p in pieces)
        return
    shared = sum(p.joined_rows for p in pieces) > _FEW_REPEATS * sum(p.rows.size for p in pieces)
    for root in [whole(pieces, store)] if shared else pieces:
        for fold in np.flatnonzero(np.diff(root.starts)).tolist():
            for choices in listed(root, np.arange(*root.starts[fold : fold + 2], dtype=np.int32)):
                yield chunk_of(root, choices, fold, shared, store.keep)


def _sampled(
    root: Factor, share: float, random: np.random.Generator, store: ArrayStore
) -> Iterator[Chunk]:
    sampler = JoinSampler(root)
    for fold, rows in enumerate(root.by_entry(root.counts).tolist()):
        count = ceil(rows * share)
        for start in range(0, count, CHUNK_ROWS):
            choices = sampler.draw(fold, min(CHUNK_ROWS, count - start), random)
            chunk = chunk_of(root, choices, fold, True, store.keep)
            yield replace(chunk, weights=store.keep(chunk.weights_or_ones() * (rows / count)))
