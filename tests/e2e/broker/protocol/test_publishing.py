"""QoS 1 publishing: numbering, headers and expiry."""

import time

import pytest

from support import payloads, wire


def test_sequences_count_per_topic_and_offsets_across_the_broker(feed):
    viewer = feed.watch()
    before = time.time()
    assert feed.publisher.publish_all((f"{feed.root}/{level}", level) for level in "abaab") == [1, 1, 2, 3, 2]
    messages = viewer.take(5)
    assert [(m.payload, m.sequence) for m in messages] == [
        (b"a", 1),
        (b"b", 1),
        (b"a", 2),
        (b"a", 3),
        (b"b", 2),
    ]
    assert [m.delivery_id for m in messages] == [1, 2, 3, 4, 5]
    assert [m.offset for m in messages] == sorted({m.offset for m in messages})
    assert all((m.qos, m.attempt, m.redelivered) == (1, 1, False) for m in messages)
    assert all(before - 1 <= m.stored_microseconds / 1e6 <= time.time() + 1 for m in messages)


def test_a_message_is_stored_with_nobody_subscribed(feed):
    feed.publish("unheard")
    assert feed.watch(start="earliest").next().payload == b"unheard"


@pytest.mark.threads
def test_concurrent_publishers_share_one_unbroken_sequence(feed):
    viewer, publishers = feed.watch(), [feed.connect() for _ in range(4)]
    for first in range(1, 501, 50):
        for name, publisher in enumerate(publishers):
            publisher.send(
                b"".join(wire.publish(feed.topic, f"{name}:{n}", n) for n in range(first, first + 50))
            )
    acknowledged = {}
    for name, publisher in enumerate(publishers):
        sequences = [publisher.puback(n) for n in range(1, 501)]
        assert sequences == sorted(sequences)
        acknowledged.update({sequence: f"{name}:{n}" for n, sequence in enumerate(sequences, 1)})
    assert sorted(acknowledged) == list(range(1, 2001))
    assert [(m.sequence, m.payload.decode()) for m in viewer.consume(2000)] == sorted(acknowledged.items())


def test_publish_ids_may_skip_up_to_the_largest(feed):
    assert [feed.publisher.publish(feed.topic, publish_id=n) for n in (5, 1000, 2**53 - 1)] == [1, 2, 3]


@pytest.mark.parametrize("again", [5, 4])
def test_publish_ids_must_rise(feed, again):
    feed.publisher.publish(feed.topic, publish_id=5)
    feed.publisher.send_publish(feed.topic, publish_id=again)
    feed.publisher.expect_fatal("protocol_error")


def test_a_refusal_leaves_its_neighbours_alone(feed):
    client = feed.connect()
    client.send(
        wire.publish(feed.topic, "", 1) + wire.publish("other", "", 2) + wire.publish(feed.topic, "", 3)
    )
    assert client.expect_error("publish_not_authorized")["publishId"] == 2
    assert (client.puback(1), client.puback(3)) == (1, 2)


@pytest.mark.parametrize("payload", [b"", b"\0", bytes(range(256)), b"\xff" * 70_000], ids=len)
@pytest.mark.parametrize("headers", [None, {"trace": b"\x00\xff", "empty": b"", "n" * 255: b"v"}], ids=bool)
def test_payload_and_headers_arrive_untouched(feed, payload, headers):
    viewer = feed.watch()
    feed.publisher.publish_live(feed.topic, payload, headers=headers)
    live = viewer.next()
    feed.publisher.publish(feed.topic, payload, headers=headers)
    for message in (live, viewer.next(), feed.watch(workerID="later", start="earliest").next()):
        assert (message.topic, message.headers, message.payload) == (feed.topic, headers or {}, payload)


def test_headers_named_pssp_are_the_brokers(feed):
    publish_id = feed.publisher.send_publish(feed.topic, headers={"ok": "1", "pssp-topic": "forged"})
    assert feed.publisher.expect_error("invalid_request")["publishId"] == publish_id
    feed.publisher.publish_live(feed.topic, "", headers={"pssp-attempts": "9"})
    assert feed.publisher.expect_error("invalid_request")["topic"] == feed.topic
    assert feed.publish("first") == [1]


def test_an_expired_message_is_skipped_without_a_gap(feed):
    group, holder = feed.group(), feed.watch(workerID="holder")
    feed.watch().unsubscribe()
    feed.publisher.publish(feed.topic, "brief", expiry=2)
    feed.publisher.publish(feed.topic, "lasting", expiry=3600)
    feed.publish("for ever")
    brief = holder.next()
    assert brief.payload == b"brief"
    holder.unsubscribe()
    time.sleep(max(0, brief.stored_microseconds / 1e6 + 2.1 - time.time()))

    for subscription in (feed.watch(), feed.watch(workerID="holder"), group.join()):
        assert [(m.payload, m.sequence) for m in subscription.take(2)] == [(b"lasting", 2), (b"for ever", 3)]
    assert payloads(feed.watch(workerID="new", start="earliest").take(1)) == ["lasting"]
