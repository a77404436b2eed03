"""Databases and backups of earlier schemas are served, checked and restored by this release."""

import contextlib
import copy
import json
import shutil
import sqlite3

import pytest

from support import Feed, Principal, broadcast_grant, fixtures, run, wait_until
from support.disks import SmallDisk

MANIFEST = fixtures.manifest()
READERS = {reader["clientId"]: reader for reader in MANIFEST["readers"]}

# As that version wrote it, so it is not taken from the product.
VERSION_1 = """
PRAGMA application_id = 0x50535350;
PRAGMA user_version = 1;
CREATE TABLE principals (id INTEGER PRIMARY KEY AUTOINCREMENT, client_id TEXT NOT NULL UNIQUE,
  username TEXT NOT NULL, kind TEXT NOT NULL, password_hash TEXT NOT NULL, created_ms INTEGER NOT NULL);
CREATE TABLE filters (principal INTEGER NOT NULL REFERENCES principals ON DELETE CASCADE,
  action TEXT NOT NULL, filter TEXT NOT NULL, PRIMARY KEY (principal, action, filter)) WITHOUT ROWID;
CREATE TABLE audit (id INTEGER PRIMARY KEY AUTOINCREMENT, at_ms INTEGER NOT NULL, actor TEXT NOT NULL,
  action TEXT NOT NULL, target TEXT NOT NULL, outcome TEXT NOT NULL, detail TEXT NOT NULL);
INSERT INTO principals VALUES (1, 'recorder', 'recorder', 'device', '', 1),
  (2, 'web', 'web', 'service', '', 1);
INSERT INTO filters VALUES (1, 'subscribe', 'commands/1'), (2, 'publish', 'commands/+'),
  (2, 'subscribe', 'audio/#'), (2, 'subscribe', 'status/+');
INSERT INTO audit VALUES (1, strftime('%s') * 1000, 'old', 'provisionPrincipal', 'recorder', 'ok', '');
"""


def test_every_subscribe_filter_gains_a_broadcast_grant(make_broker):
    donor, broker = make_broker(start=False), make_broker(setup=False)
    with contextlib.closing(sqlite3.connect(donor.database)) as database:
        password_hash = database.execute("SELECT password_hash FROM principals").fetchone()
    with contextlib.closing(sqlite3.connect(broker.database)) as database, database:
        database.executescript(VERSION_1)
        database.execute("UPDATE principals SET password_hash = ?", password_hash)
    recorder, web = (Principal(name, name, donor.admin.password) for name in ("recorder", "web"))

    broker.start().connect(web).publish("commands/1", "record")
    broker.restart()
    assert broker.connect(recorder).subscribe("commands/1").next().payload == b"record"
    management = broker.manage()
    assert management.items("listAudit")[-1]["actor"] == "old"
    assert {item["clientId"]: item["deliveryGrants"] for item in management.items("listPrincipals")} == {
        "recorder": [broadcast_grant("commands/1")],
        "web": [broadcast_grant("audio/#"), broadcast_grant("status/+")],
    }
    broker.stop()
    with contextlib.closing(sqlite3.connect(broker.database)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


@pytest.fixture
def old(make_broker):
    """A broker for the files of schema 2, which has no database yet."""
    return make_broker(setup=False, **fixtures.SETTINGS)


def delivered(broker):
    return {name: fixtures.drain(broker, READERS[name]) for name in MANIFEST["delivered"]}


def delivered_without(*offsets):
    expected = copy.deepcopy(MANIFEST["delivered"])
    for owed in expected.values():
        kept = [line for line in owed["messages"] if int(line.split()[0]) not in offsets]
        if lost := len(owed["messages"]) - len(kept):
            # One GAP reports all that a cursor has lost so far, and damage decides its reason.
            owed.update(messages=kept, lost=lost + sum(owed["lost"].values()))
    return expected


def assert_delivers_all_but(broker, *offsets):
    for (name, actual), expected in zip(delivered(broker).items(), delivered_without(*offsets).values()):
        if isinstance(expected["lost"], int):
            assert "damaged" in actual["lost"], name
            actual["lost"] = sum(actual["lost"].values())
        assert actual == expected, name


def flip(path, marker):
    path.write_bytes(path.read_bytes().replace(marker, marker.upper()))


@pytest.mark.parametrize("name", ["killed.db", "backup.db", "salvaged.db"])
def test_schema_2_is_migrated_whole_and_gives_its_space_back(old, name):
    fixtures.unpack(name, old.database)
    verdict = old.offline("verify").stdout
    old.offline("principal", "list")
    assert old.offline("verify").stdout == verdict
    assert old.database.stat().st_size < 1 << 20
    assert not any(b"message 0" in (old.folder / file).read_bytes() for file in ("pssp.db", "pssp.db-wal"))
    old.start()
    # Whoever was online when those files were written is reported offline.
    changes = old.connect(Principal.from_json(READERS["watcher"])).subscribe("$presence/#").take(2)
    assert [(change.topic, json.loads(change.payload)["online"]) for change in changes] == [
        ("$presence/recorder", True),
        ("$presence/recorder", False),
    ]
    assert delivered(old) == MANIFEST["delivered"]
    old.stop()
    old.offline("verify")


def test_what_schema_2_stored_can_be_erased_with_its_carried_copies_and_dead_letters(old):
    def has_messages():
        return any(b"message 0" in file.read_bytes() for file in old.stored_files())

    fixtures.unpack("killed.db", old.database)
    management = old.start().manage()
    topics = [item["topic"] for item in management.items("listTopics")]
    assert has_messages() and any(topic.startswith("$dead/") for topic in topics)
    for topic in topics:
        if not topic.startswith("$"):
            management.call("eraseMessages", filter=topic)
    wait_until(lambda: management.call("eraseStatus")["state"] == "done", "the erasures to finish")
    old.stop()
    assert not has_messages()
    old.offline("verify")


@pytest.mark.parametrize("route", ["backup.db", "killed.db", "offline backup", "migration and backup"])
def test_schema_2_is_restored_whole(old, tmp_path, route):
    source = tmp_path / "source.db"
    if route.endswith(".db"):
        fixtures.unpack(route, source)
    else:
        fixtures.unpack("killed.db", old.database)
        if route == "migration and backup":
            old.offline("principal", "list")
        old.offline("backup", "--output", source)
        with contextlib.closing(sqlite3.connect(source)) as backup:
            (version,) = backup.execute("PRAGMA user_version").fetchone()
        assert version == (2 if route == "offline backup" else 3)
    old.offline("restore", "--from", source)
    assert delivered(old.start()) == MANIFEST["delivered"]


@pytest.mark.parametrize("is_salvaged", [False, True])
def test_damaged_rows_and_copies_of_schema_2_become_gaps(old, tmp_path, is_salvaged):
    fixtures.unpack("backup.db", old.database)
    # A message's number is its offset: the first was carried for three cursors, the second is in a segment.
    for offset in (2, 36):
        flip(old.database, f"message {offset:03}.".encode())
    findings = old.offline("verify", status=1).stdout
    assert "offset 2: the copy carried for cursor" in findings and "offset 36: the messages" in findings
    if is_salvaged:
        old.offline("salvage", "--output", tmp_path / "salvaged.db")
        old.offline("restore", "--from", tmp_path / "salvaged.db")
    assert_delivers_all_but(old.start(), 2, 36)


@pytest.mark.parametrize("place", ["header", "frame"])
def test_damage_to_the_wal_of_schema_2_is_reported(old, tmp_path, place):
    fixtures.unpack("killed.db", old.database)
    wal = old.database.with_name("pssp.db-wal")
    content = bytearray(wal.read_bytes())
    content[17 if place == "header" else content.index(b"message 059.")] ^= 1
    wal.write_bytes(content)
    assert "has a damaged frame" in old.offline("verify", status=1).stdout
    assert "run pssp-broker verify" in old.offline("serve", status=None).stderr
    assert "and any later ones" in old.offline("salvage", "--output", tmp_path / "salvaged.db").stdout
    run("pssp-broker", "verify", "--file", tmp_path / "salvaged.db")
    assert wal.read_bytes() == content


def test_an_old_backup_beside_the_folder_of_another_database_changes_neither(make_broker):
    broker = make_broker()
    Feed(broker).publish("kept")
    broker.stop()
    fixtures.unpack("backup.db", broker.database)
    files = [broker.database, *broker.folder.glob("pssp.db-log/*")]
    before = [file.read_bytes() for file in files]
    assert "holds the messages of another database" in broker.offline("serve", status=None).stderr
    assert [file.read_bytes() for file in files] == before


def test_without_room_the_migration_says_how_much_it_needs_and_changes_nothing(old, tmp_path):
    with contextlib.closing(SmallDisk(old, 64 << 20)) as disk:
        source = fixtures.unpack("backup.db", tmp_path / "backup.db")
        folder = disk.folder
        shutil.copy(source, folder / "pssp.db")
        disk.fill()
        assert "MiB free on its disk" in old.offline("serve", status=None).stderr
        assert (folder / "pssp.db").read_bytes() == source.read_bytes()
        assert not (folder / "pssp.db-log").exists()
        disk.free()
        assert delivered(old.start()) == MANIFEST["delivered"]
        old.stop()
