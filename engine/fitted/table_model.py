"""What every trained table model offers: its weights, its predictions, its metrics and its SQL.

All of these follow from the model's `Predictor`, and the work is done in engine/scoring/.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from joinfit.engine.arrays import Floats
from joinfit.engine.fitted.model import Model
from joinfit.engine.frames import Rows
from joinfit.engine.job import Job
from joinfit.engine.options import COMMON_OPTIONS, Option, check_option, suggestion
from joinfit.engine.record import Weight
from joinfit.engine.scoring import storage
from joinfit.engine.scoring.inputs import compatibility, embeddings, from_query
from joinfit.engine.scoring.metrics.from_query import measure_query
from joinfit.engine.scoring.metrics.measuring import Measured
from joinfit.engine.scoring.predictor import Predictor
from joinfit.engine.scoring.sql import predict_into
from joinfit.engine.scoring.sql.features import translated_errors
from joinfit.engine.scoring.sql.select import ScoringSelect, scoring_select, trained_columns
from joinfit.errors import DataError, OptionError
from joinfit.planner.features.roles import Features
from joinfit.planner.parse.ordering import keeping_order
from joinfit.sql.describe import describe
from joinfit.sql.quoting import literal
from joinfit.sql.select import one_select

_MODE = Option("mode", "text", choices=predict_into.MODES)
_TABLE = Option("table", "text")
_ID_COLUMNS = Option("id_columns", "names", ())


class OutputWeight(NamedTuple):
    """A weight of a model that has a set of them for each class, component or group."""

    feature: str
    category: str | None
    weight: float
    output: str | None


class TableModel(Model):
    """A trained model of a table or a join.

    Its methods take rows as a SELECT or as a data frame, and find the columns by their names.
    """

    @cached_property
    def predictor(self) -> Predictor:
        """The model as plain data that can be scored, decoded from its record."""
        return storage.decode(self.record)

    @property
    def classes(self) -> list[Any] | None:
        """The label's values, in the order of `predict_proba`'s columns. A regression has none."""
        return None if self.predictor.classes is None else list(self._class_values.tolist())

    def weights(self) -> Rows[Any]:
        """Return the weights as rows of (feature, category, weight).

        If there is a set of them for each class, component or group, `output` says which.
        """
        runs, weights = self.record.parameters.get("weight_runs"), self.record.weights
        if not runs:
            return Rows(weights, Weight._fields)
        outputs = chain.from_iterable(repeat(name, count) for name, count in runs)
        rows = (OutputWeight(*row, output) for row, output in zip(weights, outputs, strict=True))
        return Rows(rows, OutputWeight._fields)

    def scores(self, rows: object) -> Floats:
        """Return the scores before any link function, in an array of shape (rows, outputs)."""
        predictor = self.predictor
        if (frame := self._frame(rows)) is not None:
            from joinfit.engine.scoring.inputs import from_frame

            blocks = map(predictor.scorer(), from_frame.feature_tables(predictor, frame))
            return np.concatenate([np.empty((0, predictor.form.width)), *blocks])
        return from_query.scores(self._job(rows, predictor.inputs)[0], predictor)

    def predict(self, query: object) -> NDArray[Any]:
        """Return a prediction for each row of a query or a data frame, in the rows' order."""
        predictor, scores = self.predictor, self.scores(query)
        if predictor.classes is not None:
            return self._class_values.take(predictor.decide(scores))
        if predictor.features.target == "none":
            return scores
        return predictor.response(scores)[:, 0]

    def predict_proba(self, query: object) -> Floats:
        """Return each row's probability of each of `classes`, with the shape (rows, classes)."""
        if self.predictor.classes is None or self.predictor.link == "margin":
            message = f"this {self.record.model_type} model gives no probabilities"
            if self.record.model_type == "kmeans":
                message += ": predict() gives each row's nearest cluster"
            elif self.predictor.classes is not None:
                message += ": scores() has its margins"
            elif "task" in self.record.options:
                message += ", as its label was read as a number: train with task = 'classification'"
            raise OptionError(message)
        return self.predictor.probabilities(self.scores(query))

    def evaluate(self, query: object) -> dict[str, Any]:
        """Return the metrics on the labelled rows of a query or a data frame.

        A query's join is not materialised.
        """
        return self.measure(query).metrics

    def measure(self, query: object) -> Measured:
        """Return the metrics of `evaluate`, together with the curves that a report draws."""
        trained = self.predictor.features
        if trained.target == "none":
            raise OptionError(
                f"a {self.record.model_type} model has no label to be evaluated on:"
                " its metrics from training are in model.metrics"
            )
        if (frame := self._frame(query)) is not None:
            from joinfit.engine.scoring.metrics.from_frame import measure_frame

            return measure_frame(self.predictor, frame)
        job, _ = self._job(query, trained)
        in_database = self.record.options.get("execution") == "database"
        return measure_query(self.predictor, job, in_database=in_database)

    def to_sql(
        self, query: object = None, *, id_columns: Sequence[str] | None = None, jit: bool = True
    ) -> str:
        """Return one SELECT that scores `query`, or else a relation called `new_rows`.

        Give `jit=False` if it will run with JIT off: a large model is then written to run faster.
        """
        return self._select(query, id_columns, jit).sql

    def predict_into(
        self,
        table: str,
        query: object,
        mode: str = "create",
        *,
        id_columns: Sequence[str] | None = None,
    ) -> int:
        """Score `query` into a table, all or nothing, and return the number of rows written."""
        mode, table = check_option(_MODE, mode or ""), check_option(_TABLE, table or "")
        name = "NULL" if self.name is None else literal(self.name)
        version = "NULL" if self.version is None else int(self.version)
        extras = {"model_name": f"{name}::text", "model_version": f"{version}::int4"}
        statement = self._select(
            one_select(query), id_columns, jit=False, extras=extras, parameterised=True
        )
        with translated_errors(self.predictor.features), self._session.connection() as connection:
            return predict_into.write_scores(connection, table, statement, mode)

    @property
    def _class_names(self) -> Sequence[str]:
        return self.predictor.classes.names if self.predictor.classes else ()

    def _measured_for_report(self, query: str) -> Measured:
        if "label" not in self.record.options:
            return super()._measured_for_report(query)
        return self.measure(query)

    @cached_property
    def _class_values(self) -> NDArray[Any]:
        assert self.predictor.classes is not None
        return self.predictor.classes.values(self.predictor.features.numbers[0])

    def _select(
        self,
        query: object,
        id_columns: Sequence[str] | None,
        jit: bool,
        extras: dict[str, str] | None = None,
        parameterised: bool = False,
    ) -> ScoringSelect:
        """Write the SELECT that scores a query, guarded against inputs that have changed."""
        predictor = self.predictor
        if id_columns is None:
            listed = check_option(_ID_COLUMNS, self.record.options.get("id_columns"))
            ids = list(dict.fromkeys([*predictor.features.row_keys, *listed]))
        else:
            ids = check_option(_ID_COLUMNS, id_columns)
        conditions = compatibility.setting_conditions(predictor.inputs)
        if query is None:
            source, checks = "new_rows", embeddings.are_current(self._embeddings)
            conditions += compatibility.type_conditions(predictor)
            columns = trained_columns(predictor.features)
        else:
            job, checks = self._job(query, predictor.inputs)
            source = f"(\n{keeping_order(job.query)}\n)"
            columns = job.read(lambda snapshot: describe(snapshot, job.query))
            compatibility.check_columns(predictor, predictor.inputs, columns)
            names = [column.name for column in columns]
            ids = _ids_among(ids, names, required=id_columns is not None)
        if conditions:
            condition = "\nAND ".join(conditions)
            source = f"(SELECT * FROM {source} q\nWHERE {condition})"
        outputs = [str(name) for name in self.record.parameters.get("outputs", ["prediction"])]
        return scoring_select(
            predictor,
            embeddings.guarded(source, checks),
            columns,
            ids,
            outputs,
            jit=jit,
            extras=extras,
            parameterised=parameterised,
        )

    def _frame(self, rows: object) -> Any:
        """Return the rows as a data frame, or None if they are a query."""
        if isinstance(rows, str):
            return None
        from joinfit.engine.scoring.inputs.from_frame import as_frame  # queries need no narwhals

        if (frame := as_frame(rows)) is not None:
            embeddings.check(self._session, embeddings.are_current(self._embeddings))
        elif isinstance(rows, Iterable):
            raise DataError(
                "give a query, or a data frame, whose columns have names:"
                f" {type(rows).__name__} is neither"
            )
        return frame

    @property
    def _embeddings(self) -> embeddings.Fingerprints:
        return dict(self.record.parameters.get("embeddings", {}))

    def _job(self, query: object, features: Features) -> tuple[Job, embeddings.Checks]:
        """Return a job that reads `features` in training's limits, and its embeddings' checks."""
        stored = self.record.options
        options = {
            option.name: check_option(option, stored.get(option.name)) for option in COMMON_OPTIONS
        }
        options |= {"timeout": None, "execution": "auto"}
        job = Job(self._session, one_select(query), options, load_record=lambda _: self.record)
        if any(feature.settings for feature in (*features.read, *features.coded)):
            job.read(lambda snapshot: compatibility.check_settings(features, snapshot))
        checks = embeddings.pin(job, self._embeddings)
        embeddings.check(self._session, checks)
        return job, checks


class PenalisedModel(TableModel):
    """A model whose weights are fitted under a ridge penalty."""

    @property
    def l2_reg(self) -> float:
        """The ridge penalty that was given, or else the one that training chose."""
        return float(self.record.parameters["l2_reg"])


def _ids_among(ids: Sequence[str], names: Sequence[str], required: bool) -> list[str]:
    """Return the id columns that a query has. One that it lacks is refused only if `required`."""
    folded = [name if name in names else name.lower() for name in ids]
    missing = [name for name in folded if name not in names]
    if required and missing:
        raise OptionError(
            f"the query has no column {missing[0]!r}: {suggestion(missing[0], names)}"
        )
    return [name for name in dict.fromkeys(folded) if name in names]
