"""The largest of a record's weights or importances."""

from collections.abc import Mapping
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from joinfit.engine.record import Record, Weight, Weights
from joinfit.engine.scoring.predictor import INTERCEPT
from joinfit.sql.packing import NULL_TEXT

_BARS, _BARS_OF_A_RUN, _RUNS = 15, 8, 4


class Bar(NamedTuple):
    weight: Weight
    is_level: bool
    size: float


class Ranking(NamedTuple):
    title: str
    note: str
    bars: list[Bar]
    total: int  # of which the bars are the largest


def rankings(record: Record) -> list[Ranking]:
    parameters = record.parameters
    if importances := parameters.get("importances"):
        bars = [Bar(Weight(name, None, share), False, share) for name, share in importances.items()]
        return [_largest("Importances", "Each feature's share of the gain.", bars, _BARS)]
    if effects := parameters.get("effects"):
        bars = [Bar(Weight(*row), row[1] is not None, row[2]) for row in effects[:_BARS]]
        note = "The root mean square that each standardised term adds to a prediction."
        return [_largest("Largest effects", note, bars, _BARS)]
    if not record.weights or record.model_type == "naive_bayes":  # its rows are not effects
        return []
    categories = {feature["column"] for feature in parameters["features"]["categories"]}
    scales = parameters.get("scales", {})
    scaled = "Bars show the effect of one standard deviation." if scales else ""
    runs, weights = parameters.get("weight_runs"), Weights.of(record.weights)
    if not runs:
        every = _Bars(weights, categories, scales)
        found = [
            every.largest("Weights of numbers", scaled, _BARS, levels=False),
            every.largest("Weights of levels", "", _BARS, levels=True),
        ]
    else:
        found, start = [], 0
        for name, count in runs[:_RUNS]:
            own = _Bars(weights[start : start + count], categories, scales)
            found.append(own.largest(f"Weights: {name}", scaled, _BARS_OF_A_RUN))
            start += count
    return [ranking for ranking in found if ranking.bars]


class _Bars:
    """Of all weights but the intercept. There may be millions, so only the largest are made."""

    def __init__(self, rows: Weights, categories: set[str], scales: Mapping[str, float]) -> None:
        self._rows = rows
        self._drawn = np.array([name != INTERCEPT for name in rows.names], bool).repeat(rows.counts)
        self._is_level = np.array([name in categories for name in rows.names], bool).repeat(
            rows.counts
        )
        self._is_level |= rows.categories.packed[rows.categories.starts[:-1]] != NULL_TEXT[0]
        self._sizes = rows.values * np.repeat([scales.get(n, 1) for n in rows.names], rows.counts)

    def largest(self, title: str, note: str, count: int, levels: bool | None = None) -> Ranking:
        """Of the levels' bars, of the numbers', or of all."""
        own = np.flatnonzero(self._drawn & (levels is None or self._is_level == levels))
        sizes = abs(self._sizes[own])
        least = np.partition(sizes, -count)[-count] if len(own) > count else 0
        places = np.append(own[sizes > least], own[sizes == least][:count]).tolist()
        bars = [Bar(self._rows[i], bool(self._is_level[i]), float(self._sizes[i])) for i in places]
        return _largest(title, note, bars, count)._replace(total=len(own))


def _largest(title: str, note: str, bars: list[Bar], count: int) -> Ranking:
    largest = nlargest(count, (bar for bar in bars if bar.size), key=lambda bar: abs(bar.size))
    return Ranking(title, note, largest, len(bars))
