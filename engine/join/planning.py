"""Planning a job's query in one snapshot, and more cautiously if the plan's SQL fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.job import Job
from joinfit.engine.join.levels import MAX_LEVELS, Levels, Room, too_many_levels
from joinfit.engine.join.reading import ScanContext
from joinfit.errors import LimitError, QueryError
from joinfit.planner.bind.definitions import described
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

# Given the query's columns: which are features, and how its rows are split.
FeatureChooser = Callable[[Sequence[Column], Catalog], tuple[Features, Split]]

_SMALL = 1_000_000  # products
_DATA_FAULTS = ("21", "22", "2F", "38", "39", "P0")  # SQLSTATE classes: an expression failed
_OUT_OF_RANGE = "22003"
_SQL_FAULTS = ("0A", "42", "54")


@dataclass(frozen=True)
class PlanAttempt:
    execution: str
    products: bool = False  # a feature that spans relations may be a sum of products
    grouping: bool = False  # a node that is too large to hold may be grouped in PostgreSQL
    sums: bool = True  # the numbers are to be summed, and not only read
    fallback: FallbackLevel = FallbackLevel.NONE
    failure: str = ""


class _PlanFailed(Exception):
    """The planner's SQL failed, where the user's own might not."""

    def __init__(self, error: QueryError) -> None:
        self.error = error


def planned(
    job: Job,
    choose: FeatureChooser,
    work: Callable[[list[JoinTree], ScanContext], T],
    attempt: PlanAttempt,
) -> tuple[T, PlanAttempt]:
    """The result of `work` on the query's trees, and the attempt that gave it.

    An expression may fail on a row that the join drops, so a failure is met with more fallback.
    The last resort is the query as it is written, whose error is then the user's own.
    """
    while True:
        try:
            return job.read(lambda s: _attempt(job, choose, work, attempt, s)), attempt  # noqa: B023
        except RecursionError:
            raise LimitError(
                "the query is nested too deeply to be planned: store an inner fold of it in a table"
            ) from None
        except _PlanFailed as failed:
            error = failed.error
            if error.sqlstate == _OUT_OF_RANGE and attempt.execution == "auto":
                # It may be one of our products, and then the client can name the column.
                attempt = replace(attempt, execution="client")
                continue
            if attempt.fallback == FallbackLevel.VERBATIM:
                raise error from None
            in_data = str(error.sqlstate).startswith(_DATA_FAULTS)
            fallback = FallbackLevel(attempt.fallback + 1) if in_data else FallbackLevel.VERBATIM
            attempt = replace(attempt, fallback=fallback, failure=str(error).splitlines()[0])


def shared_centres(trees: Sequence[JoinTree]) -> dict[int, float]:
    """A typical value for each slot, from the first branch whose sample has one."""
    profiles = (profile for tree in reversed(trees) for profile in tree.profiles.values())
    return {slot: centre for profile in profiles for slot, centre in profile.centres.items()}


def root_levels(tree: JoinTree) -> dict[int, float]:
    """How many levels the samples expect of each of the root's categories."""
    profile = tree.profiles[tree.root]
    return {f: profile.distinct_count(value.text) for f, value in tree.root.categories.items()}


def _split_notices(tree: JoinTree) -> Iterator[str]:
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


def _wakes_blas(tree: JoinTree) -> bool:
    return any(node.rows * max(len(node.values), 7) ** 2 > _SMALL for node in tree.root.walk())


def _attempt(
    job: Job,
    choose: FeatureChooser,
    work: Callable[[list[JoinTree], ScanContext], T],
    attempt: PlanAttempt,
    snapshot: Snapshot,
) -> T:
    job.memory.start()
    catalog = Catalog(snapshot)
    columns, names = described(job.query, catalog)
    features, split = choose(columns, catalog)
    task = PlanRequest(
        job.query, columns, names, features, split, job.memory_limit, **asdict(attempt)
    )
    room = Room(job.memory_limit)
    levels = [Levels(f.column, f.kind == "boolean", room) for f in features.coded]
    setting = ScanContext(snapshot, features, levels, attempt.execution, job.memory_limit)
    try:
        with translated_errors(), shapes_named(job.query, snapshot):
            with job.stage("plan"):
                trees = plan(task, catalog)
            for tree in trees:
                for feature, count in root_levels(tree).items():
                    if count > 2 * MAX_LEVELS:  # an estimate: near the limit, reading decides
                        raise too_many_levels(features.coded[feature].column)
                for text in _split_notices(tree):
                    job.notice(text)
                if tree.gathered and attempt.execution != "client":
                    job.notice(f"the shards' rows come to the coordinator, as {tree.gathered}")
            if embeddings := fingerprints(job.query, catalog):
                job.facts["embeddings"] = embeddings
            job.facts["ordered_split"] = any(tree.ordered for tree in trees)
            job.facts["dependence"] = int(max(tree.dependence for tree in trees))
            job.facts["variable_order"] = [v for t in trees for v in outline_order(t, features)]
            with one_blas_thread(attempt.sums and any(map(_wakes_blas, trees))):
                return work(trees, setting)
    except QueryError as error:
        if not str(error.sqlstate).startswith(_DATA_FAULTS + _SQL_FAULTS):
            raise
        raise _PlanFailed(error) from None
