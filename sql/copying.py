"""Reading rows in their order, as they come, by a binary COPY.

Packed blocks cost the server about as much, but it must sort the rows to cut them into blocks.
psycopg takes longer over a row of a COPY than the server does, so this speaks to libpq itself.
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
from joinfit.sql.pipeline import PAUSE, cancel, next_result, wait

_BLOCK_BYTES = 1 << 21
_HEADER, _TRAILER = 19, 2  # bytes


def copied(connection: Connection, query: str) -> Generator[tuple[int, bytearray], None, None]:
    """Blocks of whole rows, each with its count of them."""
    pgconn = connection.pgconn
    pgconn.send_query_params(f"COPY ({query}) TO STDOUT (FORMAT binary)".encode(), None)
    try:
        if _outcome(connection) == ExecStatus.COPY_OUT:
            yield from _blocks(connection)
    except BaseException:
        _abandon(connection)
        raise


def unpack(fields: Sequence[Field], rows: int, data: bytearray) -> dict[str, Values]:
    """A block's fields, as `Packing.unpack` gives them."""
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
    """A message is a row. The first also has the header, and the last is the trailer."""
    receive = connection.pgconn.get_copy_data
    block, rows, skipped = bytearray(), 0, _HEADER
    while True:
        size, message = receive(1)
        if size > 0:
            if len(block) >= _BLOCK_BYTES:
                yield rows, block[skipped:] if skipped else block
                block, rows, skipped = bytearray(), 0, 0
            block += message
            rows += 1
        elif size == 0:
            wait(connection.pgconn)
        else:
            break
    while _outcome(connection) is not None:
        pass
    if rows > 1:
        yield rows - 1, block[skipped:-_TRAILER]


def _outcome(connection: Connection) -> int | None:
    result = next_result(connection.pgconn)
    if result is not None and result.status == ExecStatus.FATAL_ERROR:
        while next_result(connection.pgconn) is not None:
            pass
        raise error_from_result(result)
    return None if result is None else result.status


def _abandon(connection: Connection) -> None:
    """Leave the connection fit for use, or else closed."""
    pgconn, asked = connection.pgconn, 0.0
    try:
        while pgconn.transaction_status == TransactionStatus.ACTIVE:
            if time.monotonic() > asked + PAUSE:
                cancel(connection)
                asked = time.monotonic()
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
