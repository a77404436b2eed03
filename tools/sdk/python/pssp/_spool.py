"""The spool's file: a SQLite database in the format of docs/spool.md, which the C++ client shares."""

import os
import sqlite3
import uuid
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from .errors import SpoolError

MESSAGE_OVERHEAD_BYTES = 64  # Counted for each message, so that empty ones fill the spool too.

# The bits of a row's `flags`.
HAS_HEADERS, RETAIN = 1, 2

_VERSION = 1
# An older client would misread RETAIN, so a spool takes this format with its first retained message.
_VERSION_WITH_FLAGS = 2
_SCHEMA = f"""
CREATE TABLE progress(producer_id TEXT NOT NULL, last_id INTEGER NOT NULL,
                      sent_through INTEGER NOT NULL);
CREATE TABLE messages(id INTEGER PRIMARY KEY, spooled_unix_ms INTEGER NOT NULL,
                      expiry_seconds INTEGER NOT NULL, has_headers INTEGER NOT NULL,
                      content BLOB NOT NULL);
PRAGMA user_version = {_VERSION};
"""


class Progress(NamedTuple):
    producer_id: str
    last_id: int
    sent_through: int  # No higher ID has been given to the broker.
    settled_through: int = 0  # The messages up to here are deleted.


class Row(NamedTuple):
    publish_id: int
    spooled_unix_ms: int
    expiry_seconds: int
    flags: int
    content: bytes

    @property
    def counted_bytes(self) -> int:
        return len(self.content) + MESSAGE_OVERHEAD_BYTES


def spool_failure(directory: Path, cause: Exception) -> SpoolError:
    if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
        return SpoolError("spool_in_use", f"another client is using the spool in {directory}")
    return SpoolError("spool_failed", f"cannot use the spool in {directory}: {cause}")


def _make_directory(directory: Path) -> None:
    """Syncs the name of each new folder, or a power cut could take the whole spool."""
    if directory.is_dir():
        return
    _make_directory(directory.parent)
    directory.mkdir(0o700, exist_ok=True)
    parent = os.open(directory.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


class Spool:
    """For one thread at a time. Once it is open, it raises sqlite3.Error."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            _make_directory(directory)
            if any(directory.glob("*.spool")):
                raise ValueError("it was written by the Node client, which has another format")
            with ExitStack() as on_failure:
                self._database = on_failure.enter_context(closing(sqlite3.connect(
                    directory / "spool.db", timeout=0, isolation_level=None,
                    check_same_thread=False)))
                self._version = self._lock_and_create()
                self.progress = Progress(*self._one_row("SELECT * FROM progress"))
                self.messages_at_start, self.bytes_at_start = self._one_row(
                    f"SELECT count(*), coalesce(sum(length(content) + {MESSAGE_OVERHEAD_BYTES}), 0)"
                    " FROM messages")
                on_failure.pop_all()
        except (OSError, ValueError, sqlite3.Error) as cause:
            raise spool_failure(directory, cause) from None

    def commit(self, rows: Sequence[Row], progress: Progress) -> None:
        """Returns once all of it is on disk."""
        self._database.execute("BEGIN")
        if self._version == _VERSION and any(row.flags & RETAIN for row in rows):
            self._database.execute("ALTER TABLE messages RENAME COLUMN has_headers TO flags")
            self._database.execute(f"PRAGMA user_version = {_VERSION_WITH_FLAGS}")
            self._version = _VERSION_WITH_FLAGS
        self._database.execute("DELETE FROM messages WHERE id <= ?", (progress.settled_through,))
        self._database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", rows)
        self._database.execute(
            "UPDATE progress SET producer_id = ?, last_id = ?, sent_through = ?", progress[:3])
        self._database.execute("COMMIT")
        self.progress = progress

    def read(self, after_id: int, max_bytes: int) -> list[Row]:
        """The next messages that may be sent, up to the first that reaches `max_bytes`."""
        rows = []
        with closing(self._database.execute(
                "SELECT * FROM messages WHERE id > ? AND id <= ? ORDER BY id",
                (after_id, self.progress.sent_through))) as cursor:
            while max_bytes > 0 and (values := cursor.fetchone()):
                rows.append(Row(*values))
                max_bytes -= rows[-1].counted_bytes
        return rows

    def close(self) -> None:
        self._database.close()

    def _lock_and_create(self) -> int:
        """Returns the file's format."""
        # In exclusive mode SQLite keeps its lock until the connection or the process ends.
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8388608;")
        (version,) = self._one_row("PRAGMA user_version")
        if version == 0:
            self._database.executescript(
                f"BEGIN; {_SCHEMA} INSERT INTO progress VALUES ('{uuid.uuid4().hex}', 0, 0); COMMIT;")
        elif version not in (_VERSION, _VERSION_WITH_FLAGS):
            raise ValueError(
                f"it has format {version}, and this client knows none above {_VERSION_WITH_FLAGS}")
        return int(version or _VERSION)

    def _one_row(self, query: str) -> tuple[Any, ...]:
        (row,) = self._database.execute(query).fetchall()
        return tuple(row)
