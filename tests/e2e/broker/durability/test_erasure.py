"""Erased and lapsed messages leave the files, and stay gone through crashes, backups and restores."""

import contextlib
from pathlib import Path

import pytest

from support import BrokerError, Feed, Gap, payloads, wait_until
from support.disks import FaultyDisk, SmallDisk

SECRET, KEPT = b"erase-me/", b"keep-me/"


def body(marker, number, size=200):
    """The marker is all through it, so that any piece that is left is found."""
    return (b"%d " % number + marker * size)[:size]


@pytest.fixture
def make_feed(make_broker, tmp_path):
    (tmp_path / "backups").mkdir()
    storage = {"backup_directory": str(tmp_path / "backups")}
    return lambda **tables: Feed(make_broker(storage=storage, **tables))


def files_with(marker, paths):
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if marker in path.read_bytes():
                found.append(path.name)
    return found


def publish_both(feed, count, size=200):
    """Rows have messages of both topics."""
    feed.publisher.publish_all(
        (f"{feed.root}/{level}", body(marker, number, size))
        for number in range(count)
        for level, marker in (("doomed", SECRET), ("kept", KEPT))
    )


def erase(feed, **members):
    return feed.broker.call("eraseMessages", filter=f"{feed.root}/doomed", **members)["erasureId"]


def wait_until_erased(broker):
    wait_until(lambda: broker.call("eraseStatus")["state"] == "done", "the erasure to finish")


def drain(feed, subscription):
    """The messages up to a sentinel, and what the GAPs among them add up to, by reason."""
    feed.publish("sentinel", level="sentinel")
    messages, lost = [], {}
    while True:
        event = subscription.next_event()
        if isinstance(event, Gap):
            lost[event.reason] = lost.get(event.reason, 0) + event.messages
            continue
        subscription.ack(event)
        if event.payload == b"sentinel":
            return messages, lost
        messages.append(event)


def back_up(broker):
    file = broker.call("startBackup")["file"]
    wait_until(lambda: broker.call("backupStatus")["state"] == "done", "the backup")
    return Path(file)


def restore(broker, file):
    broker.stop()
    return broker.offline("restore", "--from", file).stdout


def served_files(broker):
    return [path for path in broker.stored_files() if "before-restore" not in path.name]


def test_no_file_keeps_a_byte_of_what_was_erased(make_feed):
    feed = make_feed(retention={"max_bytes": 16 << 20}, groups=[{"name": "workers", "max_attempts": 1}])
    broker, doomed = feed.broker, f"{feed.root}/doomed"
    # A small backlog, which is carried when the flood pushes its segment out.
    device = broker.provision(kind="device", subscribe=[doomed])
    feed.publish(body(SECRET, 0), level="doomed")
    feed.publisher.publish_all([(f"{feed.root}/flood", bytes(64 << 10))] * 300)
    # Retained values that have replaced each other in SQLite, small and large.
    for size in (200, 30_000, 300):
        feed.publisher.publish(doomed, body(SECRET, 0, size), retain=True)
        broker.restart()
    # A dead letter, and single commits, whose segment is packed and whose file is reused.
    member = feed.group().join()
    feed.publish(body(SECRET, 1), level="doomed")
    member.nack(member.next())
    wait_until(lambda: broker.call("listDeadLetters", shareGroup="workers")["items"], "the dead letter")
    member.unsubscribe()
    for _ in range(20):
        publish_both(feed, 1)
    publish_both(feed, 1500)
    assert {name.rpartition(".")[2] for name in files_with(SECRET, broker.stored_files())} >= {"db", "log"}

    erase(feed)
    wait_until_erased(broker)
    assert files_with(SECRET, broker.stored_files()) == []
    assert broker.call("listDeadLetters", shareGroup="workers")["items"] == []
    assert broker.connect(device).subscribe(doomed).next_gap().reason == "erased"
    messages, lost = drain(feed, feed.watch(start="earliest", maxInflight=1000))
    kept = [message.sequence for message in messages if message.topic.endswith("/kept")]
    assert (kept, lost) == (list(range(1, 1521)), {})
    assert not any(SECRET in message.payload for message in messages)
    broker.stop()
    broker.offline("verify")


def test_a_crash_right_after_the_answer_brings_nothing_back(make_feed):
    feed = make_feed()
    group = feed.group()
    publish_both(feed, 500)
    erase(feed)
    feed.broker.crash_and_restart()

    messages, lost = drain(feed, group.join())
    assert [message.payload for message in messages] == [body(KEPT, number) for number in range(500)]
    # A crash between telling the cursor and rewriting the segment makes the GAP count them twice.
    assert lost in ({"erased": 500}, {"erased": 1000})
    wait_until_erased(feed.broker)
    assert files_with(SECRET, feed.broker.stored_files()) == []


def test_before_spares_what_came_later_and_sequences_stay_traceable(make_feed):
    feed = make_feed()
    viewer = feed.watch()
    feed.publish(body(SECRET, 0), level="doomed")
    before = viewer.consume(1)[0].stored_microseconds // 1000 + 1

    def publish_later():
        feed.publish("later", level="doomed")
        message = viewer.consume(1)[0]
        return message.stored_microseconds // 1000 >= before and message

    later = wait_until(publish_later, "the clock to move on")
    erase(feed, before=before)
    wait_until_erased(feed.broker)
    assert files_with(SECRET, feed.broker.stored_files()) == []
    assert drain(feed, feed.watch(workerID="new", start="earliest"))[0][0].sequence == later.sequence
    traces = [feed.broker.call("trace", topic=later.topic, sequence=each) for each in (1, later.sequence)]
    assert [trace.get("offset") for trace in traces] == [None, later.offset]


@pytest.mark.parametrize("running", [True, False])
def test_a_later_backup_has_none_of_it_even_while_the_files_do(make_feed, tmp_path, running):
    feed = make_feed()
    group = feed.group()
    publish_both(feed, 500, size=2000)
    erase(feed)
    if running:
        file = back_up(feed.broker)
    else:
        feed.broker.kill()
        feed.broker.offline("backup", "--output", file := tmp_path / "offline.db")
        feed.broker.start()
    assert (files_with(SECRET, [file]), files_with(KEPT, [file])) == ([], [file.name])

    restore(feed.broker, file)
    feed.broker.start()
    messages, lost = drain(feed, group.join())
    assert [message.payload for message in messages] == [body(KEPT, number, 2000) for number in range(500)]
    assert lost in ({"erased": 500}, {"erased": 1000})


def test_it_is_not_done_while_an_earlier_backup_holds_the_old_files(make_broker):
    broker = make_broker(setup=False, storage={"backup_directory": "."})
    disk = FaultyDisk(broker)
    feed = Feed(broker.setup().start())
    publish_both(feed, 200, size=2000)
    wait_until(lambda: broker.call("stats")["storage"]["bytes"] > 800_000, "the statistics")
    with disk.syncs("stall-backup"):
        broker.call("startBackup", name="earlier.db")
        disk.wait_for_stall()
        erase(feed)
        wait_until(lambda: broker.call("stats")["storage"]["bytes"] < 600_000, "the segment to be thinned")
        feed.publish("the broker goes on", level="kept")
        assert broker.call("eraseStatus")["state"] == "running"
        assert files_with(SECRET, broker.stored_files())
    wait_until_erased(broker)
    assert files_with(SECRET, broker.stored_files()) == []
    wait_until(lambda: broker.call("backupStatus")["state"] == "done", "the backup")
    assert "400 messages" in broker.offline("verify", "--file", broker.folder / "earlier.db").stdout


def test_restoring_an_older_backup_repeats_the_erasure(make_feed):
    feed = make_feed(groups=[{"name": "other-workers", "max_attempts": 1}])
    broker, group, failing = feed.broker, feed.group(), feed.group("other-workers").join()
    feed.publisher.publish(f"{feed.root}/doomed", body(SECRET, 0), retain=True)
    failing.nack(failing.next())
    wait_until(lambda: broker.call("listDeadLetters", shareGroup="other-workers")["items"], "the dead letter")
    failing.unsubscribe()
    publish_both(feed, 50)
    file = back_up(broker)
    erasure = erase(feed)
    wait_until_erased(broker)

    assert "repeated: 1" in restore(broker, file)
    assert (files_with(SECRET, [file]), files_with(SECRET, served_files(broker))) == ([file.name], [])
    broker.offline("verify")
    broker.start()
    assert broker.call("listDeadLetters", shareGroup="other-workers")["items"] == []
    assert feed.watch(qos=0, retained=True).until_end("retained") == []
    feed.publish("new", level="doomed")
    messages, lost = drain(feed, group.join())
    assert payloads(messages) == [*(body(KEPT, number).decode() for number in range(50)), "new"]
    assert lost == {"erased": 51}
    wait_until(lambda: broker.call("eraseStatus", erasureId=erasure)["state"] == "done", "the erasure")


def test_it_finishes_on_a_disk_that_stays_full(make_broker):
    broker = make_broker(setup=False)
    with contextlib.closing(SmallDisk(broker, 96 << 20)) as disk:
        feed = Feed(broker.setup().start())
        for _ in range(6):
            feed.publish(body(SECRET, 0), level="doomed")
            feed.publish(*[body(KEPT, 0, 64 << 10)] * 32, level="kept")
        disk.fill()
        feed.publisher.publish_until_full(feed.topic, bytes(64 << 10), at_most=1500)
        disk.fill()

        erase(feed)
        wait_until_erased(broker)
        files = [*disk.folder.glob("pssp.db"), *disk.folder.glob("pssp.db-wal"), *disk.folder.glob("*/*.log")]
        assert files_with(SECRET, files) == [] and files_with(KEPT, files)
        (kept,) = broker.call("listTopics", filter=f"{feed.root}/kept")["items"]
        assert kept["messages"] == 6 * 32
        broker.stop()
        broker.offline("verify")


def test_an_emptied_topic_frees_its_place_and_keeps_its_sequence(make_feed):
    feed = make_feed(limits={"max_topics": 2}, presence={"kinds": []})
    publish_both(feed, 3)
    with pytest.raises(BrokerError):
        feed.publish("one too many", level="third")

    erase(feed)
    wait_until_erased(feed.broker)
    assert feed.publish("fits", level="third") == [1]
    feed.broker.crash_and_restart()
    assert feed.publish("again", level="third") == [2]
    feed.broker.call("eraseMessages", filter=f"{feed.root}/kept")
    wait_until_erased(feed.broker)
    assert feed.publish("back", level="doomed") == [4]
    feed.broker.stop()
    feed.broker.offline("verify")


@pytest.mark.parametrize("brief_bytes, lasting_bytes", [(20_000, 100), (2000, 20_000)])
def test_a_short_rule_gives_its_room_back_beside_a_long_one(make_feed, brief_bytes, lasting_bytes):
    feed = make_feed()
    broker, group = feed.broker, feed.group()
    feed.publisher.publish_all(
        (f"{feed.root}/{level}", body(marker, number, size))
        for number in range(100)
        for level, marker, size in (("heartbeat", SECRET, brief_bytes), ("audio", KEPT, lasting_bytes))
    )
    # The rule for audio is longer than the general limit, and the one for heartbeats as short.
    broker.settings["retention"] = {
        "max_age_seconds": 1,
        "rules": [
            {"filter": f"{feed.root}/heartbeat", "max_age_seconds": 1},
            {"filter": feed.filter, "max_age_seconds": 86_400},
        ],
    }
    broker.reload()

    wait_until(lambda: not files_with(SECRET, broker.stored_files()), "the heartbeats to leave the files")
    wait_until(lambda: broker.call("stats")["storage"]["lostToRetention"] == 100, "the loss to be counted")
    wait_until(lambda: broker.call("stats")["storage"]["bytes"] < 100 * (lasting_bytes + 200), "the room")
    broker.wait_for_log("retention has removed messages")
    broker.crash_and_restart()
    messages, lost = drain(feed, group.join())
    assert ([message.sequence for message in messages], lost) == (list(range(1, 101)), {"retention": 100})


def test_expired_messages_give_their_room_back_without_a_gap(make_feed):
    feed = make_feed()
    group = feed.group()
    for number in range(5):
        feed.publisher.publish(feed.topic, body(SECRET, number), expiry=1)
        feed.publish(body(KEPT, number))
    wait_until(lambda: not files_with(SECRET, feed.broker.stored_files()), "the messages to leave the files")

    assert feed.broker.call("trace", topic=feed.topic, sequence=4)["offset"] == 4
    restore(feed.broker, back_up(feed.broker))
    feed.broker.start()
    messages, lost = drain(feed, group.join())
    assert ([message.sequence for message in messages], lost) == ([2, 4, 6, 8, 10], {})


def test_a_deleted_file_is_emptied_unless_it_has_another_name(make_feed, tmp_path):
    feed = make_feed()

    def file_with_new_secrets():
        publish_both(feed, 10)
        (name,) = files_with(SECRET, feed.broker.stored_files())
        return feed.broker.folder / "pssp.db-log" / name

    def purge():
        erase(feed)
        wait_until_erased(feed.broker)

    with file_with_new_secrets().open("rb") as held_open:
        purge()
        assert held_open.read() == b""

    link = tmp_path / "link"
    link.hardlink_to(file_with_new_secrets())
    purge()
    assert SECRET in link.read_bytes()


def test_the_broker_starts_and_answers_while_a_file_is_being_freed_and_an_erasure_waits(make_broker):
    broker = make_broker(setup=False)
    disk = FaultyDisk(broker)
    feed = Feed(broker.setup().start())
    publish_both(feed, 10)
    broker.stop()
    # What a crash in the middle of a compaction leaves.
    (broker.folder / "pssp.db-log" / "0000001000.log").write_bytes(body(SECRET, 0, 2 << 20))

    with disk.syncs("stall-freeing"):
        broker.start()
        disk.wait_for_stall()
        client = broker.connect(broker.provision(kind="device", publish=["probe"], subscribe=["probe"]))
        subscription = client.subscribe("probe")
        client.publish("probe", "heard")
        assert payloads(subscription.take(1)) == ["heard"]
        erase(feed)
        assert broker.call("eraseStatus")["state"] != "done"
    wait_until_erased(broker)
    assert files_with(SECRET, broker.stored_files()) == []
