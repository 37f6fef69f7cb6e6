"""Sub-selects that read the row around them, and which of its rows get the same answer."""

from dataclasses import dataclass

from joinfit.planner import clauses
from joinfit.planner.clauses import Item, Join, Select
from joinfit.planner.plainness import summarises
from joinfit.planner.query import Query, Relation
from joinfit.planner.text import Piece, Text, Unsupported
from joinfit.sql.catalog import Catalog, Table
from joinfit.sql.quoting import identifier


@dataclass(frozen=True)
class Correlated:
    """A sub-select whose outer columns are bound. Its own are as the user wrote them."""

    text: Text
    select: Select | None  # unless it is more than one SELECT
    arguments: list[Text]  # the outer values that its result depends on
    by_equality: bool  # it reads one relation, by those alone, so other values find other rows

    @classmethod
    def of(cls, text: Text) -> "Correlated":
        text = text.unwrapped(query=True)
        select = clauses.cut_select(text)
        if select is None or select.where is None:
            return cls(text, select, columns_of(text), False)
        matched, rest = [], [*select.items, *select.from_items, select.distinct_on, select.tail]
        for condition in clauses.conjuncts(select.where):
            outer = [side for side in clauses.equality(condition) or () if side.columns]
            if len(outer) == 1 and is_outer(outer[0]):
                matched += outer
            else:
                rest.append(condition)
        others = columns_of(Text.of(*rest))
        arguments = list(dict.fromkeys(matched + others))
        return cls(text, select, arguments, not others and len(_items(select)) == 1)

    def output(self, place: int) -> Text | None:
        """Without its alias. None if a star hides which it is."""
        if self.select is None or any(item.pieces[-1].key == "*" for item in self.select.items):
            return None
        item = self.select.items[place]
        if item.key(len(item) - 2) == "AS":
            return item[:-2]
        follows_value = len(item) > 1 and (item.pieces[-2].column or item.key(len(item) - 2) == ")")
        return item[:-1] if follows_value and item.pieces[-1].is_name else item

    def keyed(self, label: Text, catalog: Catalog) -> Text | None:
        """It, with one more column: the key, as text, of the row that `label` is read from."""
        if self.select is None or self.text.key(0) != "SELECT" or summarises(self.select, catalog):
            return None
        for item in _items(self.select):
            table = catalog.tables.get(item.body.sql)
            if table and not item.columns and _reads(label, item.alias or table.name, table):
                alias = item.alias or table.name
                named = [
                    name
                    for name in table.columns
                    if _reads(self.text, alias, table, name) or label == Text.of(identifier(name))
                ]
                key = ", ".join(
                    f"{identifier(alias)}.{identifier(name)}" for name in table.primary_key or named
                )
                end = next(i for i in self.text.find("FROM") if self.text.key(i - 1) != "DISTINCT")
                return Text.of(self.text[:end], f", ROW({key})::text", self.text[end:])
        return None


def sought_in(query: Query, padded: Relation) -> list[Text]:
    """The values of the other relations by which an outer join finds this one's rows."""
    [source] = (source for source in query.sources if padded.alias in source.aliases)
    conditions, own = source.on, source.aliases
    if conditions is None:  # a FULL JOIN, which has its condition in its text
        join, own = source.text.unwrapped(), frozenset([padded.alias])
        every = clauses.conjuncts(join[join.find("ON")[-1] + 1 :])
        conditions = [condition for condition in every if padded.alias in condition.aliases]
    sides = [side for text in conditions for side in clauses.equality(text) or columns_of(text)]
    values = (
        value
        for side in (*sides, *columns_of(padded.text))
        for value in (columns_of(side) if side.aliases & own else [side])
        if value.columns and not value.aliases & own
        if all(name != "*" for _, name in value.columns)
    )
    return list(dict.fromkeys(values))


def columns_of(text: Text) -> list[Text]:
    """Each bound column that it reads, once."""
    return list(dict.fromkeys(Text([piece]) for piece in text.pieces if piece.column))


def is_outer(text: Text) -> bool:
    """Whether it reads nothing but bound columns, and so means the same outside its sub-select."""
    return not (text.has_subquery or any(_own_columns(text)))


def _own_columns(text: Text) -> list[tuple[str | None, Piece]]:
    """The words that may be unbound columns, each with its qualifier."""
    return [
        (text.pieces[i - 2].name if text.key(i - 1) == "." else None, piece)
        for i, piece in enumerate(text.pieces)
        if piece.is_name and text.key(i + 1) not in ("(", ".") and text.key(i - 1) != "::"
        if piece.key not in _KEYWORDS and text.key(i - 2) != "EXTRACT"
    ]


_KEYWORDS = frozenset(
    ("AND", "AS", "CASE", "ELSE", "END", "FALSE", "FROM", "INTERVAL", "IS", "NOT", "NULL", "OR")
) | {"THEN", "TRUE", "WHEN"}


def _reads(text: Text, alias: str, table: Table, column: str | None = None) -> bool:
    """Whether it names that column of a FROM item, or else any."""
    wanted = [column] if column else table.columns
    return any(of in (None, alias) and piece.name in wanted for of, piece in _own_columns(text))


def _items(select: Select) -> list[Item]:
    try:
        trees = [clauses.cut_joins(text) for text in select.from_items]
    except Unsupported:
        return []
    while any(isinstance(tree, Join) for tree in trees):
        trees = [s for t in trees for s in ((t.left, t.right) if isinstance(t, Join) else (t,))]
    return [tree for tree in trees if isinstance(tree, Item)]
