"""SIGHUP."""

import json
import signal

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import BrokerError, Feed, Service, make_certificates

pytestmark = pytest.mark.threads


def inspector(name):
    return Service(name, {"permissions": ["broker.inspect"]})


def test_services_come_and_go_and_no_device_is_dropped(make_broker):
    disabled, removed, rekeyed, added = map(inspector, ["disabled", "removed", "rekeyed", "added"])
    broker = make_broker(services=[disabled, removed, rekeyed])
    feed = Feed(broker)
    viewer, kept = feed.watch(), broker.manage()
    losers = [broker.manage(service) for service in (disabled, removed, rekeyed)]

    disabled.entry["enabled"] = False
    rekeyed.key = Ed25519PrivateKey.generate()
    broker.services = [broker.service, disabled, rekeyed, added]
    assert "reloaded" in broker.reload()

    for loser in losers:
        loser.expect_fatal("management_authentication_failed")
    with pytest.raises(BrokerError):
        broker.manage(disabled)
    for connection in (kept, broker.manage(added), broker.manage(rekeyed)):
        assert connection.call("listConnections")["items"]
    feed.publish("still here")
    assert viewer.next().payload == b"still here"


def test_a_narrowed_entry_binds_the_session_that_is_open(make_broker):
    broker = make_broker()
    management = broker.manage()
    broker.service.entry["permissions"] = ["broker.inspect"]
    broker.reload()
    management.expect_refused("management_not_authorized", "deletePrincipal", clientId="anyone")
    management.call("stats")


def test_a_bad_file_changes_nothing_and_says_why(make_broker):
    broker = make_broker()
    management = broker.manage()
    broker.service.entry["enabled"] = False
    broker.settings["limits"] = {"max_payload_bytes": 2048, "max_conections": 5}
    line = broker.reload()
    assert "nothing has changed" in line and "max_conections" in line
    management.call("stats")
    assert broker.connect(broker.admin).connack["maxPayloadBytes"] == 1 << 20

    mark = len(broker.log)
    broker.config_file.unlink()
    broker.send_signal(signal.SIGHUP)
    assert broker.config_file.name in broker.wait_for_log("reload failed", mark)


def test_limits_apply_to_new_sessions_and_restart_settings_are_named(make_broker):
    broker = make_broker()
    feed = Feed(broker)
    earlier = feed.connect()
    broker.settings["limits"] = {"max_payload_bytes": 2048}
    broker.settings["runtime"]["network_threads"] = 3
    broker.settings["storage"]["sqlite_path"] = "other.db"
    line = broker.reload()
    assert all(words in line for words in ("restart", "runtime.network_threads", "storage.sqlite_path"))
    assert feed.connect().connack["maxPayloadBytes"] == 2048
    assert earlier.publish(feed.topic, bytes(4096)) == 1
    assert len(broker.call("stats")["cores"]) == 2


def test_group_settings_apply_to_a_running_group(make_broker):
    feed = Feed(make_broker())
    group = feed.group()
    worker = group.join()
    feed.broker.settings["groups"] = [{"name": group.name, "max_attempts": 1}]
    feed.broker.reload()
    dead_letters = feed.broker.connect(feed.broker.admin).subscribe(f"$dead/{group.name}")
    feed.publish("poison")
    worker.nack(worker.next())
    assert dead_letters.next().payload == b"poison"


def test_a_certificate_is_replaced_under_running_connections(make_broker):
    broker = make_broker(tls=True)
    earlier = broker.connect(broker.admin, "tls")
    files = make_certificates(broker.folder)  # Over the old ones, and from another authority.
    assert "reloaded" in broker.reload()
    broker.connect(broker.admin, "tls").ping()

    files.private_key_file.write_text("half written")
    assert "nothing has changed" in broker.reload()
    broker.connect(broker.admin, "tls").ping()
    earlier.ping()


def test_log_level_and_format(make_broker):
    broker = make_broker(log={"level": "error"})
    broker.connect(broker.admin)
    assert "logged in" not in broker.log
    broker.settings["log"] = {"level": "debug", "format": "json"}
    broker.reload()
    broker.connect(broker.admin)
    assert json.loads(broker.wait_for_log("logged in"))["client_id"] == "admin"
