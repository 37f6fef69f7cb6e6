"""Selecting many elements of an array.

Each subscript of a stored array fetches and decompresses all of it, and each cast of a vector
copies it. So a long one is first made whole, once for each row, behind a fence.
"""

from collections.abc import Callable, Mapping

from joinfit.planner.features.values import Element, Value, element_of
from joinfit.planner.parse.text import SqlText


def select_elements(
    items: Mapping[str, SqlText], values: Mapping[str, Value], select: Callable[[SqlText], str]
) -> str:
    """`select` of the named `items`, of which `values` says which are elements of long arrays."""
    elements = {name: value for name, value in values.items() if isinstance(value, Element)}
    arrays = {element.array: f"whole_{name}" for name, element in elements.items()}
    inner = {name: text for name, text in items.items() if name not in elements}
    rows = select(_listed(inner | {name: whole(array) for array, name in arrays.items()}))
    if not elements:
        return rows
    outer = {name: SqlText.of(name) for name in items} | {
        name: element_of(SqlText.of(arrays[each.array]), each.place, each.length)
        for name, each in elements.items()
    }
    return f"SELECT {_listed(outer).sql} FROM ({rows} OFFSET 0) arrays"


def whole(array: SqlText) -> SqlText:
    """The same array, in memory."""
    return SqlText.of("CASE WHEN", array, "IS NOT NULL THEN", array, "|| '{}' END")


def _listed(items: Mapping[str, SqlText]) -> SqlText:
    return SqlText.join(",", (SqlText.of(text, f"AS {name}") for name, text in items.items()))
