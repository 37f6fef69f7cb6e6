"""Random queries over random schemas: higher and grouped sums are those of the materialised join.

JOINFIT_CASES sets the number of queries, and JOINFIT_SEED draws others.
"""

from dataclasses import replace
from random import Random

import numpy as np
import psycopg
import pytest

from joinfit.engine.design.polynomial import PolynomialDesign
from joinfit.engine.join.monomials import arithmetic, elimination, placement, sink
from joinfit.engine.join.monomials.grouped import read_grouped_moments
from joinfit.engine.join.monomials.read import read_monomials
from joinfit.engine.join.monomials.space import MonomialRequest
from joinfit.errors import QueryError
from joinfit.planner.holdout.split import HELD_OUT
from tests.engine.join.monomials.reference import Expansion, job_of, terms_of, weighted
from tests.engine.join.reference import Join, assert_moments
from tests.engine.join.test_differential import (
    CASES,
    SEED,
    drawn_case,
    load_schema,
    random_split,
    random_thresholds,
)

QUERIES_PER_SCHEMA = 6

# Values that send small tables down the routes that large ones take.
THRESHOLDS = {
    (arithmetic, "WIDE"): [0, 10**9],
    (arithmetic, "_LARGE_GROUP"): [1, 4],
    (arithmetic, "_LARGE_WORK"): [0],
    (arithmetic, "_CHUNK"): [300],
    (arithmetic, "_WASTE"): [1],
    (elimination, "_SLICE_VALUES"): [3000],
    (elimination, "_SHRINKING"): [0, 10**6],
    (sink, "_BATCH_VALUES"): [1],
    (placement, "_PRODUCT"): [0, 10**6],
}


@pytest.mark.parametrize("number", range(max(CASES // 4 // QUERIES_PER_SCHEMA, 1)))
def test_sums_equal_those_of_the_materialised_join(pg, session, number):
    schema = load_schema(pg, SEED * 10**6 + number)
    for query in range(QUERIES_PER_SCHEMA):
        rng = Random(f"{SEED} {number} {query}")
        case = drawn_case(pg, schema, rng)
        with random_thresholds(rng) as thresholds, pytest.MonkeyPatch.context() as patch:
            for (module, name), values in THRESHOLDS.items():
                if rng.random() < 0.5:
                    thresholds[name] = rng.choice(values)
                    patch.setattr(module, name, thresholds[name])
            try:
                check_case(pg, session, case, rng)
            except BaseException as error:
                error.add_note(f"{schema.script}\n\n{case.query};\n\n{thresholds}")
                raise


def check_case(pg, session, case, rng):
    options = {"categorical": case.categorical}
    try:
        join = Join.of(pg, case.query, **options)
    except psycopg.DataError:
        with pytest.raises(QueryError, match="zero"):
            read_monomials(*job_of(session, case.query, **options), MonomialRequest(2))
        return
    options |= random_split(rng, join)
    usable = [
        name for name, values in list(join.numbers.items())[1:] if (abs(values - 1e5) <= 1e5).all()
    ]
    usable *= bool(len(join.label))
    if usable and rng.random() < 0.6:
        options["sample_weight"] = rng.choice(usable)
    unlabelled = join.unlabelled
    join, weights = weighted(join, options.get("sample_weight"))
    degree = rng.choice([1, 2, 2, 2, 3]) if len(join.numbers) + len(join.categories) < 7 else 2
    for execution in ("database", "client"):
        job, choose = job_of(session, case.query, execution=execution, **options)
        sums = read_monomials(job, choose, MonomialRequest(degree))
        plan = sums.plan
        assert (case.fallible and "sample_weight" in options) or "SQL failed" not in plan, plan
        assert case.fallible or "an expression failed" not in plan, plan
        assert sums.count(sums.counts) == len(join.label)
        assert "sample_weight" in options or sums.unlabelled == unlabelled
        if len(join.label):
            check_equations(sums, join, weights, options)
    if join.categories and "sample_weight" not in options:
        by = rng.sample(list(join.categories), rng.randint(1, min(len(join.categories), 2)))
        execution = rng.choice(["database", "client"])
        job, choose = job_of(session, case.query, execution=execution, **options)
        job.options["group_by"] = by
        check_groups(read_grouped_moments(job, choose), join, by)


def check_equations(sums, join, weights, options):
    design = PolynomialDesign(sums, list(sums.counts), standardize=True, intercept=True)
    terms, h = Expansion(join, sums.degree, weights).matrix(join)
    own = terms_of(design)
    assert sorted(own, key=repr) == sorted(terms, key=repr)
    places = {term: place for place, term in enumerate(terms)}
    h = h[:, [places[term] for term in own]]
    y = join.label - design.centres[0]
    assert abs(np.average(y, weights=weights)) <= 1e-9 * (abs(design.centres[0]) + y.std() + 1e-70)

    # A number near 4e9 has only so many digits about its mean, in the reference.
    tolerance = 1e-5 if max(abs(design.centres)) > 1e6 else 1e-8
    scale = np.sqrt(h.power(2).T @ weights + len(y))
    g = np.random.default_rng(0).normal(size=len(own)) / scale
    found = design.system.dot(g) / scale
    # A product of numbers that is 0 in every row gets a 1 on the diagonal, to keep its weight 0.
    pinned = (h.power(2).T @ weights == 0) & (np.arange(len(own)) < design.number_count)
    expected = (h.T @ (weights * (h @ g)) + pinned * g) / scale
    np.testing.assert_allclose(found, expected, atol=tolerance * 100)
    size = np.sqrt(weights @ y**2 + len(y))
    found = design.system.target / scale / size
    np.testing.assert_allclose(found, h.T @ (weights * y) / scale / size, atol=tolerance)
    if HELD_OUT in sums.counts and options.get("split_column") in join.numbers:
        later = join.numbers[options["split_column"]] >= options["eval_from"]
        expected = (weights * later) @ (h @ g * size - y) ** 2
        found = design.squared_error(g * size, [HELD_OUT])
        assert found == pytest.approx(expected, tolerance * 100, tolerance * size**2)


def check_groups(grouped, join, by):
    keys = list(zip(*(join.categories[name] for name in by), strict=True))
    rest = replace(join, categories={n: v for n, v in join.categories.items() if n not in by})
    assert len(grouped) == len(set(keys))
    for place in range(0, len(grouped), len(grouped) // 5 + 1):
        levels, moments = grouped[place]
        assert_moments(moments, rest.where(np.array([key == levels for key in keys])))
    if keys:
        assert_moments(grouped.pooled, Join(join.numbers, {}))
