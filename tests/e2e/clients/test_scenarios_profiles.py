"""Every client gives the same verdict on a pin or an address."""

import pytest

from support import crypto
from support.config import to_toml

from .driver import ClientError

PIN = "NYBy1jZYgNGu6jKa35EhODhR7SGijjt16WXQ0s0WYlQ"

# The key, its value, and whether a profile may have it.
CASES = [
    *(("pins", [pin], True) for pin in (PIN, PIN + "=", PIN + " ", f"\t {PIN}=\r\n", "-_" * 21 + "A")),
    *(("pins", [pin], False) for pin in (
        "", " ", PIN[:-1], PIN + "A", PIN + "==", PIN + " =", "=" + PIN, f"{PIN[:20]} {PIN[20:]}",
        "+/" * 21 + "A", PIN[:-1] + "R", PIN + "\u00a0", "\ufeff" + PIN, f"{PIN},{PIN}")),
    ("pins", [], False),
    ("pins", [PIN, "short"], False),
    *(("address", address, True) for address in (
        "broker.example:6688", " broker.example:6688", "broker.example:6688 \n", "my_host-1.:1",
        "127.0.0.1:65535", "127.0.0.1:006688", "[::1]:6688", "[fe80::1%eth-0.1]:6688")),
    *(("address", address, False) for address in (
        "", "broker.example", "broker.example:", ":6688", "broker.example:0", "broker.example:65536",
        "broker.example:+1", "broker.example: 6688", "broker.example :6688", "broker example:6688",
        "broker.example:６６８８", "::1:6688", "[::1]", "[]:6688", "[::1:6688", "pssp://broker.example:6688",
        "broker.example:6688/", "user@broker.example:6688", "bücher.example:6688", "\u00a0localhost:6688")),
    *((key, "", False) for key in ("password", "server_name", "ca_file")),
]


def test_the_verdict_on_each_case(make_driver, tmp_path):
    client, profile = make_driver(), tmp_path / "profile.toml"
    good = {"address": "localhost:1", "pins": [PIN], "client_id": "c", "username": "u", "password": "p"}

    def verdict(key, value):
        profile.write_text(to_toml({**good, key: value}))
        try:
            client.call("load", profile=str(profile))
        except ClientError as error:
            assert error.code == "invalid_configuration" and key in error.message
            return False
        return True

    assert [case for case in CASES if verdict(*case[:2]) != case[2]] == []


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_what_is_accepted_also_connects(connect, broker, feed, security):
    pins = {"pins": [crypto.StaticKey().pin, f" {broker.data_key.pin}= "]} if security == "aes-only" else {}
    profile = broker.profile(feed.owner, security, address=f" {broker.ports[security].address} ",
                             server_name=None, **pins)
    assert connect(profile).publish(feed.topic)["sequence"] == 1
