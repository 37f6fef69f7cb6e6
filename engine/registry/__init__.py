"""The registry, which keeps models in the joinfit schema as plain data.

It stores and loads `Record`s, and knows nothing of model types. `store` is the entry point, `parts`
moves the large pieces of a record, `schema` installs the schema, and `archive` handles files.

A `Record` is everything that one version of a model is, as plain data (see `engine/record.py`).
"""

from joinfit.engine.registry.store import ModelSummary, Registry, Version, check_name

__all__ = ["ModelSummary", "Registry", "Version", "check_name"]
