"""Check a sample of the data for copies of the label.

A table that was stored from a join repeats its labels, though no SQL shows it. In

    SELECT order_total AS label, order_id, product FROM order_lines

the sample shows that rows with one `order_id` have one label, so that column becomes the split key.
`label_sample` chooses the columns, and `sample` writes the query. `copies` and `identical_rows`
hold the tests.

A *split key* is what is hashed to choose a row's fold, so rows that share it stay together. A
*branch* is one SELECT of a UNION ALL, or the whole of any other query.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from joinfit.planner.holdout.copies import (
    GROWTH,
    CopyKey,
    Finding,
    SampleColumn,
    find_copies,
)
from joinfit.planner.holdout.identical_rows import KeylessSplit, choose_keyless_split
from joinfit.planner.holdout.label_sample import LabelSample
from joinfit.planner.holdout.sample import unpack
from joinfit.planner.physical.sampling import SAMPLE_ROWS
from joinfit.planner.probes import ServerProbes, summarise_samples


@dataclass(frozen=True)
class SampleVerdict:
    """What the samples say about how the rows must be split."""

    copies: Sequence[CopyKey] = ()  # the first that applies to a row is its key
    keyless: KeylessSplit = KeylessSplit.ALL_COLUMNS  # if there are no copies, and no primary key
    features: CopyKey | None = None  # the columns to hash under `KeylessSplit.FEATURES`
    key_repeats: bool = False  # a primary key is in several of a node's rows


def check_for_copies(
    samples: Sequence[LabelSample], packed: Sequence[bytes | None], label: str, server: ServerProbes
) -> SampleVerdict:
    """Judge the samples of all branches together, as a copy may be in another branch.

    A larger sample is taken only if the first is suspicious but holds too few pairs. `packed` has
    the answer to each sample's query, and `label` is the label's name.
    """
    key, values, columns = _pooled(samples, packed)
    finding = _find(samples, key, values, columns, label)
    if (
        finding.undecided
        and not finding.columns
        and max(s.node.rows for s in samples) > SAMPLE_ROWS
    ):
        larger = [
            row[0]
            for row in summarise_samples(server, [sample.query(GROWTH) for sample in samples])
        ]
        finding = _find(samples, *_pooled(samples, larger), label)
    if all(sample.is_primary for sample in samples):
        return SampleVerdict(finding.columns, key_repeats=len(np.unique(key)) < len(key))
    if finding.columns:
        return SampleVerdict(finding.columns)
    columns.pop(samples[0].weight, None)
    table_rows = sum(sample.node.rows for sample in samples)
    keyless = choose_keyless_split(key, values, list(columns.values()), table_rows)
    return SampleVerdict(keyless=keyless, features=CopyKey(tuple(columns)))


def _pooled(
    samples: Sequence[LabelSample], packed: Sequence[bytes | None]
) -> tuple[SampleColumn, SampleColumn, dict[str, SampleColumn]]:
    """Return the key, the label and the candidates of all the labelled rows, in random order."""
    names = [name for name in samples[0].candidates if all(name in s.candidates for s in samples)]
    parts = []
    for sample, answer in zip(samples, packed, strict=True):
        places = [2 + list(sample.candidates).index(name) for name in names]
        parts.append(unpack(answer, 2 + len(sample.candidates))[:, [0, 1, *places]])
    rows = np.concatenate(parts)
    labelled = np.flatnonzero(~np.isnan(rows[:, 1]))
    key, label, *columns = rows[np.random.default_rng(0).permutation(labelled)].T.copy()
    return key, label, dict(zip(names, columns, strict=True))


def _find(
    samples: Sequence[LabelSample],
    key: SampleColumn,
    label: SampleColumn,
    columns: dict[str, SampleColumn],
    name: str,
) -> Finding:
    """Search the pooled sample for columns that identify copies. `name` is the label's."""
    if all(sample.is_primary for sample in samples):
        # The repeats of one row stay together already. Each row counts once, and a column that
        # differs between its repeats would separate them.
        _, first, row = np.unique(key, return_index=True, return_inverse=True)
        if len(first) < len(key):
            kept = np.sort(first)
            label = label[kept]
            columns = {
                candidate: column[kept]
                for candidate, column in columns.items()
                if np.array_equal(column, column[first][row], equal_nan=True)
            }
    roles = {candidate: samples[0].candidates[candidate].role for candidate in columns}
    is_number = all(sample.label.role == "number" for sample in samples)
    return find_copies(label, columns, roles, name if is_number else None)
