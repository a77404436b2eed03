"""Frames, as bytes. Encoders check nothing, so that tests can build wrong ones."""

import enum
import json
import struct
from dataclasses import dataclass
from typing import Any, Mapping, Optional, Union

Json = dict[str, Any]
Text = Union[str, bytes]

FATAL = NOT_ATTEMPTED = QOS1 = 0x01
HEADERS = 0x02
EXPIRY = 0x04
REDELIVERED = 0x08
RETAINED = 0x10

FRAME_HEADER = struct.Struct(">IBB")
_DELIVERY = struct.Struct(">QQQQH")


class Type(enum.IntEnum):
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


@dataclass(frozen=True)
class Frame:
    type: int
    flags: int
    body: bytes

    @property
    def json(self) -> Json:
        members: Json = json.loads(self.body)
        return members


@dataclass
class Message:
    """A MESSAGE. The members from `delivery_id` on are 0 at QoS 0."""

    subscription_id: int
    topic: str
    payload: bytes
    headers: dict[str, bytes]
    qos: int
    redelivered: bool
    delivery_id: int
    offset: int
    sequence: int
    stored_microseconds: int
    attempt: int
    retained: bool = False


@dataclass
class Gap:
    subscription_id: int
    reason: str
    messages: int
    through_offset: Optional[int]


@dataclass
class End:
    of: str


def as_bytes(text: Text) -> bytes:
    return text.encode() if isinstance(text, str) else text


def frame(frame_type: int, body: bytes = b"", flags: int = 0) -> bytes:
    return FRAME_HEADER.pack(len(body), frame_type, flags) + body


def json_frame(frame_type: int, members: Json) -> bytes:
    return frame(frame_type, json.dumps(members, separators=(",", ":")).encode())


def _sized(length_bytes: int, text: Text) -> bytes:
    return len(as_bytes(text)).to_bytes(length_bytes, "big") + as_bytes(text)


def publish(
    topic: Text,
    payload: Text = b"",
    publish_id: Optional[int] = None,
    headers: Optional[Mapping[str, Text]] = None,
    expiry: Optional[int] = None,
    retain: bool = False,
) -> bytes:
    """A PUBLISH: QoS 1 if it has a `publish_id`."""
    flags, body = RETAINED if retain else 0, b""
    if publish_id is not None:
        flags |= QOS1
        body += struct.pack(">Q", publish_id)
    if expiry is not None:
        flags |= EXPIRY
        body += struct.pack(">I", expiry)
    body += _sized(2, topic)
    if headers is not None:
        flags |= HEADERS
        body += _sized(2, b"".join(_sized(1, name) + _sized(2, value) for name, value in headers.items()))
    return frame(Type.PUBLISH, body + as_bytes(payload), flags)


def msgack(subscription_id: int, *ranges: tuple[int, int]) -> bytes:
    """Each range is (first delivery ID, count)."""
    entries = b"".join(struct.pack(">QI", *entry) for entry in ranges)
    return frame(Type.MSGACK, struct.pack(">I", subscription_id) + entries)


def msgnack(
    subscription_id: int, delivery_id: int, delay_ms: int = 0, flags: int = 0, reason: Text = b""
) -> bytes:
    body = struct.pack(">IQI", subscription_id, delivery_id, delay_ms) + as_bytes(reason)
    return frame(Type.MSGNACK, body, flags)


def msgwait(subscription_id: int, delivery_id: int) -> bytes:
    return frame(Type.MSGWAIT, struct.pack(">IQ", subscription_id, delivery_id))


def parse_puback(body: bytes) -> list[tuple[int, int]]:
    """The (publish ID, sequence) entries."""
    assert body, "an empty PUBACK"
    return [(publish_id, sequence) for publish_id, sequence in struct.iter_unpack(">QQ", body)]


def _split_sized(length_bytes: int, data: bytes) -> tuple[bytes, bytes]:
    end = length_bytes + int.from_bytes(data[:length_bytes], "big")
    assert end <= len(data), "a length that runs past the end of its frame"
    return data[length_bytes:end], data[end:]


def parse_message(flags: int, body: bytes) -> Message:
    assert not flags & ~(QOS1 | HEADERS | REDELIVERED | RETAINED), f"a MESSAGE with flags {flags:#x}"
    delivery = _DELIVERY.unpack_from(body, 4) if flags & QOS1 else (0, 0, 0, 0, 0)
    topic, rest = _split_sized(2, body[4 + (_DELIVERY.size if flags & QOS1 else 0) :])
    headers = {}
    if flags & HEADERS:
        block, rest = _split_sized(2, rest)
        while block:
            name, block = _split_sized(1, block)
            headers[name.decode()], block = _split_sized(2, block)
    subscription_id = int.from_bytes(body[:4], "big")
    redelivered = bool(flags & REDELIVERED)
    message = Message(subscription_id, topic.decode(), rest, headers, flags & QOS1, redelivered, *delivery)
    message.retained = bool(flags & RETAINED)
    return message


def parse_gap(members: Json) -> Gap:
    through_offset = members.get("throughOffset")
    return Gap(members["subscriptionId"], members["reason"], members["messages"], through_offset)
