"""A child process inherits a client's memory but not its threads, so there the client must refuse."""

import os
import threading

from .errors import ClosedError

_forks = 0  # How many lie between the first process and this one.


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


class ProcessLock:
    """A reentrant lock that raises in a child, where a thread that no longer exists may hold it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._forks = _forks

    @property
    def is_inherited(self) -> bool:
        return self._forks != _forks

    def __enter__(self) -> None:
        if self._forks != _forks:
            raise ClosedError(
                "closed", "this client belongs to the process before the fork; make a new one")
        self._lock.acquire()

    def __exit__(self, *_exception: object) -> None:
        self._lock.release()
