"""The handshake and records of the aes-only listener."""

import struct

import pytest

from support import Type, crypto, wire

PING = wire.frame(Type.PING, b"hi")


def test_hello_names_the_plane_and_its_own_key(broker):
    data = broker.dial().read_hello()
    management = broker.dial_management().read_hello()
    assert (data.hello[:6], data.broker_static) == (b"PSSP\x01\x00", broker.data_key.public)
    assert (management.hello[:6], management.broker_static) == (b"PSSP\x01\x01", broker.management_key.public)


def test_challenge_and_ephemeral_key_are_never_repeated(broker):
    hellos = [broker.dial().read_hello().hello for _ in range(8)]
    assert len({hello[6:38] for hello in hellos}) == len({hello[70:] for hello in hellos}) == 8


@pytest.mark.parametrize(
    "at, replacement",
    [
        pytest.param(0, b"MQTT", id="magic"),
        pytest.param(4, b"\x00", id="version 0"),
        pytest.param(4, b"\x02", id="version 2"),
        pytest.param(5, b"\x01", id="management plane"),
        pytest.param(5, b"\x07", id="unknown plane"),
        pytest.param(6, bytes(32), id="zero public key"),
        pytest.param(6, b"\x01" + bytes(31), id="low-order public key"),
    ],
)
def test_bad_key_closes_the_socket(broker, at, replacement):
    client = broker.dial()
    key = client.read_hello().key()
    client.send_raw(key[:at] + replacement + key[at + len(replacement) :])
    client.expect_closed_in_silence()


@pytest.mark.parametrize("magic, reason", [(b"PSSP", "connection_lost"), (b"HTTP", "bad_handshake")])
def test_a_client_that_leaves_right_after_its_key_is_logged_by_what_it_said(make_broker, magic, reason):
    # The shared broker's log may have this port from an earlier client, or leave the line out after a flood.
    broker = make_broker()
    client = broker.dial()
    client.send_raw(magic + client.read_hello().key()[4:])
    port = client.socket.getsockname()[1]
    client.close()
    assert reason in broker.wait_for_log(rf"connection ended.*:{port}\b")


def test_everything_may_arrive_one_byte_at_a_time(feed):
    client = feed.broker.dial()
    whole = client.send_raw
    client.send_raw = lambda data: [whole(bytes([byte])) for byte in data]
    client.handshake(feed.broker.data_key.public)
    client.login(feed.owner.connect_members())
    assert client.publish(feed.topic, "slowly") == 1


def test_a_frame_may_span_records_and_a_record_hold_many_frames(feed):
    viewer, client = feed.watch(), feed.connect()
    stream = b"".join(wire.publish(feed.topic, f"m{n}", n) for n in range(1, 7))
    half = len(stream) // 2 + 3
    records = [client.sealer.seal(bytes([byte])) for byte in stream[:half]]
    client.send_raw(b"".join(records) + client.sealer.seal(stream[half:]))
    assert [message.payload for message in viewer.take(6)] == [b"m%d" % n for n in range(1, 7)]


def replayed(client):
    record = client.sealer.seal(PING)
    client.send_raw(record)
    client.expect(Type.PONG)
    return record


def reordered(client):
    first, second = client.sealer.seal(PING), client.sealer.seal(PING)
    return second + first


def dropped(client):
    client.sealer.seal(PING)
    return client.sealer.seal(PING)


def altered(at):
    def alter(client):
        record = bytearray(client.sealer.seal(PING))
        record[at] ^= 1
        return bytes(record)

    return alter


BAD_RECORDS = {
    "reordered": reordered,
    "dropped": dropped,
    "altered ciphertext": altered(5),
    "altered tag": altered(-1),
    "empty": lambda client: client.sealer.seal(b""),
    "too long": lambda client: struct.pack(">I", crypto.MAX_PLAINTEXT_BYTES + crypto.TAG_BYTES + 1),
    "unsealed": lambda client: PING,
}


@pytest.mark.parametrize("fault", [*BAD_RECORDS, "replayed"])
@pytest.mark.parametrize("plane", ["data", "management"])
def test_bad_record_silently_ends_that_connection_alone(broker, plane, fault):
    bystander = broker.connect(broker.admin)
    client = broker.connect(broker.admin) if plane == "data" else broker.manage()
    client.send_raw(BAD_RECORDS.get(fault, replayed)(client))
    client.expect_closed_in_silence()
    bystander.ping()


@pytest.mark.parametrize("fault", BAD_RECORDS)
def test_bad_record_before_login_closes_the_socket(broker, fault):
    client = broker.open()
    client.send_raw(BAD_RECORDS[fault](client))
    client.expect_closed_in_silence()


def test_a_recorded_login_cannot_be_played_again(broker):
    first = broker.dial()
    handshake = first.read_hello()
    first.start_records(handshake, handshake.key())
    first.expect(Type.READY)
    connect = first.sealer.seal(wire.json_frame(Type.CONNECT, broker.admin.connect_members()))
    first.send_raw(connect)
    first.expect(Type.CONNACK)

    second = broker.dial()
    fresh = second.read_hello()
    second.start_records(crypto.Handshake(fresh.hello, handshake.ephemeral, handshake.salt), handshake.key())
    second.expect(Type.READY)
    second.send_raw(connect)
    second.expect_closed_in_silence()
