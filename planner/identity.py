"""What identifies the row that a label comes from, so that its repeats are split together."""

from joinfit.planner.query import Query, Relation, Summary
from joinfit.planner.text import Text


def row_identities(query: Query, label: Text) -> list[list[Text]]:
    """The key of the label's relation.

    Where an outer join pads that relation and the label still has a value, a second key stands
    in, as all the padded rows are alike in the first.
    """
    own = _relation_of(query, label)
    keys = _identities(own, query, label)
    if not own.nullable or label.column:
        return keys
    others = sorted((r for r in query.relations.values() if r is not own), key=lambda r: r.nullable)
    return [keys[0], _identities(others[0], query, Text())[0]]


def with_identities(query: Query) -> tuple[Text, list[list[list[int]]]]:
    """A query as SQL with more columns, and for each output the places of its identities."""
    places: dict[Text, int] = {}
    origins = [
        [
            [places.setdefault(text, len(query.outputs) + len(places)) for text in key]
            for key in row_identities(query, output)
        ]
        for output in query.outputs
    ]
    return query.select([*query.outputs, *places]), origins


def may_repeat_labels(query: Query, label: Text) -> bool:
    """Whether the label comes out of a join that the planner cannot see into."""
    own = _relation_of(query, label)
    [source] = (source for source in query.sources if own.alias in source.aliases)
    if own.origins or source.reason is None or len(source.relations) > 1:
        return False
    if own.table is not None:
        return "JOIN" in (own.table.definition or "")
    joins = any(piece.key == "JOIN" for piece in source.text.pieces)
    return joins and source.summary != Summary.GROUPS


def _relation_of(query: Query, label: Text) -> Relation:
    relations = list(query.relations.values())
    return next((r for r in relations if r.alias in label.aliases), relations[0])


def _identities(relation: Relation, query: Query, label: Text) -> list[list[Text]]:
    if relation.table and relation.table.primary_key:
        return [[relation.column(name) for name in relation.table.primary_key]]
    if relation.origins:
        read = (name for name in relation.columns if (relation.alias, name) in label.columns)
        keys = relation.origins[next(read, relation.columns[0])]
        return [[relation.column(name) for name in key] for key in keys]
    used = {column for text in query.texts for column in text.columns}
    names = [name for name in relation.columns if (relation.alias, name) in used]
    return [[relation.column(name) for name in names or relation.columns]]
