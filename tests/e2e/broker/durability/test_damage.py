"""Damaged databases: what the broker delivers, what `verify` reports and what `salvage` keeps."""

import contextlib
import random
import sqlite3

import pytest

from support import Feed, Gap, payloads, run, wait_until

PAGE_BYTES = 4096
# With this limit the tail is sealed into a segment at 1 MiB, which the large message fills.
SMALL_SEGMENTS = {"max_bytes": 16 << 20}
LARGE = 120


@contextlib.contextmanager
def opened(path):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        yield connection


def query(path, sql, *arguments):
    with opened(path) as connection:
        return connection.execute(sql, arguments).fetchall()


def flip(path, marker):
    """Changes one bit wherever the file has these bytes."""
    content = path.read_bytes()
    assert marker in content
    path.write_bytes(content.replace(marker, marker[:-1] + bytes([marker[-1] ^ 1])))


def flip_blob(path, table, column):
    rowid, blob = query(path, f"SELECT rowid, {column} FROM {table} ORDER BY rowid")[0]
    query(path, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", blob[:-1] + bytes([blob[-1] ^ 1]), rowid)


def wipe_page(path, number):
    with open(path, "r+b") as file:
        file.seek((number - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


def page_with(path, marker):
    """The page of the log's tree that holds these bytes."""
    content = path.read_bytes()
    leaves = query(path, "SELECT pageno FROM dbstat WHERE name = 'log' AND pagetype = 'leaf'")
    (number,) = [n for (n,) in leaves if marker in content[(n - 1) * PAGE_BYTES : n * PAGE_BYTES]]
    return number


def root_page(path, table):
    return query(path, "SELECT rootpage FROM sqlite_schema WHERE name = ?", table)[0][0]


def body(number):
    return f"message {number:03}." + "x" * (1_000_000 if number == LARGE else 900)


def marker(number):
    return body(number)[:12].encode()


class Scene:
    """A stopped broker with COUNT messages, one a row, whose offsets are their numbers. Those up to LARGE
    are sealed, and the rest are the tail. Odd ones are on the topic `a`. A group has acknowledged ten."""

    COUNT = 160

    def __init__(self, broker):
        self.broker, self.path = broker, broker.database
        self.feed = Feed(broker)
        self.group = self.feed.group()
        for number in range(1, self.COUNT + 1):
            self.feed.publish(body(number), level="a" if number % 2 else "b")
        member = self.group.join(maxInflight=10)
        member.consume(10)
        self.feed.wait_for_cursor(backlog=self.COUNT - 10)
        broker.stop()
        assert query(self.path, "SELECT tail_offset FROM log_state") == [(LARGE + 1,)]

    def verify(self):
        before = self.path.read_bytes()
        result = self.broker.offline("verify", status=1)
        assert self.path.read_bytes() == before
        return result.stdout

    def salvage(self):
        """Puts the salvaged file in place, starts the broker on it, and returns what was printed."""
        before, output = self.path.read_bytes(), self.path.with_name("salvaged.db")
        printed = self.broker.offline("salvage", "--output", output).stdout
        assert self.path.read_bytes() == before
        assert output.stat().st_mode & 0o777 == 0o600
        assert "is sound" in self.broker.offline("verify", "--file", output).stdout
        # Not by `restore`, whose own leap would hide a number that salvage let be reused.
        self.path.with_name(self.path.name + "-wal").unlink(missing_ok=True)
        output.replace(self.path)
        self.broker.start()
        assert self.broker.connect(self.broker.admin).publish("elsewhere") > self.COUNT
        return printed

    def drain(self):
        """The numbers of the messages that the group is still owed, and how many it is told that it lost."""
        self.feed.publish("new")
        member, numbers, lost = self.group.join(), [], 0
        while True:
            event = member.next_event()
            if isinstance(event, Gap):
                assert event.reason == "damaged"
                lost += event.messages
            elif event.payload == b"new":
                return numbers, lost
            else:
                assert event.payload.decode() == body(event.offset)
                numbers.append(event.offset)
                member.ack(event)

    def owed_without(self, *lost, first=11):
        return [number for number in range(first, self.COUNT + 1) if number not in lost]


@pytest.fixture
def scene(make_broker):
    return Scene(make_broker(retention=SMALL_SEGMENTS))


def test_a_sound_database_passes_after_a_stop_and_after_a_crash(scene):
    assert "is sound (readable: 160 messages, 2 topics, 1 cursors)" in scene.broker.offline("verify").stdout
    scene.broker.start()
    scene.feed.publish("only in the WAL")
    assert "in use" in scene.broker.offline("verify", status=1).stderr
    assert "another program" in scene.broker.offline("verify", "--file", scene.path, status=1).stderr
    scene.broker.kill()
    files = [scene.path, scene.path.with_name(scene.path.name + "-wal")]
    before = [file.read_bytes() for file in files]
    assert "161 messages" in scene.broker.offline("verify").stdout
    assert [file.read_bytes() for file in files] == before


def test_flipped_bytes_are_reported_and_never_delivered(scene):
    flip(scene.path, marker(50))
    assert "offset 50: the messages are damaged" in scene.verify()
    scene.broker.start()
    assert scene.drain() == (scene.owed_without(50), 1)


def test_salvage_tells_of_a_lost_row_only_the_cursors_that_were_owed_it(scene):
    viewers = {level: f"{scene.feed.root}/{level}" for level in "ab"}
    scene.broker.start()
    principal = scene.broker.provision(kind="service", subscribe=list(viewers.values()))
    for topic in viewers.values():
        scene.broker.connect(principal).subscribe(topic, start="earliest")
    scene.broker.stop()
    flip(scene.path, marker(5))
    flip(scene.path, marker(51))

    printed = scene.salvage()
    assert "lost: offset 5\n" in printed and "lost: offset 51\n" in printed
    assert scene.drain() == (scene.owed_without(51), 1)
    gap = scene.broker.connect(principal).subscribe(viewers["a"]).next_gap()
    assert (gap.reason, gap.messages, gap.through_offset) == ("damaged", 2, 51)
    assert scene.broker.connect(principal).subscribe(viewers["b"]).next().offset == 2


@pytest.mark.parametrize("number", [LARGE, 140, Scene.COUNT])
def test_salvage_of_the_tail_and_its_edges(scene, number):
    flip(scene.path, marker(number))
    assert f"offset {number}" in scene.verify()
    if number > LARGE:
        assert "run pssp-broker verify" in scene.broker.offline("serve", status=None).stderr
    scene.salvage()
    assert scene.drain() == (scene.owed_without(number), 1)


@pytest.mark.parametrize(
    "table, column, finding",
    [
        ("postings", "data", "the index of offsets 1 to 120 is damaged"),
        ("topic_counters", "data", "page 0 fails its checksum"),
    ],
)
def test_salvage_rebuilds_what_the_rows_can_tell(scene, table, column, finding):
    flip_blob(scene.path, table, column)
    assert finding in scene.verify()
    assert "no loss was found" in scene.salvage()
    assert scene.broker.call("trace", topic=scene.feed.topic, sequence=30)["offset"] == 59
    assert scene.drain() == (scene.owed_without(), 0)


@pytest.mark.parametrize(
    "change, finding, lost",
    [
        ("DELETE FROM log WHERE first_offset IN (30, 31)", "offsets 30 to 31: the messages", (30, 31)),
        ("DELETE FROM log WHERE first_offset = 130", "offset 130: the messages", (130,)),
        ("UPDATE topics SET name = 'other' WHERE id = 1", "topic 1: its name fails its checksum", ()),
        ("UPDATE segments SET end_offset = 100", "the index disagrees", ()),
        ("DELETE FROM topic_counters", "disagrees with segment 1", ()),
        ("DELETE FROM log_state", "the log's state is missing", ()),
    ],
)
def test_tables_that_disagree(scene, change, finding, lost):
    query(scene.path, change)
    assert finding in scene.verify()
    scene.salvage()
    assert scene.drain() == (scene.owed_without(*lost), len(lost))


def test_a_cursor_beyond_the_log_reveals_a_lost_tail(scene):
    scene.broker.start()
    scene.group.join().consume(140)
    scene.feed.wait_for_cursor(backlog=10)
    scene.broker.stop()
    query(scene.path, "DELETE FROM log WHERE first_offset > 145")
    assert "beyond what can be read" in scene.verify()
    scene.salvage()
    assert scene.drain() == ([], 10)


@pytest.mark.parametrize("damage", ["progress", "page"])
def test_a_damaged_cursor_starts_again_at_the_earliest_message(scene, damage):
    if damage == "progress":
        flip_blob(scene.path, "cursors", "state")
    else:
        wipe_page(scene.path, root_page(scene.path, "cursors"))
    assert "cursor" in scene.verify()
    assert "starts again at the earliest retained message" in scene.salvage()
    assert scene.drain() == (scene.owed_without(first=1), 0)


def test_salvage_reads_around_broken_pages(scene):
    pages = [page_with(scene.path, marker(number)) for number in (30, 42, 135)]
    content = scene.path.read_bytes()
    wiped = b"".join(content[(page - 1) * PAGE_BYTES : page * PAGE_BYTES] for page in pages)
    lost = [number for number in range(1, scene.COUNT + 1) if marker(number) in wiped]
    for page in pages:
        wipe_page(scene.path, page)
    assert "SQLite: " in scene.verify()
    scene.salvage()
    assert scene.drain() == (scene.owed_without(*lost), len(lost))


def test_salvage_keeps_every_table_and_overwrites_nothing(scene):
    query(scene.path, "INSERT INTO push_subjects VALUES (1, 'a subject')")
    output = scene.path.with_name("salvaged.db")
    scene.broker.offline("salvage", "--output", output)
    for table in ("principals", "filters", "grants", "cursors", "log", "topics", "push_subjects"):
        assert query(output, f"SELECT * FROM {table}") == query(scene.path, f"SELECT * FROM {table}") != []
    *earlier, newest = query(output, "SELECT id, action FROM audit")
    assert earlier == query(scene.path, "SELECT id, action FROM audit") and newest[1] == "salvage"
    for existing in (output, scene.path):
        assert "already exists" in scene.broker.offline("salvage", "--output", existing, status=1).stderr


def test_a_damaged_carried_message_becomes_a_gap(make_broker):
    broker = make_broker(retention=SMALL_SEGMENTS)
    quiet, busy = Feed(broker), Feed(broker)
    group = quiet.group()
    quiet.publish("first", "second", "third")
    busy.publish(*[bytes(256 * 1024)] * 72)
    wait_until(lambda: not broker.call("trace", topic=quiet.topic, sequence=3)["retained"], "retention")
    broker.stop()
    broker.offline("verify")
    flip_blob(broker.database, "carried", "data")
    assert "offset 1: the copy carried for cursor" in broker.offline("verify", status=1).stdout

    output = broker.database.with_name("salvaged.db")
    broker.offline("salvage", "--output", output)
    broker.offline("restore", "--from", output)
    broker.start()
    member = group.join()
    gap = member.next_gap()
    assert (gap.reason, gap.messages) == ("damaged", 1)
    assert payloads(member.take(2)) == ["second", "third"]


def test_whatever_page_is_overwritten_salvage_gives_a_sound_file(scene, tmp_path):
    """The first pages hold the schema, without which nothing can be found."""
    content, generator = scene.path.read_bytes(), random.Random(1)
    one_of_each_kind = "SELECT min(pageno) FROM dbstat WHERE name != 'sqlite_schema' GROUP BY name, pagetype"
    pages = query(scene.path, one_of_each_kind)
    damaged, output = tmp_path / "damaged.db", tmp_path / "output.db"
    for (page,) in pages:
        start = (page - 1) * PAGE_BYTES
        damaged.write_bytes(content[:start] + generator.randbytes(PAGE_BYTES) + content[start + PAGE_BYTES :])
        assert "is damaged" in run("pssp-broker", "verify", "--file", damaged, status=1).stdout
        run("pssp-broker", "salvage", "--file", damaged, "--output", output)
        run("pssp-broker", "verify", "--file", output)
        output.unlink()
