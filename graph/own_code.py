"""Turn mistakes in a user's sampler, module or loss into errors that point at them."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from joinfit.errors import Error, OptionError

_LIBRARIES = (Path(__file__).parent, Path(torch.__file__).parent)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn an exception into a message that names `what`, and the user's line if one led to it."""
    try:
        yield
    except (Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
        ]
        place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise OptionError(f"{what} raised {type(error).__name__}{place}: {error}") from error


def checked_vectors(vectors: object, count: int) -> Tensor:
    """Return a module's output, or raise if it is not a matrix of `count` rows."""
    if isinstance(vectors, Tensor) and vectors.ndim == 2 and len(vectors) == count:
        return vectors
    raise OptionError(
        f"module must give a matrix with a row for each of {count:,} vertices,"
        f" not {_described(vectors)}"
    )


def checked_loss(loss: object) -> Tensor:
    """Return a loss as a scalar tensor, or raise if it is not one number with a gradient."""
    if not (isinstance(loss, Tensor) and loss.numel() == 1):
        raise OptionError(f"loss must give a tensor of one number, a sum, not {_described(loss)}")
    if torch.is_grad_enabled() and not loss.requires_grad:
        raise OptionError(
            "the loss has no gradient: module must have something to train, and loss must be"
            " computed from its vectors with Torch"
        )
    return loss.reshape(()) if loss.ndim else loss


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"
