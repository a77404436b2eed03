"""The `pssp-broker` commands that open the database."""

import contextlib
import json
import os
import sqlite3
import stat
import tomllib

import pytest

from support import BrokerError, Principal, crypto


@pytest.fixture
def stopped(make_broker):
    return make_broker(start=False)


def query(broker, *arguments):
    return json.loads(broker.offline(*arguments, "--json").stdout)


def client_ids(broker):
    return [principal["clientId"] for principal in query(broker, "principal", "list")]


def read_profile(path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    return tomllib.loads(path.read_text())


def assert_cannot_log_in(broker, principal):
    with pytest.raises(BrokerError) as refusal:
        broker.connect(principal)
    assert refusal.value.code == "authentication_failed"


def test_setup_shows_a_password_that_is_stored_only_as_a_hash(make_broker):
    broker = make_broker(setup=False)
    shown = broker.offline("setup", "--profile-out", broker.folder / "admin.toml").stdout
    profile = read_profile(broker.folder / "admin.toml")

    assert shown.count(profile["password"]) == 1
    stored = broker.database.read_bytes()
    assert b"$argon2id$" in stored and profile["password"].encode() not in stored
    assert stat.S_IMODE(broker.database.stat().st_mode) == 0o600
    broker.start().connect(Principal("admin", "admin", profile["password"])).subscribe("$dead/#")


@pytest.mark.parametrize("contents", [None, b"", b"somebody else's file"])
def test_setup_never_touches_an_existing_file(make_broker, contents):
    broker = make_broker(setup=contents is None, start=False)
    if contents is not None:
        broker.database.write_bytes(contents)
    before = broker.database.read_bytes()

    result = broker.offline("setup", "--profile-out", broker.folder / "admin.toml", status=1)
    assert "exists" in result.stderr and result.stdout == ""
    assert broker.database.read_bytes() == before
    assert not list(broker.folder.glob("admin.toml*"))


@pytest.mark.parametrize("command", ["serve", "audit", "principal list"])
def test_without_a_database_the_advice_is_setup(make_broker, command):
    broker = make_broker(setup=False)
    assert "setup" in broker.offline(*command.split(), status=1).stderr.replace(str(broker.folder), "")
    assert not broker.database.exists()


def test_a_running_broker_locks_the_others_out_until_it_dies(make_broker):
    broker = make_broker()
    for command in ("principal add a --kind device", "principal list", "principal show admin",
                    "principal rotate admin", "principal delete admin", "audit", "serve"):
        complaint = broker.offline(*command.split(), status=1).stderr
        assert f"{broker.database}.lock" in complaint and "management" in complaint, command
    broker.connect(broker.admin)
    broker.kill()
    assert client_ids(broker) == ["admin"]


@pytest.mark.parametrize("command", ["serve", "principal add a --kind device"])
@pytest.mark.parametrize("kind", ["newer", "foreign", "no database"])
def test_a_database_that_is_not_for_this_release_is_refused_untouched(make_broker, command, kind):
    broker = make_broker(setup=kind == "newer", start=False)
    if kind == "no database":
        broker.database.write_bytes(b"not SQLite " * 1000)
    else:
        with contextlib.closing(sqlite3.connect(broker.database)) as database:
            database.execute("PRAGMA user_version = 999" if kind == "newer" else "CREATE TABLE cakes (name)")
    before = broker.database.read_bytes()

    complaint = broker.offline(*command.split(), status=1).stderr
    assert str(broker.database) in complaint
    assert ("newer" in complaint.replace(str(broker.folder), "")) == (kind == "newer")
    assert broker.database.read_bytes() == before


def test_flags_become_filters_and_grants(stopped):
    stopped.add_offline("device", "--publish", "up/1", "--publish", "a,b", "--subscribe", "down/1",
                        kind="device")
    stopped.offline("principal", "add", "--subscribe", "up/#", "worker", "--kind", "worker",
                    "--username", "w", "--shared", "workers=up/+", "--shared", "workers=up/+",
                    "--broadcast", "k=v")

    device, worker = (query(stopped, "principal", "show", name) for name in ("device", "worker"))
    assert sorted(device["publishTopics"]) == ["a,b", "up/1"]
    assert device["deliveryGrants"] == [{"filter": "down/1", "mode": "broadcast"}]
    assert (worker["username"], sorted(worker["subscribeTopics"])) == ("w", ["k=v", "up/#"])
    assert sorted(worker["deliveryGrants"], key=lambda grant: grant["filter"]) == [
        {"filter": "k=v", "mode": "broadcast"}, {"filter": "up/+", "mode": "shared", "shareGroup": "workers"}]
    assert query(stopped, "principal", "list")[1:] == [device, worker]
    assert "workers=up/+" in stopped.offline("principal", "show", "worker").stdout
    last_row = stopped.offline("principal", "list").stdout.splitlines()[-1]
    assert last_row.split()[:3] == ["worker", "worker", "w"]


def test_bad_requests_change_nothing(stopped):
    (stopped.folder / "taken").write_text("precious")
    add = ["principal", "add", "new", "--kind", "device"]
    for arguments, cause in [
        (["principal", "add", "admin", "--kind", "device"], "already exists"),
        (["principal", "add", "x'; --", "--kind", "device"], "A-Z"),
        (["principal", "rotate", "nobody"], "no principal"),
        (["principal", "delete", "\x1b[2J"], "no principal"),
        ([*add, "--publish", "a/#/b"], "a filter is"),
        ([*add, "--shared", "a/+"], "GROUP=FILTER"),
        ([*add, "--password-stdin"], "one line"),
        ([*add, "--profile-out", stopped.folder / "missing" / "p.toml"], "cannot create"),
        ([*add, "--profile-out", stopped.folder / "taken"], "already exists"),
        ([*add, "--profile-out", stopped.folder / "p.toml", "--listener", "3"], "from 1 to 2"),
        (["principal", "rotate", "admin", "--profile-out", stopped.folder / "taken"], "no profile of admin"),
    ]:
        complaint = stopped.offline(*arguments, status=1).stderr
        assert cause in complaint and complaint.count("\n") == 1 and "\x1b" not in complaint
    assert client_ids(stopped) == ["admin"]
    assert (stopped.folder / "taken").read_text() == "precious"
    stopped.start().connect(stopped.admin)


def test_a_chosen_password_is_hashed_hard_and_not_shown(stopped):
    password = ' päss "word" '
    result = stopped.offline("principal", "add", "p", "--kind", "service", "--password-stdin",
                             input=password + "\r\n")
    assert "päss" not in result.stdout + result.stderr
    assert b"m=19456,t=2" in stopped.database.read_bytes()
    stopped.start().connect(Principal("p", "p", password))


def test_rotation_renews_the_profile_and_deletion_ends_the_login(stopped):
    path = stopped.folder / "p.toml"
    old = stopped.add_offline("kept", "--publish", "t", "--profile-out", str(path))
    deleted = stopped.add_offline("deleted")
    new = Principal.from_json(query(stopped, "principal", "rotate", "kept", "--profile-out", path))
    stopped.offline("principal", "delete", "deleted")

    assert read_profile(path)["password"] == new.password
    assert stopped.start().connect(new).publish("t", "still allowed") == 1
    assert_cannot_log_in(stopped, old)
    assert_cannot_log_in(stopped, deleted)


def test_a_profile_follows_its_listener(make_broker):
    broker = make_broker(tls=True, start=False)
    successor = crypto.StaticKey()
    broker.settings["listeners"][0].update(advertised_address="[2001:db8::1]:1",
                                           next_static_private_key=crypto.base64url(successor.private))
    pinned, tls = broker.folder / "pinned.toml", broker.folder / "tls.toml"
    added = broker.add_offline("a", "--profile-out", str(pinned))
    ca_file = broker.certificates.ca_file
    broker.add_offline("b", "--profile-out", str(tls), "--listener", "3",
                       "--ca-file", os.path.relpath(ca_file))

    assert read_profile(pinned) == {
        "address": "[2001:db8::1]:1", "security": "aes-only", "pins": [broker.data_key.pin, successor.pin],
        "client_id": "a", "username": "a", "password": added.password}
    profile = read_profile(tls)
    assert (profile["security"], profile["address"]) == ("tls", broker.ports["tls"].address)
    assert os.path.isabs(profile["ca_file"]) and ca_file.samefile(profile["ca_file"])


def test_offline_and_managed_changes_share_one_audit_trail(stopped):
    passwords = [stopped.add_offline("p").password, query(stopped, "principal", "rotate", "p")["password"]]
    stopped.offline("principal", "delete", "p")
    passwords.append(stopped.start().provision("managed").password)
    stopped.stop()

    trail = [entry for entry in query(stopped, "audit") if entry["target"] in ("admin", "p", "managed")]
    assert [entry["target"] for entry in trail] == ["admin", "p", "p", "p", "managed"]
    assert all(entry["actor"].startswith("offline:") for entry in trail[:4])
    assert stopped.service.id in trail[4]["actor"]
    text = stopped.offline("audit").stdout
    assert all(entry["action"] in text for entry in trail)
    assert not any(password in text for password in passwords)
