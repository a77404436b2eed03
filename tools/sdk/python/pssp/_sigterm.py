"""Turns SIGTERM into a drain, in programs that have no handler of their own."""

import functools
import os
import signal
import threading

from ._inbox import Inbox
from ._state import ClientState

_watched: dict[Inbox, ClientState] = {}
_fork_in_progress = threading.local()


def drain_on_sigterm(inbox: Inbox, state: ClientState) -> None:
    _watched[inbox] = state
    inbox.ended.add_done_callback(lambda _: _watched.pop(inbox))
    if (threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
    watched = _watched.copy()
    if not watched:
        signal.raise_signal(number)
    for inbox, state in watched.items():
        # This thread may have been interrupted inside the client state, so another does the work.
        state.call_soon(functools.partial(inbox.stop, drain=True))


def _before_fork() -> None:
    # A SIGTERM that reached the child before it had dropped our handler would be lost.
    _fork_in_progress.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork_in_progress.mask)


def _after_fork_in_child() -> None:
    """The child has none of our subscriptions, and its parent may rely on SIGTERM to end it."""
    _watched.clear()
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork,
                        after_in_child=_after_fork_in_child)
