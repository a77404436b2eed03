"""The recorder's network: a TCP relay on loopback that fails when the story says so."""

import socket
import threading
from contextlib import suppress


class Uplink:
    def __init__(self, broker_port: int) -> None:
        self.passes_replies = True
        self._is_up = True
        self._broker_port = broker_port
        self._connections: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def go_down(self) -> None:
        self._is_up = False
        while self._connections:
            _hang_up(self._connections.pop())

    def come_back(self) -> None:
        self._is_up = self.passes_replies = True

    def _accept(self) -> None:
        while True:
            threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, device: socket.socket) -> None:
        with device, suppress(OSError):
            if not self._is_up:
                return
            with socket.create_connection(("127.0.0.1", self._broker_port)) as broker:
                self._connections.append(device)
                replies = threading.Thread(target=self._carry, args=(broker, device, True), daemon=True)
                replies.start()
                self._carry(device, broker, False)
                replies.join()

    def _carry(self, source: socket.socket, sink: socket.socket, are_replies: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if self.passes_replies or not are_replies:
                    sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
