"""MQTT 3.1.1 and 5.0 packets, as bytes, from the standards alone. Encoders check nothing.

Properties are a dict by the names below. `user` is a list of (name, value), and so that tests can build wrong
ones, a list given for any other property repeats it.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, Optional, Sequence

from .wire import Text, as_bytes

V3, V5 = 4, 5
Properties = dict[str, Any]


class Kind(enum.IntEnum):
    CONNECT = 1
    CONNACK = 2
    PUBLISH = 3
    PUBACK = 4
    PUBREC = 5
    PUBREL = 6
    PUBCOMP = 7
    SUBSCRIBE = 8
    SUBACK = 9
    UNSUBSCRIBE = 10
    UNSUBACK = 11
    PINGREQ = 12
    PINGRESP = 13
    DISCONNECT = 14
    AUTH = 15


# Each property's identifier and type; a number is the size of an integer.
_PROPERTIES: dict[str, tuple[int, Any]] = {
    "payload_format": (0x01, 1),
    "expiry": (0x02, 4),
    "content_type": (0x03, "text"),
    "response_topic": (0x08, "text"),
    "correlation_data": (0x09, "bytes"),
    "identifier": (0x0B, "varint"),
    "session_expiry": (0x11, 4),
    "assigned_client_identifier": (0x12, "text"),
    "server_keep_alive": (0x13, 2),
    "authentication_method": (0x15, "text"),
    "authentication_data": (0x16, "bytes"),
    "request_problem_information": (0x17, 1),
    "will_delay": (0x18, 4),
    "request_response_information": (0x19, 1),
    "reason_string": (0x1F, "text"),
    "receive_maximum": (0x21, 2),
    "topic_alias_maximum": (0x22, 2),
    "alias": (0x23, 2),
    "maximum_qos": (0x24, 1),
    "retain_available": (0x25, 1),
    "user": (0x26, "pair"),
    "maximum_packet_size": (0x27, 4),
}
_NAMES = {number: name for name, (number, _) in _PROPERTIES.items()}

# Subscription options, to be or-ed with the QoS.
NO_LOCAL = 0x04
RETAIN_AS_PUBLISHED = 0x08
RETAINED_IF_NEW = 0x10
NO_RETAINED = 0x20


@dataclass
class Will:
    topic: Text
    payload: Text = b""
    qos: int = 0
    retain: bool = False
    properties: Properties = field(default_factory=dict)


@dataclass
class Packet:
    """A packet from the broker. Members that its kind lacks keep their defaults."""

    kind: Kind
    size: int
    packet_id: int = 0
    reason: int = 0
    reasons: list[int] = field(default_factory=list)
    properties: Properties = field(default_factory=dict)
    session_present: bool = False
    topic: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def sized(text: Text) -> bytes:
    return u16(len(as_bytes(text))) + as_bytes(text)


def u16(value: int) -> bytes:
    return value.to_bytes(2, "big")


def packet(kind: int, body: bytes = b"", flags: Optional[int] = None) -> bytes:
    if flags is None:
        flags = 2 if kind in (Kind.PUBREL, Kind.SUBSCRIBE, Kind.UNSUBSCRIBE) else 0
    return bytes([kind << 4 | flags]) + varint(len(body)) + body


def encode_properties(version: int, properties: Properties) -> bytes:
    block = b""
    for name, given in properties.items():
        number, form = _PROPERTIES[name]
        for value in given if isinstance(given, list) else [given]:
            block += bytes([number])
            if form == "pair":
                block += sized(value[0]) + sized(value[1])
            elif isinstance(form, int):
                block += value.to_bytes(form, "big")
            else:
                block += varint(value) if form == "varint" else sized(value)
    return varint(len(block)) + block if version == V5 else b""


def connect(
    version: int,
    identifier: Text,
    user_name: Optional[Text],
    password: Optional[Text],
    clean: bool = True,
    keep_alive: int = 0,
    will: Optional[Will] = None,
    **properties: Any,
) -> bytes:
    flags, payload = clean << 1, sized(identifier)
    if will:
        flags |= 0x04 | will.qos << 3 | will.retain << 5
        payload += encode_properties(version, will.properties) + sized(will.topic) + sized(will.payload)
    for flag, text in ((0x80, user_name), (0x40, password)):
        if text is not None:
            flags |= flag
            payload += sized(text)
    head = sized("MQTT") + bytes([version, flags]) + u16(keep_alive)
    return packet(Kind.CONNECT, head + encode_properties(version, properties) + payload)


def publish(
    version: int,
    topic: Text,
    payload: Text = b"",
    qos: int = 0,
    packet_id: int = 0,
    retain: bool = False,
    dup: bool = False,
    **properties: Any,
) -> bytes:
    head = sized(topic) + (u16(packet_id) if qos else b"") + encode_properties(version, properties)
    return packet(Kind.PUBLISH, head + as_bytes(payload), dup << 3 | qos << 1 | retain)


def ack(kind: Kind, packet_id: int, reason: int = 0) -> bytes:
    return packet(kind, u16(packet_id) + (bytes([reason]) if reason else b""))


def subscribe(version: int, packet_id: int, filters: Sequence[tuple[Text, int]], **properties: Any) -> bytes:
    """Each filter comes with its options."""
    entries = b"".join(sized(text) + bytes([options]) for text, options in filters)
    return packet(Kind.SUBSCRIBE, u16(packet_id) + encode_properties(version, properties) + entries)


def unsubscribe(version: int, packet_id: int, filters: Sequence[Text]) -> bytes:
    entries = b"".join(map(sized, filters))
    return packet(Kind.UNSUBSCRIBE, u16(packet_id) + encode_properties(version, {}) + entries)


def disconnect(reason: int = 0, **properties: Any) -> bytes:
    body = bytes([reason]) + encode_properties(V5, properties) if reason or properties else b""
    return packet(Kind.DISCONNECT, body)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, count: int) -> bytes:
        assert count <= len(self.rest), "a field that runs past the end of its packet"
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "big")

    def varint(self) -> int:
        byte = self.integer(1)
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7

    def sized(self) -> bytes:
        return self.take(self.integer(2))

    def properties(self) -> Properties:
        block = _Reader(self.take(self.varint()))
        found: Properties = {}
        while block.rest:
            name = _NAMES[block.integer(1)]
            form = _PROPERTIES[name][1]
            if form == "pair":
                found.setdefault(name, []).append((block.sized().decode(), block.sized().decode()))
                continue
            assert name not in found, f"the property {name} twice"
            if isinstance(form, int):
                found[name] = block.integer(form)
            elif form == "varint":
                found[name] = block.varint()
            else:
                found[name] = block.sized().decode() if form == "text" else block.sized()
        return found


def take_packet(version: int, stream: bytearray) -> Optional[Packet]:
    """Removes the first packet from `stream`, if all of it is there."""
    head_size = next((at + 1 for at in range(1, min(len(stream), 5)) if stream[at] < 0x80), None)
    if head_size is None:
        return None
    size = head_size + _Reader(bytes(stream[1:head_size])).varint()
    if len(stream) < size:
        return None
    first, body = stream[0], bytes(stream[head_size:size])
    del stream[:size]
    parsed = Packet(Kind(first >> 4), size)
    _read_body(version, first & 0x0F, _Reader(body), parsed)
    return parsed


def _read_body(version: int, flags: int, reader: _Reader, parsed: Packet) -> None:
    kind = parsed.kind
    assert kind == Kind.PUBLISH or flags == (2 if kind == Kind.PUBREL else 0), f"{kind.name}: flags {flags}"
    assert kind != Kind.DISCONNECT or version == V5, "a DISCONNECT to a 3.1.1 client"
    if kind == Kind.PUBLISH:
        parsed.dup, parsed.qos, parsed.retain = bool(flags & 8), flags >> 1 & 3, bool(flags & 1)
        parsed.topic = reader.sized().decode()
    elif kind == Kind.CONNACK:
        parsed.session_present, parsed.reason = bool(reader.integer(1)), reader.integer(1)
    if parsed.qos or Kind.PUBACK <= kind <= Kind.UNSUBACK:
        parsed.packet_id = reader.integer(2)
        assert parsed.packet_id, "the packet ID 0"
    has_reason = Kind.PUBACK <= kind <= Kind.PUBCOMP or kind == Kind.DISCONNECT
    if version == V5 and has_reason and reader.rest:
        parsed.reason = reader.integer(1)
    if version == V5 and kind != Kind.PINGRESP and (reader.rest or not has_reason):
        parsed.properties = reader.properties()
    if kind == Kind.PUBLISH:
        parsed.payload = reader.rest
    elif kind in (Kind.SUBACK, Kind.UNSUBACK):
        parsed.reasons = list(reader.rest)
    else:
        assert not reader.rest, f"{kind.name} with bytes left over"
