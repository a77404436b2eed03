"""A disk that is really full."""

import contextlib

import pytest

from support import Feed, payloads, wait_until
from support.disks import SmallDisk

CHUNK = bytes(64 * 1024)
DISK_BYTES = 96 << 20


@pytest.fixture
def cramped(make_broker):
    """A feed, and the small disk under its broker."""
    broker = make_broker(setup=False)
    with contextlib.closing(SmallDisk(broker, DISK_BYTES)) as disk:
        yield Feed(broker.setup().start()), disk


def fill_up(client, topic):
    return client.publish_until_full(topic, CHUNK, at_most=DISK_BYTES // len(CHUNK))


def resend_until_stored(client, topic):
    refused_id = client.last_publish_id
    return wait_until(lambda: client.try_publish(topic, "resumed", refused_id), "storing to resume")


def test_all_but_storing_goes_on_and_storing_resumes_by_itself(cramped):
    feed, disk = cramped
    viewer, doomed = feed.watch(), feed.broker.provision()
    feed.publish(*[CHUNK] * 10)
    disk.fill()
    stored = 10 + fill_up(feed.publisher, feed.topic)

    wait_until(lambda: feed.broker.call("stats")["storage"]["full"], "stats to say full")
    assert [message.sequence for message in viewer.consume(stored)] == list(range(1, stored + 1))
    feed.publisher.publish_live(feed.topic, "live")
    assert viewer.next().payload == b"live"
    viewer.unsubscribe()
    viewer = feed.watch()
    assert feed.broker.call("deletePrincipal", clientId=doomed.client_id) == {"deleted": True}

    disk.free()
    assert resend_until_stored(feed.publisher, feed.topic) == stored + 1
    assert viewer.next().payload == b"resumed"
    wait_until(lambda: not feed.broker.call("stats")["storage"]["full"], "stats to say not full")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_broker_restarts_while_full(cramped, end):
    feed, disk = cramped
    group, doomed = feed.group(), feed.broker.provision()
    feed.publish(*[CHUNK] * 10)
    disk.fill()
    stored = 10 + fill_up(feed.publisher, feed.topic)
    getattr(feed.broker, end)()
    disk.fill()

    feed.broker.start()
    member = group.join()
    assert [message.sequence for message in member.consume(stored)] == list(range(1, stored + 1))
    member.unsubscribe()
    assert feed.broker.call("deletePrincipal", clientId=doomed.client_id) == {"deleted": True}
    more = fill_up(feed.publisher, feed.topic)

    disk.free()
    assert resend_until_stored(feed.publisher, feed.topic) == stored + more + 1
    feed.broker.restart()
    assert payloads(group.join().consume(more + 1)[-1:]) == ["resumed"]
    feed.broker.stop()
    feed.broker.offline("verify")


@pytest.mark.slow
def test_the_broker_filling_the_disk_itself_loses_nothing_acknowledged(cramped):
    feed, _ = cramped
    stored = fill_up(feed.publisher, feed.topic)
    assert stored * len(CHUNK) > DISK_BYTES / 3
    feed.broker.crash_and_restart()
    messages = feed.broker.connect(feed.broker.admin).subscribe(feed.filter, start="earliest").consume(stored)
    assert [(m.sequence, m.payload == CHUNK) for m in messages] == [(n, True) for n in range(1, stored + 1)]
