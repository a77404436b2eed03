"""What comes back from the broker: messages, receipts and gaps."""

import asyncio
import logging
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Iterator, Protocol

from ._frames import Delivery
from .errors import ClosedError

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_log = logging.getLogger("pssp")


@dataclass(frozen=True, slots=True)
class Receipt:
    """The outcome of a publish. `sequence` is 0 at QoS 0, for a duplicate and with a spool."""

    sequence: int
    duplicate: bool


@dataclass(frozen=True, slots=True)
class Gap:
    """Messages that a subscription will never get. `messages` is None when nobody can count."""

    filter: str
    reason: str
    messages: int | None = None
    through_offset: int | None = None


def is_handler_failure(exception: BaseException) -> bool:
    """False for what comes from outside a handler, and so is not the fault of its message."""
    if isinstance(exception, asyncio.CancelledError):
        # Awaiting some other task that was cancelled raises this too.
        with suppress(RuntimeError):  # This thread has no event loop.
            task = asyncio.current_task()
            return task is None or not task.cancelling()
    return not isinstance(exception, (KeyboardInterrupt, GeneratorExit))


class _Origin(Protocol):
    def ack(self, message: "Message") -> bool: ...

    def nack(self, message: "Message", delay: float | None, attempted: bool, reason: str) -> bool: ...


class Message:
    """One delivery. Its methods never block, and any thread may call them."""

    __slots__ = ("topic", "payload", "headers", "qos", "offset", "sequence", "attempt",
                 "redelivered", "retained", "_stored_unix_microseconds", "_origin")

    def __init__(self, delivery: Delivery, origin: _Origin) -> None:
        self.topic = delivery.topic
        self.payload = delivery.payload
        self.headers = delivery.headers
        self.qos = 1 if delivery.delivery_id else 0
        self.offset = delivery.offset
        self.sequence = delivery.sequence
        self.attempt = delivery.attempt
        self.redelivered = delivery.redelivered
        self.retained = delivery.retained  # One of the values with which the subscription began.
        self._stored_unix_microseconds = delivery.stored_unix_microseconds
        self._origin = origin

    def __repr__(self) -> str:
        return f"<Message {self.topic!r} sequence={self.sequence} {len(self.payload)} bytes>"

    @property
    def stored_at(self) -> datetime | None:
        """When the broker stored it; None at QoS 0."""
        return _EPOCH + timedelta(microseconds=self._stored_unix_microseconds) if self.qos else None

    def ack(self) -> bool:
        """Acknowledges it.

        False means that nothing was sent: it is QoS 0 or already settled, or its connection or
        subscription has ended, in which case the broker delivers it again.
        """
        return self._origin.ack(self)

    def nack(self, delay: float | None = None, *, attempted: bool = True, reason: str = "") -> bool:
        """Refuses it, to come again after `delay` seconds (default: the subscription's backoff).

        A dead letter keeps the first 256 bytes of `reason`.
        """
        return self._origin.nack(self, delay, attempted, reason)

    @contextmanager
    def handling(self) -> Iterator[None]:
        """Acknowledges after the block. An exception is logged and refuses the message instead.

        `sys.exit` refuses it too. An interrupt, or cancelling the task, hands it back uncharged.
        """
        try:
            yield
        except BaseException as exception:
            failed = is_handler_failure(exception)
            reason = f"{type(exception).__name__}: {exception}" if failed else ""
            with suppress(ClosedError):  # In a child of a fork, the message is the parent's.
                self.nack(None if failed else 0, attempted=failed, reason=reason)
            if not (failed and isinstance(exception, (Exception, asyncio.CancelledError))):
                raise
            _log.exception("handling %r failed", self)
        else:
            self.ack()
