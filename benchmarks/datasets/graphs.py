"""The graphs. One called NAME has the tables NAME (src, dst) and NAME_labels (vertex, label)."""

from functools import partial
from typing import Any

import numpy as np
import psycopg

from benchmarks.datasets.real import data_folder, read_gzip
from benchmarks.datasets.writing import Array, copy_csv, write_table

REAL = ("blogcatalog3", "ppi", "cora", "wikispeedia")
PLANTED = {  # vertices, groups, mean degree, and the share of edges drawn within a group
    "planted_faint": (5_000, 5, 20, 0.3),
    "planted_sparse": (10_000, 20, 5, 0.7),
    "planted_many": (10_000, 250, 12, 0.5),
    "planted_10000": (10_000, 20, 10, 0.7),
    "planted_100000": (100_000, 200, 10, 0.7),
}
BASKET_SIZES = (10, 1_000, 100_000)


def load_real(connection: psycopg.Connection[Any], name: str) -> None:
    """Load a public graph from JOINFIT_DATA."""
    folder = data_folder("graphs", name)
    vertex = "text" if name == "wikispeedia" else "int"
    connection.execute(f"CREATE TABLE {name} (src {vertex}, dst {vertex})")
    connection.execute(f"CREATE TABLE {name}_labels (vertex {vertex}, label text)")
    copy_csv(connection, name, read_gzip(folder / "edges.csv.gz"))
    copy_csv(connection, f"{name}_labels", read_gzip(folder / "labels.csv.gz"))


def load_planted(
    connection: psycopg.Connection[Any],
    name: str,
    vertices: int,
    groups: int,
    degree: int,
    inside: float,
) -> None:
    """Generate a planted partition. The share `inside` of its edges is drawn within a group."""
    rng = np.random.default_rng(0)
    count = vertices * degree // 2
    sources, targets = rng.integers(vertices, size=(2, count))
    within = rng.random(count) < inside
    targets[within] = (targets - targets % groups + sources % groups)[within] % vertices
    write_table(connection, name, {"src": sources, "dst": targets})
    ids = np.arange(vertices)
    write_table(connection, f"{name}_labels", {"vertex": ids, "label": ids % groups})


def power_law(vertices: int = 1_800_000, edges: int = 28_000_000) -> tuple[Array, Array]:
    """Generate links whose degrees have a tail exponent of 2.5, and 17,000 categories.

    Returns the (source, target) pairs, and the (vertex, category) pairs: about two for a vertex.
    """
    rng = np.random.default_rng(0)
    names = rng.permutation(vertices).astype(np.int32)
    links = np.empty((edges, 2), np.int32)
    links[:, 0] = rng.integers(vertices, size=edges, dtype=np.int32)
    links[:, 1] = names[(vertices * rng.random(edges) ** 3).astype(np.int32)]
    members = np.concatenate([np.arange(vertices), rng.integers(vertices, size=vertices)])
    categories = (17_000 * rng.random(len(members)) ** 2).astype(np.int32)
    return links, np.column_stack([members, categories])


def _load_links(connection: psycopg.Connection[Any]) -> None:
    links, members = power_law()
    write_table(connection, "link_categories", {"vertex": members[:, 0], "category": members[:, 1]})
    write_table(connection, "links", {"src": links[:, 0], "dst": links[:, 1]})


def _load_baskets(connection: psycopg.Connection[Any], size: int) -> None:
    """Generate a million rows of 20,000 products, with `size` rows in each basket."""
    products = (20_000 * np.random.default_rng(0).random(1_000_000) ** 2).astype(int)
    baskets = np.arange(len(products)) // size
    write_table(connection, "baskets", {"basket": baskets, "product": products})


DATASETS = {
    **{name: partial(load_real, name=name) for name in REAL},
    **{
        name: lambda connection, name=name: load_planted(connection, name, *PLANTED[name])
        for name in PLANTED
    },
    **{f"baskets_of_{size}": partial(_load_baskets, size=size) for size in BASKET_SIZES},
    "links": _load_links,
}
