"""Rotating and deleting principals on a running broker."""

import base64
import contextlib
import sqlite3

import pytest

from support import Closed, Feed, Principal, Type, payloads, wire


def reprovision(broker, principal, **members):
    return broker.call(
        "provisionPrincipal",
        **{
            "clientId": principal.client_id,
            "username": principal.username,
            "kind": "service",
            "publishTopics": [],
            "subscribeTopics": [],
            **members,
        },
    )


def expect_login_refused(broker, principal):
    client = broker.open()
    client.send_json(Type.CONNECT, principal.connect_members())
    client.expect_fatal("authentication_failed")


CHANGES = {
    "rotate": (reprovision, "credentials_changed"),
    "keep password": (
        lambda broker, principal: reprovision(broker, principal, keepPassword=True),
        "permissions_changed",
    ),
    "delete": (
        lambda broker, principal: broker.call("deletePrincipal", clientId=principal.client_id),
        "credentials_changed",
    ),
}


@pytest.mark.threads
@pytest.mark.parametrize("change", CHANGES)
def test_once_the_response_is_sent_no_connection_can_publish_or_receive(feed, change):
    apply, code = CHANGES[change]
    broker, viewer = feed.broker, feed.watch()
    principal = broker.provision(publish=[feed.filter], subscribe=[feed.filter])
    clients = [
        broker.connect(principal, security) for security in ("aes-only", "plaintext", "tls", "aes-only")
    ]
    subscriptions = [
        client.subscribe(feed.filter, qos=n % 2, workerID=f"w{n}") for n, client in enumerate(clients)
    ]

    apply(broker, principal)
    for client in clients:
        with contextlib.suppress(Closed):
            client.send(wire.publish(feed.topic, "too late") + wire.publish(feed.topic, "too late", 1))
    feed.publisher.publish_live(feed.topic, "live")
    assert feed.publish("stored") == [1]
    for client in clients:
        assert ("retryAfterMs" in client.expect_fatal(code)) == (code == "permissions_changed")
    assert not any(subscription.events for subscription in subscriptions)
    assert sorted(payloads(viewer.take(2))) == ["live", "stored"]
    feed.expect_sentinel(viewer)


@pytest.mark.threads
def test_what_was_queued_is_stored_or_discarded_before_the_response(feed):
    viewer = feed.watch(maxInflight=65535)
    for turn in range(5):
        principal, topic = feed.broker.provision(publish=[feed.filter]), f"{feed.root}/{turn}"
        client, management = feed.broker.connect(principal), feed.broker.manage()
        client.send(b"".join(wire.publish(topic, "queued", n) for n in range(1, 4001)))
        management.call("deletePrincipal", clientId=principal.client_id)
        assert feed.publish("fence", level=str(turn))[0] > len(client.pubacks)
        while viewer.next().payload != b"fence":
            pass
        client.expect_fatal("credentials_changed")
        feed.expect_sentinel(viewer)


@pytest.mark.threads
@pytest.mark.parametrize("change", ["rotate", "delete"])
def test_a_login_whose_hash_is_being_checked_is_cut_too(make_broker, change):
    broker = make_broker(
        start=False,
        runtime={"hash_workers": 2},
        passwords={"chosen_memory_kib": 32 * 1024, "chosen_passes": 4},
    )
    principal = broker.add_offline("slow", password="correct horse battery staple")
    client = broker.start().open()
    client.send_json(Type.CONNECT, principal.connect_members())
    CHANGES[change][0](broker, principal)
    assert client.expect(Type.ERROR).json["code"] in ("authentication_failed", "credentials_changed")
    client.expect_closed()


def test_rotation_replaces_password_and_permissions_but_keeps_cursors_and_marks(feed):
    broker = feed.broker
    old = broker.provision(publish=[feed.topic], subscribe=[feed.filter, feed.topic])
    client = broker.connect(old, producerId="p")
    for name in (feed.filter, feed.topic):
        client.subscribe(name)
    client.publish(feed.topic, "owed")

    result = reprovision(broker, old, subscribeTopics=[feed.filter])
    assert result["created"] is False and result["password"] != old.password
    expect_login_refused(broker, old)
    client = broker.connect(Principal.from_json(result), producerId="p")
    assert client.connack["lastPublishId"] == 1
    assert client.subscribe(feed.filter).next().payload == b"owed"
    client.send_publish(feed.topic, publish_id=2)
    client.expect_error("publish_not_authorized")
    client.expect_subscribe_refused("subscription_delivery_not_authorized", feed.topic)

    regranted = broker.provision(old.client_id, subscribe=[feed.topic])
    assert not broker.connect(regranted).subscribe(feed.topic).suback["resumed"]


def test_keep_password_keeps_one_that_exists_and_makes_one_that_does_not(broker, topic):
    created = reprovision(broker, Principal(topic, topic, ""), keepPassword=True)
    principal = Principal.from_json(created)
    assert created["created"] is True
    assert reprovision(broker, principal, keepPassword=True, publishTopics=[topic]) == {
        "clientId": topic,
        "username": topic,
        "created": False,
    }
    assert broker.connect(principal).publish(topic) == 1


def test_a_device_that_changes_hands_inherits_nothing(feed):
    broker, members = feed.broker, {"kind": "device", "publish": [feed.filter], "subscribe": [feed.filter]}
    first = broker.provision(**members)
    client = broker.connect(first, producerId="p")
    client.subscribe(feed.filter)
    client.publish(feed.topic, "the first owner's")
    for deleted in (True, False):
        assert broker.call("deletePrincipal", clientId=first.client_id) == {"deleted": deleted}
    expect_login_refused(broker, first)
    assert feed.cursors() == []

    client = broker.connect(broker.provision(first.client_id, **members), producerId="p")
    subscription = client.subscribe(feed.filter, start="earliest")
    assert (client.connack["lastPublishId"], subscription.suback["resumed"]) == (0, False)
    feed.publish("the second owner's")
    assert subscription.next().payload == b"the second owner's"


def test_a_deleted_workers_messages_go_to_the_rest_of_its_group(feed):
    doomed, survivor = feed.group(), feed.group()
    member = doomed.join()
    feed.publish("held")
    member.next()
    member = survivor.join()
    feed.broker.call("deletePrincipal", clientId=doomed.principal.client_id)
    assert member.next().payload == b"held"


def test_changes_are_on_disk_when_they_are_answered(make_broker):
    broker = make_broker()
    old, deleted = broker.provision(), broker.provision()
    rotated = broker.provision(old.client_id)
    broker.call("deletePrincipal", clientId=deleted.client_id)
    broker.crash_and_restart()
    broker.connect(rotated)
    expect_login_refused(broker, old)
    expect_login_refused(broker, deleted)


def test_no_secret_reaches_the_database_or_the_log(make_broker):
    broker = make_broker(start=False, log={"level": "debug"})
    chosen = broker.add_offline("person", password="correct horse battery staple")
    feed = Feed(broker.start())
    principals = [broker.admin, chosen, feed.owner, broker.provision(feed.owner.client_id)]
    for principal in (broker.admin, chosen, principals[-1]):
        broker.connect(principal)
    expect_login_refused(broker, feed.owner)
    broker.manage().expect_refused("invalid_request", "provisionPrincipal", password=chosen.password)
    broker.kill()

    secrets = [principal.password.encode() for principal in principals]
    secrets += [
        base64.urlsafe_b64decode(feed.owner.password + "=="),
        broker.data_key.private,
        broker.settings["management"]["static_private_key"].encode(),
    ]
    assert len(secrets[4]) >= 32
    for path in (broker.log_file, *broker.stored_files()):
        content = path.read_bytes()
        assert not [secret for secret in secrets if secret in content], path
    with contextlib.closing(sqlite3.connect(broker.database)) as database:
        dump = "\n".join(database.iterdump())
    assert dump.count("$argon2id$") == 3 and dump.count("m=19456,t=2") == 1
