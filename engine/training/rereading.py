"""The two cases in which a fit to sums must run its query once more.

A classifier's metrics do not follow from sums, and nor do clustered standard errors. Both need
each row's own error. The query is run in a new snapshot, so its rows may have changed a little.

A *cluster* is a set of rows that are not independent, such as the orders of one labelled customer.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from joinfit.engine.job import Job
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.read import read_rows
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.data_options import feature_chooser
from joinfit.engine.training.folds import Folds
from joinfit.errors import LimitError
from joinfit.planner.emit.held_out import held_out_rows
from joinfit.planner.features.roles import Feature, Features
from joinfit.planner.holdout.split import LABEL_ROW, Dependence, Split
from joinfit.sql.catalog import Catalog
from joinfit.sql.describe import Column, describe

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.sums import MonomialSums

_WHY_READ_AGAIN = {
    Dependence.LABEL_ROW: "the query repeats the label's row, so the rows were read again to"
    " cluster the standard errors by it",
    Dependence.PARTITION: "the label comes from a window frame, so the rows were read again to"
    " cluster the standard errors by the window's partition",
}


def measure_in_database(
    job: Job, predictor: Predictor, sums: "MonomialSums", folds: Folds
) -> Measured:
    """Have PostgreSQL score the evaluated rows and return the metrics, unless they are too many."""
    from joinfit.engine.scoring.metrics.in_database import measure_in_database

    if sum(sums.counts.values()) > job.options["max_listed_rows"]:
        job.notice(
            "there are no metrics, as PostgreSQL would have to list over max_listed_rows rows of"
            " the join: raise that, or train with execution 'auto', which samples them"
        )
        return Measured({}, {})
    query = job.query
    if folds.held_out:
        columns = job.read(lambda snapshot: describe(snapshot, job.query))
        query = held_out_rows(list(sums.trees), columns)
    metrics = measure_in_database(
        replace(job, query=query), predictor, lambda _: sums.features, folds.evaluated_on
    )
    return Measured(metrics or {}, {})


def read_clusters(job: Job, dependence: Dependence, fitted: Features) -> JoinRows:
    """Read the `fitted` features of every row, with the row's cluster as the last coded column."""
    if dependence == Dependence.SERIES:
        raise LimitError("the label comes from a window frame, with no PARTITION BY to cluster by")

    def choose(columns: Sequence[Column], catalog: Catalog) -> tuple[Features, Split]:
        features, split = feature_chooser(job, "number", clusters=True)(columns, catalog)
        groups = (*features.groups, Feature(LABEL_ROW, "number", type_name="int8"))
        return replace(fitted, groups=groups, weight=features.weight), split

    rows = read_rows(job, choose, ignore_execution=True)
    job.notice(_WHY_READ_AGAIN[dependence])
    return rows
