"""The metrics of a classifier, from its confusion matrix, its log loss and its ranking of rows.

The two *areas* are ROC AUC and average precision. With two classes, precision, recall, F1 and the
areas are those of the positive class. With more, they are means over the classes. The baseline
predicts the commonest class for every row.

Labels that the model never saw count as one more class, which it always gets wrong. So with k
classes a confusion matrix has shape (k + 1, k): true classes by predicted ones.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `special` when it is first used

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Chunk
from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.scoring.metrics import ranking
from joinfit.engine.scoring.predictor import Predictor

MIN_PROBABILITY = 2.0**-52  # or one confident mistake would make the log loss infinite
_MIN_RUN_SIZE = 1 << 19  # scores that are sorted at once, however little memory there is


@dataclass
class _Tally:
    """What one thread has summed."""

    confusion: Floats  # flattened
    log_loss: float = 0.0


def measure_classification(
    predictor: Predictor,
    rows: JoinRows,
    chunks: Sequence[Chunk],
    score: Callable[[Chunk], Floats],
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metrics on these chunks and, for two classes, their ROC and precision curves."""
    assert predictor.classes is not None
    names = predictor.classes.names
    count = len(names)
    weighted = any(chunk.weights is not None for chunk in chunks)
    positions = np.array([names.index(name) if name in names else count for name in rows.classes])

    def true_classes(chunk: Chunk) -> Ints:
        return positions.take(chunk.label.astype(np.intp))

    # Each ranked class has an array of scores: first its own rows', and then all the others'.
    # Counting the classes beforehand tells each chunk where to write, so threads need no lock.
    sizes = np.array(
        rows.map(lambda chunk: np.bincount(true_classes(chunk), minlength=count + 1), chunks)
    )
    class_sizes, row_count = sizes.sum(axis=0), int(sizes.sum())
    ranked = [k for k in predictor.classes.judged if 0 < class_sizes[k] < row_count]
    rows_before = dict(zip(chunks, sizes.cumsum(axis=0) - sizes, strict=True))

    def add_chunk(tally: _Tally, chunk: Chunk) -> None:
        scores, actual, weights = score(chunk), true_classes(chunk), chunk.weights_or_ones()
        pairs = actual * count + predictor.decide(scores)
        tally.confusion += np.bincount(pairs, weights, len(tally.confusion))
        by_class = scores
        if predictor.has_probabilities:
            by_class = predictor.probabilities(scores)
            tally.log_loss += _log_loss(by_class, actual, weights)
        before = rows_before[chunk]
        for k, stored in stored_scores.items():
            values = predictor.evidence(scores) if count == 2 else by_class[:, k]
            if weighted:
                values = values + 1j * weights  # as `ranking` sorts them
            others_start = class_sizes[k] + before.sum() - before[k]
            for start, chosen in ((before[k], actual == k), (others_start, actual != k)):
                stored[start : start + np.count_nonzero(chosen)] = values[chosen]
            store.release()

    run_size = max(rows.store.capacity // 32, _MIN_RUN_SIZE)
    areas, curves = {}, {}
    with closing(ArrayStore(rows.store.room)) as store:
        stored_scores = {k: store.zeros(row_count, complex if weighted else float) for k in ranked}
        tallies = rows.reduce(add_chunk, lambda: _Tally(np.zeros((count + 1) * count)), chunks)
        for k, stored in stored_scores.items():
            positives = ranking.SortedScores(stored[: class_sizes[k]], run_size, store.release)
            negatives = ranking.SortedScores(stored[class_sizes[k] :], run_size, store.release)
            areas[k] = ranking.areas(positives, negatives)
            if count == 2:
                curves = ranking.curves(positives, negatives)
            store.release()

    confusion = np.sum([tally.confusion for tally in tallies], axis=0).reshape(count + 1, count)
    log_loss = sum(tally.log_loss for tally in tallies)
    return classification_metrics(predictor, confusion, log_loss, areas, weighted), curves


def classification_metrics(
    predictor: Predictor,
    confusion: Floats,
    summed_log_loss: float,
    areas: Mapping[int, Sequence[float]],
    weighted: bool,
) -> dict[str, Any]:
    """Return the metrics and their baselines, from sums over the rows.

    `areas` has the ROC AUC and the average precision of each class that has rows for and against.
    """
    assert predictor.classes is not None
    count, judged = len(predictor.classes), predictor.classes.judged
    frequencies = confusion.sum(axis=1) / confusion.sum()
    majority = np.zeros_like(confusion)
    majority[:, frequencies[:count].argmax()] = confusion.sum(axis=1)
    metrics, baseline = _confusion_metrics(confusion, judged), _confusion_metrics(majority, judged)
    if predictor.has_probabilities:
        metrics["log_loss"] = float(summed_log_loss / confusion.sum())
        baseline["log_loss"] = float(scipy.special.entr(frequencies).sum())
    if areas:
        metrics["roc_auc"], metrics["pr_auc"] = np.mean(list(areas.values()), axis=0).tolist()
        baseline["roc_auc"], baseline["pr_auc"] = 0.5, float(frequencies[list(areas)].mean())
    else:
        metrics["roc_auc"] = metrics["pr_auc"] = baseline["roc_auc"] = baseline["pr_auc"] = None
    has_unseen_labels = frequencies[count] > 0
    shown = confusion if has_unseen_labels else confusion[:count]
    metrics["confusion"] = (shown if weighted else shown.astype(np.int64)).tolist()
    return metrics | {"baseline": baseline}


def _log_loss(probabilities: Floats, actual: Ints, weights: Floats) -> float:
    """Return the weighted sum of −log p(true class). An unseen label has p = 0."""
    count = probabilities.shape[1]
    p_true = probabilities[np.arange(len(actual)), actual.clip(max=count - 1)]
    p_true[actual == count] = 0
    return float(-(weights * np.log(p_true.clip(MIN_PROBABILITY, 1))).sum())


def _confusion_metrics(confusion: Floats, judged: list[int]) -> dict[str, Any]:
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    occurring = [k for k in judged if actual[k] or predicted[k]] or judged

    def mean_hit_rate(totals: Floats) -> float:
        return float(np.mean([hits[k] / totals[k] if totals[k] else 0 for k in occurring]))

    return {
        "accuracy": float(hits.sum() / actual.sum()),
        "precision": mean_hit_rate(predicted),
        "recall": mean_hit_rate(actual),
        "f1": mean_hit_rate((actual[:-1] + predicted) / 2),
    }
