"""The covariance sink: the sums of products of pairs of features over a join."""
