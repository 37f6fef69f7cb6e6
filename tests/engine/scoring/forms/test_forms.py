"""Random predictors of each form: NumPy, SQL and a row-by-row reference must all agree."""

from dataclasses import replace
from itertools import combinations, product
from math import prod

import numpy as np
import pytest
from numpy.testing import assert_allclose

from joinfit.engine.scoring import storage
from joinfit.engine.scoring.classes import Classes
from joinfit.engine.scoring.forms.forest import paging, scorer_rows, sql_bitmap, sql_scorer
from joinfit.engine.scoring.forms.forest.form import Forest
from joinfit.engine.scoring.forms.polynomial.form import (
    Polynomial,
    Terms,
    factorisation_machine,
    linear,
)
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql import lookup_tables, select
from joinfit.errors import RegistryError
from joinfit.planner.features.roles import Feature, Features
from tests.engine.scoring.rows import assert_routes_agree, stored

FEATURES = Features(
    (
        Feature("y", "number"),
        Feature("a", "number"),
        Feature("b", "number"),
        Feature("t", "number"),
    ),
    (Feature("g", "text"), Feature("h", "number"), Feature("k", "boolean")),
)
LEVELS = [[*(f"g{i}" for i in range(10)), None], [str(i) for i in range(-2, 9)], ["true", None]]
CENTRES = np.array([0, 2, 0, 4e9])
JOIN = """SELECT id, count AS a, price::float8 AS b, 4e9::float8 + shop % 7 AS t,
    'g' || nullif(shop % 13, 12) AS g, slot AS h, nullif(open, shop > 20) AS k, noise AS y
FROM sale JOIN shop USING (shop) WHERE id <= 80"""
QUERY = f"{JOIN} ORDER BY id"


@pytest.fixture(params=["whole", "in parts", "looped"])
def sizes(request, monkeypatch):
    """Small models take the ways that large ones do."""
    if request.param == "looped":
        monkeypatch.setattr(sql_bitmap, "_MAX_DEPTH", 0)
    if request.param != "whole":
        monkeypatch.setattr(select, "_MAX_UNROLLED_WITH_JIT", 0)
        monkeypatch.setattr(sql_scorer, "_MAX_BITS_PER_MEMBER", 2)
        monkeypatch.setattr(lookup_tables, "_MAX_INLINE_KEYS", 4)
        monkeypatch.setattr(paging, "_SUBTREE_PAGE_BYTES", 150)
        monkeypatch.setattr(paging, "_TOP_PAGE_BYTES", 200)
        monkeypatch.setattr(scorer_rows, "_PAGES_PER_INSERT", 7)


def plain_rows(pg):
    """Each row's numbers by slot, and its levels' places."""
    for _, a, b, t, *levels, _ in pg.execute(QUERY.encode()):
        names = [None if level is None else str(level).lower() for level in levels]
        places = [own.index(n) if n in own else -1 for n, own in zip(names, LEVELS, strict=True)]
        yield [None, a, b, t], places


def random_polynomial(random, outputs):
    terms = []
    for categories in [(), (), (0,), (1,), (2, 0), (0, 1, 2)]:
        every = np.array(list(product(*(range(len(LEVELS[c])) for c in categories))), np.int32)
        cells = random.permutation(every)[: len(every) * 2 // 3 + 1]
        monomials = {
            tuple(random.choice([1, 2, 3, ~1], random.integers(4)).tolist()) for _ in range(5)
        }
        first = int(random.integers(outputs))
        weights = random.normal(size=(len(cells), len(monomials), outputs - first))
        centres = CENTRES + random.integers(3)
        terms.append(Terms(categories, cells, tuple(monomials), weights, centres, first))
    return Polynomial(CENTRES + 0.5, tuple(terms), outputs)


def polynomial_of_row(form, numbers, places):
    sums = np.zeros(form.outputs)
    for terms in form.terms:
        for cell, weights in zip(terms.cells.tolist(), terms.weights, strict=True):
            if cell == [places[c] for c in terms.categories]:
                x = {~s: value is None for s, value in enumerate(numbers)}
                for s, value in enumerate(numbers):
                    x[s] = (form.fills[s] if value is None else value) - terms.centres[s]
                products = [prod(x[f] for f in monomial) for monomial in terms.monomials]
                sums[terms.first : terms.first + terms.width] += products @ weights
    return sums


def random_forest(random, outputs, width, trees=6, depth=5):
    """Thresholds are values that rows have, and leaves are quarters, so ties abound."""
    thresholds = {1: [1, 4, 5, np.inf], 2: [0, 0.1, 0.3, 0.7], 3: [4e9, 4e9 + 3]}
    nodes, members = [], []

    def grow(left):
        node, feature = len(nodes), int(random.choice([1, 2, 3, ~0, ~1, ~2]))
        feature *= left > 0 and random.random() < 0.85
        nodes.append([feature, random.choice(thresholds.get(feature, [0])), -1, -1])
        count = len(LEVELS[~feature]) if feature < 0 else 0
        members.append(np.flatnonzero(random.random(count) < 0.5))
        if feature:
            nodes[node][2:] = grow(left - 1), grow(left - 1)
        return node

    roots = np.array([grow(depth) for _ in range(trees)], np.int32)
    feature, threshold, left, right = np.array(nodes).T
    return Forest(
        random.integers(2, size=outputs) / 4,
        roots,
        random.integers(outputs - width + 1, size=trees, dtype=np.int32),
        feature.astype(np.int32),
        threshold.copy(),
        left.astype(np.int32),
        right.astype(np.int32),
        random.random(len(nodes)) < 0.5,
        np.cumsum([0, *map(len, members)]),
        np.concatenate(members).astype(np.int32),
        random.integers(-1, 2, (len(nodes), width)) / 4,
    )


def forest_of_row(form, numbers, places):
    sums = form.base.copy()
    for node, first in zip(form.roots, form.first, strict=True):
        while feature := form.feature[node]:
            left = form.default_left[node]
            if feature < 0:
                left ^= places[~feature] in form.members[form.starts[node] : form.starts[node + 1]]
            elif numbers[feature] is not None:
                left = numbers[feature] <= form.threshold[node]
            node = form.left[node] if left else form.right[node]
        sums[first : first + form.values.shape[1]] += form.values[node]
    return sums


@pytest.fixture
def checked(dsn, db, pg):
    def check(form, of_row, link="identity", classes=None):
        stored(dsn, "random", Predictor(FEATURES, LEVELS, form, link, classes))
        model = db.model("random")
        wanted = np.array([of_row(form, *row) for row in plain_rows(pg)])
        assert_allclose(model.scores(QUERY), wanted, 1e-11, 1e-11)
        assert_routes_agree(pg, model, QUERY)
        return model, wanted

    return check


LINKS = [
    (1, "identity", None),
    (1, "logistic", Classes(("0", "1"), 0, 0.3)),
    (1, "margin", Classes(("0", "1"))),
    (1, "probability", Classes(("0", "1"), 0)),
    (2, "softmax", Classes(("0", "1"))),
    (2, "probability", Classes(("0", "1"), 0, 0.25)),
    (3, "softmax", Classes(("-1", "5", "7"))),
    (3, "margin", Classes(("-1", "5", "7"))),
]


@pytest.mark.parametrize(("outputs", "link", "classes"), [LINKS[0], LINKS[1], LINKS[6]])
def test_polynomials(checked, sizes, outputs, link, classes):
    form = random_polynomial(np.random.default_rng(len(link)), outputs)
    checked(form, polynomial_of_row, link, classes)


@pytest.mark.parametrize("case", range(len(LINKS)))
def test_forests_with_ties(checked, sizes, case):
    outputs, link, classes = LINKS[case]
    form = random_forest(np.random.default_rng(case), outputs, outputs if case % 2 else 1)
    checked(form, forest_of_row, link, classes)


def test_a_forest_of_leaves(checked, sizes):
    checked(random_forest(np.random.default_rng(0), 1, 1, depth=0), forest_of_row)


def test_dimensions_shares_add_up_to_each_rows_score(checked, pg):
    model, wanted = checked(random_polynomial(np.random.default_rng(1), 1), polynomial_of_row)
    labels = np.array([row[-1] for row in pg.execute(QUERY.encode())])
    assert model.evaluate(JOIN)["mae"] == pytest.approx(abs(labels - wanted[:, 0]).mean(), 1e-12)


def test_a_factorisation_machine_sums_over_pairs(checked, sizes):
    random = np.random.default_rng(2)
    weights, *level_weights = (random.normal(size=len(own)) for own in (CENTRES, *LEVELS))
    factors, *level_factors = (random.normal(size=(len(own), 3)) for own in (CENTRES, *LEVELS))

    def of_row(_, numbers, places):
        x = [(s, 0 if numbers[s] is None else numbers[s] - CENTRES[s]) for s in (1, 2, 3)]
        own = [(weights[s] * value, factors[s] * value) for s, value in x]
        own += [(level_weights[c][p], level_factors[c][p]) for c, p in enumerate(places) if p >= 0]
        pairs = sum(u @ v for (_, u), (_, v) in combinations(own, 2))
        return [7 + sum(weight for weight, _ in own) + pairs]

    parts = weights, factors, level_weights, level_factors
    checked(factorisation_machine(CENTRES, CENTRES, 7, *parts), of_row)


@pytest.mark.parametrize(("outputs", "link", "classes"), [(1, "exp", None), LINKS[1], LINKS[6]])
def test_exp_neither_overflows_nor_underflows(checked, outputs, link, classes):
    random = np.random.default_rng(3)
    weights, *levels = (random.normal(0, 1e4, (len(own), outputs)) for own in (CENTRES, *LEVELS))
    form = linear(CENTRES, CENTRES, np.ones(outputs), weights, levels)
    _, scores = checked(form, polynomial_of_row, link, classes)
    assert scores.min() < -1000 < 1000 < scores.max()


def test_a_record_whose_indices_lead_astray_is_refused():
    forest = random_forest(np.random.default_rng(4), 1, 1)
    for fault in (
        {"left": forest.left * 0},
        {"right": forest.left},
        {"right": forest.right + 1000},
        {"feature": forest.feature * 9},
        {"members": forest.members + 11},
        {"first": forest.first + 1},
    ):
        with pytest.raises(RegistryError, match="damaged"):
            storage.decode(Predictor(FEATURES, LEVELS, replace(forest, **fault)).record())
    record = Predictor(FEATURES, LEVELS, forest).record()
    record.parameters["features"]["numbers"][1]["element"] = "1] + (SELECT 1"
    with pytest.raises(RegistryError, match="damaged"):
        storage.decode(record)


def test_a_tree_too_deep_to_write_out(checked):
    nodes = np.arange(4001, dtype=np.int32)
    feature = np.where((nodes % 2 == 0) & (nodes < 4000), 2, 0).astype(np.int32)
    root, none = nodes[:1], np.zeros(len(nodes) + 1, np.int64)
    splits = feature, nodes / 4500, nodes + 1, nodes + 2, nodes < 0
    checked(
        Forest(np.zeros(1), root, root, *splits, none, nodes[:0], nodes[:, None] / 1), forest_of_row
    )


def test_cells_of_more_combinations_than_a_bigint_counts(dsn, db, pg):
    names, levels = "abcdefg", [str(level) for level in range(1000)]
    features = Features(FEATURES.numbers[:1], tuple(Feature(name, "number") for name in names))
    cells = np.array([[999] * 7, [0, *[999] * 6]], np.int32)
    terms = Terms(tuple(range(7)), cells, ((),), np.array([[[2.0]], [[3.0]]]), np.zeros(1))
    stored(dsn, "cells", Predictor(features, [levels] * 7, Polynomial(np.zeros(1), (terms,))))
    others = ", ".join(f"999 AS {name}" for name in names[1:])
    query = f"SELECT unnest(ARRAY[999, 0, 1, 1000]) AS a, {others}"
    assert db.model("cells").predict(query).tolist() == [2, 3, 0, 0]
    assert_routes_agree(pg, db.model("cells"), query)


def test_a_forest_of_no_trees(checked, sizes):
    forest = random_forest(np.random.default_rng(0), 1, 1)
    checked(replace(forest, roots=forest.roots[:0], first=forest.first[:0]), forest_of_row)
