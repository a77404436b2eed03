"""`pssp admin` and `pssp top`."""

import json
import os
import pty
import re
import stat
import tomllib
from pathlib import Path

from support import Feed, Principal, Service, payloads, unique, wait_until

from .support import Admin, pssp, refusal


def test_provision_writes_a_profile_that_works_until_delete(admin, feed, profile, tmp_path):
    name, written = unique("worker"), tmp_path / "worker.toml"
    grant = ["--kind", "worker", "--shared", f"workers={feed.filter}"]
    printed = admin.text("provision", name, *grant, "--profile", profile, "--profile-out", written)
    assert tomllib.loads(written.read_text())["password"] not in printed
    assert stat.S_IMODE(written.stat().st_mode) == 0o600
    feed.publish("job")
    result = pssp("sub", feed.filter, "--profile", written, "--count", 1, "--format", "raw")
    assert result.stdout == "job" and "in group workers" in result.stderr
    row = next(row for row in admin.table("principals") if row["CLIENT"] == name)
    assert (row["KIND"], row["GRANTS"]) == ("worker", f"workers={feed.filter}")

    assert admin.json("delete", name) == {"deleted": True}
    assert "no principal" in admin.text("delete", name)
    assert "authentication_failed" in refusal("sub", feed.filter, "--profile", written)


def test_provision_by_flags_alone(admin, broker, topic, tmp_path):
    flags = [
        part
        for name, value in admin.variables.items()
        for part in ("--" + name.removeprefix("PSSP_MANAGEMENT_").lower().replace("_", "-"), value)
    ]
    endpoint = ["--address", broker.ports["aes-only"].address, "--pin", broker.data_key.pin]
    device = [unique("device"), "--kind", "device", "--publish", topic]
    pssp("admin", "provision", *device, *flags, *endpoint, "--profile-out", tmp_path / "p.toml")
    pssp("pub", topic, "x", "--profile", tmp_path / "p.toml")


def test_provision_changes_nothing_that_it_should_not(admin, broker, profile, tmp_path):
    device = ["provision", unique("device"), "--kind", "device"]
    principal = Principal.from_json(admin.json(*device))
    assert "password" not in admin.json(*device, "--keep-password")
    assert "already_exists" in admin.refusal(*device, "--fail-if-exists")
    assert "--address" in admin.refusal(*device, "--profile-out", tmp_path / "p.toml")
    for path in (tmp_path, tmp_path / "absent/p.toml"):
        assert "cannot write" in admin.refusal(*device, "--profile", profile, "--profile-out", path)
    broker.connect(principal)


def test_management_failures_say_what_to_check(admin, broker):
    stranger = broker.management_environment(Service("stranger", {}))
    assert "listed and enabled" in admin.refusal("principals", **stranger)
    assert "pin_mismatch" in admin.refusal(
        "principals", PSSP_MANAGEMENT_BROKER_PUBLIC_KEY=broker.data_key.pin
    )
    assert "a data listener" in admin.refusal("principals", PSSP_MANAGEMENT_PORT=broker.port())
    assert "PSSP_MANAGEMENT_PORT" in admin.refusal("principals", PSSP_MANAGEMENT_PORT="70000")
    assert "PSSP_MANAGEMENT_SERVICE_ID" in admin.refusal("principals", PSSP_MANAGEMENT_SERVICE_ID="")
    assert "allowed_services" in admin.refusal("provision", "d", "--kind", "device", "--publish", "#")


def test_listings_continue_where_the_limit_stopped(admin, broker):
    for _ in range(3):
        broker.provision()
    first = pssp("admin", "principals", "--json", "--limit", 2, variables=admin.variables)
    rest = admin.json("principals", "--after", first.stderr.split()[-1])
    assert len(json.loads(first.stdout)) == 2
    assert json.loads(first.stdout) + rest == admin.json("principals")


def test_a_listing_follows_pages_to_the_end(make_broker):
    broker = make_broker()
    management = broker.manage()
    for number in range(1001):
        management.call("deletePrincipal", clientId=f"nobody-{number}")
    admin = Admin(broker)
    targets = [
        row["target"] for row in admin.json("audit", "--limit", 0) if row["action"] == "deletePrincipal"
    ]
    assert targets == [f"nobody-{number}" for number in reversed(range(1001))]
    assert len(admin.table("audit")) == 100


def test_a_connection_is_found_and_closed(admin, feed):
    client = feed.connect()
    (row,) = admin.table("connections", "--client-id", feed.owner.client_id)
    assert (row["CONNECTION"], row["SECURITY"]) == (client.connack["connectionId"], "aes-only")
    assert admin.json("close", row["CONNECTION"]) == {"closed": True}
    client.expect_fatal("closed_by_operator")


def test_a_message_is_traced_and_its_cursor_mended(admin, feed):
    watcher = feed.watch(maxInflight=1)
    feed.publish("a", "b", "c")
    watcher.consume(1)
    watcher.next()
    states = [admin.table("trace", feed.topic, sequence)[0]["STATE"] for sequence in (1, 2, 3)]
    assert states == ["acknowledged", "in_flight", "waiting"]
    assert admin.json("trace", feed.topic, 2)["items"][0]["inflightAt"]["workerID"] == "w"
    (row,) = admin.table("cursors", "--client-id", feed.owner.client_id)
    assert (row["WORKER"], row["INFLIGHT"]) == ("w", "1")

    watcher.unsubscribe()
    assert "Moved" in admin.text("move-cursor", row["CURSOR"], "earliest")
    watcher = feed.watch()
    assert payloads(watcher.take(3)) == ["a", "b", "c"]
    watcher.unsubscribe()
    assert admin.json("delete-cursor", row["CURSOR"]) == {"deleted": True}
    assert feed.cursors() == []
    assert "not_found" in admin.refusal("move-cursor", row["CURSOR"], "latest")


def test_backup_shows_its_progress_and_its_file(make_broker, tmp_path):
    broker = make_broker(storage={"backup_directory": str(tmp_path)})
    Feed(broker).publish(*["x" * 100_000] * 20)
    result = pssp(
        "admin", "backup", "--name", "nightly.db", "--json", variables=broker.management_environment()
    )
    assert "backup 100%" in result.stderr
    assert Path(json.loads(result.stdout)["file"]).name == "nightly.db"
    assert (tmp_path / "nightly.db").stat().st_size > 2_000_000


def test_top_shows_cores_and_backlogs(make_broker, start):
    broker = make_broker()
    feed = Feed(broker)
    feed.group()
    feed.publish("a", "b", "c")
    variables = broker.management_environment()
    row = rf"workers +{re.escape(feed.filter)} +0 +0 +3 "
    wait_until(lambda: re.search(row, pssp("top", "--count", 1, variables=variables).stdout), "the backlog")
    printed = pssp("top", "--count", 2, "--interval-ms", 50, variables=variables).stdout
    assert printed.count("CORE") == 2 and "\x1b" not in printed

    terminal, device = pty.openpty()
    start("top", "--count", 1, variables=variables, stdout=device).finish()
    assert os.read(terminal, 4096).startswith(b"\x1b[H")
    os.close(terminal)
    os.close(device)
