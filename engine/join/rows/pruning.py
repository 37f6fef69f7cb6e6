"""Making a tree of factors smaller: no dangling rows, and no link that another implies."""

from dataclasses import replace

import numpy as np

from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.join.rows.store import ArrayStore


def pruned(pieces: list[Factor], store: ArrayStore) -> list[Factor]:
    """With only the rows below that they join, in order of entry. Their arrays are changed."""
    children = []
    for i, (child, _) in enumerate(pieces[0].children):
        used = np.zeros(child.entries, np.bool_)
        for piece in pieces:
            used[piece.children[i][1]] = True
            store.release()
        numbers = np.cumsum(used, dtype=np.int32) - 1
        for piece in pieces if not used.all() else ():
            entries = piece.children[i][1]
            entries[:] = numbers.take(entries)
            store.release()
        rows = np.flatnonzero(used.take(child.entry))
        kept = child.take(rows.take(np.argsort(child.entry.take(rows), kind="stable")))
        entry = numbers.take(kept.entry).astype(np.int64)
        children += pruned([replace(kept, entry=entry, entries=int(used.sum()))], store)
    return [_with_children(piece, dict(enumerate(children))) for piece in pieces]


def nested(pieces: list[Factor], store: ArrayStore) -> list[Factor]:
    """Where one child's row gives another's entry, the second is moved below the first.

    A day's weather at a store gives the store, say. Each pass then follows one link fewer.
    """
    children = dict(enumerate(child for child, _ in pieces[0].children))
    by_size = sorted(children, key=lambda i: children[i].entries)
    for place, low in enumerate(by_size):
        for high in by_size[place + 1 :]:
            host = children[high]
            if host.rows.size == host.entries and (
                (entries := _implied(pieces, high, low, store)) is not None
            ):
                below = (*host.children, (children.pop(low), entries))
                children[high] = replace(host, children=below)
                break
    return [_with_children(piece, children) for piece in pieces]


def _implied(pieces: list[Factor], cause: int, effect: int, store: ArrayStore) -> Codes | None:
    image = np.full(pieces[0].children[cause][0].entries, -1, np.int32)
    for piece in pieces:
        causes, effects = piece.children[cause][1].astype(np.intp), piece.children[effect][1]
        before = image.take(causes)
        image[causes] = effects
        agree = np.array_equal(image.take(causes), effects)
        if not agree or ((before != effects) & (before >= 0)).any():
            return None
        store.release()
    return image


def _with_children(piece: Factor, children: dict[int, Factor]) -> Factor:
    return replace(piece, children=tuple((c, piece.children[i][1]) for i, c in children.items()))
