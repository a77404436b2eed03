"""Every client: lost connections, restarts and takeovers."""

import time

import pytest

from support import Feed, make_certificates, payloads, wait_until

from .driver import fails_with


@pytest.fixture
def relay(make_relay, broker):
    return make_relay(broker)


@pytest.fixture
def profile(broker, feed, relay):
    return broker.profile(feed.owner, address=relay.address)


def test_a_publish_whose_receipt_was_lost_is_stored_once_and_says_so(connect, profile, feed, relay):
    client, viewer = connect(profile), feed.watch()
    relay.mute()
    publishing = client.start_publish(feed.topic, ["one", "two", "three"])
    assert payloads(viewer.take(3)) == ["one", "two", "three"]
    relay.cut()
    assert client.result(publishing)["receipts"] == [{"sequence": 0, "duplicate": True}] * 3
    assert client.publish(feed.topic, "four") == {"sequence": 4, "duplicate": False}


def test_publishes_wait_out_an_outage(connect, profile, feed, relay):
    client = connect(profile)
    relay.refusing = True
    relay.cut()
    publishing = client.start_publish(feed.topic, ["one", "two"])
    wait_until(lambda: relay.connections >= 3, "attempts to reconnect")
    relay.refusing = False
    assert [receipt["sequence"] for receipt in client.result(publishing)["receipts"]] == [1, 2]


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_a_crash_of_the_broker_loses_and_doubles_nothing(connect, make_broker, security):
    feed = Feed(make_broker(tls=True, limits={"max_unacked_publishes": 4}))
    client = connect(feed.broker.profile(feed.owner, security))
    viewer, bodies = feed.watch(qos=0), [str(n) for n in range(1500)]
    publishing = client.start_publish(feed.topic, bodies)
    viewer.take(20)
    feed.broker.crash_and_restart()
    for number, receipt in enumerate(client.result(publishing)["receipts"], 1):
        assert receipt in ({"sequence": number, "duplicate": False}, {"sequence": 0, "duplicate": True})
    assert feed.publish("end") == [1501]
    assert payloads(feed.watch(start="earliest").consume(1500)) == bodies


def test_a_producer_id_outlives_its_client(connect, profile, feed):
    for sequence in (1, 2):
        client = connect(profile, producerId="recorder")
        assert client.publish(feed.topic) == {"sequence": sequence, "duplicate": False}
        client.call("close")


def test_a_subscription_resumes_and_does_not_start_over(connect, make_broker):
    feed = Feed(make_broker())
    client = connect(feed.broker.profile(feed.owner))
    feed.publish("one", "two")
    client.subscribe(feed.filter, start="earliest")
    client.consume(2)
    feed.wait_for_cursor(backlog=0, inflight=0)
    feed.broker.restart()
    feed.publish("three")
    assert client.message()["payload"] == b"three"
    assert not client.pending("event", "gap")


def test_a_cursor_that_vanished_meanwhile_is_a_gap(connect, broker, profile, feed, relay):
    client = connect(profile)
    client.subscribe(feed.filter)
    relay.refusing = True
    relay.cut()
    feed.wait_for_cursor(members=0)
    feed.watch().unsubscribe(forget=True)
    relay.refusing = False
    assert client.event("gap")["reason"] == "not_resumed"


def test_an_old_acknowledgement_is_not_applied_to_another_message(connect, broker, feed, relay):
    group = feed.group()
    client = connect(broker.profile(group.principal, address=relay.address))
    client.subscribe(feed.filter, window=1)
    feed.publish("old")
    old = client.message()
    relay.refusing = True
    relay.cut()
    colleague = group.join()
    assert payloads(colleague.consume(1)) == ["old"]
    colleague.unsubscribe()

    feed.publish("new")
    relay.refusing = False
    assert client.message()["payload"] == b"new"  # Delivery 1 of its subscription, as "old" was.
    client.ack(old)
    client.call("close")
    assert group.join().next().payload == b"new"


def test_a_subscription_that_was_taken_over_is_not_taken_back(connect, profile, feed, relay):
    client = connect(profile)
    client.subscribe(feed.filter)
    winner = feed.watch()
    assert client.event("ended")["code"] == "subscription_taken_over"
    relay.cut()
    client.publish(feed.topic, "after a reconnect")
    assert winner.next().payload == b"after a reconnect"
    feed.expect_sentinel(winner)
    assert not client.pending("event", "message")


def test_a_producer_that_was_taken_over_ends(connect, profile, feed):
    client = connect(profile, producerId="recorder")
    winner = feed.connect(producerId="recorder")
    assert client.event("failed")["code"] == "producer_taken_over"
    with fails_with("producer_taken_over"):
        client.publish(feed.topic)
    assert winner.publish(feed.topic) == 1


def test_an_altered_record_is_never_delivered(connect, profile, feed, relay):
    client = connect(profile)
    client.subscribe(feed.filter)
    relay.corrupt_next_reply = True
    feed.publish("intact")
    message = client.message()
    assert (message["payload"], message["redelivered"], relay.connections) == (b"intact", True, 2)


@pytest.mark.parametrize("security", ["aes-only", "tls", "plaintext"])
def test_a_proxys_answer_is_final_only_at_first(connect, broker, feed, make_relay, security):
    relay = make_relay(broker, security)
    relay.refusal = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
    profile = broker.profile(feed.owner, security, address=relay.address)
    client = connect(profile)
    relay.go_down()
    wait_until(lambda: relay.connections >= 3, "two attempts")
    with fails_with("wrong_listener"):
        connect(profile)
    relay.refusing = False
    assert client.publish(feed.topic)["sequence"] == 1


def test_a_running_client_follows_a_change_of_authority_or_says_that_it_ends(connect, make_broker, tmp_path):
    feed = Feed(make_broker(tls=True))
    broker, roots = feed.broker, [tmp_path / "updated.pem", tmp_path / "stale.pem"]
    old_root = broker.certificates.ca_file.read_text()
    for file in roots:
        file.write_text(old_root)
    updated, stale = (connect(broker.profile(feed.owner, "tls", ca_file=str(file))) for file in roots)
    roots[0].write_text(old_root + make_certificates(broker.folder).ca_file.read_text())
    broker.restart()
    assert updated.publish(feed.topic)["sequence"] == 1
    assert stale.event("failed")["code"] == "certificate_rejected"


@pytest.mark.slow
def test_keepalive_holds_an_idle_connection_and_finds_a_dead_one(connect, profile, feed, relay):
    client = connect(profile, keepAliveSeconds=3)
    client.subscribe(feed.filter)
    time.sleep(5)
    assert relay.connections == 1
    relay.mute()
    feed.publish("through a new connection")
    assert client.message()["payload"] == b"through a new connection"
