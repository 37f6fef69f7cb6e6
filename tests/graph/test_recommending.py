import numpy as np
import pytest

from joinfit.errors import OptionError
from joinfit.graph import links
from tests.graph.helpers import edges_of, quick


@pytest.mark.parametrize("side", [None, "dst"])
def test_recommend_all_is_recommend_for_each_vertex(planted, monkeypatch, side):
    monkeypatch.setattr(links, "_BLOCK_SCORES", 5_000)
    model = quick(planted, bipartite=True)
    found = model.recommend_all(3, side)
    sources = model.embeddings(side or "src")[0].tolist()
    wanted = [(v, *match[:2]) for v in sources for match in model.recommend(v, 3, side)]
    assert [row[:2] for row in found] == [row[:2] for row in wanted]
    np.testing.assert_allclose([row.score for row in found], [row[2] for row in wanted], atol=1e-5)
    assert list(found.to_pandas()) == ["source", "vertex", "score"]


def test_only_absent_edges_are_recommended(planted):
    model = quick(planted, "SELECT src, dst FROM planted WHERE src < 60 AND dst < 60")
    ids = model.embeddings()[0].tolist()
    absent = {(u, v) for u in ids for v in ids if u != v} - edges_of(model)
    assert {row[:2] for row in model.recommend_all(1_000)} == absent
    with pytest.raises(OptionError, match="not bipartite"):
        model.recommend_all(side="src")
