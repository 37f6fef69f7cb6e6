"""Read a query's rows into memory, or into a temporary file, all from one snapshot.

This has two steps. `read_factors` stores each relation once, however many times the join repeats
its rows. `prepare_rows` then *lists* the join: it makes chunks that have a row for each joined row,
or for a sample of them.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from joinfit.cores import available_cores
from joinfit.engine.job import Job
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.planning import FeatureChooser, PlanAttempt, plan_and_read
from joinfit.engine.join.rows.assemble import FactorisedJoin, assemble_factors
from joinfit.engine.join.rows.chunking import FEW_REPEATS, list_chunks, sample_chunks
from joinfit.engine.join.rows.factor import Factor, concatenate_roots, total_rows
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.sink import RowSink
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.join.scan import TreeScan, explain_scans
from joinfit.errors import OptionError
from joinfit.planner.tree.join_tree import JoinTree

MAX_LISTED_ROWS = 50_000_000  # the default of the option max_listed_rows
_SAMPLED_ROWS = 5_000_000
_FIRST_ATTEMPT = PlanAttempt("client", sums=False)


def read_rows(job: Job, choose: FeatureChooser, *, ignore_execution: bool = False) -> JoinRows:
    """Return the labelled rows of the job's query. Use the result in a `with` block.

    The execution 'database' is refused, as it asks that no rows be sent to the client. A model
    whose sums proved not to be enough can override that with `ignore_execution`.
    """
    if ignore_execution:
        job = replace(job, options=job.options | {"execution": "client"})
    return prepare_rows(job, read_factors(job, choose))


def explain_rows(job: Job, choose: FeatureChooser) -> str:
    """Return the plan that `read_rows` would follow. This reads no relation."""
    _check_execution(job)
    plan, _ = plan_and_read(job, choose, explain_factors, _FIRST_ATTEMPT)
    return plan


def read_factors(job: Job, choose: FeatureChooser) -> FactorisedJoin:
    """Return the job's query in factorised form. The caller must close its store."""
    _check_execution(job)
    join, _ = plan_and_read(job, choose, partial(scan_factors, job), _FIRST_ATTEMPT)
    return join


def scan_factors(job: Job, trees: list[JoinTree], context: ScanContext) -> FactorisedJoin:
    """Do the work of `read_factors`, for a query that is already planned."""
    # The other half is for the blocks that are being read, and then for the fit.
    store = ArrayStore(job.memory_limit // 2)
    try:
        scans = _scans(trees, context, store)
        with job.stage("reading rows", sum(scan.root_statements for scan in scans)):
            for scan in scans:
                before = job.memory.used
                scan.prepare()
                store.reduce_room(max(job.memory.used - before, 0))  # for the smaller tables
                scan.run(job.advance)
            sinks = [scan.sink for scan in scans]
            return assemble_factors(sinks, context, store, explain_scans(scans))
    except BaseException:
        store.close()
        raise


def explain_factors(trees: list[JoinTree], context: ScanContext) -> str:
    """Return the plan that `scan_factors` would follow."""
    return explain_scans(_scans(trees, context, ArrayStore(0)))


def prepare_rows(job: Job, join: FactorisedJoin) -> JoinRows:
    """Cut a factorised join into chunks. The result takes over its store."""
    try:
        with job.stage("preparing rows"):
            return _join_rows(job, join)
    except BaseException:
        join.store.close()
        raise


def _check_execution(job: Job) -> None:
    if job.options.get("execution") == "database":
        raise OptionError(
            "execution = 'database' is for models that need one round of aggregates, and this one"
            " goes over the rows many times: choose 'auto' or 'client'"
        )


def _scans(
    trees: list[JoinTree], context: ScanContext, store: ArrayStore
) -> list[TreeScan[RowSink]]:
    context = replace(context, execution="client")
    return [TreeScan(tree, context, RowSink(context, store)) for tree in trees]


def _join_rows(job: Job, join: FactorisedJoin) -> JoinRows:
    """List the join's rows, or sample them if they are many and far more than the root's."""
    store = join.store
    counts: dict[int, float] = defaultdict(float)
    root_rows = 0
    for parts in join.trees:
        for part in parts:
            counts[int(part.entry[0])] += part.joined_rows
            root_rows += part.rows.size
            store.release()
    total = total_rows(counts.values())
    max_listed = job.options.get("max_listed_rows", MAX_LISTED_ROWS)
    roots: list[Factor] = []
    if total > max(max_listed, FEW_REPEATS * root_rows):
        roots = [concatenate_roots(parts, store) for parts in join.trees]
        share = min(max_listed, _SAMPLED_ROWS) / total
        random = np.random.default_rng(job.options["seed"])
        by_tree = [sample_chunks(root, share, random, store) for root in roots]
    else:
        by_tree = [list_chunks(parts, store) for parts in join.trees]
    chunks = []
    for chunk in chain.from_iterable(by_tree):
        chunks.append(chunk)
        store.release()
        job.advance(0)
    threads = available_cores()
    return JoinRows(
        features=join.features,
        levels=join.levels,
        classes=join.classes,
        chunks=chunks,
        counts=dict(sorted(counts.items())),
        unlabelled=join.unlabelled,
        factorised=roots,
        plan=join.plan,
        store=store,
        pool=ThreadPoolExecutor(threads, "joinfit-pass"),
        threads=threads,
    )
