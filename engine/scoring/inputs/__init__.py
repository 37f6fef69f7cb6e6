"""Reading the rows to score, from a query or a data frame, to mean what they did in training."""
