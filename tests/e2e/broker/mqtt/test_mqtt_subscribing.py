"""Subscriptions and their options, the order of a connection's packets, and slow subscribers."""

import json

import pytest

from support import Feed, mqtt_wire, payloads, wait_until
from support.mqtt_wire import NO_LOCAL, NO_RETAINED, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, V3, V5, Kind


def test_a_delivery_has_the_lower_qos_of_message_and_subscription(feed, version):
    watchers = [feed.watch_mqtt(qos, version=version) for qos in range(3)]
    publisher = feed.mqtt(version=version)
    for published in range(3):
        publisher.publish(feed.topic, str(published), published)
        for wanted, watcher in enumerate(watchers):
            (message,) = watcher.consume()
            assert (int(message.payload), message.qos) == (published, min(published, wanted))


@pytest.mark.parametrize("qos", [0, 1])
def test_overlapping_subscriptions_each_get_a_copy_with_their_identifier(broker, topic, qos):
    wide, narrow = f"{topic}/+", f"{topic}/a"
    client = broker.connect_mqtt(broker.provision(publish=[narrow], subscribe=[wide, narrow]))
    client.subscribe(wide, options=0, identifier=268_435_455)
    client.subscribe(narrow, options=1, identifier=1)
    client.publish(narrow, "both", qos)
    copies = {(message.properties["identifier"], message.qos) for message in client.consume(2)}
    assert copies == {(268_435_455, 0), (1, qos)}


def test_the_receive_maximum_is_one_window_over_all_subscriptions(broker, topic):
    filters = [f"{topic}/+/a", f"{topic}/a/+", f"{topic}/a/a"]
    client = broker.connect_mqtt(broker.provision(publish=filters, subscribe=filters), receive_maximum=2)
    client.subscribe(*filters, options=2)
    for number in range(10):
        client.publish(filters[-1], str(number), qos=1 + number % 2)
    client.fence()
    assert len(client.packets) == 2
    assert sorted(payloads(client.consume(30))) == sorted(list("0123456789") * 3)
    client.expect_quiet()


def test_what_was_sent_before_unsubscribing_is_still_completed(feed, version):
    client = feed.watch_mqtt(2, version=version)
    for qos in (1, 2):
        client.publish(feed.topic, "sent", qos)
    held = [client.answer(Kind.PUBLISH) for _ in range(2)]
    client.unsubscribe(feed.filter)
    for message in held:
        client.settle(message)
    client.expect_quiet()


def test_the_same_filter_again_changes_the_options_and_keeps_the_deliveries(feed):
    client = feed.mqtt(receive_maximum=1)
    client.subscribe(feed.filter, identifier=1)
    feed.publish("out", "waiting")
    out = client.next()
    assert client.subscribe(feed.filter, identifier=2) == [1]
    client.settle(out)
    (waiting,) = client.consume()
    assert (waiting.payload, waiting.properties) == (b"waiting", {"identifier": 2})
    client.expect_quiet()


@pytest.mark.parametrize("qos, retain", [(0, False), (0, True), (1, False)])
def test_no_local_skips_only_the_connections_own_messages(feed, qos, retain):
    client = feed.watch_mqtt(qos | NO_LOCAL)
    sibling = feed.watch_mqtt(qos | NO_LOCAL)
    client.publish(feed.topic, "own", qos, retain=retain)
    assert payloads(sibling.consume()) == ["own"]
    sibling.publish(feed.topic, "sibling's", qos, retain=retain)
    assert payloads(client.consume()) == ["sibling's"]


@pytest.mark.parametrize("qos", [0, 1])
def test_the_retain_flag_of_a_live_message_needs_retain_as_published(feed, qos):
    plain, faithful = feed.watch_mqtt(qos), feed.watch_mqtt(qos | RETAIN_AS_PUBLISHED)
    publisher = feed.mqtt()
    for retain in (True, False):
        publisher.publish(feed.topic, "state", qos, retain=retain)
        assert (plain.consume()[0].retain, faithful.consume()[0].retain) == (False, retain)


@pytest.mark.parametrize("handling, counts", [(0, [1, 1]), (RETAINED_IF_NEW, [1, 0]), (NO_RETAINED, [0, 0])])
def test_retain_handling(feed, handling, counts):
    feed.publisher.publish(feed.topic, "value", retain=True)
    client = feed.mqtt()
    for count in counts:
        client.subscribe(feed.filter, options=1 | handling)
        feed.publish("sentinel", level="sentinel")
        assert payloads(client.consume(count + 1)) == ["value"] * count + ["sentinel"]


def test_unsubscribing_ends_one_subscription_and_says_which_existed(broker, topic, version):
    kept, left = f"{topic}/kept", f"{topic}/left"
    principal = broker.provision(publish=[kept, left], subscribe=[kept, left])
    client = broker.connect_mqtt(principal, version=version)
    client.subscribe(kept, left)
    assert client.unsubscribe(left, "never", left) == ([0, 0x11, 0x11] if version == V5 else [])
    for qos in (0, 1):
        client.publish(left, "no", qos)
        client.publish(kept, "yes", qos)
        assert payloads(client.consume()) == ["yes"]
    client.expect_quiet()


@pytest.mark.parametrize("qos", [0, 1])
def test_packets_take_effect_in_their_order_without_waiting_for_answers(feed, version, qos):
    client = feed.mqtt(version=version)
    client.send(
        mqtt_wire.publish(version, f"{feed.root}/state", "value", qos, 1, retain=True)
        + mqtt_wire.subscribe(version, 2, [(feed.filter, qos)])
        + mqtt_wire.publish(version, feed.topic, "live", qos, 3)
    )
    assert {(message.payload, message.retain) for message in client.consume(2)} == {
        (b"value", True),
        (b"live", False),
    }


def test_subscribes_for_one_filter_may_follow_each_other_unanswered(feed, version):
    client = feed.mqtt(version=version)
    subscribe = [mqtt_wire.subscribe(version, qos + 1, [(feed.filter, qos)]) for qos in range(3)]
    client.send(subscribe[0] + subscribe[2] + mqtt_wire.unsubscribe(version, 9, [feed.filter]) + subscribe[1])
    assert [client.answer(Kind.SUBACK).reasons for _ in range(3)] == [[0], [2], [1]]
    client.expect_ack(Kind.UNSUBACK, 9)
    client.publish(feed.topic, "after", 2)
    assert [(message.payload, message.qos) for message in client.consume()] == [(b"after", 1)]
    client.expect_quiet()


@pytest.mark.threads
def test_qos_0_keeps_its_order_when_a_connection_begins_to_retain(feed):
    watchers = [feed.watch_mqtt(0) for _ in range(2)]  # On both cores.
    numbers = range(3000)
    feed.mqtt().send(b"".join(mqtt_wire.publish(V5, feed.topic, str(n), retain=n == 2000) for n in numbers))
    for watcher in watchers:
        assert [int(message.payload) for message in watcher.consume(len(numbers))] == list(numbers)


def test_stray_answers_do_no_harm(feed, version):
    unknown = 0x92 if version == V5 else 0
    client = feed.mqtt(version=version)
    for kind in (Kind.PUBACK, Kind.PUBCOMP, Kind.PUBREC, Kind.PUBREL):
        client.send(mqtt_wire.ack(kind, 9))
    client.expect_ack(Kind.PUBREL, 9, unknown)
    client.expect_ack(Kind.PUBCOMP, 9, unknown)
    client.expect_quiet()


def test_a_resend_at_qos_1_is_stored_again_even_while_its_id_is_unanswered(feed):
    watcher = feed.watch()
    client = feed.mqtt()
    client.send(b"".join(mqtt_wire.publish(V5, feed.topic, "same", 1, 5, dup=dup) for dup in (False, True)))
    for _ in range(2):
        client.expect_ack(Kind.PUBACK, 5)
    assert [message.sequence for message in watcher.consume(2)] == [1, 2]


def test_a_slow_subscriber_is_told_on_gap_exactly_what_it_missed(make_broker):
    broker = make_broker(start=False, mqtt=True)
    flags = ["--publish", "flood", "--subscribe", "flood", "--subscribe", "$gap"]
    principal = broker.add_offline("slow", *flags)
    broker.start()
    slow = broker.connect_mqtt(principal, version=V3, receive_buffer_bytes=4096)
    assert slow.subscribe("flood", "$gap") == [1, 0]
    publisher = broker.connect_mqtt(principal)
    for _ in range(400):
        publisher.send_publish("flood", bytes(60_000))
    publisher.ping()

    received = missed = 0
    while received + missed < 400:
        message = slow.next()
        if message.topic == "flood":
            received += 1
        else:
            gap = json.loads(message.payload)
            assert (gap["filter"], gap["reason"]) == ("flood", "slow_consumer")
            missed += gap["messages"]
    assert missed > 0 and received + missed == 400


def test_a_rate_limit_holds_an_mqtt_publisher_back_and_loses_nothing(make_broker):
    limit = {"messages_per_second": 0.001, "burst_seconds": 5000}
    feed = Feed(make_broker(mqtt=True, metrics=True, rate_limits=[limit]))
    client = feed.watch_mqtt(0)
    client.send(b"".join(mqtt_wire.publish(V5, feed.topic, str(number)) for number in range(20)))
    wait_until(
        lambda: any(value for name, value in feed.broker.metrics().items() if "throttles_total" in name),
        "a publish that waits",
    )
    feed.broker.settings["rate_limits"] = None
    feed.broker.reload()
    assert [int(message.payload) for message in client.consume(20)] == list(range(20))


@pytest.mark.parametrize("settings, window", [(True, 16), ({"max_inflight_in_group": 40}, 40)])
def test_a_member_of_a_group_has_the_configured_window(make_broker, settings, window):
    feed = Feed(make_broker(mqtt=settings))
    member = feed.broker.connect_mqtt(feed.group().principal, version=V3)
    member.subscribe(f"$share/workers/{feed.filter}")
    feed.publish(*["job"] * 50)
    held = [member.next() for _ in range(window)]
    member.expect_quiet()
    member.settle(held[0])
    member.next()
    member.expect_quiet()
