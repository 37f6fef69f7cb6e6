"""The training loop: stochastic gradient descent on a sampler's batches.

A batch's *pairs* are its sampled edges and non-edges. A *rank* is one of the processes that
torchrun starts (see `ranks.py`). The *dense* parameters are all those outside a `Table`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from joinfit.cores import available_cores
from joinfit.errors import TrainingError
from joinfit.graph.adjacency import Float32Array
from joinfit.graph.batch import Batch
from joinfit.graph.checkpoint import Checkpoint, TrainingState
from joinfit.graph.losses import LossMonitor, diverged
from joinfit.graph.ops import pair_loss
from joinfit.graph.own_code import blaming, checked_loss, checked_vectors
from joinfit.graph.ranks import Ranks
from joinfit.graph.samplers import Sampler
from joinfit.graph.seeding import generators, reseed
from joinfit.graph.table import Table
from joinfit.graph.threads import Advance, kernel_threads, result_of
from joinfit.graph.transfer import Parcel

_TASK_PAIRS = 8_000  # a sampling thread is handed at least this much work at a time
_CHECK_STEPS = 256  # the loss is read this seldom, because reading it waits for the device


@dataclass
class Trainer:
    """Minimises the mean of `loss(module(batch.vertices), batch)` over a sampler's batches.

    The module and the loss may each have a `prepare` method, which runs ahead on the sampling
    threads and returns a tuple of tensors:

    - After `inputs = module.prepare(vertices)`, the call is `module(*inputs)`. If `inputs[0]` is
      passed to a `Table`, it must repeat no row.
    - After `extras = loss.prepare(batch)`, the call is `loss(vectors, batch, *extras)`.
    """

    sampler: Sampler
    module: nn.Module
    loss: Callable[..., Tensor] = pair_loss
    steps: int = 1_000
    optimizer: Literal["adagrad", "sgd"] = "adagrad"
    learning_rate: float = 0.05  # of each Table
    dense_learning_rate: float = 0.05  # of all other parameters
    schedule: Literal["linear", "constant"] = "linear"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    threads: int = field(default_factory=available_cores)
    ranks: Ranks = field(default_factory=Ranks)

    def __post_init__(self) -> None:
        self.watch = LossMonitor(self.steps, self.device)
        parts = (part for part in (self.module, self.loss) if isinstance(part, nn.Module))
        self._model = nn.ModuleList(parts).to(self.device)
        self._tables = [part for part in self._model.modules() if isinstance(part, Table)]
        self._dense: torch.optim.Optimizer | None = None
        self._parameters = list(self._model.parameters())
        if self._parameters:
            kind = torch.optim.Adagrad if self.optimizer == "adagrad" else torch.optim.SGD
            self._dense = kind(self._parameters, lr=self.dense_learning_rate)

    def run(
        self,
        advance: Advance = lambda steps: None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Train, resuming from `checkpoint` if it has a file. `advance` is told of each step."""
        done = self._begin(checkpoint)
        advance(done)
        self._model.train()
        watch = self.watch
        compute_threads = 1 if self.device.type == "cuda" else max(1, self.threads // 2)
        batches = self._batches(done, max(1, self.threads - compute_threads), advance)
        with _computing(compute_threads, self.device), closing(batches):
            for step, (pairs, prepared) in enumerate(batches, done + 1):
                scale = 1 - (step - 1) / self.steps if self.schedule == "linear" else 1
                watch.add(step, self._step(self._open(prepared), scale), pairs)
                saving = checkpoint is not None and (checkpoint.due() or step == self.steps)
                if saving or step % _CHECK_STEPS == 0 or step == self.steps:
                    watch.check(step)
                if checkpoint and saving:
                    checkpoint.save(step, self._state)
                advance(1)
            if done < self.steps:  # no loss has yet seen what the last step did
                self._model.eval()
                pairs, prepared = self._prepare(self.steps)
                with torch.no_grad():
                    watch.add(self.steps, self._forward(*self._open(prepared)), pairs)
                watch.check(self.steps)
            self.ranks.copy_first(self._model)  # such as batch statistics, which are not summed
        if self.steps and not self.ranks.on_first(lambda: done or watch.has_seen_pairs):
            raise TrainingError(
                f"nothing was learned, as the sampler drew no edge in {self.steps:,} steps:"
                " draw larger subgraphs, or take more steps"
            )

    def vectors(self) -> Float32Array:
        """Return the module's vector for every vertex, with shape (vertices, dim)."""
        self._model.eval()
        if isinstance(self.module, Table):
            return finite(self.module.weight)
        everyone = torch.arange(self.sampler.graph.size, dtype=torch.int32)
        parts = []
        with torch.no_grad(), _computing(self.threads, self.device):
            for vertices in torch.split(everyone, 65_536):
                with blaming("prepare"):
                    inputs = self._inputs(vertices)
                if self._is_remote:
                    inputs = Parcel(inputs, pin=False).open(self.device)
                parts.append(self._embed(inputs, len(vertices)).cpu())
        return finite(torch.cat(parts))

    def _begin(self, checkpoint: Checkpoint | None) -> int:
        """Give every rank the state of rank 0, and return the number of steps already taken."""
        ranks, dense = self.ranks, self._dense
        done = ranks.on_first(lambda: checkpoint.restore(self._state) if checkpoint else 0)
        with _computing(1, self.device):
            ranks.copy_first(self._model)
        if done and dense and ranks.count > 1:
            dense.load_state_dict(ranks.on_first(dense.state_dict))
        if ranks.rank:  # dropout and the like must differ among the ranks
            reseed(hash((self.sampler.seed, ranks.rank, done)), self.device)
        return done

    def _open(self, prepared: Any) -> Any:
        return prepared.open(self.device) if self._is_remote else prepared

    def _forward(self, batch: Batch, inputs: Any, extras: Any) -> Tensor:
        if not len(batch.weights):
            return torch.zeros((), device=self.device)
        vectors = self._embed(inputs, len(batch.vertices))
        with blaming("loss"):
            return checked_loss(self.loss(vectors, batch, *extras))

    def _embed(self, inputs: Any, count: int) -> Tensor:
        with blaming("module"):
            return checked_vectors(self.module(*inputs), count)

    def _step(self, contents: Any, scale: float) -> Tensor:
        """Take a step at `scale` times the learning rates, and return the loss before it."""
        batch, inputs, extras = contents
        loss = self._forward(batch, inputs, extras)
        if loss.requires_grad:
            with blaming("the gradient of module and loss"):
                loss.backward()  # type: ignore[no-untyped-call]
        touched = [table.take_gradients(distinct=inputs[0]) for table in self._tables]
        touched = self.ranks.add_up(self._tables, touched, self._parameters)
        for table, gradients in zip(self._tables, touched, strict=True):
            table.descend(gradients, scale * self.learning_rate, self.optimizer == "adagrad")
        if self._dense:
            self._dense.param_groups[0]["lr"] = scale * self.dense_learning_rate
            self._dense.step()
            self._dense.zero_grad()
        return loss.detach()

    def _batches(self, start: int, threads: int, advance: Advance) -> Any:
        """Yield the prepared batches from step `start` on, which other threads draw ahead."""
        chunk = math.ceil(_TASK_PAIRS / (self.sampler.pairs_per_subgraph * self.sampler.batch_size))
        pending: deque[Future[list[Any]]] = deque()
        pool = ThreadPoolExecutor(threads, "joinfit-sampler")
        try:
            if start < self.steps:  # the sampler builds its shared tables once, here
                yield result_of(pool.submit(self._prepare, start), advance)
            for first in range(start + 1, self.steps, chunk):
                indices = range(first, min(first + chunk, self.steps))
                pending.append(pool.submit(lambda run: [*map(self._prepare, run)], indices))
                if len(pending) > 2 * threads:
                    yield from result_of(pending.popleft(), advance)
            while pending:
                yield from result_of(pending.popleft(), advance)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _prepare(self, step: int) -> tuple[int, Any]:
        """Draw a step's batch, and return its number of pairs and the input to `_forward`."""
        # The ranks deal out one stream, so together they draw one larger batch.
        batch = self.sampler.batch(step * self.ranks.count + self.ranks.rank)
        with blaming("prepare"):
            extras = self.loss.prepare(batch) if hasattr(self.loss, "prepare") else ()
            prepared: Any = batch, self._inputs(batch.vertices), extras
        if self._is_remote:
            prepared = Parcel(prepared, pin=self.device.type == "cuda")
        return len(batch.weights), prepared

    def _inputs(self, vertices: Tensor) -> Any:
        prepare = getattr(self.module, "prepare", None)
        return prepare(vertices) if prepare else (vertices,)

    @property
    def _state(self) -> TrainingState:
        return TrainingState(self._model, self._dense, self.watch.state(), generators(self.device))

    @property
    def _is_remote(self) -> bool:
        return self.device.type != "cpu"


def finite(values: Tensor) -> Float32Array:
    """Return `values` as a NumPy array, or raise if they show that training diverged."""
    array = values.detach().float().cpu().numpy()
    # Past this size, a dot product of two vectors overflows.
    if array.size and not np.maximum(array.max(), -array.min()) < 1e15:
        raise diverged("its vectors are not finite")
    return array


@contextmanager
def _computing(threads: int, device: torch.device) -> Iterator[None]:
    """Use `threads` threads and `device` for the arithmetic inside this block.

    Torch's own threads spin while they wait, so they are kept off the sampling threads' cores.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # Triton launches on the current device. A negative index selects none.
        with kernel_threads(threads), torch.cuda.device(device if device.type == "cuda" else -1):
            yield
    finally:
        torch.set_num_threads(before)
