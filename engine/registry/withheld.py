"""What a model holds beyond what scoring needs. Revision 0008 keeps the same from its readers."""

from dataclasses import replace

from joinfit.engine.record import Record

_ARRAYS = ("aggregates.", "edge_", "span", "link_priors")
_QUERIES = ("labels", "features", "categories")


def for_scoring(record: Record) -> Record:
    """Without its queries, its plan, a linear model's aggregates or a graph's edges."""
    options = {
        name: None if name in _QUERIES and isinstance(value, str) else value
        for name, value in record.options.items()
    }
    arrays = {name: own for name, own in record.arrays.items() if not name.startswith(_ARRAYS)}
    return replace(record, query="", plan="", options=options, arrays=arrays, in_hand=None)
