"""Groups with dispatch = "by_topic"."""

import random
import time
from collections import Counter

import pytest

from support import EXHAUSTIVE, Feed, next_at_any, payloads

# Enough to pass the 65,536 unsettled messages at which other cursors stop.
BACKLOG = 1_000_000 if EXHAUSTIVE else 70_000


def test_a_topic_has_one_delivery_outstanding(feed):
    member = feed.group("ordered").join()
    feed.publish("a1", "a2", "a3", level="a")
    feed.publish("b1", "b2", level="b")
    a1, b1 = member.take(2)
    feed.expect_sentinel(member)
    member.ack(b1)
    assert payloads([a1, b1, member.next()]) == ["a1", "b1", "b2"]
    member.ack(a1)
    assert payloads(member.consume(2)) == ["a2", "a3"]


def test_a_delayed_message_holds_back_its_own_topic_only(feed):
    member = feed.group("ordered").join()
    feed.publish("a1", "a2", level="a")
    feed.publish("b1", "b2", level="b")
    a1, b1 = member.take(2)
    started = time.monotonic()
    member.nack(a1, delay_ms=1000)
    member.ack(b1)
    assert payloads(member.consume(3)) == ["b2", "a1", "a2"]
    assert time.monotonic() - started >= 0.99


def test_a_topic_stays_with_its_member_while_that_has_room(feed):
    group = feed.group("ordered")
    members = [group.join(maxInflight=1) for _ in range(3)]
    feed.publish(*["chunk"] * 5)
    takers = []
    for _ in range(5):
        taker, message = next_at_any(members)
        taker.ack(message)
        takers.append(taker)
    for _ in range(3):
        feed.wait_for_cursor(inflight=0)
        feed.publish("after a pause")
        taker, message = next_at_any(members)
        taker.ack(message)
        takers.append(taker)
    assert takers == [takers[0]] * 8


def test_a_topic_moves_on_when_its_member_is_full(feed):
    group = feed.group("ordered")
    first = group.join(maxInflight=1)
    feed.publish("a1", level="a")
    feed.publish("b1", level="b")
    first.consume(1)
    assert first.next().payload == b"b1"
    second = group.join()
    feed.publish("a2", level="a")
    assert second.next().payload == b"a2"


def test_a_worker_holds_several_chunks_of_a_stream_and_its_successor_gets_them_in_order(make_broker):
    feed = Feed(make_broker(groups=[{"name": "speech", "dispatch": "by_topic", "max_inflight_per_topic": 5}]))
    group = feed.group("speech")
    members = [group.join(), group.join()]
    feed.publish(*["chunk"] * 20)
    owner, first = next_at_any(members)
    held = [first, *owner.take(4)]
    feed.wait_for_cursor(inflight=5)
    owner.ack(*held)
    assert [message.sequence for message in held + owner.take(5)] == list(range(1, 11))
    owner.client.close()
    members.remove(owner)
    assert [message.sequence for message in members[0].consume(15)] == list(range(6, 21))


@pytest.mark.threads
@pytest.mark.parametrize("seed", [1, 2])
def test_order_holds_while_workers_join_leave_and_die(feed, seed):
    chance, group = random.Random(seed), feed.group("ordered")
    work = [(f"{feed.root}/{chance.randrange(8)}", "") for _ in range(400)]
    members = [group.join(maxInflight=2) for _ in range(3)]
    feed.publisher.publish_all(work)
    done, totals = Counter(), Counter(topic for topic, _ in work)
    while done != totals:
        member, message = next_at_any(members)
        # An acknowledgement can be lost with its connection, so the last message may come again.
        repeat = message.redelivered and message.sequence == done[message.topic]
        assert repeat or message.sequence == done[message.topic] + 1
        fate = chance.random()
        if fate < 0.06:
            members.remove(member)
            member.client.close() if fate < 0.04 else member.client.disconnect()
            members.append(group.join(maxInflight=chance.randint(1, 4)))
        elif fate < 0.12:
            member.nack(message, delay_ms=chance.randrange(5))
        else:
            done[message.topic] = message.sequence
            member.ack(message)


@pytest.mark.slow
def test_a_long_backlog_behind_a_stuck_topic_holds_up_no_other(make_broker):
    feed = Feed(make_broker(groups=[{"name": "ordered", "dispatch": "by_topic", "ack_timeout_seconds": 600}]))
    group = feed.group("ordered")
    member = group.join()
    feed.publish(*[b""] * BACKLOG, level="stuck")
    feed.publish("one", "two", level="free")
    assert member.next().sequence == 1
    assert payloads(member.consume(2)) == ["one", "two"]
    member.unsubscribe()

    feed.broker.restart()
    assert [(m.topic, m.sequence) for m in group.join().consume(200)] == [
        (f"{feed.root}/stuck", sequence) for sequence in range(1, 201)
    ]
