"""Ten things that MQTT brokers get wrong."""

import time

import pytest

from support import Feed, mqtt_wire, payloads
from support.mqtt_wire import V5, Kind, Will


def lasting(version):
    return {"version": version, "clean": False, **({"session_expiry": 3600} if version == V5 else {})}


def test_a_takeover_sends_the_will_once_and_ahead_of_what_the_new_connection_says(feed, version):
    watcher = feed.watch_mqtt()
    will = Will(feed.topic, "offline", qos=1, retain=True)
    old = feed.mqtt("device", version=version, will=will)
    new = feed.mqtt("device", version=version, will=will)
    new.publish(feed.topic, "online", retain=True)

    old.expect_ended(0x8E)
    assert payloads(watcher.consume(2)) == ["offline", "online"]
    watcher.expect_quiet()
    value = feed.watch_mqtt().next()
    assert (value.payload, value.retain) == (b"online", True)


def test_a_forbidden_will_fails_the_connect(broker, feed, version):
    client = broker.dial_mqtt(version)
    client.send(feed.owner.mqtt_connect(version, will=Will("elsewhere", "gone")))
    assert [(packet.kind, packet.reason) for packet in client.read_to_end()] == [
        (Kind.CONNACK, 0x87 if version == V5 else 5)
    ]


def test_deleting_a_connected_principal_publishes_no_will(broker, feed, version):
    watcher = feed.watch()
    device = broker.provision(kind="device", publish=[feed.topic])
    client = broker.connect_mqtt(device, version=version, will=Will(feed.topic, "gone", qos=1))
    broker.call("deletePrincipal", clientId=device.client_id)
    client.expect_ended(0x87)
    feed.expect_sentinel(watcher)


def test_another_principal_with_the_same_identifier_reaches_nothing(broker, feed, version):
    owner = feed.watch_mqtt(identifier="same", **lasting(version))
    feed.publish("private")
    held = owner.next()

    stranger = broker.connect_mqtt(broker.provision(subscribe=[feed.filter]), "same", **lasting(version))
    assert not stranger.connack.session_present
    stranger.expect_quiet()
    owner.settle(held)
    feed.publish("still here")
    assert payloads(owner.consume()) == ["still here"]
    stranger.expect_quiet()


def test_a_delivery_is_resent_only_on_resuming_with_its_id_and_dup(make_broker, version):
    feed = Feed(make_broker(mqtt=True))
    client = feed.watch_mqtt(identifier="device", **lasting(version))
    feed.publish("settled", "withheld")
    client.consume()
    first = client.next()
    assert not first.dup
    client.expect_quiet()

    for interrupt in (client.close, feed.broker.restart):
        interrupt()
        client = feed.mqtt("device", **lasting(version))
        assert client.connack.session_present
        again = client.next()
        assert (again.payload, again.packet_id, again.dup) == (b"withheld", first.packet_id, True)
        client.expect_quiet()


def test_qos_2_is_stored_once_across_a_crash_and_its_id_is_free_after_pubcomp(make_broker, version):
    feed = Feed(make_broker(mqtt=True))
    client = feed.mqtt("device", **lasting(version))
    for dup in (False, True):
        client.send_publish(feed.topic, "first", qos=2, packet_id=7, dup=dup)
        client.expect_ack(Kind.PUBREC, 7)
    feed.broker.crash_and_restart()
    client = feed.mqtt("device", **lasting(version))
    client.publish(feed.topic, "first", qos=2, packet_id=7, dup=True)
    feed.broker.crash_and_restart()
    feed.mqtt("device", **lasting(version)).publish(feed.topic, "second", qos=2, packet_id=7)

    stored = feed.watch(start="earliest")
    assert payloads(stored.consume(2)) == ["first", "second"]
    feed.expect_sentinel(stored)


def test_retained_values_keep_to_a_receive_maximum_of_one(feed):
    topics = {f"{feed.root}/{number}" for number in range(500)}
    publisher = feed.mqtt()
    for packet_id in [publisher.send_publish(topic, "value", qos=1, retain=True) for topic in topics]:
        publisher.expect_ack(Kind.PUBACK, packet_id)

    client = feed.watch_mqtt(receive_maximum=1)
    for number in range(500):
        value = client.next()
        assert value.retain and not client.packets
        if number % 100 == 0:
            client.ping()
            client.expect_quiet()
        topics.remove(value.topic)
        client.settle(value)
    client.expect_quiet()


@pytest.mark.threads
@pytest.mark.parametrize("qos", [0, 1])
def test_subscribing_during_a_stream_of_retained_counters_never_goes_backwards(feed, qos):
    publisher = feed.mqtt()
    publisher.publish(feed.topic, "0", retain=True)
    clients = [feed.mqtt() for _ in range(4)]
    counter = 0
    for client in clients:
        for step in range(100):
            counter += 1
            publisher.send_publish(feed.topic, str(counter), qos, retain=True)
            if step == 50:
                client.send(mqtt_wire.subscribe(V5, 1, [(feed.filter, qos)]))

    for client in clients:
        client.next(Kind.SUBACK)
        messages = client.consume()
        while int(messages[-1].payload) != counter:
            messages += client.consume()
        counters = [int(message.payload) for message in messages]
        assert counters == sorted(counters)
        assert not any(message.retain for message in messages[1:])


@pytest.mark.parametrize("qos", [0, 1])
def test_a_packet_of_the_maximum_size_arrives_and_a_larger_one_frees_its_slot(feed, qos):
    fits = "x" * (100 - len(mqtt_wire.publish(V5, feed.topic, "", qos, 1)))
    client = feed.watch_mqtt(qos, maximum_packet_size=100, receive_maximum=1)
    publisher = feed.mqtt()
    for payload in (fits + "y", fits, fits + "y", "last"):
        publisher.publish(feed.topic, payload, qos)
    exact, last = client.consume(2)
    assert (exact.size, last.payload) == (100, b"last")


@pytest.mark.slow
def test_queued_and_retained_messages_lose_expiry_while_they_wait(feed):
    feed.watch_mqtt(identifier="away", **lasting(V5)).disconnect()
    publisher = feed.mqtt()
    publisher.publish(f"{feed.root}/brief", "brief", expiry=1, retain=True)
    publisher.publish(f"{feed.root}/long", "long", expiry=1000, retain=True)
    time.sleep(2.1)

    for client in (feed.mqtt("away", **lasting(V5)), feed.watch_mqtt()):
        (message,) = client.consume()
        assert message.payload == b"long" and 0 < message.properties["expiry"] <= 998
        client.expect_quiet()


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20], ids=["every byte alone", "all at once"])
def test_a_stream_means_the_same_however_it_is_cut_and_aliases_stay_with_their_connection(
    broker, feed, piece_bytes
):
    other = f"{feed.root}/b"
    stream = (
        feed.owner.mqtt_connect(V5, "cut", topic_alias_maximum=10)
        + mqtt_wire.subscribe(V5, 1, [(feed.filter, 0)])
        + mqtt_wire.publish(V5, feed.topic, "sets", alias=3)
        + mqtt_wire.publish(V5, "", "uses", alias=3)
        + mqtt_wire.publish(V5, other, "changes", alias=3)
        + mqtt_wire.publish(V5, "", "stored", qos=1, packet_id=2, alias=3)
    )
    client = broker.dial_mqtt()
    for start in range(0, len(stream), piece_bytes):
        client.send(stream[start : start + piece_bytes])

    assert client.next(Kind.CONNACK).reason == 0
    assert client.next(Kind.SUBACK).reasons == [0]
    client.expect_ack(Kind.PUBACK, 2)
    assert sorted((message.payload, message.topic, message.properties) for message in client.consume(4)) == [
        (b"changes", other, {}),
        (b"sets", feed.topic, {}),
        (b"stored", other, {}),
        (b"uses", feed.topic, {}),
    ]
    successor = feed.mqtt("cut")
    successor.send_publish("", "stale", alias=3)
    successor.expect_ended(0x82)
