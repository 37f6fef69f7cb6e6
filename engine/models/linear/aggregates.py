"""The aggregates that a model was fitted to, kept so that it can be fitted again."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, hstack

from joinfit.engine.join.covariance.moments import Moments
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.feature_blocks import value_position
from joinfit.errors import RegistryError
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.join.monomials.grouped import GroupedMoments

Arrays = dict[str, NDArray[Any]]

SMALL = 1 << 20  # bytes


@dataclass(frozen=True)
class Aggregates:
    sums: "Moments | GroupedMoments"
    training: list[int]
    held_out: list[int]
    notices: list[str]  # those of reading the rows, which hold for any fit


def size(moments: Moments) -> int:
    """About the bytes that `encode` gives."""
    folds = moments.folds.values()
    entries = moments.expansion.nnz + sum(fold.cross.nnz + fold.half.nnz for fold in folds)
    return int(16 * (entries + moments.offsets[-1]) + sum(fold.numbers.nbytes for fold in folds))


def encode(aggregates: Aggregates) -> Arrays:
    """The sparse blocks stand side by side: the expansion, then each part's two."""
    moments = aggregates.sums
    assert isinstance(moments, Moments)
    header = {
        "features": moments.features.stored(),
        "shifts": moments.shifts.tolist(),
        "levels": list(map(list, moments.levels)),
        "counts": [[int(fold), moments.counts[fold]] for fold in moments.folds],
        "unlabelled": moments.unlabelled,
        "mean_weight": moments.mean_weight,
        "training": list(map(int, aggregates.training)),
        "held_out": list(map(int, aggregates.held_out)),
        "notices": aggregates.notices,
    }
    folds = moments.folds.values()
    blocks = [moments.expansion, *(block for fold in folds for block in (fold.cross, fold.half))]
    entries = coo_array(hstack(blocks))
    return {
        "aggregates.header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "aggregates.numbers": np.array([fold.numbers for fold in folds], np.float64),
        "aggregates.places": np.array(entries.coords, np.int32),
        "aggregates.values": entries.data.astype(np.float64),
    }


def decode(arrays: Arrays) -> Aggregates | None:
    """None if the model was stored without them."""
    if "aggregates.header" not in arrays:
        return None
    try:
        header = json.loads(arrays["aggregates.header"].tobytes())
        counts, levels = dict(header["counts"]), sum(map(len, header["levels"]))
        head = value_position(len(header["shifts"]))
        numbers = arrays["aggregates.numbers"].reshape(len(counts), head, head)
        ends = np.cumsum([0, levels, *[head, levels] * len(counts)])
        entries = arrays["aggregates.values"], tuple(arrays["aggregates.places"])
        whole = csr_array(coo_array(entries, shape=(levels, ends[-1])))
        expansion, *blocks = (whole[:, span] for span in map(slice, ends[:-1], ends[1:]))
        moments = Moments(
            Features.of(header["features"]),
            np.array(header["shifts"], float),
            header["levels"],
            dict(zip(counts, map(Sigma, numbers, blocks[::2], blocks[1::2]), strict=True)),
            counts,
            header["unlabelled"],
            expansion,
            lost_digits=0,
            mean_weight=float(header.get("mean_weight", 1)),
        )
        return Aggregates(moments, header["training"], header["held_out"], header["notices"])
    except (KeyError, TypeError, ValueError):
        raise RegistryError("the model's aggregates are damaged: train it again") from None
