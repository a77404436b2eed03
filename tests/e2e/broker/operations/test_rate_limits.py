"""[[rate_limits]] from the file to the sockets.

The rates are so low that nothing is earned while a test runs, so a test counts what the burst lets through.
"""

import os
import re

import pytest

from support import Feed, wait_until, wire
from support.programs import run

# A burst of 10 messages, and one more every 100 s.
TEN_AT_ONCE = {"kinds": ["device"], "messages_per_second": 0.01, "burst_seconds": 1000}


def add_device(broker, client_id="loud"):
    return broker.provision(client_id, kind="device", publish=["t"])


def send_many(client, count, payload=b"x"):
    client.send(b"".join(wire.publish("t", payload, publish_id) for publish_id in range(1, count + 1)))


def wait_until_throttled(broker, client_id="loud"):
    def named():
        return [publisher["clientId"] for publisher in broker.call("stats")["throttled"]] == [client_id]

    wait_until(named, f"{client_id} to be throttled")


def stored_so_far(broker):
    """An administrator matches no entry, and its message's sequence counts those before it."""
    return broker.connect(broker.admin).publish("t") - 1


@pytest.mark.threads
def test_a_limit_covers_all_connections_of_a_principal_and_a_reload_lifts_it(make_broker):
    broker = make_broker(rate_limits=[TEN_AT_ONCE])
    device = add_device(broker)
    clients = [broker.connect(device) for _ in range(4)]
    for client in clients:
        send_many(client, 50)
    wait_until_throttled(broker)
    # Each of the two cores may let through the publish that overdraws the allowance.
    assert 10 <= stored_so_far(broker) <= 12

    broker.settings["rate_limits"] = []
    assert "restart" not in broker.reload()
    sequences = [[client.puback(publish_id) for publish_id in range(1, 51)] for client in clients]
    assert all(each == sorted(each) for each in sequences)
    assert stored_so_far(broker) == 4 * 50 + 1


def test_a_reload_limits_the_bytes_of_an_open_session(make_broker):
    broker = make_broker()
    client = broker.connect(add_device(broker))
    broker.settings["rate_limits"] = [{"kinds": ["device"], "bytes_per_second": 1, "burst_seconds": 45_000}]
    broker.reload()
    broker.call("stats")  # The turn that logged the reload has ended, and has set the limit.
    send_many(client, 8, bytes(10_000))
    wait_until_throttled(broker)
    assert stored_so_far(broker) == 5


def test_the_first_entry_that_matches_applies(make_broker):
    broker = make_broker(rate_limits=[{"client_id_patterns": ["gateway-*"]}, TEN_AT_ONCE])
    loud = broker.connect(add_device(broker))
    send_many(loud, 50)
    wait_until_throttled(broker)
    assert len(broker.connect(add_device(broker, "gateway-1")).publish_all([("t", "x")] * 100)) == 100
    assert len(Feed(broker).publish(*"x" * 100)) == 100
    assert len(broker.connect(add_device(broker, "quiet")).publish_all([("t", "x")] * 10)) == 10


def test_reconnecting_earns_no_fresh_burst(make_broker):
    broker = make_broker(rate_limits=[TEN_AT_ONCE])
    device = add_device(broker)
    first = broker.connect(device)
    first.publish_all([("t", "x")] * 10)
    first.disconnect()
    wait_until(lambda: not broker.manage().items("listConnections"), "the session to end")
    send_many(broker.connect(device), 10)
    wait_until_throttled(broker)
    assert stored_so_far(broker) <= 11


def test_a_throttled_client_loses_nothing_and_is_not_timed_out(make_broker):
    # The second publish waits for 2.3 s, and silence is allowed for 1.5 s.
    broker = make_broker(rate_limits=[{"kinds": ["device"], "messages_per_second": 0.3, "burst_seconds": 1}])
    client = broker.connect(add_device(broker), keepAliveSeconds=1)
    send_many(client, 2)
    client.ping()  # It lies unread behind the second publish.
    assert [client.puback(publish_id) for publish_id in (1, 2)] == [1, 2]


def test_top_and_metrics_show_who_is_held_back(make_broker):
    broker = make_broker(metrics=True, rate_limits=[TEN_AT_ONCE])
    send_many(broker.connect(add_device(broker)), 50)
    busy = broker.connect(broker.admin)
    environment = {**os.environ, **broker.management_environment()}

    def top_names_both():
        busy.publish_live("t", *"x" * 100)
        screen = run("pssp", "top", "--count", "1", env=environment).stdout
        return re.search(r"^BUSIEST .*\nadmin +[1-9]", screen, re.M) and re.search(
            r"^THROTTLED .*\nloud ", screen, re.M
        )

    wait_until(top_names_both, "top to name them")
    samples = broker.metrics()
    for name in ("pssp_core_throttled_principals", "pssp_core_throttles_total"):
        assert sum(value for series, value in samples.items() if series.startswith(name)) >= 1, name
    assert "loud" not in "".join(samples)


def test_check_config_shows_the_limits_and_a_bad_reload_keeps_them(make_broker):
    broker = make_broker(rate_limits=[{"client_id_patterns": ["a-*", "b"]}, TEN_AT_ONCE])
    assert re.findall("rate limit +(.*)", broker.offline("check-config").stdout) == [
        "any principal named a-* or b: no limit",
        "device: 0.01 messages/s, burst 1000 s",
    ]
    broker.settings["rate_limits"] = [{"messages_per_second": 0}]
    assert "rate_limits.messages_per_second" in broker.reload()
    send_many(broker.connect(add_device(broker)), 50)
    wait_until_throttled(broker)
