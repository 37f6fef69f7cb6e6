"""Keeping a join's covariance in a model's record, so that the model can be fitted again.

The covariance is a matrix Σ for each fold, which sums the products of pairs of features (see
`join/covariance/sigma.py`).

The manual calls these sums the model's aggregates. They are stored as four arrays: a JSON header,
the dense block of each fold's Σ, and the coordinates and values of all the sparse blocks. Those
stand side by side in one matrix: `Moments.expansion`, and then each fold's `Sigma.cross` and
`Sigma.half`.
"""

import json
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, hstack

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import value_position
from joinfit.engine.record import Record
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.loading import TrainingData
from joinfit.errors import RegistryError
from joinfit.planner.features.roles import Features
from joinfit.planner.holdout.split import Dependence

SMALL_BYTES = 1 << 20  # a covariance up to this size is stored unless the user says not to


def encode(loaded: TrainingData, wanted: bool | None) -> dict[str, NDArray[Any]]:
    """Return the arrays to store. If `wanted` is None, they are stored only if they are small."""
    moments = loaded.data
    if not isinstance(moments, Moments) or wanted is False:
        return {}
    if wanted is None and _stored_bytes(moments) > SMALL_BYTES:
        return {}
    header = {
        "features": moments.features.stored(),
        "shifts": moments.shifts.tolist(),
        "levels": list(map(list, moments.levels)),
        "counts": [[int(fold), moments.counts[fold]] for fold in moments.folds],
        "unlabelled": moments.unlabelled,
        "mean_weight": moments.mean_weight,
        "training": list(map(int, loaded.folds.training)),
        "held_out": list(map(int, loaded.folds.held_out)),
        "notices": loaded.notices,
    }
    sigmas = moments.folds.values()
    blocks = [moments.expansion]
    for sigma in sigmas:
        blocks += [sigma.cross, sigma.half]
    entries = coo_array(hstack(blocks))
    return {
        "aggregates.header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "aggregates.numbers": np.array([sigma.numbers for sigma in sigmas], np.float64),
        "aggregates.places": np.array(entries.coords, np.int32),
        "aggregates.values": entries.data.astype(np.float64),
    }


def decode(record: Record) -> TrainingData | None:
    """Return the data that a model was fitted to, or None if it was stored without that."""
    if "aggregates.header" not in record.arrays:
        return None
    try:
        header = json.loads(record.arrays["aggregates.header"].tobytes())
        by_column = record.options["split_column"] is not None
        folds = Folds(
            header["training"],
            header["held_out"],
            ordered=record.parameters.get("ordered_split", by_column),
            grouped=bool(record.options["split_by"]),
        )
        dependence = Dependence(record.parameters.get("dependence", Dependence.NONE))
        moments = _decode_moments(header, record.arrays)
        return TrainingData(moments, folds, record.plan, header["notices"], dependence)
    except (KeyError, TypeError, ValueError):
        raise RegistryError("the model's aggregates are damaged: train it again") from None


def _decode_moments(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Moments:
    counts, levels = dict(header["counts"]), sum(map(len, header["levels"]))
    dense_size = value_position(len(header["shifts"]))
    numbers = arrays["aggregates.numbers"].reshape(len(counts), dense_size, dense_size)
    bounds = np.cumsum([0, levels, *[dense_size, levels] * len(counts)])
    entries = arrays["aggregates.values"], tuple(arrays["aggregates.places"])
    side_by_side = csr_array(coo_array(entries, shape=(levels, bounds[-1])))
    expansion, *blocks = (side_by_side[:, start:stop] for start, stop in pairwise(bounds))
    sigmas = map(Sigma, numbers, blocks[::2], blocks[1::2])
    return Moments(
        Features.of(header["features"]),
        np.array(header["shifts"], float),
        header["levels"],
        dict(zip(counts, sigmas, strict=True)),
        counts,
        header["unlabelled"],
        expansion,
        lost_digits=0,
        mean_weight=float(header.get("mean_weight", 1)),
    )


def _stored_bytes(moments: Moments) -> int:
    """Estimate the size of the arrays: 16 bytes for each sparse entry and each level's name."""
    sigmas = moments.folds.values()
    entries = moments.expansion.nnz + sum(sigma.cross.nnz + sigma.half.nnz for sigma in sigmas)
    return int(16 * (entries + moments.offsets[-1]) + sum(sigma.numbers.nbytes for sigma in sigmas))
