"""Scoring inside PostgreSQL, whatever the form.

`select` writes a predictor as one SELECT, and `predict_into` saves its rows in a table.
`scorer_rows` stores a predictor as the rows that the function joinfit.predict reads. The other
modules are the pieces from which these, and the forms, are built.
"""
