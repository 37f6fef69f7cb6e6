"""The variable order of a join tree: each relation's variables lie on one path from the root."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from joinfit.planner.parse.rewriting import hide_strings
from joinfit.planner.parse.text import SqlText
from joinfit.planner.tree.node import Node


@dataclass
class Variable:
    """A join variable, or all the features of one relation."""

    label: str
    children: list["Variable"] = field(default_factory=list)


def variable_order(root: Node, features: Callable[[Node], list[str]]) -> list[Variable]:
    """A forest. The more relations share a variable, the higher it stands."""
    nodes = list(root.walk())
    sharing = Counter(variable for node in nodes for variable in node.keys)
    top = Variable("")
    placed: dict[int, tuple[int, Variable]] = {}  # with its depth
    for node in nodes:
        depth, above = max((placed[v] for v in node.key), key=lambda p: p[0], default=(0, top))
        for variable in sorted(node.keys.keys() - placed.keys(), key=lambda v: (-sharing[v], v)):
            keys = (other.keys[variable] for other in nodes if variable in other.keys)
            below = Variable(" = ".join(_shown(key.original or key.text) for key in keys))
            above.children.append(below)
            depth, above = placed[variable] = depth + 1, below
        padded = " (LEFT JOIN)" * node.outer
        above.children.append(Variable(f"{node.name}{padded}: {', '.join(features(node)) or '-'}"))
    return top.children


def _shown(key: SqlText) -> str:
    """Without its constants, as the order goes with a shared model and the query does not."""
    return hide_strings(key).sql
