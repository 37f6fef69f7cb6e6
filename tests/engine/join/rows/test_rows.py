"""The normalised form holds just the rows of the materialised join: cached, streamed or sampled."""

import tempfile
from collections import Counter
from random import Random

import numpy as np
import psycopg
import pytest
from scipy.stats import chisquare

from joinfit.engine.job import Job
from joinfit.engine.join.rows import enumeration, read
from joinfit.engine.join.rows.store import ArrayStore
from joinfit.engine.trainer import TrainingRequest
from joinfit.engine.training.data_options import feature_chooser
from joinfit.errors import DataError, LimitError, OptionError, QueryError
from joinfit.planner.holdout.split import HELD_OUT
from tests.engine.join.reference import Join, assert_same_sums, dense, moments_of
from tests.engine.join.test_differential import (
    CASES,
    SEED,
    drawn_case,
    load_schema,
    random_split,
    random_thresholds,
)

ORDERS = """
CREATE TABLE orders (customer text, dish text, y float8, w float8);
CREATE TABLE dish (dish text, item text);
CREATE TABLE items (item text, price float8);
INSERT INTO orders VALUES ('Elise', 'burger', 1, 2), ('Elise', 'burger', 1, 2),
  ('Steve', 'hotdog', 2, 0.5), ('Joe', 'hotdog', NULL, NULL), ('Ann', 'soup', 3, 1),
  ('Bo', 'burger', 4, 0);
INSERT INTO dish VALUES ('burger', 'patty'), ('burger', 'onion'), ('burger', 'bun'),
  ('hotdog', 'bun'), ('hotdog', 'sausage'), ('pie', 'apple');
INSERT INTO items VALUES ('patty', 6), ('onion', 2), ('onion', 3), ('onion', 3), ('bun', 2),
  ('apple', 'NaN');
"""
MEALS = "FROM orders LEFT JOIN dish USING (dish) LEFT JOIN items USING (item)"


def join_rows_of(session, query, target="number", max_listed_rows=10**9, **options):
    training = TrainingRequest.check(query, {"model_type": "linear_reg", "label": "y"} | options)
    options = training.options | {"max_listed_rows": max_listed_rows}
    job = Job(session, training.query, options, load_record=None)
    return read.read_rows(
        job, feature_chooser(job, target, cut_into_folds=options["l2_reg"] is None)
    )


def rows_of(join_rows, folds=None):
    """As a count of tuples: the label, the numbers, the levels."""
    found = Counter()
    for chunk in join_rows.chunks_in(join_rows.counts if folds is None else folds):
        numbers, levels = {0: chunk.label}, {}
        for relation, rows in chunk.rows.reach():
            own = relation if rows is None else relation.take(rows)
            assert not numbers.keys() & own.number_columns
            numbers |= zip(own.number_columns, own.numbers.T, strict=True)
            for category, codes in zip(own.categories, own.codes.T, strict=True):
                levels[category] = np.array(join_rows.levels[category], object)[codes]
        found += counted([numbers[s] for s in sorted(numbers)], [levels[c] for c in sorted(levels)])
    return found


def counted(numbers, levels):
    return Counter(
        zip(*(np.nan_to_num(n, nan=np.inf).tolist() for n in numbers), *levels, strict=True)
    )


def expected_rows(join):
    return counted(join.numbers.values(), join.categories.values())


@pytest.mark.parametrize("number", range(max(CASES // 24, 1)))
def test_rows_equal_those_of_the_materialised_join(pg, session, monkeypatch, number):
    schema = load_schema(pg, f"blocks {SEED} {number}")
    for query in range(8):
        rng = Random(f"{SEED} {number} {query}")
        case = drawn_case(pg, schema, rng)
        options = {"categorical": case.categorical}
        try:
            join = Join.of(pg, case.query, **options)
        except psycopg.DataError:
            with pytest.raises(QueryError, match="zero"):
                join_rows_of(session, case.query, **options)
            continue
        options |= random_split(rng, join)
        room = rng.choice([0, 500, 10**9])
        monkeypatch.setattr(read, "ArrayStore", lambda _, room=room: ArrayStore(room))
        monkeypatch.setattr(enumeration, "CHUNK_ROWS", rng.choice([7, 10**5]))
        with random_thresholds(rng), join_rows_of(session, case.query, **options) as join_rows:
            assert "SQL failed" not in join_rows.plan
            assert rows_of(join_rows) == expected_rows(join), case.query
            assert join_rows.unlabelled == join.unlabelled
            assert [set(own) for own in join_rows.levels] == list(
                map(set, join.categories.values())
            )
            assert join_rows.counts == {
                p: rows_of(join_rows, [p]).total() for p in join_rows.counts
            }
            if "eval_from" in options:
                later = join.where(join.numbers[options["split_column"]] >= options["eval_from"])
                assert rows_of(join_rows, [HELD_OUT]) == expected_rows(later)


def test_a_join_past_the_limit_is_sampled_uniformly_and_stays_exact_as_factors(pg, session):
    pg.execute(ORDERS)
    query = f"SELECT y, price, customer, item {MEALS}, generate_series(1, 2000) repeats"
    expected = expected_rows(Join.of(pg, query))
    with join_rows_of(
        session, query, max_listed_rows=30_000, l2_reg=1, eval_fraction=0
    ) as join_rows:
        found = rows_of(join_rows)
        assert join_rows.sampled
        assert found.keys() == expected.keys()
        assert join_rows.counts == {0: expected.total()}
        assert sum(c.weights.sum() for c in join_rows.chunks) == pytest.approx(expected.total())
        scale = found.total() / expected.total()
        assert (
            chisquare([found[k] for k in expected], [n * scale for n in expected.values()])[1]
            > 0.01
        )
        [root] = join_rows.factorised
        marginals = root.marginals(lambda factor: np.ones(factor.rows.size))
        [labels] = (m @ f.label for f, m in marginals.items() if f.label is not None)
        assert labels == sum(row[0] * n for row, n in expected.items())


def test_a_class_label_is_numbered_among_those_of_the_join(pg, session):
    pg.execute(ORDERS)
    query = f"SELECT item AS y, customer {MEALS}"
    with join_rows_of(session, query, "class", l2_reg=1, eval_fraction=0) as join_rows:
        assert join_rows.classes == ["bun", "onion", "patty", "sausage"]
        assert join_rows.unlabelled == 1
        found = {(join_rows.classes[int(y)], c): n for (y, c), n in rows_of(join_rows).items()}
        assert found == Counter(row for row in pg.execute(query) if row[0])


@pytest.mark.parametrize("weight", ["w", "coalesce(price, 1)", "w * coalesce(price, 1)"])
@pytest.mark.parametrize("execution", ["database", "client"])
def test_a_sample_weight_is_as_many_copies_of_the_row(pg, session, weight, execution):
    pg.execute(ORDERS)
    select = "SELECT y, price, y * price AS spent, customer, item"
    options = {"l2_reg": 1, "eval_fraction": 0, "execution": execution}
    query = f"{select}, {weight} AS weight {MEALS}"
    moments, plan = moments_of(session, query, sample_weight="weight", **options)
    copies = Join.of(pg, f"{select} {MEALS}, generate_series(1, (2 * {weight})::int)")
    kept = Join.of(pg, f"{select} {MEALS} WHERE {weight} IS DISTINCT FROM 0")
    assert "SQL failed" not in plan
    assert (moments.counts, moments.unlabelled) == ({0: len(kept.label)}, kept.unlabelled)
    assert_same_sums(dense(moments), copies.sigma(moments) * len(kept.label) / len(copies.label))
    with join_rows_of(
        session, query, sample_weight="weight", l2_reg=1, eval_fraction=0
    ) as join_rows:
        assert sum(c.weights @ c.label for c in join_rows.chunks) == pytest.approx(
            copies.label.sum() / 2
        )


@pytest.mark.parametrize("execution", ["database", "client"])
def test_weights_that_add_up_to_one_for_each_key(pg, session, execution):
    pg.execute(
        "CREATE TABLE a AS SELECT i % 3 AS k, sin(i) AS y FROM generate_series(1, 3000) i;"
        "CREATE TABLE b AS SELECT i % 3 AS k, i AS x, 0.5 AS w FROM generate_series(1, 6) i;"
        "ANALYZE"
    )
    options = {"l2_reg": 1, "eval_fraction": 0, "execution": execution, "sample_weight": "w"}
    moments, _ = moments_of(session, "SELECT y, x, w FROM a JOIN b USING (k)", **options)
    join = Join.of(pg, "SELECT y, x FROM a JOIN b USING (k)")
    assert_same_sums(dense(moments), join.sigma(moments))


@pytest.mark.parametrize("bad", ["NULL", "-1", "'NaN'", "'Infinity'"])
def test_a_weight_that_cannot_serve_is_refused_by_name(pg, session, bad):
    pg.execute(ORDERS + f"UPDATE orders SET w = {bad} WHERE customer = 'Steve'")
    query = f"SELECT y, price, w {MEALS}"
    with pytest.raises(DataError, match='weight "w"'):
        join_rows_of(session, query, sample_weight="w")
    for execution in ("database", "client"):
        with pytest.raises(DataError, match='weight "w"'):
            moments_of(session, query, sample_weight="w", execution=execution)


def test_nan_is_refused_only_if_the_join_holds_it(pg, session):
    pg.execute(ORDERS + "INSERT INTO orders VALUES ('Cy', 'pie', 1, 1)")
    with pytest.raises(DataError, match='"price" holds NaN'):
        join_rows_of(session, f"SELECT y, price {MEALS}")
    with pytest.raises(OptionError, match="many times"):
        join_rows_of(session, f"SELECT y, price {MEALS}", execution="database")


def test_rows_with_no_folder_to_go_to_are_refused_with_advice(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(LimitError, match=r"cannot be kept in .*missing.*set TMPDIR"):
        ArrayStore(0).keep(np.ones(3))


def test_a_weight_that_fails_only_on_dangling_rows(pg, session):
    pg.execute(ORDERS + "UPDATE items SET price = 0 WHERE item = 'apple'")
    query = "SELECT y, 1 / price AS w FROM orders JOIN dish USING (dish) JOIN items USING (item)"
    moments, _ = moments_of(session, query, sample_weight="w", l2_reg=1, eval_fraction=0)
    assert moments.counts == {0: len(Join.of(pg, query).label)}
