"""One subscription across connections: its buffer, its unsettled deliveries and its end."""

import logging
import time
import uuid
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, Callable, Literal, Mapping

from . import _frames
from ._fork import ProcessLock
from ._frames import Delivery, Type
from ._futures import Waiters, promise
from .errors import InvalidRequestError, NetworkError, PsspError, unsupported
from .message import Gap, Message

Start = Literal["resume", "latest", "earliest"] | int | datetime
Until = Literal["now"] | int | datetime

_LIVE_BUFFER_BYTES = 16 << 20
_BOOKKEEPING_BYTES = 256
# A group's worker waits at most this often for its answers to reach the socket. So a crash repeats no
# more finished work than this, and quick handlers still share their writes.
_ANSWER_LAG_SECONDS = 0.001
# Each of these members of SUBSCRIBE needs the feature of the same name.
_FEATURE_MEMBERS = ("retained", "temporary", "until")
_log = logging.getLogger("pssp")


class EndMarker(Enum):
    """An END. It waits in the buffer, behind the messages that came before it."""

    RETAINED = "retained"
    UNTIL = "until"


def _position(position: Start | Until | None) -> object:
    if isinstance(position, datetime):
        return {"time": _frames.unix_milliseconds(position)}
    return {"offset": position} if isinstance(position, int) else position


def log_gap(gap: Gap) -> None:
    _log.warning("messages were lost: %r", gap)


@dataclass(frozen=True, kw_only=True)
class SubscribeOptions:
    filter: str
    qos: int = 1
    worker_id: str | None = None
    group: str | None = None
    start: Start = "resume"
    if_new: Literal["latest", "earliest"] | None = None
    concurrency: int = 1
    prefetch: int = 0
    max_inflight_bytes: int | None = None
    backoff: tuple[float, float] = (1.0, 60.0)
    on_gap: Callable[[Gap], object] = log_gap
    retained: bool = False
    on_retained_end: Callable[[], object] | None = None
    temporary: bool = False
    until: Until | None = None
    sink: Callable[[Message], None] | None = None  # QoS 0: gets each on the network thread.

    @property
    def window(self) -> int:
        return self.concurrency + self.prefetch

    def members(self) -> dict[str, object]:
        """Checks the options, and returns the members of the first SUBSCRIBE."""
        if self.concurrency < 1 or self.prefetch < 0 or self.window > 65535:
            raise InvalidRequestError(
                "invalid_request", "concurrency is from 1, prefetch from 0, and their sum to 65535")
        members: dict[str, object] = {
            "filter": self.filter, "qos": self.qos, "shareGroup": self.group,
            # An older broker refuses a member that it does not know, even if it is false.
            "retained": self.retained or None, "temporary": self.temporary or None,
            "until": _position(self.until)}
        if self.qos:
            # A group owns the cursor, so any name will do. A broadcast cursor is found by it.
            if self.worker_id is None and self.group is None and not self.temporary:
                raise InvalidRequestError(
                    "invalid_request", "QoS 1 needs a group, or a worker_id to resume under")
            members |= {"workerID": self.worker_id or uuid.uuid4().hex, "from": _position(self.start),
                        "ifNew": self.if_new, "maxInflight": self.window,
                        "maxInflightBytes": self.max_inflight_bytes}
        _frames.encode_json(Type.SUBSCRIBE, {**members, "subscriptionId": 1 << 32})
        return members


def _live_bytes(message: Message) -> int:
    headers = sum(len(name) + len(value) for name, value in message.headers.items())
    return len(message.payload) + len(message.topic) + headers + _BOOKKEEPING_BYTES


class Inbox:
    """Holds no socket. The client state calls the `on_` methods with its lock held."""

    def __init__(self, options: SubscribeOptions, lock: ProcessLock, send: Callable[[bytes], None],
                 until_written: Callable[[], Future[None] | None]) -> None:
        self.options = options
        self.subscribed: Future[None] = promise()
        self.ended: Future[None] = promise()
        self.suback: Mapping[str, Any] = {}
        self.subscription_id = 0  # 0 while the current connection does not know it.
        self._members = options.members()
        self._features: frozenset[str] = frozenset()
        self._lock = lock
        self._send = send
        self._until_written = until_written
        self._has_answered = False  # Since the last such wait.
        self._next_write_at = 0.0
        self._changed = Waiters()
        self._buffer: deque[Message | EndMarker] = deque()
        self._buffered_live_bytes = 0
        self._gaps: dict[str, Gap] = {}
        # Delivery IDs live only here and go with their connection, so a message from an earlier
        # one has no number that could name another.
        self._unsettled: dict[Message, int] = {}
        self._in_hand: set[Message] = set()
        self._stopping = False
        self._forget = False
        self._error: PsspError | None = None

    @property
    def has_messages_in_hand(self) -> bool:
        return bool(self._in_hand)

    def poll(self) -> Message | Gap | EndMarker | Future[None] | None:
        """Returns the next item, or a future to await before asking again, or None at the end."""
        with self._lock:
            if self._gaps:
                return self._gaps.pop(next(iter(self._gaps)))
            if self._buffer:
                if written := self._wait_for_answers():
                    return written
                message = self._buffer.popleft()
                if isinstance(message, EndMarker):
                    return message
                if message.qos:
                    self._in_hand.add(message)
                else:
                    self._buffered_live_bytes -= _live_bytes(message)
                return message
            if self._error:
                raise self._error
            return None if self._stopping or self.ended.done() else self._changed.add()

    def ack(self, message: Message) -> bool:
        with self._lock:
            if delivery_id := self._release(message):
                self._send(_frames.encode_ack(self.subscription_id, delivery_id))
            return delivery_id != 0

    def nack(self, message: Message, delay: float | None, attempted: bool, reason: str = "") -> bool:
        if delay is None:
            first, longest = self.options.backoff
            delay = min(first * 2.0 ** min(message.attempt - 1, 32), longest)
        with self._lock:
            if delivery_id := self._release(message):
                text = reason if "nackReason" in self._features else ""
                self._send(_frames.encode_nack(self.subscription_id, delivery_id, delay, attempted, text))
            return delivery_id != 0

    def stop(self, *, drain: bool, forget: bool = False) -> None:
        """Unsubscribes. With `drain`, what the application has in hand can still be settled."""
        with self._lock:
            if self.ended.done() or (drain and self._stopping):
                return
            self._stopping = True
            self._forget |= forget
            if self.subscription_id:
                self._send_unsubscribe(drain)
                for message in self._buffered_deliveries() if drain else ():
                    self.nack(message, 0, attempted=False)
            self._discard_buffered_deliveries()
            if not self.subscription_id and not self._forget:
                self.on_ended(None)
            self._changed.wake()

    def on_connected(self, subscription_id: int, features: frozenset[str]) -> None:
        self.subscription_id = subscription_id
        self._features = features
        if missing := [name for name in _FEATURE_MEMBERS if self._members[name] and name not in features]:
            self.on_ended(unsupported(missing[0]))
            return
        self._send(_frames.encode_json(
            Type.SUBSCRIBE, {**self._members, "subscriptionId": subscription_id}))
        if self._stopping:  # A cursor can be forgotten only through a subscription.
            self._send_unsubscribe(drain=False)

    def on_disconnected(self) -> None:
        self.subscription_id = 0
        self._unsettled.clear()
        self._discard_buffered_deliveries()
        if self._stopping and not self._forget:
            self.on_ended(None)

    def on_reconnecting(self) -> None:
        """Another connection would not find a temporary cursor again."""
        if self.subscribed.done() and self.options.temporary:
            self.on_ended(NetworkError("connection_lost", "a temporary cursor ends with its connection"))

    def on_end_marker(self, of: str) -> None:
        if not self._stopping:
            self._buffer.extend(marker for marker in EndMarker if marker.value == of)
            self._changed.wake()

    def on_suback(self, suback: Mapping[str, Any]) -> None:
        if not self.subscribed.done():
            self.suback = suback
            self._members.pop("from", None)
            if "untilOffset" in suback:  # Or "now" would move with each reconnect.
                self._members["until"] = {"offset": suback["untilOffset"]}
            self.subscribed.set_result(None)
        elif not suback.get("resumed") and not self._stopping:
            self.on_gap("not_resumed" if self.options.qos else "reconnected", None, None)

    def on_message(self, delivery: Delivery) -> None:
        message = Message(delivery, self)
        if self.options.sink:
            self.options.sink(message)
            return
        if message.qos:
            self._unsettled[message] = delivery.delivery_id
            if self._stopping:
                self.nack(message, 0, attempted=False)
                return
            self._drop_delivery_taken_back()
        elif self._buffered_live_bytes < _LIVE_BUFFER_BYTES:
            self._buffered_live_bytes += _live_bytes(message)
        else:
            # Not reading the socket instead would stall a handler that awaits its own publish.
            self.on_gap("slow_consumer", 1, None)
            return
        self._buffer.append(message)
        self._changed.wake()

    def on_gap(self, reason: str, messages: int | None, through_offset: int | None) -> None:
        earlier = self._gaps.get(reason)
        if earlier and earlier.messages and messages is not None:
            messages += earlier.messages
        self._gaps[reason] = Gap(self.options.filter, reason, messages, through_offset)
        self._changed.wake()

    def on_wait_due(self) -> None:
        """Extends the ack timer, but only for an application that is at work."""
        if self._in_hand:
            # Which delivery the timer runs on is the broker's knowledge, so name them all.
            for delivery_id in list(self._unsettled.values()):
                self._send(_frames.encode_wait(self.subscription_id, delivery_id))

    def on_ended(self, error: PsspError | None) -> None:
        if self.ended.done():
            return
        self._error = error
        self._unsettled.clear()
        self._discard_buffered_deliveries()
        if not self.subscribed.done():
            if error:
                self.subscribed.set_exception(error)
            else:
                self.subscribed.set_result(None)
        if error and self._forget:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
        self._changed.wake()

    def _wait_for_answers(self) -> Future[None] | None:
        """The next handler may kill the process, and must not take finished work with it."""
        if not self._has_answered or time.monotonic() < self._next_write_at:
            return None
        self._has_answered = False
        written = self._until_written()
        if written:
            written.add_done_callback(self._on_answers_written)
        return written

    def _on_answers_written(self, _written: Future[None]) -> None:
        self._next_write_at = time.monotonic() + _ANSWER_LAG_SECONDS

    def _send_unsubscribe(self, drain: bool) -> None:
        self._send(_frames.encode_json(Type.UNSUBSCRIBE, {
            "subscriptionId": self.subscription_id, "drain": drain, "forget": self._forget}))

    def _release(self, message: Message) -> int:
        self._in_hand.discard(message)
        self._has_answered = "shareGroup" in self.suback
        return self._unsettled.pop(message, 0)

    def _buffered_deliveries(self) -> list[Message]:
        return [item for item in self._buffer if isinstance(item, Message) and item.qos]

    def _discard_buffered_deliveries(self) -> None:
        """The broker sends QoS 1 and end markers again; QoS 0 that has arrived is still handed out."""
        self._buffer = deque(item for item in self._buffer if isinstance(item, Message) and not item.qos)

    def _drop_delivery_taken_back(self) -> None:
        """More than a window can wait here only after the broker timed the oldest out."""
        if len(self._unsettled) > self.options.window:
            waiting = self._buffered_deliveries()
            if len(waiting) >= self.options.window:
                self._buffer.remove(waiting[0])
                del self._unsettled[waiting[0]]
