"""Measure a predictor inside PostgreSQL, so that only aggregates leave the server.

This is what execution = 'database' promises. The server scores each row with the SQL that `to_sql`
would write, and sums what the metrics need.
"""

from collections.abc import Callable, Sequence

import numpy as np

from joinfit.engine.job import Job
from joinfit.engine.scoring.metrics.classification import MIN_PROBABILITY, classification_metrics
from joinfit.engine.scoring.metrics.measuring import Metrics
from joinfit.engine.scoring.metrics.regression import label_variance, squared_error_metrics
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.links import classify
from joinfit.engine.scoring.sql.select import score_expressions
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.planner.features.roles import (
    GREATEST_WEIGHT,
    LEAST_WEIGHT,
    Features,
    bad_weight,
    not_finite,
    number_value,
)
from joinfit.planner.features.values import as_level, as_number
from joinfit.planner.parse.text import SqlText
from joinfit.sql.describe import Column, describe
from joinfit.sql.quoting import identifier, literal
from joinfit.sql.snapshot import Snapshot


def measure_in_database(
    job: Job,
    predictor: Predictor,
    choose_features: Callable[[Sequence[Column]], Features],
    on: str,
) -> Metrics | None:
    """Return the metrics on the job's query, which `on` describes, or None if it has no labels.

    `choose_features` takes the query's columns, and says which are the label and the weight.
    """

    def read(snapshot: Snapshot) -> Metrics | None:
        columns = describe(snapshot, job.query)
        features = choose_features(columns)
        snapshot.rows("SELECT set_config('jit', 'off', true)")
        select = _labelled_rows(job.query, columns, features, predictor)
        inputs = FeatureSql(predictor.features, predictor.packed_levels, columns)
        scores = score_expressions(predictor, inputs, select, jit=False)
        if predictor.classes is None:
            return _measure_regression(snapshot, features, select, scores[0])
        weighted = features.weight is not None
        return _measure_classification(snapshot, predictor, select, scores, weighted)

    metrics = job.read(read)
    return None if metrics is None else {"on": on} | metrics


def _labelled_rows(
    query: str, columns: Sequence[Column], features: Features, predictor: Predictor
) -> NestedSelect:
    """Select the rows that count, carrying the label (or its class's position) and the weight.

    A bad value is refused by casting our message to a number, as sql/features.py explains.
    """
    by_name = {column.name: (SqlText.of(identifier(column.name)), column) for column in columns}
    label = features.numbers[0]
    if predictor.classes is None:
        value = number_value(label, *by_name[label.column]).text.wrapped().sql + "::float8"
        refusal = f"WHEN abs({value}) >= 'Infinity' THEN {literal(str(not_finite(label)))}"
        truth = f"coalesce(CASE {refusal} END::float8, {value})"
    else:
        value, names = as_level(*by_name[label.column]).text.wrapped().sql, predictor.classes.names
        name = f"{value}::bool::text" if label.kind == "boolean" else f"{value}::text"
        classes = f"ARRAY[{', '.join(map(literal, names))}]::text[]"
        truth = f'coalesce(array_position({classes}, {name} COLLATE "C") - 1, {len(names)})'
    condition, weight = f"{value} IS NOT NULL", "1::float8"
    if features.weight is not None:
        given = as_number(*by_name[features.weight.column]).text.wrapped().sql + "::float8"
        condition += f" AND ({given} BETWEEN 0 AND {LEAST_WEIGHT}) IS NOT TRUE"
        is_bad = f"({given} BETWEEN 0 AND {GREATEST_WEIGHT}) IS NOT TRUE"
        message = literal(str(bad_weight(features.weight)))
        weight = f"coalesce(CASE WHEN {is_bad} THEN {message} END::float8, {given})"
    # OFFSET keeps the filter from running the query's expressions on rows that its join drops.
    rows = f"(SELECT * FROM (SELECT * FROM (\n{query}\n) q OFFSET 0) q WHERE {condition}) q"
    return NestedSelect(rows, [truth, weight])


def _measure_regression(
    snapshot: Snapshot, features: Features, select: NestedSelect, prediction: str
) -> Metrics | None:
    label, weight = select.carried
    rows = select.select({"y": label, "w": weight, "guess": prediction})
    # Summing about one of the labels gives a constant label a variance of exactly 0.
    [(count, error, mae, variance, baseline_mae, mean)] = snapshot.rows(
        f"""WITH scored AS MATERIALIZED ({rows}),
        centre AS (SELECT some_y + sum(w * (y - some_y)) / sum(w) AS mean
                   FROM scored, (SELECT y AS some_y FROM scored LIMIT 1) one GROUP BY some_y)
        SELECT count(*), sum(w * (y - guess) ^ 2) / sum(w), sum(w * abs(y - guess)) / sum(w),
               sum(w * (y - mean) ^ 2) / sum(w), sum(w * abs(y - mean)) / sum(w), min(mean)
        FROM scored, centre"""
    )
    if not count:
        return None
    metrics = squared_error_metrics(error, label_variance(features, mean, variance))
    baseline = metrics.pop("baseline") | {"mae": baseline_mae}
    return {"rows": count} | metrics | {"mae": mae, "baseline": baseline}


def _measure_classification(
    snapshot: Snapshot,
    predictor: Predictor,
    select: NestedSelect,
    scores: list[str],
    weighted: bool,
) -> Metrics | None:
    classes = predictor.classes
    assert classes is not None
    count = len(classes)
    results = classify(predictor, select, scores, list(map(str, range(count))))
    label, weight = select.carried
    ranked_by = [results.evidence] if results.evidence else results.probabilities
    rows = select.select(
        {
            "y": label,
            "w": weight,
            "guess": results.prediction,
            "own": f"(ARRAY[{', '.join(results.probabilities)}, 0])[{label} + 1]",  # p(true class)
            "ranks": f"ARRAY[{', '.join(ranked_by)}]",
        }
    )
    # The result has a row for each cell of the confusion matrix, with its weight and its log loss.
    # Then it has a row for each judged class k, with no guess, and with the areas that
    # `ranking.areas` defines. For those, the rows of one score are one step of each curve.
    sums = snapshot.rows(
        f"""WITH scored AS MATERIALIZED ({rows}),
        steps AS (
            SELECT k, rank, sum(w * (y = k)::int) AS hits, sum(w * (y <> k)::int) AS misses
            FROM scored, unnest(ranks, ARRAY{classes.judged}) ranked (rank, k) GROUP BY k, rank),
        curves AS (
            SELECT *, sum(hits) OVER down AS found, sum(hits + misses) OVER down AS taken
            FROM steps WINDOW down AS (PARTITION BY k ORDER BY rank DESC))
        SELECT y, guess, count(*), sum(w), -sum(w * ln(greatest(own, {MIN_PROBABILITY})))
        FROM scored GROUP BY y, guess
        UNION ALL
        SELECT k, NULL, 0, sum(misses * (found - hits / 2)) / sum(hits) / sum(misses),
               sum(hits * found / taken) / sum(hits)
        FROM curves GROUP BY k HAVING sum(hits) > 0 AND sum(misses) > 0"""
    )
    confusion, row_count, log_loss, areas = np.zeros((count + 1, count)), 0, 0.0, {}
    for actual, predicted, size, *values in sums:
        if predicted is None:
            areas[actual] = values
        else:
            confusion[actual, predicted], cell_loss = values
            row_count += size
            log_loss += cell_loss
    if not row_count:
        return None
    metrics = classification_metrics(predictor, confusion, log_loss, areas, weighted)
    return {"rows": row_count} | metrics
