"""Stopping, crashing and starting again."""

import contextlib
import re
import signal
import subprocess
import sys
import time

import pytest

from support import Feed, payloads, wire
from support.disks import MountedDisk
from support.programs import CHECKOUT


@pytest.mark.threads
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_clean_stop_tells_clients_to_come_back_and_keeps_their_acknowledgements(make_broker, number):
    feed = Feed(make_broker(tls=True))
    viewer, member = feed.watch(), (group := feed.group()).join()
    others = [feed.connect(security=security) for security in ("plaintext", "tls")]
    feed.broker.dial(), feed.broker.open(), feed.broker.manage()
    feed.publish("one", "two", "three")
    for subscription in (viewer, member):
        subscription.ack(subscription.take(3)[1])
        subscription.client.ping()

    feed.broker.send_signal(number)
    for client in (viewer.client, member.client, *others):
        assert "retryAfterMs" in client.expect_fatal("shutting_down")
    assert feed.broker.wait_for_exit() == 0

    feed.broker.start()
    assert feed.publish("four") == [4]
    for subscription in (feed.watch(), group.join()):
        assert [(m.payload, m.attempt, m.redelivered) for m in subscription.take(3)] == [
            (b"one", 1, True),
            (b"three", 1, True),
            (b"four", 1, False),
        ]


@pytest.mark.threads
def test_a_stop_under_load_loses_nothing_acknowledged(make_broker):
    feed = Feed(make_broker())
    client = feed.connect(producerId="p")
    client.send(b"".join(wire.publish(feed.topic, bytes(200), n) for n in range(1, 8001)))
    client.puback(1)
    feed.broker.send_signal(signal.SIGTERM)
    client.expect_fatal("shutting_down")
    client.close()
    assert feed.broker.wait_for_exit() == 0
    feed.broker.start()
    mark = feed.connect(producerId="p").connack["lastPublishId"]
    assert mark >= 1 + len(client.pubacks) and feed.publish("next") == [mark + 1]


def test_a_crash_keeps_whatever_was_confirmed(make_broker):
    feed = Feed(make_broker())
    group = feed.group()
    feed.publish("before the cursor")
    feed.watch()
    feed.broker.crash_and_restart()
    feed.publisher.publish(feed.topic, "two", headers={"k": "v"})
    before = feed.watch(workerID="witness", start="earliest").take(2)
    assert [message.offset for message in before] == [1, 2]
    feed.broker.crash_and_restart()

    assert feed.publish("three") == [3]
    viewer = feed.watch()
    two, three = viewer.take(2)
    assert viewer.suback["resumed"] and three.offset == 3
    assert (two.offset, two.stored_microseconds, two.headers) == (
        2,
        before[1].stored_microseconds,
        {"k": b"v"},
    )
    assert payloads(group.join().take(3)) == ["before the cursor", "two", "three"]


def test_acknowledgements_reach_the_disk_without_a_stop(make_broker):
    feed = Feed(make_broker())
    viewer = feed.watch()
    feed.publish("one", "two", "three")
    viewer.ack(*viewer.take(3)[::2])
    feed.wait_for_cursor(inflight=1)
    time.sleep(2)  # The promise is one second.
    feed.broker.crash_and_restart()
    feed.publish("four")
    assert payloads(feed.watch().take(2)) == ["two", "four"]


def test_sequences_of_many_topics_go_on_from_sealed_segments(make_broker):
    feed = Feed(make_broker())
    batch = [(f"{feed.root}/{n}", bytes(4000)) for n in range(1500)]
    for sequence in (1, 2, 3):
        assert feed.publisher.publish_all(batch) == [sequence] * len(batch)
        feed.broker.crash_and_restart()
    one_topic = feed.broker.connect(feed.broker.admin).subscribe(f"{feed.root}/7", start="earliest")
    assert [(m.sequence, m.offset) for m in one_topic.take(3)] == [(1, 8), (2, 1508), (3, 3008)]


def test_damaged_bytes_are_reported_instead_of_delivered(make_broker):
    feed = Feed(make_broker())
    feed.watch().unsubscribe()
    for payload in ("before", "a marker to find in the file", "after"):
        feed.publish(payload)
    filler = Feed(feed.broker)
    filler.publish(*[bytes(1 << 16)] * 200)
    feed.broker.stop()
    marked = [path for path in feed.broker.stored_files() if b"a marker to find" in path.read_bytes()]
    assert marked
    for path in marked:
        path.write_bytes(path.read_bytes().replace(b"a marker to find", b"a marker to lose"))

    feed.broker.start()
    viewer = feed.watch()
    events = [viewer.next_event() for _ in range(3)]
    assert payloads(event for event in events if hasattr(event, "payload")) == ["before", "after"]
    assert [(event.reason, event.messages) for event in events if hasattr(event, "reason")] == [
        ("damaged", 1)
    ]


@pytest.mark.slow
@pytest.mark.threads
def test_a_few_kills_under_load():
    result = subprocess.run(
        [sys.executable, CHECKOUT / "tools/checks/crash-test", "--kills", "5", "--seed", "1"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0 and "5 kills" in result.stdout, result.stdout + result.stderr


def test_a_file_system_without_direct_io_or_allocation_keeps_messages_too(make_broker):
    broker = make_broker(setup=False)
    with contextlib.closing(MountedDisk(broker, "-t ramfs")):
        assert re.search(r"direct I/O:? +no", broker.setup().offline("doctor").stdout)
        feed = Feed(broker.start())
        feed.watch().client.close()
        # More than the broker keeps in memory, so that some are read from their files.
        bodies = [bytes([number]) * 500_000 for number in range(40)]
        feed.publish(*bodies)
        broker.crash_and_restart()
        assert [message.payload for message in feed.watch().consume(len(bodies))] == bodies
        broker.stop()
        assert " 40 messages" in broker.offline("verify").stdout
