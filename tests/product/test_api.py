def test_train_without_storing(db):
    model = db.train(None, "SELECT 2 AS y; -- two", MODEL_TYPE="Mean")
    assert model.mean == 2
    assert model.record.query == "SELECT 2 AS y"
    assert db.explain("SELECT 2 AS y", model_type="mean") == "the mean of SELECT 2 AS y"
