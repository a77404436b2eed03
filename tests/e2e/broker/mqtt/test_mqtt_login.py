"""From the first byte to CONNACK."""

import socket
import ssl

import pytest

from support import Principal, mqtt_wire, unique
from support.certificates import trusting
from support.mqtt_wire import V3, V5, Kind, Will


def connack_of(broker, version, connect):
    client = broker.dial_mqtt(version)
    client.send(connect)
    return client.next(Kind.CONNACK)


def expect_refused(broker, version, connect, in_3_1_1, in_5):
    """None stands for no CONNACK at all."""
    client = broker.dial_mqtt(version)
    client.send(connect)
    code = in_5 if version == V5 else in_3_1_1
    answers = client.read_to_end()
    assert [(each.kind, each.reason) for each in answers] == ([] if code is None else [(Kind.CONNACK, code)])
    return answers


def test_there_are_three_ways_to_name_a_principal(broker, feed, version):
    client_id = unique("meter")
    members = {"clientId": client_id, "username": "alice", "kind": "device", "publishTopics": []}
    meter = Principal.from_json(broker.call("provisionPrincipal", **members, subscribeTopics=[]))
    owner = feed.owner
    for identifier, user_name, password, code in [
        ("any text", f"{client_id}/alice", meter.password, 0),
        (client_id, "alice", meter.password, 0),
        ("any text", owner.username, owner.password, 0),
        (client_id, owner.username, owner.password, 0),
        (client_id, owner.username, meter.password, 4),
        ("any text", "alice", meter.password, 4),
        ("any text", client_id, meter.password, 4),
        (client_id, f"{client_id}/bob", meter.password, 4),
        (client_id, "/", meter.password, 4),
        (client_id, "alice", None, 4),
        (client_id, None, None, 4),
    ]:
        connack = connack_of(broker, version, mqtt_wire.connect(version, identifier, user_name, password))
        assert connack.reason == (0x86 if code and version == V5 else code), (identifier, user_name)


@pytest.mark.parametrize("identifier, pattern", [("sensor", "{}"), ("any text", "{}"), ("sensor", "{}/x")])
def test_a_password_that_is_sent_as_the_user_name_is_not_logged(make_broker, identifier, pattern):
    broker = make_broker(mqtt=True)
    meter, secret = broker.provision(), "correct-horse-battery"
    swapped = mqtt_wire.connect(V5, identifier, pattern.format(secret), meter.username)
    expect_refused(broker, V5, swapped, 4, 0x86)
    assert identifier in broker.wait_for_log("unknown client ID")
    expect_refused(broker, V5, mqtt_wire.connect(V5, meter.client_id, secret, meter.username), 4, 0x86)
    assert f"client_id={meter.client_id} " in broker.wait_for_log("wrong username")
    assert secret not in broker.log


def test_connack_announces_the_limits_and_what_was_changed(broker, feed):
    limits = {"receive_maximum": 8192, "maximum_packet_size": 1 << 20, "topic_alias_maximum": 16}
    assert broker.connect_mqtt(feed.owner, session_expiry=60).connack.properties == limits
    first, second = (broker.connect_mqtt(feed.owner, "", session_expiry=0xFFFFFFFF).connack for _ in range(2))
    assigned = "assigned_client_identifier"
    assert first.properties.pop(assigned) != second.properties[assigned]
    assert first.properties == {**limits, "session_expiry": 30 * 24 * 3600}


def test_a_connect_that_cannot_be_served_gets_its_code(broker, feed, version):
    connect = feed.owner.mqtt_connect
    good = connect(version)
    expect_refused(broker, version, connect(version, "c" * 257), 2, 0x85)
    expect_refused(broker, version, connect(version, will=Will("elsewhere")), 5, 0x87)
    expect_refused(broker, version, connect(version, will=Will("$presence/x")), 5, 0x87)
    expect_refused(broker, version, connect(version, will=Will("t" * 513)), 5, 0x90)
    expect_refused(broker, version, connect(version, will=Will(feed.filter)), None, 0x81)
    expect_refused(broker, version, good.replace(b"MQTT", b"MQTX"), None, None)
    expect_refused(broker, version, mqtt_wire.packet(Kind.PINGREQ), None, None)
    # It is refused from its first bytes, although the rest never comes.
    expect_refused(broker, version, b"\x10" + mqtt_wire.varint(128 * 1024) + good[2:11], None, 0x95)
    broker.wait_for_log(r"stage=login reason=frame_too_large .*protocol=mqtt")


def test_what_only_one_version_can_ask(broker, feed):
    connect = feed.owner.mqtt_connect
    expect_refused(broker, V3, connect(V3, "", clean=False), 2, None)
    expect_refused(broker, V3, mqtt_wire.packet(Kind.CONNECT, b"\0\6MQIsdp\3\2\0\0\0\1c"), 1, None)
    (connack,) = expect_refused(broker, V5, connect(V5, authentication_method="SCRAM-SHA-1"), None, 0x8C)
    assert "Password" in connack.properties["reason_string"]
    expect_refused(broker, V5, connect(V5, maximum_packet_size=15), None, 0x83)
    reserved = Will(feed.topic, properties={"user": [("pssp-reason", "x")]})
    expect_refused(broker, V5, connect(V5, will=reserved), None, 0x83)


@pytest.mark.parametrize("plane", ["mqtt", "mqtt-tls"])
@pytest.mark.parametrize("count", [1, 300])
def test_a_client_may_say_everything_at_once_and_leave(broker, feed, version, plane, count):
    watcher = feed.watch(workerID="w")
    payloads = [b"%04d" % number * 250 for number in range(count)]
    publishes = [mqtt_wire.publish(version, feed.topic, body, 1, 1 + at) for at, body in enumerate(payloads)]
    client = broker.dial_mqtt(version, plane)
    client.send(feed.owner.mqtt_connect(version) + b"".join(publishes) + mqtt_wire.disconnect())
    socket.socket.shutdown(client.socket, socket.SHUT_WR)
    assert [message.payload for message in watcher.consume(count)] == payloads


def test_what_follows_a_refused_connect_is_dropped(broker, feed, version):
    watcher = feed.watch(workerID="w")
    impostor = Principal(feed.owner.client_id, feed.owner.username, "wrong")
    packets = impostor.mqtt_connect(version) + mqtt_wire.publish(version, feed.topic, "forged", 1, 1)
    expect_refused(broker, version, packets, 4, 0x86)
    feed.expect_sentinel(watcher)


def test_logins_have_the_limits_of_pssp(make_broker):
    broker = make_broker(mqtt=True, limits={"max_connections": 1})
    broker.connect_mqtt(broker.admin)
    for version in (V3, V5):
        expect_refused(broker, version, broker.admin.mqtt_connect(version), 3, 0x89)
    broker.settings["limits"]["login_timeout_seconds"] = 1
    broker.reload()
    slow = [broker.dial_mqtt(V5, plane) for plane in ("mqtt", "mqtt-websocket")]
    slow[0].send(broker.admin.mqtt_connect(V5)[:-1])
    slow[1].send(b"GET / HTTP/1.1\r\n")
    for client in slow:
        client.expect_closed_in_silence()
    broker.wait_for_log("authentication_timeout")


def shake_hands(broker, plane, ciphers="DEFAULT", protocols=()):
    """With TLS 1.2. Returns the protocol that was agreed by ALPN."""
    context = trusting(broker.certificates.ca_file)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(ciphers)
    if protocols:
        context.set_alpn_protocols(protocols)
    with context.wrap_socket(broker.dial(plane).socket, server_hostname="localhost") as secured:
        assert not secured.session.has_ticket
        return secured.selected_alpn_protocol()


def test_tls_1_2_is_for_mqtt_alone_and_needs_a_modern_cipher(broker):
    assert shake_hands(broker, "mqtt-tls", "ECDHE-ECDSA-AES128-GCM-SHA256") is None
    assert shake_hands(broker, "mqtt-tls", protocols=["x", "mqtt"]) == "mqtt"
    assert shake_hands(broker, "mqtt-tls", protocols=["x-amzn-mqtt-ca"]) is None
    assert shake_hands(broker, "mqtt-websocket-tls", protocols=["h2", "http/1.1"]) == "http/1.1"
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        shake_hands(broker, "mqtt-tls", "ECDHE-ECDSA-AES128-SHA256")
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        shake_hands(broker, "tls")
