"""Subscriptions with an end, and cursors that are not stored."""

import time

import pytest

from support import Feed, broadcast_grant, payloads, unique


def read(feed, **members):
    return feed.watch(**{"start": "earliest", "temporary": True, "workerID": None, **members})


@pytest.mark.parametrize("count", [0, 300, 3000])
def test_until_now_ends_behind_the_last_message_and_leaves_no_cursor(feed, count):
    feed.publish(*map(str, range(count)))
    Feed(feed.broker).publish("the log ends with another topic")
    reader = read(feed, until="now")
    feed.publish("too late")
    assert payloads(reader.consume(count)) == list(map(str, range(count)))
    assert reader.until_end("until") == []
    reader.expect_quiet()
    assert feed.cursors() == []


def test_the_end_does_not_wait_for_room_in_the_window(feed):
    feed.publish("one", "two", "three")
    first, second = feed.watch(start="earliest").take(2)
    reader = read(feed, until={"offset": second.offset}, maxInflight=2)
    assert reader.suback["untilOffset"] == second.offset
    assert payloads(reader.take(2)) == ["one", "two"]
    assert reader.until_end("until") == []


def test_until_a_time_includes_that_millisecond_and_a_named_cursor_stays_there(feed):
    viewer = feed.watch(workerID="viewer")
    feed.publish("one")
    stored_ms = viewer.next().stored_microseconds // 1000
    assert feed.broker.next_millisecond() > stored_ms
    feed.publish("two")
    reader = feed.watch(start="earliest", until={"time": stored_ms})
    assert payloads(reader.consume(1)) == ["one"]
    assert reader.until_end("until") == []
    reader.unsubscribe()
    assert payloads(feed.watch().consume(1)) == ["two"]


def test_an_end_in_the_future_is_refused_and_takes_nothing_over(feed):
    viewer, client = feed.watch(), feed.connect()
    for until in ({"offset": 1 << 50}, {"time": int(time.time() * 1000) + 3_600_000}):
        refusal = client.expect_subscribe_refused("invalid_request", feed.filter, until=until)
        assert "future" in refusal["message"]
    feed.expect_sentinel(viewer)


def test_a_temporary_cursor_leaves_a_devices_waiting_commands_alone(feed):
    device = feed.broker.provision(unique("device"), "device", grants=[broadcast_grant(feed.filter)])
    feed.publish("command")
    for _ in range(2):
        reader = feed.broker.connect(device).subscribe(feed.filter, temporary=True, start="earliest")
        assert not reader.suback["resumed"] and payloads(reader.consume(1)) == ["command"]
    assert payloads(feed.broker.connect(device).subscribe(feed.filter).consume(1)) == ["command"]
    assert len(feed.cursors()) == 1
