"""Decide which monomials are summed, count them, and keep them within memory_limit.

A monomial is a product of *variables*, each of which is a number's value or its NULL flag. A
monomial that also holds some categories is summed once for each combination of their levels.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb, prod

from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.monomials.basis import Powers, ProductBasis, count_monomials
from joinfit.engine.join.monomials.half_degree import HalfDegreeProducts
from joinfit.errors import LimitError
from joinfit.planner.features.roles import Features

Subset = tuple[int, ...]  # of the categories, in order

LABEL = value_position(0)
MAX_SUBSETS = 20_000
_COPIES = 3  # of a sum: itself, what it is made from, and a copy when it is merged
_BYTES_PER_SUM = 8 * _COPIES


def not_finite_variable(column: int) -> int:
    """Return the variable that is 1 where a number is NaN or infinite. It is always negative."""
    return -1 - column


@dataclass(frozen=True)
class MonomialRequest:
    """Asks for the products of any two terms, which are the label and the monomials to `degree`."""

    degree: int
    interactions: bool = True  # without them, no product has two categories in it


class MonomialSpace:
    """The monomials in a query's features, up to twice the degree of a request.

    A number or a category counts for one degree, and a group for none. The label counts for the
    request's whole degree, because it is only ever multiplied by one term or by itself.

    `powers`, `product` and `half_degree_products` make the bases, and are cached, so that equal
    bases are the same object.
    """

    def __init__(
        self,
        request: MonomialRequest,
        features: Features,
        memory_limit: int,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.degree = 2 * request.degree
        self.features = features
        self.memory_limit = memory_limit
        self.check_cancelled = check_cancelled
        self.groups = range(len(features.categories), len(features.coded))
        self.max_categories = self.degree if request.interactions else 1  # in one monomial
        self.powers = cache(self._powers)
        self.product = cache(ProductBasis.of)
        self.half_degree_products = cache(self._half_degree_products)
        weight = len(features.numbers)
        self._weight_variables = (value_position(weight), missing_position(weight))

    def degree_of(self, variable: int) -> int:
        """Return the degree that a variable counts for."""
        if variable < 0 or variable in self._weight_variables:
            return self.degree  # it only counts rows, so it is never multiplied by anything
        return self.degree // 2 if variable == LABEL else 1

    def widths(self, variables: Iterable[int]) -> list[int]:
        """Return how many monomials in these variables there are, up to each degree."""
        return count_monomials(map(self.degree_of, variables), self.degree)

    def subsets(self, coded: Collection[int]) -> Iterator[Subset]:
        """Yield the subsets of these categories that a monomial may hold. Groups are left out."""
        categories = sorted(c for c in coded if c not in self.groups)
        sizes = range(min(self.max_categories, len(categories)) + 1)
        count = sum(comb(len(categories), size) for size in sizes)
        if count > MAX_SUBSETS:
            raise LimitError(
                f"{len(categories)} categories have {count:,} combinations to sum, and the limit"
                f" is {MAX_SUBSETS:,}: leave some of them out, or lower the degree"
            )
        for size in sizes:
            yield from combinations(categories, size)

    def expected_sums(
        self, variables: Iterable[int], levels: Mapping[int, float], keys: float, rows: float
    ) -> float:
        """Return the most sums that can arise, given the counts of rows and of distinct keys.

        `levels` says how many levels each of their categories and groups has.
        """
        widths = self.widths(variables)
        keys *= prod(levels[group] for group in self.groups if group in levels)
        return sum(
            min(rows, keys * prod(levels[c] for c in subset)) * widths[self.degree - len(subset)]
            for subset in self.subsets(levels)
        )

    def has_room(self, sums: float) -> bool:
        """Return whether this many sums fit in memory_limit."""
        return sums * _BYTES_PER_SUM <= self.memory_limit

    def check(self, sums: float) -> None:
        """Raise if this many sums would not fit, or the job is cancelled. Call it beforehand."""
        self.check_cancelled()
        if not self.has_room(sums):
            remedies = "raise it, or leave out numbers or categories with many levels"
            if self.degree > 2:
                remedies += ", or lower the degree"
            raise LimitError(
                f"the aggregates need {sums * _BYTES_PER_SUM / 2**20:,.2f} MB or more, which is"
                f" over memory_limit: {remedies}"
            )

    def check_array(self, values: float) -> None:
        """Do as `check` does, for values that are never copied."""
        self.check(values / _COPIES)

    def _powers(self, variables: tuple[int, ...]) -> Powers:
        self.check(self.widths(variables)[-1])
        return Powers.of({v: self.degree_of(v) for v in variables}, self.degree)

    def _half_degree_products(self, powers: Powers, degree: int) -> HalfDegreeProducts:
        return HalfDegreeProducts(powers, degree, self.degree_of)
