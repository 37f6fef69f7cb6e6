"""The covariance sink, which sums the products of pairs of features over a join.

For each fold it computes Σ = sum over the join's rows of w h hᵀ, where h is a row's feature vector
and w its sample weight. That is all that ridge regression, the lasso and PCA need. The entry points
are in `read.py`, and the method is stated in `accumulator.py`.
"""
