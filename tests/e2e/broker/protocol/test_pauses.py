"""A pause of the broker is nobody else's fault."""

import signal
import time

import pytest

from support import Feed, Type, wire


@pytest.mark.threads
def test_clients_that_pinged_while_the_broker_was_stopped_are_kept_and_a_silent_one_is_not(make_broker):
    feed = Feed(make_broker(limits={"connections_per_principal": 1000}))
    clients = []
    for number in range(400):
        clients.append(feed.connect(security="plaintext", keepAliveSeconds=2))
        if number % 20 == 19:
            for client in clients:
                client.send(wire.publish(feed.topic, b""))
    silent = clients.pop()

    feed.broker.send_signal(signal.SIGSTOP)
    try:
        for client in clients:
            client.send(wire.frame(Type.PING))
        time.sleep(3.1)
    finally:
        feed.broker.send_signal(signal.SIGCONT)
    for client in clients:
        client.expect(Type.PONG)
    silent.expect_fatal("keepalive_timeout")
