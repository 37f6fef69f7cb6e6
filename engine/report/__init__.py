"""A trained model's report: one HTML page, with no script and nothing to fetch.

`rendering` fills the Jinja templates from a model's record. `rankings`, `charts` and `vertex_map`
prepare the sections that need computing. They are imported only when a report is asked for.
"""

from importlib.util import find_spec


def is_installed() -> bool:
    """Return whether the optional libraries that a report needs are installed."""
    return all(map(find_spec, ("jinja2", "matplotlib")))
