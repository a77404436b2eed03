"""$presence/<clientId>."""

import json

import pytest

from support import Type


@pytest.fixture
def broker(make_broker):
    return make_broker(presence={"kinds": ["device"]})


def watch(broker, **members):
    return broker.connect(broker.admin).subscribe("$presence/#", **members)


def next_change(subscription):
    (message,) = subscription.consume(1)
    change = json.loads(message.payload)
    assert (message.topic, message.qos) == (f"$presence/{change['clientId']}", 1)
    assert change.keys() == {"clientId", "online", "reason"} and change["reason"]
    return change


def expect_no_change(broker, subscription):
    """Changes are in order, so none is on its way if the next is that of a device that connects now."""
    sentinel = broker.provision(kind="device")
    broker.connect(sentinel)
    assert next_change(subscription)["clientId"] == sentinel.client_id


def test_only_the_first_and_last_connection_of_a_listed_kind_count(broker):
    watcher, device = watch(broker), broker.provision(kind="device")
    broker.connect(broker.provision(kind="worker")).disconnect()
    impostor = broker.open()
    impostor.send_json(Type.CONNECT, {**device.connect_members(), "password": "wrong"})
    impostor.expect_fatal("authentication_failed")
    expect_no_change(broker, watcher)

    first, second = broker.connect(device), broker.connect(device)
    change = next_change(watcher)
    assert (change["clientId"], change["online"]) == (device.client_id, True)
    first.disconnect()
    expect_no_change(broker, watcher)
    second.disconnect()
    assert next_change(watcher)["online"] is False


def test_the_reason_tells_the_ways_of_leaving_apart(broker):
    watcher, device, reasons = watch(broker), broker.provision(kind="device"), []
    for leave in (
        lambda: broker.connect(device).disconnect(),
        lambda: broker.connect(device).close(),
        lambda: broker.connect(device, keepAliveSeconds=1),
        lambda: (broker.connect(device), broker.call("deletePrincipal", clientId=device.client_id)),
    ):
        leave()
        online, offline = next_change(watcher), next_change(watcher)
        assert (online["online"], offline["online"]) == (True, False)
        reasons.append(offline["reason"])
    assert len(set(reasons)) == 4 and reasons[2:] == ["keepalive_timeout", "credentials_changed"]


@pytest.mark.threads
def test_changes_are_in_true_order_across_rapid_reconnects(broker):
    watcher, device, fence = watch(broker), broker.provision(kind="device"), broker.provision(kind="device")
    for _ in range(40):
        broker.connect(device).close()
    broker.connect(device)
    broker.connect(fence)
    states = []
    while (change := next_change(watcher))["clientId"] == device.client_id:
        states.append(change["online"])
    assert states == [True, False] * (len(states) // 2) + [True]
    expect_no_change(broker, watcher)


@pytest.mark.parametrize("interruption", ["restart", "crash_and_restart"])
def test_those_who_were_online_are_reported_offline_once(broker, interruption):
    watcher, left, stayed = watch(broker), broker.provision(kind="device"), broker.provision(kind="device")
    broker.connect(left).disconnect()
    broker.connect(stayed)
    for _ in range(3):
        next_change(watcher)
    for _ in range(2):
        getattr(broker, interruption)()

    watcher = watch(broker, start="earliest")
    last = [next_change(watcher) for _ in range(4)][-1]
    assert (last["clientId"], last["online"]) == (stayed.client_id, False)
    expect_no_change(broker, watcher)
