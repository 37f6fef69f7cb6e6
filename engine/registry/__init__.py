"""The registry, which keeps models in the joinfit schema as plain data.

It stores and loads `Record`s, and knows nothing of model types. `store` is the entry point, `parts`
moves the large pieces of a record, `schema` installs the schema, and `archive` handles files.
"""

from joinfit.engine.registry.store import ModelSummary, Registry, Version, check_name

__all__ = ["ModelSummary", "Registry", "Version", "check_name"]
