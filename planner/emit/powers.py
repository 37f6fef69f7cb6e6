"""Views that sum monomials of any degree in a node's numbers and in those that it looks up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from joinfit.planner.emit.view_sql import COUNT, ViewSql
from joinfit.planner.physical.views import ONE, View, ViewBlock

_PRECISION, _RANGE = 53, 850  # in bits. The rest of float8's range is left to a sample weight.


@dataclass(frozen=True)
class PowerView(View):
    columns: Mapping[int, tuple[ViewBlock, int]] = field(default_factory=dict)  # of each variable
    monomials: Sequence[tuple[int, ...]] = ((),)

    @property
    def aggregates(self) -> int:
        return super().aggregates + sum(len(monomial) > 1 for monomial in self.monomials)


class PowerSql(ViewSql):
    """The sums of the monomials are given as the products of ONE with itself."""

    view: PowerView

    def _add_aggregates(self, weight: str) -> None:
        self._names: dict[ViewBlock, list[str]] = {}
        super()._add_aggregates(weight)
        sums = self.products[ONE, ONE] = []
        for monomial in self.view.monomials:
            factors = [self.view.columns[variable] for variable in monomial]
            if len(factors) > 1:
                product = " * ".join(self._names[block][column] for block, column in factors)
                sums.append(self._add_sum(weight + product))
            else:
                sums.append(next((self.sums[block][column] for block, column in factors), COUNT))

    def _add_values(self, block: ViewBlock) -> list[str]:
        # PostgreSQL refuses a product that underflows. This takes a value that tiny to 0.
        tiny = 2.0 ** (_PRECISION - _RANGE // max(*map(len, self.view.monomials), 2))
        names = self._names[block] = super()._add_values(block)
        for name in names:
            self._values[name] += f" + {tiny:.0e}::float8 - {tiny:.0e}::float8"
        return names
