"""A predictor in PostgreSQL: as a SELECT, a table of scores, or rows for joinfit.predict."""
