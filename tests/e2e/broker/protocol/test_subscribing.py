"""SUBSCRIBE, acknowledgements, windows and UNSUBSCRIBE."""

import time

import pytest

from support import Type, payloads, wire


@pytest.mark.parametrize(
    "members",
    [
        {"workerID": None},
        {"workerID": ""},
        {"workerID": "a b"},
        {"workerID": "w" * 129},
        {"workerID": 1},
        {"workerId": "misspelt"},
        {"subscriberId": "another"},
        {"qos": 2},
        {"qos": "1"},
        {"shareGroup": "a/b"},
        {"start": "beginning"},
        {"start": 5},
        {"start": {}},
        {"start": {"offset": -1}},
        {"start": {"offset": "1"}},
        {"start": {"offset": 1, "time": 1}},
        {"ifNew": "resume"},
        {"maxInflight": 0},
        {"maxInflight": 65536},
        {"maxInflightBytes": -1},
    ],
    ids=lambda members: f"{members!a:.40}",
)
def test_bad_member_is_refused_ahead_of_permission(feed, members):
    client = feed.connect()
    client.expect_subscribe_refused("invalid_request", "forbidden", **members)
    assert client.subscribe(feed.filter).id == 2


def test_subscriber_id_is_another_name_for_worker_id(feed):
    feed.watch(workerID=None, subscriberId="old-client").unsubscribe()
    feed.publish("kept")
    for members in ({"workerID": "old-client"}, {"workerID": "old-client", "subscriberId": "old-client"}):
        subscription = feed.watch(**members)
        assert subscription.suback["resumed"] and subscription.next().payload == b"kept"


@pytest.mark.parametrize("first_filter", ["granted", "refused"])
@pytest.mark.parametrize("again", [7, 6])
def test_subscription_ids_must_rise(feed, first_filter, again):
    client = feed.connect()
    client.send_subscribe(feed.filter if first_filter == "granted" else "forbidden", subscriptionId=7, qos=0)
    client.expect(Type.SUBACK if first_filter == "granted" else Type.ERROR)
    client.send_subscribe(feed.filter, subscriptionId=again, qos=0)
    client.expect_fatal("protocol_error")


@pytest.mark.parametrize(
    "shared, members, window",
    [
        (False, {}, 256),
        (True, {}, 16),
        (False, {"maxInflight": 3}, 3),
        (True, {"maxInflight": 1}, 1),
        (False, {"maxInflightBytes": 300}, 3),
        (False, {"maxInflightBytes": 1}, 1),
    ],
    ids=str,
)
def test_the_window_bounds_what_is_unacknowledged(feed, shared, members, window):
    subscription = feed.group().join(**members) if shared else feed.watch(**members)
    feed.publish(*[bytes(100)] * (window + 5))
    held = subscription.take(window)
    subscription.expect_quiet()
    subscription.ack(held[-1])
    assert subscription.next().sequence == window + 1
    subscription.expect_quiet()


@pytest.mark.slow
def test_a_cursor_stops_at_65536_unsettled_messages(feed):
    feed.publish(*[b""] * 65540)
    subscription = feed.watch(start="earliest", maxInflight=65535)
    held = subscription.take(65535)
    for message in held[:10]:
        subscription.nack(message, delay_ms=3_600_000)
    assert subscription.next().sequence == 65536
    subscription.expect_quiet()
    subscription.ack(held[100])
    assert subscription.next().sequence == 65537
    subscription.expect_quiet()


def test_ranges_acknowledge_exactly_what_they_name(feed):
    subscription = feed.watch()
    feed.publish(*"123456789")
    subscription.take(9)
    subscription.client.send(wire.msgack(subscription.id, (7, 2), (2, 3)))
    subscription.unsubscribe()
    again = feed.watch().take(4)
    assert payloads(again) == ["1", "5", "6", "9"]
    assert [(m.delivery_id, m.redelivered, m.attempt) for m in again] == [(n, True, 1) for n in (1, 2, 3, 4)]


ANSWERS = {
    "MSGACK": lambda subscription, delivery: wire.msgack(subscription, (delivery, 1)),
    "MSGNACK": wire.msgnack,
    "MSGWAIT": wire.msgwait,
}


@pytest.mark.parametrize("answer", ANSWERS)
def test_answers_for_what_is_settled_or_ended_do_nothing(feed, answer):
    subscription = feed.watch()
    feed.publish("settled", "returned")
    subscription.ack(subscription.take(2)[0])
    subscription.client.send(ANSWERS[answer](subscription.id, 1))
    subscription.unsubscribe()
    assert not subscription.events
    subscription.client.send(ANSWERS[answer](subscription.id, 2))
    message = subscription.client.subscribe(feed.filter).next()
    assert (message.payload, message.attempt) == (b"returned", 1)


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("ids", [(2, 1), (1, 2)], ids=["subscription", "delivery"])
def test_answers_for_what_was_never_issued_are_fatal(feed, answer, ids):
    subscription = feed.watch()
    feed.publish("only")
    subscription.next()
    subscription.client.send(ANSWERS[answer](*ids))
    subscription.client.expect_fatal("protocol_error")


@pytest.mark.parametrize("entry", [(1, 2), (1, 2**32 - 1), (2**64 - 1, 3)], ids=str)
def test_a_range_past_the_last_delivery_is_fatal(feed, entry):
    subscription = feed.watch()
    feed.publish("only")
    subscription.next()
    subscription.client.send(wire.msgack(subscription.id, entry))
    subscription.client.expect_fatal("protocol_error")


def test_a_refused_message_comes_back_after_its_delay_while_others_flow(feed):
    subscription = feed.watch(maxInflight=1)
    feed.publish("refused", "next")
    refused = subscription.next()
    started = time.monotonic()
    subscription.nack(refused, delay_ms=700)
    following, again = subscription.consume(2)
    assert time.monotonic() - started >= 0.69
    assert payloads([following, again]) == ["next", "refused"]
    assert (again.delivery_id, again.offset, again.attempt, again.redelivered) == (3, refused.offset, 2, True)


def test_the_oldest_message_that_may_be_sent_goes_first(feed):
    subscription = feed.watch(maxInflight=1)
    feed.publish("oldest", "newer")
    subscription.nack(subscription.next())
    assert payloads(subscription.consume(2)) == ["oldest", "newer"]


def test_unsubscribe_is_always_answered(feed):
    subscription = feed.watch()
    subscription.client.expect_subscribe_refused("subscribe_not_authorized", "forbidden")
    for subscription_id in (1, 1, 2, 99):
        subscription.client.send_json(Type.UNSUBSCRIBE, {"subscriptionId": subscription_id})
        assert subscription.client.expect(Type.UNSUBACK).json == {"subscriptionId": subscription_id}


def test_draining_stops_deliveries_and_waits_for_acknowledgements(feed):
    group = feed.group()
    member = group.join(maxInflight=2)
    feed.publish("one", "two", "three")
    one, two = member.take(2)
    member.send_unsubscribe(drain=True)
    member.ack(one)
    member.expect_quiet()
    assert not member.client.pending(Type.UNSUBACK)
    member.ack(two)
    member.client.expect(Type.UNSUBACK)
    assert not member.events
    message = group.join().next()
    assert (message.payload, message.redelivered) == (b"three", False)


def test_a_plain_unsubscribe_ends_the_drain(feed):
    subscription = feed.watch()
    feed.publish("held")
    subscription.next()
    subscription.send_unsubscribe(drain=True)
    subscription.unsubscribe()
    message = feed.watch().next()
    assert (message.payload, message.attempt) == (b"held", 1)


def test_forget_deletes_a_broadcast_cursor_but_never_a_groups(feed):
    group = feed.group()
    viewer, member = feed.watch(), group.join()
    feed.publish("owed")
    viewer.unsubscribe(forget=True)
    member.unsubscribe(forget=True)
    viewer = feed.watch()
    feed.publish("new")
    assert not viewer.suback["resumed"] and viewer.next().payload == b"new"
    assert group.join().next().payload == b"owed"
