"""Framing, and what a wrong frame costs: its own connection."""

import struct

import pytest

from support import Type, wire
from support.wire import frame

MIB = 1 << 20


def raw_publish(flags, *parts):
    return frame(Type.PUBLISH, b"".join(parts), flags)


def subscribe_with(text):
    return frame(Type.SUBSCRIBE, b'{"subscriptionId":5,"filter":"a","qos":0' + text + b"}")


MALFORMED = {
    "unknown type": frame(0x7F),
    "type zero": frame(0),
    "a broker's frame": frame(Type.PUBACK, bytes(16)),
    "READY": frame(Type.READY),
    "second CONNECT": wire.json_frame(Type.CONNECT, {"clientId": "a", "username": "a", "password": "a"}),
    "PING with a flag": frame(Type.PING, flags=1),
    "PING of nine bytes": frame(Type.PING, bytes(9)),
    "DISCONNECT with a body": frame(Type.DISCONNECT, b"x"),
    "PUBLISH empty": raw_publish(0),
    "PUBLISH with an unknown flag": raw_publish(0x08, b"\x00\x01a"),
    "PUBLISH topic cut short": raw_publish(0, b"\x00\x09a"),
    "PUBLISH ID cut short": raw_publish(wire.QOS1, bytes(5)),
    "PUBLISH ID zero": wire.publish("a", publish_id=0),
    "PUBLISH ID 2^53": wire.publish("a", publish_id=1 << 53),
    "PUBLISH expiry at QoS 0": wire.publish("a", expiry=5),
    "PUBLISH expiry zero": wire.publish("a", publish_id=1, expiry=0),
    "PUBLISH headers cut short": raw_publish(wire.HEADERS, b"\x00\x01a", b"\x00\x20\x01k"),
    "PUBLISH header value cut short": raw_publish(
        wire.HEADERS, b"\x00\x01a", b"\x00\x05\x01k\x00\x09v", bytes(20)
    ),
    "PUBLISH headers over 8 KiB": wire.publish("a", headers={"k": bytes(8192 - 3)}),
    "SUBSCRIBE not JSON": frame(Type.SUBSCRIBE, b"subscribe"),
    "SUBSCRIBE an array": frame(Type.SUBSCRIBE, b"[]"),
    "SUBSCRIBE two documents": frame(Type.SUBSCRIBE, b'{"subscriptionId":5,"filter":"a","qos":0}{}'),
    "SUBSCRIBE repeated member": subscribe_with(b',"filter":"b"'),
    "SUBSCRIBE not UTF-8": subscribe_with(b',"workerID":"\xff"'),
    "SUBSCRIBE nested too deep": subscribe_with(b',"from":' + b"[" * 5000 + b"]" * 5000),
    "SUBSCRIBE without ID": wire.json_frame(Type.SUBSCRIBE, {"filter": "a", "qos": 0}),
    "SUBSCRIBE ID zero": wire.json_frame(Type.SUBSCRIBE, {"subscriptionId": 0, "filter": "a", "qos": 0}),
    "SUBSCRIBE ID 2^32": wire.json_frame(
        Type.SUBSCRIBE, {"subscriptionId": 1 << 32, "filter": "a", "qos": 0}
    ),
    "UNSUBSCRIBE without ID": wire.json_frame(Type.UNSUBSCRIBE, {}),
    "MSGACK without ranges": wire.msgack(1),
    "MSGACK cut short": frame(Type.MSGACK, bytes(15)),
    "MSGNACK cut short": frame(Type.MSGNACK, bytes(15)),
    "MSGNACK with an unknown flag": wire.msgnack(1, 1, flags=0x02),
    "MSGWAIT too long": frame(Type.MSGWAIT, bytes(13)),
    "REQUEST without id": wire.json_frame(Type.REQUEST, {"op": "stats"}),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_frame_is_fatal_to_that_connection_alone(broker, name):
    bystanders = [broker.connect(broker.admin) for _ in range(2)]
    client = broker.connect(broker.admin)
    client.send(MALFORMED[name])
    assert "retryAfterMs" not in client.expect_fatal("protocol_error")
    for bystander in bystanders:
        bystander.ping()


@pytest.mark.parametrize("security", ["aes-only", "plaintext", "tls"])
@pytest.mark.parametrize(
    "frame_type, length",
    [
        (Type.PUBLISH, MIB + 8720 + 1),
        (Type.PUBLISH, 2**32 - 1),
        (Type.SUBSCRIBE, 65537),
        (Type.MSGACK, 65548),
    ],
)
def test_oversized_frame_is_refused_from_its_header(broker, security, frame_type, length):
    client = broker.connect(broker.admin, security)
    client.send(struct.pack(">IBB", length, frame_type, 0))
    client.expect_fatal("frame_too_large")


def test_largest_publish_is_delivered_and_one_more_byte_is_not(broker, topic):
    longest = topic + "/" + "t" * (511 - len(topic))
    client = broker.connect(broker.provision(publish=[longest], subscribe=[longest]))
    subscription = client.subscribe(longest)
    payload, headers = bytes(range(256)) * 4096, {"k": b"v" * (8192 - 4)}
    assert len(payload) == client.connack["maxPayloadBytes"]
    client.publish(longest, payload, headers=headers, expiry=600)
    message = subscription.next()
    assert (message.topic, message.headers, message.payload == payload) == (longest, headers, True)

    client.send_publish(longest, payload + b"!")
    client.expect_fatal("frame_too_large")


@pytest.mark.parametrize("body", [b"", b"\x00", b"12345678"])
def test_ping_is_echoed(broker, body):
    client = broker.connect(broker.admin)
    client.send(frame(Type.PING, body))
    assert client.expect(Type.PONG).body == body


def test_fatal_error_survives_the_input_that_follows_it(broker):
    client = broker.connect(broker.admin)
    client.send(frame(0x7F) + frame(Type.PING) * 100_000)
    client.expect_fatal("protocol_error")
    assert not client.pending(Type.PONG)


@pytest.mark.threads
def test_disconnect_handles_what_came_before(feed):
    viewer, client = feed.watch(), feed.connect()
    publishes = b"".join(wire.publish(feed.topic, "stored", n) for n in range(1, 201))
    client.send(publishes + wire.publish(feed.topic, "live") + frame(Type.DISCONNECT))
    client.expect_closed()
    assert sorted(message.sequence for message in viewer.take(201)) == list(range(201))


def test_half_a_frame_is_not_published(feed):
    viewer, client = feed.watch(), feed.connect()
    client.send(wire.publish(feed.topic, "cut short", 1)[:-1])
    client.close()
    assert feed.publish("whole") == [1]
    assert viewer.next().payload == b"whole"
