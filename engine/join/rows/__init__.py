"""A join in normalised form: cached, streamed or sampled."""
