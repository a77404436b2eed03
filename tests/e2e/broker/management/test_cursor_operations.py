"""Looking at cursors, and mending them, on a running broker."""

import pytest

from support import payloads


def trace(feed, sequence):
    """The state of one message in each cursor on the feed, by worker ID or group."""
    items = feed.broker.manage().items("trace", topic=feed.topic, sequence=sequence, limit=1)
    return {
        item.get("workerID") or item["shareGroup"]: item for item in items if item["filter"] == feed.filter
    }


def test_trace_says_where_a_message_is_for_each_cursor(feed):
    done, away, member = (
        feed.watch(workerID="done"),
        feed.watch(workerID="away"),
        feed.group().join(workerID="b"),
    )
    away.unsubscribe()
    feed.publish("traced")
    done.consume(1)
    done.unsubscribe()
    member.nack(member.next())
    message = member.next()

    states = trace(feed, 1)
    assert {name: item["state"] for name, item in states.items()} == {
        "done": "acknowledged",
        "away": "waiting",
        "workers": "in_flight",
    }
    holder = states["workers"]["inflightAt"]
    assert (holder["workerID"], holder["connectionId"]) == ("b", member.client.connack["connectionId"])
    assert states["workers"]["attempt"] == 2
    result = feed.broker.call("trace", topic=feed.topic, sequence=1)
    assert (result["retained"], result["offset"]) == (True, message.offset)
    assert result["storedAt"] == message.stored_microseconds // 1000
    feed.broker.manage().expect_refused("not_found", "trace", topic=feed.topic, sequence=2)


@pytest.mark.parametrize("name", ["workers", "ordered"])
def test_a_backlog_is_what_is_unacknowledged(feed, name):
    member = feed.group(name).join(maxInflight=1)
    feed.publish(*["work"] * 10)
    member.consume(3)
    oldest = member.next()
    feed.wait_for_cursor(
        mode="shared",
        shareGroup=name,
        members=1,
        inflight=1,
        backlog=7,
        backlogExact=True,
        oldestUnackedAt=oldest.stored_microseconds // 1000,
        gapMessages=0,
    )


@pytest.mark.parametrize("name", ["workers", "ordered"])
def test_moving_a_cursor_replays_or_skips_under_a_live_member(feed, name):
    member = feed.group(name).join(maxInflight=1)
    feed.publish("one", "two", "three")
    two = member.consume(3)[1]
    feed.wait_for_cursor(backlog=0)
    cursor_id = feed.cursors()[0]["cursorId"]

    moved = feed.broker.call("moveCursor", cursorId=cursor_id, to={"offset": two.offset})
    replayed = member.next()
    assert (moved, replayed.payload) == ({"offset": two.offset}, b"two")
    feed.broker.call("moveCursor", cursorId=cursor_id, to="latest")
    member.ack(replayed)
    feed.publish("four")
    assert payloads(member.consume(1)) == ["four"]


def test_deleting_a_cursor_ends_its_subscription_and_forgets_its_backlog(feed):
    viewer = feed.watch()
    feed.publish("forgotten")
    viewer.next()
    assert feed.broker.call("deleteCursor", cursorId=feed.cursors()[0]["cursorId"]) == {"deleted": True}
    assert viewer.client.expect_error("not_found")["subscriptionId"] == viewer.id
    again = viewer.client.subscribe(feed.filter)
    feed.publish("new")
    assert not again.suback["resumed"] and again.next().payload == b"new"
