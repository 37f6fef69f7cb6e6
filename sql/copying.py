"""Stream a query's rows in their order, by a binary COPY.

Packed blocks (see `packing`) cost the server about as much as a COPY, but the server must sort the
rows to cut them into blocks. psycopg takes longer over each row of a COPY than the server does, so
this module calls libpq directly.
"""

import time
from collections.abc import Generator, Sequence

import numpy as np
import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus

from joinfit.sql._copying import CARRIERS, texts, words
from joinfit.sql.connection import Connection
from joinfit.sql.packing import NULL_TEXT, Field, Values
from joinfit.sql.pipeline import POLL_SECONDS, cancel, next_result, wait

_BLOCK_BYTES = 1 << 21
_HEADER_BYTES, _TRAILER_BYTES = 19, 2


def copied(connection: Connection, query: str) -> Generator[tuple[int, bytearray], None, None]:
    """Run a query, and yield blocks of whole rows as (number of rows, bytes)."""
    pgconn = connection.pgconn
    pgconn.send_query_params(f"COPY ({query}) TO STDOUT (FORMAT binary)".encode(), None)
    try:
        if _next_status(connection) == ExecStatus.COPY_OUT:
            yield from _blocks(connection)
    except BaseException:
        _abandon(connection)
        raise


def unpack(fields: Sequence[Field], rows: int, data: bytearray) -> dict[str, Values]:
    """Split a block from `copied` into columns, in the form that `Packing.unpack` gives."""
    columns = words(data, bytes(CARRIERS.index(field.carrier) for field in fields), rows)
    values = {}
    for field, column, nulls in zip(fields, *columns, strict=True):
        if field.carrier == "text":
            values[field.name] = Values(texts(data, column, NULL_TEXT[0]))
        elif field.carrier == "float8":
            values[field.name] = Values(column.view(np.float64))
        else:
            values[field.name] = Values(column, nulls if nulls.any() else None)
    return values


def _blocks(connection: Connection) -> Generator[tuple[int, bytearray], None, None]:
    """Gather the COPY's messages into blocks.

    Each message is one row, except that the first also has the header and the last is the trailer.
    """
    receive = connection.pgconn.get_copy_data
    block, rows, header = bytearray(), 0, _HEADER_BYTES
    while True:
        size, message = receive(1)
        if size > 0:
            if len(block) >= _BLOCK_BYTES:
                yield rows, block[header:] if header else block
                block, rows, header = bytearray(), 0, 0
            block += message
            rows += 1
        elif size == 0:
            wait(connection.pgconn)
        else:
            break
    while _next_status(connection) is not None:
        pass
    if rows > 1:
        yield rows - 1, block[header:-_TRAILER_BYTES]


def _next_status(connection: Connection) -> int | None:
    """Return the status of the next result, or None after the last. Raise the server's error."""
    result = next_result(connection.pgconn)
    if result is not None and result.status == ExecStatus.FATAL_ERROR:
        while next_result(connection.pgconn) is not None:
            pass
        raise error_from_result(result)
    return None if result is None else result.status


def _abandon(connection: Connection) -> None:
    """Cancel the COPY and discard the rest of it, or else close the connection."""
    pgconn, last_cancel = connection.pgconn, 0.0
    try:
        while pgconn.transaction_status == TransactionStatus.ACTIVE:
            if time.monotonic() > last_cancel + POLL_SECONDS:
                cancel(connection)
                last_cancel = time.monotonic()
            if pgconn.is_busy():
                wait(pgconn)
            elif (result := pgconn.get_result()) and result.status == ExecStatus.COPY_OUT:
                while (size := pgconn.get_copy_data(1)[0]) > 0:
                    pass
                if not size:
                    wait(pgconn)
    except psycopg.Error:
        connection.close()
    except BaseException:
        connection.close()
        raise
