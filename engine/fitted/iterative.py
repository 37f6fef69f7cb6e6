"""The trained models whose weights an iterative solver found."""

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.table_model import PenalisedModel
from joinfit.engine.scoring.forms.polynomial.form import factor_vectors


class IterativeModel(PenalisedModel):
    """A trained `logistic_reg`, `svm` or `poisson_reg` model."""

    @property
    def converged(self) -> bool:
        """Whether the solver reached its tolerance. If it did not, `notices` says why."""
        return bool(self.record.parameters["converged"])

    @property
    def objective(self) -> float:
        """The mean loss plus the penalty, on the rows that the weights were fitted to."""
        return float(self.record.parameters["objective"])


class FactorizationModel(IterativeModel):
    """A trained `factorization_machine`. `weights()` has its linear part, `factors()` the rest."""

    @property
    def factor_l2_reg(self) -> float:
        """The penalty on the factors that was given, or chosen."""
        return float(self.record.parameters["factor_l2_reg"])

    def factors(self) -> Floats:
        """Return the factors in the columns' own units, in an array of shape (features, rank).

        The rows are in the order of `weights()` after the intercept.
        """
        return factor_vectors(self.predictor.form)
