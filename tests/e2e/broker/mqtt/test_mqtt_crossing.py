"""Messages, headers and retained values between PSSP, MQTT 3.1.1 and MQTT 5.0."""

import pytest

from support import mqtt_wire, payloads, shared_grant
from support.mqtt_wire import V3, V5, Kind

PROPERTIES = {
    "payload_format": 1,
    "content_type": "text/plain",
    "response_topic": "replies/7",
    "correlation_data": b"\x00\xfb\xff",
    "user": [("unit", "°C"), ("empty", "")],
}
HEADERS = {
    "mqtt-payload-format": b"1",
    "mqtt-content-type": b"text/plain",
    "mqtt-response-topic": b"replies/7",
    "mqtt-correlation-data": b"APv_",
    "unit": "°C".encode(),
    "empty": b"",
}
# Around the sizes at which a length takes another byte, a message is shared, and a frame needs admission.
SIZES = [0, 1, 100, 127, 128, 600, 13_000, 16_400, 200_000]


def pssp_publish(feed, qos, payload, topic=None, **options):
    send = feed.publisher.publish if qos else feed.publisher.publish_live
    send(topic or feed.topic, payload, **options)


@pytest.mark.threads
@pytest.mark.parametrize("qos", [0, 1])
def test_every_kind_of_subscriber_gets_the_same_from_every_kind_of_publisher(feed, qos):
    bodies = [chr(65 + size % 26) * size for size in SIZES]
    native = feed.watch(qos=qos)
    others = [feed.watch_mqtt(qos, version=version) for version in (V3, V5, V5, V3)]
    others.append(feed.watch_mqtt(qos, plane="mqtt-tls"))

    def expect_all():
        assert payloads(native.consume(len(bodies)) if qos else native.take(len(bodies))) == bodies
        for client in others:
            messages = client.consume(len(bodies))
            assert payloads(messages) == bodies
            assert {(message.topic, message.qos, message.retain) for message in messages} == {
                (feed.topic, qos, False)
            }

    for body in bodies:
        pssp_publish(feed, qos, body)
    expect_all()
    for version in (V3, V5):
        packets = [mqtt_wire.publish(version, feed.topic, body, qos, n) for n, body in enumerate(bodies, 1)]
        feed.mqtt(version=version).send(b"".join(packets))
        expect_all()


@pytest.mark.parametrize("qos", [0, 1])
def test_properties_are_headers_in_both_directions(feed, qos):
    native = feed.watch(qos=qos)
    new, old = feed.watch_mqtt(qos), feed.watch_mqtt(qos, version=V3)
    for send in (
        lambda: feed.mqtt().publish(feed.topic, "body", qos, **PROPERTIES),
        lambda: pssp_publish(feed, qos, "body", headers=HEADERS),
    ):
        send()
        assert native.next().headers == HEADERS
        assert [(message.payload, message.properties) for message in (new.next(), old.next())] == [
            (b"body", PROPERTIES),
            (b"body", {}),
        ]


@pytest.mark.parametrize("qos", [0, 1])
def test_user_properties_keep_their_order_and_repeats_and_expiry_is_passed_on(feed, qos):
    watchers = [feed.watch_mqtt(qos) for _ in range(2)]  # On both cores.
    user = [("b", "1"), ("a", "2"), ("b", "3")]
    first = mqtt_wire.publish(V5, feed.topic, "", qos, 1, user=user, expiry=1000)
    feed.mqtt().send(first + mqtt_wire.publish(V5, feed.topic, "", qos, 2))
    for watcher in watchers:
        with_properties, without = watcher.consume(2)
        assert with_properties.properties["user"] == user
        assert 0 < with_properties.properties["expiry"] <= 1000
        assert without.properties == {}


@pytest.mark.parametrize("qos", [0, 1])
def test_what_a_client_could_hang_up_for_is_left_out(feed, qos):
    client = feed.watch_mqtt(qos, receive_maximum=1)
    pssp_publish(feed, qos, "a non-character in the topic", topic=f"{feed.root}/\uffff")
    headers = {"binary": b"\xff", "zero": b"\0", "mqtt-response-topic": "a/#", "kept": "yes"}
    pssp_publish(feed, qos, "odd headers", headers=headers)
    message = client.next()
    assert (message.payload, message.properties) == (b"odd headers", {"user": [("kept", "yes")]})


def test_a_pssp_subscriber_sees_qos_2_as_1(feed):
    native = feed.watch()
    feed.mqtt().publish(feed.topic, "once", qos=2)
    message = native.next()
    assert (message.payload, message.qos, message.sequence) == (b"once", 1, 1)


def test_both_protocols_have_the_same_retained_values(feed, version):
    feed.publisher.publish(f"{feed.root}/pssp", "from PSSP", retain=True)
    feed.mqtt(version=version).publish(f"{feed.root}/mqtt", "from MQTT", retain=True)
    both = ["from MQTT", "from PSSP"]
    assert sorted(payloads(feed.watch(retained=True).until_end("retained"))) == both
    assert sorted(payloads(feed.watch_mqtt(version=version).consume(2))) == both

    feed.mqtt(version=version).publish(f"{feed.root}/pssp", "", retain=True)
    assert payloads(feed.watch(retained=True, workerID="later").until_end("retained")) == ["from MQTT"]


@pytest.mark.parametrize("qos", [0, 1])
def test_workers_of_both_protocols_share_one_group(broker, feed, version, qos):
    worker = broker.provision(grants=[shared_grant("workers", feed.filter)])
    native = broker.connect(worker).subscribe(feed.filter)
    named, plain = (broker.connect_mqtt(worker, version=version) for _ in range(2))
    assert named.subscribe(f"$share/workers/{feed.filter}") == plain.subscribe(feed.filter) == [1]
    jobs = [str(number) for number in range(9)]
    for job in jobs:
        pssp_publish(feed, qos, job)
    assert sorted(payloads(native.take(3) + named.consume(3) + plain.consume(3))) == jobs


def test_a_failing_puback_makes_a_dead_letter_at_once(broker, feed):
    worker = broker.provision(grants=[shared_grant("other-workers", feed.filter)])
    dead = "$dead/other-workers"
    letters = broker.connect(broker.provision(subscribe=[dead])).subscribe(dead)
    client = broker.connect_mqtt(worker)
    client.subscribe(feed.filter)
    feed.publish("unreadable")
    client.send(mqtt_wire.ack(Kind.PUBACK, client.next().packet_id, 0x99))
    letter = letters.next()
    assert (letter.payload, letter.headers["pssp-topic"]) == (b"unreadable", feed.topic.encode())
    broker.wait_for_log(rf'became a dead letter .* topic={feed.topic} .*"MQTT reason code 0x99"')
    client.expect_quiet()


@pytest.mark.parametrize("qos", [0, 2])
def test_empty_and_extreme_properties_arrive_unchanged_live_and_retained(feed, qos):
    client = feed.watch_mqtt(2)
    for properties in [
        {"content_type": "", "correlation_data": b"", "payload_format": 0, "user": [("", "")]},
        {"correlation_data": bytes(range(256)), "user": [("mark", "\ufeffkept")]},
        {"content_type": "x" * 8000},
    ]:
        client.publish(feed.topic, "value", qos, retain=True, **properties)
        assert client.consume()[0].properties == properties
        assert feed.watch_mqtt(2).next().properties == properties
