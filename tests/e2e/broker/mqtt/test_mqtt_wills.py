"""When a will is published, and when it is not."""

import time

import pytest

from support import Feed, payloads
from support.mqtt_wire import RETAIN_AS_PUBLISHED, Will

LASTING = {"clean": False, "session_expiry": 3600}


def delayed(feed, seconds, payload="gone"):
    return Will(feed.topic, payload, qos=1, properties={"will_delay": seconds})


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_lost_connection_leaves_its_will_with_all_that_it_has(feed, qos):
    watcher = feed.watch_mqtt(2 | RETAIN_AS_PUBLISHED)
    properties = {"content_type": "text/plain", "user": [("why", "lost")]}
    feed.mqtt(will=Will(feed.topic, "gone", qos, retain=True, properties=properties)).close()
    for client in (watcher, None):
        (will,) = (client or feed.watch_mqtt(2)).consume()
        assert (will.payload, will.qos, will.retain, will.properties) == (b"gone", qos, True, properties)


def test_the_will_follows_the_last_publish_and_only_a_normal_disconnect_discards_it(feed):
    watcher = feed.watch()
    feed.mqtt(will=Will(feed.topic, "discarded", qos=1)).disconnect()
    client = feed.mqtt(will=Will(feed.topic, "gone", qos=1))
    for number in range(50):
        client.send_publish(feed.topic, str(number), qos=1)
    client.disconnect(0x04)
    assert payloads(watcher.consume(51)) == [*map(str, range(50)), "gone"]
    feed.expect_sentinel(watcher)


@pytest.mark.slow
def test_a_delay_is_waited_out_unless_the_client_returns(feed):
    watcher = feed.watch()
    feed.mqtt("returns", will=delayed(feed, 1, "cancelled"), **LASTING)
    feed.mqtt("returns", **LASTING)
    began = time.monotonic()  # Before the login, since the broker reads its clock only once a turn.
    feed.mqtt("stays away", will=delayed(feed, 1), **LASTING).close()
    assert payloads(watcher.consume(1)) == ["gone"]
    assert time.monotonic() - began > 0.9
    feed.expect_sentinel(watcher)
    assert feed.mqtt("stays away", **LASTING).connack.session_present


@pytest.mark.parametrize("how", ["passing", "clean start", "expiry"])
def test_the_end_of_the_session_ends_the_delay(feed, how):
    watcher = feed.watch()
    expiry = {"passing": 0, "clean start": 3600, "expiry": 1}[how]
    feed.mqtt("device", will=delayed(feed, 3600), session_expiry=expiry).close()
    if how == "clean start":
        feed.mqtt("device")
    assert payloads(watcher.consume(1)) == ["gone"]


@pytest.mark.parametrize("interrupt", ["restart", "crash_and_restart"])
def test_a_will_falls_due_once_at_the_next_start(make_broker, interrupt):
    feed = Feed(broker := make_broker(mqtt=True))
    feed.mqtt("returns", will=delayed(feed, 3600, "delayed"), **LASTING)
    feed.mqtt(will=Will(feed.topic, "discarded", qos=1)).disconnect()
    feed.mqtt(will=Will(feed.topic, "gone", qos=1))
    for _ in range(2):
        getattr(broker, interrupt)()
        watcher = feed.watch(start="earliest")
        assert payloads(watcher.consume(1)) == ["gone"]
        watcher.expect_quiet()
    feed.mqtt("returns")
    assert payloads(watcher.consume(1)) == ["delayed"]


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_new_password_discards_the_wills_of_the_old_one(broker, feed, is_connected):
    watcher = feed.watch()
    device = broker.provision(kind="device", publish=[feed.topic])
    client = broker.connect_mqtt(device, "device", will=delayed(feed, 3600), **LASTING)
    if not is_connected:
        client.disconnect(0x04)
    device.password = broker.call("rotatePassword", clientId=device.client_id)["password"]
    broker.connect_mqtt(device, "device", will=Will(feed.topic, "the new one's", qos=1)).close()
    assert payloads(watcher.consume(1)) == ["the new one's"]
    feed.expect_sentinel(watcher)


def test_a_will_that_a_limit_forbids_is_dropped_and_lets_the_client_return(make_broker):
    feed = Feed(broker := make_broker(mqtt=True, limits={"max_topics": 1}))
    feed.publish("takes the one topic")
    feed.mqtt("device", will=Will(f"{feed.root}/new", "gone", qos=1))
    feed.mqtt("device")
    assert "max_topics" in broker.wait_for_log("a will is dropped")


def test_a_will_that_finds_no_room_is_dropped_once_its_client_is_back(make_broker):
    feed = Feed(broker := make_broker(mqtt=True, retention={"max_bytes": 16 << 20, "when_full": "refuse"}))
    group = feed.group()
    feed.publisher.publish_until_full(feed.topic, bytes(500_000), at_most=50)
    # A worker may also use the tenth that is set aside for draining, as wills may.
    worker = broker.connect(group.principal)
    worker.publish_until_full(f"{feed.root}/result/a", bytes(50_000), at_most=100)
    for _ in range(3):
        feed.mqtt("device", will=Will(feed.topic, bytes(60_000), qos=1))
    broker.wait_for_log("a will is dropped, since storage is full")


def test_a_crash_just_after_a_retained_will_at_qos_0_leaves_the_will_as_the_value(make_broker):
    feed = Feed(broker := make_broker(mqtt=True))
    device, watcher = feed.mqtt(will=Will(feed.topic, "offline", retain=True)), feed.watch_mqtt()
    device.publish(feed.topic, "online", retain=True)
    device.close()
    assert payloads(watcher.consume(2)) == ["online", "offline"]
    watcher.fence()
    broker.crash_and_restart()
    assert payloads(feed.watch_mqtt().consume()) == ["offline"]
