"""The engine's end of its socket: pickles, each after its length in four big-endian bytes."""

import pickle
import socket
import threading
from typing import Any

from jitney_runtime.engine.messages import Event


class ServerGoneError(Exception):
    """Its own class, since a model's code raises EOFError and ConnectionError too."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._sending = threading.Lock()

    def receive(self) -> Any:
        return pickle.loads(self._read(int.from_bytes(self._read(4), "big")))

    def send(self, events: list[Event]) -> None:
        payload = pickle.dumps(events, pickle.HIGHEST_PROTOCOL)
        try:
            with self._sending:
                self._connection.sendall(len(payload).to_bytes(4, "big") + payload)
        except ConnectionError as error:
            raise ServerGoneError from error

    def _read(self, size: int) -> bytes:
        try:
            data = self._incoming.read(size)
        except ConnectionError as error:
            raise ServerGoneError from error
        if len(data) < size:
            raise ServerGoneError
        return data
