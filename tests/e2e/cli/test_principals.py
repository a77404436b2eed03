"""`pssp admin` on one principal at a time, and its listings on a terminal."""

import os
import re
import subprocess
import termios

import pytest

from support import BrokerError, Principal, unique, wait_until

from .support import pssp


def fields(text):
    return dict(re.split("  +", line, maxsplit=1) for line in text.split("\n\n")[0].splitlines())


def test_provisioning_again_says_what_it_removed(admin, broker, feed):
    name = unique("device")
    admin.text("provision", name, "--kind", "device", "--username", "u", "--subscribe", feed.topic)
    feed.publish("a", "b")
    again = ["provision", name, "--kind", "device"]
    assert "Would remove with them: 2 waiting messages" in admin.text(*again, "--dry-run")
    assert admin.text(*again).splitlines()[:5] == [
        f"Updated {name}",
        f"Replaced the username u with {name}",
        f"Removed subscribe filters: {feed.topic}",
        f"Removed grants: {feed.topic}",
        "Removed with them: 2 waiting messages",
    ]


def test_provisioning_again_says_which_time_limits_it_lifted(admin, feed):
    name = unique("app")
    provision = ["provision", name, "--kind", "service", "--broadcast", feed.topic]
    admin.text(*provision, "--expires", "2090-01-01T00:00:00Z", "--not-before", "2024-05-01T12:00:00Z")
    assert admin.text(*provision).splitlines()[1:3] == [
        "Replaced the expiry at 2090-01-01T00:00:00Z",
        f"Replaced the options of grants: {feed.topic} (not before 2024-05-01T12:00:00Z)",
    ]
    assert "Replaced" not in admin.text(*provision)


def test_one_thing_changes_at_a_time(admin, broker, feed, profile, tmp_path):
    name, written, other = unique("device"), tmp_path / "device.toml", f"{unique('other')}/+"
    admin.text("provision", name, "--kind", "device", "--subscribe", feed.topic, "--expires", "10m")
    feed.publish("waiting")
    admin.text("rotate-password", name, "--profile", profile, "--profile-out", written)
    printed = admin.text("grant", name, "--narrowable", other, "--not-before", "2024-05-01T12:00:00Z")
    assert f"{other} (narrowable) (not before 2024-05-01T12:00:00Z)" in printed
    assert f"Removed grants: {other}" in admin.text("revoke", name, "--broadcast", other)
    assert "name a grant" in admin.refusal("grant", name)
    assert pssp("sub", feed.topic, "--profile", written, "--count", 1, "--format", "raw").stdout == "waiting"
    shown = admin.json("show", name)
    assert 500_000 < shown["expiresAt"] - shown["createdAt"] <= 600_000


def test_the_login_for_mqtt(admin):
    device = ["provision", unique("device"), "--kind", "device", "--username", "kitchen", "--mqtt"]
    assert f"MQTT User Name: {device[1]}/kitchen\nPassword (shown once): " in admin.text(*device)
    assert admin.json("rotate-password", device[1], "--mqtt")["mqttUserName"] == f"{device[1]}/kitchen"


def test_show_says_why_a_device_is_not_working(admin, broker, feed):
    device = broker.provision(kind="device", subscribe=[feed.topic])
    assert fields(admin.text("show", device.client_id))["State"] == "offline, and never seen"
    feed.publish("a", "b")
    with pytest.raises(BrokerError):
        broker.connect(Principal(device.client_id, device.username, "wrong"))
    with pytest.raises(BrokerError):
        broker.connect(device).publish(feed.topic, "not its own")
    wait_until(lambda: "lastRefusal" in admin.json("show", device.client_id), "the refusal")
    printed = admin.text("show", device.client_id)
    shown = fields(printed)
    assert (shown["State"], shown["Backlog"]) == ("online, with 1 connection", "2 messages")
    assert shown["Last failed login"].startswith("authentication_failed: wrong password, from 127.0.0.1")
    assert shown["Last refusal"].startswith(f"publish_not_authorized on {feed.topic}")
    assert "\nCONNECTION " in printed and "\nCURSOR " in printed
    assert "not_found" in admin.refusal("show", unique("nobody"))


def test_principals_and_audit_take_filters(admin, broker, feed):
    prefix = unique("acme")
    broker.provision(f"{prefix}-device", "device")
    broker.provision(f"{prefix}-service", "service")
    worker = feed.group("ordered").principal.client_id

    def column(heading, *arguments):
        return [row[heading] for row in admin.table(*arguments)]

    devices = column("CLIENT", "principals", "--client-id", f"{prefix}-*", "--kind", "device")
    assert devices == [f"{prefix}-device"]
    in_group = column("CLIENT", "principals", "--group", "ordered")
    assert worker in in_group and f"{prefix}-device" not in in_group
    audit = ["audit", "--target", f"{prefix}-*", "--action", "provision*"]
    audit += ["--actor", "tests", "--outcome", "ok"]
    assert column("TARGET", *audit, "--since", "1h") == [f"{prefix}-service", f"{prefix}-device"]
    assert column("TARGET", *audit, "--before", "1h") == []


def test_a_table_fits_the_terminal_and_loses_nothing(admin, broker, start, terminal):
    topics = [f"/api/{unique('device')}/audio/{name}" for name in ("chunks", "heartbeat", "state", "x" * 90)]
    name = broker.provision(kind="device", publish=topics, subscribe=["the/end"]).client_id
    command = ["admin", "principals", "--client-id", name]
    start(*command, variables=admin.variables, stdout=terminal.device).finish()
    os.write(terminal.device, b"finished")
    shown = terminal.wait_for("finished")
    assert max(map(len, shown.splitlines())) <= 80
    assert ",".join(topics) in "".join(shown.split())


def test_top_quits_on_q_and_gives_the_terminal_back(admin, start, terminal):
    before = termios.tcgetattr(terminal.device)
    streams = {"stdin": terminal.device, "stdout": terminal.device}
    running = start("top", "--interval-ms", "1h", variables=admin.variables, **streams)
    terminal.wait_for("CORE")
    terminal.type(b"xq")
    running.finish()
    assert termios.tcgetattr(terminal.device) == before


@pytest.mark.parametrize("name", ["admin", "top", "sub"])
def test_a_full_output_that_does_not_block_is_waited_for(admin, start, feed, profile, name):
    feed.publish("a")
    command = [name, *{"admin": ["audit", "--json"], "top": ["--count", 1],
                       "sub": [feed.filter, "--until", "now", "--profile", profile]}[name]]
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    filled = os.write(writing, b" " * (1 << 20))
    running = start(*command, variables=admin.variables, stdout=writing)
    os.close(writing)
    with pytest.raises(subprocess.TimeoutExpired):  # A command that gave up would have exited by now.
        running.process.wait(0.3)
    with open(reading, "rb") as output:
        assert output.read()[filled:].endswith(b"\n")
    running.finish()
