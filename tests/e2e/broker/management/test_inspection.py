"""Why a device is not working, and finding one thing in a long list."""

import time

import pytest

from support import BrokerError, Feed, Principal, shared_grant, wait_until

EVENTS = {"lastSeenAt", "lastFailedLogin", "lastRefusal", "lastDisconnect"}


def now_ms():
    return int(time.time() * 1000)


def test_get_principal_tells_a_devices_story(feed):
    broker, up = feed.broker, f"{feed.root}/up"
    device = broker.provision(kind="device", publish=[up], subscribe=[feed.topic])
    management = broker.manage()

    def show():
        return management.call("getPrincipal", clientId=device.client_id)

    feed.publish("a", "b")
    fresh = show()
    assert {"online": False, "connections": [], "backlog": 2, "backlogExact": True}.items() <= fresh.items()
    assert fresh["cursors"] == management.items("listCursors", clientId=device.client_id)
    assert not EVENTS & fresh.keys() and "argon2" not in str(fresh)

    began = now_ms()
    with pytest.raises(BrokerError):
        broker.connect(Principal(device.client_id, device.username, "a wrong guess"))
    failed = show()["lastFailedLogin"]
    assert (failed["reason"], failed["detail"]) == ("authentication_failed", "wrong password")
    assert failed["at"] >= began and failed["address"].startswith("127.0.0.1:")
    assert "lastSeenAt" not in show() and "a wrong guess" not in str(show())

    client = broker.connect(device)
    client.expect_subscribe_refused("subscribe_not_authorized", "not/mine")
    online = show()
    assert (online["online"], online["connectionCount"]) == (True, 1) and online["lastSeenAt"] >= began
    assert online["connections"] == management.items("listConnections", clientId=device.client_id)
    assert online["connections"][0]["protocol"] == "pssp"
    assert (online["lastRefusal"]["reason"], online["lastRefusal"]["subject"]) == (
        "subscribe_not_authorized", "not/mine")
    wait_until(lambda: client.publish(up, bytes(100)) and show()["rates"]["bytesPerSecond"], "a rate")

    client.send_publish("nor/this")
    client.expect_error("publish_not_authorized")
    management.call("closeConnection", connectionId=client.connack["connectionId"])
    wait_until(lambda: show()["lastRefusal"].get("subject") == "nor/this", "the refusal")
    gone = wait_until(lambda: "lastDisconnect" in (shown := show()) and shown, "the disconnect")
    assert (gone["online"], gone["lastDisconnect"]["reason"]) == (False, "closed_by_operator")
    assert gone["lastSeenAt"] == gone["lastDisconnect"]["at"]

    management.call("deletePrincipal", clientId=device.client_id)
    broker.provision(device.client_id)
    assert not EVENTS & show().keys(), "a new principal of that name inherits no history"


def test_a_workers_backlog_is_its_groups(feed):
    group = feed.group()
    feed.publish(*"abc")
    shown = feed.broker.call("getPrincipal", clientId=group.principal.client_id)
    assert (shown["backlog"], shown["cursors"][0]["shareGroup"]) == (3, group.name)


def test_when_a_principal_was_last_seen_outlasts_a_restart(make_broker):
    broker = make_broker()
    device = broker.provision()
    broker.connect(device)
    stopped_at = now_ms()
    broker.restart()
    assert stopped_at <= broker.call("getPrincipal", clientId=device.client_id)["lastSeenAt"] <= now_ms()


def test_an_mqtt_connection_is_listed_with_its_client_identifier(make_broker):
    broker = make_broker(mqtt=True)
    broker.connect_mqtt(broker.provision(), "kitchen / sensor")
    (connection,) = broker.manage().items("listConnections")
    assert (connection["protocol"], connection["clientIdentifier"]) == ("mqtt", "kitchen / sensor")


def test_filters_find_their_entries_beyond_what_one_request_searches(make_broker):
    broker = make_broker()
    began = broker.next_millisecond()
    broker.provision("zz-worker", kind="worker", grants=[shared_grant("workers", "jobs")])
    management = broker.manage()
    names = [f"d-{number:04}" for number in range(1100)]
    spec = {"kind": "device", "publishTopics": [], "subscribeTopics": []}
    for start in range(0, len(names), 100):
        requests = []
        for name in names[start:start + 100]:
            spec.update(clientId=name, username=name)
            requests.append(management.send_request("provisionPrincipal", **spec))
            requests += [management.send_request("backupStatus") for _ in range(3)]
        for request in requests:
            management.result(request)

    def principals(**members):
        return [item["clientId"] for item in management.items("listPrincipals", **members)]

    assert management.call("listPrincipals", kind="worker")["items"] == []
    assert principals(kind="worker") == principals(shareGroup="workers") == ["zz-worker"]
    assert principals(clientId="*r") == ["zz-worker"]
    assert principals(clientId="d-*", limit=1000) == names
    assert principals(clientId="d-10*9", limit=3) == names[1009::10]
    assert principals(clientId="d-0007") == ["d-0007"]
    assert principals(clientId="d-?007") == principals(clientId="d-*", kind="worker") == []
    management.expect_refused("invalid_request", "listPrincipals", kind="devices")

    def targets(**members):
        return [item["target"] for item in management.items("listAudit", **members)]

    assert management.call("listAudit", target="zz-*")["items"] == []
    assert targets(target="zz-*") == ["zz-worker"]
    assert targets(action="provision*", actor="tests", target="d-000*", limit=4) == names[9::-1]
    assert targets(outcome="invalid_request") == [""]
    assert targets(before=began) == targets(actor="offline:*") == ["admin"]
    assert targets(since=now_ms() + 3_600_000) == []


def test_topics_are_listed_with_what_they_hold(feed):
    began = feed.broker.next_millisecond()
    feed.publish(bytes(1000), bytes(1000))
    feed.publish("", level="b")
    first, second = feed.broker.manage().items("listTopics", filter=f"{feed.root}/#", limit=1)
    assert (first["topic"], first["messages"]) == (feed.topic, 2)
    assert (second["topic"], second["messages"]) == (f"{feed.root}/b", 1)
    assert 2000 <= first["bytes"] < 2200 and began <= first["firstAt"] <= first["lastAt"] <= second["firstAt"]
    feed.broker.manage().expect_refused("invalid_filter", "listTopics", filter="a/#/b")
    feed.broker.manage().expect_refused("invalid_request", "listTopics", after="#7")


def test_stats_show_dispatch_dead_letters_and_the_logs_limit(make_broker):
    groups = [{"name": "g", "dispatch": "by_topic", "max_attempts": 1}]
    feed = Feed(make_broker(groups=groups, retention={"max_bytes": "32MiB"}, metrics=True))
    worker = feed.group("g").join()
    feed.publish("poison")
    worker.nack(worker.next())
    management = feed.broker.manage()
    wait_until(lambda: any(each["deadLetters"] for each in management.call("stats")["groups"]), "the letter")
    stats = management.call("stats")
    assert (stats["groups"][0]["dispatch"], stats["groups"][0]["lost"]) == ("by_topic", 0)
    assert (stats["storage"]["maxBytes"], stats["storage"]["deadLetters"]) == (32 << 20, 1)
    assert feed.broker.metrics()['pssp_group_dead_letters{group="g"}'] == 1
    (state,) = management.items("trace", topic=feed.topic, sequence=1)
    assert (state["state"], [state["deadLetter"]]) == ("dead_lettered", management.items("listDeadLetters"))
    for ids in ([], ["1"], [0], list(range(1, 1002))):
        management.expect_refused("invalid_request", "dropDeadLetters", shareGroup="g", ids=ids)
    assert len(management.items("listDeadLetters", shareGroup="g")) == 1
