"""What every form provides. Nothing outside a form's folder needs to know which form it has.

A *form* is the function that turns a row's features into scores, such as a polynomial or a forest.
A *record* is a trained model as the registry stores it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from numpy.typing import NDArray

from joinfit.engine.arrays import Floats, Ints
from joinfit.engine.join.rows.feature_table import Codes, FeatureTable
from joinfit.engine.scoring.sql.features import FeatureSql
from joinfit.engine.scoring.sql.lookup_tables import LookupTable
from joinfit.engine.scoring.sql.subqueries import NestedSelect
from joinfit.engine.texts import Texts
from joinfit.planner.features.roles import Features

if TYPE_CHECKING:
    from joinfit.engine.scoring.forms.polynomial.form import Polynomial

# A function from rows to their scores, of shape (rows, width). Any thread may call it.
RowScorer = Callable[[FeatureTable], Floats]


class StoredForm(NamedTuple):
    """A form as a record holds it."""

    parameters: dict[str, Any]  # JSON values
    arrays: dict[str, NDArray[Any]]


class RecordContext(NamedTuple):
    """What the rest of a record holds, which a stored form may refer to."""

    number_count: int  # the label included
    level_counts: Ints  # by category
    # By category: a weight for each level, if the record's weights list just those levels.
    level_weights: Sequence[Floats | None]


class ScorerRows(NamedTuple):
    """A form as joinfit.predict reads it."""

    fields: dict[str, Any]  # of its row in joinfit.model_scorer
    lookup_tables: list[LookupTable]
    # Statements that insert any further rows, with their parameters from $2 on. $1 names the
    # setting that holds the version's id.
    inserts: Iterable[tuple[str, Sequence[Any]]] = ()


class Form(Protocol):
    """A function from a row's features to `width` scores, held as plain data and never as SQL.

    A form knows a number by its index in `Features.numbers`, where 0 is the label, and a category
    by its index in `Features.categories`. It knows a level by its position among the predictor's
    levels of that category. An unseen level has the position -1.
    """

    name: ClassVar[str]  # under which it is stored

    @property
    def width(self) -> int:
        """The number of scores of a row."""

    def as_additive(self) -> "Polynomial | None":
        """Return the form as a sum with a term for each feature, or None if it is not one."""

    def levels_in_use(self, category: int) -> Codes | None:
        """Return the only levels that score unlike an unseen one, or None if any of them may."""

    def scorer(self) -> RowScorer:
        """Return a function that scores rows in NumPy."""

    @property
    def cached_values_per_row(self) -> int:
        """The number of floats that a scorer keeps for each row of the join's dimension tables."""

    @property
    def sql_size(self) -> int:
        """The cost of compiling its unrolled SQL, in units of one test in a tree."""

    def sql_scores(
        self, features: FeatureSql, select: NestedSelect, *, may_unroll: bool, jit: bool
    ) -> list[str]:
        """Nest in `select` what is needed, and return an expression over it for each score.

        Unrolled SQL spells out every term or test. Without `may_unroll` that would be too long to
        compile, so the SQL must loop over arrays.
        """

    def scorer_rows(self, features: Features, levels: Sequence[Texts]) -> ScorerRows:
        """Return what joinfit.predict needs to score a row."""

    def is_finite(self) -> bool:
        """Return whether the form is free of NaN and infinity, as it must be to be stored."""

    def encode(self, context: RecordContext) -> StoredForm:
        """Return the form as a record will hold it."""

    @classmethod
    def decode(cls, stored: StoredForm, context: RecordContext) -> Self:
        """Rebuild the form from a record that anyone may have written.

        Every array is cast to its type, and every index is checked before a kernel can follow it.
        A damaged record raises ValueError, or whatever error a missing or mistyped value causes.
        """
