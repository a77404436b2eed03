"""Shared groups: one cursor, many workers."""

import pytest

from support import next_at_any, payloads

pytestmark = pytest.mark.threads


def test_three_workers_share_what_a_viewer_gets_in_full(feed):
    group = feed.group("audio-workers")
    workers = [group.join(workerID=f"audio-worker-{name}") for name in "abc"]
    viewer = feed.watch(workerID="viewer-d")
    feed.publish(*["chunk"] * 30)
    shares = [[message.sequence for message in worker.take(10)] for worker in workers]
    assert sorted(shares) == [list(range(first, 31, 3)) for first in (1, 2, 3)]
    assert [message.sequence for message in viewer.take(30)] == list(range(1, 31))


def test_each_group_gets_its_own_copy(feed):
    members = [feed.group(name).join() for name in ("workers", "other-workers")]
    feed.publish("one", "two")
    assert [payloads(member.consume(2)) for member in members] == [["one", "two"]] * 2


def test_principals_share_their_groups_cursor(feed):
    first, second = feed.group().join(workerID="same"), feed.group().join(workerID="same")
    feed.publish("one", "two")
    assert sorted(payloads([first.next(), second.next()])) == ["one", "two"]
    feed.expect_sentinel(first, second)


def test_work_is_kept_from_the_first_grant_on(feed):
    feed.publish("before the grant")
    group = feed.group()
    feed.publish("before the first worker")
    assert group.join(ifNew="earliest").next().payload == b"before the first worker"


def test_work_is_kept_while_the_group_has_no_grant(feed):
    group = feed.group()
    feed.publish("one")
    feed.broker.call("deletePrincipal", clientId=group.principal.client_id)
    feed.publish("two")
    assert payloads(feed.group().join().take(2)) == ["one", "two"]


@pytest.mark.parametrize(
    "members",
    [
        {"qos": 0},
        {"start": "latest"},
        {"start": "earliest"},
        {"start": {"offset": 1}},
        {"start": {"time": 1}},
    ],
    ids=str,
)
@pytest.mark.parametrize("named", [None, "workers"], ids=["implied", "named"])
def test_a_member_can_neither_move_the_cursor_nor_skip_acknowledging(feed, named, members):
    client = feed.broker.connect(feed.group().principal)
    client.expect_subscribe_refused("invalid_request", feed.filter, shareGroup=named, **members)


def test_a_full_member_is_passed_over(feed):
    group = feed.group()
    full, free = group.join(maxInflight=1), group.join()
    feed.publish(*["work"] * 40)
    sequences = [message.sequence for message in full.take(1) + free.consume(39)]
    assert sorted(sequences) == list(range(1, 41))


def test_a_dead_workers_messages_go_to_another_and_only_the_oldest_is_charged(feed):
    group = feed.group()
    dying = group.join()
    feed.publish("killer", "neighbour", "another")
    dying.take(3)
    survivor = group.join()
    dying.client.close()
    assert [(m.payload, m.attempt, m.redelivered) for m in survivor.take(3)] == [
        (b"killer", 2, True),
        (b"neighbour", 1, True),
        (b"another", 1, True),
    ]


@pytest.mark.parametrize(
    "leave",
    [lambda member: member.client.disconnect(), lambda member: member.unsubscribe()],
    ids=["DISCONNECT", "UNSUBSCRIBE"],
)
def test_leaving_politely_charges_nothing(feed, leave):
    group = feed.group()
    leaving = group.join()
    feed.publish("held")
    leaving.next()
    staying = group.join()
    leave(leaving)
    message = staying.next()
    assert (message.payload, message.attempt, message.redelivered) == (b"held", 1, True)


@pytest.mark.parametrize("name", ["workers", "ordered"])
def test_qos0_reaches_one_member_whatever_the_windows(feed, name):
    group = feed.group(name)
    members = [group.join(maxInflight=1) for _ in range(3)]
    feed.publisher.publish_live(feed.topic, *(f"{n:02}" for n in range(30)))
    arrivals = [next_at_any(members) for _ in range(30)]
    assert sorted(payloads(message for _, message in arrivals)) == [f"{n:02}" for n in range(30)]
    assert [sum(taker is member for taker, _ in arrivals) for member in members] == [10, 10, 10]
    feed.expect_sentinel(*members, qos=0)
