"""Write the text of `explain`: a plan in plain words, under headings, and then its SQL.

The user's text says "table" for a node of the join tree: "the main table" is the root.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill, indent

from joinfit.planner.emit.outline import OutlineItem, outline_order
from joinfit.planner.emit.projection import Projection
from joinfit.planner.features.roles import Features
from joinfit.planner.parse.text import SqlText, Stability
from joinfit.planner.physical.scans import NodeScan
from joinfit.planner.tree.join_tree import JoinTree
from joinfit.planner.tree.node import Node

_LINE_LENGTH = 98


def explain_tree(
    tree: JoinTree,
    features: Features,
    scans: Mapping[Node, Sequence[NodeScan]],
    dependencies: Sequence[tuple[int, int]],
) -> str:
    """Describe one join tree. Each dependency is a category, and another that it determines."""
    nodes = list(tree.root.walk())
    sections: dict[str, Sequence[str]] = {
        "How the tables join, and the columns that each gives": list(
            _draw(outline_order(tree, features), margin="")
        ),
        "Times each table is read": _scan_counts(nodes, scans),
        "Partitions that are skipped": [
            _wrap(f"{node.name}: {', '.join(tree.profiles[node].pruned)}", "", "  ")
            for node in nodes
            if tree.profiles[node].pruned
        ],
        "Tables whose rows are fetched from their shards": [
            f"{source.relations[0].alias}, because {source.gathered}"
            for node in nodes
            for source in node.sources
            if source.gathered
        ],
        "Categories that determine others": [
            f"{features.coded[a].name} -> {features.coded[b].name}" for a, b in dependencies
        ],
        "Columns computed from several tables": list(_spanning_features(tree, features)),
        "Rows are held out by a hash of": [SqlText.join(",", key).sql for key in tree.hashed],
        "Rows that repeat a label are kept together by": tree.copies,
        "The held-out rows are the last by": [tree.window_order] if tree.window_order else [],
        "Key columns": features.key_notices(),
        "Work that joinfit cannot speed up": tree.notes or ["none"],
        "The main table": list(_describe_scans(tree, tree.root, scans[tree.root])),
        "The smaller tables": [
            line for node in nodes[1:] for line in _describe_scans(tree, node, scans[node])
        ],
    }
    return "\n\n".join(
        f"{title}\n" + indent("\n".join(lines), "  ").rstrip()
        for title, lines in sections.items()
        if lines
    )


def explain_union(texts: Sequence[str]) -> str:
    """Combine the descriptions of a query's trees, one for each branch of a UNION ALL."""
    if len(texts) == 1:
        return texts[0]
    return "\n\n".join(f"Branch {i + 1} of UNION ALL\n\n{text}" for i, text in enumerate(texts))


def _draw(items: Sequence[OutlineItem], margin: str) -> Iterator[str]:
    for item in items:
        branch, below = ("└─ ", "   ") if item is items[-1] else ("├─ ", "│  ")
        yield _wrap(item["label"], margin + branch, margin + below + "  ")
        yield from _draw(item["children"], margin + below)


def _scan_counts(nodes: Sequence[Node], scans: Mapping[Node, Sequence[NodeScan]]) -> list[str]:
    """Count the statements' reads of each table, those for lookups and semi-joins included."""
    counts: Counter[str] = Counter()
    for node in nodes:
        for read_node in (node, *node.reduced_by):
            for source in read_node.sources + read_node.lookups:
                for relation in source.relations:
                    counts[relation.title] += len(scans[node])
        for source in node.sources:
            for relation in source.relations:
                counts[relation.title] += node.key_scans
    return [f"{name}: {count}" for name, count in counts.items()]


def _spanning_features(tree: JoinTree, features: Features) -> Iterator[str]:
    for product in tree.products:
        yield f"{features.numbers[product.column].name} is multiplied out from each table's sums"
    for node in tree.root.walk():
        for lookup in node.lookups:
            yield f"{node.name} looks up {lookup.relations[0].alias} by its key"


def _describe_scans(tree: JoinTree, node: Node, scans: Sequence[NodeScan]) -> Iterator[str]:
    """Yield a sentence on each scan of a node, and then its SQL."""
    profile = tree.profiles[node]
    for scan in scans:
        if scan.views:
            sums = _counted(sum(sql.view.aggregates for sql in scan.views), "sum")
            how = f"PostgreSQL computes {sums}"
            if Projection(node, profile).on_shards:
                how += f" on {_counted(node.shards, 'shard')}"
        else:
            how = f"joinfit reads its rows, because {scan.reason}"
        yield f"{node.name} (about {_counted(round(profile.rows), 'row')}): {how}."
        if remark := _how_it_is_divided(node, scan):
            yield remark
        yield from (_wrap(line, "    ", "      ") for line in scan.shown.splitlines())
        if scan.parameters:
            arrays = (
                f"${i + 1} is the {parameter.holds} of {parameter.layout.child.name}"
                for i, parameter in enumerate(scan.parameters)
            )
            yield _wrap(f"-- Sent by joinfit: {'; '.join(arrays)}", "    ", "    -- ")
        yield ""


def _how_it_is_divided(node: Node, scan: NodeScan) -> str | None:
    if scan.views and any(source.gathered for source in node.sources):
        return "This runs in one statement, so that the rows are fetched from the shards only once."
    if node.stability == Stability.EXPENSIVE:
        return "This runs in one statement, because its rows are costly to compute."
    if node.once:
        return "This runs in one statement, because a second might see other rows."
    if len(scan.statements) > 1:
        return f"This runs in {len(scan.statements)} parts, each on a range of the table's pages."
    return None


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _wrap(text: str, first_indent: str, other_indent: str) -> str:
    return fill(
        text,
        _LINE_LENGTH,
        initial_indent=first_indent,
        subsequent_indent=other_indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
