"""Keep a retrained model to the columns that it was trained on.

`SELECT *` grows with its tables. A new column would become a feature, which may give the label
away, and which the rows that users score do not have.
"""

from collections.abc import Mapping, Sequence

from joinfit.engine.record import Record
from joinfit.planner.features.roles import Features
from joinfit.sql.describe import describe
from joinfit.sql.quoting import identifier
from joinfit.sql.snapshot import Snapshot

_OPTIONS_THAT_NAME_COLUMNS = ("id_columns", "categorical", "split_by", "split_column")


def with_trained_columns(
    snapshot: Snapshot, queries: Mapping[str, str], current: Record
) -> dict[str, str]:
    """Return the queries, each cut down to the columns that `current` was trained on.

    `queries` has the model's query under "query", and any others under their options' names.
    A query that has not grown is left as it is, so one that was cut down is not wrapped again.
    """
    kept = dict(queries)
    for key, query in queries.items():
        names = [column.name for column in describe(snapshot, query)]
        trained = _trained_columns(current, key, names)
        has_grown = not set(names) <= set(trained)
        has_repeated_names = len(set(trained)) < len(trained)
        if not has_grown or has_repeated_names:
            continue
        narrowed = f"SELECT {', '.join(map(identifier, trained))} FROM (\n{query}\n) q"
        # While this job waited, the model may have been replaced by one of another query.
        current_query = current.query if key == "query" else current.options.get(key)
        if current_query in (query, narrowed):
            kept[key] = narrowed
    return kept


def _trained_columns(current: Record, key: str, names: Sequence[str]) -> Sequence[str]:
    """Return the columns to read from a query whose columns today are `names`."""
    recorded: list[str] | None = current.parameters.get("columns", {}).get(key)
    if "features" in current.parameters:
        return recorded or _columns_with_a_role(current, names)
    if key != "query":
        return recorded or names[:2]  # a vertex, and its labels or categories
    # An edge query's ends are its first two columns, and a further one does no harm.
    if recorded and recorded[:2] != names[:2]:
        return recorded
    return names


def _columns_with_a_role(current: Record, names: Sequence[str]) -> list[str]:
    """Work out the columns of a table model from the first release, which did not record them."""
    features = Features.of(current.parameters["features"])
    read = (*features.numbers, *features.categories, *features.groups, features.weight)
    wanted = {feature.column for feature in read if feature and feature.column}
    for option in _OPTIONS_THAT_NAME_COLUMNS:
        value = current.options.get(option) or []
        for given in [value] if isinstance(value, str) else value:
            wanted.add(given if given in names else given.lower())
    return [name for name in names if name in wanted] + sorted(wanted - {*names})
