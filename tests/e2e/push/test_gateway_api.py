"""The calls that a device makes. No broker runs."""

import json
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import cbor2
import pytest
from support import DEADLINE_SECONDS, wait_until
from support.push import AttestationAuthority, Device

CHALLENGES = "/v1/installations/challenges"
ENROL = "/v1/installations"
REPLACE = "/v1/installations/replace"
DELEGATE = "/v1/delegations"
NOT_AUTHORIZED = (404, {"error": "not_authorized"})
CONFLICT = (409, {"error": "installation_conflict"})
REVOKED = (200, {"status": "revoked"})


def assert_error(response, status, code, words):
    assert (response[0], response[1].get("error")) == (status, code), response
    assert words in response[1]["message"]


def test_an_installation_enrols_delegates_rotates_and_is_revoked(deployment, gateway):
    device = gateway.enrolled_device()
    status, body = device.delegate()
    assert status == 201 and body["capability"].startswith("c1.")
    assert device.rotate() == (200, {"status": "rotated"})
    assert device.delegate(endpoint_epoch=1) == NOT_AUTHORIZED
    assert device.rotate(endpoint_epoch=1, new_endpoint_epoch=2) == NOT_AUTHORIZED
    assert device.delegate()[0] == 201
    assert device.revoke_delegation(generation=1) == NOT_AUTHORIZED
    assert device.revoke_delegation() == device.revoke_delegation() == REVOKED
    assert device.revoke(endpoint_epoch=1, new_endpoint_epoch=2) == NOT_AUTHORIZED
    assert device.revoke() == REVOKED
    assert device.delegate() == NOT_AUTHORIZED
    assert deployment.sql("SELECT count(*) FROM installations") == "0"


def test_generations_must_rise_even_past_a_revocation(gateway):
    device = gateway.enrolled_device()
    assert device.delegate(generation=5)[0] == 201
    assert device.revoke_delegation(generation=5) == REVOKED
    assert device.delegate(generation=5) == device.delegate(generation=4) == NOT_AUTHORIZED
    assert device.delegate(generation=6)[0] == 201
    assert device.delegate(generation=7, broker_id="elsewhere") == NOT_AUTHORIZED


def test_an_enrolment_can_be_repeated_until_a_delegation_extends_it(gateway):
    device = Device(gateway)
    answer, request = device.enrol(), device.last_request
    assert answer[0] == 201 and gateway.post(ENROL, request) == answer
    assert device.enrol() == CONFLICT
    assert device.delegate()[0] == 201
    assert gateway.post(ENROL, request) == NOT_AUTHORIZED


def test_a_token_has_one_live_holder(deployment, gateway):
    first, second = gateway.enrolled_device(), gateway.enrolled_device()
    assert Device(gateway, first.token).enrol() == second.rotate(first.token) == CONFLICT
    assert first.revoke() == REVOKED
    assert second.rotate(first.token)[0] == 200
    deployment.sql("UPDATE installations SET expires_at = 1")
    assert second.delegate() == NOT_AUTHORIZED
    assert Device(gateway, first.token).enrol()[0] == 201


def test_a_reinstalled_app_replaces_the_holder_of_its_token(deployment, gateway, tmp_path):
    old, other = gateway.enrolled_device(), gateway.enrolled_device()
    forged, new = Device(gateway, old.token), Device(gateway, old.token)
    forged.authority = AttestationAuthority(tmp_path)
    assert forged.enrol(REPLACE)[0] == 401
    assert new.enrol() == CONFLICT
    assert gateway.post(REPLACE, new.last_request)[0] == 401
    other.counter = 0
    assert other.enrol(REPLACE) == other.enrol(REPLACE, endpoint=old.token) == CONFLICT
    assert old.delegate()[0] == 201

    answer, request = new.enrol(REPLACE), new.last_request
    assert answer[0] == 201 and gateway.post(REPLACE, request) == answer
    assert old.delegate() == NOT_AUTHORIZED and deployment.sql("SELECT count(*) FROM delegations") == "0"
    assert new.delegate()[0] == other.delegate()[0] == 201


def test_a_false_attestation_is_refused(deployment, tmp_path):
    gateway = deployment.gateway()
    gateway.settings["apps"][0]["attest"].update(validation_categories=[4], bundle_versions=["7"])
    gateway.start()
    store_build = {"apple_validation_category_01": bytes([4, 0, 0, 0]), "apple_bundle_version_01": "7"}
    for attribute, value, words in [
        ("authority", AttestationAuthority(tmp_path), "chain is invalid"),
        ("app_id", "TEAM123456.com.example.other", "another App ID"),
        ("aaguid", b"appattestdevelop", "environment"),
        ("counter", 1, "counter"),
        ("credential_id", bytes(32), "credential ID"),
        ("point", Device(gateway).point, "key ID"),
        ("extensions", b"\x01", "extensions"),
        ("extensions", cbor2.dumps({**store_build, "apple_bundle_version_01": "6"}), "bundle version"),
        ("extensions", cbor2.dumps({"apple_validation_category_01": bytes([3, 0, 0, 0])}), "category"),
    ]:
        device = Device(gateway)
        setattr(device, attribute, value)
        assert_error(device.enrol(), 401, "invalid_attestation", words)
    device.extensions = cbor2.dumps(store_build)
    assert device.enrol()[0] == device.delegate()[0] == 201


def test_an_assertion_is_held_to_the_allow_lists_under_the_names_in_apples_text(deployment):
    gateway = deployment.gateway()
    gateway.settings["apps"][0]["attest"].update(validation_categories=[4], bundle_versions=["7"])
    device = gateway.start().enrolled_device()
    for extensions, words in [
        ({"validationCategory": 3}, "category"),
        ({"validationCategory": 2**32 + 4}, "category"),
        ({"validationCategory": bytes([3, 0, 0, 0])}, "category"),
        ({"bundleVersion": "6", "apple_bundle_version_01": "7"}, "bundle version"),
    ]:
        device.extensions = cbor2.dumps(extensions)
        assert_error(device.delegate(), 401, "invalid_attestation", words)
    device.extensions = cbor2.dumps({"validationCategory": 4, "bundleVersion": "7"})
    assert device.delegate()[0] == 201


def test_a_proof_covers_every_field_and_a_bad_one_spends_nothing(gateway):
    device, other = gateway.enrolled_device(), gateway.enrolled_device()
    request = device.sign(DELEGATE, device.delegation())
    later = request["expires_at"] + 1
    changes = {"subject": "x", "generation": 9, "expires_at": later, "installation_handle": other.handle}
    for name, value in changes.items():
        altered = {**request, name: value}
        assert_error(gateway.post(DELEGATE, altered), 401, "invalid_attestation", "signature")
    assert gateway.post(DELEGATE, request)[0] == 201


def test_neither_a_challenge_nor_a_counter_is_good_twice(deployment, gateway):
    device = gateway.enrolled_device()
    assert device.delegate()[0] == 201
    spent = device.last_request
    assert gateway.post(DELEGATE, spent) == NOT_AUTHORIZED
    assert gateway.post(DELEGATE, device.sign(DELEGATE, device.delegation(), spent)) == NOT_AUTHORIZED
    device.counter = 0
    assert_error(device.delegate(), 401, "invalid_attestation", "counter")

    # Refused for its epoch, it must not succeed once that epoch comes.
    device.counter = 100
    assert device.delegate(endpoint_epoch=2) == NOT_AUTHORIZED
    early = device.last_request
    assert device.rotate()[0] == 200
    assert gateway.post(DELEGATE, early) == NOT_AUTHORIZED

    stale = device.sign(DELEGATE, device.delegation())
    deployment.sql("UPDATE challenges SET expires_at = expires_at - 301")
    assert gateway.post(DELEGATE, stale) == NOT_AUTHORIZED


@pytest.mark.threads
def test_of_two_replicas_given_the_same_request_one_accepts_it(deployment, gateway):
    replicas = [gateway, deployment.gateway().start()]
    device = gateway.enrolled_device()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            request = device.sign(DELEGATE, device.delegation())
            assert sorted(pool.map(lambda each: each.post(DELEGATE, request)[0], replicas)) == [201, 404]


def test_the_replicas_share_the_challenge_quota(deployment):
    first, second = (deployment.gateway(limits={"challenges_per_minute": 3}).start() for _ in range(2))
    statuses = [each.post(CHALLENGES, {"v": 1})[0] for each in (first, second, first, second, first)]
    assert statuses == [200, 200, 200, 429, 429]
    deployment.sql("UPDATE quotas SET expires_at = expires_at - 61")
    second.challenge()


def test_a_malformed_member_is_named(gateway):
    device = gateway.enrolled_device()
    enrolment, delegation = device.last_request, device.sign(DELEGATE, device.delegation())
    now = int(time.time())
    for route, request, name, values in [
        (ENROL, enrolment, "v", [2, "1", None]),
        (ENROL, enrolment, "endpoint", ["", "AB", "abc", "ab" * 513, 5]),
        (ENROL, enrolment, "key_id", ["AAAA", enrolment["key_id"].rstrip("=")]),
        (ENROL, enrolment, "app_profile", ["unknown", "a b"]),
        (ENROL, enrolment, "endpoint_epoch", [0, 2, 1.0]),
        (ENROL, enrolment, "expires_at", [now - 1, now * 1000, -1]),
        (ENROL, enrolment, "attestation", ["", "!"]),
        (DELEGATE, delegation, "challenge_id", [str(uuid.uuid4()).upper(), "'; DROP TABLE challenges; --"]),
        (DELEGATE, delegation, "challenge", [delegation["challenge"] + "=", "AAAA"]),
        (DELEGATE, delegation, "subject", ["", "a\0b", "x" * 129]),
        (DELEGATE, delegation, "generation", [0, [1]]),
        (DELEGATE, delegation, "not_before", [now + 3000]),
        (DELEGATE, delegation, "assertion", ["AAAA" * 342]),
        (DELEGATE, delegation, "surplus", [1]),
    ]:
        for value in values:
            assert_error(gateway.post(route, {**request, name: value}), 400, "invalid_request", name)
    for name in delegation:
        without = {key: value for key, value in delegation.items() if key != name}
        assert_error(gateway.post(DELEGATE, without), 400, "invalid_request", name)
    assert_error(device.rotate(new_endpoint_epoch=3), 400, "invalid_request", "new_endpoint_epoch")
    assert gateway.post(DELEGATE, delegation)[0] == 201


def test_a_malformed_request_gets_its_status(gateway):
    for body in [b"", b"[]", b'{"v":1}x', b'{"v":1,"v":1}', b'{"v":1,"x":1}', b"\xff", b"[" * 5000]:
        assert gateway.post(CHALLENGES, body)[0] == 400
    assert gateway.post(CHALLENGES, b'{"v":1}'.ljust(8192))[0] == 200
    assert gateway.post(CHALLENGES, b'{"v":1}'.ljust(8193))[0] == 413
    assert gateway.post(ENROL, b" " * 23_960)[0] == 400
    assert gateway.post(ENROL, b" " * 23_961)[0] == gateway.post(ENROL, b" " * 200_000)[0] == 413
    assert gateway.post(CHALLENGES, {"v": 1}, "text/plain")[0] == 415
    assert gateway.post(CHALLENGES, {"v": 1}, "Application/JSON; charset=utf-8")[0] == 200
    assert gateway.post(CHALLENGES, {"v": 1}, method="GET")[0] == 405
    assert gateway.post(CHALLENGES + "?x", {"v": 1})[0] == 404
    assert gateway.post("/metrics", b"", method="GET")[0] == 404
    assert gateway.metric("api_requests_total", route="other", status="404") == 2


def test_http_in_any_shape_is_answered(deployment):
    gateway = deployment.gateway(api={"certificate_file": None, "private_key_file": None}).start()

    def exchange(*pieces):
        with socket.create_connection(("127.0.0.1", gateway.api_port.number), DEADLINE_SECONDS) as peer:
            for piece in pieces:
                peer.sendall(piece)
            return peer.makefile("rb").read()

    head = f"POST {CHALLENGES} HTTP/1.1\r\nContent-Type: application/json\r\n".encode()
    plain = head + b'Content-Length: 7\r\n\r\n{"v":1}'
    chunked = head + b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
    last = chunked + b'3\r\n{"v\r\n4\r\n":1}\r\n0\r\n\r\n'
    assert exchange(plain + last).count(b"HTTP/1.1 200 OK") == 2
    trickled = exchange(*(bytes([byte]) for byte in last))
    assert "challenge" in json.loads(trickled.partition(b"\r\n\r\n")[2])
    assert exchange(b"\x16\x03\x01 not HTTP\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert exchange(head + b"X: " + b"x" * 9000 + b"\r\n\r\n").startswith(b"HTTP/1.1 431")
    assert exchange(chunked + b"1;" + b"x" * 20_000).startswith(b"HTTP/1.1 431")
    assert exchange(chunked + b"ffffff\r\n").startswith(b"HTTP/1.1 413")


def test_an_outage_of_postgresql_is_503_until_it_ends(postgres, gateway):
    device = gateway.enrolled_device()
    request = device.sign(DELEGATE, device.delegation())
    assert gateway.health("/_readiness")[0] == 200
    postgres.stop()
    unavailable = (503, {"error": "temporarily_unavailable"})
    assert gateway.post(CHALLENGES, {"v": 1}) == gateway.post(DELEGATE, request) == unavailable
    assert (gateway.health("/_readiness")[0], gateway.health("/_liveness")[0]) == (503, 200)
    assert gateway.metric("database_errors_total") >= 3
    postgres.start()
    assert gateway.post(DELEGATE, request)[0] == 201


def test_expired_rows_are_swept_at_start(deployment, gateway):
    expired, live = gateway.enrolled_device(), gateway.enrolled_device()
    assert expired.delegate()[0] == live.delegate()[0] == 201
    gateway.challenge()
    deployment.sql(
        f"UPDATE installations SET expires_at = 1 WHERE handle = '{expired.handle}';"
        "UPDATE challenges SET expires_at = 1"
    )
    deployment.gateway().start()
    wait_until(lambda: deployment.sql("SELECT installation FROM delegations") == live.handle, "the sweep")
    assert deployment.sql("SELECT count(*) FROM challenges") == "0"
