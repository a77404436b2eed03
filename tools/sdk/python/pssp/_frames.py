"""Frames: their layout, and the checks that keep a bad argument from ending a connection."""

import json
import re
import struct
from datetime import datetime
from enum import IntEnum
from typing import Any, Iterator, Mapping, NamedTuple

from .errors import InvalidRequestError, ProtocolError

MAX_INCOMING_BYTES = 1 << 30
MAX_JSON_BYTES = 65536
_MAX_HEADERS_BYTES = 8192
_MAX_NACK_DELAY_MS = 3_600_000
_MAX_NACK_REASON_BYTES = 256

FATAL = 0x01
_QOS_1, _HEADERS, _EXPIRY, _REDELIVERED, _RETAINED = 0x01, 0x02, 0x04, 0x08, 0x10
_NOT_ATTEMPTED = 0x01

_HEADER = struct.Struct(">IBB")
_DELIVERY = struct.Struct(">QQQQH")
_NOT_IN_TOPIC = re.compile("[+#\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Type(IntEnum):
    CONNECT = 0x01
    CONNACK = 0x02
    ERROR = 0x03
    PING = 0x04
    PONG = 0x05
    DISCONNECT = 0x06
    READY = 0x07
    PUBLISH = 0x10
    PUBACK = 0x11
    SUBSCRIBE = 0x20
    SUBACK = 0x21
    UNSUBSCRIBE = 0x22
    UNSUBACK = 0x23
    MESSAGE = 0x24
    MSGACK = 0x25
    MSGNACK = 0x26
    MSGWAIT = 0x27
    GAP = 0x28
    END = 0x29
    REQUEST = 0x30
    RESPONSE = 0x31


KNOWN_TYPES = frozenset(Type)


def malformed(what: str) -> ProtocolError:
    return ProtocolError("protocol_error", f"the broker sent a malformed {what}")


class Frame(NamedTuple):
    type: int
    flags: int
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            value = json.loads(self.body)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise malformed(f"frame of type {self.type:#04x}")
        return value


class NotFramesError(ProtocolError):
    """The bytes are those of another protocol."""


class FrameReader:
    """Cuts a byte stream into frames, and skips those of an unknown type."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[Frame]:
        self._buffer += received
        frames = []
        while len(self._buffer) >= _HEADER.size:
            length, kind, flags = _HEADER.unpack_from(self._buffer)
            if length > MAX_INCOMING_BYTES:
                raise NotFramesError("protocol_error", "the peer does not send PSSP frames; "
                                     "check the address and the security mode")
            end = _HEADER.size + length
            if len(self._buffer) < end:
                break
            if kind in KNOWN_TYPES:
                frames.append(Frame(kind, flags, bytes(self._buffer[_HEADER.size:end])))
            del self._buffer[:end]
        return frames


def encode(kind: Type, body: bytes = b"", flags: int = 0) -> bytes:
    return _HEADER.pack(len(body), kind, flags) + body


def unix_milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1_000_000) // 1000


def _check_json(value: object, depth: int) -> None:
    if isinstance(value, int) and abs(value) >= 1 << 53:
        raise ValueError("an integer is not below 2^53")
    if isinstance(value, (dict, list, tuple)):
        if depth > 16:
            raise ValueError("it is nested more than 16 deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_json(item, depth + 1)


def encode_json(kind: Type, members: Mapping[str, object],
                max_bytes: int = MAX_JSON_BYTES) -> bytes:
    """Encodes a JSON frame, leaving out the members that are None."""
    present = {name: value for name, value in members.items() if value is not None}
    try:
        _check_json(present, 1)
        body = json.dumps(present, separators=(",", ":"), ensure_ascii=False,
                          allow_nan=False).encode()
        if len(body) > max_bytes:
            raise ValueError(f"it is larger than {max_bytes} bytes")
    except (TypeError, ValueError) as error:
        raise InvalidRequestError("invalid_request", f"cannot send {kind.name}: {error}") from None
    return encode(kind, body)


def check_topic(topic: str) -> bytes:
    """Returns it encoded, with its length."""
    if _NOT_IN_TOPIC.search(topic):
        raise InvalidRequestError(
            "invalid_topic", "a topic is Unicode text without wildcards or control characters")
    encoded = topic.encode()
    if not 1 <= len(encoded) <= 512 or topic.count("/") >= 32:
        raise InvalidRequestError("invalid_topic", "a topic has 1 to 512 bytes and up to 32 levels")
    return len(encoded).to_bytes(2, "big") + encoded


def _encode_headers(headers: Mapping[str, str | bytes]) -> bytes:
    block = b""
    for name, value in headers.items():
        key = name.encode(errors="surrogateescape")
        data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        if not 1 <= len(key) <= 255:
            raise InvalidRequestError("invalid_request", "a header name has 1 to 255 bytes")
        if len(block) + 3 + len(key) + len(data) > _MAX_HEADERS_BYTES:
            raise InvalidRequestError(
                "invalid_request", f"headers take more than {_MAX_HEADERS_BYTES} bytes")
        block += bytes([len(key)]) + key + len(data).to_bytes(2, "big") + data
    return len(block).to_bytes(2, "big") + block


class Publication:
    """A PUBLISH that is ready but for its ID. `content` is its body from the topic's length on."""

    def __init__(self, content: bytes, has_headers: bool, qos: int, expiry_seconds: int,
                 publish_id: int, retain: bool = False) -> None:
        self.content = content
        self.has_headers = has_headers
        self.retain = retain
        self.qos = qos
        self.expiry_seconds = expiry_seconds
        self.publish_id = publish_id  # 0 until the first sending, unless it was chosen.
        # On the monotonic clock, if the time before the broker has it counts towards the expiry.
        self.expires_at: float | None = None
        payload_at = _sized(content, 0, 2)[1]
        if has_headers:
            payload_at = _sized(content, payload_at, 2)[1]
        self.payload_bytes = len(content) - payload_at
        self.frame_bytes = _HEADER.size + 8 * qos + 4 * bool(expiry_seconds) + len(content)

    @staticmethod
    def checked(topic: str, payload: bytes | str, qos: int = 1,
                headers: Mapping[str, str | bytes] | None = None, expiry_seconds: int | None = None,
                publish_id: int | None = None, retain: bool = False) -> "Publication":
        if qos not in (0, 1):
            raise InvalidRequestError("invalid_request", "qos must be 0 or 1")
        prefix = check_topic(topic)
        for name, value, bits in (("expiry_seconds", expiry_seconds, 32), ("publish_id", publish_id, 53)):
            if value is not None and not (qos and isinstance(value, int) and 0 < value < 1 << bits):
                raise InvalidRequestError(
                    "invalid_request", f"{name} needs QoS 1 and a whole number above 0, below 2^{bits}")
        if headers:
            prefix += _encode_headers(headers)
        content = prefix + (payload.encode() if isinstance(payload, str) else payload)
        return Publication(content, bool(headers), qos, expiry_seconds or 0, publish_id or 0, retain)

    @property
    def topic(self) -> str:
        return _sized(self.content, 0, 2)[0].decode(errors="replace")

    def encode(self, publish_id: int) -> bytes:
        flags = (_HEADERS if self.has_headers else 0) | (_RETAINED if self.retain else 0)
        numbers = b""
        if self.qos:
            flags |= _QOS_1
            numbers = publish_id.to_bytes(8, "big")
        if self.expiry_seconds:
            flags |= _EXPIRY
            numbers += self.expiry_seconds.to_bytes(4, "big")
        return encode(Type.PUBLISH, numbers + self.content, flags)


def decode_puback(body: bytes) -> Iterator[tuple[int, int]]:
    """Yields (publishId, sequence)."""
    if not body or len(body) % 16:
        raise malformed("PUBACK")
    for publish_id, sequence in struct.iter_unpack(">QQ", body):
        yield publish_id, sequence


class Delivery(NamedTuple):
    """A decoded MESSAGE. The five numbers after the subscription are 0 at QoS 0."""

    subscription_id: int
    delivery_id: int
    offset: int
    sequence: int
    stored_unix_microseconds: int
    attempt: int
    redelivered: bool
    topic: str
    headers: dict[str, str]
    payload: bytes
    retained: bool = False


def _sized(data: bytes, at: int, width: int) -> tuple[bytes, int]:
    """Reads a length of `width` bytes and that many bytes; returns them and where they end."""
    end = at + width + int.from_bytes(data[at:at + width], "big")
    if end > len(data):
        raise malformed("MESSAGE")
    return data[at + width:end], end


def _decode_headers(block: bytes) -> dict[str, str]:
    headers = {}
    at = 0
    while at < len(block):
        name, at = _sized(block, at, 1)
        value, at = _sized(block, at, 2)
        headers[name.decode(errors="surrogateescape")] = value.decode(errors="surrogateescape")
    return headers


def decode_message(frame: Frame) -> Delivery:
    body = frame.body
    stored = frame.flags & _QOS_1
    topic, at = _sized(body, 4 + _DELIVERY.size if stored else 4, 2)
    delivery_id, offset, sequence, microseconds, attempt = (
        _DELIVERY.unpack_from(body, 4) if stored else (0, 0, 0, 0, 0))
    block = b""
    if frame.flags & _HEADERS:
        block, at = _sized(body, at, 2)
    return Delivery(int.from_bytes(body[:4], "big"), delivery_id, offset, sequence, microseconds,
                    attempt, bool(frame.flags & _REDELIVERED), topic.decode(errors="replace"),
                    _decode_headers(block), body[at:], bool(frame.flags & _RETAINED))


def encode_ack(subscription_id: int, first_delivery_id: int, count: int = 1) -> bytes:
    return encode(Type.MSGACK, struct.pack(">IQI", subscription_id, first_delivery_id, count))


def encode_nack(subscription_id: int, delivery_id: int, delay: float, attempted: bool,
                reason: str = "") -> bytes:
    delay_ms = int(max(0, min(delay * 1000, _MAX_NACK_DELAY_MS)))
    # Decoding drops a last character that was cut in two.
    text = reason.encode(errors="replace")[:_MAX_NACK_REASON_BYTES].decode(errors="ignore").encode()
    return encode(Type.MSGNACK, struct.pack(">IQI", subscription_id, delivery_id, delay_ms) + text,
                  0 if attempted else _NOT_ATTEMPTED)


def encode_wait(subscription_id: int, delivery_id: int) -> bytes:
    return encode(Type.MSGWAIT, struct.pack(">IQ", subscription_id, delivery_id))
