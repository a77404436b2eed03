"""Getting onto the management plane, and its framing."""

import resource
import struct
import time

import pytest

from support import Broker, Service, Type, crypto, wire

DISABLED = Service("disabled", {"enabled": False, "permissions": ["principal.delete"]})


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(
        tmp_path_factory.mktemp("broker"),
        services=[DISABLED],
        management={"max_request_bytes": 4096, "authentication_timeout_seconds": 2},
    )
    yield broker.setup().start()
    broker.finish()


def test_connack_names_the_service_and_its_permissions(broker):
    management = broker.manage()
    assert management.connack == {"serviceId": "tests", "permissions": broker.service.entry["permissions"]}
    management.ping(b"12345678")
    management.disconnect()


def test_only_the_log_tells_unknown_disabled_and_wrongly_keyed_apart(make_broker):
    broker, errors = make_broker(services=[DISABLED]), []
    for service, reason in (
        (Service("nobody", {}), "unknown"),
        (DISABLED, "disabled.*disabled"),
        (Service(broker.service.id, {}), "signature"),
    ):
        mark, management = len(broker.log), broker.dial_management()
        management.send_key(service)
        errors.append(management.expect_fatal("management_authentication_failed"))
        broker.wait_for_log(reason, mark)
    assert errors[0] == errors[1] == errors[2] and "retryAfterMs" not in errors[0]


@pytest.mark.parametrize("skew_seconds, accepted", [(-25, True), (28, True), (-32, False), (35, False)])
def test_the_clock_may_be_thirty_seconds_off(broker, skew_seconds, accepted):
    management = broker.dial_management()
    management.send_key(broker.service, skew_seconds)
    if accepted:
        management.expect(Type.CONNACK)
    else:
        management.expect_fatal("management_clock_skew")


def test_skew_is_not_revealed_to_a_bad_signature(broker):
    management = broker.dial_management()
    management.send_key(Service(broker.service.id, {}), skew_seconds=3600)
    management.expect_fatal("management_authentication_failed")


def signed(broker, handshake, unix_ms=None):
    return handshake.signed_key(broker.service.id, broker.service.key, unix_ms or int(time.time() * 1000))


def test_the_largest_timestamp_is_only_skew(broker):
    management = broker.dial_management()
    handshake = management.read_hello()
    management.start_records(handshake, signed(broker, handshake, 2**64 - 1))
    management.expect_fatal("management_clock_skew")


def test_a_recorded_handshake_cannot_be_played_again(broker):
    first, second = broker.dial_management(), broker.dial_management()
    handshake = first.read_hello()
    key = signed(broker, handshake)
    first.start_records(handshake, key)
    first.expect(Type.CONNACK)
    second.start_records(
        crypto.Handshake(second.read_hello().hello, handshake.ephemeral, handshake.salt), key
    )
    second.expect_fatal("management_authentication_failed")


@pytest.mark.parametrize("at", [40, 77, -1], ids=["salt", "timestamp", "signature"])
def test_the_signature_covers_the_key_message(broker, at):
    management = broker.dial_management()
    handshake = management.read_hello()
    key = bytearray(signed(broker, handshake))
    key[at] ^= 1
    if at == 40:
        handshake.salt = bytes(key[38:70])
    management.start_records(handshake, bytes(key))
    management.expect_fatal("management_authentication_failed")


def test_refused_strangers_who_stay_on_do_not_keep_a_service_out(make_broker):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    broker = make_broker(management={"authentication_timeout_seconds": 600})
    strangers = [broker.dial_management() for _ in range(1024)]
    greetings = [stranger.read_hello() for stranger in strangers]
    key = signed(broker, greetings[0], 1)  # Refused on every connection, and quick to send.
    for stranger in strangers:
        stranger.send_raw(key)
    for stranger in strangers:
        assert stranger.socket.recv(1)
    broker.manage().ping()
    for stranger in strangers:
        stranger.close()


def test_a_data_client_gets_nothing_from_the_management_port(broker):
    management = broker.dial_management()
    management.send_raw(management.read_hello().key(crypto.DATA_PLANE))
    management.expect_closed_in_silence()


def test_a_stalled_handshake_is_cut_but_an_idle_session_is_not(broker):
    started = time.monotonic()
    idle, stalled = broker.manage(), broker.dial_management()
    stalled.send_raw(signed(broker, stalled.read_hello())[:-1])
    stalled.expect_closed_in_silence()
    assert time.monotonic() - started >= 1.9
    idle.ping()


@pytest.mark.parametrize(
    "frame",
    [
        wire.publish("a", "b"),
        wire.json_frame(Type.SUBSCRIBE, {"subscriptionId": 1, "filter": "#", "qos": 0}),
        wire.json_frame(Type.CONNECT, {"clientId": "a", "username": "a", "password": "a"}),
        wire.json_frame(Type.REQUEST, {"op": "deletePrincipal", "clientId": "a"}),
        wire.json_frame(Type.REQUEST, {"id": "1", "op": "stats"}),
        wire.json_frame(Type.REQUEST, {"id": 2**53, "op": "stats"}),
        wire.frame(Type.REQUEST, b'{"id":1,"op":"stats","op":"deletePrincipal"}'),
        wire.frame(Type.REQUEST, b'{"id":1,"op":"stats","x":' + b"[" * 16 + b"[1]" + b"]" * 16 + b"}"),
        wire.frame(Type.REQUEST, b'{"id":1,"op":"stats"}', flags=1),
    ],
    ids=["PUBLISH", "SUBSCRIBE", "CONNECT", "no id", "text id", "large id", "repeated", "deep", "flag"],
)
def test_anything_but_a_well_formed_request_is_fatal(broker, frame):
    management = broker.manage()
    management.send(frame)
    management.expect_fatal("protocol_error")


def test_max_request_bytes(broker):
    management = broker.manage()
    management.send(
        wire.frame(Type.REQUEST, b'{"id":7,"op":"deletePrincipal","clientId":"none"}'.ljust(4096))
    )
    assert management.result(7) == {"deleted": False}
    management.send(struct.pack(">IBB", 4097, Type.REQUEST, 0))
    management.expect_fatal("frame_too_large")


def test_pipelined_requests_are_all_answered(broker):
    management = broker.manage()
    ids = {management.send_request("deletePrincipal", clientId=f"none-{n}") for n in range(50)}
    responses = [management.expect(Type.RESPONSE).json for _ in ids]
    assert {response["id"] for response in responses} == ids
    assert all(response["result"] == {"deleted": False} for response in responses)


def test_an_unknown_operation_is_not_fatal(broker):
    management = broker.manage()
    management.expect_refused("unknown_operation", "dropEverything")
    management.ping()


def test_the_data_plane_takes_no_management_requests_even_from_an_administrator(broker):
    client = broker.connect(broker.admin)
    client.send_json(Type.REQUEST, {"id": 1, "op": "deletePrincipal", "clientId": "admin"})
    assert client.expect(Type.RESPONSE).json["error"]["code"] == "unknown_operation"
    broker.connect(broker.admin)
