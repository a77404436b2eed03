"""Files that an earlier release wrote, and what it delivered from them (tests/fixtures/schema-2)."""

import json
import tarfile
import zlib
from contextlib import closing
from pathlib import Path


from .broker import Broker, Principal
from .client import Subscription
from .programs import CHECKOUT
from .waiting import wait_until
from .wire import Gap, Json, Message

FOLDER = CHECKOUT / "tests/fixtures/schema-2"
FOREVER_SECONDS = 50 * 365 * 24 * 3600

# The tables of a broker that serves those files. Nothing in them grows too old, whenever the tests run.
SETTINGS: Json = {
    "retention": {"max_age_seconds": FOREVER_SECONDS, "unused_cursor_seconds": FOREVER_SECONDS},
    "presence": {"kinds": ["device"]},
    "groups": [{"name": "ordered", "dispatch": "by_topic"}, {"name": "one-try", "max_attempts": 1}],
}


def unpack(name: str, path: Path) -> Path:
    """Writes the file of this name to `path`, and its WAL beside it if it has one."""
    with tarfile.open(FOLDER / "files.tar.xz") as archive:
        for member in archive:
            if member.name in (name, name + "-wal") and (content := archive.extractfile(member)):
                path.with_name(path.name + member.name.removeprefix(name)).write_bytes(content.read())
    return path


def manifest() -> Json:
    loaded: Json = json.loads((FOLDER / "manifest.json").read_text())
    return loaded


def drain(broker: Broker, reader: Json) -> Json:
    """Acknowledges all that a cursor is owed, and describes it."""
    client = broker.connect(Principal.from_json(reader))
    subscription = client.subscribe(reader["filter"], workerID="w")
    lost: dict[str, int] = {}
    messages: list[tuple[int, str]] = []
    while True:
        client.fence()
        if not subscription.events:
            wait_until_settled_or_sent(broker, reader, subscription)
        if not subscription.events:
            return {"lost": lost, "messages": [line for _, line in sorted(messages)]}
        while subscription.events:
            event = subscription.next_event()
            if isinstance(event, Gap):
                lost[event.reason] = lost.get(event.reason, 0) + event.messages
                continue
            assert isinstance(event, Message), event
            headers = zlib.crc32(repr(sorted(event.headers.items())).encode())
            line = (
                f"{event.offset} {event.topic} sequence={event.sequence} stored={event.stored_microseconds} "
                f"attempt={event.attempt} headers={headers:08x} payload={zlib.crc32(event.payload):08x}"
            )
            messages.append((event.offset, line))
            subscription.ack(event)


def wait_until_settled_or_sent(broker: Broker, reader: Json, subscription: Subscription) -> None:
    """A fence does not wait for messages that are still being read from the disk."""

    def is_so() -> bool:
        subscription.client.fence()
        with closing(broker.manage()) as management:
            cursors = management.items("listCursors")
        (cursor,) = [cursor for cursor in cursors if cursor["filter"] == reader["filter"]]
        return bool(subscription.events) or cursor["backlog"] == 0

    wait_until(is_so, f"the messages on {reader['filter']}")
