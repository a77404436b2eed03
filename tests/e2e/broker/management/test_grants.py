"""Changing one thing about a principal, and the options of grants."""

import time

import pytest

from support import BrokerError, Feed, Principal, broadcast_grant, payloads, shared_grant, wait_until

NO_GRANT = "subscription_delivery_not_authorized"


def now_ms():
    return int(time.time() * 1000)


def request_for(client_id, **members):
    return {"clientId": client_id, "username": client_id, "kind": "device", "publishTopics": [],
            "subscribeTopics": [], **members}


def expect_no_login(broker, principal, codes="authentication_failed"):
    with pytest.raises(BrokerError, match=codes):
        broker.connect(principal)


@pytest.fixture
def tenant_broker(make_broker):
    broker = make_broker(start=False)
    broker.service.entry["allow_narrowable_grants"] = True
    return broker.start()


def test_rotating_a_password_changes_nothing_else(feed):
    broker = feed.broker
    old = broker.provision(kind="device", publish=[feed.topic], subscribe=[feed.topic])
    (before,) = broker.manage().items("listPrincipals", clientId=old.client_id)
    client = broker.connect(old)
    feed.publish("waiting")

    result = broker.call("rotatePassword", clientId=old.client_id)
    assert result.keys() == {"clientId", "username", "password"} and result["password"] != old.password
    client.expect_fatal("credentials_changed")
    expect_no_login(broker, old)
    assert broker.manage().items("listPrincipals", clientId=old.client_id) == [before]
    assert broker.connect(Principal.from_json(result)).subscribe(feed.topic).next().payload == b"waiting"
    (entry,) = broker.manage().items("listAudit", action="rotatePassword", target=old.client_id)
    assert entry["outcome"] == "ok" and result["password"] not in str(entry)
    broker.manage().expect_refused("not_found", "rotatePassword", clientId="nobody")


def test_grants_come_and_go_under_an_open_connection(feed):
    broker, second = feed.broker, f"{feed.root}/b"
    device = broker.provision(kind="device", subscribe=[feed.topic])
    client = broker.connect(device)
    kept = client.subscribe(feed.topic)
    client.expect_subscribe_refused("subscribe_not_authorized", second)

    added = broker.call("updateGrants", clientId=device.client_id, add=[broadcast_grant(second)])
    assert added == {"clientId": device.client_id, "subscribeTopics": [feed.topic, second],
                     "deliveryGrants": [broadcast_grant(feed.topic), broadcast_grant(second)]}
    feed.publish("since the grant", level="b")
    revoked = client.subscribe(second)
    assert revoked.next().payload == b"since the grant"

    remove = {"clientId": device.client_id, "remove": [broadcast_grant(second)]}
    assert broker.call("updateGrants", **remove)["removed"] == {
        "publishTopics": [], "subscribeTopics": [second], "deliveryGrants": [broadcast_grant(second)],
        "waitingMessages": 1, "waitingMessagesExact": True}
    assert "removed" not in broker.call("updateGrants", **remove)
    assert client.expect_error("subscribe_not_authorized")["subscriptionId"] == revoked.id
    feed.publish("too late", level="b")
    feed.publish("still here")
    assert kept.next().payload == b"still here" and not revoked.events
    client.expect_subscribe_refused("subscribe_not_authorized", second)
    assert [each["filter"] for each in broker.manage().items("listCursors", clientId=device.client_id)] == [
        feed.topic]


def test_a_worker_that_loses_its_grant_hands_its_work_back(feed):
    first, second = feed.group(), feed.group()
    leaving = first.join()
    feed.publish("job")
    leaving.next()
    staying = second.join()
    grant = shared_grant(first.name, feed.filter)
    feed.broker.call("updateGrants", clientId=first.principal.client_id, remove=[grant])
    assert staying.next().payload == b"job"


def test_a_bad_update_changes_nothing(feed):
    management, client_id = feed.broker.manage(), feed.owner.client_id
    before = management.items("listPrincipals", clientId=client_id)
    grant = broadcast_grant(feed.topic)
    for code, words, members in [
        ("invalid_filter", "add has", {"add": [grant, broadcast_grant("a/#/b")]}),
        ("invalid_request", "twice", {"add": [grant], "remove": [grant]}),
        ("invalid_request", "twice", {"add": [grant, {**grant, "notBefore": 5}]}),
        ("invalid_request", "future", {"add": [{**grant, "notBefore": now_ms() + 3_600_000}]}),
        ("invalid_request", "like seconds", {"add": [{**grant, "notBefore": int(time.time())}]}),
        ("invalid_request", "narrowable", {"add": [{**shared_grant("workers", "a"), "narrowable": True}]}),
        ("limit_exceeded", "256", {"add": [broadcast_grant(f"a/{number}") for number in range(256)]}),
    ]:
        error = management.expect_refused(code, "updateGrants", clientId=client_id, **members)
        assert words in error["message"]
    assert management.items("listPrincipals", clientId=client_id) == before


def test_provisioning_again_says_what_it_removed_and_a_dry_run_what_it_would(feed):
    broker = feed.broker
    device = broker.provision(kind="device", publish=[feed.topic], subscribe=[feed.topic])
    feed.publish(*"abc")
    request = request_for(device.client_id, username="renamed", kind="worker")
    expected = {
        "clientId": device.client_id, "username": "renamed", "created": False,
        "previousUsername": device.username, "previousKind": "device",
        "removed": {"publishTopics": [feed.topic], "subscribeTopics": [feed.topic], "waitingMessages": 3,
                    "deliveryGrants": [broadcast_grant(feed.topic)], "waitingMessagesExact": True}}
    client = broker.connect(device)
    assert broker.call("provisionPrincipal", dryRun=True, **request) == expected
    assert client.publish(feed.topic) == 4
    expected["removed"]["waitingMessages"] = 4
    assert broker.call("provisionPrincipal", keepPassword=True, **request) == expected

    assert broker.call("provisionPrincipal", dryRun=True, **request_for(feed.root))["created"]
    broker.manage().expect_refused("not_found", "getPrincipal", clientId=feed.root)


def test_a_narrowable_grant_allows_what_it_covers_until_it_is_revoked(tenant_broker):
    broker, feed = tenant_broker, Feed(tenant_broker)
    plain = broker.provision(subscribe=[feed.filter])
    broker.connect(plain).expect_subscribe_refused(NO_GRANT, feed.topic)
    app = broker.provision(grants=[{**broadcast_grant(feed.filter), "narrowable": True}])
    broker.restart()
    client = broker.connect(app)
    whole, one = client.subscribe(feed.filter), client.subscribe(feed.topic)
    live = client.subscribe(feed.topic, qos=0)
    feed.publish("another device's", level="b")
    feed.publish("this device's")
    assert one.next().payload == live.next().payload == b"this device's"

    result = broker.call("updateGrants", clientId=app.client_id, add=[broadcast_grant(feed.filter)])
    assert result["removed"]["waitingMessages"] == 1
    assert {client.expect_error(NO_GRANT)["subscriptionId"] for _ in range(2)} == {one.id, live.id}
    feed.publish("later")
    assert payloads(whole.take(3))[-1] == "later" and not one.events and not live.events
    assert [each["filter"] for each in broker.manage().items("listCursors", clientId=app.client_id)] == [
        feed.filter]


def test_narrowing_never_lets_a_worker_out_of_its_group(tenant_broker):
    grants = [shared_grant("workers", "d/+/audio"), {**broadcast_grant("d/+/+"), "narrowable": True}]
    client = tenant_broker.connect(tenant_broker.provision(kind="worker", grants=grants))
    assert client.subscribe("d/+/audio").suback["shareGroup"] == "workers"
    for topic_filter in ("d/1/audio", "d/1/+"):
        client.expect_subscribe_refused(NO_GRANT, topic_filter)
    assert "shareGroup" not in client.subscribe("d/1/state").suback


def test_joining_a_group_ends_only_the_narrowed_subscriptions_that_would_bypass_it(tenant_broker):
    broker = tenant_broker
    worker = broker.provision(kind="worker", grants=[{**broadcast_grant("d/+/+"), "narrowable": True}])
    client, publisher = broker.connect(worker), broker.connect(broker.admin)
    audio, state = client.subscribe("d/1/audio"), client.subscribe("d/1/state")
    publisher.publish("d/1/audio", "unacknowledged")

    added = broker.call("updateGrants", clientId=worker.client_id, add=[shared_grant("workers", "d/+/audio")])
    assert added["removed"]["waitingMessages"] == 1
    assert client.expect_error(NO_GRANT)["subscriptionId"] == audio.id
    publisher.publish("d/1/state", "still here")
    assert state.next().payload == b"still here"


def test_the_new_owner_of_a_device_does_not_hear_the_previous_one(tenant_broker):
    broker, feed = tenant_broker, Feed(tenant_broker)
    feed.publish("the previous owner's")
    grant = {**broadcast_grant(feed.filter), "narrowable": True, "notBefore": broker.next_millisecond()}
    feed.publish("the new owner's")
    app = broker.provision(grants=[grant])
    broker.crash_and_restart()
    assert broker.call("getPrincipal", clientId=app.client_id)["deliveryGrants"] == [grant]
    client = broker.connect(app)
    for number, start in enumerate(["earliest", {"offset": 1}, {"time": 1}]):
        for topic_filter in (feed.filter, feed.topic):
            subscription = client.subscribe(topic_filter, start=start, workerID=f"w{number}")
            assert subscription.next().payload == b"the new owner's"


def test_a_principal_expires_while_it_is_connected(feed):
    broker, request = feed.broker, request_for(feed.root, subscribeTopics=[feed.topic])
    management = broker.manage()
    error = management.expect_refused("invalid_request", "provisionPrincipal", expiresAt=1, **request)
    assert "in the past" in error["message"]

    # On a slow machine it may expire before it has logged in, so each attempt allows twice the time.
    for lifetime_ms in (500 << attempt for attempt in range(6)):
        expires_at = now_ms() + lifetime_ms
        try:
            created = management.call("provisionPrincipal", expiresAt=expires_at, **request)
            client = broker.connect(Principal.from_json(created))
            break
        except BrokerError:
            assert now_ms() >= expires_at
    assert "expired" in client.expect_fatal("credentials_changed")["message"] and now_ms() >= expires_at
    expect_no_login(broker, Principal.from_json(created))
    management.expect_refused("not_found", "getPrincipal", clientId=feed.root)
    assert [each for each in management.items("listCursors") if each["filter"] == feed.topic] == []
    assert management.items("listAudit", action="expirePrincipal", target=feed.root)[0]["actor"] == "broker"


def test_principals_expire_while_the_broker_is_stopped_unless_they_were_renewed(make_broker):
    broker = make_broker()
    management = broker.manage()
    created = {}
    for name in ("renewed", "lasting", *(f"brief-{number}" for number in range(20))):
        expires_at = now_ms() + 2500
        created[name] = management.call("provisionPrincipal", expiresAt=expires_at, **request_for(name))
    later = now_ms() + 3_600_000
    management.call("provisionPrincipal", expiresAt=later, **request_for("renewed"))
    management.call("provisionPrincipal", **request_for("lasting"))
    broker.kill()
    wait_until(lambda: now_ms() > expires_at, "the expiry")
    management = broker.start().manage()
    # The deletion may fall in the middle of this login.
    last = Principal.from_json(created["brief-19"])
    expect_no_login(broker, last, "authentication_failed|credentials_changed")
    wait_until(lambda: not management.items("listPrincipals", clientId="brief-*"), "their deletion")
    left = {each["clientId"]: each.get("expiresAt") for each in management.items("listPrincipals")}
    assert left == {"admin": None, "lasting": None, "renewed": later}
