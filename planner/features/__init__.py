"""Which of a query's columns are features, and how their values are read."""
