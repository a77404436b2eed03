"""The retained value of each topic: what sets it, who gets it, and what it survives."""

import random
import sqlite3
from contextlib import closing

import pytest

from support import Feed, Gap, Message, broadcast_grant, payloads, wait_until, wire
from support.wire import End


def values_of(client, topic_filter, **members):
    subscription = client.subscribe(topic_filter, retained=True, **{"qos": 0, **members})
    messages = subscription.until_end("retained")
    subscription.unsubscribe()
    assert all(message.retained for message in messages)
    values = {message.topic: message.payload.decode() for message in messages}
    assert len(values) == len(messages), "a value came twice"
    return values


def values(feed):
    """By the topic's last level."""
    found = values_of(feed.connect(), feed.filter)
    return {topic.rpartition("/")[2]: payload for topic, payload in found.items()}


def set_values(client, pairs):
    for publish_id in [client.send_publish(topic, payload, retain=True) for topic, payload in pairs]:
        client.puback(publish_id)


def allow_erasing(broker):
    broker.service.entry["permissions"] = sorted({*broker.service.entry["permissions"], "message.erase"})
    return broker.start()


@pytest.mark.parametrize("qos", [0, 1])
def test_the_last_retained_publish_counts_and_an_empty_one_clears(feed, qos):
    for level, payload, retain in (
        ("a", "old", True),
        ("a", "new", True),
        ("a", "not retained", False),
        ("b", "cleared", True),
        ("b", "", True),
        ("c", "", True),
    ):
        publish = feed.publisher.publish if qos else feed.publisher.publish_live
        publish(f"{feed.root}/{level}", payload, retain=retain)
    feed.publish("after them all", level="d")
    assert values(feed) == {"a": "new"}


def test_a_connection_that_mixes_both_qos_leaves_its_last_value(feed):
    chance, expected, frames = random.Random(1), {}, b""
    for number in range(1, 401):
        level = str(chance.randrange(40))
        expected[level] = str(number)
        publish_id = chance.choice([number, None])
        frames += wire.publish(f"{feed.root}/{level}", str(number), publish_id, retain=True)
    feed.publisher.send(frames + wire.publish(feed.topic, "end", 401))
    while not feed.publisher.pubacks or feed.publisher.pubacks[-1][0] != 401:
        feed.publisher.pump()
    assert values(feed) == expected


def test_each_filter_gets_exactly_the_topics_that_it_matches(make_broker):
    levels = ["", "a", "a-", "a0", "b", "é"]
    topics = [[first] for first in levels if first]
    topics += [[first, second] for first in levels for second in levels]
    topics += [[*topic, third] for topic in topics[5:] for third in levels]
    filters = "# + a a/# +/# +/+ +/a +/a/# a/+ a/+/a0 +/+/ /+ +/é/+ +/a-/b".split()

    def matches(wanted, topic):
        if wanted == ["#"] or not (wanted and topic):
            return wanted in (["#"], topic)
        return wanted[0] in ("+", topic[0]) and matches(wanted[1:], topic[1:])

    broker = make_broker(start=False)
    flags = [flag for text in filters for flag in ("--subscribe", text)]
    principal = broker.add_offline("everything", "--publish", "#", *flags)
    client = broker.start().connect(principal)
    set_values(client, [("/".join(topic), "v") for topic in topics])
    for text in filters:
        expected = {"/".join(topic) for topic in topics if matches(text.split("/"), topic)}
        assert expected and set(values_of(client, text)) == expected, text


def test_ten_thousand_values_keep_to_the_window_and_hold_nobody_up(make_broker):
    feed = Feed(make_broker())
    for first in range(0, 10_000, 1000):
        set_values(feed.publisher, [(f"{feed.root}/{first + number}", "old") for number in range(1000)])
    slow = feed.watch(retained=True, maxInflight=500)
    held = slow.take(500)
    slow.expect_quiet()

    # "9999" is the last that the walk would reach.
    bystander = feed.watch(workerID="bystander")
    set_values(feed.publisher, [(f"{feed.root}/9999", "new"), (f"{feed.root}/added", "added")])
    assert payloads(bystander.consume(2)) == ["new", "added"]
    slow.expect_quiet()

    slow.ack(*held)
    received = held + slow.until_end("retained")
    assert len({message.topic for message in received}) == len(received) == 10_000
    assert set(payloads(received)) == {"old"}
    assert [(message.payload, message.retained) for message in slow.consume(2)] == [
        (b"new", False),
        (b"added", False),
    ]


@pytest.mark.threads
@pytest.mark.parametrize("publish_qos, subscribe_qos", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_no_update_is_missed_or_goes_backwards(feed, publish_qos, subscribe_qos):
    topics, rounds = [f"{feed.root}/{number}" for number in range(20)], 30
    set_values(feed.publisher, [(topic, "0") for topic in topics])
    clients = [feed.connect() for _ in range(3)]
    window = {"maxInflight": 3} if subscribe_qos else {}
    subscriptions = []
    for counter in range(1, rounds + 1):
        publish = feed.publisher.send_publish if publish_qos else feed.publisher.publish_live
        for topic in topics:
            publish(topic, str(counter), retain=True)
        if counter % 8 == 0:
            members = {"workerID": f"w{counter}", **window} if subscribe_qos else {}
            client = clients.pop()
            subscriptions.append(client.subscribe(feed.filter, qos=subscribe_qos, retained=True, **members))

    for subscription in subscriptions:
        seen = {topic: [] for topic in topics}
        while any(counters[-1:] != [rounds] for counters in seen.values()):
            if isinstance(event := subscription.next_event(), Message):
                seen[event.topic].append(int(event.payload))
                if event.qos:
                    subscription.ack(event)
        assert all(counters == list(range(counters[0], rounds + 1)) for counters in seen.values()), seen


def test_a_cursor_that_is_behind_gets_the_value_in_its_turn(feed):
    feed.watch().unsubscribe()
    set_values(feed.publisher, [(feed.topic, "older"), (feed.topic, "newer")])
    resumed = feed.watch(retained=True)
    assert resumed.next_event() == End("retained")
    assert payloads(resumed.consume(2)) == ["older", "newer"]


def test_a_rule_keeps_the_last_of_every_stored_message_and_reloads(make_broker):
    feed = Feed(broker := make_broker())
    feed.publish("before the rule", level="c")
    rules = [{"filter": f"{feed.root}/b", "max_age_seconds": 60}, {"filter": feed.filter, "keep_last": True}]
    broker.settings["retention"] = {"rules": rules}
    broker.reload()
    wait_until(lambda: feed.publish("first") and values(feed), "the rule to apply")
    feed.publisher.publish_live(feed.topic, "QoS 0")
    feed.publish("last")
    feed.publish("an earlier rule matches", level="b")
    assert values(feed) == {"a": "last"}
    broker.crash_and_restart()
    assert values(feed) == {"a": "last"}


def test_presence_always_has_a_value_and_goes_with_an_erased_device(make_broker):
    broker = allow_erasing(make_broker(start=False, presence={"kinds": ["device"]}))
    viewer = broker.provision(subscribe=["$presence/+"])
    watcher = broker.connect(viewer).subscribe("$presence/+")
    names = ("stays", "leaves", "erased")
    clients = {name: broker.connect(broker.provision(name, "device")) for name in names}
    clients["leaves"].close()
    watcher.consume(4)

    def online():
        found = values_of(broker.connect(viewer), "$presence/+")
        return {topic.partition("/")[2]: '"online":true' in payload for topic, payload in found.items()}

    assert online() == {"stays": True, "leaves": False, "erased": True}
    broker.call("deletePrincipal", clientId="erased", eraseMessages=True)
    broker.connect(broker.provision("later", "device"))
    assert [message.topic for message in watcher.consume(1)] == ["$presence/later"]
    broker.crash_and_restart()
    wait_until(lambda: not any(online().values()), "the devices to be reported offline")
    assert online() == {"stays": False, "leaves": False, "later": False}


def test_the_size_limit_refuses_growth_alone(make_broker):
    feed = Feed(make_broker(retention={"retained_max_bytes": 8192}))
    client, large = feed.publisher, "x" * 3000
    set_values(client, [(f"{feed.root}/a", large), (f"{feed.root}/b", large)])
    watcher = feed.watch()

    refused = client.send_publish(f"{feed.root}/c", large, retain=True)
    error = client.expect_error("limit_exceeded")
    assert error["publishId"] == refused and "retained_max_bytes" in error["message"]
    client.publish_live(f"{feed.root}/c", large, retain=True)
    assert "retained_max_bytes" in client.expect_error("limit_exceeded")["message"]
    feed.expect_sentinel(watcher)

    set_values(client, [(f"{feed.root}/a", "y" * 3000), (f"{feed.root}/b", "")])
    set_values(client, [(f"{feed.root}/c", large)])
    assert values(feed) == {"a": "y" * 3000, "c": large}


def test_presence_takes_no_room_from_other_values(make_broker):
    feed = Feed(broker := make_broker(presence={"kinds": ["device"]}, retention={"retained_max_bytes": 1024}))
    watcher = broker.connect(broker.provision(subscribe=["$presence/+"])).subscribe("$presence/+")
    for _ in range(4):
        broker.connect(broker.provision(kind="device"))
    watcher.consume(4)
    feed.publisher.publish(feed.topic, "fits", retain=True)
    assert values(feed) == {"a": "fits"}


def test_a_stalled_subscriber_cannot_pin_messages_without_end(make_broker):
    feed = Feed(broker := make_broker(retention={"retained_max_bytes": 2 << 20}))
    set_values(feed.publisher, [(f"{feed.root}/{level}", level) for level in "ab"])
    stalled = feed.watch(retained=True, maxInflight=1)
    first = stalled.next()
    # Each value leaves the store again, by a message that this subscriber gets from its cursor.
    for number in range(80):
        feed.publisher.publish_live(f"{feed.root}/{number}", bytes(500_000), retain=True)
        feed.publisher.publish(f"{feed.root}/{number}", retain=True)
    broker.wait_for_log("slow to take its retained values")
    stalled.ack(first)
    accounted = 0
    while accounted < 80:
        event = stalled.next_event()
        if isinstance(event, Gap):
            accounted += event.messages
        elif isinstance(event, Message):
            if event.qos:
                stalled.ack(event)
            accounted += len(event.payload) == 500_000
    assert accounted == 80


def test_the_size_limit_holds_for_publishes_that_share_a_commit(make_broker):
    feed = Feed(make_broker(retention={"retained_max_bytes": 8192}))
    topics = enumerate((f"{feed.root}/{level}" for level in "12345678"), start=1)
    feed.publisher.send(b"".join(wire.publish(topic, "x" * 3000, at, retain=True) for at, topic in topics))
    assert [feed.publisher.expect_error("limit_exceeded")["publishId"] for _ in range(6)] == [*range(3, 9)]
    assert sorted(values(feed)) == ["1", "2"]


@pytest.mark.slow
def test_a_value_outlives_retention_but_not_its_expiry(make_broker):
    feed = Feed(broker := make_broker(retention={"max_bytes": 16 << 20}))
    feed.publisher.publish(feed.topic, "lasts", retain=True, headers={"unit": "dB"})
    feed.publisher.publish(f"{feed.root}/brief", "expires", retain=True, expiry=1)
    feed.publish(*["x" * 500_000] * 48, level="filler")
    wait_until(lambda: not broker.call("trace", topic=feed.topic, sequence=1)["retained"], "retention")
    wait_until(lambda: values(feed) == {"a": "lasts"}, "the brief value to expire")

    broker.crash_and_restart()
    (value,) = feed.watch(workerID="new", retained=True).until_end("retained")
    assert (value.payload, value.headers, value.sequence) == (b"lasts", {"unit": b"dB"}, 1)


def test_a_puback_means_that_the_value_or_its_clearing_survives_a_crash(make_broker):
    feed = Feed(make_broker())
    for payload in ("first", "second", ""):
        feed.publisher.publish(feed.topic, payload, retain=True)
        feed.broker.crash_and_restart()
        assert values(feed) == ({"a": payload} if payload else {})


def test_a_value_at_qos_0_survives_a_stop(make_broker):
    feed = Feed(make_broker())
    feed.publisher.publish(feed.topic, "QoS 1", retain=True)
    feed.publisher.publish_live(feed.topic, "QoS 0", retain=True)
    wait_until(lambda: values(feed) == {"a": "QoS 0"}, "the value")
    feed.broker.restart()
    assert values(feed) == {"a": "QoS 0"}


def test_an_erasure_takes_values_also_from_a_subscriber_that_is_half_way(make_broker):
    feed = Feed(broker := allow_erasing(make_broker(start=False)))
    set_values(feed.publisher, [(f"{feed.root}/{level}", level) for level in ("a", "b", "doomed")])
    slow = feed.watch(retained=True, maxInflight=1)
    first = slow.next()
    feed.publisher.publish_live(f"{feed.root}/doomed", "replaced at QoS 0", retain=True)
    feed.publish("after it", level="z")
    broker.call("eraseMessages", filter=f"{feed.root}/doomed")

    slow.ack(first)
    assert payloads([first, *slow.until_end("retained"), slow.next()]) == ["a", "b", "after it"]
    broker.crash_and_restart()
    assert values(feed) == {"a": "a", "b": "b"}


@pytest.mark.parametrize("qos", [0, 1])
def test_nobody_gets_a_value_from_before_their_time(broker, feed, qos):
    publish = feed.publisher.publish if qos else feed.publisher.publish_live
    publish(feed.topic, "the last owner's", retain=True)
    feed.publish("after it", level="z")
    boundary = broker.next_millisecond()  # Both limits are in whole milliseconds.
    device = broker.provision(kind="device", subscribe=[feed.filter])
    grant = {**broadcast_grant(feed.filter), "notBefore": boundary}
    buyer = broker.provision(grants=[grant])
    publish(f"{feed.root}/b", "theirs", retain=True)
    feed.publish("after it", level="z")

    for principal in (device, buyer):
        assert list(values_of(broker.connect(principal), feed.filter).values()) == ["theirs"]


@pytest.mark.parametrize("salvages", [False, True])
def test_a_damaged_value_is_found_by_verify_and_costs_no_other(make_broker, tmp_path, salvages):
    feed = Feed(broker := make_broker())
    set_values(feed.publisher, [(f"{feed.root}/sound", "sound"), (f"{feed.root}/damaged", "damaged")])
    broker.stop()
    with closing(sqlite3.connect(broker.database)) as database, database:
        database.execute("UPDATE retained SET data = zeroblob(length(data)) WHERE topic LIKE '%damaged'")

    report = broker.offline("verify", status=1)
    assert f"retained: {feed.root}/damaged" in report.stdout
    if salvages:
        broker.offline("salvage", "--output", salvaged := tmp_path / "salvaged.db")
        broker.offline("restore", "--from", salvaged)
        broker.offline("verify")
    broker.start()
    assert values(feed) == {"sound": "sound"}
