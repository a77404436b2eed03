"""Every client: publishing, subscribing and settling on a connection that holds."""

import time

import pytest

from support import Feed, payloads, wait_until

from .driver import fails_with


@pytest.fixture
def client(connect, broker, feed):
    return connect(broker.profile(feed.owner))


def sequences(messages):
    return [message["sequence"] for message in messages]


def test_pipelined_publishes_keep_their_order_within_a_small_window(connect, make_broker):
    feed = Feed(make_broker(limits={"max_unacked_publishes": 64}))
    client, viewer = connect(feed.broker.profile(feed.owner)), feed.watch()
    bodies = [str(n) for n in range(2000)]
    assert sequences(client.publish_all(feed.topic, bodies)) == list(range(1, 2001))
    assert payloads(viewer.consume(2000)) == bodies


def test_qos_0_keeps_its_order(client, feed):
    client.subscribe(feed.filter, qos=0)
    bodies = [str(n).encode() for n in range(200)] + [b""]
    client.publish_all(feed.topic, bodies, qos=0)
    assert [(m["payload"], m["qos"]) for m in client.consume(len(bodies))] == [(body, 0) for body in bodies]


def test_a_bad_publish_fails_alone(client, feed):
    for codes, topic, options in (
            (["publish_not_authorized"], "elsewhere", {}),
            (["invalid_topic"], f"{feed.root}/+", {}),
            (["invalid_topic"], "", {}),
            (["invalid_topic"], "x" * 70_000, {}),
            (["invalid_request"], feed.topic, {"headers": {"pssp-topic": "forged"}}),
            (["invalid_request"], feed.topic, {"headers": {"large": "x" * 8192}}),
            (["invalid_request"], feed.topic, {"qos": 0, "expirySeconds": 5}),
            (["frame_too_large"], feed.topic, {"payload": bytes((1 << 20) + 1)})):
        with fails_with(*codes):
            client.publish(topic, **options)
    assert client.publish(feed.topic, bytes(1 << 20))["sequence"] == 1


def test_a_refused_qos_0_publish_is_reported(client):
    client.publish("elsewhere", qos=0)
    assert client.event("notice")["code"] == "publish_not_authorized"


def test_a_refused_subscription_fails_alone(client, feed):
    with fails_with("subscribe_not_authorized"):
        client.subscribe("elsewhere")
    with fails_with("subscription_delivery_not_authorized"):
        client.subscribe(feed.filter, group="workers")
    with fails_with("invalid_filter"):
        client.subscribe("a/#/b")
    assert client.subscribe(feed.filter)["group"] == ""


@pytest.mark.slow
def test_an_expired_message_is_skipped(client, feed):
    client.publish(feed.topic, "stale", expirySeconds=1)
    client.publish(feed.topic, "fresh", expirySeconds=3600)
    time.sleep(1.1)
    client.subscribe(feed.filter, start="earliest")
    assert client.message()["payload"] == b"fresh"


def test_where_a_subscription_starts(client, feed):
    feed.publish("one")
    time.sleep(0.01)
    feed.publish("two")
    second = feed.watch(workerID="probe", start="earliest").take(2)[1]
    for number, (options, first) in enumerate((
            ({"start": "earliest"}, 1), ({"ifNew": "earliest"}, 1), ({"start": {"offset": second.offset}}, 2),
            ({"start": {"time": second.stored_microseconds // 1000 - 2}}, 2))):
        client.subscribe(feed.filter, workerId=f"w{number}", window=1, **options)
        assert client.message()["sequence"] == first
    client.subscribe(feed.filter, start="latest")
    feed.publish("three")
    assert client.message()["sequence"] == 3


def test_the_window_holds_and_a_new_client_resumes_after_the_last_acknowledgement(connect, client, feed):
    assert not client.subscribe(feed.filter, window=2)["resumed"]
    feed.publish(*"abcde")
    first = client.message()
    feed.wait_for_cursor(inflight=2)
    client.ack(first)
    client.call("close")
    with fails_with("closed"):
        client.publish(feed.topic)
    successor = connect(feed.broker.profile(feed.owner))
    assert successor.subscribe(feed.filter)["resumed"]
    assert [(m["sequence"], m["attempt"]) for m in successor.consume(4)] == [(n, 1) for n in (2, 3, 4, 5)]


def test_a_refused_message_comes_again_until_it_is_a_dead_letter(connect, broker, feed):
    client = connect(broker.profile(feed.group("three-tries").principal))
    assert client.subscribe(feed.filter)["group"] == "three-tries"
    dead = broker.connect(broker.admin).subscribe("$dead/three-tries", workerID=feed.root)
    feed.publish("poison")
    for attempt, attempted in ((1, False), (1, True), (2, True), (3, True)):
        message = client.message()
        assert message["attempt"] == attempt
        client.call("nack", handle=message["handle"], delayMs=10, attempted=attempted)
    assert dead.next().headers["pssp-topic"] == feed.topic.encode()


def test_a_refusal_keeps_its_delay(client, feed):
    client.subscribe(feed.filter, window=1)
    feed.publish("later", "now")
    client.call("nack", handle=client.message()["handle"], delayMs=600_000, attempted=True)
    assert client.message()["payload"] == b"now"


def test_a_group_shares_the_work(connect, broker, feed):
    profile = broker.profile(feed.group().principal)
    members = [connect(profile), connect(profile)]
    for number, member in enumerate(members):
        member.subscribe(feed.filter, group="workers", workerId=f"w{number}", window=3)
    feed.publish(*"abcdef")
    taken = [member.message() for member in members for _ in range(3)]
    assert sorted(sequences(taken)) == [1, 2, 3, 4, 5, 6]


def test_draining_takes_no_more_and_still_counts_what_is_in_hand(connect, broker, feed, make_relay):
    relay = make_relay(broker)
    client = connect(broker.profile(feed.owner, address=relay.address))
    subscription = client.subscribe(feed.filter, window=1)["subscription"]
    feed.publish("in hand", "left")
    message = client.message()
    sent = relay.bytes_from_client
    draining = client.start("drain", subscription=subscription)
    wait_until(lambda: relay.bytes_from_client > sent, "UNSUBSCRIBE")
    client.ack(message)
    client.result(draining)
    feed.wait_for_cursor(members=0, backlog=1)
    assert feed.watch().next().payload == b"left"


def test_unsubscribing_keeps_the_cursor_unless_it_is_forgotten(client, feed):
    for forget, cursors in ((False, 1), (True, 0)):
        subscription = client.subscribe(feed.filter)["subscription"]
        client.call("unsubscribe", subscription=subscription, forget=forget)
        assert len(feed.cursors()) == cursors


def test_what_retention_removed_is_a_gap(connect, make_broker):
    feed = Feed(make_broker(retention={"max_bytes": 16 << 20}))
    feed.watch().unsubscribe()
    feed.publish(*[bytes(1 << 16)] * 400)
    wait_until(lambda: feed.broker.call("stats")["storage"]["bytes"] <= 16 << 20, "retention")
    client = connect(feed.broker.profile(feed.owner))
    client.subscribe(feed.filter, window=1)
    gap, message = client.event("gap"), client.message()
    assert (gap["reason"], gap["messages"]) == ("retention", message["sequence"] - 1)
    assert gap["throughOffset"] == message["offset"] - 1


@pytest.mark.slow
def test_full_storage_delays_publishes_and_keeps_their_order(connect, make_broker):
    feed = Feed(make_broker(retention={"max_bytes": 16 << 20, "when_full": "refuse"}))
    group, filler = feed.group(), bytes(1 << 16)
    stored = len(feed.publish(*[filler] * 180))
    client = connect(feed.broker.profile(feed.owner))
    bodies = [bytes([n]) + filler for n in range(100)]
    publishing = client.start_publish(feed.topic, bodies)
    wait_until(lambda: feed.broker.call("stats")["storage"]["full"], "storage to fill")
    assert not client.pending("id", publishing)
    assert [message.payload for message in group.join().consume(stored + 100)[stored:]] == bodies
    assert sequences(client.result(publishing)["receipts"]) == list(range(stored + 1, stored + 101))
