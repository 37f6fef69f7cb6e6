"""The design matrix X of a join, which the estimators use and which is never formed.

From rows: `columns` says what the columns of X are and how they are standardised. `matrix` computes
X W and Xᵀ S on each relation's own rows. `gram` approximates Xᵀ H X, whose inverse preconditions
L-BFGS.

From sums: `covariance` gives the normal equations XᵀX θ = Xᵀy of a linear model, and `polynomial`
gives those of a polynomial, whose terms `polynomial_terms` lists.
"""
