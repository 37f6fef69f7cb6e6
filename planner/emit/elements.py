"""Select many elements of an array, while fetching the array only once for each row.

Each subscript of a stored array fetches and decompresses all of it, and each cast of a vector
copies it. So an inner SELECT loads a long array once for each row, and an outer one subscripts it.
"""

from collections.abc import Callable, Mapping

from joinfit.planner.features.values import Element, Value, element_of
from joinfit.planner.parse.text import SqlText


def select_elements(
    items: Mapping[str, SqlText], values: Mapping[str, Value], select: Callable[[SqlText], str]
) -> str:
    """Write a query for some named items, by calling `select` on a select list.

    `values` says, by name, which of the items are elements of long arrays.
    """
    elements = {name: value for name, value in values.items() if isinstance(value, Element)}
    array_names = {element.array: f"whole_{name}" for name, element in elements.items()}
    inner = {name: text for name, text in items.items() if name not in elements}
    inner |= {name: whole(array) for array, name in array_names.items()}
    rows = select(select_list(inner))
    if not elements:
        return rows
    outer = {name: SqlText.of(name) for name in items}
    for name, element in elements.items():
        array = SqlText.of(array_names[element.array])
        outer[name] = element_of(array, element.place, element.length)
    # OFFSET 0 keeps PostgreSQL from merging the two levels again.
    return f"SELECT {select_list(outer).sql} FROM ({rows} OFFSET 0) arrays"


def whole(array: SqlText) -> SqlText:
    """Write an expression for the same array that forces it to be loaded whole into memory."""
    return SqlText.of("CASE WHEN", array, "IS NOT NULL THEN", array, "|| '{}' END")


def select_list(items: Mapping[str, SqlText]) -> SqlText:
    """Write `expression AS name` for each item, with commas between them."""
    return SqlText.join(",", (SqlText.of(text, f"AS {name}") for name, text in items.items()))
