"""Broadcast cursors: where they start, whose they are, and takeover."""

import time

import pytest

from support import Feed, payloads, wait_until


@pytest.fixture
def history(feed):
    """Three messages with distinct times, of which the cursor "w" has acknowledged the first."""
    subscription = feed.watch()
    for name in ("one", "two", "three"):
        feed.publish(name)
        time.sleep(0.003)
    messages = subscription.take(3)
    subscription.ack(messages[0])
    subscription.unsubscribe()
    return messages


def receive_until_now(feed, subscription):
    feed.publish("now")
    return list(iter(lambda: subscription.next().payload.decode(), "now"))


STARTS = {
    "latest": (lambda second: "latest", []),
    "earliest": (lambda second: "earliest", ["one", "two", "three"]),
    "offset": (lambda second: {"offset": second.offset}, ["two", "three"]),
    "offset before the log": (lambda second: {"offset": 0}, ["one", "two", "three"]),
    "offset after the log": (lambda second: {"offset": 2**53 - 1}, []),
    "time": (lambda second: {"time": second.stored_microseconds // 1000}, ["two", "three"]),
    "time just after": (lambda second: {"time": second.stored_microseconds // 1000 + 1}, ["three"]),
    "time before the log": (lambda second: {"time": 0}, ["one", "two", "three"]),
    "time after the log": (lambda second: {"time": 2**53 - 1}, []),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("worker_id", ["w", "new"])
def test_from_places_the_cursor(feed, history, worker_id, start):
    position, expected = STARTS[start]
    subscription = feed.watch(workerID=worker_id, start=position(history[1]))
    assert subscription.suback["resumed"] == (worker_id == "w")
    assert receive_until_now(feed, subscription) == expected
    subscription.unsubscribe()
    assert payloads(feed.watch(workerID=worker_id).take(len(expected) + 1)) == expected + ["now"]


@pytest.mark.parametrize(
    "members, expected",
    [
        ({}, ["two", "three"]),
        ({"start": "resume", "ifNew": "earliest"}, ["two", "three"]),
        ({"workerID": "new"}, []),
        ({"workerID": "new", "ifNew": "latest"}, []),
        ({"workerID": "new", "ifNew": "earliest"}, ["one", "two", "three"]),
    ],
    ids=str,
)
def test_resume(feed, history, members, expected):
    subscription = feed.watch(**members)
    assert subscription.suback["resumed"] == ("workerID" not in members)
    assert receive_until_now(feed, subscription) == expected


def test_a_cursor_belongs_to_client_worker_and_filter(feed, history):
    other = feed.broker.connect(feed.broker.provision(subscribe=[feed.filter, feed.topic]))
    by_filter, by_topic = other.subscribe(feed.filter), other.subscribe(feed.topic)
    assert not by_filter.suback["resumed"] and not by_topic.suback["resumed"]
    feed.publish("four")
    assert payloads(by_filter.consume(1) + by_topic.consume(1)) == ["four", "four"]
    assert payloads(feed.watch().take(3)) == ["two", "three", "four"]


@pytest.mark.threads
def test_catching_up_meets_the_live_stream_without_a_seam(feed):
    filler = bytes(2000)
    feed.publish(*[filler] * 3000)
    subscription, messages = feed.watch(start="earliest", maxInflight=100), []
    for _ in range(20):
        feed.publish(*[filler] * 50)
        messages += subscription.consume(200)
    assert [message.sequence for message in messages] == list(range(1, 4001))


@pytest.mark.threads
def test_acknowledgements_before_disconnect_count(feed):
    for turn in range(20):
        subscription = feed.watch()
        feed.publish(str(turn))
        assert payloads(subscription.consume(1)) == [str(turn)]
        subscription.client.disconnect()


def test_a_command_waits_for_a_device_that_has_never_connected(feed):
    feed.publish("for the previous owner")
    device = feed.broker.provision(kind="device", subscribe=[feed.filter])
    feed.publish("welcome")
    client = feed.broker.connect(device)
    client.subscribe(feed.filter, qos=0).unsubscribe()
    first, second = client.subscribe(feed.filter), client.subscribe(feed.filter, workerID="second")
    assert not first.suback["resumed"]
    feed.publish("later")
    assert payloads(first.take(2) + second.take(1)) == ["welcome", "later", "later"]


@pytest.mark.parametrize(
    "members",
    [{"start": "earliest"}, {"start": {"offset": 1}}, {"start": {"time": 0}}, {"ifNew": "earliest"}],
    ids=str,
)
def test_a_device_never_reads_from_before_its_creation(feed, members):
    feed.publish("for the previous owner")
    client = feed.broker.connect(feed.broker.provision(kind="device", subscribe=[feed.filter]))
    feed.publish("welcome")
    for worker_id in ("first", "second"):
        assert client.subscribe(feed.filter, workerID=worker_id, **members).next().payload == b"welcome"


@pytest.mark.threads
@pytest.mark.parametrize("shared", [False, True], ids=["broadcast", "group"])
@pytest.mark.parametrize("same_connection", [False, True], ids=["new connection", "same connection"])
def test_takeover_moves_what_is_unacknowledged(feed, shared, same_connection):
    principal = feed.group().principal if shared else feed.owner
    older = feed.broker.connect(principal).subscribe(feed.filter)
    feed.publish("held")
    older.next()
    client = older.client if same_connection else feed.broker.connect(principal)
    newer_id = client.send_subscribe(feed.filter)
    assert older.client.expect_error("subscription_taken_over")["subscriptionId"] == older.id
    while not client.events[newer_id]:
        client.pump()
    message = client.events[newer_id][0]
    assert (message.payload, message.redelivered, message.attempt) == (b"held", True, 1)
    feed.publisher.publish_live(feed.topic, "live")
    feed.publish("stored")
    older.expect_quiet()
    older.client.ping()


@pytest.mark.threads
def test_an_older_connection_cannot_take_a_subscription_back(feed):
    older = feed.connect()
    newer = feed.watch()
    subscription_id = older.send_subscribe(feed.filter)
    assert older.expect_error("subscription_taken_over")["subscriptionId"] == subscription_id
    feed.publish("stays")
    assert newer.next().payload == b"stays"


def test_an_unused_cursor_expires_and_one_in_use_does_not(make_broker):
    feed = Feed(make_broker(retention={"unused_cursor_seconds": 1}))
    in_use = feed.watch(workerID="in-use")
    feed.watch(workerID="unused").unsubscribe()
    wait_until(
        lambda: [cursor["workerID"] for cursor in feed.cursors()] == ["in-use"], "the cursor to expire"
    )
    assert not feed.watch(workerID="unused").suback["resumed"]
    feed.publish("still here")
    assert in_use.next().payload == b"still here"
