"""The sums of products of features over a query's rows: what one-round models are fitted to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.evaluator.blocks import CONSTANT, Floats
from joinfit.engine.evaluator.evaluation import Evaluation
from joinfit.engine.evaluator.levels import MAX_LEVELS, Levels, too_many_levels
from joinfit.engine.evaluator.moments import MISSING, VALUES, Moments, gather
from joinfit.engine.evaluator.reading import Setting
from joinfit.engine.evaluator.totals import BYTES_PER_ENTRY, too_large
from joinfit.engine.job import Job
from joinfit.errors import DataError, QueryError
from joinfit.planner.explain import explain_tree
from joinfit.planner.factorise import Tree
from joinfit.planner.features import Features
from joinfit.planner.plan import Caution, Task, plan
from joinfit.planner.split import Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.connection import translated_errors
from joinfit.sql.describe import Column
from joinfit.sql.snapshot import Snapshot

T = TypeVar("T")

# Given the query's columns: which are features, and how its rows are split.
Choice = Callable[[Sequence[Column], Catalog], tuple[Features, Split]]

_MAY_LEAK = (
    "the label comes out of a join whose keys the query hides. If that join repeats a label's row,"
    " held-out metrics will be too good: select the row's key, and give it as split_by"
)
_SMALL = 20_000  # rows
_LOST_DIGITS = 5  # more than these, and the sums are taken again in a better way
_DATA_FAULTS = ("21", "22", "2F", "38", "39", "P0")  # SQLSTATE classes: an expression failed
_SQL_FAULTS = ("0A", "42", "54")


@dataclass(frozen=True)
class _Attempt:
    caution: Caution = Caution.NONE
    failure: str = ""
    products: bool = True
    shifts: dict[int, float] = field(default_factory=dict)


class _PlanFailed(Exception):
    """The planner's SQL failed, where the user's own might not."""

    def __init__(self, error: QueryError) -> None:
        self.error = error


def sums(job: Job, choose: Choice) -> tuple[Moments, str]:
    """The moments of the job's query, all from one snapshot, and the plan that gave them."""

    def work(snapshot: Snapshot, attempt: _Attempt) -> tuple[Moments, str]:
        with _planned(job, choose, snapshot, attempt) as (evaluations, setting):
            with job.stage("aggregate", sum(each.statements for each in evaluations)):
                for evaluation in evaluations:
                    evaluation.run(job.advance)
                moments = gather(evaluations, setting.features, setting.levels)
            return moments, _explained(evaluations, setting.features)

    attempt = _Attempt()
    for _ in range(3):
        (moments, explained), attempt = _with_fallbacks(job, work, attempt)
        means, lost = _drift(moments)
        if moments.lost_digits > _LOST_DIGITS and attempt.products:
            attempt = replace(attempt, products=False)
        elif lost > _LOST_DIGITS and not attempt.shifts:
            attempt = replace(attempt, products=False, shifts=dict(enumerate(means.tolist())))
        else:
            break
    return moments, explained


def explain(job: Job, choose: Choice) -> str:
    """The plan that `sums` would follow. This reads all but the root of each tree."""

    def work(snapshot: Snapshot, attempt: _Attempt) -> str:
        with _planned(job, choose, snapshot, attempt) as (evaluations, setting):
            return _explained(evaluations, setting.features)

    return _with_fallbacks(job, work, _Attempt())[0]


def _with_fallbacks(
    job: Job, work: Callable[[Snapshot, _Attempt], T], attempt: _Attempt
) -> tuple[T, _Attempt]:
    """An expression may fail on a row that the join drops, so a failure is met with more caution.

    The last resort is the query as it is written, whose error is then the user's own.
    """
    while True:
        try:
            return job.read(lambda snapshot: work(snapshot, attempt)), attempt  # noqa: B023
        except _PlanFailed as failed:
            error = failed.error
            if attempt.caution == Caution.VERBATIM:
                raise error from None
            in_data = str(error.sqlstate).startswith(_DATA_FAULTS)
            caution = Caution(attempt.caution + 1) if in_data else Caution.VERBATIM
            attempt = replace(attempt, caution=caution, failure=str(error).splitlines()[0])


@contextmanager
def _planned(
    job: Job, choose: Choice, snapshot: Snapshot, attempt: _Attempt
) -> Iterator[tuple[list[Evaluation], Setting]]:
    catalog = Catalog(snapshot)
    columns = catalog.describe(job.query)
    features, split = choose(columns, catalog)
    task = Task(
        job.query,
        columns,
        features,
        split,
        job.options["execution"],
        job.memory_limit,
        attempt.caution,
        attempt.failure,
        attempt.products,
    )
    levels = [Levels(f.column, f.kind == "boolean") for f in features.categories]
    setting = Setting(snapshot, features, levels, job.options["execution"], job.memory_limit)
    try:
        with translated_errors():
            with job.stage("plan"):
                trees = plan(task, catalog)
                for tree in trees:
                    _check_size(tree, features, job.memory_limit)
                    if tree.may_leak:
                        job.notice(_MAY_LEAK)
            with one_blas_thread(any(n.rows > _SMALL for t in trees for n in t.root.walk())):
                with job.stage("read dimensions"):
                    evaluations = [Evaluation(tree, setting, attempt.shifts) for tree in trees]
                yield evaluations, setting
    except QueryError as error:
        if not str(error.sqlstate).startswith(_DATA_FAULTS + _SQL_FAULTS):
            raise
        raise _PlanFailed(error) from None


def _check_size(tree: Tree, features: Features, memory_limit: int) -> None:
    """Refuse at once what the samples show to be past a limit. Running into one stops it too."""
    root = tree.root
    profile = tree.profiles[root]
    own = {f: profile.distinct_of(value.text) for f, value in root.categories.items()}
    for feature, count in own.items():
        if count > MAX_LEVELS:
            raise too_many_levels(features.categories[feature].column)
    # Two categories have no fewer pairs of levels than the larger has levels.
    entries = sum(own.values()) * (len(features.numbers) + 1)
    entries += sum(max(pair) for pair in combinations(own.values(), 2))
    if entries * BYTES_PER_ENTRY > memory_limit:
        largest = features.categories[max(own, key=own.__getitem__)].column
        raise too_large(entries, f' (column "{largest}" has about {max(own.values()):,.0f} levels)')


def _drift(moments: Moments) -> tuple[Floats, float]:
    """Each number's mean, and the digits that the worst loses by being far from its shift."""
    total = moments.numbers(moments.parts)
    firsts, squares = total[CONSTANT], total.diagonal()
    if not np.isfinite(squares).all():
        feature = moments.features.numbers[(int(np.argmin(np.isfinite(squares))) - 1) // 2]
        raise DataError(f'the values of column "{feature.column}" are too large to be squared')
    present = np.maximum(firsts[CONSTANT] - firsts[MISSING], 1)
    means, squares = firsts[VALUES] / present, squares[VALUES] / present
    ratios = squares / np.maximum(squares - means**2, 1e-17 * squares + 1e-150)
    return moments.shifts + means, float(np.log10(max(ratios.max(), 1)))


def _explained(evaluations: Sequence[Evaluation], features: Features) -> str:
    names = [feature.name for feature in features.categories]
    texts = [
        explain_tree(
            each.tree,
            features,
            each.passes,
            [(names[d.determinant], names[d.determined]) for d in each.dependencies],
        )
        for each in evaluations
    ]
    if len(texts) == 1:
        return texts[0]
    return "\n\n".join(f"Branch {i + 1} of UNION ALL\n\n{text}" for i, text in enumerate(texts))
