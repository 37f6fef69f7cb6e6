"""The factorisation machine (Rendle, 2010), fitted to the rows of a join or to its sums.

For a row x of the design, with linear weights w and a factor v_j of length `rank` for each column,

    prediction = w·x + Σ_{j<k} (v_j·v_k) x_j x_k = w·x + ½ ‖Σ_j v_j x_j‖² − ½ Σ_j ‖v_j‖² x_j².

Throughout this package, `weights` has shape (n_columns, 1 + rank): w, and then the factors V. Its
first row is the intercept's, which has no factors.

`machine` is the estimator. `squared_loss` computes the loss from either form of the join,
`objective` adds the penalties and minimises, `start` finds factors to begin from, and `search`
chooses the penalties.
"""

from joinfit.engine.models.factorization.machine import FactorizationMachine

__all__ = ["FactorizationMachine"]
