"""Scoring rows with a fitted table model, in NumPy and in PostgreSQL, and measuring its quality.

Whatever fitted it, a model is a `Predictor`: its features, a form that turns them into scores, and
a link that turns scores into predictions. Each folder of `forms/` holds all that depends on one
form. The rest is common to all: `inputs/` reads the rows to score, `sql/` writes the SQL around a
form's, `storage` turns a predictor into a record and back, and `metrics/` compares with labels.
"""
