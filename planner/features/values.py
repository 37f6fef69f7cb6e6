"""How a value of each type becomes a number, a level, a join key or a hash."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from joinfit.planner.bind.query import Query, Relation, from_clause
from joinfit.planner.parse.expressions import as_cast
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes
from joinfit.sql.describe import Column, built_in_column
from joinfit.sql.packing import Carrier

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, *FLOATS, "numeric")
TIMES = ("date", "timestamp", "timestamptz", "time", "timetz", "interval")
_TEXTS = ("text", "varchar", "bpchar")
_MOST_COLUMNS = 1600
_SHORT_ARRAY = 32  # elements


@dataclass(frozen=True)
class Value:
    """An expression of one of the types that cross the wire."""

    text: SqlText
    carrier: Carrier


@dataclass(frozen=True)
class Element(Value):
    """Of an array that is long enough to be worth fetching only once."""

    array: SqlText
    place: int
    length: int


@dataclass(frozen=True)
class Key(Value):
    """One side of an equality, in a form whose bytes are equal just when PostgreSQL says so."""

    domain: str  # only keys of one domain are compared
    original: SqlText | None  # unless two of its values may share a form


class Types:
    """The types that PostgreSQL gives to expressions over a query's relations."""

    def __init__(self, query: Query, server: ServerProbes) -> None:
        self._from = from_clause(query.sources).sql
        self._relations = query.relations
        self._pages = {a: r.table.pages if r.table else 0 for a, r in query.relations.items()}
        self._server = server
        self._described = query.described
        self._columns: dict[SqlText, Column] = {}
        self._loose: set[SqlText] = set()

    def learn(self, texts: Iterable[SqlText]) -> None:
        fresh = [text for text in dict.fromkeys(texts) if text not in self._columns]
        if not fresh:
            return
        known = ((t, stored_column(t, self._relations) or self._described.get(t)) for t in fresh)
        self._columns |= {text: column for text, column in known if column}
        if asked := [text for text in fresh if text not in self._columns]:
            found = self._server.describe(
                f"SELECT {SqlText.join(',', asked).sql} FROM {self._from}", check=False
            )
            self._columns |= zip(asked, found, strict=True)
        strings = [text for text in fresh if self._columns[text].type_name in _TEXTS]
        bytewise = self._server.compare_bytewise([text.sql for text in strings], self._from)
        self._loose |= {text for text, plain in zip(strings, bytewise, strict=True) if not plain}

    def __getitem__(self, text: SqlText) -> Column:
        self.learn([text])
        return self._columns[text]

    def is_plain_text(self, text: SqlText) -> bool:
        """Whether it is a text column whose own collation compares bytes."""
        return bool(text.column) and self[text].type_name in _TEXTS and text not in self._loose

    def is_foreign(self, text: SqlText) -> bool:
        tables = (self._relations[alias].table for alias in text.aliases)
        return any(table and table.remote for table in tables)

    def keys(self, left: SqlText, right: SqlText) -> tuple[Key, Key] | None:
        """Both sides of `left = right`; None if only PostgreSQL can tell which are equal."""
        a, b = self[left], self[right]
        domain = _domain(a, b)
        if domain is None or {left, right} & self._loose:
            return None
        if domain == "text" and (keys := self._integer_keys(left, right)):
            return keys
        if domain == "text" and (keys := self._integer_keys(right, left)):
            return keys[::-1]
        return _key(left, a, domain), _key(right, b, domain)

    def _integer_keys(self, printed: SqlText, other: SqlText) -> tuple[Key, Key] | None:
        """`id::text = vertex` is compared as integers, so that the larger table sends no text."""
        cast = as_cast(printed)
        if not (cast and cast.type_name == "text" and cast.operand.column and other.column):
            return None
        inner = cast.operand
        larger = self._pages.get(cast.operand.column[0], 0) > self._pages.get(other.column[0], 0)
        if not larger or self[other].type_name == "bpchar" or self[inner].type_name not in INTEGERS:
            return None
        # Only a text that some integer prints as has a match.
        fits = SqlText.of("CASE WHEN", other, f"::numeric BETWEEN {-(2**63)} AND {2**63 - 1}")
        shaped = SqlText.of("CASE WHEN", other, "COLLATE \"C\" ~ '^(0|-?[1-9][0-9]{0,18})$' THEN")
        parsed = SqlText.of(shaped, fits, "THEN", other, "::int8 END END")
        return _key(inner, self[inner], "integer"), Key(parsed, "int8", "integer", None)


def stored_column(text: SqlText, relations: Mapping[str, Relation]) -> Column | None:
    """The type of a table's plain column, where the catalog has told it already."""
    alias, name = text.column or ("", "")
    table = relations[alias].table if alias in relations else None
    return built_in_column(name, table.columns.get(name, 0)) if table else None


def result_columns(
    query: Query, server: ServerProbes, others: Iterable[SqlText] = ()
) -> list[Column]:
    """If PostgreSQL must be asked, it is asked about `others` too, for `Types` to find."""
    known = [c for text in query.outputs if (c := stored_column(text, query.relations))]
    if len(known) == len(query.outputs):
        return known
    more = [] if query.indivisible else [t for t in others if not stored_column(t, query.relations)]
    texts = [*query.outputs, *more[: max(_MOST_COLUMNS - len(query.outputs), 0)]]
    found = server.describe(query.select(texts).sql, check=False)
    query.described |= zip(texts, found, strict=True)
    return found[: len(query.outputs)]


def is_number(column: Column) -> bool:
    return column.type_name in (*NUMBERS, *TIMES, "money")


def kind_of(column: Column) -> str:
    """Types of one kind give comparable features."""
    name = column.type_name
    if name in ("vector", "halfvec") or (column.category == "A" and name[1:] in NUMBERS):
        return "array"
    if name in TIMES:
        return "instant" if name in ("date", "timestamp", "timestamptz") else "duration"
    return "number" if is_number(column) else "boolean" if name == "bool" else "text"


def is_category(column: Column) -> bool:
    return column.category in "SBE" or column.type_name in ("uuid", "char")


def as_number(text: SqlText, column: Column) -> Value:
    name = column.type_name
    if name in ("int2", "int4", "bool"):
        return Value(cast(text, column, "int4"), "int4")
    if name in TIMES:
        return Value(SqlText.of("date_part('epoch',", text, ")"), "float8")
    if name == "money":
        return Value(SqlText.of(text.wrapped(), "::numeric::float8"), "float8")
    return Value(cast(text, column, "float8"), "float8")


def as_array(text: SqlText, column: Column) -> SqlText:
    """Return an array as it is, or a pgvector value as an array."""
    return (
        text.wrapped() if column.category == "A" else SqlText.of("(", text.wrapped(), "::real[])")
    )


def as_element(text: SqlText, column: Column, place: int, length: int) -> Value:
    array = as_array(text, column)
    value = element_of(array, place, length)
    if length <= _SHORT_ARRAY:
        return Value(value, "float8")
    return Element(value, "float8", array, place, length)


def element_of(array: SqlText, place: int, length: int) -> SqlText:
    """In an array of another shape the first is NaN, to be refused."""
    value = SqlText.of("(", array, f")[{place}]::float8")
    if place > 1:
        return value
    ends = SqlText.of("array_lower(", array, ", 1) = 1 AND array_upper(", array, f", 1) = {length}")
    fits = SqlText.of(array, "IS NULL OR array_ndims(", array, ") = 1 AND", ends)
    return SqlText.of("CASE WHEN", fits, "THEN", value, "ELSE 'NaN' END")


def as_level(text: SqlText, column: Column) -> Value:
    """A category, in a form that no setting of the session changes."""
    name = column.type_name
    if name in ("int2", "int4", "bool"):
        return Value(cast(text, column, "int4"), "int4")
    if name == "int8":
        return Value(text, "int8")
    if name == "numeric":
        text = SqlText.of("trim_scale(", text, ")")
    elif name in FLOATS:
        text = SqlText.of(text.wrapped(), f"+ 0::{name}")  # so that -0 is 0
    elif name == "timestamptz":
        text = SqlText.of("to_json(", text.wrapped(), "AT TIME ZONE 'UTC') #>> '{}' || 'Z'")
    elif name in ("date", "timestamp"):
        text = SqlText.of("to_json(", text, ") #>> '{}'")
    elif name == "interval":
        text = SqlText.of("trim_scale(extract(epoch FROM", text, "))")
    elif name == "bytea":
        text = SqlText.of("chr(92) || 'x' || encode(", text, ", 'hex')")
    return Value(cast(text, column, "text"), "text")


def hashed(texts: Sequence[SqlText], types: Types, seed: int) -> SqlText:
    """An int8 that depends on the seed and the values alone.

    These functions need no collation and no setting, so that postgres_fdw sends them to a shard.
    """
    state = SqlText.of(f"hashint8extended({seed}, 1)")
    for number, text in enumerate(_sent_to_shards(texts, types)):
        function, value, missing = _hashable(text, types)
        hashing = SqlText.of(f"{function}(coalesce(", value, f", {missing}),")
        # A chain is cheapest, but cannot nest as deep as a wide table has columns.
        chained = len(texts) <= 16
        state = (
            SqlText.of(hashing, state, ")")
            if chained
            else SqlText.of(state, "#", hashing, f"hashint8extended({seed}, {number}))")
        )
    return state


def cast(text: SqlText, column: Column, type_name: str) -> SqlText:
    return text if column.type_name == type_name else SqlText.of(text.wrapped(), f"::{type_name}")


def _sent_to_shards(texts: Sequence[SqlText], types: Types) -> Sequence[SqlText]:
    """A foreign array cannot be hashed where it is, and adds little beside a fine value."""
    fine = ("float4", "float8", "numeric", "timestamp", "timestamptz", "uuid")
    if not any(types[text].type_name in fine for text in texts):
        return texts
    return [t for t in texts if not (types.is_foreign(t) and types[t].category == "A")]


def _hashable(text: SqlText, types: Types) -> tuple[str, SqlText, str]:
    """A hash function, the value in its type, and what stands for NULL."""
    column = types[text]
    name = column.type_name
    if name in (*INTEGERS, "bool"):
        value = cast(text, column, "int4") if name == "bool" else text
        return "hashint8extended", value, "-7046029254386353131"
    if name in ("date", "timestamp", "timestamptz"):
        value = in_utc(text) if name == "timestamptz" else cast(text, column, "timestamp")
        return "timestamp_hash_extended", value, "'-infinity'"
    if name == "uuid":
        return "uuid_hash_extended", text, f"'{'0' * 32}'"
    if is_number(column):
        return "hashfloat8extended", as_number(text, column).text, "'NaN'"
    level = as_level(text, column).text
    if not types.is_plain_text(text):
        level = SqlText.of(level.wrapped(), '::text COLLATE "C"')
    return "hashtextextended", level, "chr(1)"


def in_utc(instant: SqlText) -> SqlText:
    return SqlText.of("timezone(INTERVAL '0',", instant, ")")


def _domain(a: Column, b: Column) -> str | None:
    """The type in which PostgreSQL compares the two, if equality there is equality of bytes."""
    names = {a.type_name, b.type_name}
    if names <= set(INTEGERS):
        return "integer"
    if names <= {*INTEGERS, "numeric"}:
        return "numeric"
    if names <= set(_TEXTS):
        return "bpchar" if "bpchar" in names and "text" not in names else "text"
    if names == {"date", "timestamp"}:
        return "timestamp"
    simple = ("bool", "date", "timestamp", "timestamptz", "time", "uuid")
    if a.type_oid == b.type_oid and (a.type_name in simple or a.category == "E"):
        return a.type_name if a.type_name in simple else f"enum {a.type_oid}"
    return None


def _key(text: SqlText, column: Column, domain: str) -> Key:
    if domain in ("integer", "bool"):
        level = as_level(text, column)
        return Key(level.text, level.carrier, domain, text)
    if domain == "date":
        date = text.wrapped()
        finite = SqlText.of("CASE WHEN isfinite(", date, ") THEN", date, "- DATE '2000-01-01'")
        infinite = SqlText.of("ELSE date_cmp(", date, ", DATE '2000-01-01') * 2147483647 END")
        return Key(SqlText.of(finite, infinite), "int4", domain, text)
    if domain in ("timestamp", "timestamptz", "time"):
        form = SqlText.of(f"encode({domain}_send(", cast(text, column, domain), "), 'hex')")
        return Key(form, "text", domain, text)
    if domain == "numeric":
        form = SqlText.of("trim_scale(", cast(text, column, "numeric"), ")::text")
        return Key(form, "text", domain, text)
    if domain == "bpchar" and column.type_name != "bpchar":
        return Key(SqlText.of(text.wrapped(), "::bpchar::text"), "text", domain, None)
    return Key(cast(text, column, "text"), "text", domain, text)
