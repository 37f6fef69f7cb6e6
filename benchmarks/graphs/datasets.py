"""The benchmarks' graphs, put into PostgreSQL."""

import gzip
import os
from pathlib import Path

import numpy as np
import psycopg

REAL = ("blogcatalog3", "ppi", "cora", "wikispeedia")
PLANTED = {  # vertices, groups, mean degree, and the share of edges drawn within a group
    "planted_faint": (5_000, 5, 20, 0.3),
    "planted_sparse": (10_000, 20, 5, 0.7),
    "planted_many": (10_000, 250, 12, 0.5),
}


def ensure_small(dsn):
    for name in missing(dsn, REAL):
        load_real(dsn, name)
    for name in missing(dsn, PLANTED):
        load_planted(dsn, name, *PLANTED[name])
    if missing(dsn, ["ratings"]):
        load_movielens(dsn)


def ensure_large(dsn):
    if missing(dsn, ["links"]):
        links, members = power_law()
        copy_pairs(dsn, "link_categories", "vertex int, category int", members)
        copy_pairs(dsn, "links", "src int, dst int", links)


def ensure_planted(dsn, vertices):
    """A query of a graph with groups of 500 vertices, and a mean degree of 10."""
    if missing(dsn, [name := f"planted_{vertices}"]):
        load_planted(dsn, name, vertices, vertices // 500, 10, 0.7)
    return f"SELECT src, dst FROM {name}"


def data_folder():
    return Path(os.environ["JOINFIT_DATA"])


def load_real(dsn, name):
    """Make the tables `name` (src, dst) and `name`_labels (vertex, label)."""
    kind = "text" if name == "wikispeedia" else "int"
    folder = data_folder() / "graphs" / name
    _copy_csv(dsn, name, f"src {kind}, dst {kind}", folder / "edges.csv.gz")
    _copy_csv(dsn, f"{name}_labels", f"vertex {kind}, label text", folder / "labels.csv.gz")


def load_movielens(dsn):
    folder = data_folder() / "tables" / "movielens_small"
    films = "movieid int PRIMARY KEY, title text, genres text"
    ratings = "userid int, movieid int REFERENCES movies, rating numeric, ts bigint"
    _copy_csv(dsn, "movies", films, folder / "movies.csv.gz")
    _copy_csv(dsn, "ratings", ratings, folder / "ratings.csv.gz")


def planted_partition(vertices, groups, degree, inside, seed=0):
    """Edges, of which the share `inside` is drawn within a group, and each vertex's group."""
    rng = np.random.default_rng(seed)
    count = vertices * degree // 2
    sources, targets = rng.integers(vertices, size=(2, count))
    within = rng.random(count) < inside
    targets[within] = (targets - targets % groups + sources % groups)[within] % vertices
    return np.column_stack([sources, targets]), np.arange(vertices) % groups


def load_planted(dsn, name, *shape):
    edges, groups = planted_partition(*shape)
    copy_pairs(dsn, name, "src int, dst int", edges)
    labels = np.column_stack([np.arange(len(groups)), groups])
    copy_pairs(dsn, f"{name}_labels", "vertex int, label int", labels)


def power_law(vertices=1_800_000, edges=28_000_000, categories=17_000, seed=0):
    """Links whose degrees have a tail exponent of 2.5, and about 2 categories for each vertex."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(vertices).astype(np.int32)
    links = np.empty((edges, 2), np.int32)
    links[:, 0] = rng.integers(vertices, size=edges, dtype=np.int32)
    links[:, 1] = names[(vertices * rng.random(edges) ** 3).astype(np.int32)]
    members = np.concatenate([np.arange(vertices), rng.integers(vertices, size=vertices)])
    chosen = (categories * rng.random(len(members)) ** 2).astype(np.int32)
    return links, np.column_stack([members, chosen])


def copy_pairs(dsn, table, columns, pairs):
    """Make a table of two integer columns, through binary COPY."""
    row = [("fields", ">i2"), ("size_a", ">i4"), ("a", ">i4"), ("size_b", ">i4"), ("b", ">i4")]
    with psycopg.connect(dsn) as connection:
        connection.execute(f"CREATE TABLE {table} ({columns})")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary, FREEZE)") as copy:
            copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
            for part in np.array_split(pairs, 1 + len(pairs) // 500_000):
                rows = np.full(len(part), np.array((2, 4, 0, 4, 0), row))
                rows["a"], rows["b"] = part.T
                copy.write(rows.tobytes())
            copy.write(b"\xff\xff")
        connection.execute(f"ANALYZE {table}")


def _copy_csv(dsn, table, columns, path):
    with psycopg.connect(dsn) as connection:
        connection.execute(f"CREATE TABLE {table} ({columns})")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(gzip.decompress(path.read_bytes()))
        connection.execute(f"ANALYZE {table}")


def missing(dsn, tables):
    with psycopg.connect(dsn) as connection:
        query = "SELECT name FROM unnest(%s::text[]) name WHERE to_regclass(name) IS NULL"
        return [name for [name] in connection.execute(query, [list(tables)])]
