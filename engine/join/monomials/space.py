"""Which monomials are summed, and how much room they may take."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb, prod

from joinfit.engine.join.feature_blocks import missing_position, value_position
from joinfit.engine.join.monomials.basis import Powers, Product, count_monomials
from joinfit.engine.join.monomials.halves import Halves
from joinfit.errors import LimitError
from joinfit.planner.features.roles import Features

Subset = tuple[int, ...]  # of the categories, in order

LABEL = value_position(0)
MAX_SUBSETS = 20_000
_BYTES_PER_VALUE = 24  # itself, what it is made from, and a copy when it is merged


def invalid_variable(slot: int) -> int:
    """1 where a number is NaN or infinite. Other variables are named by their positions."""
    return -1 - slot


@dataclass(frozen=True)
class MonomialRequest:
    """The products of any two terms, which are the label and the monomials up to `degree`."""

    degree: int
    interactions: bool = True  # without them, no product has two categories in it


class MonomialSpace:
    """Polynomials in the features, cut off at twice the degree of a request.

    A category counts for one degree, and a group for none. The label counts for half of the most.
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
        self.widest = self.degree if request.interactions else 1
        self.powers = cache(self._powers)
        self.product = cache(Product.of)
        self.halves = cache(self._halves)
        weight = len(features.numbers)
        self._tallies = (value_position(weight), missing_position(weight))

    def degree_of(self, variable: int) -> int:
        """What only counts rows takes the whole degree, so that it multiplies nothing."""
        if variable < 0 or variable in self._tallies:
            return self.degree
        return self.degree // 2 if variable == LABEL else 1

    def widths(self, variables: Iterable[int]) -> list[int]:
        """How many monomials there are up to each degree."""
        return count_monomials(map(self.degree_of, variables), self.degree)

    def subsets(self, coded: Collection[int]) -> Iterator[Subset]:
        categories = sorted(c for c in coded if c not in self.groups)
        sizes = range(min(self.widest, len(categories)) + 1)
        if (count := sum(comb(len(categories), size) for size in sizes)) > MAX_SUBSETS:
            raise LimitError(
                f"{len(categories)} categories have {count:,} combinations to sum, and the limit"
                f" is {MAX_SUBSETS:,}: leave some of them out, or lower the degree"
            )
        for size in sizes:
            yield from combinations(categories, size)

    def expected(
        self, variables: Iterable[int], levels: Mapping[int, float], groups: float, rows: float
    ) -> float:
        """The most sums that `rows` can make, in `groups`, of categories with so many `levels`."""
        widths = self.widths(variables)
        groups *= prod(levels[c] for c in self.groups if c in levels)
        return sum(
            min(rows, groups * prod(levels[c] for c in subset)) * widths[self.degree - len(subset)]
            for subset in self.subsets(levels)
        )

    def has_room(self, values: float) -> bool:
        return values * _BYTES_PER_VALUE <= self.memory_limit

    def check(self, values: float) -> None:
        """Called before anything large is made."""
        self.check_cancelled()
        if not self.has_room(values):
            raise LimitError(
                f"the aggregates need {values * _BYTES_PER_VALUE / 2**20:,.2f} MB or more, which is"
                " over memory_limit: raise it, or leave out numbers or categories with many levels"
                + ", or lower the degree"
                * (self.degree > 2)
            )

    def _powers(self, variables: tuple[int, ...]) -> Powers:
        self.check(self.widths(variables)[-1])
        return Powers.of({v: self.degree_of(v) for v in variables}, self.degree)

    def _halves(self, powers: Powers, degree: int) -> Halves:
        return Halves(powers, degree, self.degree_of)
