"""A trained `kmeans` model."""

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.table_model import TableModel
from joinfit.engine.record import Weights


class KMeansModel(TableModel):
    """Clusters, numbered from 1 and from the largest down. `predict` gives a row's number."""

    @property
    def centres(self) -> Floats:
        """The centres, of shape (clusters, features), in the order that `weights()` lists them.

        A number is in its own units, and a level is its share of the cluster's rows.
        """
        return Weights.of(self.record.weights).values.reshape(len(self.sizes), -1).copy()

    @property
    def sizes(self) -> Floats:
        """The rows in each cluster, or their total weight, among those that were fitted."""
        return np.array(self.record.parameters["cluster_sizes"])

    @property
    def inertia(self) -> float:
        """The sum of the fitted rows' squared distances from their centres."""
        return float(self.record.parameters["inertia"])
