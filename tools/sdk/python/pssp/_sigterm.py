"""Turns SIGTERM into a drain, in programs that have no handler of their own."""

import functools
import signal
import threading

from ._inbox import Inbox
from ._state import ClientState

_watched: dict[Inbox, ClientState] = {}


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
