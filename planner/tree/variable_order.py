"""The variable order of a join, from which its join tree follows.

A *node* is one relation, or several that PostgreSQL joins. Its *message* is the sums over its
subtree, which it sends to its parent, and its *views* are the GROUP BY queries over its rows.

A join variable is a set of expressions that the query makes equal, such as `s.item = i.item`. A
variable order is a forest of the variables in which those of each node lie on one path from a
root (Olteanu and Závodný). The nodes are eliminated from the leaves up, and each variable is summed
away at the last node that has it. That settles the rest of the plan:

- A node's key is those of its variables that it does not sum away. Its message has an entry for
  each value of the key, and its views group by the key.
- Its parent is a later node that has the whole key: the root if it does, and otherwise the largest.
  There is one, since the node that sums away the key's lowest variable has those above it too.

For `sales (store, item, day)`, `weather (store, day)`, `stores (store, city)` and `cities (city)`:

    variable order     summed away at       node       key          parent
    store              sales                sales      ()
    ├─ day             sales                weather    store, day   sales
    │  └─ item         sales                stores     store        sales
    └─ city            stores               cities     city         stores
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from joinfit.planner.tree.node import Node


@dataclass(frozen=True, eq=False)
class Variable:
    """A join variable in its place in the order."""

    number: int  # by which `Node.keys` knows it
    above: "Variable | None"
    summed_at: "Node"

    @cached_property
    def depth(self) -> int:
        """The number of variables above this one."""
        return 0 if self.above is None else self.above.depth + 1


class VariableOrder:
    """A forest of join variables, with the nodes that have them."""

    def __init__(self, nodes: Sequence["Node"], top_down: Sequence["Node"]) -> None:
        """Order the variables of `nodes`, which are given in the order of the query's FROM.

        `top_down` has the same nodes, the root first. The variables that each shares with those
        before it must all be in one of them, as they are in a GYO reduction that is read backwards.
        """
        self.nodes = nodes
        self.root = top_down[0]
        self._top_down = top_down
        self.variables: dict[int, Variable] = {}  # by number, each after those above it
        node_counts = Counter(number for node in nodes for number in node.keys)
        for node in top_down:
            above = self.lowest_variable(node)
            # The more nodes share a variable, the higher it stands.
            new = node.keys.keys() - self.variables.keys()
            for number in sorted(new, key=lambda number: (-node_counts[number], number)):
                above = self.variables[number] = Variable(number, above, node)

    def lowest_variable(self, node: "Node") -> Variable | None:
        """Return the variable from which a node hangs. All its others are above that one."""
        placed = (self.variables[number] for number in node.keys if number in self.variables)
        return max(placed, key=lambda variable: variable.depth, default=None)

    def key(self, node: "Node") -> tuple[int, ...]:
        """Return the numbers of the variables that a node shares with its parent."""
        return tuple(n for n in sorted(node.keys) if self.variables[n].summed_at is not node)

    def children(self, node: "Node") -> list["Node"]:
        """List the nodes that send their messages to this one."""
        return [child for child in self.nodes if self._parents.get(child) is node]

    @cached_property
    def _parents(self) -> dict["Node", "Node"]:
        return {node: self._parent(node) for node in self.nodes if node is not self.root}

    def _parent(self, node: "Node") -> "Node":
        key, later = set(self.key(node)), self._top_down[: self._top_down.index(node)]
        hosts = [other for other in self.nodes if other in later and key <= other.keys.keys()]
        return self.root if self.root in hosts else max(hosts, key=lambda host: host.rows)
