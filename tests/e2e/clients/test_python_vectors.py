"""The Python client against the protocol's worked examples."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import pssp
from pssp import _crypto, _frames

unhex = bytes.fromhex
planes = pytest.mark.parametrize("plane", ["data", "management"])


@pytest.fixture
def example(vectors):
    return lambda prefix: next(unhex(v) for name, v in vectors["frames"].items() if name.startswith(prefix))


def shake_hands(vectors, plane, hello=None):
    inputs, genuine = vectors["inputs"], unhex(vectors[plane]["hello"])
    key = Ed25519PrivateKey.from_private_bytes(unhex(inputs["serviceEd25519Seed"]))
    proof = _crypto.ServiceProof(inputs["serviceId"], key, inputs["unixMilliseconds"])
    return _crypto.answer_hello(hello or genuine, [bytes(32), genuine[38:70]],
                                X25519PrivateKey.from_private_bytes(unhex(inputs["clientEphemeralPrivate"])),
                                unhex(inputs["salt"]), proof if plane == "management" else None)


def parse(data):
    reader = _frames.FrameReader()
    (frame,) = [frame for byte in data for frame in reader.feed(bytes([byte]))]
    return frame


@planes
def test_handshake(vectors, plane):
    expected = [unhex(vectors[plane][name]) for name in ("key", "clientToBrokerKey", "brokerToClientKey")]
    assert shake_hands(vectors, plane) == _crypto.Handshake(*expected)


@planes
@pytest.mark.parametrize("series", ["clientRecords", "clientRecordsAcrossRekey"])
def test_records(vectors, plane, series):
    start = unhex(vectors[plane]["clientToBrokerKey"]), vectors[plane][series][0]["counter"]
    sealer, opener = _crypto.Sealer(*start), _crypto.Opener(*start)
    for record in vectors[plane][series]:
        plaintext, sealed = unhex(record["plaintext"]), unhex(record["record"])
        assert sealer.seal(plaintext) == sealed
        assert b"".join(opener.open(bytes([byte])) for byte in sealed) == plaintext


def test_the_brokers_first_record_opens_once_and_not_when_altered(vectors):
    key, first = unhex(vectors["data"]["brokerToClientKey"]), vectors["data"]["brokerFirstRecord"]
    record, opener = unhex(first["record"]), _crypto.Opener(key)
    assert opener.open(record) == unhex(first["plaintext"])
    with pytest.raises(_crypto.DamagedRecordError):
        opener.open(record)
    for at in range(len(record)):
        altered = bytearray(record + bytes(max(0, 3 - at) * 256 + (at == 3)))
        altered[at] ^= 1
        with pytest.raises(_crypto.DamagedRecordError):
            _crypto.Opener(key).open(bytes(altered))


def test_a_hello_of_a_later_version_is_accepted_and_a_bad_one_is_not(vectors):
    def hello(at, replacement):
        genuine = unhex(vectors["data"]["hello"])
        return genuine[:at] + replacement + genuine[at + len(replacement):]

    assert shake_hands(vectors, "data", hello(4, b"\x09")).key_message[4] == 1
    for bad in (hello(0, b"HTTP"), hello(4, b"\0"), hello(5, b"\1"), hello(38, b"x"), hello(70, bytes(32))):
        with pytest.raises(pssp.UntrustedBrokerError):
            shake_hands(vectors, "data", bad)


def test_frames_that_the_client_sends(example):
    assert _frames.Publication.checked("/a/b", "hi", 0, None, None).encode(0) == example("PUBLISH QoS 0")
    assert _frames.Publication.checked("/a/b", b"hi", 1, {"k": "v"}, 60).encode(7) == example("PUBLISH QoS 1")
    assert _frames.encode_ack(1, 2, 5) == example("MSGACK")


def test_frames_that_the_broker_sends(example):
    assert list(_frames.decode_puback(parse(example("PUBACK")).body)) == [(7, 3), (8, 0)]
    assert _frames.decode_message(parse(example("MESSAGE"))) == _frames.Delivery(
        subscription_id=1, delivery_id=2, offset=9, sequence=3, stored_unix_microseconds=1798156800000000,
        attempt=2, redelivered=True, topic="/a/b", headers={}, payload=b"hi")
    unknown_type = unhex("000000017f00ff")
    assert parse(unknown_type + example("UNSUBACK")).json() == {"subscriptionId": 1}


def test_a_message_that_ends_before_its_payload_is_malformed(example):
    frame = parse(example("MESSAGE"))
    for size in range(len(frame.body) - 2):
        with pytest.raises(pssp.ProtocolError):
            _frames.decode_message(frame._replace(body=frame.body[:size]))
