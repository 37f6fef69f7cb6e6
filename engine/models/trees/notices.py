"""Notices about columns that no tree can use, and about ensembles that fell short."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.models.trees.binning import MIN_LEVEL_ROWS, Bins
from joinfit.engine.models.trees.ensemble import Ensemble
from joinfit.engine.training.notices import constant, of_level_count


def of_columns(blocks: JoinRows, bins: Bins) -> Iterator[str]:
    relations = [*blocks.dimensions, *(chunk.rows for chunk in blocks.chunks)]
    for slot, edges in enumerate(bins.edges, 1):
        if len(edges) == 1:
            columns = (
                r.numbers[:, r.number_columns.index(slot)]
                for r in relations
                if slot in r.number_columns
            )
            nulls = {bool(end) for own in map(np.isnan, columns) for end in (own.any(), own.all())}
            if len(nulls) == 1:
                yield constant(blocks.features.numbers[slot], all_null=True in nulls)
    categories = blocks.features.categories
    for feature, levels, kept in zip(categories, blocks.levels, bins.levels, strict=True):
        if notice := of_level_count(feature, len(levels)):
            yield notice
        elif not len(kept):
            yield (
                f'column "{feature.name}" is not used, as each of its {len(levels):,} levels has'
                f" under {MIN_LEVEL_ROWS} rows: should it be in id_columns?"
            )


def of_ensemble(ensemble: Ensemble, options: Mapping[str, Any]) -> Iterator[str]:
    count = len(ensemble.trees)
    if ensemble.leaves == count:
        yield (
            "the model is a constant: no split improves the fit and leaves min_leaf_rows"
            f" ({options['min_leaf_rows']}) on both sides"
        )
    elif count < options.get("trees", 1):
        yield f"boosting ended with tree {count}, which was either exact or no better than chance"
