"""CONNECT, keepalive, and clients that never get that far."""

import struct
import time

import pytest

from support import Type, wire

SECURITIES = ["aes-only", "plaintext", "tls"]


@pytest.mark.parametrize("security", SECURITIES)
def test_connack_states_the_defaults(broker, security):
    client = broker.open(security)
    client.login({**broker.admin.connect_members(), "aFutureMember": [1]})
    connection_id = client.connack.pop("connectionId")
    assert isinstance(connection_id, str) and connection_id
    assert client.connack == {
        "keepAliveSeconds": 30,
        "maxPayloadBytes": 1 << 20,
        "maxUnackedPublishes": 8192,
        "maxUnackedBytes": 8 << 20,
        "features": ["retained", "nackReason", "temporary", "until"],
    }
    assert not client.pending(Type.READY)


def test_wrong_id_username_and_password_are_told_apart_by_nothing(broker):
    principal, other = broker.provision(), broker.provision()
    errors = []
    for wrong in (
        {"clientId": "nobody"},
        {"username": other.username},
        {"password": other.password},
        {"password": principal.password[:-1]},
        {"password": principal.password + "\0"},
        {"clientId": principal.client_id.upper()},
    ):
        client = broker.open()
        client.send_json(Type.CONNECT, {**principal.connect_members(), **wrong})
        errors.append(client.expect_fatal("authentication_failed"))
    assert all(error == errors[0] for error in errors) and "retryAfterMs" not in errors[0]


@pytest.mark.parametrize(
    "wrong",
    [
        {"clientId": None},
        {"clientId": ""},
        {"clientId": "a b"},
        {"clientId": "a" * 129},
        {"clientId": 7},
        {"username": None},
        {"username": "é"},
        {"password": None},
        {"password": 7},
        {"producerId": "a/b"},
        {"keepAliveSeconds": 0},
        {"keepAliveSeconds": 3601},
        {"keepAliveSeconds": "30"},
        {"keepAliveSeconds": 1.5},
    ],
    ids=lambda wrong: f"{wrong!a:.30}",
)
def test_bad_connect_member(broker, wrong):
    members = {**broker.admin.connect_members(), **wrong}
    client = broker.open()
    client.send_json(Type.CONNECT, {name: value for name, value in members.items() if value is not None})
    client.expect_fatal("protocol_error")


@pytest.mark.parametrize("security", SECURITIES)
def test_connect_must_come_first(feed, security):
    client = feed.broker.open(security)
    client.send_publish(feed.topic, "anonymous")
    client.expect_fatal("protocol_error")
    assert feed.publish("first") == [1]


def test_nothing_may_follow_connect_until_connack(feed):
    client = feed.broker.open()
    client.send(
        wire.json_frame(Type.CONNECT, feed.owner.connect_members()) + wire.publish(feed.topic, "x", 1)
    )
    client.expect_fatal("protocol_error")
    assert feed.publish("first") == [1]


def test_connect_over_4_kib_is_refused_from_its_header(broker):
    client = broker.open()
    client.send(struct.pack(">IBB", 4097, Type.CONNECT, 0))
    client.expect_fatal("frame_too_large")


@pytest.mark.threads
def test_a_fleet_shares_one_credential_and_is_spread_over_the_cores(make_broker):
    broker = make_broker()
    principal = broker.provision()
    clients = [broker.open() for _ in range(40)]
    for client in clients:
        client.send_json(Type.CONNECT, principal.connect_members())
    ids = {client.expect(Type.CONNACK).json["connectionId"] for client in clients}
    listed = broker.manage().items("listConnections", clientId=principal.client_id)
    assert len(ids) == 40 and {connection["connectionId"] for connection in listed} == ids
    assert sorted(connection["core"] for connection in listed) == [0] * 20 + [1] * 20


def test_silence_ends_a_session_and_any_byte_keeps_it(feed):
    started = time.monotonic()
    silent, trickling = feed.connect(keepAliveSeconds=1), feed.connect(keepAliveSeconds=2)
    assert silent.connack["keepAliveSeconds"] == 1
    record = trickling.sealer.seal(wire.publish(feed.topic, bytes(1000), 1))
    while not silent.pending(Type.ERROR):
        trickling.send_raw(record[:1])
        record = record[1:]
        try:
            silent.pump(0.2)
        except TimeoutError:
            assert time.monotonic() - started < 30
    assert time.monotonic() - started >= 1.5
    assert "retryAfterMs" in silent.expect_fatal("keepalive_timeout")

    while time.monotonic() - started < 3.5:
        trickling.send_raw(record[:1])
        record = record[1:]
        trickling.pump_for(0.2)
    trickling.send_raw(record)
    assert trickling.puback(1) == 1


def test_a_client_that_stalls_before_login_is_cut(make_broker):
    broker = make_broker(tls=True, limits={"login_timeout_seconds": 2})
    started = time.monotonic()
    before_key, before_tls = broker.dial(), broker.dial("tls")
    before_key.send_raw(before_key.read_hello().key()[:30])
    before_connect = [broker.open(security) for security in SECURITIES]
    logged_in = broker.connect(broker.admin)

    before_key.expect_closed_in_silence()
    assert time.monotonic() - started >= 1.9
    before_tls.expect_closed()
    for client in before_connect:
        assert "retryAfterMs" in client.expect_fatal("authentication_timeout")
    logged_in.ping()
