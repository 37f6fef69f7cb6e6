"""Data-parallel training across the processes, or ranks, that torchrun starts.

Every rank holds the whole model and takes the same steps, with gradients summed over the ranks. All
ranks must call the methods here in the same order.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Self, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

from joinfit.errors import Error, TrainingError
from joinfit.graph.table import RowGradients, Table, summed

T = TypeVar("T")

# The others wait while rank 0 reads or stores. A rank that fails is noticed at once regardless.
_TIMEOUT = timedelta(days=1)
# A rank on which NCCL failed to start waits this long for the others, which may be stuck in it.
_SHORT_TIMEOUT = timedelta(minutes=2)
_DENSE = -1  # in place of a number of rows


class Ranks:
    """This process's `rank` among `count` processes. With a count of 1, nothing is ever sent."""

    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        # The process groups: gloo for "cpu" tensors and for "short" waits, and NCCL for "cuda".
        self._groups: dict[str, Any] = {}

    @classmethod
    @contextmanager
    def joined(cls, *, wanted: bool = True) -> Iterator[Self]:
        """Join torchrun's other processes, if there are any. Leaving fails those that wait."""
        ranks = cls()
        if not (wanted and world_size() > 1):
            yield ranks
            return
        with _communicating():
            if not dist.is_initialized():
                dist.init_process_group("gloo", timeout=_TIMEOUT)
                atexit.register(_abort)
            ranks._groups["cpu"] = dist.new_group(timeout=_TIMEOUT, backend="gloo")
        ranks.rank, ranks.count = dist.get_rank(), dist.get_world_size()
        # Destroying a group waits for its pending operations, which after a failure never end.
        close = _abort
        try:
            yield ranks
            close = dist.destroy_process_group
        finally:
            while ranks._groups:
                close(ranks._groups.popitem()[1])  # dropping the last reference closes its sockets

    def connect_gpus(self, device: torch.device) -> None:
        """Connect the ranks' GPUs by NCCL, and check that they can add up a number."""
        if self.count == 1:
            return
        self._groups["short"] = dist.new_group(timeout=_SHORT_TIMEOUT, backend="gloo")
        self._groups["cuda"] = dist.new_group(timeout=_TIMEOUT, backend="nccl")
        try:
            total = torch.ones(1, device=device)
            dist.all_reduce(total, group=self._groups["cuda"])
            if total.item() != self.count:
                raise TrainingError(f"NCCL added {self.count} ones up to {total.item():g}")
        except Exception:
            _abort(self._groups.pop("cuda"))
            raise

    def from_all(self, value: T, *, short_wait: bool = False) -> list[T]:
        """Return every rank's `value`, in order. `short_wait` is for after `connect_gpus`."""
        values = [value] * self.count
        if self.count > 1:
            with _communicating():
                group = self._groups["short" if short_wait else "cpu"]
                dist.all_gather_object(values, value, group)
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Have rank 0 do `work`, and give every rank the result."""
        if self.rank:
            result, failure = self._from_first(None)
            if failure is not None:
                raise TrainingError(f"rank 0 failed: {failure}")
            return cast(T, result)
        try:
            result = work()
        except Error as error:
            # torchrun stops every rank when one exits, so each should be able to say why.
            with suppress(TrainingError):
                self._from_first((None, str(error)))
            raise
        self._from_first((result, None))
        return result

    def _from_first(self, value: Any) -> Any:
        values = [value]
        if self.count > 1:
            with _communicating():
                dist.broadcast_object_list(values, 0, self._groups["cpu"], torch.device("cpu"))
        return values[0]

    def copy_first(self, model: nn.Module) -> None:
        """Give every rank the parameters and buffers of rank 0."""
        if self.count == 1:
            return
        for tensor in model.state_dict().values():
            with _communicating():
                dist.broadcast(tensor, 0, self._groups[tensor.device.type])

    def add_up(
        self,
        tables: Sequence[Table],
        touched: list[RowGradients | None],
        parameters: Sequence[nn.Parameter],
    ) -> list[RowGradients | None]:
        """Sum the gradients over the ranks.

        `touched` holds this rank's gradients for each of `tables`, and their sums are returned. The
        gradients of `parameters` are summed in place.
        """
        if self.count == 1:
            return touched
        local = touched + [_sparse_rows(parameter.grad) for parameter in parameters]
        sizes = [0 if gradients is None else len(gradients.rows) for gradients in local]
        for i, parameter in enumerate(parameters, len(tables)):
            if parameter.grad is not None and not parameter.grad.is_sparse:
                sizes[i] = _DENSE
        with _communicating():
            counts = self._gather(torch.tensor([sizes]), [1] * self.count).T.tolist()
            weights = [table.weight for table in tables] + list(parameters)
            sums = list(map(self._sum_rows, weights, local, counts))
            for i, parameter in enumerate(parameters, len(tables)):
                if _DENSE in counts[i]:
                    given = (
                        torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                    )
                    parameter.grad = given.to_dense().contiguous()
                    dist.all_reduce(parameter.grad, group=self._groups[parameter.device.type])
                elif (total := sums[i]) is not None:
                    parameter.grad = torch.sparse_coo_tensor(
                        total.rows[None].long(),
                        total.values,
                        parameter.shape,
                        check_invariants=False,
                    )
        return sums[: len(tables)]

    def _sum_rows(
        self, weight: Tensor, local: RowGradients | None, counts: list[int]
    ) -> RowGradients | None:
        """Sum one weight's sparse gradients, of which each rank r has `counts[r]` rows."""
        if _DENSE in counts or not any(counts):
            return None
        if local is None:
            no_rows = weight.new_empty(0, dtype=torch.int32)
            local = RowGradients(no_rows, weight.new_empty(0, *weight.shape[1:]))
        rows, values = self._gather(local.rows, counts), self._gather(local.values, counts)
        return summed([RowGradients(rows, values)])

    def _gather(self, local: Tensor, counts: list[int]) -> Tensor:
        """Concatenate every rank's rows. Unlike `all_gather`, this needs no padding."""
        whole = local.new_empty(sum(counts), *local.shape[1:])
        parts = torch.split(whole, counts)
        parts[self.rank].copy_(local)
        transfers = [
            dist.broadcast(part, rank, self._groups[local.device.type], async_op=True)
            for rank, part in enumerate(parts)
            if len(part)
        ]
        for transfer in transfers:
            transfer.wait()
        return whole


def world_size() -> int:
    """Return the number of ranks, which is 1 outside torchrun."""
    if dist.is_available() and dist.is_initialized():
        return int(dist.get_world_size())
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def local_place() -> tuple[int, int]:
    """Return this process's number among the ranks on this machine, and how many those are."""
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _abort(group: Any = None) -> None:
    """End a process group, or all of them, without waiting. Torch has no public name for this."""
    if dist.is_initialized():
        dist.distributed_c10d._abort_process_group(group)


def _sparse_rows(gradient: Tensor | None) -> RowGradients | None:
    """Return the rows of a sparse gradient, such as `nn.Embedding(sparse=True)` has."""
    if gradient is None or not gradient.is_sparse:
        return None
    gradient = gradient.coalesce()
    return RowGradients(gradient.indices()[0].int(), gradient.values())


@contextmanager
def _communicating() -> Iterator[None]:
    """Turn an error of gloo or NCCL into a `TrainingError` that quotes it."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise TrainingError(
            f"another rank failed or cannot be reached. The backend says: {error}"
        ) from error
