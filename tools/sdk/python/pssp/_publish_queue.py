"""Publishes from acceptance to PUBACK: the buffer, the broker's window and resending."""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Mapping

from ._frames import Publication
from ._futures import Waiters, promise
from .errors import InvalidRequestError, PsspError
from .message import Receipt

_BATCH_BYTES = 1 << 18
_BOOKKEEPING_BYTES = 2048  # About what an entry and its future take, so empty payloads count too.


@dataclass(slots=True)
class _Entry:
    publication: Publication
    receipt: Future[Receipt]
    publish_id: int = 0  # Given at the first sending, and kept for every resend.


class PublishQueue:
    """Holds no socket or clock. The client state's lock guards it."""

    def __init__(self, capacity_bytes: int) -> None:
        self.changed = Waiters()
        self.unfinished = 0
        self._capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._live: deque[_Entry] = deque()  # QoS 0, which never waits for the window.
        self._queued: deque[_Entry] = deque()
        self._sent: dict[int, _Entry] = {}
        self._sent_bytes = 0
        self._last_id = 0
        self._paused_until = 0.0
        self._max_payload_bytes = self._max_sent = self._max_sent_bytes = 0

    def has_room(self) -> bool:
        return self._used_bytes < self._capacity_bytes

    def add(self, publication: Publication) -> Future[Receipt]:
        entry = _Entry(publication, promise())
        (self._queued if publication.qos else self._live).append(entry)
        self._used_bytes += publication.frame_bytes + _BOOKKEEPING_BYTES
        self.unfinished += 1
        return entry.receipt

    def on_connected(self, connack: Mapping[str, Any]) -> None:
        self._max_payload_bytes = connack["maxPayloadBytes"]
        self._max_sent = connack["maxUnackedPublishes"]
        self._max_sent_bytes = connack["maxUnackedBytes"]
        self._last_id = max(self._last_id, connack.get("lastPublishId", 0))
        self.rewind(0, 0.0)

    def rewind(self, first_id: int, not_before: float) -> None:
        """Queues what was sent from this ID on again, in order and ahead of the rest."""
        for publish_id in [key for key in reversed(self._sent) if key >= first_id]:
            entry = self._sent.pop(publish_id)
            self._sent_bytes -= entry.publication.frame_bytes
            self._queued.appendleft(entry)
        self._paused_until = not_before

    def take_frames(self, now: float) -> list[bytes]:
        """Returns the next batch that may be sent."""
        frames = []
        size = 0
        while self._live and size < _BATCH_BYTES:
            entry = self._live.popleft()
            if not self._refuse_if_too_large(entry):
                frames.append(entry.publication.encode(0))
                size += entry.publication.frame_bytes
                self._finish(entry, Receipt(sequence=0, duplicate=False))
        size = 0
        while now >= self._paused_until and size < _BATCH_BYTES and self._next_fits_window():
            entry = self._queued.popleft()
            if self._refuse_if_too_large(entry):
                continue
            if not entry.publish_id:
                entry.publish_id = self._last_id = self._last_id + 1
            self._sent[entry.publish_id] = entry
            self._sent_bytes += entry.publication.frame_bytes
            frames.append(entry.publication.encode(entry.publish_id))
            size += entry.publication.frame_bytes
        return frames

    def settle(self, publish_id: int, outcome: Receipt | PsspError) -> None:
        if entry := self._sent.pop(publish_id, None):
            self._sent_bytes -= entry.publication.frame_bytes
            self._finish(entry, outcome)

    def fail_all(self, error: PsspError) -> None:
        self.rewind(0, 0.0)
        for queue in (self._queued, self._live):
            while queue:
                self._finish(queue.popleft(), error)

    def _next_fits_window(self) -> bool:
        if not self._queued or len(self._sent) >= self._max_sent:
            return False
        size = self._queued[0].publication.frame_bytes
        return not self._sent or self._sent_bytes + size <= self._max_sent_bytes

    def _refuse_if_too_large(self, entry: _Entry) -> bool:
        # Decided at sending, because the limit can change with each connection.
        size = entry.publication.payload_bytes
        if size <= self._max_payload_bytes:
            return False
        self._finish(entry, InvalidRequestError(
            "frame_too_large",
            f"the payload has {size} bytes; the broker takes {self._max_payload_bytes}"))
        return True

    def _finish(self, entry: _Entry, outcome: Receipt | PsspError) -> None:
        self._used_bytes -= entry.publication.frame_bytes + _BOOKKEEPING_BYTES
        self.unfinished -= 1
        if isinstance(outcome, PsspError):
            entry.receipt.set_exception(outcome)
        else:
            entry.receipt.set_result(outcome)
        self.changed.wake()
