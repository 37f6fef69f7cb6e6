"""Keeping models in the joinfit schema, as plain data."""

from joinfit.engine.registry.store import ModelSummary, Registry, Version, check_name

__all__ = ["ModelSummary", "Registry", "Version", "check_name"]
