"""A trained decision tree, random forest or boosted ensemble."""

from typing import Any

from joinfit.engine.fitted.table_model import TableModel


class TreeModel(TableModel):
    """A model made of trees. Its `weights()` are the features' importances."""

    @property
    def importances(self) -> dict[str, float]:
        """Each feature's share of the gain of all the splits, the largest first."""
        return {row.feature: row.weight for row in self.record.weights}

    @property
    def loss_curve(self) -> dict[str, Any]:
        """The name of the loss, and its mean after each round on training and held-out rows."""
        arrays = self.record.arrays
        curves = {"loss": self.record.parameters["loss"]}
        for rows, name in (("training", "loss_curve"), ("held_out", "held_out_loss_curve")):
            if name in arrays:
                curves[rows] = arrays[name][:, 1]
        return curves
