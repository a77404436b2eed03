"""The test client is right by the published vectors, so what it shows about the broker can be believed."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from support import Message, Type, crypto, wire


def answer_hello(vectors, plane):
    inputs = vectors["inputs"]
    ephemeral = X25519PrivateKey.from_private_bytes(bytes.fromhex(inputs["clientEphemeralPrivate"]))
    hello = bytes.fromhex(vectors[plane]["hello"])
    handshake = crypto.Handshake(hello, ephemeral, bytes.fromhex(inputs["salt"]))
    if plane == "data":
        return handshake, handshake.key()
    service_key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(inputs["serviceEd25519Seed"]))
    return handshake, handshake.signed_key(inputs["serviceId"], service_key, inputs["unixMilliseconds"])


@pytest.mark.parametrize("plane", ["data", "management"])
def test_handshake_and_records(vectors, plane):
    expected = vectors[plane]
    handshake, key = answer_hello(vectors, plane)
    sealer, opener = handshake.ciphers(key)
    assert key.hex() == expected["key"]
    assert sealer.key.hex() == expected["clientToBrokerKey"]
    assert opener.key.hex() == expected["brokerToClientKey"]
    for example in expected["clientRecords"] + expected["clientRecordsAcrossRekey"]:
        sealer.counter = example["counter"]
        assert sealer.seal(bytes.fromhex(example["plaintext"])).hex() == example["record"]


def test_first_record_opens_to_ready(vectors):
    handshake, key = answer_hello(vectors, "data")
    record = bytes.fromhex(vectors["data"]["brokerFirstRecord"]["record"])
    assert handshake.ciphers(key)[1].open(record) == wire.frame(Type.READY)


def test_frames(vectors):
    def example(title):
        return next(bytes.fromhex(data) for name, data in vectors["frames"].items() if name.startswith(title))

    assert wire.publish("/a/b", "hi") == example("PUBLISH QoS 0")
    assert wire.publish("/a/b", "hi", 7, {"k": "v"}, 60) == example("PUBLISH QoS 1")
    assert wire.msgack(1, (2, 5)) == example("MSGACK")
    assert wire.json_frame(Type.UNSUBACK, {"subscriptionId": 1}) == example("UNSUBACK")
    assert wire.parse_puback(example("PUBACK")[6:]) == [(7, 3), (8, 0)]
    assert wire.parse_message(example("MESSAGE")[5], example("MESSAGE")[6:]) == Message(
        subscription_id=1,
        topic="/a/b",
        payload=b"hi",
        headers={},
        qos=1,
        redelivered=True,
        delivery_id=2,
        offset=9,
        sequence=3,
        stored_microseconds=1798156800000000,
        attempt=2,
    )
