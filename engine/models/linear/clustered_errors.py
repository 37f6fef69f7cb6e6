"""Cluster-robust standard errors, for a query whose rows are not independent.

A customer's label may stand beside each of twenty orders. Those rows are one observation and not
twenty, so classical errors would be far too small. With x a row's features, w its weight and e its
residual, the score of cluster g is s_g = Σ w e x over its rows, and the weights' covariance is

    c · B (Σ_g s_g s_gᵀ) Bᵀ,    c = G / (G − 1) · (N − 1) / (N − K),

where B maps a score to the change in the weights, G counts clusters, N rows and K free weights.
This is what Stata and statsmodels compute. The sums that the model was fitted to do not hold the
scores, so the rows are read once more.

A label from a window's moving frame is clustered by the window's partition in the same way.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.sparse import coo_array, csr_array

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join._kernels import scatter_rows
from joinfit.engine.join.monomials.keyed_sums import DistinctRows
from joinfit.engine.join.rows.feature_table import Chunk, Codes
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.linear.fitting import Regression
from joinfit.engine.models.linear.groups import group_name
from joinfit.engine.models.linear.standard_errors import StandardErrors
from joinfit.engine.scoring.predictor import Level
from joinfit.engine.texts import Texts
from joinfit.engine.training.context import FitContext
from joinfit.errors import DataError, LimitError

_BATCH_ROWS = 1 << 15
_BYTES_PER_SCORE = 32  # itself, and its copies on the way to a sparse matrix
# The rows are read in a later snapshot. A few new or deleted ones hardly move the errors.
_MOST_CHANGE = 0.02


def clustered_errors(
    rows: JoinRows,
    excluded_folds: Collection[int],
    regressions: Sequence[Regression],
    group_names: Sequence[Level],
    context: FitContext,
) -> list[StandardErrors | None]:
    """Return each regression's clustered errors. The last column of codes is a row's cluster.

    The first regression is of all the rows, and any others are of the groups in `group_names`.
    The `excluded_folds` are those that the regressions were not fitted to.
    """
    if rows.sampled:
        raise LimitError("the join is over max_listed_rows, so its rows cannot be listed")
    regression_by_name = {name: regression for regression, name in enumerate(group_names)}

    def only_regression(codes: Codes) -> Ints:
        return np.zeros(len(codes), np.int64)

    def regression_of_group(codes: Codes) -> Ints:
        first = len(rows.features.categories)
        groups, group_of_row = np.unique(codes[:, first:-1], axis=0, return_inverse=True)
        found = []
        for group in groups.tolist():
            levels = [rows.levels[column][code] for column, code in enumerate(group, first)]
            found.append(regression_by_name.get(group_name(levels), -1))
        return np.array(found, np.int64).take(group_of_row)

    errors = _errors(context, rows, excluded_folds, regressions[:1], only_regression)
    if group_names:
        errors += _errors(context, rows, excluded_folds, regressions[1:], regression_of_group)
    return errors


def _errors(
    context: FitContext,
    join_rows: JoinRows,
    excluded_folds: Collection[int],
    regressions: Sequence[Regression],
    regression_of: Callable[[Codes], Ints],
) -> list[StandardErrors | None]:
    """Return the errors of each fitted regression.

    `regression_of` takes some rows' codes, of shape (rows, coded columns), and returns the
    regression that each row belongs to, or -1.
    """
    chunks = [chunk for chunk in join_rows.chunks if chunk.fold not in excluded_folds]
    expected = sum(regression.errors.rows for regression in regressions if regression.errors)
    # A cluster that spans several groups is a separate cluster of each group's regression.
    pairs = [_regression_and_cluster(_codes(join_rows, chunk), regression_of) for chunk in chunks]
    tested = [i for i, regression in enumerate(regressions) if regression.errors]
    if not tested:
        return [None] * len(regressions)
    rows_now = sum(np.count_nonzero(np.isin(pair[0], tested)) for pair in pairs)
    if abs(rows_now - expected) > _MOST_CHANGE * expected:
        raise DataError("the query no longer returns the rows that the model was fitted to")
    clusters = DistinctRows(list(np.hstack(pairs)))
    if len(clusters) * len(join_rows.features.numbers) * _BYTES_PER_SCORE > context.memory.limit:
        raise LimitError(f"the sums of {len(clusters):,} clusters are over memory_limit")

    scores = _Scores(join_rows, regressions, len(clusters))
    for chunk, pair in zip(chunks, pairs, strict=True):
        cluster = clusters.find(list(pair))
        fitted = np.flatnonzero(pair[0] >= 0).astype(np.int32)
        for start in range(0, len(fitted), _BATCH_ROWS):
            rows = fitted[start : start + _BATCH_ROWS]
            scores.add(chunk, rows, pair[0][rows], cluster[rows])
            context.check_cancelled()
        join_rows.store.release()
    starts = np.searchsorted(clusters.rows[:, 0], np.arange(len(regressions) + 1))
    return [scores.errors(i, slice(starts[i], starts[i + 1])) for i in range(len(regressions))]


def _codes(join_rows: JoinRows, chunk: Chunk) -> Codes:
    """Return the chunk's levels as an array of shape (rows, coded columns)."""
    codes = np.empty((chunk.rows.size, len(join_rows.features.coded)), np.int32)
    for relation, rows in chunk.rows.reach():
        codes[:, relation.categories] = relation.codes if rows is None else relation.codes[rows]
    return codes


def _regression_and_cluster(codes: Codes, regression_of: Callable[[Codes], Ints]) -> Ints:
    return np.stack([regression_of(codes), codes[:, -1].astype(np.int64)])


class _Scores:
    """Each cluster's score. Its columns are 1, the centred numbers, and then every level."""

    def __init__(
        self, join_rows: JoinRows, regressions: Sequence[Regression], clusters: int
    ) -> None:
        self._join_rows, self._regressions = join_rows, regressions
        levels = [Texts.of(names) for names in join_rows.levels[: len(regressions[0].levels)]]
        self._offsets = np.cumsum([0, *map(len, levels)])
        self._means = np.array([regression.formula.means for regression in regressions])
        # The constant takes the label's column, so it is weighted by the prediction at the means.
        self._slopes = np.array([regression.formula.slopes for regression in regressions])
        self._slopes[:, 0] = [
            regression.formula.at(regression.formula.means) for regression in regressions
        ]
        self._level_columns = [self._columns_of(regression, levels) for regression in regressions]
        regression_numbers = np.repeat(
            np.arange(len(regressions)), list(map(len, self._level_columns))
        )
        weights = np.concatenate(
            [[], *chain.from_iterable(regression.level_weights for regression in regressions)]
        )
        self._level_weights = csr_array(
            (weights, (regression_numbers, np.concatenate(self._level_columns))),
            shape=(len(regressions), self._offsets[-1] + 1),
        )
        self._numbers = np.zeros((clusters, self._means.shape[1]))
        self._levels = csr_array((clusters, self._offsets[-1] + 1))
        self._rows, self._weight = np.zeros(len(regressions)), np.zeros(len(regressions))

    def _columns_of(self, regression: Regression, levels: Sequence[Texts]) -> Ints:
        """Find the regression's levels. One that no row has any more gets a spare, empty column."""
        columns = [np.empty(0, np.int64)]
        for known, trained, offset in zip(levels, regression.levels, self._offsets, strict=False):
            positions = known.places(Texts.of(trained).packed, len(trained))
            columns.append(np.where(positions < 0, self._offsets[-1], positions + offset))
        return np.concatenate(columns)

    def add(self, chunk: Chunk, rows: Codes, regression: Ints, cluster: Ints) -> None:
        """Add some rows of a chunk, given each one's regression and cluster."""
        numbers = np.zeros((len(rows), self._means.shape[1]))
        codes = np.empty((len(rows), len(self._join_rows.features.coded)), np.int32)
        chunk.rows.gather(rows, numbers, codes)
        numbers = np.nan_to_num(numbers - self._means[regression], copy=False)  # a NULL is the mean
        numbers[:, 0] = 1
        columns = codes[:, : len(self._offsets) - 1] + self._offsets[:-1]

        residuals = chunk.label[rows] - np.einsum("ij,ij->i", numbers, self._slopes[regression])
        for column in columns.T:
            residuals -= self._level_weights[regression, column]
        weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
        residuals *= weights

        scatter_rows(self._numbers, cluster, residuals, numbers, None)
        count = columns.shape[1]
        entries = residuals.repeat(count), (cluster.repeat(count), columns.ravel())
        self._levels = self._levels + coo_array(entries, shape=self._levels.shape).tocsr()
        self._rows += np.bincount(regression, minlength=len(self._regressions))
        self._weight += np.bincount(regression, weights, len(self._regressions))

    def errors(self, regression: int, clusters: slice) -> StandardErrors | None:
        """Return the errors of one regression, whose clusters are these."""
        classical, n_clusters = self._regressions[regression].errors, clusters.stop - clusters.start
        if classical is None or n_clusters == self._rows[regression]:
            return classical  # no row of this regression is repeated
        if n_clusters < 2 or classical.degrees_of_freedom <= 0:
            return replace(classical, values=np.zeros_like(classical.values))
        levels = self._levels[clusters][:, self._level_columns[regression]]
        numbers = self._numbers[clusters]
        cross = levels.T @ numbers
        meat = np.block([[numbers.T @ numbers, cross.T], [cross, (levels.T @ levels).toarray()]])
        # The fit's sums are of the same weights, but on a scale of their own.
        bread: Floats = classical.bread() * (classical.total_weight / self._weight[regression])
        variances = np.einsum("ij,ij->i", bread @ meat, bread).clip(0)
        correction = (
            n_clusters / (n_clusters - 1) * (classical.rows - 1) / classical.degrees_of_freedom
        )
        standard = np.sqrt(correction * variances)
        standard[self._untestable(regression, levels)] = 0
        return replace(classical, values=standard, degrees_of_freedom=n_clusters - 1)

    def _untestable(self, regression: int, scores: csr_array) -> list[int]:
        """List the weights that a category leaves with no error, if each level is in one cluster.

        A level's residuals sum to 0, so its only score is 0, and the formula would give it and the
        intercept far too small an error. `scores` has the shape (clusters, levels).
        """
        clusters_of_level = np.bincount(scores.indices, minlength=scores.shape[1])
        columns, start, weight_indices = self._numbers.shape[1], 0, []
        for names in self._regressions[regression].levels:
            stop = start + len(names)
            if len(names) > 1 and clusters_of_level[start:stop].max() <= 1:
                weight_indices += [0, *range(columns + start, columns + stop)]
            start = stop
        return weight_indices
