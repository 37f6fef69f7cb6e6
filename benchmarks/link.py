"""A link to a PostgreSQL server that delays what crosses it, and counts that."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue

from psycopg.conninfo import conninfo_to_dict, make_conninfo


@dataclass
class Link:
    dsn: str  # of the server, by way of the link
    delay: float  # seconds, there and back
    round_trips: int = 0  # of all connections, with one for each TCP handshake
    received: int = 0  # bytes, from the server


@contextmanager
def link_to(dsn: str, delay: float = 0.0) -> Iterator[Link]:
    """Listen on the loopback interface, for as long as the block lasts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        link = Link(make_conninfo(dsn, host="127.0.0.1", port=port, sslmode="disable"), delay)
        threading.Thread(target=_serve, args=(listener, dsn, link), daemon=True).start()
        try:
            yield link
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _serve(listener: socket.socket, dsn: str, link: Link) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            threading.Thread(target=_Relay(link).run, args=(client, dsn), daemon=True).start()


class _Relay:
    """One connection. A round trip is counted when the server answers what the client has sent."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._asked = False

    def run(self, client: socket.socket, dsn: str) -> None:
        self._link.round_trips += 1
        time.sleep(self._link.delay)
        with client, suppress(OSError), _connected(dsn) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            asking = threading.Thread(target=self._carry, args=(client, server, False), daemon=True)
            asking.start()
            self._carry(server, client, True)
            asking.join()

    def _carry(self, source: socket.socket, target: socket.socket, answers: bool) -> None:
        under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()
        delivering = threading.Thread(target=_deliver, args=(under_way, target), daemon=True)
        delivering.start()
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if answers:
                    self._link.round_trips += self._asked
                    self._link.received += len(data)
                self._asked = not answers
                under_way.put((time.monotonic() + self._link.delay / 2, data))
        under_way.put((0, b""))
        delivering.join()


def _deliver(under_way: SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        while (parcel := under_way.get())[1]:
            time.sleep(max(parcel[0] - time.monotonic(), 0))
            target.sendall(parcel[1])
        target.shutdown(socket.SHUT_RDWR)


def _connected(dsn: str) -> socket.socket:
    values = conninfo_to_dict(dsn)
    host, port = str(values.get("host", "localhost")), int(values.get("port") or 5432)
    if not host.startswith("/"):
        server = socket.create_connection((host, port))
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return server
    server = socket.socket(socket.AF_UNIX)
    server.connect(f"{host}/.s.PGSQL.{port}")
    return server
