"""Choose the largest of a model's weights or importances, for the report's bar charts."""

from collections.abc import Mapping
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Flags
from joinfit.engine.record import Record, Weight, Weights
from joinfit.engine.scoring.predictor import INTERCEPT
from joinfit.sql.packing import NULL_TEXT

_MAX_BARS = 15
# A model with a set of weights for each class, component or group gets a few smaller charts.
_MAX_SETS, _MAX_BARS_PER_SET = 4, 8
_MAX_CLUSTERS = 20


class Bar(NamedTuple):
    """A weight as it is drawn. `size` is the bar's signed length, and decides its rank."""

    weight: Weight
    is_level: bool
    size: float


class Ranking(NamedTuple):
    """One bar chart, which shows the largest of `total` weights."""

    title: str
    note: str
    bars: list[Bar]
    total: int


def rankings(record: Record) -> list[Ranking]:
    """Return the charts of what a model learned, from whichever measure its record has."""
    parameters = record.parameters
    if importances := parameters.get("importances"):
        bars = [Bar(Weight(name, None, share), False, share) for name, share in importances.items()]
        note = "Each feature's share of the loss that the trees' splits removed."
        return [Ranking("Feature importances", note, _longest(bars, _MAX_BARS), len(bars))]
    if effects := parameters.get("effects"):
        terms = [Weight(*row) for row in effects[:_MAX_BARS]]
        bars = [Bar(term, term.category is not None, term.weight) for term in terms]
        note = "The root mean square that each standardised term adds to a prediction."
        return [Ranking("Largest effects", note, _longest(bars, _MAX_BARS), len(bars))]
    if "cluster_traits" in parameters:
        return _cluster_rankings(record)
    # The weights of naive Bayes are means, variances and frequencies, which do not rank.
    if not record.weights or record.model_type == "naive_bayes":
        return []
    return [ranking for ranking in _weight_rankings(record) if ranking.bars]


def _cluster_rankings(record: Record) -> list[Ranking]:
    """Describe each of the largest clusters by what sets its centre apart."""
    parameters = record.parameters
    categories = {feature["column"] for feature in parameters["features"]["categories"]}
    sizes = parameters["cluster_sizes"]
    note = "Figures are the cluster's means and shares. Bars show how far each is from the average."
    charts: list[Ranking] = []
    for i, traits in enumerate(parameters["cluster_traits"][:_MAX_CLUSTERS]):
        bars = [Bar(Weight(*trait), trait[0] in categories, gap) for *trait, gap in traits]
        bars = _longest(bars, len(bars))
        title = f"Cluster {i + 1}: {sizes[i] / sum(sizes):.0%} of the rows"
        charts.append(Ranking(title, "" if charts else note, bars, len(bars)))
    return [chart for chart in charts if chart.bars]


def _weight_rankings(record: Record) -> list[Ranking]:
    parameters, weights = record.parameters, Weights.of(record.weights)
    categories = {feature["column"] for feature in parameters["features"]["categories"]}
    scales = parameters.get("scales", {})
    note = "Bars show the effect of one standard deviation." if scales else ""
    weight_sets = parameters.get("weight_runs")
    if not weight_sets:
        ranker = _WeightRanker(weights, categories, scales)
        return [
            ranker.rank("Weights of numbers", note, _MAX_BARS, among=~ranker.is_level),
            ranker.rank("Weights of category levels", "", _MAX_BARS, among=ranker.is_level),
        ]
    charts, start = [], 0
    for name, count in weight_sets[:_MAX_SETS]:
        ranker = _WeightRanker(weights[start : start + count], categories, scales)
        charts.append(ranker.rank(f"Weights: {name}", note, _MAX_BARS_PER_SET))
        start += count
    return charts


class _WeightRanker:
    """Ranks weights as arrays. There may be millions, so only the largest become `Bar`s."""

    def __init__(self, weights: Weights, categories: set[str], scales: Mapping[str, float]) -> None:
        names, counts, levels = weights.names, weights.counts, weights.categories
        self._weights = weights
        self._is_intercept = np.array([name == INTERCEPT for name in names], bool).repeat(counts)
        of_category = np.array([name in categories for name in names], bool).repeat(counts)
        names_a_level = levels.packed[levels.starts[:-1]] != NULL_TEXT[0]
        self.is_level: Flags = of_category | names_a_level
        self._sizes = weights.values * np.repeat([scales.get(name, 1) for name in names], counts)

    def rank(self, title: str, note: str, count: int, among: Flags | bool = True) -> Ranking:
        """Return the `count` largest of the chosen weights. Of equal ones, the first are taken."""
        candidates = np.flatnonzero(~self._is_intercept & among)
        sizes = abs(self._sizes[candidates])
        cutoff = np.partition(sizes, -count)[-count] if len(candidates) > count else 0
        chosen = np.append(candidates[sizes > cutoff], candidates[sizes == cutoff][:count])
        bars = [
            Bar(self._weights[i], bool(self.is_level[i]), float(self._sizes[i]))
            for i in chosen.tolist()
        ]
        return Ranking(title, note, _longest(bars, count), len(candidates))


def _longest(bars: list[Bar], count: int) -> list[Bar]:
    return nlargest(count, (bar for bar in bars if bar.size), key=lambda bar: abs(bar.size))
