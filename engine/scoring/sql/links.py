"""Turn scores into predictions and probabilities in SQL, as `Predictor` does in NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

from joinfit.engine.scoring.predictor import EXP_LIMIT, Predictor
from joinfit.engine.scoring.sql.expressions import constant, total
from joinfit.engine.scoring.sql.subqueries import NestedSelect


class ClassSql(NamedTuple):
    """The SQL expressions of a classifier's results."""

    prediction: str
    probabilities: list[str]  # by class; meaningless if the predictor has no probabilities
    evidence: str | None  # `Predictor.evidence`, if there are two classes


def classify(
    predictor: Predictor, select: NestedSelect, scores: list[str], values: Sequence[str]
) -> ClassSql:
    """Nest the scores in `select`, and return the results over it. Class k is `values[k]`."""
    assert predictor.classes is not None
    scores = select.nest_scores(scores)
    if len(predictor.classes) == 2:
        return _classify_by_threshold(predictor, scores, values)
    best = f"greatest({', '.join(scores)})"
    arms = (f"WHEN {score} THEN {value}" for score, value in zip(scores, values, strict=True))
    prediction = f"CASE {best} {' '.join(arms)} END"
    if predictor.link != "softmax":
        return ClassSql(prediction, scores, None)
    select.nest({"class": prediction, "best": best} | {s: s for s in scores})
    select.nest({"class": "class"} | {s: bounded_exp(f"{s} - best") for s in scores})
    select.nest({"class": "class", "total": total(scores)} | {s: s for s in scores})
    return ClassSql("class", [f"{score} / total" for score in scores], None)


def bounded_exp(power: str) -> str:
    """Return SQL for exp(power) that can neither overflow nor underflow."""
    return f"exp(least(greatest({power}, -{EXP_LIMIT}), {EXP_LIMIT}))"


def _classify_by_threshold(
    predictor: Predictor, scores: list[str], values: Sequence[str]
) -> ClassSql:
    assert predictor.classes is not None
    positive, negative = predictor.classes.positive, 1 - predictor.classes.positive
    if len(scores) == 1:
        evidence = scores[0]
    elif predictor.link == "probability":
        evidence = scores[positive]
    else:
        evidence = f"({scores[positive]} - {scores[negative]})"

    probabilities = ["", ""]
    if predictor.link == "probability":
        probabilities[positive] = evidence
        probabilities[negative] = f"1 - {evidence}" if len(scores) == 1 else scores[negative]
    else:
        probabilities[positive] = f"1 / (1 + {bounded_exp('-' + evidence)})"
        probabilities[negative] = f"1 / (1 + {bounded_exp(evidence)})"
    is_positive = f"{evidence} > {constant(predictor.cutoff)}"
    prediction = f"CASE WHEN {is_positive} THEN {values[positive]} ELSE {values[negative]} END"
    return ClassSql(prediction, probabilities, evidence)
