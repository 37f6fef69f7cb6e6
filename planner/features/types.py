"""Find the types that PostgreSQL gives to a query's expressions, in as few round trips as possible.

The planner never infers a type. The type of a table's plain column is in the catalog already, and
for anything else the server is asked to describe a SELECT of the expressions.
"""

from collections.abc import Iterable, Mapping

from joinfit.planner.bind.query import Query, Relation, from_clause
from joinfit.planner.features.values import TEXTS
from joinfit.planner.parse.text import SqlText
from joinfit.planner.probes import ServerProbes
from joinfit.sql.describe import Column, built_in_column

_MAX_COLUMNS = 1600  # in one SELECT; PostgreSQL's limit is 1,664


class Types:
    """The types of expressions over a query's relations. `types[text]` gives one."""

    def __init__(self, query: Query, server: ServerProbes) -> None:
        self._from = from_clause(query.sources).sql
        self._relations = query.relations
        self._server = server
        self._described = query.described
        self._columns: dict[SqlText, Column] = {}
        self._loose: set[SqlText] = set()

    def learn(self, texts: Iterable[SqlText]) -> None:
        """Find the types of several expressions at once, so that later look-ups cost nothing."""
        fresh = [text for text in dict.fromkeys(texts) if text not in self._columns]
        if not fresh:
            return
        for text in fresh:
            if column := _stored_column(text, self._relations) or self._described.get(text):
                self._columns[text] = column
        if unknown := [text for text in fresh if text not in self._columns]:
            select = f"SELECT {SqlText.join(',', unknown).sql} FROM {self._from}"
            self._columns |= zip(unknown, self._server.describe(select, check=False), strict=True)
        strings = [text for text in fresh if self._columns[text].type_name in TEXTS]
        bytewise = self._server.compare_bytewise([text.sql for text in strings], self._from)
        self._loose |= {text for text, plain in zip(strings, bytewise, strict=True) if not plain}

    def __getitem__(self, text: SqlText) -> Column:
        if text not in self._columns:
            self.learn([text])
        return self._columns[text]

    def has_loose_collation(self, text: SqlText) -> bool:
        """Say whether an expression is a text whose collation takes different bytes as equal."""
        return self[text].type_name in TEXTS and text in self._loose

    def is_plain_text(self, text: SqlText) -> bool:
        """Say whether an expression is a text column whose own collation compares bytes."""
        return bool(text.column) and self[text].type_name in TEXTS and text not in self._loose

    def is_foreign(self, text: SqlText) -> bool:
        """Say whether an expression reads a foreign table."""
        tables = (self._relations[alias].table for alias in text.aliases)
        return any(table and table.remote for table in tables)

    def pages(self, text: SqlText) -> int:
        """Count the pages of the tables that an expression reads."""
        tables = (self._relations[alias].table for alias in text.aliases)
        return sum(table.pages for table in tables if table)


def result_columns(
    query: Query, server: ServerProbes, others: Iterable[SqlText] = ()
) -> list[Column]:
    """Return the types of a query's outputs.

    If the server must be asked, it is asked about `others` too, for `Types` to find later.
    """
    relations = query.relations
    known = [column for text in query.outputs if (column := _stored_column(text, relations))]
    if len(known) == len(query.outputs):
        return known
    texts = list(query.outputs)
    if not query.indivisible:
        unknown = [text for text in others if not _stored_column(text, relations)]
        texts += unknown[: max(_MAX_COLUMNS - len(texts), 0)]
    columns = server.describe(query.select(texts).sql, check=False)
    query.described |= zip(texts, columns, strict=True)
    return columns[: len(query.outputs)]


def _stored_column(text: SqlText, relations: Mapping[str, Relation]) -> Column | None:
    """Return the type of a table's plain column, if the catalog has told it already."""
    alias, name = text.column or ("", "")
    table = relations[alias].table if alias in relations else None
    return built_in_column(name, table.columns.get(name, 0)) if table else None
