"""Lasting and passing MQTT sessions, with their packet IDs, through reconnects, stops and crashes."""

import sqlite3
import time
from contextlib import closing

import pytest

from support import Feed, mqtt_wire, payloads, wait_until
from support.disks import FaultyDisk, SmallDisk
from support.mqtt_wire import V5, Kind, Will

LASTING = {"clean": False, "session_expiry": 3600}


@pytest.fixture
def own_feed(make_broker):
    """On a broker that the test may stop."""
    return Feed(make_broker(mqtt=True))


def resume(feed, **options):
    client = feed.mqtt("device", **{**LASTING, **options})
    assert client.connack.session_present
    return client


def expect_no_session(feed):
    client = feed.mqtt("device", **LASTING)
    assert not client.connack.session_present
    client.expect_quiet()


def test_a_subscription_keeps_its_options_and_its_backlog_across_a_crash(own_feed):
    feed = own_feed
    client = feed.mqtt("device", **LASTING)
    assert not client.connack.session_present
    options = 2 | mqtt_wire.NO_LOCAL | mqtt_wire.RETAIN_AS_PUBLISHED
    assert client.subscribe(feed.filter, options=options, identifier=77) == [2]
    client.publish(feed.topic, "its own")
    feed.broker.crash_and_restart()
    feed.mqtt().publish(feed.topic, "waited", qos=2, retain=True)

    client = resume(feed)
    (message,) = client.consume()
    assert (message.payload, message.qos, message.retain, message.dup) == (b"waited", 2, True, False)
    assert message.properties == {"identifier": 77}
    assert client.unsubscribe(feed.filter) == [0]
    feed.broker.crash_and_restart()
    feed.publish("nobody's")
    resume(feed).expect_quiet()
    assert feed.cursors() == []


def test_nothing_waits_for_an_absent_qos_0_subscription(feed):
    feed.watch_mqtt(0, identifier="device", **LASTING).disconnect()
    feed.publish("missed")
    client = resume(feed)
    feed.publish("live")
    assert payloads([client.next()]) == ["live"]


def test_only_a_lasting_session_gets_a_devices_waiting_commands(broker, feed):
    device = broker.provision(kind="device", subscribe=[feed.filter])
    feed.publish("command")
    passing = broker.connect_mqtt(device, "device")
    passing.subscribe(feed.filter)
    passing.expect_quiet()
    passing.disconnect()

    lasting = broker.connect_mqtt(device, "device", **LASTING)
    lasting.subscribe(feed.filter)
    assert payloads(lasting.consume()) == ["command"]


def test_clean_start_ends_the_session_and_its_cursors_and_no_others(feed):
    feed.watch().unsubscribe()
    feed.watch_mqtt(identifier="device", **LASTING).disconnect()
    feed.publish("owed")
    assert len(feed.cursors()) == 2
    client = feed.mqtt("device")
    assert not client.connack.session_present
    client.subscribe(feed.filter)
    client.expect_quiet()
    client.disconnect()
    assert [cursor["workerID"] for cursor in feed.cursors()] == ["w"]
    expect_no_session(feed)


@pytest.mark.parametrize("how", ["connect", "disconnect", "time"])
def test_a_session_ends_when_its_expiry_says(feed, how):
    client = feed.watch_mqtt(identifier="device", **LASTING)
    if how == "connect":
        client.close()
        feed.publish("still whole")
        client = resume(feed, session_expiry=0)
        assert payloads(client.consume()) == ["still whole"]
        client.disconnect()
    else:
        client.disconnect(session_expiry=1 if how == "time" else 0)
    wait_until(lambda: feed.cursors() == [], "the session's cursor to go")
    expect_no_session(feed)


@pytest.mark.slow
def test_expiry_does_not_run_while_the_broker_is_stopped(own_feed):
    own_feed.watch_mqtt(identifier="device", clean=False, session_expiry=3)
    own_feed.broker.stop()
    time.sleep(3)
    own_feed.broker.start()
    resume(own_feed, session_expiry=1)
    own_feed.broker.crash_and_restart()
    wait_until(lambda: own_feed.cursors() == [], "the session to expire")


def test_the_limit_counts_the_lasting_sessions_of_one_principal(make_broker):
    feed = Feed(broker := make_broker(mqtt=True, limits={"sessions_per_principal": 2}))
    for identifier in ("device", "second"):
        feed.mqtt(identifier, **LASTING).disconnect()
    broker.crash_and_restart()

    refused = broker.dial_mqtt()
    refused.send(feed.owner.mqtt_connect(V5, "third", **LASTING))
    connack = refused.next(Kind.CONNACK)
    assert connack.reason == 0x97 and "sessions_per_principal" in connack.properties["reason_string"]
    resume(feed)
    feed.mqtt("passing")
    broker.connect_mqtt(broker.provision(), "third", **LASTING)
    feed.mqtt("second").disconnect()
    feed.mqtt("third", **LASTING)


def test_a_takeover_is_allowed_at_the_connection_limit(make_broker):
    feed = Feed(make_broker(mqtt=True, limits={"connections_per_principal": 1}))
    old = feed.watch_mqtt(identifier="device", **LASTING)
    old.publish(feed.topic, "unanswered")
    first = old.next()
    new = resume(feed)
    old.expect_ended(0x8E)
    again = new.next()
    assert (again.payload, again.packet_id, again.dup) == (b"unanswered", first.packet_id, True)


def test_of_many_connections_at_once_one_gets_the_session(broker, feed):
    feed.watch_mqtt(identifier="device", **LASTING)
    clients = [broker.dial_mqtt() for _ in range(6)]
    for client in clients:
        client.send(feed.owner.mqtt_connect(V5, "device", **LASTING))
    for client in clients:
        client.next(Kind.CONNACK)
    last = resume(feed)
    for client in clients:
        assert [packet.reason for packet in client.read_to_end()] in ([], [0x8E])
    feed.publish("for the last")
    assert payloads(last.consume()) == ["for the last"]


def test_a_new_password_keeps_sessions_and_deleting_the_principal_drops_them(broker, feed):
    client_id = feed.owner.client_id
    feed.watch_mqtt(identifier="device", **LASTING).disconnect()
    feed.publish("kept")
    feed.owner.password = broker.call("rotatePassword", clientId=client_id)["password"]
    assert payloads(resume(feed).consume()) == ["kept"]

    broker.call("deletePrincipal", clientId=client_id)
    feed.owner = broker.provision(client_id, subscribe=[feed.filter])
    expect_no_session(feed)


def test_resuming_drops_a_subscription_that_is_no_longer_granted(broker, feed, topic):
    reader = broker.provision(subscribe=[feed.filter, topic])
    writer = broker.connect(broker.provision(publish=[topic]))
    client = broker.connect_mqtt(reader, "device", **LASTING)
    assert client.subscribe(feed.filter, topic) == [1, 1]
    client.disconnect()
    feed.publish("forbidden by now")
    writer.publish(topic, "granted")

    client = broker.connect_mqtt(broker.provision(reader.client_id, subscribe=[topic]), "device", **LASTING)
    assert client.connack.session_present and payloads(client.consume()) == ["granted"]
    assert client.unsubscribe(feed.filter) == [0x11]
    client.expect_quiet()


def test_a_limit_that_is_met_on_resuming_ends_the_connection_and_keeps_the_subscription(make_broker):
    feed = Feed(make_broker(mqtt=True, limits={"subscriptions_per_principal": 1}))
    feed.watch_mqtt(identifier="device", **LASTING).disconnect()
    other = feed.watch_mqtt()
    feed.publish("owed")
    resume(feed).expect_ended(0x97)
    other.disconnect()
    assert payloads(resume(feed).consume()) == ["owed"]


def test_a_members_deliveries_return_to_its_group_when_it_leaves(broker, feed):
    group = feed.group()
    member = broker.connect_mqtt(group.principal, "member", **LASTING)
    member.subscribe(f"$share/workers/{feed.filter}")
    feed.publish("work")
    member.next()
    member.close()
    other = group.join()
    assert payloads(other.consume(1)) == ["work"]
    other.unsubscribe()

    feed.publish("more")
    assert payloads(broker.connect_mqtt(group.principal, "member", **LASTING).consume()) == ["more"]


def test_one_window_is_shared_by_all_subscriptions(broker, topic):
    topics = [f"{topic}/{level}" for level in "abc"]
    owner = broker.provision(publish=topics, subscribe=topics)
    client = broker.connect_mqtt(owner, receive_maximum=2)
    client.subscribe(*topics)
    broker.connect(owner).publish_all((name, str(number)) for name in topics for number in range(10))

    out, arrived = [client.next(), client.next()], []
    client.expect_quiet()
    for _ in range(28):
        arrived.append(out.pop(0))
        client.settle(arrived[-1])
        out.append(client.next())
    client.expect_quiet()
    assert [message.packet_id for message in arrived + out] == list(range(1, 31))
    assert {message.topic for message in arrived[:12]} == set(topics), "the subscriptions take turns"


@pytest.mark.parametrize("interrupt", ["close", "crash"])
def test_outgoing_qos_2_goes_on_from_each_stage(own_feed, interrupt):
    feed = own_feed
    client, publisher = feed.watch_mqtt(2, identifier="device", **LASTING), feed.mqtt()
    for payload in ("unanswered", "released second", "released first", "completed"):
        publisher.publish(feed.topic, payload, qos=2)
    unanswered, second, first, completed = [client.next() for _ in range(4)]
    client.settle(completed)
    for message in (first, second):
        client.send(mqtt_wire.ack(Kind.PUBREC, message.packet_id))
        client.expect_ack(Kind.PUBREL, message.packet_id)
    client.close() if interrupt == "close" else feed.broker.crash_and_restart()

    client = resume(feed)
    assert [client.next(Kind.PUBREL).packet_id for _ in range(2)] == [first.packet_id, second.packet_id]
    again = client.next()
    assert (again.payload, again.packet_id, again.dup) == (b"unanswered", unanswered.packet_id, True)
    client.expect_quiet()


def test_the_id_of_a_qos_2_message_that_is_gone_is_released(make_broker):
    broker = make_broker(start=False, mqtt=True)
    broker.service.entry["permissions"] = sorted({*broker.service.entry["permissions"], "message.erase"})
    feed = Feed(broker.start())
    client = feed.watch_mqtt(2, identifier="device", **LASTING)
    feed.mqtt().publish(feed.topic, "erased", qos=2)
    packet_id = client.next().packet_id
    client.close()
    broker.call("eraseMessages", filter=feed.topic)

    client = resume(feed)
    assert client.next(Kind.PUBREL).packet_id == packet_id
    client.expect_quiet()


def test_retained_values_at_qos_2_come_once_across_a_crash(own_feed):
    feed = own_feed
    publisher = feed.mqtt()
    for level in "abcde":
        publisher.publish(f"{feed.root}/{level}", level, qos=2, retain=True)
    client = feed.watch_mqtt(2, identifier="device", receive_maximum=1, **LASTING)
    assert payloads(client.consume(2)) == ["a", "b"]
    unanswered = client.next()
    feed.broker.crash_and_restart()

    client = resume(feed)
    rest = client.consume(3)
    assert payloads(rest) == ["c", "d", "e"] and all(message.retain for message in rest)
    assert (rest[0].packet_id, rest[0].dup) == (unanswered.packet_id, True)
    client.expect_quiet()


def test_a_passing_session_forgets_its_qos_2_ids(feed):
    watcher = feed.watch()
    for payload in ("first", "second"):
        client = feed.mqtt("device")
        for _ in range(2):
            client.send_publish(feed.topic, payload, qos=2, packet_id=7)
            client.expect_ack(Kind.PUBREC, 7)
    assert payloads(watcher.consume(2)) == ["first", "second"]
    feed.expect_sentinel(watcher)


def test_a_pubrel_that_follows_its_publish_unanswered_is_answered_in_order(feed):
    client = feed.mqtt("device", **LASTING)
    client.send(mqtt_wire.publish(V5, feed.topic, "once", 2, 7) + mqtt_wire.ack(Kind.PUBREL, 7))
    assert [client.next(kind).reason for kind in (Kind.PUBREC, Kind.PUBCOMP)] == [0, 0]


@pytest.mark.parametrize("step", ["CONNACK", "SUBACK", "PUBREC", "PUBCOMP", "PUBREL"])
def test_a_lasting_session_is_answered_only_after_the_sync(make_broker, step):
    broker = make_broker(setup=False, mqtt=True)
    disk = FaultyDisk(broker)
    feed = Feed(broker.setup().start())
    client = feed.watch_mqtt(2, identifier="device", **LASTING)
    client.send_publish(feed.topic, "unreleased", qos=2, packet_id=7)
    client.expect_ack(Kind.PUBREC, 7)
    delivery = client.next()
    packet = {
        "CONNACK": feed.owner.mqtt_connect(V5, "other", will=Will(feed.topic), **LASTING),
        "SUBACK": mqtt_wire.subscribe(V5, 1, [(feed.filter, 1)]),
        "PUBREC": mqtt_wire.publish(V5, feed.topic, "new", 2, 8),
        "PUBCOMP": mqtt_wire.ack(Kind.PUBREL, 7),
        "PUBREL": mqtt_wire.ack(Kind.PUBREC, delivery.packet_id),
    }[step]
    client = broker.dial_mqtt() if step == "CONNACK" else client
    with disk.syncs("stall"):
        client.send(packet)
        disk.wait_for_stall()
        client.pump_for(0.2)
        assert not client.packets
    client.next(Kind[step])


def test_a_session_works_off_its_backlog_on_a_full_disk(make_broker):
    broker = make_broker(setup=False, mqtt=True)
    with closing(SmallDisk(broker, 64 << 20)) as disk:
        feed = Feed(broker.setup().start())
        feed.watch_mqtt(2, identifier="device", **LASTING).disconnect()
        feed.mqtt().publish(feed.topic, "owed", qos=2)
        disk.fill()
        feed.publisher.publish_until_full(f"{feed.root}/filler", "x" * 500_000, at_most=100)
        assert payloads(resume(feed).consume()) == ["owed"]
        broker.stop()


def test_a_restored_session_swallows_no_message_for_an_id_that_was_released_since(own_feed, tmp_path):
    feed, broker = own_feed, own_feed.broker
    client = feed.watch_mqtt(identifier="device", **LASTING)
    client.send_publish(feed.topic, "in the backup", qos=2, packet_id=7)
    client.expect_ack(Kind.PUBREC, 7)
    broker.kill()
    broker.offline("backup", "--output", backup := tmp_path / "backup.db")
    broker.offline("restore", "--from", backup)
    broker.start()

    client = resume(feed)
    client.publish(feed.topic, "after the restore", qos=2, packet_id=7)
    assert payloads(client.consume(2)) == ["in the backup", "after the restore"]


@pytest.mark.parametrize("salvages", [False, True])
def test_a_damaged_session_is_found_by_verify_and_costs_no_other(own_feed, tmp_path, salvages):
    feed, broker = own_feed, own_feed.broker
    feed.mqtt("device", **LASTING)
    feed.mqtt("sound", **LASTING)
    broker.stop()
    with closing(sqlite3.connect(broker.database)) as database, database:
        database.execute("UPDATE mqtt_sessions SET state = zeroblob(20) WHERE client_identifier = 'device'")

    report = broker.offline("verify", status=1)
    assert "mqtt_sessions" in report.stdout
    if salvages:
        broker.offline("salvage", "--output", salvaged := tmp_path / "salvaged.db")
        broker.offline("restore", "--from", salvaged)
    broker.start()
    expect_no_session(feed)
    assert feed.mqtt("sound", **LASTING).connack.session_present
    broker.stop()
    broker.offline("verify")
