"""`node_classifier`: vectors, and a head that gives vertices their labels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from joinfit.engine.blas import one_blas_thread
from joinfit.engine.frames import Rows
from joinfit.engine.graphs.options import VERTEX_OPTIONS
from joinfit.engine.graphs.run import Run
from joinfit.engine.graphs.vectors import VectorModel, checked_id, values_of
from joinfit.engine.job import Job
from joinfit.engine.options import Option
from joinfit.engine.record import Record
from joinfit.errors import DataError
from joinfit.graph.adjacency import Floats, Ints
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
_MANY_LABELLED = 100_000  # from here on, BLAS threads repay their waiting


class Prediction(NamedTuple):
    vertex: Any
    label: Any
    probability: float


class NodeClassifier(VectorModel):
    OPTIONS = (
        *VERTEX_OPTIONS,
        Option("labels", "query"),
        Option("label_weight", "float", at_least=0, below=1),
        Option("l2_reg", "float", 1.0, above=0),
        Option("eval_sampler", "text", "uniform", choices=("uniform", "p_sampling", "walk")),
    )
    REQUIRED = "labels"

    @classmethod
    def _train(cls, job: Job, run: Run) -> Record:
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

        problem = run.fitting.Problem(run.named.graph, known=run.known(spaces))
        simultaneous = run.fitter.settings["label_weight"] > 0

        def embed(shown: Ints, *, cold: bool = False) -> Any:
            task = replace(problem, labels=_only_rows(labels, shown) if simultaneous else None)
            held_out = simultaneous and len(shown) < len(labelled) and not run.start_saw_labels
            return run.fit_cold(task) if cold else run.fitter.fit(task, held_out=held_out)

        def head_on(vectors: Floats, shown: Ints) -> Head:
            with job.stage("fit head"), one_blas_thread(len(shown) < _MANY_LABELLED):
                truth = labels[shown].toarray()
                exclusive, l2_reg = is_exclusive(labels), job.options["l2_reg"]
                return run.attend(lambda: fit_head(vectors[shown], truth, exclusive, l2_reg))

        hidden = _hide(run, labelled)
        shown = np.setdiff1d(labelled, hidden)
        cold = run.start_saw_labels and len(hidden) > 0
        fit = embed(shown, cold=cold)
        head = head_on(vectors := fit.learned(), shown)
        if len(hidden):
            truth, rates = labels[hidden].toarray(), labels[shown].sum(axis=0) / len(shown)
            run.record.metrics = {
                "on": f"{len(hidden):,} held-out vertices",
                **label_metrics(head, vectors[hidden], truth),
                "baseline": baseline_metrics(rates, head.exclusive, truth),
            }
            if job.options["refit"] or cold:
                shown = labelled if job.options["refit"] else shown
                fit = embed(shown) if simultaneous or cold else fit
                head = head_on(vectors := fit.learned(), shown)

        run.record.counts |= {"labelled_vertices": len(labelled), "held_out_vertices": len(hidden)}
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
        return values_of(self.record.parameters["labels"], self.record.parameters["label_type"])

    def predict_vertices(
        self, vertices: Any = None, *, all_labels: bool = False
    ) -> Rows[Prediction]:
        """The labels of a vertex or several, likeliest first; by default, of those that had none.

        A vertex that the labels query named, but that is in no edge, gets the labels' frequencies.
        """
        arrays, parameters = self.record.arrays, self.record.parameters
        if vertices is None:
            rows = arrays["unlabelled"]
            names = [self._values[row] for row in rows.tolist()]
        else:
            several = isinstance(vertices, Iterable) and not isinstance(vertices, str | bytes)
            names = list(vertices) if several else [vertices]
            side, strays = (
                self._side_of(parameters["labelled_row"]),
                parameters["ids_without_edges"],
            )
            strays = {*strays, *values_of(strays, self._type_of(parameters["labelled_row"]))}
            rows = np.array(
                [-1 if v in strays else self._row(v, side) for v in map(checked_id, names)],
                np.int64,
            )

        classes = self.classes
        found = predicted(arrays, parameters, self._vertices.vectors, rows, all_labels=all_labels)
        predictions = (
            Prediction(names[at], classes[label], chance)
            for at, label, chance in zip(*(column.tolist() for column in found), strict=True)
        )
        return Rows(predictions, Prediction._fields)


def _hide(run: Run, labelled: Ints) -> Ints:
    options, fraction = run.job.options, run.job.options["eval_fraction"]
    if fraction is None:
        fraction = 0.1 if len(labelled) >= _MIN_TO_HOLD_OUT else 0
    count = min(round(fraction * len(labelled)), len(labelled) - 1)
    how, seed = options["eval_sampler"], options["seed"]
    return np.asarray(run.fitting.hold_out_vertices(run.named.graph, labelled, count, how, seed))


def _only_rows(matrix: "csr_array[np.bool_]", rows: Ints) -> "csr_array[np.bool_]":
    at, columns = matrix[rows].nonzero()
    return csr_array((np.ones(len(at), bool), (rows[at], columns)), matrix.shape)
