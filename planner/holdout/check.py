"""Putting the check for copies to the server: which columns are sampled, and the keys it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isnan

import numpy as np

from joinfit.planner.features.roles import Features, number_value
from joinfit.planner.features.values import Types, hashed, kind_of
from joinfit.planner.holdout.copies import GROWTH, Finding, Floats, Role, Telling, find_copies
from joinfit.planner.holdout.identical_rows import KeylessSplit, choose_keyless_split
from joinfit.planner.holdout.label_row import Key, columns_in
from joinfit.planner.holdout.sample import sample_query, shards_suspect, unpack
from joinfit.planner.holdout.split import all_null
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.sampling import SAMPLE_ROWS
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.node import Node
from joinfit.sql.describe import Column

_MOST_COLUMNS = 48


@dataclass(frozen=True)
class Candidate:
    """A column that may tell the copies."""

    text: SqlText
    value: SqlText  # as a float8: the number itself, or else a hash
    role: Role = "category"


class Probe:
    """The sample of one branch of the query, taken at the node that holds the label's key.

    Its columns are a hash of that key, the label, and then the `candidates`.
    """

    def __init__(
        self,
        node: Node,
        keys: list[Key],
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
        numbers = {f.column: f for f in reversed(features.numbers[1:])}
        if features.target == "number":
            numbers[name] = features.numbers[0]
        read = {feature.column for feature in (*features.read, *features.coded)}

        def candidate(column: str) -> Candidate:
            if column not in numbers:
                role: Role = "category" if column in read else "id"
                return replace(self._hashed([outputs[column]]), role=role)
            value = number_value(numbers[column], outputs[column], columns[column]).text
            text = value if numbers[column].element else outputs[column]
            return Candidate(text, SqlText.of(value.wrapped(), "::float8"), "number")

        if label.aliases <= node.aliases:
            self.label, label_parts = candidate(name), frozenset[tuple[str, str]]()
        else:
            # The label spans nodes, so the columns that it reads here stand for it.
            label_parts = label.columns
            own = [text for text in columns_in(label) if text.aliases <= node.aliases]
            self.label = self._hashed(own or keys[0])

        def is_here(text: SqlText) -> bool:
            is_of_label = text == label or text.columns == {label.column}
            return bool(text.aliases) and text.aliases <= node.aliases and not is_of_label

        names = [
            column
            for column, text in outputs.items()
            if is_here(text) and text.columns.isdisjoint(label_parts)
            if column in numbers or kind_of(columns[column]) != "array"
        ]
        # Of a wide table, ids and categories come first, and then numbers from all across it.
        spread = [column for column in names if column in numbers]
        spread = spread[:: -(-len(spread) // _MOST_COLUMNS) or 1]
        names = [column for column in names if column not in numbers][:_MOST_COLUMNS] + spread
        self.candidates = {column: candidate(column) for column in names}
        for key in node.keys.values():
            text = key.original
            if text and text.column and is_here(text) and text not in outputs.values():
                self.candidates.setdefault(".".join(text.column), self._hashed([text]))

    def query(self, scale: int = 1) -> str:
        sampled = [self._hashed(self._keys[0]), self.label, *self.candidates.values()]
        query = sample_query(self.node, [each.value for each in sampled], scale)
        if not any(source.partitions for source in self.node.sources):
            return query
        columns = [text for each in self.candidates.values() for text in columns_in(each.text)]
        suspected = shards_suspect(self.node, self._label_columns, columns, self._types)
        return f"SELECT CASE WHEN {suspected} THEN ({query}) END"

    def keys_by(self, columns: Sequence[Telling]) -> list[Key]:
        """Return the keys that keep the copies together, in place of those of the label's row."""
        [own, *spare] = self._keys
        chosen = [[self.candidates.get(name, self.label) for name in c.names] for c in columns]
        if not (columns[0].common or spare):
            return [[candidate.text for candidate in chosen[0]]]
        arms = []
        if spare:
            arms.append(SqlText.of("WHEN", all_null(own), "THEN NULL"))
        for column, candidates in zip(columns, chosen, strict=True):
            applies = _is_uncommon(candidates[0], column.common)
            key = hashed([candidate.text for candidate in candidates], self._types, 0)
            arms.append(SqlText.of("WHEN", applies, "THEN", key))
        return [[SqlText.of("CASE", *arms, "ELSE", hashed(own, self._types, 0), "END")], *spare]

    def _hashed(self, texts: list[SqlText]) -> Candidate:
        self._types.learn(texts)
        value = SqlText.of("(", hashed(texts, self._types, 0), ">> 11)::float8")
        return Candidate(
            texts[0], SqlText.of("CASE WHEN NOT", all_null(texts), "THEN", value, "END")
        )


def _is_uncommon(candidate: Candidate, common: Sequence[float]) -> SqlText:
    if not common:
        return SqlText.of("true")
    listed = ",".join(repr(value) for value in common if not isnan(value))
    differs = SqlText.of(candidate.value.wrapped(), f"<> ALL ('{{{listed}}}'::float8[])")
    return SqlText.of(candidate.text.wrapped(), "IS NOT NULL AND", differs)


@dataclass(frozen=True)
class Verdict:
    copies: Sequence[Telling] = ()
    keyless: KeylessSplit = KeylessSplit.ALL_COLUMNS  # if there are no copies, and no primary key
    features: Telling | None = None  # those that `KeylessSplit.FEATURES` stands for
    key_repeats: bool = False  # a primary key is in several of a node's rows


def check(
    probes: Sequence[Probe], samples: Sequence[bytes | None], label: str, server: ServerProbes
) -> Verdict:
    """Judge the samples of all branches together, as a copy may be in another branch.

    A larger sample is taken only if the first is suspicious, but holds too few pairs.
    """
    key, values, columns = _pooled(probes, samples)
    finding = _find(probes, key, values, columns, label)
    if finding.undecided and not finding.columns and max(p.node.rows for p in probes) > SAMPLE_ROWS:
        larger = [
            row[0] for row in summarise_samples(server, [probe.query(GROWTH) for probe in probes])
        ]
        finding = _find(probes, *_pooled(probes, larger), label)
    kinds = len(np.unique(key))
    if all(probe.is_primary for probe in probes):
        return Verdict(finding.columns, key_repeats=kinds < len(key))
    if finding.columns:
        return Verdict(finding.columns)
    columns.pop(probes[0].weight, None)
    table_rows = sum(probe.node.rows for probe in probes)
    keyless = choose_keyless_split(key, values, list(columns.values()), table_rows)
    return Verdict(keyless=keyless, features=Telling(tuple(columns)))


def _pooled(
    probes: Sequence[Probe], samples: Sequence[bytes | None]
) -> tuple[Floats, Floats, dict[str, Floats]]:
    """Return the key, the label and the candidates of all the labelled rows, in random order."""
    names = [name for name in probes[0].candidates if all(name in p.candidates for p in probes)]
    parts = []
    for probe, packed in zip(probes, samples, strict=True):
        places = [2 + list(probe.candidates).index(name) for name in names]
        parts.append(unpack(packed, 2 + len(probe.candidates))[:, [0, 1, *places]])
    rows = np.concatenate(parts)
    labelled = np.flatnonzero(~np.isnan(rows[:, 1]))
    key, label, *columns = rows[np.random.default_rng(0).permutation(labelled)].T.copy()
    return key, label, dict(zip(names, columns, strict=True))


def _find(
    probes: Sequence[Probe], key: Floats, label: Floats, columns: dict[str, Floats], name: str
) -> Finding:
    if all(probe.is_primary for probe in probes):
        # The repeats of one row stay together already. Each row counts once, and a column that
        # differs between its repeats would part them.
        _, first, row = np.unique(key, return_index=True, return_inverse=True)
        if len(first) < len(key):
            kept = np.sort(first)
            label = label[kept]
            columns = {
                each: column[kept]
                for each, column in columns.items()
                if np.array_equal(column, column[first][row], equal_nan=True)
            }
    roles = {each: probes[0].candidates[each].role for each in columns}
    is_number = all(probe.label.role == "number" for probe in probes)
    return find_copies(label, columns, roles, name if is_number else None)
