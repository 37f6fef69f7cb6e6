import numpy as np
import pytest

from joinfit.errors import DataError, OptionError
from tests.graph.helpers import embed, purity, quick

# Category c holds vertices of the planted group c % 4 alone. Ten vertices have none.
CATEGORIES = """SELECT vertex, c
                FROM planted_labels, LATERAL (VALUES (vertex % 20), (20 + vertex % 28)) c (c)
                WHERE vertex >= 10 UNION ALL SELECT 9999, 77"""
OPTIONS = {"model_type": "category_embedding", "categories": CATEGORIES}


def test_categories_of_one_group_lie_together(planted):
    model = embed(planted, name="categories", dim=16, steps=300, eval_fraction=0.1, **OPTIONS)
    assert model.embeddings()[0].tolist() == list(range(48))
    assert purity(planted.model("categories")) == 1
    assert model.metrics["auc"] > 0.7
    assert model.record.counts["vertices_without_categories"] == 10

    warm = embed(planted, warm_start="categories", steps=0, **OPTIONS)
    assert np.array_equal(warm.embeddings()[1], model.embeddings()[1])
    with pytest.raises(OptionError, match="has no such vectors"):
        embed(planted, warm_start="categories")


def test_categories_that_no_edge_joins_are_refused(planted):
    options = OPTIONS | {"categories": "SELECT vertex AS src, label FROM planted_labels"}
    with pytest.raises(DataError, match="one side of a bipartite graph"):
        quick(planted, bipartite=True, **options)
