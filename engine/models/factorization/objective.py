"""The factorisation machine's penalised objective, and its minimisation by L-BFGS.

    f = ½ mean squared error + ½ Σ_j p_j (λ_linear w_j² + λ_factors ‖v_j‖²)

Column j has the linear weight w_j and the latent vector v_j, its *factors*, which is row j of V.
p is `DesignColumns.penalty_scales`. The objective is not convex, so the start matters.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from joinfit.engine.arrays import Floats
from joinfit.engine.design.gram import Gram, GramLayout
from joinfit.engine.models.factorization.squared_loss import SquaredLoss
from joinfit.engine.optim.lbfgs import Minimum, Preconditioner, minimise, point_at
from joinfit.memory import current_budget

_TOLERANCE = 1e-6
_ROUGH_TOLERANCE, _ROUGH_ITERATIONS = 1e-5, 40
_PRECONDITIONER_COST = 10  # in evaluations
_RESIDUAL_CURVATURE = 0.05  # times the RMSE: the residuals curve the loss even where V is 0


class Penalties(NamedTuple):
    """The strengths of the ridge penalties on the linear weights and on the factors."""

    linear: float
    factors: float


class MachineObjective:
    """A squared loss with its penalties. It can be minimised many times, with different ones."""

    def __init__(
        self, loss: SquaredLoss, rank: int, max_iterations: int, on_step: Callable[[], None]
    ) -> None:
        self.loss, self.rank = loss, rank
        self._max_iterations, self._on_step = max_iterations, on_step
        self._penalties = Penalties(0, 0)
        self._last_weights: Floats
        self._last_loss: float

    @cached_property
    def gram(self) -> Gram:
        """The mean of x xᵀ. It is kept small, as a preconditioner factorises rank + 1 copies."""
        layout = GramLayout.choose(self.loss.columns, n_matrices=10 * (self.rank + 1))
        return self.loss.gram(layout)

    def minimise(self, start: Floats, penalties: Penalties, rough: bool = False) -> Minimum:
        """Descend from `start`. A rough fit serves to compare penalties, or to start from."""
        self._penalties = penalties
        tolerance, max_iterations = _TOLERANCE, self._max_iterations
        if rough:
            tolerance, max_iterations = _ROUGH_TOLERANCE, min(max_iterations, _ROUGH_ITERATIONS)
        start[0, 1:] = 0  # the intercept has no factors
        return minimise(self, point_at(self, start), tolerance, max_iterations, self._on_step)

    def minimise_linear(self, penalty: float) -> Minimum:
        """Roughly fit a model with no factors, whose weights have shape (n_columns, 1)."""
        start = np.zeros((self.loss.columns.size, 1))
        _, gradient = self.loss.evaluate(start)
        start[0] = -gradient[0]  # which is the label's mean
        return self.minimise(start, Penalties(penalty, 0), rough=True)

    def evaluate(self, weights: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient."""
        loss, gradient = self.loss.evaluate(weights)
        penalty_gradient = self.loss.columns.penalty_scales * weights
        penalty_gradient[:, 0] *= self._penalties.linear
        penalty_gradient[:, 1:] *= self._penalties.factors
        self._last_weights, self._last_loss = weights, loss
        return loss + float(np.vdot(penalty_gradient, weights)) / 2, gradient + penalty_gradient

    def preconditioner(self) -> Preconditioner:
        """Approximate the inverse Hessian at the weights that were last evaluated.

        The Hessian by w is the Gram matrix G, and that by V is about G ⊗ VᵀGV. Along the
        eigenvectors of VᵀGV, which is rank × rank, it falls apart into multiples of G.
        """
        scales, penalties = self.loss.columns.penalty_scales[:, 0], self._penalties
        # Each column of the weights gets a factorisation, and making one takes a few copies.
        current_budget().require(
            8 * len(self.gram.layout.core) ** 2 * (self._last_weights.shape[1] + 3),
            "factorising the solver's matrices",
            "lower rank, or select fewer features",
        )
        gram = self.gram.without_intercept
        eigenvalues, eigenvectors = np.linalg.eigh(gram.quadratic_form(self._last_weights[:, 1:]))
        floor = _RESIDUAL_CURVATURE * np.sqrt(2 * max(self._last_loss, 0))
        linear_inverse = self.gram.inverse(penalties.linear * scales)
        factor_inverses = [
            gram.inverse(penalties.factors * scales, scale=max(eigenvalue, 0) + floor)
            for eigenvalue in eigenvalues
        ]

        def solve(gradient: Floats) -> Floats:
            rotated = gradient[:, 1:] @ eigenvectors
            for k, inverse in enumerate(factor_inverses):
                rotated[:, k : k + 1] = inverse(rotated[:, k : k + 1])
            return np.hstack([linear_inverse(gradient[:, :1]), rotated @ eigenvectors.T])

        return Preconditioner(solve, _PRECONDITIONER_COST, is_complete=False)
