"""Write GROUP BY views that sum monomials of any degree, such as x² y.

A monomial's variables are numeric features, of the node that is scanned or of the children that it
looks up by key. `physical/views.py` defines views, and the blocks of features that they sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from joinfit.planner.emit.view_sql import COUNT, ViewSql
from joinfit.planner.physical.views import ONE, View, ViewBlock

_PRECISION_BITS = 53
_EXPONENT_BITS = 850  # the part of float8's exponent range for a monomial; a weight has the rest


@dataclass(frozen=True)
class PowerView(View):
    """A view with a sum for each monomial. A monomial lists its variables, with repeats."""

    # For each variable, its block and its place among that block's columns.
    columns: Mapping[int, tuple[ViewBlock, int]] = field(default_factory=dict)
    monomials: Sequence[tuple[int, ...]] = ((),)

    @property
    def aggregates(self) -> int:
        """The number of its aggregates. The count and the plain sums serve degrees 0 and 1."""
        return super().aggregates + sum(len(monomial) > 1 for monomial in self.monomials)


class PowerSql(ViewSql):
    """The SQL of a PowerView. `products[ONE, ONE]` names the field of each monomial's sum."""

    view: PowerView

    def _add_aggregates(self) -> None:
        super()._add_aggregates()
        fields = self.products[ONE, ONE] = []
        for monomial in self.view.monomials:
            factors = [self.view.columns[variable] for variable in monomial]
            if not factors:
                fields.append(COUNT)
            elif len(factors) == 1:
                [(block, place)] = factors
                fields.append(self.sums[block][place])
            else:
                names = [self._value_names[block][place] for block, place in factors]
                fields.append(self._add_sum(*names))

    def _block_values(self, block: ViewBlock) -> list[str]:
        # PostgreSQL refuses a product that underflows. Adding and subtracting `tiny` rounds to 0
        # any value that is small enough for that to happen.
        degree = max(2, *(len(monomial) for monomial in self.view.monomials))
        tiny = f"{2.0 ** (_PRECISION_BITS - _EXPONENT_BITS // degree):.0e}::float8"
        return [f"{value} + {tiny} - {tiny}" for value in super()._block_values(block)]
