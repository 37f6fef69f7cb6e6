"""Send several commands in one round trip, and stream their rows one at a time.

psycopg has pipelines and it has streams, but not both at once, so this module calls libpq directly.
"""

import select
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

from joinfit.sql.connection import Connection

Row = tuple[Any, ...]
# SQL, and its parameters in binary. With None in their place the SQL is only described: it gives a
# row for each of its columns, with the name, the type, and the table and column that it comes from.
Command = tuple[str, Sequence[bytes] | None]

# Parameters this large are sent in blocking mode. Otherwise libpq would move the rest of its
# buffer after each piece that it sends, which takes quadratic time.
LARGE_PARAMETER_BYTES = 4 << 20

POLL_SECONDS = 0.1  # the longest wait for the socket, and the time between requests to cancel


def pipelined(
    connection: Connection, commands: Sequence[Command]
) -> Generator[tuple[int, Row | None], None, None]:
    """Run the commands, and yield (command number, row) for each row.

    The end of each command is marked by None in place of a row.
    """
    pgconn, loader, failed = connection.pgconn, Transformer(connection), False
    pgconn.enter_pipeline_mode()
    try:
        _send(pgconn, commands)
    except BaseException:
        connection.close()
        raise
    try:
        for number, (_, values) in enumerate(commands):
            if values is not None:
                pgconn.set_single_row_mode()
            requests = 2 if values is None else 1  # describing is a prepare and a describe
            for _ in range(requests):
                while (result := next_result(pgconn)) is not None:
                    if result.status == ExecStatus.SINGLE_TUPLE:
                        loader.set_pgresult(result)
                        yield number, loader.load_row(0, tuple)
                    elif result.status == ExecStatus.FATAL_ERROR:
                        failed = True
                        raise error_from_result(result)
                    elif values is None:
                        yield from ((number, _column(result, i)) for i in range(result.nfields))
            yield number, None
    except BaseException:
        _finish(connection, cancelling=not failed)
        raise
    _finish(connection, cancelling=False)


def cancel(connection: Connection) -> None:
    """Ask the server to stop what it is doing. Any thread may call this."""
    with suppress(psycopg.Error):
        connection.cancel_safe(timeout=2)


def _send(pgconn: PGconn, commands: Sequence[Command]) -> None:
    size = sum(len(value) for _, values in commands for value in values or ())
    pgconn.nonblocking = size < LARGE_PARAMETER_BYTES
    for sql, values in commands:
        if values is None:
            pgconn.send_prepare(b"", sql.encode())
            pgconn.send_describe_prepared(b"")
        else:
            formats = [Format.BINARY] * len(values)
            pgconn.send_query_params(sql.encode(), values, None, formats, Format.BINARY)
        pgconn.send_flush_request()
    pgconn.pipeline_sync()
    pgconn.nonblocking = True


def _column(result: PGresult, i: int) -> Row:
    return (result.fname(i) or b"").decode(), result.ftype(i), result.ftable(i), result.ftablecol(i)


def next_result(pgconn: PGconn) -> PGresult | None:
    """Wait for the next result. Return None when the current command has no more."""
    while pgconn.is_busy():
        wait(pgconn)
    return pgconn.get_result()


def wait(pgconn: PGconn) -> None:
    """Send what can be sent, wait briefly for the server, and take in what has arrived."""
    unsent = pgconn.flush()
    events = select.poll()
    events.register(pgconn.socket, select.POLLIN | select.POLLOUT if unsent else select.POLLIN)
    events.poll(POLL_SECONDS * 1000)
    pgconn.consume_input()


def _finish(connection: Connection, cancelling: bool) -> None:
    """Discard the remaining results and leave pipeline mode, or else close the connection."""
    pgconn, last_cancel = connection.pgconn, 0.0
    try:
        while not connection.closed:
            if pgconn.is_busy():
                # A request to cancel is lost if it falls between two commands, so it is repeated.
                if cancelling and time.monotonic() > last_cancel + POLL_SECONDS:
                    cancel(connection)
                    last_cancel = time.monotonic()
                wait(pgconn)
            elif (result := pgconn.get_result()) and result.status == ExecStatus.PIPELINE_SYNC:
                pgconn.exit_pipeline_mode()
                return
    except psycopg.Error:
        connection.close()
    except BaseException:
        connection.close()
        raise
