"""The spool thread: writes publishes to the device's disk, and feeds them from there to the queue.

All that arrives during one sync shares the next.
"""

import functools
import sqlite3
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass
from typing import Callable

from ._fork import ProcessLock
from ._frames import Publication
from ._futures import Outcome
from ._publish_queue import BOOKKEEPING_BYTES, PublishQueue
from ._spool import HAS_HEADERS, RETAIN, Progress, Row, Spool, spool_failure
from .errors import NetworkError, PsspError, SpoolError
from .message import Receipt

_FEED_BYTES = 1 << 20  # More is read from the disk while less than this awaits the broker's answer.
# Deletions ride with the next publish, and get a sync of their own only after this long.
_DELETE_AFTER_SECONDS = 1.0


@dataclass(slots=True)
class _Fed:
    publish_id: int
    counted_bytes: int
    is_settled: bool = False


@dataclass(frozen=True)
class SpoolerOwner:
    lock: ProcessLock
    queue: PublishQueue
    on_fed: Callable[[], None]
    report: Callable[[PsspError], None]
    fail: Callable[[PsspError], None]


class Spooler:
    """The owner's lock guards it, except for `join`."""

    def __init__(self, spool: Spool, max_bytes: int, owner: SpoolerOwner) -> None:
        self.producer_id, self.last_id, self._sent_through, _ = spool.progress
        self.unsettled: int = spool.messages_at_start  # Those that are still being written count.
        self.unwritten_bytes = 0
        self._spool = spool
        self._max_bytes = max_bytes
        self._owner = owner
        self._used_bytes: int = spool.bytes_at_start
        self._last_accepted_id = self.last_id
        self._unwritten: list[tuple[Row, Outcome[Receipt]]] = []
        self._fed: deque[_Fed] = deque()
        self._fed_bytes = 0
        self._fed_through = self._settled_through = 0
        self._delete_at: float | None = None
        self._last_was_expired = False
        self._online = self._stopping = False
        self._work = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pssp-spool", daemon=True)
        self._thread.start()

    def add(self, publication: Publication) -> Outcome[Receipt]:
        receipt: Outcome[Receipt] = Outcome()
        flags = (HAS_HEADERS if publication.has_headers else 0) | (RETAIN if publication.retain else 0)
        row = Row(publication.publish_id or self._last_accepted_id + 1, int(time.time() * 1000),
                  publication.expiry_seconds, flags, publication.content)
        if row.publish_id <= self._last_accepted_id:
            receipt.set_result(Receipt(sequence=0, duplicate=True))
            return receipt
        if self._used_bytes + row.counted_bytes > self._max_bytes:
            raise SpoolError("spool_full", f"the spool in {self._spool.directory} has no room "
                             f"for this message within its {self._max_bytes} bytes")
        self._last_accepted_id = row.publish_id
        self._used_bytes += row.counted_bytes
        self.unwritten_bytes += len(row.content) + BOOKKEEPING_BYTES
        self.unsettled += 1
        self._unwritten.append((row, receipt))
        if len(self._unwritten) == 1:
            self._work.set()
        return receipt

    def on_connected(self, mark: int) -> None:
        if mark > self._sent_through:
            # The broker would take new messages for ones that it has, and drop them.
            self.producer_id = uuid.uuid4().hex
            raise NetworkError("connection_failed", f"the spool in {self._spool.directory} is a copy "
                               "of one that went on without it, so it takes a new producer ID")
        self._online = True
        self._work.set()

    def on_disconnected(self) -> None:
        self._online = False

    def stop(self) -> None:
        """The thread writes what it has accepted, and closes the file."""
        self._stopping = True
        self._work.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            while self._step():
                pass
        except sqlite3.Error as cause:
            # After a failed write or sync the file's state is unknown, so nothing more is promised.
            error = spool_failure(self._spool.directory, cause)
            with self._owner.lock:
                self._owner.fail(error)
                for _, receipt in self._unwritten:
                    receipt.set_exception(error)
        finally:
            self._spool.close()

    def _step(self) -> bool:
        """Commits and feeds if there is cause, and otherwise sleeps. False at the end."""
        with self._owner.lock:
            self._work.clear()
            stopping = self._stopping
            rows = [row for row, _ in self._unwritten]
            sent_through = self._last_accepted_id if self._online else self._sent_through
            progress = Progress(self.producer_id, self._last_accepted_id, sent_through,
                                self._settled_through)
            wait = None if self._delete_at is None else self._delete_at - time.monotonic()
            deletion_is_due = wait is not None and (wait <= 0 or stopping)
            must_commit = deletion_is_due or progress[:3] != self._spool.progress[:3]
            must_feed = (self._online and self._fed_bytes < _FEED_BYTES
                         and self._fed_through < sent_through)
            if must_commit:
                self._delete_at = None
        if must_commit:
            self._spool.commit(rows, progress)
            self._on_committed(progress, len(rows))
        if stopping:
            return False
        if must_feed:
            self._feed(self._spool.read(self._fed_through, _FEED_BYTES), sent_through)
        elif not must_commit:
            self._work.wait(wait)
        return True

    def _on_committed(self, progress: Progress, count: int) -> None:
        with self._owner.lock:
            self.last_id, self._sent_through = progress.last_id, progress.sent_through
            written, self._unwritten = self._unwritten[:count], self._unwritten[count:]
            for row, receipt in written:
                self.unwritten_bytes -= len(row.content) + BOOKKEEPING_BYTES
                receipt.set_result(Receipt(sequence=0, duplicate=False))
            self._owner.queue.changed.wake()

    def _feed(self, rows: list[Row], sent_through: int) -> None:
        now_unix_ms, now = time.time() * 1000, time.monotonic()
        with self._owner.lock:
            self._fed_through = rows[-1].publish_id if rows else sent_through
            for row in rows:
                publication = Publication(row.content, bool(row.flags & HAS_HEADERS), 1,
                                          row.expiry_seconds, row.publish_id, bool(row.flags & RETAIN))
                if row.expiry_seconds:
                    age = max(now_unix_ms - row.spooled_unix_ms, 0) / 1000
                    publication.expires_at = now + row.expiry_seconds - age
                fed = _Fed(row.publish_id, row.counted_bytes)
                self._fed.append(fed)
                self._fed_bytes += fed.counted_bytes
                self._owner.queue.add_spooled(publication, functools.partial(self._settle, fed))
            self._owner.on_fed()

    def _settle(self, fed: _Fed, outcome: Receipt | PsspError) -> None:
        is_expired = isinstance(outcome, PsspError) and outcome.code == "expired"
        # A long outage can expire very many, so a run of them is reported once.
        if isinstance(outcome, PsspError) and not (is_expired and self._last_was_expired):
            self._owner.report(outcome)
        self._last_was_expired = is_expired
        fed.is_settled = True
        while self._fed and self._fed[0].is_settled:
            oldest = self._fed.popleft()
            self._settled_through = oldest.publish_id
            self._fed_bytes -= oldest.counted_bytes
            self._used_bytes -= oldest.counted_bytes
            self.unsettled -= 1
        if self._delete_at is None:
            self._delete_at = time.monotonic() + _DELETE_AFTER_SECONDS
        if not self._work.is_set():
            self._work.set()
