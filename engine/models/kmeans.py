"""k-means over a join, by Lloyd's algorithm from a k-means++ start.

A row x holds the standardised numbers and an indicator for each level. Its squared distance from a
centre c, with a weight m_j for each column, is

    Σ_j m_j (x_j − c_j)² = Σ_j m_j x_j² − 2 s_c(x),    s_c(x) = Σ_j m_j c_j x_j − ½ Σ_j m_j c_j².

The first term is the same for every centre, so the nearest centre is the one whose score s_c is
highest. The scores are linear in x. The design matrix therefore computes each relation's share of
them once for each key, and the fitted model is scored like any linear classifier.

Centres have shape (n_columns, k). Their first row, which is the constant's, is not used. The
*inertia* is the sum of the rows' squared distances from their nearest centres.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.matrix import DesignMatrix, DesignTable
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.record import Weight, Weights
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.polynomial.form import linear
from joinfit.engine.scoring.inputs.rows import flat
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.estimator import DataRequest, Description, Estimator, Fits, option
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.thresholds import MAX_CLASSES
from joinfit.errors import DataError

_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 10_000, 100  # on which the starts are tried
# Lloyd's algorithm stops when a pass lowers the inertia by less than this share for each of its
# rows, up to a limit. So small tables converge, and large ones skip passes that change little.
_TOLERANCE_PER_ROW, _LOOSEST_TOLERANCE = 1e-11, 1e-4
_TRAITS = 6  # features that describe each cluster in the report


class Clustering(NamedTuple):
    """Some centres, and the rows that are nearest to each."""

    centres: Floats
    sums: Floats  # of each cluster's rows, shaped like the centres; the first row is their weight
    score: float  # the sum of every row's highest score


@dataclass(frozen=True)
class _Space:
    """The rows to cluster: those of the design matrix, or else a flat `sample` of them."""

    matrix: DesignMatrix
    sample: Chunk | None = None

    @property
    def metric(self) -> Floats:
        """The weights m, of shape (n_columns,). Without `standardize` they undo the scaling."""
        columns = self.matrix.columns
        metric = np.ones(columns.size)
        if not columns.standardize:
            metric[: columns.n_numbers] = columns.variances
        metric[0] = 0
        return metric

    def score_weights(self, centres: Floats) -> Floats:
        """Return the weights W for which X W holds the scores."""
        weights = self.metric[:, None] * centres
        weights[0] = -np.einsum("jk,jk->k", weights, centres) / 2
        return weights

    def assign(self, centres: Floats) -> Clustering:
        """Give every row to its nearest centre, in one pass."""
        matrix, weights = self.matrix, self.score_weights(centres)
        table = DesignTable(weights) if self.sample else matrix.lookup_table(weights)

        def memberships(tile: Chunk) -> tuple[float, Floats]:
            scores, row_weights = matrix.scores(tile.rows, table), tile.weights_or_ones()
            nearest = scores.argmax(axis=1) + np.arange(0, scores.size, scores.shape[1])
            score = np.einsum("i,i", scores.take(nearest), row_weights)
            scores.fill(0)
            scores.ravel()[nearest] = row_weights
            return score, scores

        if self.sample is None:
            score, sums = matrix.transposed_product(memberships, centres.shape[1])
        else:
            matrix.check_cancelled()
            (score, members), sums = memberships(self.sample), DesignTable(np.zeros_like(centres))
            matrix.add_transposed(self.sample.rows, members, sums)
        return Clustering(centres, sums.values, float(score))

    def distances(self, rows: Chunk, table: DesignTable) -> Floats:
        """Return the squared distances of some rows from the point that `table_for` was given."""
        categories = len(self.matrix.join_rows.levels)  # each has one indicator that is 1
        return (self.matrix.scores(rows.rows, table)[:, 0] + categories).clip(0)

    def table_for(self, point: Floats) -> DesignTable:
        """Prepare for `distances` from a point of shape (n_columns, 1)."""
        weights, squares = (
            -2 * self.score_weights(point),
            self.metric[: self.matrix.columns.n_numbers],
        )
        if self.sample:
            return DesignTable(weights, squares)
        return self.matrix.lookup_table(weights, squares)

    def totals(self) -> tuple[Floats, float]:
        """Return the sum of all the rows, of shape (n_columns, 1), and that of Σ_j m_j x_j²."""
        _, table = self.matrix.transposed_product(
            lambda tile: (0, tile.weights_or_ones()[:, None]), width=1, squares=True
        )
        return table.values, float(self.metric @ table.sums_of_squares())


@dataclass(frozen=True)
class Clusters:
    """A fitted model. The clusters are numbered from the largest down."""

    space: _Space
    clustering: Clustering
    inertia: float

    @property
    def predictor(self) -> Predictor:
        """A linear classifier whose highest score is that of the nearest centre."""
        columns, rows = self.space.matrix.columns, self.space.matrix.join_rows
        weights = self.space.score_weights(self.clustering.centres)
        form = linear(columns.means, columns.centres, *columns.unscale(weights))
        classes = Classes.numbered(weights.shape[1])
        return Predictor(rows.features, rows.levels, form, "margin", classes)


@dataclass(frozen=True, kw_only=True)
class KMeans(Estimator[JoinRows, Clusters]):
    """k-means of the numbers and of the categories' indicator columns."""

    HAS_LABEL = False
    READS_ROWS = True
    UNUSED_OPTIONS = ("l2_reg", "fit_intercept")

    clusters: int = option("int", 8, at_least=1, at_most=MAX_CLASSES)
    starts: int = option("int", 10, at_least=1, at_most=1000)
    max_iterations: int = option("int", 300, at_least=1)

    def data_request(self, execution: str) -> DataRequest:
        return DataRequest("rows", label="none")

    def fit(self, data: JoinRows, folds: Folds, context: FitContext) -> Clusters:
        matrix = DesignMatrix(
            data,
            folds.training,
            width=self.clusters,
            fit_intercept=True,
            standardize=self.standardize,
            check_cancelled=context.check_cancelled,
        )
        space, random = _Space(matrix), np.random.default_rng(context.seed)
        sums, squares = space.totals()
        size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * self.clusters)
        needed = 8 * 2 * min(size, matrix.n_rows) * (self.clusters + matrix.columns.n_numbers)
        context.memory.require(needed, "trying the starts", "use fewer clusters")
        sample = _Space(matrix, _draw_sample(space, sums, squares, size, random))
        starts = (_choose_start(sample, self.clusters, random) for _ in range(self.starts))
        # The sample's weights stand for all the rows, so `squares` serves for it too.
        tried = (self._improve(sample, start, squares, _LOOSEST_TOLERANCE) for start in starts)
        best = max(tried, key=lambda clustering: clustering.score)
        return self._finish(space, best.centres, squares)

    def evaluate(self, fit: Clusters, data: JoinRows, folds: Folds) -> Measured:
        space, trained = _Space(fit.space.matrix.on_folds(folds.evaluated)), fit.clustering
        sums, squares = space.totals()
        found = space.assign(trained.centres) if folds.held_out else trained
        mean = trained.sums.sum(axis=1, keepdims=True) / trained.sums[0].sum()
        inertia = max(squares - 2 * found.score, 0.0)
        one_cluster = squares - 2 * float(np.vdot(space.score_weights(mean), sums))
        metrics = {
            "on": folds.evaluated_on,
            "rows": round(data.rows(folds.evaluated)),
            "inertia": inertia,
            "variance_explained": 1 - inertia / one_cluster if one_cluster > 0 else None,
            "cluster_shares": (found.sums[0] / sums[0]).tolist(),
            "baseline": {"inertia": one_cluster, "variance_explained": 0.0},
        }
        return Measured(metrics, {})

    def refit(self, first: Clusters, data: JoinRows, folds: Folds, context: FitContext) -> Clusters:
        old = first.space.matrix.columns
        space = _Space(first.space.matrix.standardised_on(folds.final))
        new, centres = space.matrix.columns, first.clustering.centres.copy()
        numbers = centres[: old.n_numbers] * np.sqrt(old.variances)[:, None]
        numbers += (old.means - new.means)[:, None]
        centres[: old.n_numbers] = numbers * new.inverse_scales[:, None]
        return self._finish(space, centres, space.totals()[1])

    def describe(
        self, fits: Fits[Clusters], data: JoinRows, folds: Folds, context: FitContext
    ) -> Description:
        fit = fits.final
        sizes, centres = fit.clustering.sums[0], _centres_as_weights(fit)
        return Description(
            Weights.of(*centres),
            parameters={
                "weight_runs": [[str(i), len(run)] for i, run in enumerate(centres, 1)],
                "inertia": fit.inertia,
                "cluster_sizes": sizes.tolist(),
                "cluster_traits": list(_traits(fit, centres)),
            },
        )

    def _improve(
        self, space: _Space, centres: Floats, squares: float, tolerance: float
    ) -> Clustering:
        """Run Lloyd's algorithm. A centre that loses all its rows stays where it is.

        `squares` is the sum of Σ_j m_j x_j² over the rows, so the inertia is squares − 2 score.
        """
        current = space.assign(centres)
        for _ in range(self.max_iterations):
            sizes = current.sums[0]
            means = np.divide(current.sums, sizes, out=current.centres.copy(), where=sizes > 0)
            previous, current = current, space.assign(means)
            if 2 * (current.score - previous.score) <= tolerance * abs(squares - 2 * current.score):
                break
        return current

    def _finish(self, space: _Space, centres: Floats, squares: float) -> Clusters:
        """Converge on all the rows, and number the clusters from the largest down."""
        tolerance = min(_TOLERANCE_PER_ROW * space.matrix.n_rows, _LOOSEST_TOLERANCE)
        centres, sums, score = self._improve(space, centres, squares, tolerance)
        order = np.argsort(-sums[0], kind="stable")
        clustering = Clustering(centres.take(order, axis=1), sums.take(order, axis=1), score)
        return Clusters(space, clustering, max(squares - 2 * score, 0.0))


def _draw_sample(
    space: _Space, sums: Floats, squares: float, size: int, random: np.random.Generator
) -> Chunk:
    """Draw about `size` rows, weighted to stand for them all, and write them out flat.

    Half of the chance goes by a row's squared distance from the mean, so that a small cluster that
    lies far away is not missed. This is the lightweight coreset of Bachem, Lucic and Krause.
    """
    matrix, total = space.matrix, sums[0, 0]
    features, from_mean = matrix.join_rows.features, space.table_for(sums / total)
    scatter = squares - 2 * float(np.vdot(space.score_weights(sums / total), sums))
    pieces = []
    for tile in matrix.tiles:
        matrix.check_cancelled()
        weights, chances = tile.weights_or_ones(), np.ones(tile.rows.size)
        if matrix.n_rows > size:
            farness = space.distances(tile, from_mean) / scatter if scatter > 0 else 0
            chances = np.minimum(size / 2 * weights * (1 / total + farness), 1)
        rows = np.flatnonzero(random.random(len(chances)) < chances).astype(np.int32)
        numbers = np.empty((len(rows), len(features.numbers)))
        codes = np.empty((len(rows), len(features.categories)), np.int32)
        tile.rows.gather(rows, numbers, codes)
        pieces.append((numbers[:, 1:], codes, weights[rows] / chances[rows]))
        matrix.join_rows.store.release()
    numbers, codes, weights = map(np.concatenate, zip(*pieces, strict=True))
    return Chunk(flat(numbers.T, codes.T), 0, np.zeros(len(weights)), weights)


def _choose_start(space: _Space, clusters: int, random: np.random.Generator) -> Floats:
    """Choose centres among the sample's rows by greedy k-means++.

    Each is the best of a few rows, drawn in proportion to their squared distance from the centres
    so far.
    """
    assert space.sample is not None
    sample, weights = space.sample, space.sample.weights_or_ones()

    def candidate(row: int) -> tuple[Floats, Floats]:
        point, chosen = np.zeros((space.matrix.columns.size, 1)), np.zeros((len(weights), 1))
        chosen[row] = 1
        space.matrix.add_transposed(sample.rows, chosen, DesignTable(point))
        return point, np.minimum(nearest, space.distances(sample, space.table_for(point)))

    centres: list[Floats] = []
    nearest, chances = np.full(len(weights), np.inf), weights
    while len(centres) < clusters:
        space.matrix.check_cancelled()
        if not chances.any():
            raise DataError(
                f"{clusters} clusters need as many different rows, and the training rows have only"
                f" {len(centres)}: lower the option clusters"
            )
        tries = 2 + int(log(clusters)) if centres else 1
        rows = random.choice(len(weights), tries, p=chances / chances.sum())
        point, nearest = min(map(candidate, rows), key=lambda pair: (weights * pair[1]).sum())
        centres.append(point)
        # Rounding leaves a trace of a distance between equal rows.
        chances = np.where(nearest > 1e-12 * space.metric.max(), weights * nearest, 0)
    return np.hstack(centres)


def _centres_as_weights(fit: Clusters) -> list[Weights]:
    """List each centre in the columns' own units. A level's value is its share of the rows."""
    columns, rows = fit.space.matrix.columns, fit.space.matrix.join_rows
    numbers, *shares = np.split(fit.clustering.centres, columns.offsets[:-1])
    numbers = columns.means[:, None] + np.sqrt(columns.variances)[:, None] * numbers
    names = [feature.name for feature in rows.features.numbers]
    categories = list(zip(rows.features.categories, rows.levels, shares, strict=True))
    return [
        Weights.of(
            (Weight(names[j], None, float(numbers[j, i])) for j in range(1, len(names))),
            *(Weights.of_feature(f.column, levels, share[:, i]) for f, levels, share in categories),
        )
        for i in range(numbers.shape[1])
    ]


def _traits(fit: Clusters, centres: list[Weights]) -> Iterator[list[list[Any]]]:
    """Yield, for each cluster, the values in which its centre is furthest from the mean row."""
    sums = fit.clustering.sums
    gaps = fit.clustering.centres - sums.sum(axis=1, keepdims=True) / sums[0].sum()
    gaps = (gaps * np.sqrt(fit.space.metric)[:, None])[1:]
    for centre, gap in zip(centres, gaps.T, strict=True):
        furthest = np.argsort(-abs(gap), kind="stable")[:_TRAITS].tolist()
        yield [[*centre[j], float(gap[j])] for j in furthest]
