"""Attempts, and what happens after the last. The group "three-tries" has max_attempts = 3."""

import time

import pytest

from support import Feed, shared_grant, unique


def watch_dead_letters(broker, group, **members):
    return broker.connect(broker.admin).subscribe(f"$dead/{group}", workerID=unique("w"), **members)


def expect_next_dead_letter(dead, member, message):
    """Fails `message` to its last attempt, as a sentinel: no other dead letter may come before it."""
    while message.attempt < 3:
        member.nack(message)
        message = member.next()
    member.nack(message)
    assert dead.next().payload == message.payload


def test_not_attempted_is_not_charged(feed):
    member = feed.group("three-tries").join()
    feed.publish("work")
    attempts = []
    for attempted in (False, False, False, True, False, False):
        message = member.next()
        attempts.append(message.attempt)
        member.nack(message, attempted=attempted)
    assert attempts == [1, 1, 1, 1, 2, 2]


def test_a_group_without_a_limit_tries_for_ever(feed):
    member = feed.group().join()
    feed.publish("work")
    for attempt in range(1, 51):
        message = member.next()
        assert message.attempt == attempt
        member.nack(message)


def test_the_last_failure_republishes_the_message_with_its_origin(feed):
    dead, viewer = watch_dead_letters(feed.broker, "three-tries"), feed.watch()
    member = feed.group("three-tries").join(maxInflight=1)
    feed.publish("fine")
    feed.publisher.publish(feed.topic, "poison", headers={"trace": "t1"})
    feed.publish("next")
    member.consume(1)
    for _ in range(3):
        member.nack(member.next())
    letter = dead.next()
    assert (letter.topic, letter.payload, letter.attempt) == ("$dead/three-tries", b"poison", 1)
    assert letter.headers == {
        "trace": b"t1",
        "pssp-topic": feed.topic.encode(),
        "pssp-sequence": b"2",
        "pssp-attempts": b"3",
    }
    following = member.next()
    assert following.payload == b"next"
    assert [message.attempt for message in viewer.take(3)] == [1, 1, 1]
    expect_next_dead_letter(dead, member, following)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("order", [("killer", "neighbour"), ("neighbour", "killer")], ids="-".join)
@pytest.mark.parametrize("max_attempts", [1, 3])
def test_a_message_that_kills_workers_does_not_drag_its_neighbour_along(
    make_broker, max_attempts, order, restarts
):
    broker = make_broker(groups=[{"name": "limited", "max_attempts": max_attempts}])
    feed = Feed(broker)
    group = feed.group("limited")
    feed.publish(*order)
    victim = group.join()
    assert [message.attempt for message in victim.take(2)] == [1, 1]
    victim.client.close()
    if restarts:
        feed.wait_for_cursor(members=0)
        broker.restart()

    dead, worker = watch_dead_letters(broker, "limited"), group.join()
    tried = []
    while len(tried) < max_attempts + 1:
        message = worker.next()
        feed.wait_for_cursor(inflight=1)
        tried.append((message.payload.decode(), message.attempt))
        if message.payload == b"killer":
            worker.client.close()
            worker = group.join()
        else:
            worker.ack(message)
    assert sorted(tried) == [("killer", n + 1) for n in range(max_attempts)] + [("neighbour", 1)]
    letter = dead.next()
    assert (letter.payload, letter.headers["pssp-attempts"]) == (b"killer", b"%d" % max_attempts)

    feed.publish("sentinel")
    for _ in range(max_attempts):
        worker.nack(worker.next())
    assert dead.next().payload == b"sentinel"


def test_a_dead_letter_may_outgrow_the_publishing_limits(feed):
    dead, member = watch_dead_letters(feed.broker, "three-tries"), feed.group("three-tries").join()
    payload, value = bytes(1 << 20), b"v" * (8192 - 4)
    feed.publisher.publish(feed.topic, payload, headers={"k": value})
    for _ in range(3):
        member.nack(member.next())
    letter = dead.next()
    assert letter.payload == payload and letter.headers["k"] == value and len(letter.headers) == 4


def test_a_dead_letter_neither_expires_nor_dies_again(make_broker):
    broker = make_broker(groups=[{"name": "once", "max_attempts": 1, "ack_timeout_seconds": 1}])
    feed = Feed(broker)
    undertaker = broker.provision(kind="worker", grants=[shared_grant("once", "$dead/once")])
    hung = feed.group("once").join()
    feed.publisher.publish(feed.topic, "times out", expiry=5)
    expires_at = hung.next().stored_microseconds / 1e6 + 5
    member = broker.connect(undertaker).subscribe("$dead/once")
    for attempt in (1, 2, 3):
        letter = member.next()
        assert (letter.sequence, letter.attempt, letter.headers["pssp-attempts"]) == (1, attempt, b"1")
        member.nack(letter)
    time.sleep(max(0, expires_at + 0.1 - time.time()))
    dead = watch_dead_letters(broker, "once", start="earliest")
    assert dead.next().payload == b"times out"
    feed.publish("sentinel")
    hung.nack(hung.next())
    assert dead.next().payload == b"sentinel"


@pytest.mark.parametrize("dispatch", ["round_robin", "by_topic"])
def test_attempts_survive_a_restart_and_a_dead_letter_a_crash(make_broker, dispatch):
    broker = make_broker(groups=[{"name": "three-tries", "max_attempts": 3, "dispatch": dispatch}])
    feed = Feed(broker)
    group = feed.group("three-tries")
    member = group.join(maxInflight=1)
    feed.publish("poison", "next")
    for _ in range(2):
        member.nack(member.next())
    assert member.next().attempt == 3

    broker.restart()
    dead, member = watch_dead_letters(broker, "three-tries"), group.join(maxInflight=1)
    message = member.next()
    assert (message.payload, message.attempt, message.redelivered) == (b"poison", 3, True)
    member.nack(message)
    dead.next()

    broker.crash_and_restart()
    member = group.join()
    following = member.next()
    assert following.payload == b"next"
    dead = watch_dead_letters(broker, "three-tries", start="earliest")
    assert dead.next().payload == b"poison"
    expect_next_dead_letter(dead, member, following)
