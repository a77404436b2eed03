"""Every client: transports, trust, credentials and the management plane."""

import time
import tomllib

import pytest

from support import Feed, Principal, Service, crypto, make_certificates, unique, wait_until
from support.config import to_toml
from support.disks import FaultyDisk

from .driver import fails_with
from .support import check_output

OTHER_PIN = crypto.StaticKey().pin
# Several times a client's first reconnect delay. A slow machine can make such a check pass, never fail.
NO_RETRY_SECONDS = 0.4


@pytest.mark.parametrize("security", ["aes-only", "tls", "plaintext"])
def test_a_message_makes_the_round_trip_whole(connect, broker, feed, security):
    client = connect(broker.profile(feed.owner, security))
    client.subscribe(feed.filter)
    topic, payload = f"{feed.root}/音频 🎙", bytes(range(256)) * 1024
    headers = {"content-type": "audio/wav", "名字": "值", "empty": ""}
    assert client.publish(topic, payload, headers=headers) == {"sequence": 1, "duplicate": False}
    message = client.message()
    assert (message["topic"], message["payload"], message["headers"]) == (topic, payload, headers)
    assert (message["qos"], message["sequence"], message["attempt"]) == (1, 1, 1)
    assert not message["redelivered"]
    seen = feed.watch(workerID="other", start="earliest").next()
    assert (message["offset"], payload) == (seen.offset, seen.payload)
    assert abs(message["storedAt"] - seen.stored_microseconds / 1000) <= 1


def test_any_one_pin_may_match(connect, broker, feed):
    client = connect(broker.profile(feed.owner, pins=[OTHER_PIN, broker.data_key.pin]))
    assert client.publish(feed.topic)["sequence"] == 1


def test_a_wrong_pin_is_final_and_nothing_is_sent(connect, broker, feed, make_relay):
    relay = make_relay(broker)
    with fails_with("pin_mismatch"):
        connect(broker.profile(feed.owner, address=relay.address, pins=[OTHER_PIN]))
    time.sleep(NO_RETRY_SECONDS)
    assert (relay.connections, relay.bytes_from_client) == (1, 0)


def test_a_wrong_password_is_final_and_not_quoted(connect, broker, feed, make_relay):
    relay = make_relay(broker)
    with fails_with("authentication_failed") as caught:
        connect(broker.profile(feed.owner, address=relay.address, password="hunter2-wrong"))
    assert "hunter2" not in caught.value.message
    time.sleep(NO_RETRY_SECONDS)
    assert relay.connections == 1


def test_no_password_goes_out_before_the_broker_has_proved_itself(make_driver, broker, feed, make_relay):
    relay = make_relay(broker)
    relay.reply_bytes_allowed = 102  # HELLO, and not READY.
    client = make_driver()
    attempt = client.start("connect", profile=str(broker.profile(feed.owner, address=relay.address)))
    wait_until(lambda: relay.bytes_from_client, "KEY")
    time.sleep(NO_RETRY_SECONDS)
    assert relay.bytes_from_client == 70
    relay.cut()
    with fails_with("connection_failed", "connection_lost"):
        client.result(attempt)


@pytest.mark.parametrize("fault", ["authority", "name", "system roots"])
def test_a_certificate_is_checked(connect, broker, feed, tmp_path, fault):
    overrides = {"authority": {"ca_file": str(make_certificates(tmp_path).ca_file)},
                 "name": {"server_name": "other.example"}, "system roots": {"ca_file": None}}[fault]
    with fails_with("certificate_rejected"):
        connect(broker.profile(feed.owner, "tls", **overrides))


def test_without_ca_file_the_roots_are_the_systems(make_driver, language, broker, feed):
    profile = str(broker.profile(feed.owner, "tls", ca_file=None))
    for variable in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS") if language == "node" else ("SSL_CERT_FILE",):
        client = make_driver(**{variable: str(broker.certificates.ca_file)})
        client.call("connect", profile=profile)
        assert not client.publish(feed.topic)["duplicate"]


def test_a_private_authority_needs_no_extensions_but_must_be_a_root(connect, make_broker):
    """As `openssl req` and `openssl x509 -req` make them: without key usage or key identifiers."""
    broker = make_broker(start=False, tls=True)
    files = broker.certificates

    def openssl(command):
        check_output("openssl", *command.split(), cwd=broker.folder)

    new_key = "req -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (broker.folder / "names").write_text("subjectAltName=DNS:localhost\nauthorityKeyIdentifier=none\n")
    openssl(f"{new_key} -x509 -subj /CN=root -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.pem")
    openssl(f"{new_key} -subj /CN=localhost -keyout server.key -out server.csr")
    openssl("x509 -req -in server.csr -CA ca.pem -CAkey ca.key -extfile names -out server.pem")
    feed = Feed(broker.start())
    assert connect(broker.profile(feed.owner, "tls")).publish(feed.topic)["sequence"] == 1
    with fails_with("certificate_rejected"):
        connect(broker.profile(feed.owner, "tls", ca_file=str(files.certificate_file)))


def test_ca_file_is_beside_the_profile_and_the_name_is_the_host(connect, broker, feed):
    client = connect(broker.profile(feed.owner, "tls", ca_file="ca.pem", server_name=None))
    assert client.publish(feed.topic)["sequence"] == 1


def test_the_management_port_is_no_data_listener(connect, broker, feed):
    with fails_with("wrong_listener"):
        connect(broker.profile(feed.owner, address=broker.ports["management"].address))


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_a_broker_that_is_down_fails_the_first_connection(connect, make_broker, security):
    broker = make_broker(start=False, tls=True)
    with fails_with("connection_failed"):
        connect(broker.profile(broker.admin, security))


def test_a_profile_may_be_written_by_hand_on_windows(connect, broker, feed, tmp_path):
    profile = tmp_path / "typed.toml"
    profile.write_text(f"""\ufeff# The recorder
  address="{broker.ports['aes-only'].address}"   # loopback
pins = [
    '{OTHER_PIN}',  # the next key
    "{broker.data_key.pin}",
]

"client_id" = '{feed.owner.client_id}'
username\t=\t"\\u{ord(feed.owner.username[0]):04x}{feed.owner.username[1:]}"
password = '{feed.owner.password}'""", newline="\r\n")
    profile.chmod(0o600)
    assert connect(profile).publish(feed.topic)["sequence"] == 1


@pytest.mark.parametrize("overrides, named", [
    ({"pasword": "x"}, "pasword"), ({"pins": None}, "pin"), ({"pins": ["short"]}, "pin"),
    ({"pins": OTHER_PIN}, "pins"), ({"address": "localhost"}, "address"), ({"password": None}, "password"),
    ({"security": "none"}, "security"), ({"password": 1234}, "password"),
    ({"security": "tls"}, "pins"), ({"security": "plaintext"}, "pins"),
    ({"server_name": "broker.test"}, "server_name"),
])
def test_a_bad_profile_is_named(connect, broker, feed, overrides, named):
    profile = broker.profile(feed.owner)
    profile.write_text(to_toml({**tomllib.loads(profile.read_text()), **overrides}))
    with fails_with("invalid_configuration") as caught:
        connect(profile)
    assert named in caught.value.message and feed.owner.password not in caught.value.message


def test_changed_credentials_end_the_client(connect, broker, feed, make_relay):
    relay = make_relay(broker)
    client = connect(broker.profile(feed.owner, address=relay.address))
    client.subscribe(feed.filter)
    broker.provision(feed.owner.client_id, publish=[feed.filter], subscribe=[feed.filter])
    assert client.event("failed")["code"] == client.event("ended")["code"] == "credentials_changed"
    with fails_with("credentials_changed"):
        client.publish(feed.topic)
    time.sleep(NO_RETRY_SECONDS)
    assert relay.connections == 1


def test_changed_permissions_are_picked_up_by_reconnecting(connect, broker, feed, topic):
    client = connect(broker.profile(feed.owner))
    client.subscribe(feed.filter)
    broker.call("provisionPrincipal", clientId=feed.owner.client_id, username=feed.owner.username,
                kind="service", publishTopics=[topic], subscribeTopics=[], keepPassword=True)
    assert client.event("ended")["code"] == "subscribe_not_authorized"
    assert client.publish(topic)["sequence"] == 1


def test_a_data_plane_request_carries_the_brokers_error(connect, broker, feed):
    client = connect(broker.profile(feed.owner))
    with fails_with("unknown_operation"):
        client.call("request", op="noSuchOperation", members={})
    assert client.publish(feed.topic)["sequence"] == 1


def test_management_provisions_and_deletes(make_driver, broker):
    pins = f"{OTHER_PIN},{broker.management_key.pin}"
    client = make_driver(**{**broker.management_environment(), "PSSP_MANAGEMENT_BROKER_PUBLIC_KEY": pins})
    feed, name = Feed(broker), unique("device")
    members = {"clientId": name, "username": name, "kind": "device", "publishTopics": [feed.topic],
               "subscribeTopics": [], "ifExists": "fail"}
    created = client.call("manage", op="provisionPrincipal", members=members)
    assert broker.connect(Principal.from_json(created)).publish(feed.topic) == 1
    with fails_with("already_exists"):
        client.call("manage", op="provisionPrincipal", members=members)
    with fails_with("management_not_authorized"):
        client.call("manage", op="provisionPrincipal", members={**members, "kind": "administrator"})
    for deleted in (True, False):
        assert client.call("manage", op="deletePrincipal", members={"clientId": name}) == {"deleted": deleted}


def test_a_retry_does_not_hide_that_the_first_attempt_may_have_worked(make_driver, make_broker, make_relay):
    broker = make_broker(start=False, management={"request_timeout_seconds": 1})
    disk = FaultyDisk(broker)
    relay = make_relay(broker.start(), "management")
    client = make_driver(**{**broker.management_environment(), "PSSP_MANAGEMENT_PORT": str(relay.port)})
    members = {"clientId": "d", "username": "d", "kind": "device", "publishTopics": [], "subscribeTopics": [],
               "ifExists": "fail"}
    with disk.syncs("stall"):
        call = client.start("manage", op="provisionPrincipal", members=members)
        wait_until(lambda: relay.connections > 1 or client.pending("id", call), "a retry, or the error")
    with fails_with("request_timeout"):
        client.result(call)


def test_management_failures_are_told_apart(make_driver, broker, make_broker):
    good = broker.management_environment()
    for code, variables in (
            ("pin_mismatch", {**good, "PSSP_MANAGEMENT_BROKER_PUBLIC_KEY": OTHER_PIN}),
            ("management_authentication_failed", broker.management_environment(Service("stranger", {}))),
            ("connection_failed", make_broker(setup=False).management_environment()),
            ("invalid_configuration", {**good, "PSSP_MANAGEMENT_PORT": "http"}),
            ("invalid_configuration", {**good, "PSSP_MANAGEMENT_PRIVATE_KEY_FILE": str(broker.log_file)}),
            ("invalid_configuration", {})):
        with fails_with(code):
            make_driver(**variables).call("manage", op="stats", members={})
