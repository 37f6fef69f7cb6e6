"""`db.sample` draws exactly uniform rows of the join, as columns or as tensors."""

import io
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.utils.data import DataLoader, IterableDataset

from examples.torch_over_a_join import fit
from joinfit.engine.demo import flights
from joinfit.engine.join.levels import Levels
from joinfit.errors import DataError, LimitError, OptionError, QueryError
from tests.engine.join.rows.test_rows import MEALS, ORDERS

COLUMNS = "SELECT y, price, customer, item"


@pytest.fixture(autouse=True)
def meals(pg):
    pg.execute(ORDERS)


def drawn(sample, batches):
    return Counter(
        tuple(None if value != value else value for value in row)
        for batch in islice(sample, batches)
        for row in zip(*(column.tolist() for column in batch.values()), strict=True)
    )


@pytest.mark.parametrize(
    "query",
    [
        f"{COLUMNS} {MEALS}",
        f"{COLUMNS} FROM orders JOIN dish USING (dish) JOIN items USING (item) WHERE price < 9",
        f"{COLUMNS} {MEALS} UNION ALL SELECT 9, price, NULL, item FROM items WHERE price < 9",
        "SELECT a.item AS a, b.item AS b, y FROM dish a JOIN dish b USING (dish), orders",
        "SELECT customer FROM orders",
    ],
)
def test_rows_are_uniform_over_the_listed_join(db, pg, query):
    expected = Counter(pg.execute(query))
    sample = db.sample(query, batch_size=1000)
    found = drawn(sample, 40)
    assert sample.rows == expected.total()
    assert found.keys() == expected.keys()
    means = [count * 40_000 / expected.total() for count in expected.values()]
    assert chisquare([found[row] for row in expected], means).pvalue > 0.001


def test_a_join_of_more_rows_than_a_bigint_counts(db, pg):
    pg.execute("CREATE TABLE t AS SELECT i, i % 2 AS k FROM generate_series(1, 4000) i")
    pg.execute("DELETE FROM t WHERE k = 1 AND i > 3600")
    joins = " ".join(f"JOIN t t{i} USING (k)" for i in range(5))
    sample = db.sample(f"SELECT k, t4.i FROM t {joins}", batch_size=100_000)
    batch = next(iter(sample))
    assert sample.rows == pytest.approx(2000**6 + 1800**6)
    assert batch["k"].mean() == pytest.approx(1800**6 / sample.rows, abs=0.005)
    assert (batch["i"] % 2 == batch["k"]).all()


def test_columns_keep_their_values(db):
    query = """SELECT 9007199254740993 AS big, 7::int2 AS small, nullif(1, 1) AS gone, true AS yes,
        0.1::float8 AS x, 'O''Hare' AS name, '{"a": 1}'::jsonb AS doc, ARRAY[1.5, 2] AS pair,
        timestamptz '1970-01-02 UTC' AS at"""
    batch = next(iter(db.sample(query, batch_size=3)))
    assert np.isnan(batch.pop("gone")).all()
    assert {name: (column.dtype.kind, column.tolist()[2]) for name, column in batch.items()} == {
        "big": ("i", 9007199254740993),
        "small": ("i", 7),
        "yes": ("b", True),
        "x": ("f", 0.1),
        "name": ("O", "O'Hare"),
        "doc": ("O", '{"a": 1}'),
        "pair": ("f", [1.5, 2]),
        "at": ("f", 86400),
    }


def test_the_encoded_form_is_the_same_rows_standardised_over_the_join(db, pg):
    sample = db.sample(f"{COLUMNS} {MEALS}", label="y", batch_size=500)
    encoded = sample.encoded(id_columns="customer")
    rows, batch = next(iter(sample)), next(iter(encoded))
    prices = np.array(pg.execute(f"SELECT price {MEALS} WHERE y IS NOT NULL").fetchall(), float)
    mean = np.nanmean(prices)
    expected = np.nan_to_num(rows["price"] - mean) / np.nan_to_num(prices, nan=mean).std()
    assert (encoded.encoding.numbers, list(encoded.encoding.categories)) == (["price"], ["item"])
    assert batch["numbers"].dtype == torch.float32
    np.testing.assert_allclose(batch["numbers"][:, 0], expected, atol=1e-6)
    assert [encoded.encoding.categories["item"][i] for i in batch["categories"][:, 0]] == list(
        rows["item"]
    )
    assert batch["label"].tolist() == rows["y"].tolist()


def test_a_text_label_is_encoded_as_its_class(db):
    sample = db.sample(f"{COLUMNS} {MEALS}", label="item")
    encoded = sample.encoded()
    labels = [encoded.encoding.classes[i] for i in next(iter(encoded))["label"]]
    assert labels == list(next(iter(sample))["item"])
    assert set(labels) == {"bun", "onion", "patty", "sausage"}


def test_other_rows_are_encoded_like_those_of_training(db):
    known = db.sample("SELECT price, item FROM items WHERE price < 6").encoded().encoding
    other = db.sample("SELECT 1 AS extra, item, price FROM items WHERE item IN ('onion', 'patty')")
    rows, batch = next(iter(other)), next(iter(other.encoded(like=known)))
    np.testing.assert_allclose(batch["numbers"][:, 0], (rows["price"] - 2.5) / 0.5)
    assert batch["categories"][:, 0].tolist() == np.where(rows["item"] == "onion", 1, 2).tolist()
    with pytest.raises(QueryError, match='no number "price"'):
        db.sample("SELECT item FROM items").encoded(like=known)


def test_the_example_learns(db, pg):
    with pg.transaction():
        flights.load(pg)
    error, baseline = fit(db, steps=150)
    assert error < baseline / 2


def test_a_seed_fixes_the_stream_and_each_worker_has_its_own(db):
    def first(sample):
        return next(iter(sample))["label"].tolist()

    one, same, other = (
        db.sample(f"{COLUMNS} {MEALS}", label="y", seed=s).encoded() for s in (0, 0, 1)
    )
    assert isinstance(one, IterableDataset)
    assert first(pickle.loads(pickle.dumps(one))) == first(one) == first(same) != first(other)
    a, b = islice(DataLoader(one, batch_size=None, num_workers=2), 2)
    assert not torch.equal(a["label"], b["label"])


@pytest.mark.parametrize(
    "loading", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_each_epoch_has_new_rows_and_the_seed_fixes_them_all(db, loading):
    def epochs():
        sample = db.sample("SELECT generate_series(1, 999) AS i", batch_size=8).encoded()
        loader = DataLoader(sample, batch_size=None, **loading)
        return [str(batch) for _ in range(2) for batch in islice(loader, 2)]

    batches = epochs()
    assert len(set(batches)) == 4
    assert epochs() == batches


def test_a_constant_is_zero_and_no_size_overflows(db):
    query = """SELECT {}::float8 AS rate, 1.2345e29::float8 AS mass, i % 2 * 1e300::float8 AS huge,
               i % 2 * 1e-300::float8 AS tiny FROM generate_series(1, 20000) i"""
    data = db.sample(query.format(0.1)).encoded()
    assert abs(next(iter(data))["numbers"]).unique(dim=0).tolist() == [[0, 0, 1, 1]]
    later = next(iter(db.sample(query.format(0.3)).encoded(like=data.encoding)))
    np.testing.assert_allclose(later["numbers"][:, 0], 0.2)


def test_a_bigint_is_a_number_however_large(db, pg):
    query = "SELECT {0} + y * 10000000001 AS ns, {0} + y AS exact0 FROM n -- times"
    pg.execute("CREATE TABLE n AS SELECT generate_series(1::int8, 9) AS y")
    small = db.sample(query.format(0), label="exact0").encoded()
    large = db.sample(query.format(2**62), label="exact0")
    rows, batch = next(iter(large)), next(iter(large.encoded()))
    assert list(rows) == ["ns", "exact0"]
    assert (rows["ns"] - 2**62 == (rows["exact0"] - 2**62) * 10000000001).all()
    assert (batch["label"].dtype, batch["categories"].shape[1]) == (torch.float32, 0)
    np.testing.assert_allclose(large.encoded().encoding.scales, small.encoding.scales, rtol=1e-6)
    assert large.encoded(like=small.encoding).encoding.numbers == ["ns"]


def test_an_encoding_is_saved_with_the_weights(db):
    sample, file = db.sample(f"{COLUMNS} {MEALS}", label="item"), io.BytesIO()
    encoding = sample.encoded().encoding
    torch.save(asdict(encoding), file)
    file.seek(0)
    assert sample.encoded(like=torch.load(file, weights_only=True)).encoding == encoding


@pytest.mark.parametrize("label", [None, "y"])
def test_a_category_of_training_is_never_taken_for_a_number(db, label):
    known = db.sample("SELECT y FROM orders", label=label, categorical="y").encoded().encoding
    with pytest.raises(QueryError, match="the same `categorical`"):
        db.sample("SELECT y FROM orders", label=label).encoded(like=known)


def test_bad_input_is_named(db):
    with pytest.raises(DataError, match="no rows"):
        db.sample("SELECT y FROM orders WHERE false")
    with pytest.raises(OptionError, match="batch_size"):
        db.sample("SELECT y FROM orders", batch_size=0)
    with pytest.raises(OptionError, match="did you mean 'customer'"):
        db.sample("SELECT y, customer FROM orders").encoded("customers")


def test_columns_need_no_torch(dsn):
    program = (
        "import sys; sys.modules['torch'] = None; import joinfit;"
        "print(len(next(iter(joinfit.connect(sys.argv[1]).sample('TABLE dish')))['item']))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, dsn]).strip() == b"1024"


@pytest.mark.parametrize("source", ["notes", "notes JOIN generate_series(1, 90000) i USING (i)"])
def test_distinct_texts_stay_within_memory_limit(db, pg, source):
    pg.execute("""CREATE TABLE notes AS
        SELECT i, repeat(md5(i::text), 16) AS note FROM generate_series(1, 30000) i""")
    with pytest.raises(LimitError, match="memory_limit"):
        db.sample(f"SELECT note FROM {source}", memory_limit="12MB")
    assert db.sample(f"SELECT left(note, 2) FROM {source}", memory_limit="12MB").rows == 30000
    assert db.sample(f"SELECT note FROM {source}", memory_limit="200MB").rows == 30000


@pytest.mark.parametrize("source", ["notes", "(SELECT * FROM notes OFFSET 0) q"])
def test_long_texts_come_in_blocks_of_a_few_megabytes(db, pg, monkeypatch, source):
    pg.execute("""CREATE TABLE notes AS
        SELECT repeat(md5((i % 9)::text), 100) AS note FROM generate_series(1, 10000) i""")
    sizes, codes = [], Levels.codes

    def measured(levels, values, rows):
        sizes.append(values.data.nbytes)
        return codes(levels, values, rows)

    monkeypatch.setattr(Levels, "codes", measured)
    assert db.sample(f"SELECT note FROM {source}").rows == 10000
    assert max(sizes) < 10e6 < sum(sizes) / 3
