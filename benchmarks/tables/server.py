"""The server that benchmarks run on."""

from collections.abc import Iterator
from contextlib import contextmanager

from joinfit.sql.embedded import Server, kept_folder

# Loading writes no WAL. Nothing that bears on a query differs from a stock server but its buffers.
_SETTINGS = {"shared_buffers": "4GB", "wal_level": "minimal", "max_wal_senders": "0"}


@contextmanager
def benchmark_server(dsn: str | None) -> Iterator[str]:
    """The one that is given, else an embedded one, which keeps its data between runs."""
    if dsn is not None:
        yield dsn
        return
    embedded = Server(kept_folder("benchmarks"))
    with embedded.started(_SETTINGS):
        yield embedded.dsn
