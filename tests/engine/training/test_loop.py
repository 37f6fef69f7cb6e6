"""The training loop: its stages, its folds, and many fits on one read."""

import logging

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from joinfit.engine import imports
from joinfit.engine.job import Job
from joinfit.engine.model_types import MODEL_TYPES
from joinfit.engine.trainer import TrainingRequest
from joinfit.engine.training import loading, loop
from joinfit.engine.training.estimator import DataRequest
from joinfit.errors import OptionError
from joinfit.sql.session import Session

NUMBERS = "SELECT y AS label, a, b, c FROM t"
MIXED = "SELECT y AS label, a, b, c, kind, half FROM t"
CLASSES = "SELECT y > 5.75 AS label, a, b, c, kind FROM t"


def job_and_estimator(session, query, model_type, **options):
    request = TrainingRequest.check(query, {"model_type": model_type, **options})
    estimator = imports.load(MODEL_TYPES[model_type].estimator).from_options(request.options)
    return Job(session, request.query, request.options, load_record=None), estimator


@pytest.fixture
def session(dsn):
    session = Session(dsn)
    yield session
    session.close()


@pytest.mark.parametrize(
    ("query", "fits"),
    [
        (MIXED, [("linear_reg", {}), ("linear_reg", {"features": ["a"], "refit": False})]),
        (
            MIXED,
            [("linear_reg", {"group_by": "half", "standardize": flag}) for flag in (True, False)],
        ),
        (MIXED, [("polynomial_reg", {}), ("factorization_machine", {"train_on": "aggregates"})]),
        (CLASSES, [("logistic_reg", {}), ("svm", {}), ("naive_bayes", {}), ("logistic_reg", {})]),
    ],
)
def test_many_fits_on_one_read_send_no_query_and_equal_separate_trainings(db, session, query, fits):
    job, first = job_and_estimator(session, query, fits[0][0], **fits[0][1])
    with loading.load(job, first.data_request("auto"), first.searches) as loaded:
        for model_type, options in fits:
            # With no session, any query would fail.
            record = loop.fit(*job_and_estimator(None, query, model_type, **options), loaded)
            alone = db.train(None, query, model_type=model_type, **options).record
            assert record.counts == alone.counts
            assert record.metrics["rows"] == alone.metrics["rows"]
            np.testing.assert_allclose(record.weights.values, alone.weights.values, 1e-6, 1e-9)


@pytest.mark.parametrize("folds", [2, 3, 7])
@pytest.mark.parametrize("execution", ["client", "database"])
def test_the_penalty_is_cross_validated_on_the_folds_asked_for(db, session, folds, execution):
    job, _ = job_and_estimator(session, NUMBERS, "linear_reg", folds=folds)
    with loading.load(job, DataRequest("rows", "number"), cut_into_folds=True) as loaded:
        tables = []
        for chunk in loaded.data.chunks_in(loaded.folds.training):
            numbers = np.empty((chunk.rows.size, 4))
            rows = np.arange(len(numbers), dtype=np.int32)
            chunk.rows.gather(rows, numbers, np.empty((len(rows), 0), np.int32))
            tables.append(
                np.column_stack([np.full(len(rows), chunk.fold), chunk.label, numbers[:, 1:]])
            )
    table = np.vstack(tables)
    fold_of_row, y, x = table[:, 0], table[:, 1], table[:, 2:]
    assert len(set(fold_of_row)) == folds

    def error(l2_reg):
        total = 0
        for fold in set(fold_of_row):
            tested = fold_of_row == fold
            ridge = make_pipeline(StandardScaler(), Ridge(l2_reg * np.sum(~tested)))
            total += np.sum((ridge.fit(x[~tested], y[~tested]).predict(x[tested]) - y[tested]) ** 2)
        return total

    model = db.train(None, NUMBERS, model_type="linear_reg", folds=folds, execution=execution)
    penalties, errors = model.record.arrays["penalty_curve"].T
    np.testing.assert_allclose(errors, [error(l2_reg) for l2_reg in penalties], 1e-9)
    assert errors[penalties == model.l2_reg] == pytest.approx(errors.min(), 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "linear_reg"},
        {"model_type": "linear_reg", "group_by": "half"},
        {"model_type": "polynomial_reg"},
        {"model_type": "factorization_machine"},
    ],
)
def test_the_same_rows_are_held_out_whatever_the_folds(db, options):
    usual, many = (db.train(None, MIXED, folds=folds, **options) for folds in (3, 20))
    assert many.record.counts == usual.record.counts
    assert many.metrics["baseline"] == pytest.approx(usual.metrics["baseline"])
    assert many.metrics["rmse"] == pytest.approx(usual.metrics["rmse"], 0.1)
    assert many.notices == usual.notices


def test_stored_folds_serve_retuning(db):
    trained = db.train("five_folds", MIXED, model_type="linear_reg", folds=5)
    retuned = db.model("five_folds").retune(l2_reg=1).retune(l2_reg=None)
    np.testing.assert_allclose(*(m.record.arrays["penalty_curve"] for m in (retuned, trained)))


def test_folds_that_cannot_be_used(db):
    for folds in (1, 21):
        with pytest.raises(OptionError, match="option folds must be"):
            db.train(None, NUMBERS, model_type="linear_reg", folds=folds)
    for options in ({"l2_reg": 1}, {"split_column": "a", "eval_from": 0.8}):
        model = db.train(None, NUMBERS, model_type="linear_reg", folds=5, **options)
        assert any("option folds has no effect" in notice for notice in model.notices)


def test_the_stages_follow_one_another(db, caplog):
    with caplog.at_level(logging.INFO, "joinfit"):
        model = db.train(None, NUMBERS, model_type="linear_reg")
    stages = [
        "choosing the penalty",
        "fitting",
        "evaluating on held-out rows",
        "refitting on all rows",
    ]
    assert caplog.messages[-4:] == list(model.record.timings)[-4:] == stages
