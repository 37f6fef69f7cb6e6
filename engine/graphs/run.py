"""The steps that the training of every graph model shares: read, fit, evaluate and record.

The *record* is the plain data that is stored for a model. An `IdSpace` is a sorted set of vertex
ids, and a bipartite graph has one for each of its two *sides*. A *rank* is one of the processes
that torchrun starts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from joinfit.engine.graphs.reading import Reading
from joinfit.engine.job import Job
from joinfit.engine.record import Record, Vertices
from joinfit.errors import MissingDependency, OptionError
from joinfit.graph.adjacency import Float32Array
from joinfit.graph.links import LinkScorer, hold_out_edges, link_metrics, link_priors
from joinfit.graph.loader.attributes import Tags, read_tags
from joinfit.graph.loader.edges import NamedGraph
from joinfit.graph.loader.ids import IdSpace
from joinfit.graph.settings import settle
from joinfit.graph.starts import Known
from joinfit.graph.threads import attend
from joinfit.sql.snapshot import Snapshot

if TYPE_CHECKING:
    from joinfit.graph.fitting import GraphFit, GraphProblem
    from joinfit.graph.ranks import Ranks

T = TypeVar("T")


class GraphRun:
    """The state of one graph model's training: its graph, its fitter, and the record so far."""

    named: NamedGraph
    start_saw_labels = False  # whether labels have shaped the vectors of the warm_start model

    def __init__(self, job: Job, ranks: "Ranks") -> None:
        from joinfit.graph import fitting
        from joinfit.graph.devices import DeviceChoice

        self.job, self.fitting, self.record, self._ranks = job, fitting, Record(), ranks
        self._warm_vertices = self._load_warm_start()
        options = dict(job.options)
        if self._warm_vertices:
            options["dim"] = self._warm_vertices.vectors.shape[1]
        device = DeviceChoice(options["device"], settle(options)["dim"], ranks, job.notice)
        self.fitter = fitting.GraphFitter(options, job.memory_limit, job, ranks, device)
        cold_options = options | {"warm_start": None}
        self._cold_fitter = fitting.GraphFitter(cold_options, job.memory_limit, job, ranks, device)
        task = job.query, self.fitter.recipe
        if ranks.on_first(lambda: task) != task:
            raise OptionError(
                "under torchrun every rank must give the same query and options, seed included;"
                " set distributed = false for a model of this rank's own"
            )

    @classmethod
    @contextmanager
    def of(cls, job: Job) -> Iterator["GraphRun"]:
        """Begin a run. If torchrun has started several ranks, all of them take part."""
        if find_spec("torch") is None:
            raise MissingDependency("training a graph model needs Torch: install joinfit[graph]")
        from joinfit.graph.ranks import Ranks

        def publish(store: Callable[[], int | None]) -> int | None:
            with Ranks.joined() as ranks:
                return ranks.on_first(store)

        with Ranks.joined(wanted=job.options["distributed"]) as ranks:
            if ranks.count > 1:
                job.publish = publish
            yield cls(job, ranks)

    def attend(self, work: Callable[[], T]) -> T:
        """Do a long computation, during which the job can still be stopped."""
        return attend(lambda _: work(), self.job.advance)

    def read(self, more: Callable[[Snapshot], T]) -> T:
        """Read the graph, and then `more` in the same snapshot. Rank 0 reads for all."""
        job = self.job

        def work(snapshot: Snapshot) -> tuple[NamedGraph, str, list[str], T]:
            reading = Reading(job, snapshot)
            self.named = reading.read()
            return self.named, reading.plan(), reading.notices(self.named), more(snapshot)

        with job.stage("reading edges"):
            self.named, self.record.plan, notices, result = self._ranks.on_first(
                lambda: job.read(work)
            )
        self.record.counts |= self.named.counts
        for notice in notices:
            job.notice(notice)
        return result

    def read_tags(self, option: str) -> Tags:
        """Read the graph, and the (vertex, value) rows of the query that `option` holds."""
        job, query = self.job, self.job.options[option]
        tags = self.read(
            lambda snapshot: read_tags(snapshot, option, query, self.named, job.memory_limit)
        )
        self.record.counts |= {
            option: len(tags.names),
            f"{option}_null_rows": tags.null_rows,
            f"{option}_ids_without_edges": len(tags.strays),
        }
        if tags.strays:
            job.notice(
                f"{len(tags.strays):,} vertices of the {option} query are in no edge and have no"
                f" vector, such as {tags.strays[0]}"
            )
        return tags

    def known(self, spaces: list[IdSpace]) -> Known | None:
        """Return the vectors that the `warm_start` model has for these ids, if there is one."""
        if self._warm_vertices is None:
            return None
        stored, name = self._warm_vertices, self.job.options["warm_start"]
        sides = list(dict.fromkeys(stored.sides or [""]))
        if len(sides) != len(spaces):
            raise OptionError(f"of this graph and model {name}'s, only one is bipartite")
        if stored.sides and sides == self.named.ends[::-1]:
            sides.reverse()
        keys = zip(stored.sides or [""] * len(stored.ids), stored.ids, strict=True)
        rows = {key: row for row, key in enumerate(keys)}
        pairs = zip(sides, spaces, strict=True)
        stored_rows = np.array(
            [rows.get((side, id_), -1) for side, space in pairs for id_ in space.texts()]
        )
        if stored_rows.max() < 0:
            raise OptionError(f"warm_start: model {name} has a vector for none of these ids")
        self.record.counts["warm_vectors"] = int((stored_rows >= 0).sum())
        return Known(
            np.flatnonzero(stored_rows >= 0).astype(np.int32),
            stored.vectors[stored_rows[stored_rows >= 0]],
        )

    def fit_cold(self, problem: "GraphProblem") -> "GraphFit":
        """Fit for evaluation, without the `warm_start` model, which may know what is held out."""
        if problem.known:
            self.job.notice(
                "the metrics are of a run without warm_start, as that model may have seen"
                " what is held out"
            )
        return self._cold_fitter.fit(replace(problem, known=None), held_out=True)

    def fit_links(self, problem: "GraphProblem") -> "GraphFit":
        """Fit, and evaluate on held-out edges if `eval_fraction` asks for that."""
        job, graph, seed = self.job, problem.graph, self.job.options["seed"]
        if not job.options["eval_fraction"]:
            return self.fitter.fit(problem)
        remaining, held_out = self.attend(
            lambda: hold_out_edges(graph, job.options["eval_fraction"], seed)
        )
        if not (len(held_out) and remaining.edge_count):
            job.notice("the graph has too few edges to hold any out, so there are no metrics")
            return self.fitter.fit(problem)
        fit = self.fit_cold(replace(problem, graph=remaining))
        with job.stage("evaluating on held-out edges"):
            priors = link_priors(remaining, fit.settings["unigram_power"])
            scorer = LinkScorer(fit.trainer.vectors(), priors)
            k = job.options["recall_k"]
            metrics = self.attend(
                partial(link_metrics, scorer, graph, remaining, held_out, k, seed)
            )
        if "auc" not in metrics:
            job.notice("nearly every pair is an edge, so there is no AUC")
        self.record.metrics = {"on": f"{len(held_out):,} held-out edges", **metrics}
        self.record.counts["held_out_edges"] = len(held_out)
        if not job.options["refit"]:
            return self.fitter.fit(replace(problem, graph=remaining)) if problem.known else fit
        del fit, scorer, remaining
        return self.fitter.fit(problem)

    def finish(
        self, fit: "GraphFit", vectors: Float32Array, spaces: list[IdSpace], **more: Any
    ) -> Record:
        """Complete the record with `vectors`, which has a row for each id of `spaces`.

        `more` goes into the record's parameters.
        """
        sides = None
        if len(spaces) > 1:
            pairs = zip(self.named.ends, spaces, strict=True)
            sides = [end for end, space in pairs for _ in range(len(space))]
        ids = [id_ for space in spaces for id_ in space.texts()]
        self.record.vertices = Vertices(ids, vectors, sides)
        self.record.arrays["loss_curve"] = fit.trainer.watch.curve()
        self.record.parameters = {
            "loss_step": "step",
            "id_types": [space.type_name for space in spaces],
            "split": len(spaces[0]) if sides else 0,
            "settings": fit.settings,
            "saw_labels": self.start_saw_labels or self.fitter.settings["label_weight"] > 0,
            **more,
        }
        self.job.clean_ups += [
            self.fitter.discard_checkpoints,
            self._cold_fitter.discard_checkpoints,
        ]
        return self.record

    def _load_warm_start(self) -> Vertices | None:
        options, name = self.job.options, self.job.options["warm_start"]
        if name is None:
            return None
        for other in ("start", "module"):
            if options.get(other) is not None:
                raise OptionError(f"warm_start and {other} cannot both be given")
        stored = self.job.load_record(name)
        of_categories = stored.model_type == "category_embedding"
        if stored.vertices is None or of_categories != ("categories" in options):
            raise OptionError(
                f"warm_start: model {name}, a {stored.model_type}, has no such vectors"
            )
        dim = stored.vertices.vectors.shape[1]
        if options["dim"] not in (None, dim):
            raise OptionError(f"warm_start: model {name} has dim {dim}, not {options['dim']}")
        self.start_saw_labels = stored.parameters["saw_labels"]
        return stored.vertices
