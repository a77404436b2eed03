"""pssp-pair-relay over real sockets. The limits that need a clock to be wound are in tests/unit/pairing."""

import contextlib
import http.client
import json
import socket
import ssl
import time

import pytest
import websocket

from support import DEADLINE_SECONDS, make_certificates, run, wait_until
from support.pairing.nostr import Signer, compact

pytest_plugins = ["support.pairing.processes"]

CLOSE_WITHOUT_STATUS = (websocket.ABNF.OPCODE_CLOSE, b"")
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "A" * 22 + "=="}


def connect(relay, **options):
    return websocket.create_connection(relay.url + "/any/path", timeout=DEADLINE_SECONDS,
                                       http_no_proxy=["127.0.0.1"], **options)


def try_connect(relay):
    try:
        return connect(relay)
    except websocket.WebSocketBadStatusException as refusal:
        assert refusal.status_code == 503


def ask(client, *message):
    client.send(compact(message))
    return json.loads(client.recv())


def subscribe(relay, **options):
    client, key = connect(relay, **options), Signer().public
    assert ask(client, "REQ", "s", {"kinds": [24134], "#p": [key]}) == ["EOSE", "s"]
    return client, key


def publish(client, event):
    return ask(client, "EVENT", event)[3]


def next_frame(client):
    frame = client.recv_frame()
    return frame.opcode, frame.data


def status_of(relay, path, method="GET", headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", relay.port, DEADLINE_SECONDS)) as client:
        client.request(method, path, headers=headers or {})
        return client.getresponse().status


@pytest.mark.parametrize("tls", [False, True])
def test_delivers_by_p_tag_and_logs_no_key(rig, tls):
    files = make_certificates(rig.folder)
    flags = ["--certificate", files.certificate_file, "--private-key", files.private_key_file] if tls else []
    relay = rig.relay("--verbose", *flags)
    trust = {"sslopt": {"ca_certs": str(files.ca_file), "cert_reqs": ssl.CERT_REQUIRED}}
    subscriber, key = subscribe(relay, **trust)
    event = Signer().event(key)
    assert ask(connect(relay, **trust), "EVENT", event) == ["OK", event["id"], True, ""]
    assert json.loads(subscriber.recv()) == ["EVENT", "s", event]
    subscriber.close()
    relay.wait_for_log("connection ended")
    assert relay.url.startswith("wss:" if tls else "ws:") and key not in relay.log


def test_health_route_and_other_requests(rig):
    relay = rig.relay()
    assert status_of(relay, "/healthz") == 200
    assert status_of(relay, "/") == 400
    assert status_of(relay, "/healthz", "POST") == 400
    assert status_of(relay, "/healthz", headers={"Long": "x" * 9000}) == 400
    assert status_of(relay, "/", headers={**UPGRADE, "Sec-WebSocket-Version": "8"}) == 400
    assert status_of(relay, "/", headers={**UPGRADE, "Sec-WebSocket-Version": "13"}) == 101


def test_limit_of_128_connections(rig):
    relay = rig.relay()
    clients = [connect(relay) for _ in range(128)]
    assert try_connect(relay) is None
    assert status_of(relay, "/healthz") == 200
    clients.pop().close()
    wait_until(lambda: try_connect(relay), "a free place")


def test_limit_on_handshakes_drops_the_oldest(rig):
    relay = rig.relay("--max-connections", 2, "--handshake-seconds", 3600)
    idle = [socket.create_connection(("127.0.0.1", relay.port), DEADLINE_SECONDS) for _ in range(2)]
    subscribe(relay)
    assert idle[0].recv(1) == b""


def test_limit_on_handshake_time(rig):
    relay = rig.relay("--handshake-seconds", 1)
    with socket.create_connection(("127.0.0.1", relay.port), DEADLINE_SECONDS) as slow:
        slow.sendall(b"GET / HTTP/1.1\r\n")
        assert slow.recv(1) == b""


def test_limit_on_lifetime_ignores_activity(rig):
    relay = rig.relay("--connection-seconds", 1, "--messages-per-window", 1_000_000)
    started = time.monotonic()
    client = connect(relay)

    def closed():
        client.ping()
        return next_frame(client) == CLOSE_WITHOUT_STATUS

    wait_until(closed, "the end of the connection")
    assert time.monotonic() - started >= 1


def test_limit_of_4096_bytes(rig):
    relay = rig.relay()
    client = connect(relay)
    client.send("x" * 4096)
    assert json.loads(client.recv())[0] == "NOTICE"
    client.send("x" * 4097)
    assert next_frame(client) == CLOSE_WITHOUT_STATUS

    client = connect(relay)
    client.send_frame(websocket.ABNF.create_frame("x" * 4000, websocket.ABNF.OPCODE_TEXT, fin=0))
    client.send_frame(websocket.ABNF.create_frame("x" * 97, websocket.ABNF.OPCODE_CONT, fin=0))
    assert next_frame(client) == CLOSE_WITHOUT_STATUS


def test_a_binary_message_closes_and_frees_the_subscription(rig):
    relay = rig.relay()
    client, key = subscribe(relay)
    client.send_binary(b"[]")
    assert next_frame(client) == CLOSE_WITHOUT_STATUS
    assert ask(connect(relay), "REQ", "s", {"#p": [key]}) == ["EOSE", "s"]


@pytest.mark.parametrize("last", ["ping", "text"])
def test_limit_of_20_messages_counts_pings(rig, last):
    client = connect(rig.relay("--window-seconds", 3600))
    for _ in range(10):
        client.send("[]")
        client.ping("p")
    replies = sorted(next_frame(client)[0] for _ in range(20))
    assert replies == [websocket.ABNF.OPCODE_TEXT] * 10 + [websocket.ABNF.OPCODE_PONG] * 10
    client.ping("p") if last == "ping" else client.send("[]")
    while (frame := next_frame(client))[0] == websocket.ABNF.OPCODE_PONG:
        pass
    assert frame == CLOSE_WITHOUT_STATUS


@pytest.mark.parametrize("write_seconds, refusal", [(3600, "delivery failed"), (1, "no live subscriber")])
def test_limits_on_the_queue_and_on_one_write(rig, write_seconds, refusal):
    counts = ["--messages-per-window", "--events-per-window", "--events-per-connection",
              "--deliveries-per-recipient"]
    relay = rig.relay("--write-seconds", write_seconds, "--max-message-bytes", 100_000,
                      *(part for flag in counts for part in (flag, 10_000)))
    stalled, key = subscribe(relay, sockopt=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)])
    publisher, signer, answers = connect(relay), Signer(), []

    def refused():
        answers.append(publish(publisher, signer.event(key, signer.filler(60_000))))
        return answers[-1] == refusal

    wait_until(refused, refusal)
    # Four wait in the relay, and the kernel's buffers hold at most two more.
    assert answers.count("") <= 6
    stalled.shutdown()


@pytest.mark.parametrize("flag, refusal", [
    ("--events-per-window", "rate-limited"),
    ("--events-per-connection", "error: session event limit reached"),
    ("--deliveries-per-recipient", "recipient session budget exhausted"),
    ("--remembered-events", "relay at capacity"),
])
def test_counts_are_configurable(rig, flag, refusal):
    relay = rig.relay(flag, 2, "--window-seconds", 3600)
    client, key = subscribe(relay)
    publisher = connect(relay)
    assert [publish(publisher, Signer().event(key)) for _ in range(3)] == ["", "", refusal]


def test_skew_and_memory_are_configurable(rig):
    relay = rig.relay("--clock-skew-seconds", 60, "--remembered-recipients", 1, "--memory-seconds", 4)
    subscribers = dict(subscribe(relay) for _ in range(2))
    first_key, second_key = subscribers.values()
    assert publish(connect(relay), Signer().event(first_key, age=90)).startswith("invalid: created_at")
    publisher, events = connect(relay), [Signer().event(key) for key in (first_key, second_key)]
    assert [publish(publisher, event) for event in events] == ["", "relay at capacity"]
    wait_until(lambda: publish(connect(relay), events[1]) == "", "the relay to forget")


@pytest.mark.parametrize("flags, cause", [
    (["--bind", "nowhere"], "HOST:PORT"),
    (["--max-connections", "0"], "from 1 to"),
    (["--window-seconds", "ten"], "whole number"),
    (["--certificate", ""], "must both name a file"),
    (["--certificate", "absent.pem", "--private-key", "absent.key"], "certificate: No such file"),
    (["--novel"], "--novel"),
])
def test_bad_options_end_with_one_line(flags, cause):
    [line] = run("pssp-pair-relay", *flags, status=1).stderr.splitlines()
    assert cause in line


def test_a_taken_port_and_a_foreign_key_are_named(rig):
    taken = f"127.0.0.1:{rig.relay().port}"
    assert f"cannot listen on {taken}" in run("pssp-pair-relay", "--bind", taken, status=1).stderr
    ours, theirs = (make_certificates(rig.folder / name) for name in "ab")
    result = run("pssp-pair-relay", "--bind", taken, "--certificate", ours.certificate_file,
                 "--private-key", theirs.private_key_file, status=1)
    assert "private key" in result.stderr
