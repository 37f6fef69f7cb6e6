"""Each model family beside its best peer."""
