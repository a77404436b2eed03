"""The data plane."""

from collections import defaultdict, deque
from typing import Any, Iterable, Mapping, Optional, Union

from . import wire
from .connection import BrokerError, Connection
from .wire import End, Frame, Gap, Json, Message, Text, Type

_BATCH_MESSAGES = 1024
_BATCH_BYTES = 1 << 20


class Client(Connection):
    def __init__(self, port: int, receive_buffer_bytes: Optional[int] = None) -> None:
        super().__init__(port, receive_buffer_bytes)
        self.connack: Json = {}
        self.last_publish_id = 0
        self.last_subscription_id = 0
        self.pubacks: deque[tuple[int, int]] = deque()
        self.events: dict[int, deque[Union[Message, Gap, End]]] = defaultdict(deque)
        self._confirmed: set[int] = set()

    def handshake(self, broker_static: bytes) -> None:
        handshake = self.read_hello()
        assert handshake.broker_static == broker_static, "the broker's key is not the pinned one"
        self.start_records(handshake, handshake.key())
        self.expect(Type.READY)

    def login(self, members: Json) -> None:
        self.send_json(Type.CONNECT, members)
        self.connack = self.expect(Type.CONNACK).json

    def on_frame(self, frame: Frame) -> None:
        if frame.type == Type.PUBACK:
            self.pubacks.extend(wire.parse_puback(frame.body))
        elif frame.type == Type.MESSAGE:
            message = wire.parse_message(frame.flags, frame.body)
            assert message.subscription_id in self._confirmed, "a MESSAGE ahead of its SUBACK"
            self.events[message.subscription_id].append(message)
        elif frame.type == Type.GAP:
            gap = wire.parse_gap(frame.json)
            self.events[gap.subscription_id].append(gap)
        elif frame.type == Type.END:
            self.events[frame.json["subscriptionId"]].append(End(frame.json["of"]))
        else:
            if frame.type == Type.SUBACK:
                self._confirmed.add(frame.json["subscriptionId"])
            super().on_frame(frame)

    def send_publish(
        self,
        topic: Text,
        payload: Text = b"",
        headers: Optional[Mapping[str, Text]] = None,
        expiry: Optional[int] = None,
        publish_id: Optional[int] = None,
        retain: bool = False,
    ) -> int:
        """Sends at QoS 1 without waiting, and returns the publish ID."""
        self.last_publish_id = self.last_publish_id + 1 if publish_id is None else publish_id
        self.send(wire.publish(topic, payload, self.last_publish_id, headers, expiry, retain))
        return self.last_publish_id

    def puback(self, publish_id: int) -> int:
        """The sequence in the next PUBACK entry, which must be for `publish_id`."""
        while not self.pubacks:
            self.raise_pending_error()
            self.pump()
        acknowledged_id, sequence = self.pubacks.popleft()
        assert acknowledged_id == publish_id
        return sequence

    def publish(self, topic: Text, payload: Text = b"", **options: Any) -> int:
        """Publishes at QoS 1, and returns the sequence."""
        return self.puback(self.send_publish(topic, payload, **options))

    def publish_all(self, messages: Iterable[tuple[str, Text]]) -> list[int]:
        """Pipelines (topic, payload) pairs at QoS 1, and returns their sequences."""
        sequences: list[int] = []
        batch = bytearray()
        ids: list[int] = []

        def flush() -> None:
            self.send(bytes(batch))
            sequences.extend(map(self.puback, ids))
            batch.clear()
            ids.clear()

        for topic, payload in messages:
            self.last_publish_id += 1
            ids.append(self.last_publish_id)
            batch += wire.publish(topic, payload, self.last_publish_id)
            if len(ids) == _BATCH_MESSAGES or len(batch) >= _BATCH_BYTES:
                flush()
        flush()
        return sequences

    def try_publish(self, topic: str, payload: Text, publish_id: Optional[int] = None) -> Optional[int]:
        """As `publish`, but None if the answer is `storage_full`."""
        try:
            return self.publish(topic, payload, publish_id=publish_id)
        except BrokerError as error:
            assert (error.code, error.fatal) == ("storage_full", False), error
            assert error.members["publishId"] == self.last_publish_id and "retryAfterMs" in error.members
            return None

    def publish_until_full(self, topic: str, payload: Text, at_most: int) -> int:
        """How many were stored. `last_publish_id` is left at the one that was not."""
        for stored in range(at_most):
            if self.try_publish(topic, payload) is None:
                return stored
        raise AssertionError(f"no storage_full after {at_most} messages")

    def publish_live(self, topic: Text, *payloads: Text, **options: Any) -> None:
        """Publishes each payload at QoS 0."""
        self.send(b"".join(wire.publish(topic, payload, **options) for payload in payloads))

    def fence(self) -> None:
        """Returns once all QoS 1 output that earlier frames and stored messages have caused has arrived.

        A request takes the path of an acknowledgement to the persistence thread, and its response the path of
        a delivery back. The first response may leave ahead of its turn's deliveries, so a second follows it.
        """
        for request_id in (1, 2):
            self.send_json(Type.REQUEST, {"id": request_id, "op": "listPushLeases"})
            assert self.expect(Type.RESPONSE).json["id"] == request_id

    def send_subscribe(self, topic_filter: Any, **members: Any) -> int:
        """Members are as on the wire, but `start` stands for `from`, and None leaves one out.

        Unless told otherwise, a QoS 1 subscription has the workerID "w".
        """
        self.last_subscription_id += 1
        members = {"subscriptionId": self.last_subscription_id, "filter": topic_filter, **members}
        members["from"] = members.pop("start", None)
        if members.get("qos") != 0:
            members.setdefault("workerID", "w")
        self.send_json(Type.SUBSCRIBE, {name: value for name, value in members.items() if value is not None})
        return self.last_subscription_id

    def subscribe(self, topic_filter: str, **members: Any) -> "Subscription":
        self.send_subscribe(topic_filter, **members)
        return Subscription(self, self.expect(Type.SUBACK).json)

    def expect_subscribe_refused(self, code: str, topic_filter: Any, **members: Any) -> Json:
        subscription_id = self.send_subscribe(topic_filter, **members)
        error = self.expect_error(code)
        assert error["subscriptionId"] == subscription_id
        return error


class Subscription:
    def __init__(self, client: Client, suback: Json) -> None:
        self.client = client
        self.suback = suback
        self.id: int = suback["subscriptionId"]
        self.events = client.events[self.id]

    def next_event(self) -> Union[Message, Gap, End]:
        while not self.events:
            self.client.raise_pending_error()
            self.client.pump()
        return self.events.popleft()

    def next(self) -> Message:
        event = self.next_event()
        assert isinstance(event, Message), event
        return event

    def next_gap(self) -> Gap:
        event = self.next_event()
        assert isinstance(event, Gap), f"{event!r:.300}"
        return event

    def until_end(self, of: str) -> list[Message]:
        """The messages before the END frame, acknowledged as they come."""
        messages = []
        while isinstance(event := self.next_event(), Message):
            messages.append(event)
            if event.qos:
                self.ack(event)
        assert event == End(of), event
        return messages

    def take(self, count: int) -> list[Message]:
        """The next messages, left unacknowledged."""
        return [self.next() for _ in range(count)]

    def consume(self, count: int) -> list[Message]:
        """The next messages, acknowledged as they come."""
        messages: list[Message] = []
        while len(messages) < count:
            arrived = self.take(min(max(len(self.events), 1), count - len(messages)))
            self.ack(*arrived)
            messages += arrived
        return messages

    def expect_quiet(self, seconds: float = 0) -> None:
        """Nothing has been sent, to a subscription that is closed to `Feed.expect_sentinel`: full or ended.

        The proof is a fence on the same connection. `seconds` is only for outlasting a timer.
        """
        self.client.pump_for(seconds)
        self.client.fence()
        self.client.raise_pending_error()
        assert not self.events, f"{self.events[0]!r:.300}"

    def ack(self, *messages: Message) -> None:
        self.client.send(b"".join(wire.msgack(self.id, (message.delivery_id, 1)) for message in messages))

    def nack(self, message: Message, delay_ms: int = 0, attempted: bool = True, reason: Text = b"") -> None:
        flags = 0 if attempted else wire.NOT_ATTEMPTED
        self.client.send(wire.msgnack(self.id, message.delivery_id, delay_ms, flags, reason))

    def still_working(self, message: Message) -> None:
        self.client.send(wire.msgwait(self.id, message.delivery_id))

    def send_unsubscribe(self, **members: Any) -> None:
        self.client.send_json(Type.UNSUBSCRIBE, {"subscriptionId": self.id, **members})

    def unsubscribe(self, **members: Any) -> None:
        self.send_unsubscribe(**members)
        assert self.client.expect(Type.UNSUBACK).json == {"subscriptionId": self.id}
