"""Seeded queries over a random schema, in every shape that the planner knows.

Every relation, whatever it is made of, has a column for each of the schema's roles.
"""

from dataclasses import dataclass
from itertools import count

from tests.engine.join.random_schemas import INTEGRAL, ROLES, column_name

_NUMBERS = [
    *["{a.x}", "{a.n}", "{a.z}"] * 5,
    "{a.d}",
    "{a.x} * {a.n} + 1",
    "coalesce({a.x}, 0)",
    "coalesce({a.n}, -1) + 2",
    "({a.id} IS NULL)::int",
    "CASE WHEN {a.b} THEN {a.x} ELSE 7 END",
    "{a.x}::float8 + 4e9",
    "length({a.c})",
    "2",
]
_SPANNING_NUMBERS = [
    "{a.x} * {b.n}",
    "{a.x} - {b.x}",
    "{a.n} * {b.n} + {c.z}",
    "{a.x}::float8 * (1 - {b.z}) * (1 + {c.n})",
    "({a.x} + {b.n}) / 4",
    "({a.n} + {b.n}) / 2",
    "-{a.z} * coalesce({b.x}, 1)",
    "{a.d} - {b.d}",
    "greatest({a.x}, {b.x})",
    "coalesce({a.n}, {b.n})",
    "(SELECT count(*) FROM t1 WHERE t1.id = {a.r})",
]
_FALLIBLE_NUMBERS = ["1 / {a.n}::float8", "ln({a.n})", "{b.x} / {a.n}"]
_CATEGORIES = [
    *["{a.c}", "{a.g}"] * 5,
    "{a.b}",
    "{a.x} IS NULL",
    "coalesce({a.c}, 'none')",
    "upper({a.g})",
    "{a.n} > 4",
    "'k'::text",
    "{a.g} || {b.g}",
    "{a.x} > {b.x}",
]
_FILTERS = [
    "{a.x} > -4",
    "{a.n} BETWEEN 1 AND 8",
    "{a.c} <> 'a'",
    "{a.c} NOT LIKE '%:%'",
    "({a.b} OR {a.n} < 7)",
    "{a.x} IS NOT NULL",
    "coalesce({a.n}, 0) < 7",
    "({a.id} IS NULL OR {a.z} > 0)",
    "{a.d} < DATE '2020-01-09'",
    "1 = 1",
]
_RARE_FILTERS = ["{a.id} IS NULL", "{a.n} = 3", "false", "{a.x} > (SELECT avg(x1) FROM t1)"]
_SPANNING_FILTERS = [
    "{a.x} < {b.x}",
    "{a.j} = {b.j}",
    "{a.r} = {b.r}",
    "{a.d} >= {b.d}",
    "({a.b} OR {b.n} > 3)",
    "{a.id} IS DISTINCT FROM {b.id}",
]
_SEMI_JOINS = [
    "EXISTS (SELECT 1 FROM {b.sql} WHERE {b.id} = {a.r})",
    "EXISTS (SELECT FROM {b.sql} WHERE {a.id} = {b.r} AND {b.n} > 2)",
    "NOT EXISTS (SELECT 1 FROM {b.sql} WHERE {b.id} = {a.r} AND {b.b})",
    "EXISTS (SELECT 1 FROM {b.sql} WHERE {b.id} = {a.r} AND {b.j} = {c.j})",
    "{a.r} IN (SELECT {b.id} FROM {b.sql})",
    "({a.id}, {a.j}) IN (SELECT {b.r}, {b.j} FROM {b.sql})",
    "{a.n} NOT IN (SELECT {b.n} FROM {b.sql} WHERE {b.x} > 15)",
]
_KEYS = [
    *["{a.r} = {b.id}"] * 6,
    *["{b.id} = {a.id}", "{b.r} = {a.id}"] * 2,
    *["{a.r} = {b.id} AND {a.j} = {b.j}"] * 2,
    "{a.r} = {b.id} AND {c.j} = {b.j}",
    "{a.r} = {b.id} AND {a.id} = {b.id}",
    "{a.r} = {b.r}",
    "{a.j} = {b.j}",
    "{a.c} = {b.c}",
    "{a.z} = {b.z}",
    "{a.n} + 1 = {b.n}",
    "lower({a.g}) = {b.g} AND {a.b} = {b.b}",
    "coalesce({a.n}, 0) = coalesce({b.n}, 0)",
    "{a.d} = {b.d} - 1",
    "{a.n} < {b.n} - 4",
    "{a.r} IS NOT DISTINCT FROM {b.id}",
]
_JOINS = ["JOIN"] * 9 + ["LEFT JOIN"] * 7 + ["RIGHT JOIN"] * 2 + ["FULL JOIN", "CROSS JOIN", ","]
_SUMMARIES = {
    "x": "sum({})",
    "n": "count({})",
    "b": "bool_or({})",
    "j": "(array_agg({0} ORDER BY {0}))[1]",
}
_SUMMARIES["r"] = _SUMMARIES["j"]
_WINDOWS = {"x": "sum({a.x}) OVER (PARTITION BY {a.j})", "n": "rank() OVER (ORDER BY {a.d})"}


@dataclass(frozen=True)
class Case:
    query: str
    categorical: list[str]
    fallible: bool  # some expression fails on some rows, which the join may or may not drop


@dataclass(frozen=True)
class Relation:
    sql: str  # as it stands in FROM
    alias: str
    suffix: object  # of its columns' names

    def __getattr__(self, role):
        return f"{self.alias}.{column_name(role, self.suffix)}"


def random_case(rng, schema):
    return _Writer(rng, schema).case()


class _Writer:
    def __init__(self, rng, schema):
        self.rng, self.schema = rng, schema
        self.aliases = (f"{letter}{i}" for i in count() for letter in "acfks")
        self.ctes = {}
        self.exotic = rng.choice([0, 0.2, 0.5])  # so that plain joins stay common

    def chance(self, share):
        return self.rng.random() < share

    def fill(self, templates, relations, **given):
        drawn = {name: self.rng.choice(relations) for name in "abc"}
        return self.rng.choice(templates).format(**drawn | given)

    def case(self):
        rng = self.rng
        fallible = self.chance(0.06)
        columns = {"y": _NUMBERS + _SPANNING_NUMBERS * self.chance(self.exotic)}
        for i in range(rng.randint(0, 4)):
            columns[f"x{i}"] = _SPANNING_NUMBERS if self.chance(self.exotic) else _NUMBERS
        for i in range(rng.randint(0, 4)):
            columns[f"c{i}"] = _CATEGORIES if self.chance(self.exotic) else _CATEGORIES[:-2]
        if fallible:
            columns["s"] = _FALLIBLE_NUMBERS
        branches = rng.randint(2, 3) if self.chance(0.1) else 1
        if branches > 1:  # whose types must agree
            columns = {
                name: [
                    f"({each})::text" if name[0] == "c" else each for each in own if each != "{a.d}"
                ]
                for name, own in columns.items()
            }
        if self.chance(0.3):
            keys = ["{a.id}", "{a.r}"] * (self.schema.families[0] in (*INTEGRAL, "text", "uuid"))
            columns["k"] = keys if keys and self.chance(0.7) else ["{a.n}", "{a.z}"]
        query = " UNION ALL ".join(self.select(columns, rng.randint(1, 5)) for _ in range(branches))
        if self.chance(0.05):
            query = f"SELECT * FROM ({query}) whole" + rng.choice(
                ["", " WHERE y IS DISTINCT FROM NULL"][: 2 - fallible]
            )
        if self.chance(0.05):
            query += " ORDER BY 1"
        ctes = ", ".join(f"{name} AS {body}" for name, body in self.ctes.items())
        return Case(f"WITH {ctes} {query}" if ctes else query, ["k"] * ("k" in columns), fallible)

    def select(self, columns, size):
        clauses, relations = self.join(size, depth=0)
        listed = (f"{self.fill(own, relations)} AS {name}" for name, own in columns.items())
        distinct = "DISTINCT " * self.chance(0.02)
        return f"SELECT {distinct}{', '.join(listed)} {clauses}"

    def join(self, size, depth):
        """FROM and WHERE, and the relations in them."""
        relations = [self.relation(depth, first=True)]
        visible, text, where = relations[:], relations[0].sql, []
        mergeable = True  # whether id and j each name one column, as USING needs
        crossed = depth > 0
        for _ in range(size - 1):
            kind = self.rng.choice(_JOINS)
            if self.chance(self.exotic / 4):
                new = self.lateral(visible)
                text += self.rng.choice([f" LEFT JOIN {new.sql} ON true", f" CROSS JOIN {new.sql}"])
                mergeable = False
            elif kind == ",":
                new = self.relation(depth)
                text += f", {new.sql}"
                where.append(self.fill(_KEYS, relations, b=new))
                visible, mergeable = [], True
            elif kind == "CROSS JOIN" and not crossed:
                new = self.relation(depth)
                text += f" CROSS JOIN {new.sql}"
                crossed, mergeable = True, False
            else:
                new = self.relation(depth)
                kind = "JOIN" if kind == "CROSS JOIN" else kind
                if mergeable and self.chance(0.3):
                    natural = self.chance(0.3) and new.suffix not in [r.suffix for r in visible]
                    keys = "id" if len(visible) > 1 else self.rng.choice(["id", "id", "j, id"])
                    if natural and len(visible) == 1:
                        text += f" NATURAL {kind} {new.sql}"
                    else:
                        text += f" {kind} {new.sql} USING ({keys})"
                else:
                    right = new.sql
                    if self.chance(self.exotic / 4):
                        inner = self.relation(depth + 1)
                        on = self.fill(_KEYS[:12], [new], b=inner)
                        right = f"({right} {self.rng.choice(_JOINS[:18])} {inner.sql} ON {on})"
                        relations.append(inner)
                    text += f" {kind} {right} ON {self.condition(kind, visible, new)}"
                    mergeable = False
            relations.append(new)
            visible.append(new)
        where += self.filters(relations, depth)
        return f"FROM {text}" + f" WHERE {' AND '.join(where)}" * bool(where), relations

    def condition(self, kind, visible, new):
        parts = [self.fill(_KEYS[:12] if kind == "FULL JOIN" else _KEYS, visible, b=new)]
        if kind == "FULL JOIN" and "date" in self.schema.families:
            return parts[0]  # PostgreSQL cannot hash date = timestamp, and would refuse more
        if self.chance(0.25):
            parts.append(self.fill(_FILTERS + _RARE_FILTERS[:3], [new, new, *visible]))
        if self.chance(self.exotic / 3):
            parts.append(self.fill(_SPANNING_FILTERS, visible, b=new))
        return " AND ".join(parts)

    def filters(self, relations, depth):
        found = [self.fill(_FILTERS, relations) for _ in range(2) if self.chance(0.25)]
        if self.chance(0.05):
            found.append(self.fill(_RARE_FILTERS, relations))
        if self.chance(self.exotic / 2) and len(relations) > 1:
            found.append(self.fill(_SPANNING_FILTERS, relations))
        if self.chance(self.exotic / 2):
            found.append(self.fill(_SEMI_JOINS, relations, b=self.relation(depth + 1)))
        return found

    def relation(self, depth, first=False):
        alias = next(self.aliases)
        if depth > 1 or not self.chance(self.exotic):
            table = 0 if first and self.chance(0.6) else self.rng.randrange(self.schema.tables)
            kind = "v" if self.chance(self.exotic / 2) else "t"
            return Relation(f"{kind}{table} {alias}", alias, table)
        if self.ctes and self.chance(0.3):
            name = self.rng.choice(list(self.ctes))
            return Relation(f"{name} {alias}", alias, name)
        shapes = [self.plain] * 5 + [self.grouped, self.windowed, self.limited, self.union]
        name = f"w{alias}"
        body = self.rng.choice(shapes)(name, depth + 1)
        if self.chance(0.6):
            return Relation(f"({body}) {alias}", alias, name)
        self.ctes[name] = self.rng.choice(["", "", "MATERIALIZED "]) + f"({body})"
        return Relation(f"{name} AS {alias}", alias, name)

    def plain(self, suffix, depth):
        clauses, relations = self.join(self.rng.randint(1, 2), depth)
        values = {role: getattr(self.rng.choice(relations), role) for role in ROLES}
        if self.chance(0.5):
            values["x"] = self.fill(["coalesce({a.x}, 1)", "{a.x} * {b.n}", "2.5"], relations)
            values["g"] = self.fill(["{a.g}", "'g1'::text", "coalesce({a.g}, 'g0')"], relations)
        return f"SELECT {_listed(values, suffix)} {clauses}"

    def grouped(self, suffix, depth):
        clauses, (a, *_) = self.join(self.rng.randint(1, 2), depth)
        keys = self.rng.choice([["id"], ["id", "j"], ["r", "c"]])
        values = {
            role: (
                "{}" if role in keys else _SUMMARIES.get("j" if role == "id" else role, "max({})")
            ).format(getattr(a, role))
            for role in ROLES
        }
        by = ", ".join(getattr(a, role) for role in keys)
        return f"SELECT {_listed(values, suffix)} {clauses} GROUP BY {by}"

    def windowed(self, suffix, depth):
        a = self.relation(depth)
        values = _all_of(a) | {role: each.format(a=a) for role, each in _WINDOWS.items()}
        return f"SELECT {_listed(values, suffix)} FROM {a.sql}"

    def limited(self, suffix, depth):
        a = self.relation(depth)
        head, tail = self.rng.choice(
            [("DISTINCT", ""), (f"DISTINCT ON ({a.id})", ""), ("", "LIMIT 7")]
        )
        return f"SELECT {head} {_listed(_all_of(a), suffix)} FROM {a.sql} ORDER BY {_EVERY} {tail}"

    def union(self, suffix, depth):
        return f"{self.plain(suffix, depth)} UNION ALL {self.plain(suffix, depth)}"

    def lateral(self, visible):
        """The latest row before."""
        b, alias = self.relation(depth=2), next(self.aliases)
        before = self.fill(
            ["{b.id} = {a.r} AND {b.d} <= {a.d}", "{b.j} = {a.j} AND {b.d} < {c.d}"], visible, b=b
        )
        body = f"SELECT {_listed(_all_of(b), alias)} FROM {b.sql} WHERE {before}"
        return Relation(
            f"LATERAL ({body} ORDER BY {b.d} DESC, {_EVERY} LIMIT 1) {alias}", alias, alias
        )


_EVERY = ", ".join(str(i + 1) for i in range(len(ROLES)))  # an order with no ties


def _all_of(relation):
    return {role: getattr(relation, role) for role in ROLES}


def _listed(values, suffix):
    return ", ".join(f"{value} AS {column_name(role, suffix)}" for role, value in values.items())
