"""Sums of higher and grouped monomials over a join, in one round."""
