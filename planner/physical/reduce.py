"""Semi-join reduction: dropping a node's dangling rows before any work is spent on them."""

from joinfit.planner.distributed.shipping import Shipping
from joinfit.planner.parse.text import SqlText
from joinfit.planner.physical.profile import Profile
from joinfit.planner.probes import ServerProbes, summarise_samples
from joinfit.planner.tree.node import Node

_WORTH_IT = 0.3  # the share of a node's rows that a semi-join must be expected to leave, at most
_SMALL_JOIN = 50_000
_LISTED = 2000  # values
_VALUE_IN_ROWS = 2  # a value read and sent back costs as much as listing so many rows


def reduce_where_it_pays(root: Node, profiles: dict[Node, Profile]) -> None:
    """Reduce each node by the smaller one that leaves the fewest of its rows."""
    nodes = sorted(root.walk(), key=lambda node: profiles[node].rows)
    if profiles[nodes[-1]].rows < _SMALL_JOIN:
        return
    for i, node in enumerate(nodes):
        choices = []
        # A semi-join cannot be sent to a shard, and would gather the rows of one that it read.
        for other in (other for other in nodes[:i] if not (node.shards or other.shards)):
            shared = _binding(node, other)
            own = _distinct(node, shared, profiles[node]) if shared else None
            if own is not None:
                allowed = _distinct(other, shared, profiles[other]) or profiles[other].rows
                choices.append((allowed / max(own, 1), other, shared))
        if choices:
            share, other, shared = min(choices, key=lambda choice: choice[0])
            if share < _WORTH_IT:
                node.reducers.append(_semi_join(node, other, shared))
                node.reduced_by = [other, *other.reduced_by]
                profiles[node].rows *= share


def reduce_by_root(root: Node, profiles: dict[Node, Profile], server: ServerProbes) -> None:
    """Cut a large child to the few values, such as days, that the root has of a part of its key.

    Listing them costs a light pass over the root, and spares sending the rest back and forth.
    """
    for child in root.children if not root.once else ():
        for variable in child.key:
            key, profile = root.keys[variable], profiles[child]
            used = profiles[root].distinct_count(key.text)
            share = used / (_distinct(child, (variable,), profile) or used)
            values = sum(len(n.keys) + len(n.numbers) + len(n.categories) for n in child.walk())
            spared = (1 - share) * profile.rows * values
            pays = share < _WORTH_IT and spared * _VALUE_IN_ROWS > profiles[root].rows > _SMALL_JOIN
            keys = _keys(root, key.text, profiles[root].shipping)
            # A listed key would be one more thing for a foreign child's views to group by.
            pays = pays and (profile.unique or profile.shipping is None)
            if keys and pays and used <= _LISTED and key.carrier != "text":
                [(found,)] = summarise_samples(
                    server, [f"SELECT ARRAY({keys} LIMIT {2 * _LISTED})"]
                )
                if len(found) < 2 * _LISTED:
                    listed = ",".join(str(value) for value in sorted(set(found) - {None}))
                    own = child.keys[variable]
                    test = f"::int8 = ANY ('{{{listed}}}'::int8[])"
                    child.reducers.append(SqlText.of(own.text.wrapped(), test))
                    profile.rows *= share
                root.listings += 1


def _keys(root: Node, key: SqlText, shipping: Shipping | None) -> str | None:
    """A query for a key's distinct values, unless it would gather a foreign table's rows."""
    if shipping is None:
        rows = root.select(SqlText.of(key, "AS k")).sql
        return (
            None
            if any(s.partitions for s in root.sources)
            else f"SELECT k FROM ({rows}) r GROUP BY k"
        )
    if key not in shipping.sent:
        return None
    item = SqlText.of(shipping.sent[key], "AS k")
    groups = shipping.on_each(
        item, shipping.those_sent(root.conditions), "GROUP BY 1 HAVING count(*) > 0"
    )
    return f"SELECT k FROM ({' UNION ALL '.join(groups)}) r GROUP BY k"


def reduce_fully(root: Node) -> None:
    """Leave each node only rows of the whole join, so that an expression fails on no other."""
    nodes = list(root.walk())
    neighbours = {node: list(node.children) for node in nodes}
    for node in nodes:
        for child in node.children:
            neighbours[child].append(node)

    def semi_joins(node: Node, came_from: Node | None) -> list[SqlText]:
        return [
            _semi_join(node, other, shared, *semi_joins(other, node))
            for other in neighbours[node]
            if other is not came_from and (shared := _binding(node, other))
        ]

    reducers = [semi_joins(node, None) for node in nodes]
    for node, own in zip(nodes, reducers, strict=True):
        node.reducers = own
        node.reduced_by = [
            other for other in nodes if own and _reads(own, other) and other is not node
        ]


def _reads(conditions: list[SqlText], node: Node) -> bool:
    return any(condition.aliases & node.aliases for condition in conditions)


def _distinct(node: Node, variables: tuple[int, ...], profile: Profile) -> float | None:
    texts = [node.keys[variable].text for variable in variables]
    if all(text in profile.distinct for text in texts):
        return profile.distinct_count(*texts)
    return profile.rows if profile.unique and set(variables) >= set(node.key) else None


def _binding(node: Node, other: Node) -> tuple[int, ...]:
    """The variables on which a row of `node` is of no use unless `other` has its match."""
    if other.outer or other.once:
        return ()
    if node.outer:
        return node.outer_key if node.anchor is other else ()
    return tuple(variable for variable in sorted(node.keys) if variable in other.keys)


def _semi_join(node: Node, other: Node, shared: tuple[int, ...], *more: SqlText) -> SqlText:
    allowed = other.select(other.key_list(shared), *more)
    return SqlText.of("(", node.key_list(shared), ") IN (", allowed, ")")
