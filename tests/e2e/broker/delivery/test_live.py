"""QoS 0, across cores, and subscribers that do not keep up."""

import pytest

from support import Feed, Gap, payloads, wire

pytestmark = pytest.mark.threads


def test_every_core_hears_every_publisher_in_order(make_broker):
    feed = Feed(make_broker(tls=True, runtime={"network_threads": 3}))
    clients = [feed.connect(security=security) for security in ("aes-only", "plaintext", "tls")]
    assert {connection["core"] for connection in feed.broker.manage().items("listConnections")} == {0, 1, 2}
    viewers = [client.subscribe(feed.filter, qos=0) for client in clients]
    numbers = [str(n) for n in range(2000)]
    for name, client in enumerate(clients):
        client.publish_live(f"{feed.root}/{name}", *numbers)
    for viewer in viewers:
        messages = viewer.take(3 * len(numbers))
        for name in range(3):
            assert payloads(m for m in messages if m.topic == f"{feed.root}/{name}") == numbers


@pytest.mark.parametrize("qos", [0, 1])
def test_a_publish_after_suback_is_seen_from_any_core(feed, qos):
    publishers, client = [feed.connect() for _ in range(4)], feed.connect()
    for turn in range(40):
        subscription = client.subscribe(feed.filter, qos=qos)
        publishers[turn % 4].publish_live(feed.topic, str(turn))
        assert subscription.next().payload == b"%d" % turn
        subscription.unsubscribe()


def test_qos0_is_not_stored(feed):
    feed.watch().unsubscribe()
    witness = feed.watch(qos=0)
    feed.publisher.publish_live(feed.topic, "fleeting")
    witness.next()
    assert feed.publish("stored") == [1]
    assert feed.watch().next().payload == feed.watch(start="earliest").next().payload == b"stored"


def test_a_message_goes_out_at_the_lower_qos(feed):
    feed.publish("before")
    live, durable = feed.watch(qos=0), feed.watch(maxInflight=1)
    assert live.suback["qos"] == 0
    feed.publish("stored")
    assert [(m.payload, m.qos) for m in (live.next(), durable.next())] == [(b"stored", 0), (b"stored", 1)]
    feed.publisher.publish_live(feed.topic, "live")
    assert [(m.payload, m.qos) for m in (live.next(), durable.next())] == [(b"live", 0), (b"live", 0)]


def test_each_matching_subscription_gets_a_copy_until_it_ends(feed):
    client = feed.broker.connect(feed.broker.admin)
    ended, *others = [client.subscribe(name, qos=0) for name in (feed.topic, feed.topic, feed.filter)]
    feed.publisher.publish_live(feed.topic, "first")
    assert payloads(subscription.next() for subscription in (ended, *others)) == ["first"] * 3
    ended.unsubscribe()
    feed.publisher.publish_live(feed.topic, "second")
    while not all(subscription.events for subscription in others):  # QoS 1 could overtake it.
        client.pump()
    feed.publish("third")
    assert [payloads(subscription.take(2)) for subscription in others] == [["second", "third"]] * 2
    assert not ended.events


def test_subscribers_may_vanish_in_mid_stream(feed):
    steady = feed.watch(qos=0)
    for turn in range(30):
        leaving = feed.watch(qos=0)
        burst = [f"{turn}:{n}" for n in range(200)]
        feed.publisher.publish_live(feed.topic, *burst)
        leaving.client.close()
        newcomer = feed.connect()
        assert payloads(steady.take(200)) == burst
        newcomer.ping()
        assert not newcomer.events
        newcomer.close()


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_a_subscriber_that_never_reads_delays_nobody_and_is_told_what_it_lost(feed, security):
    total, filler = 640, bytes(64 * 1024)
    stalled = feed.connect(security=security, receive_buffer_bytes=1 << 16).subscribe(feed.filter, qos=0)
    healthy = feed.watch(qos=0)
    for first in range(0, total, 16):
        feed.publisher.publish_live(feed.topic, *(b"%08d" % n + filler for n in range(first, first + 16)))
        assert [int(m.payload[:8]) for m in healthy.take(16)] == list(range(first, first + 16))

    accounted = received = 0
    while accounted < total:
        event = stalled.next_event()
        if isinstance(event, Gap):
            assert (event.reason, event.through_offset) == ("slow_consumer", None) and event.messages > 0
            accounted += event.messages
        else:
            assert int(event.payload[:8]) == accounted
            accounted += 1
            received += 1
    assert accounted == total
    assert 2 << 20 <= received * len(filler) <= 20 << 20
    feed.publisher.publish_live(feed.topic, "caught up")
    assert stalled.next().payload == b"caught up"


def test_stored_messages_wait_for_a_subscriber_that_never_reads(feed):
    total, filler = 320, bytes(64 * 1024)
    client = feed.connect(receive_buffer_bytes=1 << 16)
    stalled = client.subscribe(feed.filter, maxInflight=65535, maxInflightBytes=1 << 30)
    assert feed.publish(*[filler] * total)[-1] == total
    assert feed.watch(workerID="healthy", start="earliest").consume(total)[-1].sequence == total
    assert [message.sequence for message in stalled.consume(total)] == list(range(1, total + 1))


def test_a_client_that_never_reads_its_replies_cannot_pile_them_up(feed):
    client = feed.connect(security="plaintext", receive_buffer_bytes=4096)
    pings = wire.frame(wire.Type.PING, bytes(8)) * 50_000
    client.socket.settimeout(1)
    with pytest.raises((TimeoutError, ConnectionError)):
        for _ in range(100):
            client.socket.sendall(pings)
    assert feed.publish("others go on") == [1]
