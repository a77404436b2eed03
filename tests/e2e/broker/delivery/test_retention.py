"""What retention removes, what it spares, and how it says so."""

import time

import pytest

from support import Feed, Gap, payloads, wait_until, wire

MAX_BYTES = 16 << 20
CHUNK = bytes(64 * 1024)
FLOOD = 2 * MAX_BYTES // len(CHUNK)


def flood(feed):
    """Stores twice `max_bytes`, and waits for retention to catch up."""
    last = feed.publish(*[CHUNK] * FLOOD)[-1]
    total = feed.broker.call("trace", topic=feed.topic, sequence=last)["offset"]

    def caught_up():
        storage = feed.broker.call("stats")["storage"]
        return storage["messagesStored"] == total and storage["bytes"] <= MAX_BYTES

    wait_until(caught_up, "retention")


def test_what_max_bytes_removes_is_counted_exactly(make_broker):
    feed = Feed(make_broker(retention={"max_bytes": MAX_BYTES}))
    group, viewer = feed.group(), feed.watch()
    feed.publish(*["early"] * 5)
    viewer.ack(*viewer.take(5)[1:3])
    viewer.unsubscribe()
    Feed(feed.broker).publish("another topic is not counted")
    flood(feed)

    earliest = feed.watch(workerID="new", start={"offset": 1}).next()
    kept = FLOOD + 5 - (earliest.sequence - 1)
    assert MAX_BYTES / 2 <= kept * len(CHUNK) <= MAX_BYTES
    for subscription, acknowledged in ((feed.watch(), 2), (group.join(), 0)):
        lost = earliest.sequence - 1 - acknowledged
        assert subscription.next_gap() == Gap(subscription.id, "retention", lost, earliest.offset - 1)
        assert [m.sequence for m in subscription.consume(kept)] == list(range(earliest.sequence, FLOOD + 6))


@pytest.fixture
def aged(make_broker):
    """A feed whose cursors "w" and "workers" have each lost three messages to max_age_seconds."""
    feed = Feed(make_broker(retention={"max_age_seconds": 2}))
    group = feed.group()
    feed.watch().unsubscribe()
    feed.publisher.publish(feed.topic, "expires first, so is no loss", expiry=1)
    feed.publish("one", "two", "three")
    wait_until(lambda: [cursor["gapMessages"] for cursor in feed.cursors()] == [3, 3], "retention by age")
    feed.broker.settings["retention"]["max_age_seconds"] = 3600
    feed.broker.restart()
    return feed, group


def test_a_gap_is_repeated_until_a_later_delivery_is_acknowledged(aged):
    feed, group = aged
    assert feed.publish("four", "five") == [5, 6]
    for subscribe in (feed.watch, group.join):
        for acknowledge in (False, True):
            subscription = subscribe()
            assert subscription.next_gap() == Gap(subscription.id, "retention", 3, 4)
            message = subscription.next()
            if acknowledge:
                subscription.ack(message)
            subscription.unsubscribe()
        assert subscribe().next().payload == b"five"


def test_a_gap_goes_to_one_member_and_is_cleared_by_moving_the_cursor(aged):
    feed, group = aged
    first, second = group.join(), group.join()
    assert first.next_gap().messages == 3
    second.expect_quiet()

    feed.watch(start="earliest").unsubscribe()
    feed.publish("four")
    assert feed.watch().next().payload == b"four"


def test_a_connected_subscriber_is_told_once_and_of_those_in_flight_too(make_broker):
    feed = Feed(make_broker(retention={"max_age_seconds": 2}))
    subscription = feed.watch(maxInflight=2)
    for count in (5, 3):
        feed.publish(*["unread"] * count)
        in_flight = subscription.take(2)
        gaps = [subscription.next_gap()]
        while sum(gap.messages for gap in gaps) < count:
            gaps.append(subscription.next_gap())
        assert sum(gap.messages for gap in gaps) == count
        assert gaps[-1].through_offset == in_flight[0].offset + count - 1
        subscription.ack(*in_flight)


def test_a_busy_topic_does_not_evict_what_a_quiet_cursor_is_owed(make_broker):
    broker = make_broker(retention={"max_bytes": MAX_BYTES})
    quiet, busy = Feed(broker), Feed(broker)
    device, group = broker.provision(kind="device", subscribe=[quiet.filter]), quiet.group()
    holder = quiet.watch()
    quiet.publish("one", "two", "three")
    held = holder.take(3)
    holder.ack(held[1])
    flood(busy)
    quiet.publish("four")
    assert holder.next().payload == b"four"
    holder.ack(held[0])
    holder.unsubscribe()

    broker.restart()
    assert payloads(quiet.watch().consume(2)) == ["three", "four"]
    for subscription in (broker.connect(device).subscribe(quiet.filter), group.join()):
        assert [(m.sequence, m.offset) for m in subscription.take(3)] == [
            (m.sequence, m.offset) for m in held
        ]
        assert subscription.next().payload == b"four"
    assert quiet.watch(workerID="new", start="earliest").next().payload == b"four"


def test_carry_over_is_bounded_for_each_cursor_and_in_all(make_broker):
    broker = make_broker(retention={"max_bytes": MAX_BYTES})
    large, small = Feed(broker), [Feed(broker) for _ in range(4)]
    backlogs = {large: 20, **dict.fromkeys(small, 10)}
    for feed, count in backlogs.items():
        feed.watch().unsubscribe()
        feed.publish(*[CHUNK] * count)
    flood(Feed(broker))

    carried = {}
    for feed, count in backlogs.items():
        feed.publish("end")
        subscription, lost, carried[feed] = feed.watch(), 0, 0
        while isinstance(event := subscription.next_event(), Gap) or event.payload != b"end":
            lost += event.messages if isinstance(event, Gap) else 0
            carried[feed] += not isinstance(event, Gap)
        assert lost + carried[feed] == count
    assert carried[large] * len(CHUNK) <= 1 << 20
    assert 10 * len(CHUNK) <= sum(carried.values()) * len(CHUNK) <= MAX_BYTES / 10


def test_what_is_carried_over_still_ages(make_broker):
    broker = make_broker(retention={"max_bytes": MAX_BYTES})
    quiet = Feed(broker)
    quiet.watch().unsubscribe()
    quiet.publish("one", "two")
    flood(Feed(broker))
    quiet.wait_for_cursor(backlog=2, gapMessages=0)
    broker.settings["retention"]["max_age_seconds"] = 1
    broker.restart()
    quiet.wait_for_cursor(backlog=0, gapMessages=2)
    assert quiet.watch().next_gap().messages == 2


@pytest.fixture
def refusing(make_broker):
    """A feed whose publisher has just been refused, the group that is owed its messages, and their number."""
    feed = Feed(
        make_broker(
            retention={"max_bytes": MAX_BYTES, "when_full": "refuse"},
            groups=[{"name": "once", "max_attempts": 1}],
        )
    )
    group = feed.group("once")
    stored = feed.publisher.publish_until_full(feed.topic, CHUNK, at_most=FLOOD)
    assert 0.8 * MAX_BYTES <= stored * len(CHUNK) <= 1.05 * MAX_BYTES
    return feed, group, stored


def test_refuse_stops_the_publisher_until_the_group_has_drained(refusing):
    feed, group, stored = refusing
    publisher, refused_id = feed.publisher, feed.publisher.last_publish_id
    publisher.send(b"".join(wire.publish(feed.topic, "discarded", refused_id + n) for n in (1, 2, 3)))
    publisher.ping()
    member = group.join()
    assert [message.sequence for message in member.consume(stored)] == list(range(1, stored + 1))

    publisher.send_publish(feed.topic, "discarded even with room", publish_id=refused_id + 4)
    assert wait_until(lambda: publisher.try_publish(feed.topic, "resent", refused_id), "room") == stored + 1
    assert publisher.publish(feed.topic, "next") == stored + 2
    assert payloads(member.take(2)) == ["resent", "next"]


def test_refuse_leaves_a_tenth_more_to_workers_and_dead_letters(refusing):
    feed, group, _ = refusing
    dead, member = feed.broker.connect(feed.broker.admin).subscribe("$dead/once"), group.join()
    member.nack(member.next())
    assert dead.next().payload == CHUNK
    results = member.client.publish_until_full(f"{feed.root}/result/a", CHUNK, at_most=FLOOD)
    assert 0.05 * MAX_BYTES <= results * len(CHUNK) <= 0.15 * MAX_BYTES


def test_refuse_still_obeys_max_age(refusing):
    feed, group, stored = refusing
    feed.broker.settings["retention"]["max_age_seconds"] = 1
    feed.broker.restart()
    feed.wait_for_cursor(gapMessages=stored)
    assert group.join().next_gap().messages == stored
    assert wait_until(lambda: feed.publisher.try_publish(feed.topic, "room", 1), "room") == stored + 1


def test_refuse_protects_groups_but_not_viewers(make_broker):
    feed = Feed(make_broker(retention={"max_bytes": MAX_BYTES, "when_full": "refuse"}))
    feed.watch().unsubscribe()
    for _ in range(FLOOD):
        feed.publisher.publish(feed.topic, CHUNK)
    assert feed.watch().next_gap().messages >= FLOOD / 3


def test_a_group_without_grants_is_kept_until_max_age(make_broker):
    feed = Feed(make_broker(retention={"max_age_seconds": 2}))
    group = feed.group()
    started = time.monotonic()
    feed.broker.call("deletePrincipal", clientId=group.principal.client_id)
    wait_until(lambda: not feed.cursors(), "the group's cursor to go")
    assert time.monotonic() - started >= 1.9


@pytest.mark.slow
def test_many_large_backlogs_leave_the_room_for_carrying_to_a_small_one(make_broker):
    laggards = 3000
    broker = make_broker(retention={"max_bytes": MAX_BYTES}, limits={"cursors_per_principal": laggards})
    shared, quiet, busy = Feed(broker), Feed(broker), Feed(broker)
    client = shared.connect()
    for number in range(laggards):
        client.send_subscribe(shared.filter, workerID=f"w{number}")
    for _ in range(laggards):
        client.expect(wire.Type.SUBACK)
    client.disconnect()
    quiet.watch().unsubscribe()
    for turn in range(30):
        shared.publish(CHUNK, CHUNK)  # Each laggard is owed 2 MiB when eviction starts.
        if turn == 8:
            quiet.publish(bytes(200_000))
        busy.publish(*[CHUNK] * 14)
    assert quiet.watch().next().payload == bytes(200_000)
