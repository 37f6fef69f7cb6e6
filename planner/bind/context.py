"""Track which WITH queries are in scope while the planner descends into a query."""

from dataclasses import dataclass, field, replace

from joinfit.planner.parse.clauses import cut_with, is_recursive
from joinfit.planner.parse.names import Names
from joinfit.planner.parse.text import SqlText
from joinfit.sql.quoting import identifier


@dataclass(frozen=True)
class Context:
    """A place in a query or view, with the WITH queries that are in scope there.

    `enter` cuts each WITH clause off the text, and keeps its queries in `common_tables`.
    """

    names: Names
    common_tables: dict[int, "Definition"] = field(default_factory=dict)  # by `CommonTable.offset`

    def enter(self, query: SqlText) -> tuple["Context", SqlText]:
        """Return the context inside a query, and its text without WITH or outer parentheses."""
        clause, body = cut_with(query.unwrapped(query=True))
        context = self
        for table in clause.tables:
            if clause.recursive:
                # It may read itself and those after it, so it keeps the whole clause.
                whole = SqlText.of(clause.text, f"SELECT * FROM {identifier(table.name)}")
                definition = Definition(table.name, [], whole, self, materialized=True)
            else:
                definition = Definition(
                    table.name, table.columns, table.body, context, table.materialized
                )
            common_tables = context.common_tables | {table.offset: definition}
            context = replace(context, common_tables=common_tables)
        if len(body.unwrapped(query=True)) < len(body):
            return context.enter(body)
        return context, body


@dataclass(frozen=True)
class Definition:
    """The query that a view, WITH query or sub-select stands for."""

    name: str
    columns: list[str]  # the names that it gives to the first columns of `body`
    body: SqlText
    context: Context  # where `body` was written
    materialized: bool = False
    guarded: bool = False  # `body` may be studied, but the rows must be read through the view

    @property
    def is_recursive(self) -> bool:
        """Whether it is a query of a WITH RECURSIVE clause."""
        return self.materialized and is_recursive(self.body)
