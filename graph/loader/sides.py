"""Infer from types and foreign keys whether a graph is bipartite.

In `SELECT user_id, movie_id FROM ratings`, user 7 and movie 7 are different vertices. In `SELECT
follower, followed FROM follows`, the two 7s are one.

The query's first two columns are called the *ends* of the edges.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from psycopg.errors import InsufficientPrivilege
from psycopg.sql import Literal

from joinfit.errors import OptionError
from joinfit.graph.loader.ids import IdSpace, comparable
from joinfit.sql.describe import Column, describe
from joinfit.sql.snapshot import Snapshot

_SAMPLE_IDS = 2_000
_MAX_DANGLING = 0.05  # a column that lacks its foreign key may hold this share of stale ids

# Words that name an end's part in an edge, and so leave open what kind of thing it is.
_ROLE = re.compile(
    r"(^|[^a-z])(target|tgt|source|src|dst|dest|destination|origin|to|from|head|tail|start|end|in"
    r"|out|left|right|a|b|parent|child|next|prev|previous|other|link|ref|reference|redirect|similar"
    r"|neighbou?r|node|vertex|friend|follow[a-z]*|[a-z]{3,}(ed|ing))s?(id)?($|[^a-z])"
)

# A column and every column that its foreign keys lead to, those that lead no further first.
_REFERENTS = """
WITH RECURSIVE link AS (
    SELECT conrelid, here, confrelid, there
    FROM pg_catalog.pg_constraint, unnest(conkey, confkey) k (here, there) WHERE contype = 'f'
), chain (relation, attribute) AS (
    SELECT {table}::oid, {attnum}::int2
    UNION
    SELECT confrelid, there FROM chain JOIN link ON (conrelid, here) = (relation, attribute)
)
SELECT relation::regclass::text, quote_ident(attname), lower(relname::text),
       (relation, attribute) <> ({table}::oid, {attnum}::int2)
       OR EXISTS (SELECT FROM pg_catalog.pg_constraint
                  WHERE conrelid = relation AND contype = 'p' AND conkey = ARRAY[attribute]),
       has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(relation)
       AND has_column_privilege(relation, attribute, 'SELECT')
FROM chain
JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (relation, attribute)
JOIN pg_catalog.pg_class c ON c.oid = relation AND relkind IN ('r', 'p') AND NOT (
    relispartition AND relation <> {table}::oid)
ORDER BY (relation, attribute) IN (SELECT conrelid, here FROM link), 1, 2
"""
_VIEW = """
SELECT rtrim(pg_get_viewdef(oid), ';') FROM pg_catalog.pg_class
WHERE oid = {table} AND relkind IN ('v', 'm') AND {attnum} > 0
"""


class Referent(NamedTuple):
    """A table's column that an end of the edges comes from, or refers to through foreign keys."""

    table: str  # this and the column are quoted for SQL
    column: str
    noun: str  # the table's bare name
    is_key: bool  # a foreign key leads here, or this is a whole primary key
    readable: bool  # in full, by this role

    def __str__(self) -> str:
        return f"{self.table}.{self.column}"

    def is_named_by(self, name: str) -> bool:
        """Return whether `name` suggests this column, as movie_id does movies.id."""
        return self.noun.removesuffix("s") in name.lower() or name == self.column != "id"


class LoneKey(NamedTuple):
    """A key that only one end of the edges refers to.

    That is weak evidence of two kinds of vertex, because the other end may be of the same kind and
    only lack the constraint. `keyed` is the end that refers to the key, and `plain` is the other,
    whose position in the query (0 or 1) is `plain_side`.
    """

    key: Referent
    keyed: Column
    plain: Column
    plain_side: int

    def confirm(self, snapshot: Snapshot, spaces: list[IdSpace]) -> None:
        """Raise if some ids stand at both ends, unless names and data both show two kinds."""
        shared = int((spaces[0].find(snapshot, spaces[1]) >= 0).sum())
        named = [self.key.is_named_by(end.name) for end in (self.keyed, self.plain)]
        # Dangling links look like another kind's ids, so the name or the overlap must agree.
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.plain.name).lower()
        own_kind = not _ROLE.search(name) and (
            name.endswith("id") or 2 * shared <= len(spaces[1 - self.plain_side])
        )
        plausible = named == [True, False] and own_kind
        if shared and not (plausible and self._has_outsiders(snapshot, spaces)):
            raise OptionError(
                f"{self.keyed.name} refers to {self.key}, no key says what {self.plain.name} is,"
                f" and {shared:,} ids stand at both ends: set bipartite = true if the two name"
                " different things, or bipartite = false if they do not"
            )

    def _has_outsiders(self, snapshot: Snapshot, spaces: list[IdSpace]) -> bool:
        """Return whether the key lacks so many of the plain end's ids that they are not its own."""
        if not self.key.readable:
            return False
        space = spaces[self.plain_side]
        places = np.random.default_rng(0).choice(len(space), min(len(space), _SAMPLE_IDS), False)
        texts = Literal([space.text(i) for i in places.tolist()]).as_string(snapshot.connection)
        [[outsiders]] = snapshot.rows(
            f"SELECT count(*) FROM unnest({texts}::text[]) ids (id) WHERE NOT EXISTS (SELECT FROM"
            f" {self.key.table} k WHERE k.{self.key.column} = ids.id::{self.plain.type_sql})"
        )
        return bool(outsiders > _MAX_DANGLING * len(places))


def why_bipartite(snapshot: Snapshot, a: Column, b: Column) -> tuple[str | None, LoneKey | None]:
    """Return a sentence on why the ends `a` and `b` are of two kinds, or None if they are not.

    The second result is set when that evidence is weak, and the rows must still confirm it.
    """
    if not comparable(a, b):
        return f"{a.name} is {a.type_sql} and {b.name} is {b.type_sql}", None
    ends, origins = (a, b), [_behind_views(snapshot, column) for column in (a, b)]
    queries = (_REFERENTS.format(table=c.table_oid, attnum=c.attnum) for c in origins)
    referents = [[Referent(*row) for row in snapshot.rows(query)] for query in queries]
    if not all(referents) or set(map(str, referents[0])) & set(map(str, referents[1])):
        return None, None  # an end is an expression, or both lead to one key
    keys = [next((referent for referent in found if referent.is_key), None) for found in referents]
    for side, key in enumerate(keys):
        if key is None:
            continue
        keyed, other = ends[side], ends[1 - side]
        evidence = f"{keyed.name} refers to {key} and {other.name}"
        if keys[1 - side]:
            return f"{evidence} to {keys[1 - side]}", None
        # A key in the other end's own table, as `id` is beside `boss`, is no evidence.
        if key.table != referents[1 - side][0].table:
            return f"{evidence} does not", LoneKey(key, keyed, other, 1 - side)
    return None, None


def _behind_views(snapshot: Snapshot, column: Column) -> Column:
    """Follow a view's column back to its table, as far as this role may look."""
    for [definition] in snapshot.rows(_VIEW.format(table=column.table_oid, attnum=column.attnum)):
        with suppress(InsufficientPrivilege), snapshot.connection.transaction():
            return _behind_views(snapshot, describe(snapshot, definition)[column.attnum - 1])
    return column
