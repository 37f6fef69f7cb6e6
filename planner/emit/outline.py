"""Outline a join as nested labels, which a model stores, and which `explain` and reports draw.

The outline follows the variable order, a forest of the join's keys: see `tree/variable_order.py`.
"""

from typing import TypedDict

from joinfit.planner.features.roles import Features
from joinfit.planner.parse.rewriting import hide_strings
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.variable_order import Variable


class OutlineItem(TypedDict):
    """A join variable, as `s.item = i.item`, or a node with its features, as `i: price`."""

    label: str
    children: list["OutlineItem"]


def outline_order(tree: JoinTree, features: Features) -> list[OutlineItem]:
    """Return the roots of a tree's variable order. Each node is a leaf below its last variable."""
    nodes, roots = list(tree.root.walk()), list[OutlineItem]()
    items_below: dict[Variable | None, list[OutlineItem]] = {None: roots}
    for node in nodes:
        for variable in tree.order.variables.values():
            if variable.summed_at is node:
                item = OutlineItem(label=_variable_label(variable, nodes), children=[])
                items_below[variable.above].append(item)
                items_below[variable] = item["children"]
        leaf = OutlineItem(label=_node_label(node, features), children=[])
        items_below[tree.order.lowest_variable(node)].append(leaf)
    return roots


def _variable_label(variable: Variable, nodes: list[Node]) -> str:
    keys = (node.keys[variable.number] for node in nodes if variable.number in node.keys)
    # Strings are hidden because the outline goes with a shared model, and the query does not.
    return " = ".join(hide_strings(key.original or key.text).sql for key in keys)


def _node_label(node: Node, features: Features) -> str:
    # The columns past the features are factors of sums of products.
    numbers = [features.read[column] for column in node.numbers if column < len(features.read)]
    categories = [features.coded[category] for category in node.categories]
    names = dict.fromkeys(feature.column for feature in (*numbers, *categories))
    title = f"{node.name} (LEFT JOIN)" if node.outer else node.name
    return f"{title}: {', '.join(names) or '-'}"
