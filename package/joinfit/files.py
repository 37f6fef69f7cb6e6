"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from joinfit.errors import Error, RegistryError


@contextmanager
def replacing(
    path: Path, failure: type[Error] = RegistryError, what: str = ""
) -> Iterator[IO[bytes]]:
    """Open a temporary file that takes the place of `path` when the block ends without an error.

    An `OSError` is raised as `failure`, with `what` before the path in its message.
    """
    target = path.resolve()
    # A worker that was presumed dead may still be writing, so the name is this write's own.
    partial = target.parent / f".{target.name}.{os.urandom(4).hex()}.partial"
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        try:
            with partial.open("xb") as file:
                if target.exists():
                    os.fchmod(file.fileno(), target.stat().st_mode)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise failure(f"cannot write {what}{path}: {error.strerror}") from None
