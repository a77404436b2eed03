"""The TLS listener."""

import os
import select
import ssl
import subprocess

import pytest

from support import DEADLINE_SECONDS, Type, make_certificates, wire


def s_client(broker, *options):
    return [
        "openssl",
        "s_client",
        "-connect",
        broker.ports["tls"].address,
        "-alpn",
        "pssp/1",
        "-CAfile",
        str(broker.certificates.ca_file),
        "-verify_hostname",
        "localhost",
        "-verify_return_error",
        *options,
    ]


def test_openssl_s_client_logs_in_and_publishes(feed):
    viewer = feed.watch()
    with subprocess.Popen(
        s_client(feed.broker, "-quiet"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    ) as openssl:

        def exchange(frame):
            openssl.stdin.write(frame)
            assert select.select([openssl.stdout], [], [], DEADLINE_SECONDS)[0]
            return os.read(openssl.stdout.fileno(), 4096)

        try:
            assert exchange(wire.json_frame(Type.CONNECT, feed.owner.connect_members()))[4] == Type.CONNACK
            assert wire.parse_puback(exchange(wire.publish(feed.topic, "over TLS", 9))[6:]) == [(9, 1)]
        finally:
            openssl.kill()
    assert viewer.next().payload == b"over TLS"


@pytest.mark.parametrize(
    "options, accepted",
    [([], True), (["-tls1_2"], False), (["-alpn", "h2"], False), (["-alpn", "h2,pssp/1"], True)],
    ids=str,
)
def test_only_tls_1_3_with_our_protocol_is_spoken(broker, options, accepted):
    result = subprocess.run(
        s_client(broker, *options), input=b"", capture_output=True, timeout=DEADLINE_SECONDS
    )
    assert (result.returncode == 0) == accepted
    assert (b"New, TLSv1.3" in result.stdout and b"ALPN protocol: pssp/1" in result.stdout) == accepted
    assert b"Max Early Data: 0" in result.stdout or b"Max Early Data" not in result.stdout


def test_large_messages_cross_tls_in_both_directions(feed):
    client, payload = feed.connect(security="tls"), os.urandom(1 << 20)
    subscription = client.subscribe(feed.filter)
    client.publish_all([(feed.topic, payload)] * 6)
    assert all(message.payload == payload for message in subscription.consume(6))


def test_a_client_that_distrusts_the_certificate_harms_nobody(broker, tmp_path):
    bystander = broker.connect(broker.admin, "tls")
    with pytest.raises(ssl.SSLCertVerificationError):
        broker.dial("tls").start_tls(make_certificates(tmp_path).ca_file)
    bystander.ping()


def test_plain_frames_on_the_tls_port_end_that_connection(broker):
    client = broker.dial("tls")
    client.send_json(Type.CONNECT, {"clientId": "a", "username": "a", "password": "a"})
    client.expect_closed()
    assert not client.pending(Type.CONNACK)


def test_a_forged_tls_record_ends_that_connection_alone(broker):
    bystander, client = broker.connect(broker.admin, "tls"), broker.connect(broker.admin, "tls")
    os.write(client.socket.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
    client.expect_closed()
    bystander.ping()
