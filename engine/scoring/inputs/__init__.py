"""Reading the rows to score, from a query or a data frame."""
