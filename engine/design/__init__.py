"""The design matrix X of a join, for the estimators that multiply by it and never form it.

`columns` says what the columns of X are and how they are standardised. `matrix` computes X W and
Xᵀ S on each relation's own rows. `gram` approximates Xᵀ H X, whose inverse preconditions L-BFGS.
"""
