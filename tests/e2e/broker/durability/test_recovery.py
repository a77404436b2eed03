"""Backups that fail or are cut short, and what a restore keeps."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest

from support import Feed, payloads, run, wait_until
from support.disks import SmallDisk

CHUNK = bytes(256 * 1024)


def with_backups(make_broker, **options):
    broker = make_broker(start=False, **options)
    (broker.folder / "backups").mkdir()
    broker.settings["storage"]["backup_directory"] = "backups"
    return broker


def outcome_of_backup(broker, **members):
    management = broker.manage()
    management.call("startBackup", **members)

    def ended():
        status = management.call("backupStatus")
        return status["state"] != "running" and status

    return wait_until(ended, "the backup")


def back_up(broker, **members):
    status = outcome_of_backup(broker, **members)
    assert status["state"] == "done", status
    return Path(status["file"])


def remove_database(broker):
    for file in broker.database.parent.glob(broker.database.name + "*"):
        file.unlink()


def overwrite_database(broker):
    broker.database.write_bytes(b"garbage" * 1000)


@contextlib.contextmanager
def small_disk(broker, size_bytes):
    try:
        disk = SmallDisk(broker, size_bytes)
    except PermissionError as error:
        pytest.skip(f"cannot mount a tmpfs in a private namespace: {error}")
    with contextlib.closing(disk):
        broker.settings["storage"]["backup_directory"] = "disk"
        yield disk


@pytest.fixture
def feed(make_broker):
    return Feed(with_backups(make_broker).start())


def test_a_backup_is_private_audited_and_never_overwritten(feed):
    management = feed.broker.manage()
    assert management.call("backupStatus")["state"] == "idle"
    file = back_up(feed.broker, name="nightly.db")
    assert file.stat().st_mode & 0o777 == 0o600
    run("pssp-broker", "verify", "--file", file)
    with contextlib.closing(sqlite3.connect(file)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    assert os.listdir(file.parent) == ["nightly.db"]
    for name in ("nightly.db", "nightly.db-wal", "", "x" * 101):
        management.expect_refused("invalid_request", "startBackup", name=name)
    trail = management.items("listAudit")
    audited = [(entry["target"], entry["outcome"]) for entry in trail if entry["action"] == "startBackup"]
    assert audited[-2:] == [("nightly.db", "invalid_request"), ("nightly.db", "ok")]


def test_a_backup_has_the_acknowledgements_that_came_just_before(feed):
    group = feed.group()
    member = group.join()
    for round_number in range(3):
        feed.publish("done")
        member.consume(1)
        feed.wait_for_cursor(backlog=0)
        file = back_up(feed.broker, name=f"{round_number}.db")
    feed.broker.stop()
    feed.broker.offline("restore", "--from", file)
    feed.broker.start()
    feed.publish("new")
    assert payloads(group.join().take(1)) == ["new"]


def test_a_missing_folder_fails_the_backup_alone(feed):
    folder = feed.broker.folder / "backups"
    folder.rmdir()
    status = outcome_of_backup(feed.broker)
    assert status["state"] == "failed" and "No such file or directory" in status["error"]
    assert feed.publish("still serving") == [1]
    folder.mkdir()
    back_up(feed.broker)


def test_a_full_backup_disk_fails_the_backup_alone_and_is_left_empty(make_broker):
    broker = make_broker(setup=False)
    database = broker.settings["storage"]["sqlite_path"]
    with small_disk(broker, 2 << 20):
        broker.settings["storage"]["sqlite_path"] = database
        feed = Feed(broker.setup().start())
        feed.publish(*[CHUNK] * 16)
        status = outcome_of_backup(broker)
        assert status["state"] == "failed" and "its disk is full" in status["error"]
        assert 0 < status["pagesDone"] < status["pagesTotal"]
        assert os.listdir(f"/proc/{broker.pid}/root{broker.folder}/disk") == []
        assert feed.publish("still serving") == [17]


def test_a_backup_does_not_fill_the_disk_of_the_database(make_broker):
    broker = make_broker(setup=False)
    with small_disk(broker, 64 << 20):
        feed = Feed(broker.setup().start())
        feed.publish(*[CHUNK] * 100)
        status = outcome_of_backup(broker)
        assert (status["state"], status["pagesDone"]) == ("failed", 0) and "would fill" in status["error"]
        assert feed.publish("still serving") == [101]


@pytest.mark.threads
def test_a_stop_during_a_backup_leaves_all_of_it_or_nothing(feed):
    feed.publish(*[CHUNK] * 160)
    file = Path(feed.broker.call("startBackup")["file"])
    feed.broker.stop()
    assert os.listdir(file.parent) in ([], [file.name])
    if file.exists():
        run("pssp-broker", "verify", "--file", file)
    feed.broker.offline("verify")


def test_restore_keeps_the_database_and_its_wal_and_can_go_back(feed):
    file = back_up(feed.broker)
    content = file.read_bytes()
    feed.publish("only in the WAL")
    assert "in use" in feed.broker.offline("restore", "--from", file, status=1).stderr
    feed.broker.kill()
    feed.broker.offline("restore", "--from", file)
    assert file.read_bytes() == content
    assert feed.broker.database.stat().st_mode & 0o777 == 0o600
    assert "0 messages" in feed.broker.offline("verify").stdout
    newest = json.loads(feed.broker.offline("audit", "--json").stdout)[-1]
    assert (newest["action"], newest["target"]) == ("restore", str(file))

    (kept,) = feed.broker.database.parent.glob("*.before-restore-*[0-9]")
    feed.broker.offline("restore", "--from", kept)
    feed.broker.start()
    assert payloads(feed.watch(start="earliest").take(1)) == ["only in the WAL"]


def test_no_sequence_returns_even_when_the_database_is_gone_or_garbage(feed):
    file, sequences = back_up(feed.broker), feed.publish("first")
    for destroy in (remove_database, overwrite_database, remove_database):
        feed.broker.stop()
        destroy(feed.broker)
        feed.broker.offline("restore", "--from", file)
        feed.broker.start()
        sequences += feed.publish("one", "two")
    assert sequences == sorted(set(sequences)) and sequences[-1] < 2**53


def test_a_log_with_a_leap_in_it_is_sound_and_goes_through_retention(make_broker):
    feed = Feed(with_backups(make_broker, retention={"max_bytes": 16 << 20}).start())
    group = feed.group()
    feed.publish(*[CHUNK] * 10)
    file = back_up(feed.broker)
    feed.broker.stop()
    feed.broker.offline("restore", "--from", file)
    feed.broker.start()
    feed.publish(*[CHUNK] * 10)
    run("pssp-broker", "verify", "--file", back_up(feed.broker))
    last = feed.publish(*[CHUNK] * 70)[-1]
    run("pssp-broker", "verify", "--file", back_up(feed.broker))

    member = group.join()
    lost = member.next_gap().messages
    assert lost > 20 and member.consume(90 - lost)[-1].sequence == last
