"""Metrics: how well a predictor does on labelled rows, beside a baseline that ignores the features.

`regression`, `classification` and `ranking` define the metrics. The other modules compute them from
one kind of data: `measuring` from a join's rows, `from_frame` from a data frame, `from_moments`
from a covariance matrix, and `in_database` from aggregates in PostgreSQL. `from_query` chooses
among these for a query.
"""
