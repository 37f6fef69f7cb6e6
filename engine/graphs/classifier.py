"""The model type `node_classifier`, which predicts vertices' labels from their place in a graph.

It learns a vector for each vertex, and then a linear head from the labelled vertices' vectors to
their labels. With `label_weight` above 0, the labels also shape the vectors.

The *head* is a logistic regression (see `joinfit.graph.labels`). A fit is *cold* if it ignores the
stored model that `warm_start` names.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.frames import Rows
from joinfit.engine.graphs.options import VERTEX_OPTIONS
from joinfit.engine.graphs.run import GraphRun
from joinfit.engine.graphs.vectors import VectorModel, checked_id, values_of
from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.errors import DataError
from joinfit.graph.adjacency import Float32Array, Int32Array
from joinfit.graph.labels import (
    Head,
    baseline_metrics,
    fit_head,
    is_exclusive,
    label_metrics,
    predicted,
)
from joinfit.memory import check_memory

_MIN_TO_HOLD_OUT = 500  # labelled vertices, below which none is held out by default
_MIN_FOR_BLAS_THREADS = 100_000  # labelled vertices


class Prediction(NamedTuple):
    """A label that is predicted for a vertex."""

    vertex: Any
    label: Any
    probability: float


class NodeClassifier(VectorModel):
    """A vector for each vertex, and a classifier that gives vertices one or more labels."""

    OPTIONS: ClassVar[tuple[Option, ...]] = (
        *VERTEX_OPTIONS,
        Option("labels", "query"),
        Option("label_weight", "float", at_least=0, below=1),
        Option("l2_reg", "float", 1.0, above=0),
        Option("eval_sampler", "text", "uniform", choices=("uniform", "p_sampling", "walk")),
    )
    REQUIRED: ClassVar[str | None] = "labels"

    @classmethod
    def _train(cls, job: Job, run: GraphRun) -> Record:
        tags = run.read_tags("labels")
        labels, spaces = tags.matrix, run.named.spaces
        labelled = np.flatnonzero(np.diff(labels.indptr)).astype(np.int32)
        if labels.shape[1] < 2:
            raise DataError(
                f"the only label is {tags.names.text(0)}, so there is nothing to choose"
            )
        needed = len(labelled) * (32 * labels.shape[1] + 16 * run.fitter.settings["dim"])
        what = f"a head for {labels.shape[1]:,} labels on {len(labelled):,} vertices"
        check_memory(needed, job.memory_limit, what, "use fewer labels")

        problem = run.fitting.GraphProblem(run.named.graph, known=run.known(spaces))
        labels_shape_vectors = run.fitter.settings["label_weight"] > 0

        def embed(training: Int32Array, *, cold: bool = False) -> Any:
            task = replace(
                problem, labels=_only_rows(labels, training) if labels_shape_vectors else None
            )
            if cold:
                return run.fit_cold(task)
            hides_labels = labels_shape_vectors and len(training) < len(labelled)
            return run.fitter.fit(task, held_out=hides_labels and not run.start_saw_labels)

        def train_head(vectors: Float32Array, training: Int32Array) -> Head:
            with (
                job.stage("fitting the classifier"),
                one_blas_thread(len(training) < _MIN_FOR_BLAS_THREADS),
            ):
                truth = labels[training].toarray()
                exclusive, l2_reg = is_exclusive(labels), job.options["l2_reg"]
                return run.attend(lambda: fit_head(vectors[training], truth, exclusive, l2_reg))

        held_out = _choose_held_out(run, labelled)
        training = np.setdiff1d(labelled, held_out)
        # A warm start that has seen the held-out labels would flatter the metrics.
        cold = run.start_saw_labels and len(held_out) > 0
        fit = embed(training, cold=cold)
        vectors = fit.learned()
        head = train_head(vectors, training)
        if len(held_out):
            truth, rates = labels[held_out].toarray(), labels[training].sum(axis=0) / len(training)
            run.record.metrics = {
                "on": f"{len(held_out):,} held-out vertices",
                **label_metrics(head, vectors[held_out], truth),
                "baseline": baseline_metrics(rates, head.exclusive, truth),
            }
            if job.options["refit"] or cold:
                if job.options["refit"]:
                    training = labelled
                if labels_shape_vectors or cold:
                    fit = embed(training)
                vectors = fit.learned()
                head = train_head(vectors, training)

        run.record.counts |= {
            "labelled_vertices": len(labelled),
            "held_out_vertices": len(held_out),
        }
        run.record.arrays = {
            "head_weights": head.weights,
            "head_biases": head.biases,
            "label_rates": (labels.sum(axis=0) / len(labelled)).astype(np.float32),
            "unlabelled": np.setdiff1d(np.arange(tags.side.start, tags.side.stop), labelled),
        }
        return run.finish(
            fit,
            vectors,
            spaces,
            labels=tags.names.texts(),
            label_type=tags.names.type_name,
            labelled_row=int(labelled[0]),
            exclusive=head.exclusive,
            threshold=head.threshold,
            ids_without_edges=tags.strays,
        )

    @property
    def classes(self) -> list[Any]:
        """The labels, as values of the label column's type."""
        return values_of(self.record.parameters["labels"], self.record.parameters["label_type"])

    def predict_vertices(
        self, vertices: Any = None, *, all_labels: bool = False
    ) -> Rows[Prediction]:
        """Predict the labels of one vertex or several, with the likeliest label first.

        By default this is done for every vertex that had no label. With `all_labels`, every label
        is listed with its probability, and not only those that are chosen. A vertex that the labels
        query named, but that is in no edge, gets the labels' frequencies.
        """
        arrays, parameters = self.record.arrays, self.record.parameters
        if vertices is None:
            rows = arrays["unlabelled"]
            names = [self._ids[row] for row in rows.tolist()]
        else:
            several = isinstance(vertices, Iterable) and not isinstance(vertices, str | bytes)
            names = list(vertices) if several else [vertices]
            rows = self._rows_to_predict(names)

        classes = self.classes
        found = predicted(arrays, parameters, self._vertices.vectors, rows, all_labels=all_labels)
        predictions = (
            Prediction(names[at], classes[label], probability)
            for at, label, probability in zip(*(column.tolist() for column in found), strict=True)
        )
        return Rows(predictions, Prediction._fields)

    def _rows_to_predict(self, vertices: list[Any]) -> NDArray[np.int64]:
        """Return each vertex's row, or -1 for one that was labelled but is in no edge."""
        parameters = self.record.parameters
        side = self._side_of(parameters["labelled_row"])
        texts = parameters["ids_without_edges"]
        without_edges = {*texts, *values_of(texts, self._type_of(parameters["labelled_row"]))}
        rows = [
            -1 if vertex in without_edges else self._row(vertex, side)
            for vertex in map(checked_id, vertices)
        ]
        return np.array(rows, np.int64)


def _choose_held_out(run: GraphRun, labelled: Int32Array) -> Int32Array:
    """Choose the labelled vertices on which the classifier is evaluated."""
    options, fraction = run.job.options, run.job.options["eval_fraction"]
    if fraction is None:
        fraction = 0.1 if len(labelled) >= _MIN_TO_HOLD_OUT else 0
    count = min(round(fraction * len(labelled)), len(labelled) - 1)
    how, seed = options["eval_sampler"], options["seed"]
    return np.asarray(run.fitting.hold_out_vertices(run.named.graph, labelled, count, how, seed))


def _only_rows(matrix: "csr_array[np.bool_]", rows: Int32Array) -> "csr_array[np.bool_]":
    """Return a copy of a matrix in which only the given rows have entries."""
    at, columns = matrix[rows].nonzero()
    return csr_array((np.ones(len(at), bool), (rows[at], columns)), matrix.shape)
