"""Make a tree of factors smaller, without changing the join that it stands for.

A *factor* is one relation, whose rows are grouped by join key into *entries* (see `factor.py`). The
root is held in several *parts*, each a factor with some of its rows, and all with the same
children. Each function takes the parts of one relation, and returns new parts.
"""

from dataclasses import replace

import numpy as np

from joinfit.engine.join.rows.factor import Factor
from joinfit.engine.join.rows.feature_table import Codes
from joinfit.engine.join.rows.store import ArrayStore


def drop_dangling_rows(parts: list[Factor], store: ArrayStore) -> list[Factor]:
    """Drop the rows below that the parts do not join, and sort the rest by entry.

    This is the downward half of a semi-join reduction. The parts' arrays are changed in place.
    """
    children = []
    for i, (child, _) in enumerate(parts[0].children):
        used = np.zeros(child.entries, np.bool_)
        for part in parts:
            used[part.children[i][1]] = True
            store.release()
        new_entries = np.cumsum(used, dtype=np.int32) - 1
        if not used.all():
            for part in parts:
                entries = part.children[i][1]
                entries[:] = new_entries.take(entries)
                store.release()
        rows = np.flatnonzero(used.take(child.entry))
        kept = child.take(rows.take(np.argsort(child.entry.take(rows), kind="stable")))
        entry = new_entries.take(kept.entry).astype(np.int64)
        children += drop_dangling_rows([replace(kept, entry=entry, entries=int(used.sum()))], store)
    return [_with_children(part, dict(enumerate(children))) for part in parts]


def nest_implied_children(parts: list[Factor], store: ArrayStore) -> list[Factor]:
    """Move a child below a larger one, if the larger one's row determines its entry.

    For example, a row of weather by day and store determines the store. Each pass over the root's
    rows then follows one link fewer.
    """
    children = dict(enumerate(child for child, _ in parts[0].children))
    by_size = sorted(children, key=lambda i: children[i].entries)
    for rank, smaller in enumerate(by_size):
        for larger in by_size[rank + 1 :]:
            host = children[larger]
            if host.rows.size != host.entries:
                continue
            entries = _implied_entries(parts, larger, smaller, store)
            if entries is not None:
                below = (*host.children, (children.pop(smaller), entries))
                children[larger] = replace(host, children=below)
                break
    return [_with_children(part, children) for part in parts]


def _implied_entries(
    parts: list[Factor], source: int, target: int, store: ArrayStore
) -> Codes | None:
    """Return child `target`'s entry for each of child `source`'s, if there is always just one."""
    image = np.full(parts[0].children[source][0].entries, -1, np.int32)
    for part in parts:
        sources, targets = part.children[source][1].astype(np.intp), part.children[target][1]
        earlier = image.take(sources)
        image[sources] = targets
        consistent = np.array_equal(image.take(sources), targets)
        if not consistent or ((earlier != targets) & (earlier >= 0)).any():
            return None
        store.release()
    return image


def _with_children(part: Factor, children: dict[int, Factor]) -> Factor:
    """Return the part with only some of its children, each replaced, by their old indices."""
    return replace(part, children=tuple((c, part.children[i][1]) for i, c in children.items()))
