"""Futures that pass results from the network thread to any other. The client state's lock guards all."""

import logging
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")
_log = logging.getLogger("pssp")


def promise() -> Future[Any]:
    """A future that cannot be cancelled: giving up on a result does not undo the work."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


class Outcome(Future[_T]):
    """A publish's promise. An error that nobody asks it for is logged, as asyncio's futures do."""

    def __init__(self) -> None:
        super().__init__()
        self._uncollected: BaseException | None = None
        self.set_running_or_notify_cancel()

    def refuse(self, error: BaseException) -> None:
        """For an error that only this future reports."""
        self._uncollected = error
        self.set_exception(error)

    def result(self, timeout: float | None = None) -> _T:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._uncollected = None
        return error

    def log_if_uncollected(self) -> None:
        if self._uncollected:
            _log.error("a publish failed, and nobody asked for its outcome: %s", self._uncollected)
            self._uncollected = None

    def __del__(self) -> None:
        self.log_if_uncollected()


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
