"""Publishes from acceptance to PUBACK: the buffer, the broker's window and resending."""

import math
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, Callable, Mapping

from ._frames import Publication
from ._futures import Outcome, Waiters
from .errors import InvalidRequestError, PsspError, unsupported
from .message import Receipt

BOOKKEEPING_BYTES = 2048  # About what an entry and its future take, so empty payloads count too.
_BATCH_BYTES = 1 << 18


@dataclass(slots=True)
class _Entry:
    publication: Publication
    # A message from the spool has a function instead, and the spool counts it.
    observer: Outcome[Receipt] | Callable[[Receipt | PsspError], None]


class PublishQueue:
    """Holds no socket or clock. The client state's lock guards it."""

    def __init__(self, capacity_bytes: int) -> None:
        self.changed = Waiters()
        self.unfinished = 0
        self.mark = 0  # The highest ID that the broker has stored.
        self.refused: weakref.WeakSet[Outcome[Receipt]] = weakref.WeakSet()
        self.capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._live: deque[_Entry] = deque()  # QoS 0, which never waits for the window.
        self._queued: deque[_Entry] = deque()
        self._sent: dict[int, _Entry] = {}
        self._sent_bytes = 0
        self._last_id = 0
        self._paused_until = 0.0
        self._deferred_id = 0  # After `storage_full`, the broker drops all until this one comes again.
        self._max_payload_bytes: int | None = None
        self._may_retain = True
        self._max_sent = self._max_sent_bytes = 0

    def has_room(self) -> bool:
        return self._used_bytes < self.capacity_bytes

    def add(self, publication: Publication) -> Outcome[Receipt]:
        receipt: Outcome[Receipt] = Outcome()
        (self._queued if publication.qos else self._live).append(_Entry(publication, receipt))
        self._used_bytes += publication.frame_bytes + BOOKKEEPING_BYTES
        self.unfinished += 1
        return receipt

    def add_spooled(self, publication: Publication,
                    on_settled: Callable[[Receipt | PsspError], None]) -> None:
        """`on_settled` is not called if the client ends first: the message then stays in the spool."""
        self._queued.append(_Entry(publication, on_settled))

    def check_terms(self, publication: Publication) -> None:
        """Raises if the broker of the latest connection, if there has been one, cannot take it."""
        if publication.retain and not self._may_retain:
            raise unsupported("retained")
        limit = self._max_payload_bytes
        if limit is not None and publication.payload_bytes > limit:
            raise InvalidRequestError(
                "frame_too_large",
                f"the payload has {publication.payload_bytes} bytes; the broker takes {limit}")

    def on_connected(self, connack: Mapping[str, Any]) -> None:
        self._max_payload_bytes = connack["maxPayloadBytes"]
        self._may_retain = "retained" in connack.get("features", ())
        self._max_sent = connack["maxUnackedPublishes"]
        self._max_sent_bytes = connack["maxUnackedBytes"]
        self.mark = connack.get("lastPublishId", 0)
        self._last_id = max(self._last_id, self.mark)
        self.rewind(0, 0.0)

    def rewind(self, first_id: int, not_before: float) -> None:
        """Queues what was sent from this ID on again, in order and ahead of the rest."""
        for publish_id in [key for key in reversed(self._sent) if key >= first_id]:
            entry = self._sent.pop(publish_id)
            self._sent_bytes -= entry.publication.frame_bytes
            self._queued.appendleft(entry)
        self._deferred_id = first_id
        self._paused_until = not_before

    def take_frames(self, now: float) -> list[bytes]:
        """Returns the next batch that may be sent."""
        frames = []
        size = 0
        while self._live and size < _BATCH_BYTES:
            entry = self._live.popleft()
            if not self._refuse_if_against_terms(entry):
                frames.append(entry.publication.encode(0))
                size += entry.publication.frame_bytes
                self._finish(entry, Receipt(sequence=0, duplicate=False))
        size = 0
        while now >= self._paused_until and size < _BATCH_BYTES and self._next_fits_window():
            entry = self._queued.popleft()
            if self._refuse_if_against_terms(entry) or self._refuse_if_expired(entry, now):
                continue
            publication = entry.publication
            if not publication.publish_id:
                publication.publish_id = self._last_id = self._last_id + 1
            self._sent[publication.publish_id] = entry
            self._sent_bytes += publication.frame_bytes
            frames.append(publication.encode(publication.publish_id))
            size += publication.frame_bytes
        return frames

    def settle(self, publish_id: int, outcome: Receipt | PsspError) -> None:
        if entry := self._sent.pop(publish_id, None):
            self._sent_bytes -= entry.publication.frame_bytes
            if isinstance(outcome, Receipt):
                self.mark = max(self.mark, publish_id)
            self._finish(entry, outcome)

    def fail_all(self, error: PsspError) -> None:
        """The client's end has its own report, so these errors need not be collected."""
        self.rewind(0, 0.0)
        entries = [*self._queued, *self._live]
        self._queued.clear()
        self._live.clear()
        self._used_bytes = self.unfinished = 0
        for entry in entries:
            if isinstance(entry.observer, Outcome):
                entry.observer.set_exception(error)
        self.changed.wake()

    def _next_fits_window(self) -> bool:
        if not self._queued or len(self._sent) >= self._max_sent:
            return False
        size = self._queued[0].publication.frame_bytes
        return not self._sent or self._sent_bytes + size <= self._max_sent_bytes

    def _refuse_if_against_terms(self, entry: _Entry) -> bool:
        # Decided at sending, because the terms can change with each connection.
        try:
            self.check_terms(entry.publication)
        except InvalidRequestError as error:
            self._finish(entry, error.with_traceback(None))
            return True
        return False

    def _refuse_if_expired(self, entry: _Entry, now: float) -> bool:
        """Otherwise shortens its expiry to what is left."""
        publication = entry.publication
        if publication.expires_at is None:
            return False
        is_awaited = publication.publish_id == self._deferred_id != 0
        if now >= publication.expires_at and not is_awaited:
            self._finish(entry, PsspError(
                "expired", f"a message for {publication.topic} expired before it could be sent"))
            return True
        left = math.ceil(publication.expires_at - now)
        publication.expiry_seconds = max(1, min(left, publication.expiry_seconds))
        return False

    def _finish(self, entry: _Entry, outcome: Receipt | PsspError) -> None:
        if not isinstance(entry.observer, Outcome):
            entry.observer(outcome)
        else:
            self._used_bytes -= entry.publication.frame_bytes + BOOKKEEPING_BYTES
            self.unfinished -= 1
            if isinstance(outcome, Receipt):
                entry.observer.set_result(outcome)
            elif outcome.code == "expired":  # A call's command, whose caller has had its timeout.
                entry.observer.set_exception(outcome)
            else:
                self.refused.add(entry.observer)
                entry.observer.refuse(outcome)
        self.changed.wake()
