"""What a table model must provide for the training loop to fit it.

An estimator is a frozen dataclass whose fields are its options. It says which data it needs, fits
that data on given folds, and describes the result. It never sees a job, a query or a connection:
`loop.py` reads the join, holds rows out, computes the metrics and builds the record.

    @dataclass(frozen=True, kw_only=True)
    class Mean(Estimator[JoinRows, MeanFit]):
        trim: float = option("float", 0.0, at_least=0, below=0.5)

        def data_request(self, execution):
            return DataRequest("rows", label="number")

        def fit(self, data, folds, context):
            return MeanFit(...)  # from data.chunks_in(folds.training); it has a `predictor`

        def describe(self, fits, data, folds, context):
            return Description(weights=fits.final.predictor.linear_weights())

Only those three methods are required. The others are hooks, whose defaults suit a model that is
fitted to rows and has no short cuts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from joinfit.engine.join.rows.join_rows import JoinRows
from joinfit.engine.options import Kind, Option
from joinfit.engine.record import Weight
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.training.context import FitContext
from joinfit.engine.training.folds import Folds
from joinfit.engine.training.notices import ColumnSummary
from joinfit.errors import Error
from joinfit.planner.features.roles import Features, LabelKind


class HasPredictor(Protocol):
    """The result of a fit. Beside its predictor, it holds whatever its estimator needs later."""

    @property
    def predictor(self) -> Predictor:
        """The fitted model as plain data that can be scored and stored."""


DataT = TypeVar("DataT")
FitT = TypeVar("FitT", bound=HasPredictor)

# Reads the query's rows again, for some features. The last of `Features.coded` is then each row's
# *cluster*, which it shares with the rows that it is not independent of.
ClusterReader = Callable[[Features], JoinRows]


def option(kind: Kind, default: Any = None, **limits: Any) -> Any:
    """Declare a field of an estimator as an option. `limits` are those of `Option`."""
    return field(default=default, metadata={"option": Option("", kind, default, **limits)})


@dataclass(frozen=True)
class DataRequest:
    """The form in which an estimator needs the join.

    The kinds give `Moments`, `GroupedMoments`, `MonomialSums` and `JoinRows`, in that order.
    """

    kind: Literal["covariance", "covariance by group", "monomials", "rows"]
    label: LabelKind | None  # None: a class if its type is a category's, and otherwise a number
    degree: int = 1  # of the polynomial whose normal equations the monomials are to give
    interactions: bool = True  # whether the monomials mix different features
    clusters: bool = False  # whether to find out if rows are independent, for standard errors
    ignore_execution: bool = False  # whether to read rows even if `execution` asks for sums
    note: str = ""  # a sentence that is shown above the plan
    # For monomials that rows can replace. Given the expected number of sums and the number of
    # values in the tables, it says whether to take the sums, and gives the `note`.
    prefers_sums: Callable[[float, float], tuple[bool, str]] | None = None


@dataclass(frozen=True)
class SearchResult(Generic[FitT]):
    """The outcome of choosing the options that the user left open."""

    estimator: "Estimator[Any, FitT]"  # with those options filled in
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # for the record


class Fits(NamedTuple, Generic[FitT]):
    """The two fits of a training. They are one object if nothing was refitted."""

    first: FitT  # to the training rows; the metrics are of this one
    final: FitT  # the one that is stored


@dataclass(frozen=True)
class Description:
    """What an estimator adds to the record of a model, beside the predictor and the metrics."""

    weights: Sequence[Weight]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)
    # The facts for the notices about columns. A fit to sums must give them. For a fit to rows the
    # loop computes them, unless they are given.
    columns: ColumnSummary | None = None
    # Whether the fit was to all of a join that is too large to list, and not to its sample.
    ignores_sample: bool = False
    # Whether a `RETUNABLE` model's covariance is stored with it. None stores a small one.
    stores_covariance: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Estimator(ABC, Generic[DataT, FitT]):
    """A type of table model with its options. The loop calls its methods in the order below."""

    HAS_LABEL: ClassVar[bool] = True
    READS_ROWS: ClassVar[bool] = False  # whether it may ask for rows, and so takes max_listed_rows
    RETUNABLE: ClassVar[bool] = False  # whether the model keeps its sums, to be fitted again
    UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()  # giving one of these earns a notice
    FIT_STAGE: ClassVar[str] = "fitting"  # the stage in which `fit` begins

    # Every table model takes these three, so that a job can change its type and nothing else.
    l2_reg: float | None = option("float", at_least=0)
    standardize: bool = option("bool", True)
    fit_intercept: bool = option("bool", True)

    @classmethod
    @cache
    def declared_options(cls) -> tuple[Option, ...]:
        """Return the options that the fields declare."""
        return tuple(
            replace(declared.metadata["option"], name=declared.name)
            for declared in fields(cls)
            if "option" in declared.metadata
        )

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Estimator[Any, Any]":
        """Make an estimator from a job's checked options, of which it takes only its fields."""
        names = [declared.name for declared in fields(cls) if "option" in declared.metadata]
        return cls(**{name: options[name] for name in names})

    @abstractmethod
    def data_request(self, execution: str) -> DataRequest:
        """Say which data to load. `execution` is the job's option of that name."""

    def fallback_request(self, error: Error, execution: str) -> DataRequest | None:
        """Say which data to load instead, if loading or fitting sums ended in `error`."""
        return None

    def prepare(self, data: DataT) -> DataT:
        """Return the data as every later step is to see it. The original must not be changed."""
        return data

    def wakes_blas(self, data: DataT, folds: Folds) -> bool:
        """Say whether BLAS would start its threads for this fit. If so, it is held to one."""
        return False

    @property
    def searches(self) -> bool:
        """Whether `search` has anything to choose. If so, the training rows come in folds."""
        return False

    def search(self, data: DataT, folds: Folds, context: FitContext) -> SearchResult[FitT]:
        """Choose the options that were left open, from the training folds alone."""
        return SearchResult(self)

    @abstractmethod
    def fit(self, data: DataT, folds: Folds, context: FitContext) -> FitT:
        """Fit a model to `folds.training`.

        The held-out rows must not influence it. They may be scored along the way, and if
        `folds.refits`, the final model may be prepared in the same pass for `refit` to return.
        """

    def evaluate(self, fit: FitT, data: DataT, folds: Folds) -> Measured | None:
        """Return the metrics on `folds.evaluated`, or None for the loop to score those rows.

        A model with no label has metrics only if it computes them here.
        """
        return None

    def refit(self, first: FitT, data: DataT, folds: Folds, context: FitContext) -> FitT:
        """Fit the final model to `folds.final`. Override this to start from the `first` fit."""
        return self.fit(data, folds.for_refit(), context)

    def cluster_errors(
        self, fit: FitT, read_clusters: ClusterReader, folds: Folds, context: FitContext
    ) -> FitT:
        """Correct a fit's standard errors. This is called only if the rows are not independent."""
        return fit

    @abstractmethod
    def describe(
        self, fits: Fits[FitT], data: DataT, folds: Folds, context: FitContext
    ) -> Description:
        """Return the weights and other facts to record, and give any notices about the fit."""
