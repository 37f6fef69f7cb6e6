"""Metrics for which only aggregates leave the server, as execution = 'database' promises."""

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

Choice = Callable[[Sequence[Column]], Features]


def of_scores(job: Job, predictor: Predictor, choose: Choice, on: str) -> Metrics | None:
    """Any model's metrics, from PostgreSQL scoring each row. None for no rows."""

    def read(snapshot: Snapshot) -> Metrics | None:
        columns = describe(snapshot, job.query)
        features = choose(columns)
        snapshot.rows("SELECT set_config('jit', 'off', true)")
        layers = _labelled(job.query, columns, features, predictor)
        scores = score_expressions(
            predictor,
            FeatureSql(predictor.features, predictor.packed_levels, columns),
            layers,
            jit=False,
        )
        if predictor.classes is None:
            return _of_numbers(snapshot, features, layers, scores[0])
        return _of_classes(snapshot, predictor, layers, scores, features.weight is not None)

    metrics = job.read(read)
    return metrics and {"on": on} | metrics


def _labelled(
    query: str, columns: Sequence[Column], features: Features, predictor: Predictor
) -> NestedSelect:
    """The rows that count. Their ids are the label, or its class's place, and the weight."""
    found = {column.name: (SqlText.of(identifier(column.name)), column) for column in columns}
    label, weight = features.numbers[0], "1::float8"
    if predictor.classes is None:
        value = number_value(label, *found[label.column]).text.wrapped().sql + "::float8"
        fault = f"WHEN abs({value}) >= 'Infinity' THEN {literal(str(not_finite(label)))}"
        truth = f"coalesce(CASE {fault} END::float8, {value})"
    else:
        value, names = as_level(*found[label.column]).text.wrapped().sql, predictor.classes.names
        named = f"{value}::bool::text" if label.kind == "boolean" else f"{value}::text"
        listed = f"ARRAY[{', '.join(map(literal, names))}]::text[]"
        truth = f'coalesce(array_position({listed}, {named} COLLATE "C") - 1, {len(names)})'
    counted = f"{value} IS NOT NULL"
    if features.weight is not None:
        given = as_number(*found[features.weight.column]).text.wrapped().sql + "::float8"
        counted += f" AND ({given} BETWEEN 0 AND {LEAST_WEIGHT}) IS NOT TRUE"
        fault = f"WHEN ({given} BETWEEN 0 AND {GREATEST_WEIGHT}) IS NOT TRUE"
        message = literal(str(bad_weight(features.weight)))
        weight = f"coalesce(CASE {fault} THEN {message} END::float8, {given})"
    # OFFSET keeps the filter from running the query's expressions on rows that its join drops.
    rows = f"(SELECT * FROM (SELECT * FROM (\n{query}\n) q OFFSET 0) q WHERE {counted}) q"
    return NestedSelect(rows, [truth, weight])


def _of_numbers(
    snapshot: Snapshot, features: Features, layers: NestedSelect, guess: str
) -> Metrics | None:
    label, weight = layers.carried
    rows = layers.select({"y": label, "w": weight, "guess": guess})
    # About one of its values, a constant label has a variance of exactly 0.
    [(count, error, absolute, variance, usual, mean)] = snapshot.rows(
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
    baseline = metrics.pop("baseline") | {"mae": usual}
    return {"rows": count} | metrics | {"mae": absolute, "baseline": baseline}


def _of_classes(
    snapshot: Snapshot,
    predictor: Predictor,
    layers: NestedSelect,
    scores: list[str],
    weighted: bool,
) -> Metrics | None:
    classes = predictor.classes
    assert classes is not None
    count = len(classes)
    decided, chances, evidence = classify(predictor, layers, scores, list(map(str, range(count))))
    label, weight = layers.carried
    own = f"(ARRAY[{', '.join(chances)}, 0])[{label} + 1]"
    ranks = f"ARRAY[{', '.join([evidence] if evidence else chances)}]"
    rows = layers.select({"y": label, "w": weight, "guess": decided, "own": own, "ranks": ranks})
    # Rows of one score are a step of each curve.
    found = snapshot.rows(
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
    confusion, total, loss, areas = np.zeros((count + 1, count)), 0, 0.0, {}
    for actual, guess, size, first, second in found:
        if guess is None:
            areas[actual] = first, second
        else:
            confusion[actual, guess], total, loss = first, total + size, loss + second
    if not total:
        return None
    return {"rows": total} | classification_metrics(predictor, confusion, loss, areas, weighted)
