"""The public data sets are not part of the project. JOINFIT_DATA names their folder."""

import os

import pytest

HAS_DATA = "JOINFIT_DATA" in os.environ
needs_data = pytest.mark.skipif(not HAS_DATA, reason="JOINFIT_DATA is not set")


def datasets(names):
    """As parameters of a test. Only the flights come with a package."""
    return [pytest.param(name, marks=() if name == "flights" else needs_data) for name in names]
