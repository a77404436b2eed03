"""Backups of a serving broker, and restoring them."""

import pytest

from support import Feed, Type, payloads, wait_until

CHUNK = bytes(16 * 1024)


@pytest.fixture
def feed(make_broker, tmp_path):
    (tmp_path / "backups").mkdir()
    return Feed(make_broker(storage={"backup_directory": str(tmp_path / "backups")}))


def back_up(broker, meanwhile=lambda: None):
    management = broker.manage()
    file = management.call("startBackup")["file"]

    def finished():
        meanwhile()
        status = management.call("backupStatus")
        return status["state"] != "running" and status

    status = wait_until(finished, "the backup")
    assert (status["state"], status["file"], status["pagesDone"]) == ("done", file, status["pagesTotal"])
    return file


def restore(broker, file):
    broker.stop()
    result = broker.offline("restore", "--from", file)
    broker.start()
    return result.stdout + result.stderr


@pytest.mark.threads
def test_a_backup_under_load_has_cursors_marks_and_messages_in_agreement(feed):
    group, producer = feed.group(), feed.connect(producerId="p")
    member, lag = group.join(maxInflight=1000, maxInflightBytes=1 << 30), 50

    def work(count=20):
        producer.publish_all([(feed.topic, CHUNK)] * count)
        member.consume(count)

    producer.publish_all([(feed.topic, CHUNK)] * lag)
    work(900)
    feed.wait_for_cursor(inflight=lag)
    before = producer.last_publish_id
    file = back_up(feed.broker, meanwhile=work)
    work()
    issued = producer.last_publish_id
    restore(feed.broker, file)

    stored = feed.connect(producerId="p").connack["lastPublishId"]
    assert before <= stored < issued
    (new_sequence,) = feed.publish("after the restore")
    *log, new = feed.watch(start="earliest").consume(stored + 1)
    assert [message.sequence for message in log] == list(range(1, stored + 1))
    assert new.sequence == new_sequence > issued and new.offset > issued

    member = group.join()
    owed = list(iter(lambda: member.consume(1)[0].sequence, new_sequence))
    assert len(owed) >= lag and owed == list(range(stored - len(owed) + 1, stored + 1))


def test_a_topic_that_began_after_the_backup_reuses_no_sequence(feed):
    file = back_up(feed.broker)
    feed.publish("one", "two")
    restore(feed.broker, file)
    (first_restore,) = feed.publish("three")
    restore(feed.broker, file)
    assert 2 < first_restore < feed.publish("four")[0]


def test_restore_warns_that_it_undoes_deletions_and_rotations(feed):
    deleted = feed.broker.provision()
    file = back_up(feed.broker)
    rotated = feed.broker.provision(feed.owner.client_id)
    feed.broker.call("deletePrincipal", clientId=deleted.client_id)
    printed = restore(feed.broker, file)
    assert "delet" in printed and "rotat" in printed
    for principal, answer in ((deleted, Type.CONNACK), (feed.owner, Type.CONNACK), (rotated, Type.ERROR)):
        client = feed.broker.open()
        client.send_json(Type.CONNECT, principal.connect_members())
        client.expect(answer)


def test_a_damaged_backup_is_refused_and_the_database_kept(feed, tmp_path):
    feed.publish("a marker to find")
    with open(back_up(feed.broker), "rb") as backup:
        content = backup.read()
    feed.publish("later")
    feed.broker.stop()
    for damaged in (content.replace(b"marker to find", b"marker to lose"), content[: len(content) // 2]):
        (tmp_path / "damaged.db").write_bytes(damaged)
        assert feed.broker.offline("restore", "--from", tmp_path / "damaged.db", status=None).returncode > 0
    feed.broker.start()
    assert payloads(feed.watch(start="earliest").take(2)) == ["a marker to find", "later"]


def test_a_backup_stays_in_its_folder(feed, tmp_path):
    for name in ("../outside.db", str(tmp_path / "outside.db"), "..", "a\0b"):
        feed.broker.manage().expect_refused("invalid_request", "startBackup", name=name)
