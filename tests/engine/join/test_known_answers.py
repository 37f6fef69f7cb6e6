"""Published examples, real data against scikit-learn, and NIST's certified coefficients."""

import gzip
import os
from pathlib import Path

import numpy as np
import psycopg
import pytest
from sklearn.linear_model import Ridge

import joinfit
from joinfit.engine.demo import flights
from joinfit.errors import TrainingError
from tests.engine.join.reference import EXACT, Join, dense, moments_of, section, train

EXECUTIONS = pytest.mark.parametrize("execution", ["database", "client"])

FLIGHTS = """
SELECT f.arr_delay AS y, f.dep_delay, f.distance, f.hour, f.origin, l.name AS airline,
       p.seats, p.year AS built, a.alt, a.tzone, w.temp, w.wind_gust, w.visib, w.time_hour
FROM flights f
JOIN airlines l USING (carrier)
JOIN planes p USING (tailnum)
JOIN airports a ON a.faa = f.dest
LEFT JOIN weather w USING (origin, time_hour)
"""


@EXECUTIONS
def test_the_dishes_of_the_factorised_learning_talk(pg, session, execution):
    """From Abo Khamis, Ngo, Nguyen, Olteanu and Schleich, In-Database Factorised Learning."""
    pg.execute("""
        CREATE TABLE orders (customer, day, dish) AS VALUES
            ('Elise', 'Monday', 'burger'), ('Elise', 'Friday', 'burger'),
            ('Steve', 'Friday', 'hotdog'), ('Joe', 'Friday', 'hotdog');
        CREATE TABLE dish (dish, item) AS VALUES
            ('burger', 'patty'), ('burger', 'onion'), ('burger', 'bun'),
            ('hotdog', 'bun'), ('hotdog', 'onion'), ('hotdog', 'sausage');
        CREATE TABLE items (item, price) AS VALUES
            ('patty', 6), ('onion', 2), ('bun', 2), ('sausage', 4);
    """)
    query = "SELECT price AS y, dish FROM orders NATURAL JOIN dish NATURAL JOIN items"
    moments, plan = moments_of(session, query, execution=execution, **EXACT)
    sigma = dense(moments)
    counts, prices = sigma[0, 3:], sigma[1, 3:] + moments.shifts[0] * sigma[0, 3:]
    assert sigma[0, 0] == 12
    assert moments.levels == [["burger", "hotdog"]]
    assert list(counts) == [6, 6]
    assert list(prices) == pytest.approx([20, 16], abs=1e-12)
    assert section(plan, "Work that joinfit cannot speed up") == "none"


def test_flights_predictions_equal_scikit_learns(pg, db):
    flights.load(pg)
    ordered = f"{FLIGHTS} WHERE arr_delay IS NOT NULL ORDER BY f.ctid"
    join = Join.of(pg, ordered, categorical=["hour"])
    _, x = join.design()
    numbers = x[:, : len(join.numbers) - 1]
    numbers[:] = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    expected = Ridge(alpha=0.01 * len(x)).fit(x, join.label).predict(x)
    for execution in ("database", "client"):
        model = train(db, FLIGHTS, l2_reg=0.01, categorical=["hour"], execution=execution)
        assert np.abs(model.predict(ordered) - expected).max() < 1e-6 * join.label.std()
        assert model.record.counts["rows"] == len(x)
        assert section(model.record.plan, "Work that joinfit cannot speed up") == "none"


def powers(table, degree):
    return (
        f"SELECT a.y, {', '.join(f'a.x ^ {i + 1} AS x{i}' for i in range(degree))} FROM {table} a"
    )


NIST = {
    "norris": (powers("norris", 1), 10),
    "pontius": (powers("pontius", 2), 10),
    "noint1": (powers("noint1", 1), 10),
    "noint2": (powers("noint2", 1), 10),
    "longley": ("SELECT y, x1, x2, x3, x4, x5, x6 FROM longley", 10),
    "longley rejoined": (
        "SELECT a.y, a.x1, a.x2, a.x3, b.x4, b.x5, b.x6 FROM longley a JOIN longley b USING (obs)",
        10,
    ),
    **{f"wampler{i}": (powers(f"wampler{i}", 5), 5) for i in range(1, 6)},
    "wampler1 repeated": (powers("wampler1", 5) + " CROSS JOIN wampler2", 5),
}


@pytest.fixture(scope="module")
def nist(new_database):
    """Gives the digits to which a query's weights agree with a set's certified ones."""
    if "JOINFIT_DATA" not in os.environ:
        pytest.skip("JOINFIT_DATA is not set")
    folder = Path(os.environ["JOINFIT_DATA"], "tables", "nist_strd")
    dsn = new_database()
    with psycopg.connect(dsn, autocommit=True) as pg, joinfit.connect(dsn) as db:
        pg.execute((folder / "schema.sql").read_bytes())
        for file in sorted(folder.glob("*.csv.gz"), reverse=True):
            command = f"COPY {file.name.split('.')[0]} FROM STDIN (FORMAT csv, HEADER)"
            with pg.cursor().copy(command) as copy:
                copy.write(gzip.decompress(file.read_bytes()))

        def digits(name, query, **options):
            certified = "SELECT estimate::float8 FROM certified_coef WHERE dataset = %s ORDER BY b"
            expected = np.ravel(pg.execute(certified, [name]).fetchall())
            intercept = not name.startswith("noint")
            model = train(db, query, l2_reg=0, fit_intercept=intercept, **options)
            found = np.array([row.weight for row in model.weights()])[-len(expected) :]
            return -np.log10(np.abs(found / expected - 1).max() + 1e-17)

        yield digits


@pytest.mark.parametrize("name", NIST)
@EXECUTIONS
def test_nist_certified_coefficients(nist, name, execution):
    query, digits = NIST[name]
    for standardize in (True, False):
        assert nist(name.split()[0], query, execution=execution, standardize=standardize) >= digits


@EXECUTIONS
def test_filip_is_right_or_refused(nist, execution):
    try:
        outcome = nist("filip", powers("filip", 10), execution=execution) >= 6
    except TrainingError as error:
        outcome = "ill-conditioned" in str(error)
    assert outcome
