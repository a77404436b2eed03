"""Workers that hang. The group "impatient" waits 1 s; "bounded" waits 2 s, and 3 s in all."""

import time

from support import payloads


def test_a_hung_member_loses_everything_and_is_then_passed_over(feed):
    group = feed.group("impatient")
    hung = group.join()
    assert hung.suback["ackTimeoutSeconds"] == 1
    started = time.monotonic()
    feed.publish("one", "two", "three")
    hung.take(3)
    healthy = group.join()
    taken_back = healthy.consume(3)
    assert time.monotonic() - started >= 0.99
    assert [(m.payload, m.attempt, m.redelivered) for m in taken_back] == [
        (b"one", 2, True),
        (b"two", 1, True),
        (b"three", 1, True),
    ]
    feed.publish(*["more"] * 6)
    assert payloads(healthy.consume(6)) == ["more"] * 6
    hung.expect_quiet()


def test_a_lone_hung_member_gets_one_at_a_time_until_it_acknowledges(feed):
    member = feed.group("bounded").join()
    feed.publish("one", "two", "three")
    member.take(3)
    again = member.next()
    assert (again.payload, again.attempt) == (b"one", 2)
    member.expect_quiet()
    member.ack(again)
    assert payloads(member.take(2)) == ["two", "three"]


def test_a_member_that_is_working_loses_only_the_overdue_message(feed):
    member = feed.group("bounded").join()
    feed.publish("overdue", "done", "held")
    member.ack(member.take(3)[1])
    again = member.next()
    assert (again.payload, again.attempt) == (b"overdue", 2)
    feed.publish("new")
    assert member.next().payload == b"new"


def test_waiting_in_a_prefetch_buffer_costs_nothing(feed):
    member = feed.group("bounded").join()
    feed.publish(*["work"] * 5)
    for message in member.take(5):
        member.expect_quiet(0.5)
        member.ack(message)
    feed.expect_sentinel(member)


def test_msgwait_extends_the_timer_up_to_the_limit(feed):
    member = feed.group("bounded").join()
    started = time.monotonic()
    feed.publish("long job")
    message = member.next()
    while not member.events:
        assert time.monotonic() - started < 30, "max_processing_seconds is not enforced"
        member.still_working(message)
        member.client.pump_for(0.1)
    assert time.monotonic() - started >= 2.99
    assert member.next().attempt == 2


def test_a_late_acknowledgement_counts(feed):
    member = feed.group("bounded").join()
    feed.publish("one", "two", "three")
    two = member.take(3)[1]
    copy = member.next()
    member.ack(two, copy)
    assert payloads([copy, member.next()]) == ["one", "three"]
    feed.expect_sentinel(member)


def test_a_copy_of_a_late_acknowledged_message_keeps_its_slot_but_is_never_returned(feed):
    group = feed.group("bounded")
    slow = group.join()
    feed.publish("one")
    original = slow.next()
    other = group.join(maxInflight=1)
    assert other.next().payload == b"one"
    slow.ack(original)
    slow.unsubscribe()
    feed.publish("two")
    other.expect_quiet()
    other.client.close()
    assert group.join().next().payload == b"two"


def test_a_broadcast_subscription_has_no_timer(feed):
    viewer, member = feed.watch(), feed.group("impatient").join()
    feed.publish("held")
    viewer.next()
    assert [message.attempt for message in member.take(2)] == [1, 2]
    feed.expect_sentinel(viewer)
