"""Turn a graph and a job's options into a sampler, a module and a loss, and train them.

The *sampler* draws random subgraphs, and the Torch *module* gives their vertices vectors. A *pair*
is an edge or a non-edge that the loss scores. The *start* is the initial vectors, and a *warm
start* takes them from a stored model. A *rank* is one of the processes that torchrun starts.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn

from joinfit.cores import available_cores
from joinfit.errors import Error, LimitError, OptionError
from joinfit.graph import spectral, starts
from joinfit.graph.adjacency import Adjacency, Float32Array, Int32Array, digest_of
from joinfit.graph.checkpoint import Checkpoint
from joinfit.graph.devices import DeviceChoice, describe_failure
from joinfit.graph.modules import CategorySums, LabelLoss
from joinfit.graph.ops import pair_loss
from joinfit.graph.own_code import blaming
from joinfit.graph.ranks import Ranks, local_place
from joinfit.graph.samplers import SAMPLERS, PSampling, Sampler, SkipgramWalk
from joinfit.graph.seeding import seeded
from joinfit.graph.settings import GraphSettings, settle
from joinfit.graph.table import Table
from joinfit.graph.threads import Advance, attend, kernel_threads
from joinfit.graph.trainer import Trainer, finite
from joinfit.memory import check_memory

_SAMPLER_OPTIONS = {field.name for kind in SAMPLERS.values() for field in fields(kind)} - {"graph"}
_RESOURCES = {"threads", "device", "memory_limit", "timeout", "max_connections"}
_RESOURCES |= {"checkpoint", "checkpoint_interval", "distributed"}
_BATCH_PAIRS = {"cpu": 16_000, "cuda": 400_000}  # at most: the CPU's rows should stay in its cache
_MIN_BATCH_PAIRS, _MIN_STEPS = 2_000, 200
_WARM_ACCUMULATOR = 50.0  # Adagrad's sum for a vector that a stored model has already trained


class Reporter(Protocol):
    """Receives a job's stages, progress and notices. `advance` raises if the job must stop."""

    def stage(self, name: str, total: int | None = None) -> AbstractContextManager[None]:
        """Report a stage for as long as the context lasts. It has `total` units of work."""

    def advance(self, units: int = 1) -> None:
        """Report work done in the current stage."""

    def notice(self, text: str) -> None:
        """Tell the user something about the data or the fit."""


@dataclass
class GraphProblem:
    """The data that one training run learns from.

    `labels` has shape (vertices, labels), `categories` (vertices, categories) and `features`
    (vertices, features). `known` holds the vectors of a warm start.
    """

    graph: Adjacency
    labels: "csr_array[np.bool_] | None" = None
    categories: "csr_array[np.bool_] | None" = None
    features: Float32Array | None = None
    known: starts.Known | None = None

    def digest(self) -> str:
        """Return a hash of all the data, by which a checkpoint recognises its run."""
        arrays: list[Any] = [self.features, *(self.known or ())]
        for tags in (self.labels, self.categories):
            if tags is not None:
                arrays += [tags.indptr, tags.indices]
        return digest_of(self.graph.digest(), *arrays)


class GraphFitter:
    """Checks the options before any data is read, and then fits problems with them."""

    def __init__(
        self,
        options: Mapping[str, Any],
        memory_limit: int,
        reporter: Reporter,
        ranks: Ranks,
        device: DeviceChoice,
    ) -> None:
        self.settings = settle(options)
        self._memory_limit, self._reporter, self._ranks = memory_limit, reporter, ranks
        self._choice = device
        self._threads = self.settings.get("threads") or max(
            1, available_cores() // local_place()[1]
        )
        self._checkpoints: list[Path] = []

        chosen = self.settings["sampler"]
        self._sampler_class: type[Sampler] = chosen if callable(chosen) else SAMPLERS[chosen]
        if not (isinstance(self._sampler_class, type) and issubclass(self._sampler_class, Sampler)):
            raise OptionError("sampler must be a name, or a subclass of joinfit's Sampler")
        self._sampler_fields = _SAMPLER_OPTIONS & {
            field.name for field in fields(self._sampler_class)
        }
        for name in sorted(_SAMPLER_OPTIONS - self._sampler_fields):
            if options.get(name) is not None:
                raise OptionError(f"option {name} has no meaning for sampler {_name(chosen)}")
        loss = self.settings.get("loss", pair_loss)
        if not callable(loss) or isinstance(loss, type):
            raise OptionError("loss must be a function, or an instance of a module")

    @property
    def recipe(self) -> str:
        """The settings that decide the result, as text."""
        chosen = {n: _name(v) for n, v in sorted(self.settings.items()) if n not in _RESOURCES}
        return repr(chosen)

    def fit(self, problem: GraphProblem, *, held_out: bool = False) -> "GraphFit":
        """Train a model on `problem`.

        `held_out` marks a run on part of the data, which is made only to compute metrics. It has
        its own checkpoint file and its own name in the progress.
        """
        advance = self._reporter.advance
        sampler = attend(lambda _: self._sampler(problem.graph), advance)
        if self._choice.is_gpu:
            self._choice.make_room(self._gpu_bytes(problem, sampler))
            if not self._choice.is_gpu:  # the CPU takes smaller batches
                sampler = attend(lambda _: self._sampler(problem.graph), advance)
        self._check_memory(problem, sampler)
        checkpoint = self._checkpoint(problem, sampler, held_out)
        stage = "training vectors for evaluation" if held_out else "training vectors"
        try:
            return self._train(problem, sampler, checkpoint, stage)
        except Exception as error:
            if self._may_retry_on_cpu(error):
                self._choice.fall_back(f"{self._device} failed with {describe_failure(error)}")
            elif isinstance(error, torch.OutOfMemoryError):
                raise LimitError(
                    f"{self._device} is out of memory; lower dim or batch_size,"
                    " or set device = 'cpu'"
                ) from None
            else:
                raise
        # The sampler is the same, so this goes on from the GPU's checkpoint if there is one.
        return self._train(problem, sampler, checkpoint, stage)

    def discard_checkpoints(self) -> None:
        """Delete the checkpoint files of this job's fits."""
        for path in self._checkpoints:
            path.unlink(missing_ok=True)

    @property
    def _device(self) -> torch.device:
        return self._choice.device

    def _train(
        self, problem: GraphProblem, sampler: Sampler, checkpoint: Checkpoint | None, stage: str
    ) -> "GraphFit":
        steps = self._steps(sampler)
        # Rank 0 sends its start to the others.
        needs_start = not (self._ranks.rank or (checkpoint and checkpoint.path.exists()))
        names = "optimizer", "learning_rate", "dense_learning_rate", "schedule"
        with seeded(self.settings["seed"], self._device):
            trainer = Trainer(
                sampler,
                self._module(problem, needs_start),
                self._loss(problem, sampler),
                steps,
                device=self._device,
                threads=self._threads,
                ranks=self._ranks,
                **{name: self.settings[name] for name in names},
            )
            with self._reporter.stage(stage, steps):
                trainer.run(self._reporter.advance, checkpoint)
        used = {name: getattr(sampler, name) for name in sorted(self._sampler_fields)}
        used |= {name: self.settings[name] for name in (*names, "start")}
        used |= {"sampler": _name(self.settings["sampler"]), "device": str(self._device)}
        return GraphFit(trainer, used | {"steps": steps, "ranks": self._ranks.count})

    def _may_retry_on_cpu(self, error: Exception) -> bool:
        """Whether `error` may be the fault of a GPU that `auto` chose, and training can restart.

        That includes an exception in the user's module, which may be written for the CPU alone.
        """
        if not (self._choice.is_automatic and self._choice.is_gpu) or self._ranks.count > 1:
            return False
        if any(isinstance(self.settings.get(name), nn.Module) for name in ("module", "loss")):
            return False  # it is trained in place, so its first state is gone
        was_blamed = isinstance(error, OptionError) and error.__cause__ is not None
        return was_blamed or not isinstance(error, Error)

    def _gpu_bytes(self, problem: GraphProblem, sampler: Sampler) -> int:
        """Estimate the GPU memory for the table of vectors, and one batch with its gradients."""
        graph, dim = problem.graph, self.settings["dim"]
        rows = graph.size if problem.categories is None else problem.categories.shape[1]
        pairs = sampler.pairs_per_subgraph * sampler.batch_size * (1 + 2 * sampler.negative_samples)
        batch_rows = min(graph.size, 2 * pairs) * self._ranks.count
        return int(4 * (dim + 1) * rows + 48 * pairs + 12 * dim * batch_rows)

    def _sampler(self, graph: Adjacency) -> Sampler:
        """Make the sampler, with a default batch size that suits the graph and the device."""
        given = {name: self.settings[name] for name in self._sampler_fields & self.settings.keys()}
        with blaming("sampler"):
            sampler = self._sampler_class(graph, **given)
        if "batch_size" not in given:
            # About a pair for each vertex, so that few gradients in a batch are stale.
            share = graph.size / self._ranks.count
            pairs = np.clip(share, _MIN_BATCH_PAIRS, _BATCH_PAIRS[self._device.type])
            sampler.batch_size = math.ceil(pairs / sampler.pairs_per_subgraph)
        return sampler

    def _steps(self, sampler: Sampler) -> int:
        """Return the number of steps that each rank takes."""
        if "steps" in self.settings:
            return int(self.settings["steps"])
        pairs = self.settings["pairs_per_vertex"] * sampler.graph.size
        subgraphs = self.settings.get("subgraphs", pairs / sampler.pairs_per_subgraph)
        return max(_MIN_STEPS, math.ceil(float(subgraphs) / sampler.batch_size / self._ranks.count))

    def _module(self, problem: GraphProblem, needs_start: bool) -> nn.Module:
        """Make the module. Without `needs_start` its vectors are zero, to be overwritten."""
        if "module" in self.settings:
            return _own_module(self.settings["module"], problem)
        size = problem.graph.size if problem.categories is None else problem.categories.shape[1]
        start = np.zeros((size, self.settings["dim"]), np.float32)
        if needs_start:
            rounds = spectral.ROUNDS if self.settings["start"] == "spectral" else None
            with self._reporter.stage("initialising vectors", rounds):
                start = attend(partial(self._start, problem, size), self._reporter.advance)
        table = Table(size, start.shape[1], start)
        if problem.known:
            table.squares.numpy()[problem.known.rows] = _WARM_ACCUMULATOR
        return table if problem.categories is None else CategorySums(problem.categories, table)

    def _start(self, problem: GraphProblem, size: int, advance: Advance) -> Float32Array:
        """Compute the initial vectors, of shape (size, dim)."""
        graph, dim, seed = problem.graph, self.settings["dim"], self.settings["seed"]
        directions = None
        if self.settings["start"] == "spectral":
            with kernel_threads(self._threads):
                directions = spectral.spectral_start(graph, dim, seed, advance)
        start = starts.random_start(size, dim, self.settings.get("start_deviation", 1 / dim), seed)
        if directions is not None:
            directions *= starts.SPECTRAL_LENGTH
            start += directions
        if problem.known:
            start[problem.known.rows] = problem.known.vectors
            if problem.categories is None:
                starts.spread(graph, start, problem.known.rows)
        return start

    def _loss(self, problem: GraphProblem, sampler: Sampler) -> Callable[..., torch.Tensor]:
        if problem.labels is None:
            loss: Callable[..., torch.Tensor] = self.settings.get("loss", pair_loss)
            return loss
        dim, q = self.settings["dim"], self.settings["label_weight"]
        return LabelLoss(problem.labels, dim, q, self.settings["l2_reg"] * sampler.batch_size)

    def _check_memory(self, problem: GraphProblem, sampler: Sampler) -> None:
        graph, dim = problem.graph, self.settings["dim"]
        rows = graph.size if problem.categories is None else problem.categories.shape[1]
        vectors = rows * dim * (16 if problem.known else 8)
        if self.settings["start"] == "spectral":
            vectors = spectral.spectral_bytes(graph, dim)
        pairs = sampler.pairs_per_subgraph * sampler.batch_size * (1 + 2 * sampler.negative_samples)
        batches = (
            32 * pairs * (2 * self._threads + 2)
            + 12 * dim * min(graph.size, 2 * pairs) * self._ranks.count
        )
        adjacency = graph.nbytes * (8 if graph.directed else 2)
        needed = vectors + batches + adjacency + graph.size * (200 + 20 * self._threads)
        what = f"training on {graph.size:,} vertices and {graph.edge_count:,} edges"
        check_memory(int(needed), self._memory_limit, what, "lower dim or batch_size")

    def _checkpoint(
        self, problem: GraphProblem, sampler: Sampler, held_out: bool
    ) -> Checkpoint | None:
        if "checkpoint" not in self.settings or self._ranks.rank:
            return None
        digest = attend(lambda _: problem.digest(), self._reporter.advance)
        run = f"{digest} {self.recipe} {self._ranks.count} × {sampler.batch_size}"
        path = Path(self.settings["checkpoint"]).expanduser()
        if path.is_dir():
            path /= digest_of(run)[:32]
        if held_out:
            path = path.with_name(f"{path.name}.eval")
        self._checkpoints.append(path)
        interval = self.settings.get("checkpoint_interval", 60)
        return Checkpoint(path, run, interval, self._reporter.notice)


class GraphFit(NamedTuple):
    """A finished training run."""

    trainer: Trainer
    settings: GraphSettings  # as they were used, with every default filled in

    def learned(self) -> Float32Array:
        """Return the vectors to store: the categories' if there are any, else the vertices'."""
        module = self.trainer.module
        if isinstance(module, CategorySums):
            return finite(module.table.weight)
        return self.trainer.vectors()


def hold_out_vertices(
    graph: Adjacency, candidates: Int32Array, count: int, how: str, seed: int
) -> Int32Array:
    """Choose `count` of the `candidates` to hold out, and return them sorted.

    `how` is 'uniform', or names a sampler: 'p_sampling' or 'walk'. With a sampler, the first
    candidates that it visits are chosen, and uniform draws make up any shortfall.
    """
    order = []
    if how != "uniform":
        sampler = PSampling(graph) if how == "p_sampling" else SkipgramWalk(graph)
        wanted = np.zeros(graph.size, bool)
        wanted[candidates] = True
        draws = math.ceil(200 * graph.size / sampler.pairs_per_subgraph)
        for vertices, *_ in sampler.subgraphs(seed + 2**63 - 1, draws):
            order.append(vertices[wanted[vertices]])
            wanted[vertices] = False
            if sum(map(len, order)) >= count:
                break
        candidates = candidates[wanted[candidates]]
    order.append(np.random.default_rng([seed, 4]).permutation(candidates))
    return np.sort(np.concatenate(order)[:count])


def _own_module(given: Any, problem: GraphProblem) -> nn.Module:
    """Return the user's module, calling `given` to make it if it is a class or a function."""
    if isinstance(given, nn.Module):
        if problem.features is not None:
            raise OptionError("with features, module must be a class that takes (graph, features)")
        return given
    features = [] if problem.features is None else [torch.from_numpy(problem.features)]
    try:
        inspect.signature(given).bind(problem.graph, *features)
    except TypeError as error:
        call = "(graph, features)" if features else "(graph), as option features is not given"
        raise OptionError(f"module {_name(given)} must take {call}: {error}") from None
    with blaming("module"):
        module = given(problem.graph, *features)
    if not isinstance(module, nn.Module):
        raise OptionError(f"module must make a torch.nn.Module, not a {type(module).__name__}")
    return module


def _name(value: Any) -> Any:
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value
