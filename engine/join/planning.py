"""Plan a job's query and read it in one snapshot, with simpler plans if the SQL fails.

A factorised plan evaluates an expression on every row of its relation. So `1 / d.x` may fail on a
row that the join would have dropped, where the user's own query succeeds. Each such failure is met
with a more cautious plan. The last resort is the query as it is written, whose error is then the
user's own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.context import ScanContext
from joinfit.engine.join.levels import MAX_LEVELS, Levels, TextBudget, too_many_levels
from joinfit.errors import LimitError, QueryError
from joinfit.planner.bind.definitions import describe_query
from joinfit.planner.bind.embeddings import fingerprints
from joinfit.planner.emit.outline import outline_order
from joinfit.planner.features.arrays import shapes_named
from joinfit.planner.features.roles import Features
from joinfit.planner.holdout.split import Split
from joinfit.planner.plan import plan
from joinfit.planner.task import FallbackLevel, PlanRequest
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.sql.catalog import Catalog
from joinfit.sql.connection import translated_errors
from joinfit.sql.describe import Column
from joinfit.sql.snapshot import Snapshot

T = TypeVar("T")

# Given the query's columns, says which are features and how the rows are split.
FeatureChooser = Callable[[Sequence[Column], Catalog], tuple[Features, Split]]

# SQLSTATE classes and codes.
_DATA_FAULTS = ("21", "22", "2F", "38", "39", "P0")  # an expression failed on some row
_SQL_FAULTS = ("0A", "42", "54")  # the statement is unsupported, invalid or too complex
_OUT_OF_RANGE = "22003"

# BLAS starts its threads for more products than this. A narrow relation costs as much as if it
# had this many values in each row.
_THREADED_PRODUCTS, _NARROWEST = 1_000_000, 7


@dataclass(frozen=True)
class PlanAttempt:
    """What the planner may do on one try at a query."""

    execution: str
    products: bool = False  # a feature that spans relations may be a sum of products
    grouping: bool = False  # a node that is too large to hold may be grouped in PostgreSQL
    sums: bool = True  # the numbers are to be summed, and not only read
    fallback: FallbackLevel = FallbackLevel.NONE
    failure: str = ""  # the error that caused the fallback


class _PlanFailed(Exception):
    """The planner's SQL failed, where the user's own might not."""

    def __init__(self, error: QueryError) -> None:
        self.error = error


def plan_and_read(
    job: Job,
    choose: FeatureChooser,
    read: Callable[[list[JoinTree], ScanContext], T],
    attempt: PlanAttempt,
) -> tuple[T, PlanAttempt]:
    """Return the result of calling `read` on the query's trees, and the attempt that succeeded."""
    while True:
        try:
            with shapes_named(job.query, job.read):
                return job.read(partial(_try_once, job, choose, read, attempt)), attempt
        except RecursionError:
            raise LimitError(
                "the query is nested too deeply to be planned: store an inner part of it in a table"
            ) from None
        except _PlanFailed as failed:
            failure = failed.error
        attempt = _next_attempt(attempt, failure)


def sampled_shifts(trees: Sequence[JoinTree]) -> dict[int, float]:
    """Return each column's shift: a typical value, from the first tree whose sample has one."""
    shifts: dict[int, float] = {}
    for tree in reversed(trees):
        for profile in tree.profiles.values():
            shifts |= profile.centres
    return shifts


def root_levels(tree: JoinTree) -> dict[int, float]:
    """Return how many levels each of the root's categories has, as estimated from its sample."""
    profile = tree.profiles[tree.root]
    return {c: profile.distinct_count(value.text) for c, value in tree.root.categories.items()}


def _next_attempt(attempt: PlanAttempt, error: QueryError) -> PlanAttempt:
    if error.sqlstate == _OUT_OF_RANGE and attempt.execution == "auto":
        # One of our own products may have overflowed, and then the client can name the column.
        return replace(attempt, execution="client")
    if attempt.fallback == FallbackLevel.VERBATIM:
        raise error from None
    if str(error.sqlstate).startswith(_DATA_FAULTS):
        fallback = FallbackLevel(attempt.fallback + 1)
    else:
        fallback = FallbackLevel.VERBATIM
    return replace(attempt, fallback=fallback, failure=str(error).splitlines()[0])


def _try_once(
    job: Job,
    choose: FeatureChooser,
    read: Callable[[list[JoinTree], ScanContext], T],
    attempt: PlanAttempt,
    snapshot: Snapshot,
) -> T:
    job.memory.start()
    catalog = Catalog(snapshot)
    columns = describe_query(job.query, catalog)
    features, split = choose(columns, catalog)
    request = PlanRequest(job.query, columns, features, split, job.memory_limit, **vars(attempt))
    budget = TextBudget(job.memory_limit)
    levels = [Levels(f.column, f.kind == "boolean", budget) for f in features.coded]
    context = ScanContext(snapshot, features, levels, attempt.execution, job.memory_limit)
    try:
        with translated_errors():
            with job.stage("planning the query"):
                trees = plan(request, catalog)
            for tree in trees:
                _check_levels(tree, features)
                for notice in _notices(tree, attempt.execution):
                    job.notice(notice)
            _record_facts(job, trees, features, catalog)
            with one_blas_thread(attempt.sums and any(map(_wakes_blas, trees))):
                return read(trees, context)
    except QueryError as error:
        if not str(error.sqlstate).startswith(_DATA_FAULTS + _SQL_FAULTS):
            raise
        raise _PlanFailed(error) from None


def _check_levels(tree: JoinTree, features: Features) -> None:
    for category, count in root_levels(tree).items():
        if count > 2 * MAX_LEVELS:  # it is an estimate, so near the limit the scan decides
            raise too_many_levels(features.coded[category].column)


def _notices(tree: JoinTree, execution: str) -> Iterator[str]:
    if tree.copies and tree.hashed:
        names = " or else ".join(f'"{name}"' for name in tree.copies)
        yield (
            f"rows that share a value of {names} also share their label, so they are taken for"
            " copies, and are held out together: give split_by to choose the groups yourself"
        )
    if tree.window_order:
        yield (
            "the label comes from a window frame, so the rows that are held out are the last by"
            f" {tree.window_order}"
        )
    if tree.gathered and execution != "client":
        yield f"the shards' rows come to the coordinator, as {tree.gathered}"


def _record_facts(job: Job, trees: list[JoinTree], features: Features, catalog: Catalog) -> None:
    """Note what the model's record keeps of the plan."""
    embeddings = fingerprints(job.query, catalog)
    if embeddings:
        job.facts["embeddings"] = embeddings
    job.facts["ordered_split"] = any(tree.ordered for tree in trees)
    job.facts["dependence"] = int(max(tree.dependence for tree in trees))
    job.facts["variable_order"] = [line for tree in trees for line in outline_order(tree, features)]


def _wakes_blas(tree: JoinTree) -> bool:
    """Return whether BLAS would start threads, which would compete with those that read."""
    return any(
        node.rows * max(len(node.values), _NARROWEST) ** 2 > _THREADED_PRODUCTS
        for node in tree.root.walk()
    )
