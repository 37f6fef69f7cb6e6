"""Sum the features that are sums of products across a many-to-many join.

A feature such as `a.x * b.y` has a value for each row of the join, and belongs to no one relation.
The planner has each relation return its factors as extra columns. A *term* is a product with one
factor from each of these relations. Given their keys the relations are independent, so the mean of
a term is the product of its factors' means, and the join still need not be materialised.
For example, `a.x * b.y + a.u * b.v` has two terms, and the factors of the first are x and y.

Each term is summed as if it were one more number, against every feature and every other term.
`combine_terms` then makes a linear change of coordinates from the terms to the features.

A relation's *presence* is a column that is 1 where none of its factors is NULL. A *position* is a
place in the vector of features, as `engine/join/feature_blocks.py` lays it out.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations_with_replacement, product
from math import prod

import numpy as np

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.covariance.block_products import BlockProducts, Matrix, summed_products
from joinfit.engine.join.covariance.moments import VALUES
from joinfit.engine.join.covariance.sigma import Sigma
from joinfit.engine.join.covariance.sparse_sums import SparseSums
from joinfit.engine.join.feature_blocks import (
    CONSTANT,
    NUMBERS,
    DenseBlock,
    IndexedBlocks,
    missing_position,
    value_position,
)
from joinfit.engine.join.folds import NO_LABEL, rows_by_fold
from joinfit.engine.join.messages import Joined, Message
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.products import SumOfProducts

_FactorColumns = tuple[int, ...]  # a term, as the columns of its factors

_TINY = 1e-150  # keeps a ratio of two sums of squares defined


class ProductFeatures:
    """The terms that some features expand into, each of which is given a column of its own."""

    def __init__(
        self, products: Sequence[SumOfProducts], shifts: dict[int, float], first_column: int
    ) -> None:
        """Expand the products in their shifted factors, and add each one's shift to `shifts`."""
        self.term_columns: dict[_FactorColumns, int] = {}
        # Each feature as a sum of terms: {feature's position: {term's position: coefficient}}.
        self._combinations: dict[int, dict[int, float]] = {}
        for feature in products:
            coefficients = _expand(feature, shifts)
            # This term is 1 wherever the feature is not NULL, so its coefficient is the shift.
            presence = tuple(feature.presence)
            shifts[feature.column] = coefficients.pop(presence, 0.0)
            coefficients = {term: value for term, value in coefficients.items() if value}
            position = {}
            for term in (*coefficients, presence):
                self.term_columns.setdefault(term, first_column + len(self.term_columns))
                position[term] = value_position(self.term_columns[term])
            self._combinations[value_position(feature.column)] = {
                position[term]: value for term, value in coefficients.items()
            }
            null_flag = {CONSTANT: 1.0, position[presence]: -1.0}
            self._combinations[missing_position(feature.column)] = null_flag

    def add_sums(
        self,
        sums: SparseSums,
        root: Node,
        root_rows: Joined,
        messages: Mapping[Node, Message],
        skipped: Collection[int],
    ) -> None:
        """Add each term's products with every term and every feature.

        `root_rows` must hold all of the root's rows. The categories in `skipped` are left out.
        """
        rows = {root: root_rows} | {node: message.joined for node, message in messages.items()}
        indicators = {
            fold: _indicator(in_fold, root_rows.rows.size)
            for fold, in_fold in rows_by_fold(root_rows)
            if fold != NO_LABEL
        }
        pairs = combinations_with_replacement(self.term_columns.items(), 2)
        for (first, first_column), (second, second_column) in pairs:
            by_row = _WeightedTree(root, rows, messages, first + second).subtree_sums(root)
            positions = value_position(first_column), value_position(second_column)
            for fold, indicator in indicators.items():
                sums.add_number(fold, *positions, float(by_row @ indicator))
        for term, column in self.term_columns.items():
            tree = _WeightedTree(root, rows, messages, term)
            for fold, indicator in indicators.items():
                total = float(tree.subtree_sums(root) @ indicator)
                sums.add_number(fold, value_position(column), CONSTANT, total)
                tree.add_products(root, indicator, sums, fold, column, skipped)

    def combine_terms(self, sigma: Sigma, columns: int) -> tuple[Sigma, float]:
        """Fold the terms' sums into those of their features.

        Return Σ over just the first `columns` numbers, which leaves the terms out, and the most
        digits that cancelled in any feature's sum of squares.
        """
        change = np.eye(value_position(columns), len(sigma.numbers))
        for position, combination in self._combinations.items():
            change[position] = 0
            change[position, list(combination)] = list(combination.values())
        combined = sigma.with_numbers(change)
        # What each sum of squares would be at most, if none of its terms cancelled.
        bounds = (abs(change) @ np.sqrt(abs(sigma.numbers.diagonal()))) ** 2
        ratios = np.maximum(bounds, _TINY) / np.maximum(combined.numbers.diagonal(), _TINY)
        return combined, float(np.log10(ratios[VALUES].max()))


def _expand(feature: SumOfProducts, shifts: Mapping[int, float]) -> dict[_FactorColumns, float]:
    """Multiply out a feature's terms, with each factor as (factor - shift) + shift × presence."""
    coefficients: dict[_FactorColumns, float] = defaultdict(float)
    for term in feature.terms:
        summands = [
            [(column, 1.0), (presence, shifts.get(column, 0.0))]
            for column, presence in zip(term, feature.presence, strict=True)
        ]
        for chosen in product(*summands):
            columns = tuple(column for column, _ in chosen)
            coefficients[columns] += prod(coefficient for _, coefficient in chosen)
    return coefficients


class _WeightedTree:
    """A join tree in which each row is weighted by its factors of one term.

    This is the message passing of `accumulator.py` again, with those weights in place of counts.
    """

    def __init__(
        self,
        root: Node,
        rows: Mapping[Node, Joined],
        messages: Mapping[Node, Message],
        columns: _FactorColumns,
    ) -> None:
        self._rows = rows
        self._messages = messages
        self._factors = {node: [c for c in columns if c in node.numbers] for node in rows}
        self._means: dict[Node, Floats] = {}  # of each child's subtree, for each row of its parent
        for parent in reversed(list(root.walk())):
            for child in parent.children:
                message = messages[child]
                sums = np.bincount(message.entry_of_row, self.subtree_sums(child), message.size)
                self._means[child] = (sums / message.counts).take(rows[parent].entries[child])

    def subtree_sums(self, node: Node, without: Node | None = None) -> Floats:
        """Return, for each of a node's rows, the term's sum over the row's join with its subtree.

        `without` leaves out the factors of the node itself, or those of one child's subtree.
        """
        sums = self._rows[node].counts
        if node is not without and self._factors[node]:
            sums = sums * _mean_product(self._rows[node], self._factors[node])
        for child in node.children:
            if child is not without:
                sums = sums * self._means[child]
        return sums

    def add_products(
        self,
        node: Node,
        outside: Floats,
        sums: SparseSums,
        fold: int,
        column: int,
        skipped: Collection[int],
    ) -> None:
        """Add the products of the term, whose column is `column`, with a subtree's features.

        `outside` has the weight that the rest of the join gives to each of the node's rows.
        """
        rows, factors = self._rows[node].rows, self._factors[node]
        values = (outside * self.subtree_sums(node))[:, None]
        term = DenseBlock("term", NUMBERS, np.array([value_position(column)]), values)
        term_rows, products = IndexedBlocks([term], rows.size), BlockProducts(rows.size, None)
        for block in rows.features.blocks:
            if block.space in skipped:
                continue
            block_sums: Matrix
            if factors and (block.name, block.name) in rows.products:
                # The rows are groups, within which the factor and the block vary together.
                weights = outside * self.subtree_sums(node, without=node)
                is_factor = block.positions == value_position(factors[0])
                block_sums = summed_products(rows, weights, block, block)[is_factor]
            else:
                block_sums = products.product(term_rows, term, rows.features, block)
            sums.add_product(fold, term, block, block_sums)
        for child in node.children:
            message = self._messages[child]
            weights = outside * self.subtree_sums(node, without=child)
            marginal = np.bincount(self._rows[node].entries[child], weights, message.size)
            below = (marginal / message.counts).take(message.entry_of_row)
            self.add_products(child, below, sums, fold, column, skipped)


def _mean_product(joined: Joined, columns: Sequence[int]) -> Floats:
    """Return, for each row or group, the mean of one number or of the product of two."""
    rows = joined.rows
    numbers = rows.features.blocks[0]
    assert isinstance(numbers, DenseBlock)
    indices = sorted(numbers.positions.tolist().index(value_position(c)) for c in columns)
    if len(indices) == 1 or rows.count is None or not rows.products:
        return np.asarray(numbers.data[:, indices].prod(axis=1))
    pairs = list(zip(*np.triu_indices(numbers.width), strict=True))
    return rows.products[numbers.name, numbers.name][:, pairs.index(tuple(indices))] / rows.count


def _indicator(rows: Ints | None, size: int) -> Floats:
    return np.ones(size) if rows is None else np.bincount(rows, minlength=size).astype(float)
