"""A trained `pca` model."""

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.table_model import TableModel
from joinfit.engine.record import Weights


class PCAModel(TableModel):
    """Principal components. Each is a linear model, so `weights()` lists a set for each."""

    @property
    def explained_variance(self) -> Floats:
        """The sample variance of each component, from the greatest down."""
        return self.record.arrays["explained_variance"].copy()

    @property
    def explained_variance_ratio(self) -> Floats:
        """Each component's share of the total variance."""
        return self.record.arrays["explained_variance_ratio"].copy()

    @property
    def components(self) -> Floats:
        """The principal axes as unit vectors, in an array of shape (components, features).

        The features are standardised, and in the order of `weights()` after the intercept.
        """
        scales = self.record.parameters["scales"] if self.record.options["standardize"] else {}
        weights = Weights.of(self.record.weights)
        loadings: Floats = weights.values * [scales.get(name, 1) for name in weights.features]
        return loadings.reshape(len(self.explained_variance), -1)[:, 1:]

    def transform(self, rows: object) -> Floats:
        """Project the rows of a query or a data frame, giving a column for each component."""
        return self.scores(rows)
