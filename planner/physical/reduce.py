"""Add semi-joins that drop a node's rows that have no match, before they cost anything.

To *reduce* one node of the join tree by another is to add `WHERE (key) IN (SELECT key FROM other)`
to it. A *variable* is a set of expressions that the join makes equal, and is known by its number.
"""

from joinfit.planner.distributed.shipping import Shipping
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.profile import Profile
from joinfit.planner.probes import ServerProbes, first_values
from joinfit.planner.tree.node import Node

_WORTH_IT = 0.3  # the share of a node's rows that a semi-join must be expected to leave, at most
_SMALL_JOIN = 50_000  # rows of the largest node
_MOST_LISTED_KEYS = 2000
_ROWS_PER_VALUE = 2  # a value that is read and sent back costs as much as scanning this many rows


def reduce_where_it_pays(root: Node, profiles: dict[Node, Profile]) -> None:
    """Reduce each node by the smaller one that leaves the fewest of its rows, if those are few."""
    nodes = sorted(root.walk(), key=lambda node: profiles[node].rows)
    if profiles[nodes[-1]].rows < _SMALL_JOIN:
        return
    for i, node in enumerate(nodes):
        shares = {}
        for smaller in nodes[:i]:
            # A semi-join cannot be sent to a shard, and would gather the rows of one that it read.
            if node.shards or smaller.shards:
                continue
            variables = _required_match(node, smaller)
            keys = _distinct_keys(node, variables, profiles[node]) if variables else None
            if keys is not None:
                allowed = _distinct_keys(smaller, variables, profiles[smaller])
                shares[smaller] = (allowed or profiles[smaller].rows) / max(keys, 1)
        best = min(shares, key=shares.__getitem__, default=None)
        if best is not None and shares[best] < _WORTH_IT:
            node.semi_joins.append(_semi_join(node, best, _required_match(node, best)))
            node.reduced_by = [best, *best.reduced_by]
            profiles[node].rows *= shares[best]


def reduce_by_root(root: Node, profiles: dict[Node, Profile], server: ServerProbes) -> None:
    """Cut a large child to the few values, such as days, that the root has of a part of its key.

    Listing them costs a light scan of the root. It spares reading the child's other rows, and
    sending their sums back to the server for the root's scan to look up.
    """
    if root.once:
        return
    for child in root.children:
        for variable in child.key:
            share = _share_left_by_root(root, child, variable, profiles)
            if share is None:
                continue
            query = _distinct_values_query(root, root.keys[variable].text, profiles[root].shipping)
            if query is None:
                continue
            limit = 2 * _MOST_LISTED_KEYS  # the count that led here was only an estimate
            values = first_values(server, query, limit)
            root.key_scans += 1
            if len(values) < limit:
                listed = ",".join(str(value) for value in sorted(set(values) - {None}))
                is_listed = f"::int8 = ANY ('{{{listed}}}'::int8[])"
                child.semi_joins.append(SqlText.of(child.keys[variable].text.wrapped(), is_listed))
                profiles[child].rows *= share


def reduce_fully(root: Node) -> None:
    """Leave each node only the rows that are in the whole join, by semi-joins along every path."""
    nodes = list(root.walk())
    neighbours = {node: list(node.children) for node in nodes}
    for node in nodes:
        for child in node.children:
            neighbours[child].append(node)

    def semi_joins(node: Node, came_from: Node | None) -> list[SqlText]:
        return [
            _semi_join(node, neighbour, variables, *semi_joins(neighbour, node))
            for neighbour in neighbours[node]
            if neighbour is not came_from and (variables := _required_match(node, neighbour))
        ]

    # All are written before any is added, or each node's would be nested in the next one's.
    written = {node: semi_joins(node, None) for node in nodes}
    for node, conditions in written.items():
        node.semi_joins = conditions
        aliases = SqlText.of(*conditions).aliases
        node.reduced_by = [n for n in nodes if n is not node and aliases & n.aliases]


def _share_left_by_root(
    root: Node, child: Node, variable: int, profiles: dict[Node, Profile]
) -> float | None:
    """Estimate the share of a child that the root's values leave, or None if it would not pay."""
    key, profile, root_rows = root.keys[variable], profiles[child], profiles[root].rows
    used = profiles[root].distinct_count(key.text)
    if key.carrier == "text" or used > _MOST_LISTED_KEYS or root_rows <= _SMALL_JOIN:
        return None
    if profile.shipping is not None and not profile.unique:
        return None  # the list would be one more thing for a foreign child's views to group by
    share = used / (_distinct_keys(child, (variable,), profile) or used)
    values_spared = (1 - share) * profile.rows * sum(len(node.values) for node in child.walk())
    return share if share < _WORTH_IT and values_spared * _ROWS_PER_VALUE > root_rows else None


def _distinct_values_query(root: Node, key: SqlText, shipping: Shipping | None) -> str | None:
    """Write a query for a key's distinct values, unless it would gather a foreign table's rows."""
    if shipping is not None and key in shipping.sent:
        item, conditions = (
            SqlText.of(shipping.sent[key], "AS k"),
            shipping.sent_forms(root.conditions),
        )
        groups = shipping.select_from_each(item, conditions, "GROUP BY 1 HAVING count(*) > 0")
        rows = " UNION ALL ".join(groups)
    elif any(source.partitions for source in root.sources):
        return None
    else:
        rows = root.select(SqlText.of(key, "AS k")).sql
    return f"SELECT k FROM ({rows}) r GROUP BY k"


def _distinct_keys(node: Node, variables: tuple[int, ...], profile: Profile) -> float | None:
    """Estimate a node's distinct values of these variables, if its profile allows that."""
    texts = [node.keys[variable].text for variable in variables]
    if all(text in profile.distinct for text in texts):
        return profile.distinct_count(*texts)
    return profile.rows if profile.unique and set(variables) >= set(node.key) else None


def _required_match(node: Node, other: Node) -> tuple[int, ...]:
    """Return the variables on which a row of `node` is of no use unless `other` has its match."""
    if other.outer or other.once:
        return ()
    if node.outer:
        return node.outer_key if node.anchor is other else ()
    return node.shared_variables(other)


def _semi_join(node: Node, other: Node, variables: tuple[int, ...], *more: SqlText) -> SqlText:
    allowed = other.select(other.key_list(variables), *more)
    return SqlText.of("(", node.key_list(variables), ") IN (", allowed, ")")
