"""Training a stored model again: what must be recorded for that, and when the result is used."""
