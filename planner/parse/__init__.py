"""Read the user's SQL. This is the only part of the planner that looks at tokens.

The user's text is cut and spliced but never regenerated, because a parser that prints SQL back can
change its meaning. The rest of the planner holds that text as an opaque `SqlText`, and takes it
apart through the typed views of this package:

    clauses      WITH, set operations, and the clauses of a SELECT
    joins        the items of FROM, and the joins between them
    ordering     GROUP BY, ORDER BY and LIMIT
    conditions   conjunctions and comparisons
    expressions  arithmetic, casts, calls, constants and subqueries
    windows      what follows OVER
    references   the names of columns and tables, which `names` finds with sqlglot
    rewriting    replacing a part of a text

`pieces` and `tokens` are private to this package, which import-linter checks. The views assume
that PostgreSQL has accepted the SQL, so they do not report syntax errors.

A *typed view* is not an SQL view. It is a small record, such as `Cast(operand, type_name)`, whose
fields are slices of the text.
"""
