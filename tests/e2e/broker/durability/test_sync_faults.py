"""PUBACK means on disk: slow syncs and failed ones."""

import time

import pytest

from support import Closed, Feed, Type, payloads
from support.disks import FaultyDisk


def start_on_faulty_disk(make_broker, **options):
    broker = make_broker(start=False, **options)
    disk = FaultyDisk(broker)
    return Feed(broker.start()), disk


@pytest.mark.threads
def test_a_two_second_sync_holds_back_qos1_and_nothing_else(make_broker):
    feed, disk = start_on_faulty_disk(make_broker)
    publisher, viewers = feed.publisher, [feed.watch(), feed.watch(qos=0)]
    with disk.syncs("stall"):
        publish_id = publisher.send_publish(feed.topic, "stored")
        disk.wait_for_stall()
        until = time.monotonic() + 2
        while time.monotonic() < until:
            viewers[0].client.pump_for(0.05)
            publisher.ping()
            # A sentinel too: had the stored message been sent, it would be ahead of this one.
            publisher.publish_live(feed.topic, "live")
            assert payloads(viewer.next() for viewer in viewers) == ["live", "live"]
        feed.broker.manage().ping()
        assert not publisher.pubacks
    assert publisher.puback(publish_id) == 1
    assert payloads(viewer.next() for viewer in viewers) == ["stored", "stored"]


def test_suback_waits_for_its_cursor_to_reach_the_disk(make_broker):
    feed, disk = start_on_faulty_disk(make_broker)
    client = feed.connect()
    with disk.syncs("stall"):
        client.send_subscribe(feed.filter)
        disk.wait_for_stall()
        for _ in range(2):  # The first PONG could overtake a SUBACK that was waiting at the core.
            client.ping()
        assert not client.pending(Type.SUBACK)
    client.expect(Type.SUBACK)


@pytest.mark.threads
def test_past_its_unacknowledged_limit_a_publisher_is_paused_and_so_is_its_keepalive(make_broker):
    feed, disk = start_on_faulty_disk(make_broker, limits={"max_unacked_publishes": 4})
    bystander, publisher = feed.connect(), feed.connect(keepAliveSeconds=1)
    assert publisher.connack["maxUnackedPublishes"] == 4
    with disk.syncs("stall"):
        ids = [publisher.send_publish(feed.topic) for _ in range(20)]
        disk.wait_for_stall()
        publisher.pump_for(2)
        bystander.ping()
    assert [publisher.puback(publish_id) for publish_id in ids] == list(range(1, 21))


def test_after_a_failed_sync_nothing_is_acknowledged_and_the_broker_exits(make_broker):
    feed, disk = start_on_faulty_disk(make_broker)
    feed.publish("safe")
    publisher, viewer, mark = feed.publisher, feed.watch(), len(feed.broker.log)
    with disk.syncs("fail"):
        publisher.send_publish(feed.topic, "in doubt")
        assert "retryAfterMs" in publisher.expect_fatal("storage_failed")
    with pytest.raises(Closed):
        while True:
            viewer.client.pump()
    assert not publisher.pubacks and not viewer.events
    feed.broker.close_connections()
    assert feed.broker.wait_for_exit() > 0
    assert "I/O error" in feed.broker.log[mark:] or "Input/output error" in feed.broker.log[mark:]

    feed.broker.start()
    (last,) = feed.publish("after")
    stored = payloads(feed.watch(start="earliest").take(last))
    assert stored in (["safe", "after"], ["safe", "in doubt", "after"])


def test_a_request_that_times_out_says_that_a_retry_is_safe(make_broker):
    feed, disk = start_on_faulty_disk(make_broker, management={"request_timeout_seconds": 2})
    management = feed.broker.manage()
    request = {"clientId": "d", "username": "d", "kind": "device", "publishTopics": [], "subscribeTopics": []}
    with disk.syncs("stall"):
        error = management.expect_refused("request_timeout", "provisionPrincipal", **request)
    assert "retryAfterMs" in error and "unknown" in error["message"] and "safe" in error["message"]
    password = management.call("provisionPrincipal", **request)["password"]
    feed.broker.open().login({"clientId": "d", "username": "d", "password": password})


def test_an_acknowledgement_that_waits_out_a_slow_sync_is_in_time(make_broker):
    feed, disk = start_on_faulty_disk(make_broker, groups=[{"name": "impatient", "ack_timeout_seconds": 1}])
    member = feed.group("impatient").join()
    feed.publish("done")
    job = member.next()
    with disk.syncs("stall"):
        feed.publisher.send_publish(feed.topic, "next")
        disk.wait_for_stall()
        member.ack(job)
        time.sleep(1.2)
    assert member.next().payload == b"next"
