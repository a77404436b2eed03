"""Damaged databases: what the broker delivers, what `verify` reports and what `salvage` keeps."""

import contextlib
import random
import shutil
import sqlite3

import pytest

from support import Feed, Gap, payloads, run, wait_until

PAGE_BYTES = 4096
# With this limit the tail becomes a segment at 1 MiB, which the large message fills.
SMALL_SEGMENTS = {"max_bytes": 16 << 20}
LARGE = 120


@contextlib.contextmanager
def opened(path):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        yield connection


def query(path, sql, *arguments):
    with opened(path) as connection:
        return connection.execute(sql, arguments).fetchall()


def folder_of(path):
    return path.with_name(path.name + "-log")


def contents(path):
    """Of a database, its WAL and the files in its folder."""
    files = [path, path.with_name(path.name + "-wal"), *folder_of(path).glob("*")]
    return {file: file.read_bytes() for file in files if file.exists()}


def files_with(path, marker):
    files = [file for file, content in contents(path).items() if marker in content]
    assert files
    return files


def flip(path, marker):
    """Changes one bit wherever the database or its folder has these bytes."""
    for file in files_with(path, marker):
        file.write_bytes(file.read_bytes().replace(marker, marker[:-1] + bytes([marker[-1] ^ 1])))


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
    are in a segment, and the rest are the tail. Odd ones are on the topic `a`. A group has
    acknowledged ten."""

    COUNT = 160

    def __init__(self, broker):
        self.broker, self.path = broker, broker.database
        self.feed = Feed(broker)
        self.group = self.feed.group()
        for number in range(1, self.COUNT + 1):
            self.feed.publish(body(number), level="a" if number % 2 else "b")
            if number == LARGE:
                self.feed.wait_for_cursor(backlog=LARGE)  # So the tail closes before the next message.
        member = self.group.join(maxInflight=10)
        member.consume(10)
        self.feed.wait_for_cursor(backlog=self.COUNT - 10)
        broker.call("startBackup", name="backup.db")
        wait_until(lambda: broker.call("backupStatus")["state"] == "done", "the backup")
        broker.stop()
        assert query(self.path, "SELECT tail_offset FROM log_state") == [(LARGE + 1,)]

    def turn_to_backup(self):
        """From here on its backup is examined, which has the rows in its table `log`."""
        self.path = self.path.with_name("backup.db")

    def verify(self):
        before = contents(self.path)
        result = self.broker.offline("verify", "--file", self.path, status=1)
        assert contents(self.path) == before
        return result.stdout

    def salvage(self):
        """Restores the salvaged file, starts the broker on it, and returns what salvage printed."""
        before, output = contents(self.path), self.path.with_name("salvaged.db")
        printed = self.broker.offline("salvage", "--file", self.path, "--output", output).stdout
        assert contents(self.path) == before
        assert output.stat().st_mode & 0o777 == 0o600
        assert "is sound" in self.broker.offline("verify", "--file", output).stdout
        # The leap of `restore` would hide a number that salvage let be reused.
        assert query(output, "SELECT min(tail_offset, sequence_floor) FROM log_state")[0][0] > self.COUNT
        self.broker.offline("restore", "--from", output)
        self.broker.start()
        assert self.broker.connect(self.broker.admin).publish("elsewhere") > self.COUNT
        return printed

    def refusal(self):
        """What the broker says when it does not start. It leaves the messages as they are."""
        before = {file: content for file, content in contents(self.path).items() if file.suffix == ".log"}
        result = self.broker.offline("serve", status=None)
        assert result.returncode > 0 and before.items() <= contents(self.path).items()
        return result.stderr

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
    return Scene(make_broker(retention=SMALL_SEGMENTS, storage={"backup_directory": "."}))


def test_a_sound_database_passes_after_a_stop_and_after_a_crash(scene):
    assert "is sound (readable: 160 messages, 2 topics, 1 cursors)" in scene.broker.offline("verify").stdout
    scene.broker.start()
    scene.feed.publish("only in the tail")
    assert "in use" in scene.broker.offline("verify", status=1).stderr
    assert "another program" in scene.broker.offline("verify", "--file", scene.path, status=1).stderr
    scene.broker.kill()
    before = contents(scene.path)
    assert "161 messages" in scene.broker.offline("verify").stdout
    assert contents(scene.path) == before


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
        assert "run pssp-broker verify" in scene.refusal()
    scene.salvage()
    assert scene.drain() == (scene.owed_without(number), 1)


@pytest.mark.parametrize(
    "table, column, finding",
    [
        ("postings", "data", "the index of offsets 1 to 120 is damaged"),
        ("topic_counters", "data", "page 0 fails its checksum"),
        ("layouts", "data", "the layout of its file is damaged"),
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
        ("DELETE FROM segments", "segment 1 is missing", ()),
        ("UPDATE segments SET file = 999", "0000000999.log is missing", ()),
        ("UPDATE segments SET file_bytes = 5000", "the layout of its file is damaged", ()),
        ("UPDATE log_state SET log_key = 1", "key or its copy is damaged", ()),
        ("UPDATE log_key_copy SET log_key = 1", "key or its copy is damaged", ()),
        ("DELETE FROM tails", "cannot be replayed from offset 121", ()),
    ],
)
def test_tables_that_disagree(scene, change, finding, lost):
    if "FROM log " in change:
        scene.turn_to_backup()
    query(scene.path, change)
    assert finding in scene.verify()
    scene.salvage()
    assert scene.drain() == (scene.owed_without(*lost), len(lost))


def test_a_cursor_beyond_the_log_reveals_a_lost_tail(scene):
    scene.broker.start()
    scene.group.join().consume(140)
    scene.feed.wait_for_cursor(backlog=10)
    scene.broker.stop()
    (state,) = query(scene.path, "SELECT state FROM cursors")
    scene.turn_to_backup()
    query(scene.path, "UPDATE cursors SET state = ?", *state)
    query(scene.path, "DELETE FROM log WHERE first_offset > 145")
    query(scene.path, "UPDATE log_state SET durable_end = 0")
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
    scene.turn_to_backup()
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
    for table in ("principals", "filters", "grants", "cursors", "topics", "push_subjects"):
        assert query(output, f"SELECT * FROM {table}") == query(scene.path, f"SELECT * FROM {table}") != []
    assert query(output, "SELECT count(*) FROM log") == [(scene.COUNT,)]
    *earlier, newest = query(output, "SELECT id, action FROM audit")
    assert earlier == query(scene.path, "SELECT id, action FROM audit") and newest[1] == "salvage"
    for existing in (output, scene.path):
        assert "already exists" in scene.broker.offline("salvage", "--output", existing, status=1).stderr


def test_a_damaged_carried_message_becomes_a_gap(make_broker):
    broker = make_broker(retention=SMALL_SEGMENTS)
    quiet, busy = Feed(broker), Feed(broker)
    group = quiet.group()
    for payload in ("the first one", "second", "third"):
        quiet.publish(payload)
    busy.publish(*[bytes(256 * 1024)] * 72)
    wait_until(lambda: not broker.call("trace", topic=busy.topic, sequence=1)["retained"], "retention")
    broker.stop()
    broker.offline("verify")
    flip(broker.database, b"the first one")
    assert "offset 1: the messages are damaged" in broker.offline("verify", status=1).stdout

    output = broker.database.with_name("salvaged.db")
    broker.offline("salvage", "--output", output)
    broker.offline("restore", "--from", output)
    broker.start()
    member = group.join()
    gap = member.next_gap()
    assert (gap.reason, gap.messages) == ("damaged", 1)
    assert payloads(member.take(2)) == ["second", "third"]


def test_a_missing_file_costs_its_own_messages(scene):
    for file in files_with(scene.path, marker(LARGE)):
        file.unlink()
    assert ".log is missing" in scene.verify() and ".log is missing" in scene.refusal()
    scene.salvage()
    numbers, lost = scene.drain()
    # The file that the segment was packed from may have become a spare tail, whose loss counts as one more.
    assert numbers == scene.owed_without(first=LARGE + 1) and lost - (LARGE - 10) in (0, 1)


def test_a_damaged_stamp_costs_nothing(scene):
    (folder_of(scene.path) / "stamp").write_bytes(b"garbage")
    assert "its stamp is damaged" in scene.verify() and "its stamp is damaged" in scene.refusal()
    assert "no loss was found" in scene.salvage()
    assert scene.drain() == (scene.owed_without(), 0)


@pytest.mark.parametrize("finding", ["is missing", "another database"])
def test_without_its_own_folder_salvage_keeps_the_principals(scene, make_broker, finding):
    shutil.rmtree(folder_of(scene.path))
    if finding == "another database":
        other = make_broker()
        Feed(other).publish(*map(body, range(1, 20)))
        other.stop()
        folder_of(other.database).rename(folder_of(scene.path))
    assert finding in scene.verify() and str(folder_of(scene.path)) in scene.refusal()
    scene.salvage()
    assert scene.drain() == ([], scene.COUNT - 10 + 1)


@pytest.mark.parametrize("damage", ["a frame", "an older file"])
def test_lost_commits_are_reported_and_their_messages_found_in_the_folder(scene, damage):
    wal, older = scene.path.with_name(scene.path.name + "-wal"), scene.path.read_bytes()
    scene.broker.start()
    more = range(scene.COUNT + 1, scene.COUNT + 1301)  # They fill one more segment.
    for first in more[::100]:
        scene.feed.publish(*map(body, range(first, first + 100)), level="new")
    scene.broker.provision()
    scene.broker.kill()
    if damage == "a frame":
        with wal.open("r+b") as file:
            file.seek(100)
            file.write(b"garbage")
    else:
        wal.unlink()
        scene.path.write_bytes(older)
    assert "commits that its folder has seen" in scene.verify() and "has lost" in scene.refusal()
    assert "lost: the last changes to principals" in scene.salvage()
    assert scene.drain() == (scene.owed_without() + list(more), 0)


@pytest.mark.parametrize("is_backup", [False, True])
def test_whatever_page_is_overwritten_salvage_gives_a_sound_file(scene, tmp_path, is_backup):
    """The first pages hold the schema, without which nothing can be found."""
    if is_backup:
        scene.turn_to_backup()
    else:
        folder_of(scene.path).rename(folder_of(tmp_path / "damaged.db"))
    content, generator = scene.path.read_bytes(), random.Random(1)
    tables = "name = 'log'" if is_backup else "name != 'sqlite_schema'"
    pages = query(scene.path, f"SELECT min(pageno) FROM dbstat WHERE {tables} GROUP BY name, pagetype")
    damaged, output = tmp_path / "damaged.db", tmp_path / "output.db"
    for (page,) in pages:
        start = (page - 1) * PAGE_BYTES
        damaged.write_bytes(content[:start] + generator.randbytes(PAGE_BYTES) + content[start + PAGE_BYTES :])
        assert "is damaged" in run("pssp-broker", "verify", "--file", damaged, status=1).stdout
        run("pssp-broker", "salvage", "--file", damaged, "--output", output)
        verdict = run("pssp-broker", "verify", "--file", output).stdout
        assert is_backup or f"{scene.COUNT} messages" in verdict
        output.unlink()
