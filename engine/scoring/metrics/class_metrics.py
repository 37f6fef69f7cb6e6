"""The metrics of a classifier."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.scoring.metrics import ranking
from joinfit.engine.scoring.predictor import Predictor

LEAST_PROBABILITY = 2.0**-52  # or one sure mistake would make the log loss infinite
_SHORTEST_RUN = 1 << 19  # scores that are sorted at once, however little memory there is


def measure_classes(
    predictor: Predictor,
    blocks: JoinRows,
    chunks: Sequence[Chunk],
    score: Callable[[Chunk], Floats],
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Of two classes, those of the positive one. Of more, the mean over the classes.

    Labels that the model has never seen are one more class, which it always gets wrong.
    """
    assert predictor.classes is not None
    names = predictor.classes.names
    count, weighted = len(names), any(chunk.weights is not None for chunk in chunks)
    places = np.array([names.index(name) if name in names else count for name in blocks.classes])

    def truth(chunk: Chunk) -> Ints:
        return places.take(chunk.label.astype(np.intp))

    # For each class that is ranked: its own rows' scores, and then all the others'.
    sizes = np.array(blocks.map(lambda c: np.bincount(truth(c), minlength=count + 1), chunks))
    totals, rows = sizes.sum(axis=0), int(sizes.sum())
    ranked = [k for k in predictor.classes.judged if 0 < totals[k] < rows]
    before = dict(zip(chunks, sizes.cumsum(axis=0) - sizes, strict=True))

    def add(sums: list[Any], chunk: Chunk) -> None:
        scores, actual = score(chunk), truth(chunk)
        weights = chunk.weights_or_ones()
        sums[0] += np.bincount(actual * count + predictor.decide(scores), weights, len(sums[0]))
        chances = scores if predictor.link == "margin" else predictor.probabilities(scores)
        if predictor.link != "margin":
            own = chances[np.arange(len(actual)), actual.clip(max=count - 1)] * (actual < count)
            sums[1] -= (weights * np.log(own.clip(LEAST_PROBABILITY, 1))).sum()
        for k, kept in zip(ranked, entries, strict=True):
            values = predictor.evidence(scores) if count == 2 else chances[:, k]
            values = values + 1j * weights if weighted else values
            others = totals[k] + before[chunk].sum() - before[chunk][k]
            for start, side in ((before[chunk][k], actual == k), (others, actual != k)):
                kept[start : start + np.count_nonzero(side)] = values[side]
            store.release()

    run_size = max(blocks.store.capacity // 32, _SHORTEST_RUN)
    with closing(ArrayStore(blocks.store.room)) as store:
        entries = [store.zeros(rows, complex if weighted else float) for _ in ranked]
        runs: list[Any] = blocks.reduce(add, lambda: [np.zeros((count + 1) * count), 0.0], chunks)
        areas, curves = {}, {}
        for k, kept in zip(ranked, entries, strict=True):
            sides = [ranking.Side(s, run_size, store.release) for s in np.split(kept, [totals[k]])]
            areas[k] = ranking.areas(*sides)
            curves = ranking.curves(*sides) if count == 2 else {}
            store.release()

    confusion = np.sum([run[0] for run in runs], axis=0).reshape(count + 1, count)
    loss = sum(run[1] for run in runs)
    return of_tallies(predictor, confusion, loss, areas, weighted), curves


def of_tallies(
    predictor: Predictor,
    confusion: Floats,
    loss: float,
    areas: Mapping[int, Sequence[float]],
    weighted: bool,
) -> dict[str, Any]:
    """From the summed log loss, and the two areas of each class that has them."""
    assert predictor.classes is not None
    count, judged = len(predictor.classes), predictor.classes.judged
    frequencies = confusion.sum(axis=1) / confusion.sum()
    majority = np.zeros_like(confusion)
    majority[:, frequencies[:count].argmax()] = confusion.sum(axis=1)
    metrics, baseline = _of_confusion(confusion, judged), _of_confusion(majority, judged)
    if predictor.link != "margin":
        metrics["log_loss"] = float(loss / confusion.sum())
        baseline["log_loss"] = float(scipy.special.entr(frequencies).sum())
    means = np.mean([*areas.values()], 0).tolist() if areas else (None, None)
    metrics["roc_auc"], metrics["pr_auc"] = means
    baseline["roc_auc"] = 0.5 if areas else None
    baseline["pr_auc"] = float(frequencies[[*areas]].mean()) if areas else None
    shown = confusion[: count + bool(frequencies[count])]
    metrics["confusion"] = (shown if weighted else shown.astype(np.int64)).tolist()
    return metrics | {"baseline": baseline}


def _of_confusion(confusion: Floats, judged: list[int]) -> dict[str, Any]:
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    met = [k for k in judged if actual[k] or predicted[k]] or judged

    def mean_share(wholes: Floats) -> float:
        return float(np.mean([hits[k] / wholes[k] if wholes[k] else 0 for k in met]))

    return {
        "accuracy": float(hits.sum() / actual.sum()),
        "precision": mean_share(predicted),
        "recall": mean_share(actual),
        "f1": mean_share((actual[:-1] + predicted) / 2),
    }
