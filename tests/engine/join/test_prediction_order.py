import numpy as np
import pytest


# A line is scored in the server, and a curve in the client.
@pytest.mark.parametrize("power", [1, 2])
def test_predictions_keep_the_order_when_the_server_sorts_on_disk(db, power):
    """Packing groups rows into blocks, and a merge of sorted runs does not keep ties in order."""
    line = f"SELECT x, 2 * x ^ {power} AS y FROM generate_series(1, 10) x"
    model = db.train(None, line, model_type="polynomial_reg", degree=power, label="y", l2_reg=0)
    db.execute("SET enable_hashagg = off; SET work_mem = '64kB'")
    predictions = model.predict("SELECT x FROM generate_series(1, 300000) x ORDER BY x DESC")
    np.testing.assert_allclose(predictions, 2.0 * np.arange(300000, 0, -1) ** power, rtol=1e-9)
