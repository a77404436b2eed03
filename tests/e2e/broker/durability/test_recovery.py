"""Backups that fail or are cut short, and what a restore keeps."""

import contextlib
import itertools
import json
import os
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from support import Feed, payloads, run, wait_until
from support.disks import FaultyDisk, SmallDisk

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
        shutil.rmtree(file) if file.is_dir() else file.unlink()


def overwrite_database(broker):
    broker.database.write_bytes(b"garbage" * 1000)


@contextlib.contextmanager
def small_disk(broker, size_bytes):
    with contextlib.closing(SmallDisk(broker, size_bytes)) as disk:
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


def test_restore_keeps_the_database_with_its_folder_and_can_go_back(feed):
    file = back_up(feed.broker)
    content = file.read_bytes()
    feed.publish("only in the tail")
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
    assert payloads(feed.watch(start="earliest").take(1)) == ["only in the tail"]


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


def test_a_backup_that_hangs_stops_neither_publishers_nor_a_stop(make_broker):
    broker = with_backups(make_broker)
    disk = FaultyDisk(broker)
    feed = Feed(broker.start())
    feed.publish(*[CHUNK] * 4)
    with disk.syncs("stall-backup"):
        broker.call("startBackup", name="hanging.db")
        disk.wait_for_stall()
        assert feed.publish(*[CHUNK] * 10)[-1] == 14
        assert broker.call("backupStatus")["state"] == "running"
        broker.stop()
    assert not (broker.folder / "backups/hanging.db").exists()


def test_a_backup_that_hangs_is_given_up_before_its_files_fill_the_disk(make_broker):
    broker = make_broker(setup=False, retention={"max_bytes": 16 << 20})
    with small_disk(broker, 160 << 20) as database_disk:
        broker.settings["storage"]["backup_directory"] = "."
        disk = FaultyDisk(broker)
        feed = Feed(broker.setup().start())
        feed.publish(*[CHUNK] * 64)
        management = broker.manage()
        with disk.syncs("stall-backup"):
            management.call("startBackup", name="hanging.db")
            disk.wait_for_stall()
            feed.publish(*[CHUNK] * 128)
            assert management.call("backupStatus")["state"] == "running"
            database_disk.fill()
            error = wait_until(lambda: management.call("backupStatus").get("error"), "the backup to fail")
            assert "would fill the database's disk" in error
            wait_until(lambda: feed.publisher.try_publish(feed.topic, CHUNK), "room for a message")
            assert "still waiting" in management.expect_refused("invalid_request", "startBackup")["message"]
        wait_until(lambda: not list(broker.folder.glob("hanging*")), "the draft to go")
        broker.stop()


def test_removed_messages_leave_no_bytes_anywhere(make_broker):
    feed = Feed(with_backups(make_broker).start())
    broker, secret = feed.broker, b"a secret that has grown old"
    feed.group()
    for _ in range(50):
        feed.publish(secret * 20)
    feed.publish(secret * 10_000)

    def files_with_it():
        files = [file for file in broker.folder.rglob("*") if file.is_file()]
        with contextlib.suppress(FileNotFoundError):
            return [file for file in files if secret in file.read_bytes()]
        return files

    assert files_with_it()
    broker.settings["retention"] = {"max_age_seconds": 1}
    broker.reload()
    wait_until(lambda: not files_with_it(), "retention")
    file = back_up(broker)
    assert " 0 messages" in run("pssp-broker", "verify", "--file", file).stdout
    broker.stop()
    assert not files_with_it()
    with contextlib.closing(sqlite3.connect(file)) as connection:
        assert connection.execute("PRAGMA freelist_count").fetchone() == (0,)


def test_an_offline_backup_has_what_a_killed_broker_stored(feed):
    feed.connect(producerId="p").publish(feed.topic, "only in the tail", publish_id=7)
    assert "in use" in feed.broker.offline("backup", status=1).stderr
    feed.broker.kill()
    feed.broker.offline("backup")
    (file,) = (feed.broker.folder / "backups").iterdir()
    assert "already exists" in feed.broker.offline("backup", "--output", file, status=1).stderr
    remove_database(feed.broker)
    feed.broker.offline("restore", "--from", file)
    feed.broker.start()
    assert feed.connect(producerId="p").connack["lastPublishId"] == 7
    assert payloads(feed.watch(start="earliest").take(1)) == ["only in the tail"]


def test_a_backup_in_the_place_of_the_database_is_refused_with_the_remedy(feed):
    feed.publish("kept")
    file = back_up(feed.broker)
    feed.broker.stop()
    shutil.copy(file, feed.broker.database)
    assert "pssp-broker restore" in feed.broker.offline("serve", status=None).stderr
    assert feed.broker.database.read_bytes() == file.read_bytes()
    feed.broker.offline("restore", "--from", feed.broker.database)
    feed.broker.start()
    assert payloads(feed.watch(start="earliest").take(1)) == ["kept"]


def test_restore_through_a_symbolic_link_replaces_its_target_under_a_new_key(feed, tmp_path):
    def log_key():
        with contextlib.closing(sqlite3.connect(target)) as connection:
            return connection.execute("SELECT log_key FROM log_state").fetchone()

    broker, target = feed.broker, tmp_path / "other-disk/real.db"
    feed.publish("kept")
    file = back_up(broker)
    broker.stop()
    remove_database(broker)
    target.parent.mkdir()
    broker.database.symlink_to(os.path.relpath(target, broker.folder))
    keys = set()
    for _ in range(2):  # The first time, the link leads nowhere.
        broker.offline("restore", "--from", file)
        keys.add(log_key())
    assert len(keys) == 2 and broker.database.is_symlink()
    assert sorted(file.name for file in broker.folder.glob("pssp.db*")) == ["pssp.db", "pssp.db.lock"]
    broker.start()
    assert payloads(feed.watch(start="earliest").take(1)) == ["kept"]
    broker.kill()
    before = target.read_bytes()
    broker.offline("verify")
    assert target.read_bytes() == before


def test_a_restore_that_is_killed_at_any_sync_can_be_run_again_and_loses_neither_database(make_broker):
    broker = with_backups(make_broker)
    feed = Feed(broker.start())
    feed.publish("in both")
    file = back_up(broker)
    feed.publish("only in the old one")
    broker.kill()
    data, pristine = broker.folder / "data", broker.folder / "pristine"
    pristine.mkdir()
    for path in broker.folder.glob("pssp.db*"):
        path.rename(pristine / path.name)
    broker.settings["storage"]["sqlite_path"] = "data/pssp.db"
    FaultyDisk(broker)

    # Only a folder's syncs are counted: there is one after each step that changes a name.
    for step in itertools.count(1):
        shutil.rmtree(data, ignore_errors=True)
        shutil.copytree(pristine, data)
        environment = {**os.environ, **broker.environment, "PSSP_DIE_AT_FOLDER_SYNC": str(step)}
        if broker.offline("restore", "--from", file, status=None, env=environment).returncode == 0:
            break
        broker.offline("restore", "--from", file)
        assert " 1 messages" in broker.offline("verify").stdout
        kept = data.glob("*.before-restore-*[0-9]")
        verdicts = [run("pssp-broker", "verify", "--file", old, status=None).stdout for old in kept]
        assert any("is sound (readable: 2 messages" in verdict for verdict in verdicts)
    assert step > 7


def test_setup_refuses_the_folder_of_a_database_that_is_gone(feed):
    feed.publish("kept")
    feed.broker.stop()
    feed.broker.database.unlink()
    assert "pssp.db-log holds the messages" in feed.broker.offline("setup", status=1).stderr
    assert not feed.broker.database.exists()
    report = feed.broker.offline("doctor").stdout
    assert "its database is missing" in report and "direct I/O" in report


def test_large_tables_go_through_a_temporary_file_that_does_not_stay(make_broker):
    broker = with_backups(make_broker)
    entries = [(time.time_ns() // 1_000_000, "x" * 2000)] * 6000
    with contextlib.closing(sqlite3.connect(broker.database)) as connection, connection:
        connection.executemany("INSERT INTO audit VALUES (NULL, ?, 'a', 'filler', '', 'ok', ?)", entries)
    temporary = broker.folder / "temporary"
    temporary.mkdir()
    os.utime(temporary, (0, 0))
    broker.environment["SQLITE_TMPDIR"] = str(temporary)
    Feed(broker.start()).publish("kept")
    file = back_up(broker)
    assert temporary.stat().st_mtime > 0 and os.listdir(temporary) == []
    assert "is sound (readable: 1 messages" in run("pssp-broker", "verify", "--file", file).stdout
    with contextlib.closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT count(*) FROM audit WHERE action = 'filler'").fetchone() == (6000,)
