"""A blocking socket that carries frames, over any of the transports."""

import contextlib
import select
import socket
import ssl
import time
from collections import deque
from pathlib import Path
from typing import Optional

from . import crypto, wire
from .certificates import trusting
from .waiting import DEADLINE_SECONDS
from .wire import Frame, Json, Type


class Closed(AssertionError):
    """The broker closed or reset the connection."""


class BrokerError(AssertionError):
    """An ERROR frame, or a RESPONSE with an error, where something else was awaited."""

    def __init__(self, members: Json, fatal: bool = False) -> None:
        super().__init__(f"{'fatal ' if fatal else ''}{members}")
        self.members = members
        self.code: str = members["code"]
        self.fatal = fatal


class Connection:
    """Starts as plaintext; `start_records` or `start_tls` secure it. For one thread at a time."""

    def __init__(self, port: int, receive_buffer_bytes: Optional[int] = None) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
        self.socket.settimeout(DEADLINE_SECONDS)
        self.socket.connect(("127.0.0.1", port))
        self.sealer: Optional[crypto.Cipher] = None
        self._opener: Optional[crypto.Cipher] = None
        self._received = bytearray()
        self._plaintext = bytearray()
        self._frames: dict[int, deque[Frame]] = {}

    def close(self) -> None:
        """Drops the connection without a word, as a crashing client would."""
        self.socket.close()

    def hang_up_after_broker(self, seconds: float) -> None:
        """Closes the sending side if the broker closes its own in time. What it sent can still be read."""
        if self.socket.fileno() < 0:
            return
        watch = select.poll()
        watch.register(self.socket, select.POLLRDHUP)
        if watch.poll(max(seconds, 0) * 1000):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def read_hello(self) -> crypto.Handshake:
        while len(self._received) < crypto.HELLO_BYTES:
            self._receive(DEADLINE_SECONDS)
        hello = bytes(self._received[: crypto.HELLO_BYTES])
        del self._received[: crypto.HELLO_BYTES]
        return crypto.Handshake(hello)

    def start_records(self, handshake: crypto.Handshake, key_message: bytes) -> None:
        self.send_raw(key_message)
        self.sealer, self._opener = handshake.ciphers(key_message)

    def start_tls(self, ca_file: Path) -> None:
        context = trusting(ca_file)
        context.set_alpn_protocols(["pssp/1"])
        self.socket = context.wrap_socket(self.socket, server_hostname="localhost")

    def send_raw(self, data: bytes) -> None:
        """Puts bytes on the socket as they are."""
        self.socket.settimeout(DEADLINE_SECONDS)
        try:
            self.socket.sendall(data)
        except (ConnectionError, ssl.SSLError) as error:
            raise Closed(f"while sending: {error}") from None

    def send(self, frames: bytes) -> None:
        """Adds bytes to the stream of frames, sealed if the transport has records."""
        if self.sealer:
            size = crypto.MAX_PLAINTEXT_BYTES
            frames = b"".join(self.sealer.seal(frames[at : at + size]) for at in range(0, len(frames), size))
        self.send_raw(frames)

    def send_json(self, frame_type: int, members: Json) -> None:
        self.send(wire.json_frame(frame_type, members))

    def pump(self, seconds: float = DEADLINE_SECONDS) -> None:
        """Reads once and files the frames that this completes. Raises TimeoutError or Closed."""
        self._receive(seconds)
        self._open_records()
        start = 0
        while len(self._plaintext) - start >= wire.FRAME_HEADER.size:
            length, frame_type, flags = wire.FRAME_HEADER.unpack_from(self._plaintext, start)
            body_start = start + wire.FRAME_HEADER.size
            if body_start + length > len(self._plaintext):
                break
            start = body_start + length
            self.on_frame(Frame(frame_type, flags, bytes(self._plaintext[body_start:start])))
        del self._plaintext[:start]

    def pump_for(self, seconds: float) -> None:
        """Files whatever arrives within `seconds`."""
        deadline = time.monotonic() + seconds
        try:
            while (left := deadline - time.monotonic()) > 0:
                self.pump(left)
        except TimeoutError:
            pass

    def on_frame(self, frame: Frame) -> None:
        self.pending(frame.type).append(frame)

    def pending(self, frame_type: int) -> deque[Frame]:
        """The frames of one type that have arrived and not been taken."""
        return self._frames.setdefault(frame_type, deque())

    def raise_pending_error(self) -> None:
        if errors := self.pending(Type.ERROR):
            error = errors.popleft()
            raise BrokerError(error.json, bool(error.flags & wire.FATAL))

    def expect(self, frame_type: int) -> Frame:
        """The next frame of this type. Others are kept, but an ERROR that comes first is raised."""
        while not self.pending(frame_type):
            self.raise_pending_error()
            self.pump()
        return self.pending(frame_type).popleft()

    def expect_error(self, code: str, fatal: bool = False) -> Json:
        error = self.expect(Type.ERROR)
        assert (error.json["code"], error.flags) == (code, wire.FATAL if fatal else 0), error
        assert error.json["message"], error
        return error.json

    def expect_fatal(self, code: str) -> Json:
        error = self.expect_error(code, fatal=True)
        self.expect_closed()
        return error

    def expect_closed(self) -> None:
        """Reads to the end of the stream, which must hold no further ERROR."""
        try:
            while True:
                self.pump()
        except Closed:
            self.raise_pending_error()

    def expect_closed_in_silence(self) -> None:
        """The stream ends without one more byte."""
        try:
            self._receive(DEADLINE_SECONDS)
        except Closed:
            pass
        assert not self._received, f"the broker replied with {bytes(self._received[:200])!r}"

    def ping(self, body: bytes = b"") -> None:
        self.send(wire.frame(Type.PING, body))
        assert self.expect(Type.PONG).body == body

    def disconnect(self) -> None:
        """Says DISCONNECT, and waits until the broker has closed."""
        self.send(wire.frame(Type.DISCONNECT))
        self.expect_closed()
        self.close()

    def _receive(self, seconds: float) -> None:
        self.socket.settimeout(seconds)
        try:
            data = self.socket.recv(1 << 18)
        except (ConnectionError, ssl.SSLError) as error:
            raise Closed(f"while receiving: {error}") from None
        if not data:
            raise Closed("the broker closed the connection")
        self._received += data

    def _open_records(self) -> None:
        if not self._opener:
            self._plaintext += self._received
            self._received.clear()
        while self._opener and len(self._received) >= 4:
            length = int.from_bytes(self._received[:4], "big")
            assert 0 < length - crypto.TAG_BYTES <= crypto.MAX_PLAINTEXT_BYTES, f"a record of {length} bytes"
            if len(self._received) < 4 + length:
                break
            self._plaintext += self._opener.open(bytes(self._received[: 4 + length]))
            del self._received[: 4 + length]
