"""Render a SQLAlchemy `select()` as SQL text.

A model's query is stored and may be run again later, so its parameters are written in as literals.
"""

from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import sql
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.types import TypeEngine

from joinfit.errors import QueryError

# The engine never connects. Its named parameters keep each % single.
_DIALECT = sa.create_engine("postgresql+psycopg://", paramstyle="named").dialect


def text_of(query: object) -> object:
    """Return the SQL of a `select()`, a union or a `text()`. Return anything else unchanged."""
    if not isinstance(query, sa.SelectBase | sa.TextClause):
        return query
    try:
        query.compile(dialect=_DIALECT).construct_params()  # a missing value would become NULL
        return str(_Compiler(_DIALECT, query, compile_kwargs={"literal_binds": True}))
    except (sa.exc.SQLAlchemyError, psycopg.Error) as error:
        reason = str(error.args[0]).partition("\n")[0]
        raise QueryError(f"the select() cannot be written as SQL: {reason}") from None


class _Compiler(PGCompiler):
    """A compiler that has psycopg write the literals.

    SQLAlchemy's own literals lack type casts, and guess at the server's rules for escapes.
    """

    def render_literal_value(self, value: Any, type_: TypeEngine[Any]) -> str:
        implementation = type_.dialect_impl(self.dialect)
        process = implementation.bind_processor(self.dialect)
        value = process(value) if process else value
        text = f"({sql.Literal(value).as_string().strip()})"
        if isinstance(value, float):
            text += "::float8"  # it would be read as numeric
        if implementation.render_bind_cast:
            return str(self.render_bind_cast(type_, implementation, text))  # type: ignore[no-untyped-call]
        return text
