"""The sums of a query's trees, brought to one set of coordinates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array

from joinfit.engine.evaluator.blocks import (
    CONSTANT,
    NUMBERS,
    Floats,
    Ints,
    missing_position,
    value_position,
)
from joinfit.engine.evaluator.evaluation import Evaluation
from joinfit.engine.evaluator.levels import Levels
from joinfit.planner.features import Features
from joinfit.planner.split import UNLABELLED, part_of


@dataclass(frozen=True)
class Moments:
    """For each part of the labelled rows, the sum of h hᵀ, as a sparse matrix.

    h is 1; then for each number its value less its shift (0 where it is NULL) and whether it is
    NULL; then for each category the levels that the rows have.
    """

    features: Features
    shifts: Floats
    levels: list[list[str | None]]
    parts: dict[int, csr_array]
    unlabelled: float  # rows
    # Rebuilds h from the coordinates that no dependency determines. Their columns are empty.
    expansion: csr_array
    lost_digits: float  # to terms that cancel, in features that are sums of products

    @cached_property
    def offsets(self) -> Ints:
        """Where each category's levels start, and where the last end."""
        sizes = [value_position(len(self.shifts)), *map(len, self.levels)]
        return np.cumsum(sizes)

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    def over(self, parts: Iterable[int]) -> csr_array:
        matrices = [self.parts[part] for part in parts]
        return sum(matrices[1:], matrices[0]) if matrices else csr_array((self.size, self.size))

    def rows(self, parts: Iterable[int]) -> float:
        return float(sum(self.parts[part][CONSTANT, CONSTANT] for part in parts))


def gather(
    evaluations: Sequence[Evaluation], features: Features, levels: Sequence[Levels]
) -> Moments:
    count = len(features.numbers)
    shifts = np.zeros(count)
    for evaluation in reversed(evaluations):
        known = [
            slot for slot in range(count) if slot in evaluation.shifts and evaluation.totals.cells
        ]
        shifts[known] = [evaluation.shifts[slot] for slot in known]

    head = value_position(count)
    starts = np.cumsum([head, *(each.count for each in levels)])
    size = int(starts[-1])
    parts: dict[int, csr_array] = {}
    unlabelled, lost, expansion = 0.0, 0.0, _identity(size)
    for evaluation in evaluations:
        extra = value_position(evaluation.slots) - head
        offsets = {NUMBERS: 0} | {f: int(start) + extra for f, start in enumerate(starts)}
        own = _to_features(evaluation, head, extra, size)
        moves = np.array([evaluation.shifts.get(slot, 0.0) for slot in range(count)]) - shifts
        expansion = _expansion(evaluation, starts)
        change = csr_array(expansion @ own)
        for cell in evaluation.totals.cells:
            sums = evaluation.totals.matrix(cell, offsets, size + extra)
            if cell == UNLABELLED:
                unlabelled += sums[CONSTANT, CONSTANT]
                continue
            moments = csr_array(change @ sums @ change.T)
            if evaluation.monomials:
                lost = max(lost, _cancellation(own[:head], sums, moments))
            if moves.any():
                moments = _shifted(moments, moves)
            part = part_of(cell)
            parts[part] = parts[part] + moments if part in parts else moments

    seen = sum((matrix.diagonal() for matrix in parts.values()), np.zeros(size))
    codes = [each.ordered() for each in levels]
    codes = [own[seen[start + own] > 0] for own, start in zip(codes, starts, strict=False)]
    kept = np.concatenate([np.arange(head), *(c + s for c, s in zip(codes, starts, strict=False))])
    return Moments(
        features,
        shifts,
        [each.labels(own) for each, own in zip(levels, codes, strict=True)],
        {part: csr_array(parts[part][kept][:, kept]) for part in sorted(parts)},
        float(unlabelled),
        # A dependency that holds in each branch of a union need not hold across them.
        csr_array(expansion[kept][:, kept]) if len(evaluations) == 1 else _identity(len(kept)),
        lost,
    )


def _identity(size: int) -> csr_array:
    return csr_array(eye_array(size, format="csr"))


def _to_features(evaluation: Evaluation, head: int, extra: int, size: int) -> csr_array:
    """From a tree's own slots, in which a feature may be a sum of monomials, to the query's."""
    combinations = evaluation.monomials.combinations if evaluation.monomials else {}
    entries = [(i, j, c) for i in range(head) for j, c in combinations.get(i, {i: 1.0}).items()]
    return _with_identity(entries, head, extra, size)


def _shifted(moments: csr_array, moves: Floats) -> csr_array:
    """With `moves` added to the numbers that are present.

    Presence is formed first, as its counts subtract exactly and their multiples would not.
    """
    head, size = value_position(len(moves)), moments.shape[0]
    flip, move = [(CONSTANT, CONSTANT, 1.0)], [(i, i, 1.0) for i in range(head)]
    for slot, amount in enumerate(moves.tolist()):
        value, missing = value_position(slot), missing_position(slot)
        flip += [(value, value, 1.0), (missing, CONSTANT, 1.0), (missing, missing, -1.0)]
        move.append((value, missing, amount))
    for entries in (flip, move, flip):
        change = _with_identity(entries, head, 0, size)
        moments = csr_array(change @ moments @ change.T)
    return moments


def _with_identity(
    entries: Sequence[tuple[int, int, float]], head: int, extra: int, size: int
) -> csr_array:
    """A map with these entries in its first rows, which leaves the levels as they are."""
    rows, columns, values = map(np.array, zip(*entries, strict=True))
    tail = np.arange(head, size)
    places = (np.append(rows, tail), np.append(columns, tail + extra))
    return csr_array((np.append(values, np.ones(len(tail))), places), shape=(size, size + extra))


def _expansion(evaluation: Evaluation, starts: Ints) -> csr_array:
    """A later dependency may determine the determinant of an earlier one."""
    size = int(starts[-1])
    expansion = _identity(size)
    for dependency in evaluation.dependencies:
        source, target = starts[dependency.determinant], starts[dependency.determined]
        kept = np.r_[:target, starts[dependency.determined + 1] : size]
        rows = np.append(kept, target + dependency.levels[1])
        columns = np.append(kept, source + dependency.levels[0])
        step = csr_array((np.ones(len(rows)), (rows, columns)), shape=(size, size))
        expansion = csr_array(expansion @ step)
    return expansion


def _cancellation(change: csr_array, sums: csr_array, moments: csr_array) -> float:
    terms = (abs(change) @ np.sqrt(abs(sums.diagonal()))) ** 2
    values = slice(value_position(0), change.shape[0], 2)
    result = np.maximum(moments.diagonal()[values], 1e-300)
    return float(np.log10(np.max(np.maximum(terms[values], 1e-300) / result)))
