"""A raw MQTT client. It answers nothing by itself, and keeps the broker's packets in their order."""

import ssl
from collections import deque
from pathlib import Path
from typing import Any, Optional

from . import mqtt_wire
from .certificates import trusting
from .connection import Closed, Connection
from .mqtt_wire import V5, Kind, Packet
from .waiting import DEADLINE_SECONDS
from .wire import Text


class MqttClient(Connection):
    def __init__(self, port: int, version: int = V5, receive_buffer_bytes: Optional[int] = None) -> None:
        super().__init__(port, receive_buffer_bytes)
        self.version = version
        self.connack = Packet(Kind.CONNACK, 0)
        self.packets: deque[Packet] = deque()
        self._last_packet_id = 0

    def start_tls(self, ca_file: Path, highest: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3) -> None:
        context = trusting(ca_file)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.maximum_version = highest
        self.socket = context.wrap_socket(self.socket, server_hostname="localhost")

    def pump(self, seconds: float = DEADLINE_SECONDS) -> None:
        self._receive(seconds)
        while packet := mqtt_wire.take_packet(self.version, self._received):
            self.packets.append(packet)

    def next(self, kind: Kind = Kind.PUBLISH) -> Packet:
        """The very next packet, which must be of this kind."""
        while not self.packets:
            self.pump()
        packet = self.packets.popleft()
        assert packet.kind == kind, f"{packet!r:.400}"
        return packet

    def answer(self, kind: Kind) -> Packet:
        """The next packet of this kind. Messages that come first are kept, and a DISCONNECT fails."""
        looked_at = 0
        while True:
            if looked_at == len(self.packets):
                self.pump()
                continue
            packet = self.packets[looked_at]
            if packet.kind == kind:
                del self.packets[looked_at]
                return packet
            assert packet.kind != Kind.DISCONNECT, packet
            looked_at += 1

    def new_packet_id(self) -> int:
        self._last_packet_id = self._last_packet_id % 65535 + 1
        return self._last_packet_id

    def send_publish(self, topic: Text, payload: Text = b"", qos: int = 0, **options: Any) -> int:
        """Returns the packet ID. `options` are those of `mqtt_wire.publish`."""
        packet_id: int = options.pop("packet_id", None) or (self.new_packet_id() if qos else 0)
        self.send(mqtt_wire.publish(self.version, topic, payload, qos, packet_id, **options))
        return packet_id

    def publish(self, topic: Text, payload: Text = b"", qos: int = 1, **options: Any) -> None:
        """Publishes, and goes through the whole successful exchange of that QoS."""
        packet_id = self.send_publish(topic, payload, qos, **options)
        if qos > 0:
            self.expect_ack(Kind.PUBACK if qos == 1 else Kind.PUBREC, packet_id)
        if qos == 2:
            self.send(mqtt_wire.ack(Kind.PUBREL, packet_id))
            self.expect_ack(Kind.PUBCOMP, packet_id)

    def expect_ack(self, kind: Kind, packet_id: int, reason: int = 0) -> Packet:
        packet = self.answer(kind)
        assert (packet.packet_id, packet.reason) == (packet_id, reason), packet
        return packet

    def settle(self, message: Packet) -> None:
        """Goes through the receiver's part of the exchange."""
        if message.qos > 0:
            self.send(mqtt_wire.ack(Kind.PUBACK if message.qos == 1 else Kind.PUBREC, message.packet_id))
        if message.qos == 2:
            self.expect_ack(Kind.PUBREL, message.packet_id)
            self.send(mqtt_wire.ack(Kind.PUBCOMP, message.packet_id))

    def consume(self, count: int = 1) -> list[Packet]:
        """The next messages, settled as they come."""
        messages = []
        for _ in range(count):
            messages.append(self.answer(Kind.PUBLISH))
            self.settle(messages[-1])
        return messages

    def subscribe(self, *filters: Text, options: int = 1, **properties: Any) -> list[int]:
        """Returns the SUBACK's codes. `options` holds the QoS."""
        packet_id = self.new_packet_id()
        entries = [(text, options) for text in filters]
        self.send(mqtt_wire.subscribe(self.version, packet_id, entries, **properties))
        return self.expect_ack(Kind.SUBACK, packet_id).reasons

    def unsubscribe(self, *filters: Text) -> list[int]:
        packet_id = self.new_packet_id()
        self.send(mqtt_wire.unsubscribe(self.version, packet_id, filters))
        return self.expect_ack(Kind.UNSUBACK, packet_id).reasons

    def ping(self, body: bytes = b"") -> None:
        self.send(mqtt_wire.packet(Kind.PINGREQ, body))
        self.answer(Kind.PINGRESP)

    def fence(self) -> None:
        """Returns once the QoS 1 output that earlier packets and stored messages have caused has arrived.

        A PUBREC for an unknown ID takes the path of an acknowledgement, and its PUBREL that of a delivery.
        The first may leave ahead of its turn's deliveries, so a second follows it.
        """
        for _ in range(2):
            self.send(mqtt_wire.ack(Kind.PUBREC, 65535))
            self.expect_ack(Kind.PUBREL, 65535, 0x92 if self.version == V5 else 0)

    def expect_quiet(self) -> None:
        self.fence()
        assert not self.packets, f"{self.packets[0]!r:.400}"

    def read_to_end(self) -> list[Packet]:
        """All that has not been taken, once the broker has closed."""
        try:
            while True:
                self.pump()
        except Closed:
            assert not self._received, "the stream ends within a packet"
        rest = list(self.packets)
        self.packets.clear()
        return rest

    def expect_ended(self, reason: int) -> None:
        """The broker closes without another packet, in 5.0 but for a DISCONNECT with this reason."""
        rest = [(packet.kind, packet.reason) for packet in self.read_to_end()]
        assert rest == ([(Kind.DISCONNECT, reason)] if self.version == V5 else []), rest

    def disconnect(self, reason: int = 0, **properties: Any) -> None:
        """Says DISCONNECT, and waits until the broker has closed."""
        self.send(mqtt_wire.disconnect(reason, **properties))
        assert Kind.DISCONNECT not in [packet.kind for packet in self.read_to_end()]
        self.close()
