"""stats, listConnections and closeConnection, and the order of one service's requests."""

import time

import pytest

from support import Feed, Type, unique, wait_until, wire

pytestmark = pytest.mark.threads


def audit_trail(management, action):
    return [entry for entry in management.items("listAudit") if entry["action"] == action]


def new_device(client_id):
    return dict(clientId=client_id, username="u", kind="device", publishTopics=[], subscribeTopics=[])


def test_connections_are_listed_in_pages(feed):
    securities = ["aes-only", "tls", "plaintext", "aes-only"]
    clients = [feed.connect(security=security) for security in securities]
    feed.broker.connect(feed.broker.admin)
    management = feed.broker.manage()
    items = management.items("listConnections", clientId=feed.owner.client_id, limit=3)
    assert [(item["connectionId"], item["address"], item["security"]) for item in items] == [
        (client.connack["connectionId"], "%s:%d" % client.socket.getsockname(), security)
        for client, security in zip(clients, securities)
    ]
    assert all(abs(item["connectedAt"] / 1000 - time.time()) < 600 for item in items)
    assert "next" not in management.call("listConnections", clientId=feed.owner.client_id, limit=4)


def test_closing_a_connection_spares_the_others_and_is_audited(feed):
    victim, spared = feed.connect(), feed.connect()
    management, connection_id = feed.broker.manage(), victim.connack["connectionId"]
    close = management.send_request("closeConnection", connectionId=connection_id)
    listing = management.send_request("listConnections", clientId=feed.owner.client_id)
    assert management.result(close) == {"closed": True}
    assert [item["connectionId"] for item in management.result(listing)["items"]] == [
        spared.connack["connectionId"]]
    assert "retryAfterMs" in victim.expect_fatal("closed_by_operator")
    spared.ping()

    management.expect_refused("not_found", "closeConnection", connectionId=connection_id)
    newest = audit_trail(management, "closeConnection")[:2]
    assert [(entry["actor"], entry["target"], entry["outcome"]) for entry in newest] == [
        ("tests", connection_id, "not_found"), ("tests", connection_id, "ok")]


def test_stats_show_cores_groups_and_the_slow_subscriber(make_broker):
    feed = Feed(make_broker())
    worker = feed.group().join(maxInflight=1)
    feed.publish("a", "b", "c")
    worker.next()
    deaf = feed.connect(receive_buffer_bytes=4096)
    deaf.subscribe(feed.filter, qos=0)
    worker.unsubscribe()
    feed.publisher.publish_live(feed.topic, *[bytes(100_000)] * 200)
    management = feed.broker.manage()

    def settled():
        stats = management.call("stats")
        taken_in = sum(core["messagesIn"] for core in stats["cores"])
        return taken_in == 203 and stats["storage"]["messagesStored"] == 3 and stats["slowest"] and stats

    stats = wait_until(settled, "every thread's figures")
    assert sorted(core["connections"] for core in stats["cores"]) == [1, 2]
    assert [(group["shareGroup"], group["backlog"]) for group in stats["groups"]] == [("workers", 3)]
    assert stats["slowest"][0]["connectionId"] == deaf.connack["connectionId"]
    assert stats["slowest"][0]["clientId"] == feed.owner.client_id
    assert stats["slowest"][0]["queuedBytes"] > 0


def test_polling_stats_is_audited_once_a_minute(make_broker):
    management = make_broker().manage()
    for _ in range(5):
        management.call("stats")
    assert len(audit_trail(management, "stats")) == 1


def test_pipelined_requests_take_effect_in_order_far_past_the_window(broker):
    management, client_id = broker.manage(), unique("device")
    requests = []
    for _ in range(200):
        requests.append((management.send_request("provisionPrincipal", **new_device(client_id)), "created"))
        requests.append((management.send_request("deletePrincipal", clientId=client_id), "deleted"))
    assert all(management.result(request)[member] for request, member in requests)


def test_requests_before_disconnect_are_answered(broker):
    management = broker.manage()
    request = management.send_request("provisionPrincipal", **new_device(unique("device")))
    management.send(wire.frame(Type.DISCONNECT))
    assert management.result(request)["created"]
    management.expect_closed()


def test_a_request_that_stops_halfway_times_out(make_broker):
    management = make_broker(management={"request_timeout_seconds": 1}).manage()
    management.send(wire.frame(Type.REQUEST, b'{"id": 1, "op": "stats"}')[:-1])
    assert "retryAfterMs" in management.expect_fatal("request_timeout")
