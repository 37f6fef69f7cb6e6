"""Linear models by loss, and the solver that they share."""

from joinfit.engine.models.glm.models import (
    LogisticRegression,
    PoissonRegression,
    SupportVectorMachine,
)

__all__ = ["LogisticRegression", "PoissonRegression", "SupportVectorMachine"]
