"""Each way in which the broker refuses an MQTT client after CONNACK, with its reason code."""

import pytest

from support import Feed, mqtt_wire, payloads, shared_grant, wait_until
from support.mqtt_wire import NO_LOCAL, V3, V5, Kind, packet, publish, subscribe, u16

TOO_LONG = "x" * 600

MALFORMED = {
    "a wildcard in a topic": lambda version: publish(version, "a/+"),
    "a control character in a topic": lambda version: publish(version, "a\x01"),
    "a non-character in a topic": lambda version: publish(version, "a\uffff"),
    "a topic that is no UTF-8": lambda version: publish(version, b"a\xff"),
    "a misplaced wildcard in a filter": lambda version: subscribe(version, 1, [("a/#/b", 0)]),
    "a control character in a filter": lambda version: subscribe(version, 1, [("a\x00", 0)]),
    "reserved subscription options": lambda version: subscribe(version, 1, [("a", 0x80)]),
    "QoS 3": lambda version: publish(version, "a", qos=3, packet_id=1),
    "a topic that runs past its packet": lambda _: packet(Kind.PUBLISH, u16(9) + b"a"),
    "PUBREL without its flag": lambda _: packet(Kind.PUBREL, u16(1), flags=0),
    "PINGREQ with a body": lambda _: packet(Kind.PINGREQ, b"x"),
    "a length of five bytes": lambda _: b"\x30\xff\xff\xff\xff\x01",
}
OUT_OF_TURN = {
    "a second CONNECT": lambda version: mqtt_wire.connect(version, "again", "a", "b"),
    "a server's packet": lambda _: packet(Kind.PINGRESP),
    "the packet ID 0": lambda version: publish(version, "a", qos=1, packet_id=0),
    "SUBSCRIBE without a filter": lambda version: subscribe(version, 1, []),
}
ONLY_IN_5 = {
    "the alias 0": (publish(V5, "a", alias=0), 0x94),
    "an alias above the maximum": (publish(V5, "a", alias=17), 0x94),
    "an alias without a topic": (publish(V5, "", alias=1), 0x82),
    "a property twice": (publish(V5, "a", content_type=["a", "b"]), 0x82),
    "a Subscription Identifier from a client": (publish(V5, "a", identifier=1), 0x82),
    "No Local in a shared subscription": (subscribe(V5, 1, [("$share/g/a", 1 | NO_LOCAL)]), 0x82),
    "AUTH": (packet(Kind.AUTH), 0x82),
    "raising the expiry from 0": (mqtt_wire.disconnect(session_expiry=10), 0x82),
}


def test_a_bad_packet_ends_its_own_connection_after_the_earlier_answers(feed, version):
    bystander = feed.watch_mqtt(version=version)
    cases = {name: (make(version), 0x81) for name, make in MALFORMED.items()}
    cases |= {name: (make(version), 0x82) for name, make in OUT_OF_TURN.items()}
    for name, (bad, reason) in (cases | ONLY_IN_5 if version == V5 else cases).items():
        print(name)
        client = feed.mqtt(version=version)
        before, after = publish(version, feed.topic, name, 1, 1), publish(version, feed.topic, "late", 1, 2)
        client.send(before + bad + after)
        assert client.next(Kind.PUBACK).packet_id == 1
        client.expect_ended(reason)
        assert payloads(bystander.consume()) == [name]
    bystander.expect_quiet()


def test_the_size_limit_is_announced_and_enforced_from_the_fixed_header(make_broker, version):
    feed = Feed(make_broker(mqtt=True, limits={"max_payload_bytes": 2048}))
    client = feed.mqtt(version=version)
    assert version == V3 or client.connack.properties["maximum_packet_size"] == 2048
    fits = "x" * (2048 - 1 - len(publish(version, feed.topic, "", 1, 1)))
    assert len(publish(version, feed.topic, fits, 1, 1)) == 2048
    client.publish(feed.topic, fits)
    client.send(publish(version, feed.topic, fits + "x", 1, 2)[:3])
    client.expect_ended(0x95)


@pytest.mark.parametrize("qos, answer", [(1, Kind.PUBACK), (2, Kind.PUBREC)])
def test_refused_publishes_are_answered_in_order_and_the_connection_stays(feed, qos, answer):
    watcher = feed.watch()
    client = feed.mqtt()
    attempts = [
        (feed.topic, {}, 0),
        ("elsewhere", {}, 0x87),
        ("$SYS/x", {}, 0x87),
        (TOO_LONG, {}, 0x90),
        (TOO_LONG, {"alias": 1}, 0x90),
        ("", {"alias": 1}, 0x90),
        ("elsewhere", {"alias": 2}, 0x87),
        (feed.topic, {"alias": 3}, 0),
        ("", {"alias": 2}, 0x87),
        (feed.topic, {"user": [("pssp-topic", "forged")]}, 0x83),
        (feed.topic, {"user": [("mqtt-content-type", "forged")]}, 0x83),
        (feed.topic, {"user": [("large", "x" * 9000)]}, 0x83),
        (feed.topic, {}, 0),
    ]
    numbered = list(enumerate(attempts, 1))
    client.send(b"".join(publish(V5, topic, str(n), qos, n, **more) for n, (topic, more, _) in numbered))
    for number, (_, _, reason) in numbered:
        reply = client.next(answer)
        assert (reply.packet_id, reply.reason) == (number, reason)
        assert ("reason_string" in reply.properties) == (reason != 0)
    assert payloads(watcher.consume(3)) == ["1", "8", "13"]
    feed.expect_sentinel(watcher)


def test_a_client_that_wants_no_problem_information_gets_the_code_alone(feed):
    client = feed.mqtt(request_problem_information=0)
    assert client.expect_ack(Kind.PUBACK, client.send_publish("elsewhere", qos=1), 0x87).properties == {}


def test_in_3_1_1_a_refused_publish_closes_and_the_log_names_its_topic(broker, feed, topic):
    watcher = feed.watch()
    client = feed.mqtt(version=V3)
    mark = len(broker.log)
    topics = [feed.topic, topic, feed.topic]
    client.send(b"".join(publish(V3, to, str(n), 1, n) for n, to in enumerate(topics, 1)))
    assert [(reply.kind, reply.packet_id) for reply in client.read_to_end()] == [(Kind.PUBACK, 1)]
    assert payloads(watcher.consume(1)) == ["1"]
    feed.expect_sentinel(watcher)
    broker.wait_for_log(rf"publish_not_authorized.*{topic}\b", mark)


def test_a_refused_qos_0_publish_is_dropped_and_kept_for_the_operator(broker, feed, version):
    client = feed.watch_mqtt(0, version=version)
    client.send(publish(version, "elsewhere", "no") + publish(version, feed.topic, "yes"))
    assert client.next().payload == b"yes"
    refusal = broker.call("getPrincipal", clientId=feed.owner.client_id)["lastRefusal"]
    assert (refusal["reason"], refusal["subject"]) == ("publish_not_authorized", "elsewhere")


def test_the_limit_on_topics(make_broker, version):
    feed = Feed(make_broker(mqtt=True, limits={"max_topics": 1}))
    client = feed.mqtt(version=version)
    topics = [feed.topic, f"{feed.root}/new", feed.topic]
    client.send(b"".join(publish(version, topic, "", 1, n) for n, topic in enumerate(topics, 1)))
    if version == V5:
        assert [client.next(Kind.PUBACK).reason for _ in topics] == [0, 0x97, 0]
    else:
        assert [reply.packet_id for reply in client.read_to_end()] == [1]


def test_full_storage_ends_the_connection_so_that_the_client_tries_again(make_broker, version):
    feed = Feed(make_broker(mqtt=True, retention={"max_bytes": 16 << 20, "when_full": "refuse"}))
    feed.broker.provision(grants=[shared_grant("workers", feed.filter)])
    feed.publisher.publish_until_full(feed.topic, bytes(1_000_000), at_most=100)
    client = feed.mqtt(version=version)
    client.send_publish(feed.topic, bytes(1_000_000), qos=1)
    client.expect_ended(0x97)


def test_one_publish_more_than_the_receive_maximum(make_broker):
    feed = Feed(make_broker(mqtt=True, limits={"max_unacked_publishes": 4}))
    client = feed.mqtt()
    assert client.connack.properties["receive_maximum"] == 4
    for _ in range(3):
        ids = [client.send_publish(feed.topic, qos=2) for _ in range(4)]
        for packet_id in ids:
            client.expect_ack(Kind.PUBREC, packet_id)
        client.send(b"".join(mqtt_wire.ack(Kind.PUBREL, packet_id) for packet_id in ids))
        for packet_id in ids:
            client.expect_ack(Kind.PUBCOMP, packet_id)
    for _ in range(4):
        client.expect_ack(Kind.PUBREC, client.send_publish(feed.topic, qos=2))
    client.send_publish(feed.topic, qos=1)
    client.expect_ended(0x93)

    # 3.1.1 has no such limit, so its client only waits, and unreleased IDs do not hold up their PUBRELs.
    old = feed.mqtt(version=V3)
    for packet_id in [old.send_publish(feed.topic, qos=2) for _ in range(20)]:
        assert old.next(Kind.PUBREC).packet_id == packet_id
    old.publish(feed.topic, qos=2)


def test_each_filter_of_a_subscribe_gets_its_own_code(broker, feed, version):
    work = f"{feed.root}/work/+"
    worker = broker.provision(
        grants=[{"filter": feed.filter, "mode": "broadcast"}, shared_grant("workers", work)]
    )
    filters = [
        (feed.filter, 2, 2),
        (feed.topic, 1, 0x87),
        ("#", 1, 0x87),
        (TOO_LONG, 1, 0x8F),
        (f"$share/workers/{feed.filter}", 1, 0x87),
        (f"$share/other-workers/{work}", 1, 0x87),
        (f"$share/workers/{work}", 0, 0x83),
        (work, 0, 0x83),
        *[(work, 1 | NO_LOCAL, 0x83)] * (version == V5),
        (f"$share/workers/{work}", 2, 1),
    ]
    client = broker.connect_mqtt(worker, version=version)
    client.send(subscribe(version, 1, [(text, options) for text, options, _ in filters]))
    expected = [code if version == V5 else min(code, 0x80) for _, _, code in filters]
    assert client.next(Kind.SUBACK).reasons == expected


def test_a_narrowable_grant_allows_the_filters_within_it_and_no_wider(broker):
    grant = {"filter": "home/+/+", "mode": "broadcast", "narrowable": True}
    client = broker.connect_mqtt(broker.provision(grants=[grant]))
    assert client.subscribe("home/+/+", "home/hall/+", "home/#", "+/hall/lamp") == [1, 1, 0x87, 0x87]


def test_the_limit_on_subscriptions(make_broker, version):
    broker = make_broker(mqtt=True, limits={"subscriptions_per_principal": 2})
    client = broker.connect_mqtt(broker.provision(publish=["c"], subscribe=["a", "b", "c"]), version=version)
    assert client.subscribe("a", "b", "c", "c", "a") == [1, 1, *[0x97 if version == V5 else 0x80] * 2, 1]
    client.unsubscribe("a")
    assert client.subscribe("c") == [1]
    client.publish("c", "now")
    assert payloads(client.consume()) == ["now"]


@pytest.mark.slow
def test_silence_ends_a_connection_unless_its_keepalive_is_0(feed):
    patient = feed.mqtt(keep_alive=0)
    for client in [feed.mqtt(version=version, keep_alive=1) for version in (V3, V5)]:
        client.expect_ended(0x8D)
    patient.ping()


def test_the_broker_stops(make_broker):
    feed = Feed(make_broker(mqtt=True))
    clients = [feed.mqtt(version=version) for version in (V3, V5)]
    feed.broker.stop()
    for client in clients:
        client.expect_ended(0x8B)


def test_a_revoked_grant_ends_the_connection_and_an_added_one_does_not(broker, feed, topic, version):
    client = feed.watch_mqtt(version=version)
    assert client.subscribe(topic) != [1]
    grant = {"filter": topic, "mode": "broadcast"}
    broker.call("updateGrants", clientId=feed.owner.client_id, add=[grant])
    assert client.subscribe(topic) == [1]
    broker.call("updateGrants", clientId=feed.owner.client_id, remove=[grant])
    client.expect_ended(0x87)


def test_an_operator_closes_the_connection(broker, feed, version):
    client = feed.mqtt(version=version)

    def find():
        connections = broker.manage().items("listConnections")
        return [each for each in connections if each["clientId"] == feed.owner.client_id]

    (connection,) = wait_until(find, "the connection")
    broker.call("closeConnection", connectionId=connection["connectionId"])
    client.expect_ended(0x98)


@pytest.mark.slow
def test_a_group_member_that_does_not_answer_is_ended_and_its_work_returns(broker, feed):
    worker = broker.provision(grants=[shared_grant("impatient", feed.filter)])
    silent = broker.connect_mqtt(worker)
    silent.subscribe(f"$share/impatient/{feed.filter}")
    feed.publish("job")
    silent.next()
    silent.expect_ended(0x97)
    successor = broker.connect_mqtt(worker)
    successor.subscribe(f"$share/impatient/{feed.filter}")
    assert successor.next().payload == b"job"
