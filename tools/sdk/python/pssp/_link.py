"""One connection that carries frames, over any of the transports."""

import asyncio
import os
import ssl
import time
from collections import deque
from typing import Any, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ._crypto import HELLO_BYTES, DamagedRecordError, Opener, Sealer, ServiceProof, answer_hello
from ._frames import Frame, FrameReader, NotFramesError, Type
from .errors import NetworkError, ProtocolError, UntrustedBrokerError, error_from_broker
from .settings import ManagementSettings, Profile, decode_pins, invalid, split_address

_ALPN = "pssp/1"
_MAGIC = b"PSSP"
_NEXT_ADDRESS_SECONDS = 0.25  # A silent address is kept waiting while the next is tried (RFC 8305).
_READ_BYTES = 1 << 18
_WRITE_BYTES = 1 << 16  # Output goes in slices, so that the progress of a large frame shows.


def tls_context(profile: Profile) -> ssl.SSLContext | None:
    if profile.security != "tls":
        return None
    try:
        context = ssl.create_default_context(cafile=profile.ca_file or None)
    except OSError as error:
        raise invalid(f"cannot load ca_file {profile.ca_file}: {error.strerror}") from None
    # Python 3.13 sets both. It would then refuse a private authority that the other clients accept,
    # and take an intermediate certificate for a root, which they do not.
    context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols([_ALPN])
    return context


def _lost(cause: object) -> NetworkError:
    return NetworkError("connection_lost", f"the connection to the broker ended: {cause}")


class Link:
    """Belongs to one event loop. Whoever makes it calls `abort`, also when opening fails."""

    def __init__(self) -> None:
        # Rises whenever bytes arrive, even in the middle of a frame, or a full socket takes more.
        # On a slow uplink the second is the only sign, since the PINGs wait behind the upload.
        self.signs_of_life = 0
        self._unsent = bytearray()
        self._reader = asyncio.StreamReader()
        self._writer: asyncio.StreamWriter | None = None
        self._sealer: Sealer | None = None
        self._opener: Opener | None = None
        self._parser = FrameReader()
        self._frames: deque[Frame] = deque()

    async def open_data(self, profile: Profile, tls: ssl.SSLContext | None) -> None:
        """Returns once the peer has proved itself, so that CONNECT may be sent."""
        host, port = split_address(profile.address)
        await self._dial(host, port, tls, (profile.server_name or host) if tls else None)
        if profile.security == "aes-only":
            await self._shake_hands(profile.pins, None)
            await self.expect(Type.READY)

    async def open_management(self, settings: ManagementSettings) -> None:
        await self._dial(settings.host, settings.port, None, None)
        await self._shake_hands(settings.pins, settings)
        await self.expect(Type.CONNACK)

    def write_now(self, frames: bytes) -> None:
        """For a few small frames. Behind a `send` that waits for the socket, they wait with it."""
        assert self._writer
        sealed = self._sealer.seal(frames) if self._sealer else frames
        if self._unsent:
            self._unsent += sealed
        else:
            self._writer.write(sealed)

    async def send(self, frames: bytes) -> None:
        """Waits while the socket is full. If it is cancelled, the next call sends the rest."""
        assert self._writer
        self._unsent += self._sealer.seal(frames) if self._sealer else frames
        try:
            while self._unsent:
                self._writer.write(self._unsent[:_WRITE_BYTES])
                del self._unsent[:_WRITE_BYTES]
                was_full = self._writer.transport.get_write_buffer_size() > _WRITE_BYTES
                await self._writer.drain()
                if was_full:
                    self.signs_of_life += 1
        except OSError:
            self._unsent.clear()  # The reading side reports it, after any ERROR that explains why.

    async def receive(self) -> deque[Frame]:
        """Returns one or more frames."""
        await self._fill()
        frames, self._frames = self._frames, deque()
        return frames

    async def expect(self, kind: Type) -> dict[str, Any]:
        """Returns the members of the next frame, which is of this type or an ERROR to raise."""
        try:
            await self._fill()
        except NotFramesError as error:
            raise UntrustedBrokerError("wrong_listener", error.message) from None
        frame = self._frames.popleft()
        if frame.type == Type.ERROR:
            raise error_from_broker(frame.json())
        if frame.type != kind:
            raise ProtocolError("protocol_error", f"expected {kind.name} from the broker")
        return frame.json() if frame.body else {}

    def abort(self) -> None:
        if self._writer:
            self._writer.transport.abort()

    async def _dial(self, host: str, port: int, tls: ssl.SSLContext | None,
                    server_name: str | None) -> None:
        try:
            self._reader, self._writer = await asyncio.open_connection(
                host, port, ssl=tls, server_hostname=server_name, limit=_READ_BYTES,
                happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        except (OSError, UnicodeError) as error:
            if isinstance(error, ssl.SSLCertVerificationError):
                raise UntrustedBrokerError("certificate_rejected", f"{host}:{port}: {error}") from None
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
                raise UntrustedBrokerError(
                    "wrong_listener", f"{host}:{port}: {error}; check the port and security") from None
            raise NetworkError("connection_failed", f"cannot reach {host}:{port}: {error}") from None
        self._writer.transport.set_write_buffer_limits(_WRITE_BYTES)
        if tls and self._writer.get_extra_info("ssl_object").selected_alpn_protocol() != _ALPN:
            raise UntrustedBrokerError("wrong_listener", f"{host}:{port} does not offer {_ALPN}")

    async def _shake_hands(self, pins: Sequence[str], service: ManagementSettings | None) -> None:
        try:
            hello = await self._reader.readexactly(len(_MAGIC))
            if hello != _MAGIC:
                raise UntrustedBrokerError(
                    "wrong_listener", "the peer is no aes-only PSSP listener; check the port and security")
            hello += await self._reader.readexactly(HELLO_BYTES - len(_MAGIC))
        except (OSError, EOFError):
            raise _lost("no greeting came; check the port, and that security matches the "
                        "listener's") from None
        proof = None
        if service:
            proof = ServiceProof(service.service_id, service.private_key, int(time.time() * 1000))
        handshake = answer_hello(hello, decode_pins("pins", pins), X25519PrivateKey.generate(),
                                 os.urandom(32), proof)
        await self.send(handshake.key_message)
        self._sealer = Sealer(handshake.sending_key)
        self._opener = Opener(handshake.receiving_key)
        try:
            await self._fill()
        except DamagedRecordError:
            raise UntrustedBrokerError(
                "wrong_listener", "the peer did not prove that it holds the pinned key") from None

    async def _fill(self) -> None:
        while not self._frames:
            try:
                received = await self._reader.read(_READ_BYTES)
            except OSError as error:
                raise _lost(error) from None
            if not received:
                raise _lost("closed by the peer")
            self.signs_of_life += 1
            self._frames += self._parser.feed(
                self._opener.open(received) if self._opener else received)
