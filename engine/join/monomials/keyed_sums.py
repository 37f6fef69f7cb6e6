"""Tables of sums."""

from joinfit.engine.join.monomials.pieces import OUT, DistinctRows, KeyedSums

__all__ = ["OUT", "DistinctRows", "KeyedSums"]
