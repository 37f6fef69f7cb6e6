"""Bind the names in a query, and flatten it into a list of sources and filters.

`resolve` is the entry point, and `query` has the data model that the rest of the planner works on.
`flatten` inlines each view, WITH query and sub-select that `pullup` allows, finding them through
`definitions` and binding their names in a `scope`. The other modules answer questions about what a
query reads: `lineage`, `dependencies`, `subselects` and `embeddings`.

A *source* is a part of FROM that the planner does not take apart, which is usually one table.
"""
