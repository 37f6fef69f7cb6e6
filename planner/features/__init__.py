"""Decide what each column of a query is to a model, and write the SQL that converts its values.

`choose` gives each column its role, and `roles` has the result, `Features`, which is stored with
the model. `values` turns a value of any type into a number or a level, `join_keys` into a key that
the client can compare, and `hashing` into a hash. `types` asks the server for the types.

A *level* is one value of a categorical feature.
"""
