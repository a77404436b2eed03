"""A TCP relay on loopback between a client and the test's broker, to fail as networks do."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, broker_port):
        self.connections = 0
        self.bytes_from_client = 0
        self.refusing = False
        self.refusal = b""  # What it says while it is refusing.
        self.corrupt_next_reply = False
        self.hides_features = False  # On a plaintext listener: CONNACK then looks like an older broker's.
        self.reply_bytes_allowed = None  # If set, a new connection is muted once so many have passed.
        self._broker_port = broker_port
        self._sockets = []
        self._muted = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def mute(self):
        """Discards what the broker sends on the current connections, its closing included."""
        self._muted.update(self._sockets)

    def go_down(self):
        self.refusing = True
        self.cut()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for connection in sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError):
            if self.refusing:
                if self.refusal:
                    client.sendall(self.refusal)
                    while client.recv(65536):  # Closing with bytes unread would reset the connection.
                        pass
                return
            with socket.create_connection(("127.0.0.1", self._broker_port)) as broker:
                for connection in (client, broker):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [client, broker]
                replies = threading.Thread(target=self._pass_replies, args=(broker, client), daemon=True)
                replies.start()
                with suppress(OSError):
                    while data := client.recv(65536):
                        self.bytes_from_client += len(data)
                        broker.sendall(data)
                with suppress(OSError):
                    broker.shutdown(socket.SHUT_WR)
                replies.join()

    def _pass_replies(self, broker, client):
        allowed, passed = self.reply_bytes_allowed, 0
        with suppress(OSError):
            while data := broker.recv(65536):
                if allowed is not None and passed >= allowed:
                    self._muted.add(client)
                if self.hides_features:
                    data = data.replace(b'"features"', b'"whatever"')
                if self.corrupt_next_reply:
                    self.corrupt_next_reply = False
                    data = data[:-1] + bytes([data[-1] ^ 1])
                if client not in self._muted:
                    client.sendall(data)
                passed += len(data)
        if client not in self._muted:
            with suppress(OSError):
                client.shutdown(socket.SHUT_WR)
