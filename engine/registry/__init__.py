"""Keeping models in the joinfit schema, as plain data."""

from joinfit.engine.registry.store import Listing, Registry, Version, check_name

__all__ = ["Listing", "Registry", "Version", "check_name"]
