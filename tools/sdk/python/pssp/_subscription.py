"""What the asyncio and the blocking subscription share."""

from concurrent.futures import Future
from contextlib import suppress

from ._inbox import EndMarker, Inbox
from ._state import ClientState
from .errors import ClosedError
from .message import Gap, Message


class SubscriptionBase:
    def __init__(self, inbox: Inbox, state: ClientState) -> None:
        self._state = state
        self._inbox = inbox

    @property
    def filter(self) -> str:
        return self._inbox.options.filter

    @property
    def group(self) -> str | None:
        """The share group that the broker put it in; None for a broadcast subscription."""
        return self._inbox.suback.get("shareGroup")

    @property
    def resumed(self) -> bool:
        """Whether its cursor existed before."""
        return bool(self._inbox.suback.get("resumed"))

    def _poll(self) -> Message | Future[None] | None:
        options = self._inbox.options
        while isinstance(item := self._inbox.poll(), (Gap, EndMarker)):
            if isinstance(item, Gap):
                options.on_gap(item)
            elif item is EndMarker.UNTIL:
                self._inbox.stop(drain=True)
            elif options.on_retained_end:
                options.on_retained_end()
        return item


class LoopMessage:
    """The message that the body of a `for` loop is working on.

    An iterator cannot tell `break` from an exception: either way it is just dropped. So only a
    loop that comes back for more acknowledges, and one that is dropped refuses.
    """

    def __init__(self) -> None:
        self.message: Message | None = None

    def complete(self) -> None:
        if self.message:
            self.message.ack()
            self.message = None

    def __del__(self) -> None:
        if self.message:
            with suppress(ClosedError):  # In a child of a fork, the message is the parent's.
                self.message.nack()
