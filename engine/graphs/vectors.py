"""The base of all trained graph models. Using one needs neither Torch nor the database.

A bipartite graph has two *sides*, each of which is named after the query's column for it. The rows
of the first side's vectors come before those of the second's.
"""

import datetime
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from psycopg import adapters
from psycopg.pq import Format

from joinfit.engine.fitted.model import Model
from joinfit.engine.frames import Rows, embeddings_frame
from joinfit.engine.graphs.reading import Reading
from joinfit.engine.graphs.run import GraphRun
from joinfit.engine.graphs.validation import check_graph_record
from joinfit.engine.job import Job
from joinfit.engine.options import Option, check_option
from joinfit.engine.record import Record, Vertices
from joinfit.errors import DataError, OptionError
from joinfit.graph.adjacency import Float32Array
from joinfit.graph.links import nearest_rows, row_lengths
from joinfit.sql.session import Session

_UUID = adapters.types["uuid"].oid
_from_bytes = cast(Any, adapters.get_loader(_UUID, Format.BINARY))(_UUID).load


def _uuid(text: str) -> Any:
    """Parse a UUID with the driver's loader, which takes a third of the time of `UUID`."""
    if len(text) != 36 or len(raw := bytes.fromhex(text.replace("-", ""))) != 16:
        return UUID(text)
    return _from_bytes(raw)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: bool(["f", "t", "false", "true"].index(text.lower()) % 2),
    "bytea": lambda text: bytes.fromhex(text[2:]) if text[:2] == "\\x" else text,
    "date": datetime.date.fromisoformat,
    "float4": float,
    "float8": float,
    "int8": int,
    "numeric": Decimal,
    "timestamp": datetime.datetime.fromisoformat,
    "timestamptz": datetime.datetime.fromisoformat,
    "uuid": _uuid,
}


class Match(NamedTuple):
    """A vertex and its score. `side` is None unless the graph is bipartite."""

    vertex: Any
    score: float
    side: str | None


class VectorModel(Model):
    """A model that holds a vector for each id."""

    REQUIRED: ClassVar[str | None] = None  # an option that the type cannot do without

    def __init__(self, record: Record, session: Session) -> None:
        check_graph_record(record)
        super().__init__(record, session)

    @classmethod
    def train(cls, job: Job) -> Record:
        cls._check(job)
        with GraphRun.of(job) as run:
            return cls._train(job, run)

    @classmethod
    @abstractmethod
    def _train(cls, job: Job, run: GraphRun) -> Record: ...

    @classmethod
    def explain(cls, job: Job) -> str:
        cls._check(job)
        return job.read(lambda snapshot: Reading(job, snapshot).plan())

    @classmethod
    def _check(cls, job: Job) -> None:
        if cls.REQUIRED and job.options[cls.REQUIRED] is None:
            raise OptionError(f"option {cls.REQUIRED} is required: a query of (vertex, value) rows")

    @property
    def sides(self) -> list[str] | None:
        """The side of each row of `embeddings()`, by its column's name. None unless bipartite."""
        return self._vertices.sides

    def embeddings(self, side: str | None = None) -> tuple[NDArray[Any], Float32Array]:
        """Return the ids, of shape (n,), and their vectors, of shape (n, dim).

        The ids have the type that they have in the database. `side` picks one side of a bipartite
        graph.
        """
        spans = self._spans if side is None else {side: self._span(side)}
        rows = slice(
            min(span.start for span in spans.values()), max(span.stop for span in spans.values())
        )
        types = {self._type_of(span.start) for span in spans.values()}
        ids = np.fromiter(self._ids[rows], np.int64 if types == {"int8"} else object)
        return ids, self._vertices.vectors[rows].copy()

    def embeddings_frame(self, side: str | None = None, library: str = "pandas") -> Any:
        """Return `embeddings()` as a data frame of `library`, which is "pandas" or "polars"."""
        return embeddings_frame(*self.embeddings(side), None if side else self.sides, library)

    def nearest(self, vertex: Any, k: int = 10, side: str | None = None) -> Rows[Match]:
        """Return the `k` vertices of the same side that are most similar to `vertex`, by cosine."""
        row, vectors = self._row(vertex, side), self._vertices.vectors
        span = self._spans[self._side_of(row)]
        best, cosines = nearest_rows(vectors, self._lengths, row, span, checked_k(k))
        return self._matches(best, cosines.clip(-1, 1))

    @property
    def _vertices(self) -> Vertices:
        assert self.record.vertices is not None
        return self.record.vertices

    @cached_property
    def _spans(self) -> dict[str | None, slice]:
        """The rows of each side. A graph that is not bipartite has the one side None."""
        split, size = self.record.parameters["split"], len(self._vertices.ids)
        spans = [slice(0, split), slice(split, size)] if split else [slice(0, size)]
        return {self._side_of(span.start): span for span in spans}

    @cached_property
    def _ids(self) -> list[Any]:
        """The id of each row, as a Python value."""
        values = []
        for span in self._spans.values():
            values += values_of(self._vertices.ids[span], self._type_of(span.start))
        return values

    @cached_property
    def _row_by_id(self) -> dict[str | None, dict[Any, int]]:
        """For each side, the row of each id, by its value and by its text."""
        return {
            side: {
                key: row
                for keys in (self._vertices.ids, self._ids)
                for row, key in enumerate(keys[span], span.start)
            }
            for side, span in self._spans.items()
        }

    @cached_property
    def _lengths(self) -> Float32Array:
        return row_lengths(self._vertices.vectors)

    def _side_of(self, row: int) -> str | None:
        return self.sides[row] if self.sides else None

    def _type_of(self, row: int) -> str:
        return str(self.record.parameters["id_types"][0 if row == 0 else -1])

    def _span(self, side: str) -> slice:
        if side not in self._spans:
            known = f"its sides are {' and '.join(map(str, self._spans))}" if self.sides else ""
            raise OptionError(f"there is no side {side!r}: {known or 'the graph is not bipartite'}")
        return self._spans[side]

    def _row(self, vertex: Any, side: str | None, *, first_side_wins: bool = False) -> int:
        """Find a vertex's row, by its value or by its text."""
        checked_id(vertex)
        if side is not None:
            self._span(side)
        searched = {name: rows for name, rows in self._row_by_id.items() if side in (None, name)}
        found = [rows[vertex] for rows in searched.values() if vertex in rows]
        if not found and isinstance(vertex, str):  # another spelling, as of a uuid in capitals
            for name, rows in searched.items():
                [value] = values_of([vertex], self._type_of(self._spans[name].start))
                if value in rows:
                    found.append(rows[value])
        if not found:
            raise DataError(f"the model has no vector for {side or 'id'} {vertex!r}")
        if len(found) > 1 and not first_side_wins:
            first, second = self._spans
            raise OptionError(
                f"{vertex!r} is on both sides: give side={first!r} or side={second!r}"
            )
        return found[0]

    def _matches(self, rows: Iterable[Any], scores: Float32Array) -> Rows[Match]:
        pairs = zip(rows, scores.tolist(), strict=True)
        matches = (Match(self._ids[row], score, self._side_of(row)) for row, score in pairs)
        return Rows(matches, Match._fields)


def checked_id(vertex: Any) -> Hashable:
    """Return a vertex's id, or raise `DataError` for a list or the like."""
    if not isinstance(vertex, Hashable):
        raise DataError(f"a vertex is one id, not a {type(vertex).__name__}")
    return vertex


def checked_k(k: int) -> int:
    """Return `k`, or raise `OptionError` unless it is a whole number from 1."""
    return int(check_option(Option("k", "int", 10, at_least=1), k))


def values_of(texts: list[str], type_name: str) -> list[Any]:
    """Convert ids from PostgreSQL's text to Python values.

    They all stay text if Python has no value for one of them, as for the date 'infinity'.
    """
    try:
        return list(map(_PARSERS.get(type_name, str), texts))
    except (ValueError, ArithmeticError):
        return texts
