"""A predictor as the rows that joinfit.predict reads. They are derived from the record alone.

Its `model_scorer` row has all that every row needs. What a row needs only a little of is in
pages: a forest's nodes in `model_page`, and large tables of levels where keyed.py says.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from psycopg import RawCursor

from joinfit.engine.record import Record
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.forms.forest import steps
from joinfit.engine.scoring.forms.forest.form import Forest
from joinfit.engine.scoring.forms.polynomial.form import Polynomial
from joinfit.engine.scoring.inputs import compatibility
from joinfit.engine.scoring.predictor import Level, Predictor
from joinfit.engine.scoring.sql.expressions import flushed
from joinfit.engine.scoring.sql.keyed import Keyed, divided
from joinfit.sql.arrays import number_array
from joinfit.sql.statement import Binary

Fields = dict[str, Any]

_BATCH_PAGES = 10_000

_INSERT_SCORER = """
INSERT INTO joinfit.model_scorer (version_id, {0})
SELECT current_setting($1)::bigint, {0}
FROM json_populate_record(NULL::joinfit.model_scorer, $2::json)
"""
# Each page is slices of the same arrays, from where it starts to where the next does.
_INSERT_PAGES = """
INSERT INTO joinfit.model_page
    (version_id, page, tree, roots, features, tests, children, bounds, reals)
SELECT (SELECT current_setting($1)::bigint), $2::int + i - 1, tree,
       ($5::int[])[($4::int[])[i][1] + 1 : $4[i + 1][1]],
       ($6::int[])[$4[i][2] + 1 : $4[i + 1][2]], ($7::float8[])[$4[i][2] + 1 : $4[i + 1][2]],
       ($8::int[])[$4[i][2] + 1 : $4[i + 1][2]], ($9::float8[])[$4[i][3] + 1 : $4[i + 1][3]],
       ($10::float8[])[$4[i][4] + 1 : $4[i + 1][4]]
FROM unnest($3::int[]) WITH ORDINALITY AS pages (tree, i)
"""


def write_pages(cursor: RawCursor[Any], version_setting: str, record: Record) -> list[Keyed]:
    """Write a version's scorer and pages, if it is of a model that scores rows.

    The version's id is in the setting named `version_setting`. The cursor sends `Binary`.
    Returns the tables that are too large for the scorer's row, for the caller to store.
    """
    if not storage.has_predictor(record):
        return []
    predictor = storage.decode(record)
    numbers, form = predictor.features.numbers[1:], predictor.form
    features = (*numbers, *predictor.features.categories)
    if isinstance(form, Polynomial):
        scorer, keyed = _polynomial(form, predictor.levels)
    else:
        pages = steps.paged(form, len(numbers) + 1)
        scorer, keyed = _forest(form, pages, predictor.levels)
        for first in range(0, len(pages.trees), _BATCH_PAGES):
            cursor.execute(_INSERT_PAGES, (version_setting, first, *_arrays(pages, first)))
    if classes := predictor.classes:
        scorer["classes"] = classes.names
        if not predictor.is_clustering:  # the functions know clusters by having no positive class
            scorer |= {"positive": classes.positive + 1, "cut": predictor.cut}

    own, paged = divided(keyed)
    scorer |= own | {
        "link": predictor.link,
        "numbers": len(numbers),
        "columns": [feature.column for feature in features],
        "kinds": _kinds(predictor),
        "settings": {f.column: f.settings for f in features if f.settings} or None,
        "lengths": [feature.length for feature in features],
    }
    row = json.dumps(scorer, ensure_ascii=False, default=np.ndarray.tolist)
    cursor.execute(_INSERT_SCORER.format(", ".join(scorer)).encode(), (version_setting, row))
    return paged


def _kinds(predictor: Predictor) -> list[str]:
    """Return the families of types that each feature accepts, as an array's text or a kind."""
    features = predictor.features

    def listed(families: Iterable[str]) -> str:
        return "{" + ",".join(each for each in families if each.isidentifier()) + "}"

    numbers = [
        f.kind if f.kind in ("number", "array") else listed(compatibility.number_families(f))
        for f in features.numbers[1:]
    ]
    levels = map(compatibility.level_families, features.categories, predictor.levels)
    return [*numbers, *map(listed, levels)]


def _polynomial(form: Polynomial, levels: Sequence[Sequence[Level]]) -> tuple[Fields, list[Keyed]]:
    """An entry is a monomial and an output. All the entries' first factors come first."""
    every = [terms for terms in form.terms if terms.weights.any()]
    degree = max([1, *(len(monomial) for terms in every for monomial in terms.monomials)])
    width = max([1, *(len(terms.categories) for terms in every)])
    keyed, ends, targets, factors, centres = [], [], [], [], []
    for t, terms in enumerate(every, 1):
        for _, k, padded, own in terms.entries(degree):
            targets.append(terms.first + k + 1)
            factors.append([f if f >= 0 else f + 1 for f in padded])
            centres.append(own)
        weights = flushed(terms.weights[:, terms.weights.any(axis=0)])
        keyed.append(Keyed(t, [levels[c] for c in terms.categories], terms.cells, weights))
        ends.append(len(targets))
    return {
        "outputs": form.outputs,
        "fills": form.fills[1:],
        "squared": form.squared,
        "term_categories": [[*(c + 1 for c in t.categories), *[0] * width][:width] for t in every],
        "term_ends": ends,
        "targets": targets,
        "factors": np.array(factors, int).T.ravel(),
        "centres": np.array(centres).T.ravel(),
    }, keyed


def _forest(
    form: Forest, pages: steps.Pages, levels: Sequence[Sequence[Level]]
) -> tuple[Fields, list[Keyed]]:
    keyed = [
        Keyed(c + 1, [levels[c]], places[:, None], np.arange(1.0, len(places) + 1)[:, None])
        for c, places in form.listed_levels.items()
        if len(places)
    ]
    return {
        "outputs": form.width,
        "base": form.base,
        "targets": form.first,
        "top_pages": list(range(pages.top)) or None,
    }, keyed


def _arrays(pages: steps.Pages, first: int) -> list[Binary]:
    """Of a batch of pages."""
    starts = pages.starts[first : first + _BATCH_PAGES + 1]
    roots, splits, edges, leaves = map(slice, starts[0], starts[-1])
    arrays = [pages.trees[first : first + _BATCH_PAGES], starts - starts[0], pages.roots[roots]]
    arrays += [pages.features[splits], pages.tests[splits], pages.children[splits]]
    arrays += [pages.edges[edges], pages.leaves[leaves]]
    return [number_array(a, "float8" if a.dtype == float else "int4", [1] * a.ndim) for a in arrays]
