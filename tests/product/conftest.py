import pytest

from joinfit.engine.models import MODEL_TYPES


@pytest.fixture(autouse=True)
def _toy_model_type(monkeypatch):
    monkeypatch.setitem(MODEL_TYPES, "mean", "tests.product.toy:Mean")
