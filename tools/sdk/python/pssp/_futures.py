"""Futures that pass results from the network thread to any other. The client state's lock guards all."""

from concurrent.futures import Future
from typing import Any


def promise() -> Future[Any]:
    """A future that cannot be cancelled: giving up on a result does not undo the work."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class Waiters:
    """Those who wait for some state to change, and then look at it again."""

    def __init__(self) -> None:
        self._futures: list[Future[None]] = []

    def add(self) -> Future[None]:
        self._futures = [future for future in self._futures if not future.cancelled()]
        self._futures.append(Future())
        return self._futures[-1]

    def wake(self) -> None:
        futures, self._futures = self._futures, []
        for future in futures:
            if future.set_running_or_notify_cancel():
                future.set_result(None)
