"""A proxy on loopback that delays, changes or cuts PostgreSQL's protocol.

    def edit(message):
        if message.is_from_server("d"):
            raise Cut
        return [message]

    with Proxy(cluster, edit, latency=0.01) as proxy:
        db.foreign_server("remote", host=proxy.host, port=proxy.port)

The cluster must listen on TCP, so its passwords guard the proxy too.
"""

import contextlib
import queue
import socket
import struct
import threading
import time
from dataclasses import dataclass

_ENCRYPTION_REQUESTS = [struct.pack("!i", 1234 << 16 | code)
                        for code in (5679, 5680)]


class Cut(Exception):
    """Raised by an edit, closes the connection in place of the message."""


@dataclass(frozen=True)
class Message:
    connection: int  # counted from 1
    from_server: bool
    kind: str  # the protocol's letter; empty for a client's first message
    body: bytes

    def is_from_server(self, kind):
        return self.from_server and self.kind == kind

    def is_from_client(self, kind):
        return not self.from_server and self.kind == kind

    def __bytes__(self):
        length = struct.pack("!i", 4 + len(self.body))
        return self.kind.encode() + length + self.body


def _read(stream, size):
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def _read_body(stream):
    return _read(stream, int.from_bytes(_read(stream, 4), "big") - 4)


def _shut_down(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Passes each message to `edit`, and sends those that it returns.

    `latency` is in seconds, each way, and does not limit the throughput. Both
    are attributes that a test may change at any time.
    """

    def __init__(self, cluster, edit=lambda message: [message], latency=0):
        self.edit = edit
        self.latency = latency
        self._upstream = "127.0.0.1", cluster.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host, self.port = self._listener.getsockname()
        self._sockets = set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exception):
        _shut_down(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Close all connections now. New ones are still accepted."""
        _shut_down(*self._sockets)

    def _accept(self):
        connection = 0
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                connection += 1
                threading.Thread(target=self._serve, daemon=True,
                                 args=(client, connection)).start()

    def _serve(self, client, connection):
        with (client, contextlib.suppress(OSError),
              socket.create_connection(self._upstream) as server):
            for each in client, server:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            answers = threading.Thread(target=self._relay, daemon=True,
                                       args=(server, client, connection, True))
            answers.start()
            self._relay(client, server, connection, False)
            answers.join()
            self._sockets -= {client, server}

    @staticmethod
    def _messages(sender, connection, from_server):
        with sender.makefile("rb") as stream:
            if not from_server:
                while (body := _read_body(stream)) in _ENCRYPTION_REQUESTS:
                    sender.sendall(b"N")
                yield Message(connection, from_server, "", body)
            while True:
                kind = _read(stream, 1).decode()
                body = _read_body(stream)
                yield Message(connection, from_server, kind, body)

    def _relay(self, sender, receiver, connection, from_server):
        """One direction. What was sent before its end is still delivered."""
        line = queue.Queue(1024)
        delivery = threading.Thread(target=self._deliver, daemon=True,
                                    args=(line, receiver))
        delivery.start()
        try:
            with contextlib.suppress(Cut, EOFError, OSError):
                for message in self._messages(sender, connection, from_server):
                    due = time.monotonic() + self.latency
                    line.put((due, b"".join(map(bytes, self.edit(message)))))
        finally:
            line.put(None)
            delivery.join()
            _shut_down(sender, receiver)

    @staticmethod
    def _deliver(line, receiver):
        for due, data in iter(line.get, None):
            if (delay := due - time.monotonic()) > 0:
                time.sleep(delay)
            with contextlib.suppress(OSError):
                receiver.sendall(data)
