"""A plan as text for people."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill, indent

from joinfit.planner.emit.projection import Projection
from joinfit.planner.emit.view_sql import Parameter
from joinfit.planner.features.roles import Features
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.factorise import JoinTree
from joinfit.planner.tree.node import Node
from joinfit.planner.tree.variable_order import Variable, variable_order


def explain_tree(
    tree: JoinTree,
    features: Features,
    passes: Mapping[Node, Sequence[NodeScan]],
    dependencies: Sequence[tuple[int, int]],
) -> str:
    nodes = list(tree.root.walk())
    spanning = [f"{features.numbers[p.column].name} is a sum of products" for p in tree.products]
    spanning += [
        f"{node.name} looks up {lookup.relations[0].alias} by its key"
        for node in nodes
        for lookup in node.lookups
    ]
    sections: dict[str, Sequence[str]] = {
        "Variable order": list(_branches(order_of(tree, features), "")),
        "Passes": list(_passes(nodes, passes)),
        "Pruned partitions": [
            _wrapped(f"{node.name}: {', '.join(pruned)}", "", "  ")
            for node in nodes
            if (pruned := tree.profiles[node].pruned)
        ],
        "Gathered by the coordinator": [
            f"{source.relations[0].alias}, as {source.gathered}"
            for node in nodes
            for source in node.sources
            if source.gathered
        ],
        "Functional dependencies": [
            f"{features.coded[a].name} -> {features.coded[b].name}" for a, b in dependencies
        ],
        "Spanning relations, kept factorised": spanning,
        "Rows are split by a hash of": [SqlText.join(",", key).sql for key in tree.hashed],
        "Copies of the label are told by": tree.copies,
        "Rows are held out by the window's order": [tree.window_order] if tree.window_order else [],
        "Keys": features.key_notices(),
        "Not factorised": tree.notes or ["nothing"],
        "Views": [line for node in nodes for line in _views(tree, node, passes[node])],
    }
    return "\n\n".join(
        f"{title}\n" + indent("\n".join(lines), "  ") for title, lines in sections.items() if lines
    ).rstrip()


def explain_union(texts: Sequence[str]) -> str:
    """The plans of a query's trees as one."""
    if len(texts) == 1:
        return texts[0]
    return "\n\n".join(f"Branch {i + 1} of UNION ALL\n\n{text}" for i, text in enumerate(texts))


def order_of(tree: JoinTree, features: Features) -> list[Variable]:
    def names(node: Node) -> list[str]:
        numbers = [features.read[slot] for slot in node.numbers if slot < len(features.read)]
        columns = [f.column for f in (*numbers, *(features.coded[i] for i in node.categories))]
        return list(dict.fromkeys(columns))

    return variable_order(tree.root, names)


def _branches(variables: Sequence[Variable], margin: str) -> Iterator[str]:
    for variable in variables:
        last = variable is variables[-1]
        inner = margin + ("   " if last else "│  ")
        head = margin + ("└─ " if last else "├─ ")
        yield _wrapped(variable.label, head, inner + "  ")
        yield from _branches(variable.children, inner)


def _passes(nodes: Sequence[Node], passes: Mapping[Node, Sequence[NodeScan]]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for node in nodes:
        read = [
            source for each in (node, *node.reduced_by) for source in each.sources + each.lookups
        ]
        for source in read:
            for relation in source.relations:
                counts[relation.title] += len(passes[node])
        for relation in (relation for source in node.sources for relation in source.relations):
            counts[relation.title] += node.listings
    for name, count in counts.items():
        yield f"{name}: {count}"


def _views(tree: JoinTree, node: Node, passes: Sequence[NodeScan]) -> Iterator[str]:
    for each in passes:
        if not each.views:
            how = f"rows read, as {each.reason}"
        else:
            how = f"{sum(sql.view.aggregates for sql in each.views)} aggregates in PostgreSQL"
            if Projection(node, tree.profiles[node]).on_shards:
                how += f", on {node.shards} shard{'s' * (node.shards > 1)}"
        if each.views and any(source.gathered for source in node.sources):
            how += ", in one statement, as its rows are gathered"
        elif node.once:
            why = "expensive" if node.stability == Stability.EXPENSIVE else "unrepeatable"
            how += f", in one statement, as it is {why}"
        elif len(each.statements) > 1:
            how += f", in {len(each.statements)} page ranges"
        role = "the root, " * (node is tree.root)
        yield f"{node.name} ({role}about {tree.profiles[node].rows:,.0f} rows): {how}"
        yield from (_wrapped(line, "    ", "      ") for line in each.shown.splitlines())
        if each.parameters:
            described = (f"${i + 1} {_held(p)}" for i, p in enumerate(each.parameters))
            yield _wrapped(f"-- {'; '.join(described)}", "    ", "    -- ")
        yield ""


def _held(parameter: Parameter) -> str:
    return f"{parameter.holds} of {parameter.layout.child.name}"


def _wrapped(text: str, first: str, rest: str) -> str:
    return fill(
        text,
        98,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
