"""A pause of the broker is nobody else's fault."""

import time

import pytest

from support import Feed, Type, wire


@pytest.mark.threads
def test_clients_that_pinged_while_the_broker_was_stopped_are_kept_and_a_silent_one_is_not(make_broker):
    feed = Feed(make_broker(limits={"connections_per_principal": 1000}))
    clients, refreshed_at = [], time.monotonic()
    for number in range(400):
        clients.append(feed.connect(security="plaintext", keepAliveSeconds=2))
        if number == 399 or time.monotonic() > refreshed_at + 0.25:
            refreshed_at = time.monotonic()
            for client in clients:
                client.send(wire.publish(feed.topic, b""))
    silent = clients.pop()

    with feed.broker.paused():
        for client in clients:
            client.send(wire.frame(Type.PING))
        time.sleep(3.1)
    for client in clients:
        client.expect(Type.PONG)
    silent.expect_fatal("keepalive_timeout")


@pytest.mark.threads
def test_a_job_that_was_acknowledged_while_the_broker_was_stopped_is_in_time(make_broker):
    feed = Feed(make_broker(groups=[{"name": "once", "ack_timeout_seconds": 2, "max_attempts": 1}]))
    member = feed.group("once").join()
    feed.publish("job")
    job = member.next()

    with feed.broker.paused():
        member.ack(job)
        time.sleep(2.5)
    feed.wait_for_cursor(backlog=0)
    feed.broker.manage().expect_refused("not_found", "trace", topic="$dead/once", sequence=1)
