"""Seeded schemas whose tables all join each other, with the awkward data of real ones.

Table t0 has the columns id, j, r0, x0, n0, z0, c0, g0, b0 and d0, and so on. id and r are keys of
one family of types, and j is of another. In most tables c determines g.
"""

from dataclasses import dataclass
from datetime import date, timedelta

ROLES = ("id", "j", "r", "x", "n", "z", "c", "g", "b", "d")

# The types that compare with each other, and how the i-th key is written in them.
FAMILIES = {
    "dense": (["int", "int", "bigint", "smallint"], lambda i: i - 1),
    "offset": (["int", "bigint"], lambda i: 2_147_483_647 - 2 * i),
    "sparse": (["int", "bigint"], lambda i: (i - 2) * 40_000_003),
    "huge": (["bigint"], lambda i: (-1) ** i * (2**63 - 1 - i)),
    "numeric": (["numeric", "numeric(9, 2)", "int", "bigint"], lambda i: i),
    "text": (["text", "varchar(9)"], lambda i: ["", "NULL", "a'b", "é\\", "{,}", *range(99)][i]),
    "padded": (["char(5)", "varchar(9)", "text"], lambda i: f"k{i // 2}{' ' * (i % 2)}"),
    "date": (["date", "date", "timestamp"], lambda i: date(1999, 12, 30) + timedelta(i)),
    "uuid": (["uuid"], lambda i: f"{i:032x}"),
}
INTEGRAL = ("dense", "offset", "sparse", "huge")
_WORDS = ["a", "b", "", "NULL", "c:d", "O'Hare", *(f"w{i}" for i in range(60))]


@dataclass(frozen=True)
class Schema:
    script: str
    tables: int
    families: list[str]  # of id and r, and of j


def column_name(role, table):
    return role if role in ("id", "j") else f"{role}{table}"


def random_schema(rng):
    families = [rng.choice(["dense"] * 5 + list(FAMILIES)) for _ in range(2)]
    keys = rng.choice([3, 5, 8, 40])
    count = rng.randint(3, 5)
    statements = []
    for table in range(count):
        large = table == 0 and rng.random() < 0.5
        rows = rng.randint(60, 250) if large else rng.randint(keys // 2 + 1, keys + 8)
        rows = rng.choice([0, 1]) if rng.random() < 0.06 else rows
        statements += _table(rng, table, rows, keys, families)
    statements += [_view(rng, table, count) for table in range(count)]
    return Schema(";\n".join(statements) + ";", count, families)


def _table(rng, table, count, keys, families):
    (key_types, key), (j_types, j) = (FAMILIES[family] for family in families)
    types = {
        "id": rng.choice(key_types),
        "j": rng.choice(j_types),
        "r": rng.choice(key_types),
        "x": rng.choice(["float8", "float8", "real"]),
        "n": rng.choice(["int", "bigint", "smallint"]),
        "z": "numeric",
        "c": "text",
        "g": "varchar(9)",
        "b": "boolean",
        "d": "date",
    }
    unique = rng.choice(
        [(), ("id",), ("id",), ("id", "j")] if count < 60 else [(), ("r", "x", "n")]
    )
    constraint = rng.choice(["PRIMARY KEY", "PRIMARY KEY", "UNIQUE", None]) if unique else None
    null_share = rng.choice([0, 0.1, 0.3])
    nulls = {role: rng.choice([0, null_share, null_share]) for role in ROLES}
    nulls[rng.choice(ROLES[3:])] = rng.choice([0] * 9 + [1])
    nulls |= dict.fromkeys(unique if constraint == "PRIMARY KEY" else (), 0)
    words, determined = rng.choice([2, 4, 12, 60]), rng.random() < 0.7

    rows = {}
    for number in range(count):
        word = rng.randrange(words)
        row = {
            "id": rng.randrange(keys),
            "j": rng.randrange(3),
            "r": rng.randrange(keys + 1),
            "x": rng.randint(-80, 160) / 8,
            "n": rng.randint(0, 9),
            "z": rng.choice(["1.0", "1.00", "2.5", "-0.3", "17", "0"]),
            "c": _WORDS[word],
            "g": f"g{word % 3 if determined else rng.randrange(3)}",
            "b": rng.random() < 0.5,
            "d": date(2020, 1, 1) + timedelta(rng.randrange(10)),
        }
        row |= {"id": key(row["id"]), "j": j(row["j"]), "r": key(row["r"])}
        row = {role: None if rng.random() < nulls[role] else row[role] for role in ROLES}
        rows[tuple(str(row[role]).rstrip() for role in unique) or number] = row
    rows = list(rows.values())
    rows += [] if unique else rows[: rng.randrange(3)]

    name = f"t{table}"
    columns = [
        f"{column_name(role, table)} {types[role]}"
        + " NOT NULL" * (not nulls[role] and rng.random() < 0.6)
        for role in ROLES
    ]
    if constraint:
        columns.append(f"{constraint} ({', '.join(column_name(role, table) for role in unique)})")
    statements = _storage(rng, name, ", ".join(columns), key(1))
    if rows:
        listed = (", ".join(_literal(row[role]) for role in ROLES) for row in rows)
        statements.append(f"INSERT INTO {name} VALUES ({'), ('.join(listed)})")
    return statements + [f"ANALYZE {name}"] * (rng.random() < 0.5)


def _storage(rng, name, columns, first_key):
    """A low fillfactor spreads a few rows over several pages."""
    sparse = f" WITH (fillfactor = {rng.choice([10, 100])})"
    if rng.random() < 0.85 or "UNIQUE" in columns or "KEY (r" in columns:
        return [f"CREATE TABLE {name} ({columns}){sparse}"]
    return [
        f"CREATE TABLE {name} ({columns}) PARTITION BY LIST (id)",
        f"CREATE TABLE {name}_a PARTITION OF {name} FOR VALUES IN ({_literal(first_key)}){sparse}",
        f"CREATE TABLE {name}_b PARTITION OF {name} DEFAULT{sparse}",
    ]


def _view(rng, table, count):
    """View v0 has the columns of t0, some of them taken from another table."""
    other = rng.randrange(count)
    kind = rng.choice(["", "JOIN", "LEFT JOIN"])
    columns = ", ".join(
        f"b.{role}{other} AS {role}{table}"
        if kind and role in "xg"
        else f"a.{column_name(role, table)}"
        for role in ROLES
    )
    join = f" {kind} t{other} b ON b.id = a.r{table}" if kind else ""
    where = rng.choice(["", f" WHERE a.n{table} IS DISTINCT FROM 3"])
    barrier = " WITH (security_barrier)" * (rng.random() < 0.2)
    return f"CREATE VIEW v{table}{barrier} AS SELECT {columns} FROM t{table} a{join}{where}"


def _literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"
