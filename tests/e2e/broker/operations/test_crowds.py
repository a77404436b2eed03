"""Crowds of connections at the listeners, and a broker that was paused while they waited."""

import contextlib
import resource
import socket
import time

import pytest

from support import DEADLINE_SECONDS, Closed, Feed, Type, wait_until

REFUSED_AT_LOGIN = 'pssp_disconnects_total{stage="login",reason="server_busy"}'


@pytest.fixture(autouse=True)
def many_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def dial_from(host, port):
    return socket.create_connection(("127.0.0.1", port), DEADLINE_SECONDS, source_address=(host, 0))


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_a_login_replaces_the_oldest_silent_socket(make_broker, security):
    limits = {"max_pending_logins": 100, "login_timeout_seconds": 3600}
    broker = make_broker(tls=True, metrics=True, limits=limits)
    silent = [broker.dial(security) for _ in range(150)]
    # The login queues behind them only at the same listener.
    broker.connect(broker.admin, security).ping()
    samples = broker.metrics()
    assert (samples[REFUSED_AT_LOGIN], samples["pssp_pending_logins"]) == (51, 99)
    for replaced in silent[:51]:
        if security == "aes-only":
            replaced.read_hello()
        replaced.expect_closed_in_silence()


def test_silent_sockets_do_not_keep_the_last_descriptors(make_broker):
    broker = make_broker(start=False, limits={"login_timeout_seconds": 3600})
    broker.command_prefix = ["prlimit", "--nofile=256:256"]
    feed = Feed(broker.start())
    for _ in range(300):
        broker.dial()
    assert feed.publish("through") == [1]
    assert "out of descriptors" in broker.wait_for_log("new connections wait")


def test_a_scrape_in_the_middle_of_silent_sockets_is_answered(make_broker):
    broker = make_broker(metrics=True)
    with contextlib.ExitStack() as stack:
        with broker.paused():
            port = broker.port("metrics")
            scrapes = [stack.enter_context(dial_from("127.0.0.1", port)) for _ in range(400)][::50]
            for scrape in scrapes:
                scrape.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert [scrape.recv(12) for scrape in scrapes] == [b"HTTP/1.1 200"] * 8


@pytest.mark.parametrize("plane", ["aes-only", "management", "metrics"])
def test_one_address_is_held_to_its_limit_and_no_other_is(make_broker, plane):
    broker = make_broker(metrics=True, limits={"connections_per_address": 3})
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(dial_from("127.0.0.2", broker.port(plane))) for _ in range(5)]
        assert [refused.recv(1) for refused in sockets[3:]] == [b"", b""]
        assert "address=127.0.0.2:" in broker.wait_for_log(r"connections_per_address \(3\)")
        broker.connect(broker.provision()).ping()
        stage = "login" if plane == "aes-only" else plane
        assert broker.metrics()[f'pssp_disconnects_total{{stage="{stage}",reason="server_busy"}}'] == 2


def test_a_reload_counts_the_sessions_that_an_address_has_already(make_broker):
    broker = make_broker(limits={"max_connections": 100})
    sessions = [broker.connect(broker.admin) for _ in range(3)]
    broker.settings["limits"]["connections_per_address"] = 2
    assert "reloaded" in broker.reload()
    with pytest.raises(Closed):
        broker.connect(broker.admin)
    for session in sessions:
        session.ping()


def test_logins_that_answered_during_a_pause_are_not_timed_out(make_broker):
    broker = make_broker(metrics=True, limits={"login_timeout_seconds": 5})
    device = broker.provision()
    # They are more than one turn reads.
    with broker.paused():  # Their time runs from when they are accepted.
        clients = [broker.dial("plaintext") for _ in range(700)]
    wait_until(lambda: broker.metrics()["pssp_pending_logins"] == len(clients), "all to be accepted")
    with broker.paused():
        for client in clients:
            client.send_json(Type.CONNECT, device.connect_members())
        time.sleep(5)  # The pause outlasts the timeout.
    assert len({client.expect(Type.CONNACK).json["connectionId"] for client in clients}) == len(clients)
