"""Resending without duplicates."""

import pytest

from support import Feed, payloads, wire


def test_a_resend_is_acknowledged_but_not_stored_again(feed):
    first = feed.connect(producerId="p")
    assert first.connack["lastPublishId"] == 0
    first.publish_all((feed.topic, name) for name in ("one", "two", "three"))
    first.disconnect()

    second = feed.connect(producerId="p")
    assert second.connack["lastPublishId"] == 3
    second.last_publish_id = 1
    assert second.publish_all((feed.topic, name) for name in ("two", "three", "four")) == [0, 0, 4]
    assert payloads(feed.watch(start="earliest").take(4)) == ["one", "two", "three", "four"]


def test_marks_belong_to_one_client_and_producer(feed):
    feed.connect(producerId="p").publish(feed.topic, publish_id=9)
    stranger = feed.broker.provision(publish=[feed.filter])
    others = [feed.connect(producerId="q"), feed.broker.connect(stranger, producerId="p"), feed.connect()]
    assert [client.connack.get("lastPublishId") for client in others] == [0, 0, None]
    assert [client.publish(feed.topic) for client in others] == [2, 3, 4]


def test_a_resend_is_still_checked_for_permission(feed):
    client = feed.connect(producerId="p")
    client.publish(feed.topic, publish_id=9)
    client.disconnect()
    client = feed.connect(producerId="p")
    client.send_publish("forbidden", publish_id=5)
    assert client.expect_error("publish_not_authorized")["publishId"] == 5


@pytest.mark.threads
def test_the_newer_connection_takes_over_with_a_final_mark(feed):
    older, stored = feed.connect(producerId="p"), 0
    for _ in range(8):
        older.send(b"".join(wire.publish(feed.topic, str(n), n) for n in range(stored + 1, stored + 2001)))
        newer = feed.connect(producerId="p")
        assert "retryAfterMs" not in older.expect_fatal("producer_taken_over")
        mark = newer.connack["lastPublishId"]
        assert all(publish_id <= mark for publish_id, _ in older.pubacks)
        stored = mark + 1
        assert newer.publish(feed.topic, str(stored), publish_id=stored) == stored
        older = newer
    assert payloads(feed.watch(start="earliest").consume(stored)) == [str(n) for n in range(1, stored + 1)]


@pytest.mark.parametrize("interruption", ["restart", "crash_and_restart"])
def test_marks_outlive_the_broker(make_broker, interruption):
    feed = Feed(make_broker())
    feed.connect(producerId="p").publish(feed.topic, publish_id=7)
    getattr(feed.broker, interruption)()
    client = feed.connect(producerId="p")
    assert client.connack["lastPublishId"] == 7
    assert [client.publish(feed.topic, publish_id=n) for n in (7, 8)] == [0, 2]


@pytest.mark.slow
def test_the_least_recently_used_mark_is_forgotten(feed):
    def use(producer_id):
        client = feed.connect(security="plaintext", producerId=producer_id)
        mark = client.connack["lastPublishId"]
        client.publish(feed.topic, publish_id=mark + 1)
        client.close()
        return mark

    assert [use(f"p{n}") for n in range(1024)] == [0] * 1024
    assert (use("p0"), use("one-too-many")) == (1, 0)
    feed.publish(*[bytes(1 << 20)] * 10)  # Marks are trimmed when a segment is sealed.
    assert (use("p0"), use("p1023"), use("p1")) == (2, 1, 0)


@pytest.mark.parametrize("interruption", [None, "crash_and_restart"])
def test_the_resend_of_a_refused_publish_is_never_answered_as_stored(make_broker, interruption):
    feed = Feed(make_broker(limits={"max_topics": 1}))
    client, other_topic = feed.connect(producerId="p"), f"{feed.root}/other"
    client.publish(feed.topic, "one")
    client.send_publish(other_topic, "two")
    assert client.expect_error("limit_exceeded")["publishId"] == 2
    assert client.publish(feed.topic, "three") == 2
    if interruption:
        getattr(feed.broker, interruption)()

    client = feed.connect(producerId="p")
    client.send_publish(other_topic, "two", publish_id=2)
    assert client.expect_error("limit_exceeded")["publishId"] == 2
    assert client.publish(feed.topic, "three", publish_id=3) == 0

    # Once there is room it is stored, and only once, although another client has made the topic meanwhile.
    feed.broker.settings["limits"]["max_topics"] = 2
    feed.broker.restart()
    feed.connect().publish(other_topic, "first")
    for sequence in (2, 0):
        assert feed.connect(producerId="p").publish(other_topic, "two", publish_id=2) == sequence
