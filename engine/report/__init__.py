"""A model as one HTML page, with no script and nothing to fetch."""

from importlib.util import find_spec


def is_installed() -> bool:
    """Whether the libraries are there that `rendering` needs."""
    return all(map(find_spec, ("jinja2", "matplotlib")))
