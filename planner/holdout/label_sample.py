"""Choose the columns that are sampled in the search for copies, and make split keys of them.

*Copies* are rows that repeat one observation of the label. The *split key* is hashed to choose a
row's fold, so copies must share it.

A *candidate* is any column of the label's node in the join tree that is not derived from the label
itself. Numbers are sampled as they are, and other values as hashes. If `order_id` turns out to
identify the copies, but not where it is NULL, the split key becomes

    CASE WHEN order_id IS NOT NULL THEN <hash of order_id> ELSE <hash of the row's key> END
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, isnan

from joinfit.planner.features.hashing import hashed
from joinfit.planner.features.roles import Features, number_value
from joinfit.planner.features.types import Types
from joinfit.planner.features.values import kind_of
from joinfit.planner.holdout.copies import (
    ColumnRole,
    CopyKey,
)
from joinfit.planner.holdout.label_row import RowKey, columns_in
from joinfit.planner.holdout.sample import sample_query, shards_suspect
from joinfit.planner.holdout.split import all_null
from joinfit.planner.parse.text import ColumnId, SqlText
from joinfit.planner.tree.node import Node
from joinfit.sql.describe import Column

_MAX_COLUMNS = 48  # At most this many numbers are sampled, and as many other columns.
_DROPPED_HASH_BITS = 11  # The 53 bits that remain fit a float8 exactly.


@dataclass(frozen=True)
class Candidate:
    """A column that may identify the copies."""

    text: SqlText
    value: SqlText  # what is sampled, as a float8: the number itself, or else a hash
    role: ColumnRole = "category"


class LabelSample:
    """The sample of one branch of the query, taken at the node that holds the label's key.

    Its columns are a hash of that key, the label, and then the `candidates`.
    """

    def __init__(
        self,
        node: Node,
        keys: list[RowKey],
        is_primary: bool,
        outputs: Mapping[str, SqlText],
        columns: Mapping[str, Column],
        features: Features,
        types: Types,
    ) -> None:
        self.node, self.is_primary = node, is_primary
        self._keys, self._types = keys, types
        self.weight = features.weight.column if features.weight else ""
        name = features.numbers[0].column
        label = outputs[name]
        self._label_columns = columns_in(label)
        # An array is represented by its first element.
        numbers = {f.column: f for f in reversed(features.numbers[1:])}
        if features.target == "number":
            numbers[name] = features.numbers[0]
        read = {feature.column for feature in (*features.read, *features.coded)}

        def candidate(column: str) -> Candidate:
            if column not in numbers:
                role: ColumnRole = "category" if column in read else "id"
                return replace(self._hashed([outputs[column]]), role=role)
            value = number_value(numbers[column], outputs[column], columns[column]).text
            text = value if numbers[column].element else outputs[column]
            return Candidate(text, SqlText.of(value.wrapped(), "::float8"), "number")

        if label.aliases <= node.aliases:
            self.label = candidate(name)
            label_parts = frozenset[ColumnId]()
        else:
            # The label spans nodes, so the columns that it reads here stand for it.
            label_parts = label.columns
            local = [text for text in columns_in(label) if text.aliases <= node.aliases]
            self.label = self._hashed(local or keys[0])

        def may_identify_copies(text: SqlText) -> bool:
            is_the_label = text == label or text.columns == {label.column}
            return bool(text.aliases) and text.aliases <= node.aliases and not is_the_label

        names = [
            column
            for column, text in outputs.items()
            if may_identify_copies(text) and text.columns.isdisjoint(label_parts)
            if column in numbers or kind_of(columns[column]) != "array"
        ]
        # Of a wide table, ids and categories come first, and then numbers from all across it.
        numeric = [column for column in names if column in numbers]
        step = max(ceil(len(numeric) / _MAX_COLUMNS), 1)
        names = [column for column in names if column not in numbers][:_MAX_COLUMNS]
        names += numeric[::step]
        self.candidates = {column: candidate(column) for column in names}
        for key in node.keys.values():  # a join key may identify copies without being selected
            text = key.original
            if text and text.column and may_identify_copies(text) and text not in outputs.values():
                self.candidates.setdefault(".".join(text.column), self._hashed([text]))

    def query(self, scale: int = 1) -> str:
        """Write the query that takes the sample, at `scale` times its usual size."""
        sampled = [self._hashed(self._keys[0]), self.label, *self.candidates.values()]
        query = sample_query(self.node, [column.value for column in sampled], scale)
        if not any(source.partitions for source in self.node.sources):
            return query
        columns = [text for c in self.candidates.values() for text in columns_in(c.text)]
        suspected = shards_suspect(self.node, self._label_columns, columns, self._types)
        return f"SELECT CASE WHEN {suspected} THEN ({query}) END"

    def keys_by(self, columns: Sequence[CopyKey]) -> list[RowKey]:
        """Return the keys that keep the copies together, in place of those of the label's row."""
        row_key, *fallback_keys = self._keys
        chosen = [[self.candidates.get(name, self.label) for name in c.names] for c in columns]
        if not (columns[0].common or fallback_keys):
            return [[candidate.text for candidate in chosen[0]]]
        arms = []
        if fallback_keys:
            arms.append(SqlText.of("WHEN", all_null(row_key), "THEN NULL"))
        for column, candidates in zip(columns, chosen, strict=True):
            applies = _is_uncommon(candidates[0], column.common)
            key = hashed([candidate.text for candidate in candidates], self._types, 0)
            arms.append(SqlText.of("WHEN", applies, "THEN", key))
        otherwise = hashed(row_key, self._types, 0)
        return [[SqlText.of("CASE", *arms, "ELSE", otherwise, "END")], *fallback_keys]

    def _hashed(self, texts: list[SqlText]) -> Candidate:
        self._types.learn(texts)
        value = SqlText.of("(", hashed(texts, self._types, 0), f">> {_DROPPED_HASH_BITS})::float8")
        return Candidate(
            texts[0], SqlText.of("CASE WHEN NOT", all_null(texts), "THEN", value, "END")
        )


def _is_uncommon(candidate: Candidate, common: Sequence[float]) -> SqlText:
    """Write a condition that a column has a value at which it identifies copies."""
    if not common:
        return SqlText.of("true")
    listed = ",".join(repr(value) for value in common if not isnan(value))
    differs = SqlText.of(candidate.value.wrapped(), f"<> ALL ('{{{listed}}}'::float8[])")
    return SqlText.of(candidate.text.wrapped(), "IS NOT NULL AND", differs)
