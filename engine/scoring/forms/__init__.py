"""The forms that a fitted table model takes: the functions that turn a row's features into scores.

Each has a folder with the same modules:

    form           the data, and the methods of `protocol.Form`, which call the modules below
    numpy_scorer   scores in Python
    sql_scorer     scores in a SELECT
    scorer_rows    what joinfit.predict reads
    storage        to and from a record's arrays, which are checked as they are read

A new form is such a folder, and an entry in `FORMS` in scoring/storage.py. For joinfit.predict to
score it, it also needs a function that `joinfit._score` calls, in sql/schema/scoring.sql.
"""
