"""Telling from the catalog that an edge's two ends name different things."""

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
    table: str  # this and the column are quoted for SQL
    column: str
    noun: str  # the table's bare name
    is_key: bool  # a foreign key leads here, or this is a whole primary key
    readable: bool  # in full, by this role

    def __str__(self) -> str:
        return f"{self.table}.{self.column}"

    def is_named_by(self, name: str) -> bool:
        """As movies.id is by movie_id, and planes.tailnum by tailnum."""
        return self.noun.removesuffix("s") in name.lower() or name == self.column != "id"


class LoneKey(NamedTuple):
    """A key that only one end leads to. The other may be of its kind, and lack the constraint."""

    key: Referent
    keyed: Column
    plain: Column
    plain_side: int

    def confirm(self, snapshot: Snapshot, spaces: list[IdSpace]) -> None:
        """Refuse to guess, where the two readings differ and names or ids fit both."""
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
        """Whether the key lacks too many of the plain end's ids for them to be its own."""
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
    """The evidence that the ends are of two kinds, and what the rows must still confirm."""
    if not comparable(a, b):
        return f"{a.name} is {a.type_sql} and {b.name} is {b.type_sql}", None
    ends, origins = (a, b), [_behind_views(snapshot, column) for column in (a, b)]
    queries = (_REFERENTS.format(table=c.table_oid, attnum=c.attnum) for c in origins)
    reach = [[Referent(*row) for row in snapshot.rows(query)] for query in queries]
    if not all(reach) or set(map(str, reach[0])) & set(map(str, reach[1])):
        return None, None  # an end is an expression, or both lead to one key
    keys = [next((each for each in found if each.is_key), None) for found in reach]
    for side, key in enumerate(keys):
        if key is None:
            continue
        keyed, other = ends[side], ends[1 - side]
        evidence = f"{keyed.name} refers to {key} and {other.name}"
        if keys[1 - side]:
            return f"{evidence} to {keys[1 - side]}", None
        if key.table != reach[1 - side][0].table:  # a key beside its own column, as id and boss are
            return f"{evidence} does not", LoneKey(key, keyed, other, 1 - side)
    return None, None


def _behind_views(snapshot: Snapshot, column: Column) -> Column:
    """The column that a view passes on, as far down as this role may look."""
    for [definition] in snapshot.rows(_VIEW.format(table=column.table_oid, attnum=column.attnum)):
        with suppress(InsufficientPrivilege), snapshot.connection.transaction():
            return _behind_views(snapshot, describe(snapshot, definition)[column.attnum - 1])
    return column
