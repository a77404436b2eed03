"""Every client: its own calls for principals, erasure and dead letters."""

import time

import pytest

from support import Feed, Principal, broadcast_grant, payloads, shared_grant, unique, wait_until

from .driver import fails_with


@pytest.fixture
def manage(make_driver, broker):
    driver = make_driver(**broker.management_environment())
    return lambda call, **members: driver.call("typed", call=call, members=members)["value"]


def test_one_thing_changes_at_a_time(manage, broker, feed):
    name, other = unique("device"), f"{unique('other')}/a"
    first = manage("provision", clientId=name, kind="device", subscribeTopics=[feed.topic])
    feed.publish("waiting")
    rotated = manage("rotatePassword", clientId=name)
    assert rotated["password"] != first["password"]
    device = broker.connect(Principal.from_json(rotated))

    updated = manage("updateGrants", clientId=name, add=[broadcast_grant(other)])
    assert sorted(updated["subscribeTopics"]) == sorted([feed.topic, other]) and "removed" not in updated
    device.subscribe(other)
    updated = manage("updateGrants", clientId=name, remove=[broadcast_grant(feed.topic)])
    assert updated["deliveryGrants"] == [broadcast_grant(other)]
    assert updated["removed"] == {
        "publishTopics": [],
        "subscribeTopics": [feed.topic],
        "deliveryGrants": [broadcast_grant(feed.topic)],
        "waitingMessages": 1,
        "waitingMessagesExact": True,
    }

    foreseen = manage("provision", clientId=name, kind="service", dryRun=True)
    assert (foreseen["previousKind"], foreseen["removed"]["subscribeTopics"]) == ("device", [other])
    shown = manage("getPrincipal", clientId=name)
    assert (shown["kind"], shown["online"], shown["subscribeTopics"]) == ("device", True, [other])
    with fails_with("not_found"):
        manage("rotatePassword", clientId=unique("nobody"))


def test_a_viewer_for_a_while(manage, connect, broker, feed):
    feed.publish("the previous owner's")
    stored_ms = feed.watch(start="earliest").next().stored_microseconds // 1000
    wait_until(lambda: time.time() * 1000 > stored_ms + 2, "the next millisecond")
    grant = {**broadcast_grant(feed.filter), "narrowable": True, "notBefore": stored_ms + 1}
    name, expires_at = unique("viewer"), stored_ms + 3_600_000
    made = manage("provision", clientId=name, kind="service", subscribeTopics=[feed.filter],
                  deliveryGrants=[grant], expiresAt=expires_at)
    shown = manage("getPrincipal", clientId=name)
    assert (shown["deliveryGrants"], shown["expiresAt"]) == ([grant], expires_at)

    feed.publish("its own")
    viewer = connect(broker.profile(Principal.from_json(made)))
    viewer.subscribe(feed.topic, start="earliest")
    assert viewer.message()["payload"] == b"its own"
    manage("updateGrants", clientId=name, remove=[broadcast_grant(feed.filter)])
    assert viewer.event("ended")["code"].endswith("_not_authorized")


def test_erasure_is_a_gap_to_whoever_was_owed_the_messages(manage, connect, broker, feed):
    feed.watch().unsubscribe()
    feed.publish("a", "b")
    feed.publish("kept", level="b")
    with fails_with("invalid_request"):
        manage("eraseMessages", filter=feed.topic, before=int(time.time() * 1000) + 3_600_000)
    erasure_id = manage("eraseMessages", filter=feed.topic)
    status = manage("eraseStatus", erasureId=erasure_id)
    assert status["erasureId"] == erasure_id and status["state"] in ("running", "done")

    client = connect(broker.profile(feed.owner))
    client.subscribe(feed.filter)
    assert client.message()["payload"] == b"kept"
    gaps = client.wait_until(lambda: client.events("gap"), "the gap")
    assert [(gap["reason"], gap["messages"]) for gap in gaps] == [("erased", 2)]


def test_a_principal_is_erased_with_its_own_topics(manage, broker, feed):
    own, shared = feed.topic, f"{feed.root}/shared"
    device = broker.provision(kind="device", publish=[own, shared])
    broker.provision(kind="device", publish=[shared])
    broker.connect(device).publish_all([(own, "private"), (shared, "common")])
    erasure = manage("erasePrincipal", clientId=device.client_id)
    assert own in erasure["erasedTopics"] and erasure["sharedTopics"] == [shared]
    assert manage("eraseStatus")["erasureId"] == erasure["erasureId"]
    assert payloads(feed.watch(start="earliest").take(1)) == ["common"]
    assert manage("erasePrincipal", clientId=device.client_id) is None


@pytest.fixture
def one_try(make_broker):
    """A feed on a broker of its own, so that its group has no other test's dead letters."""
    feed = Feed(make_broker(groups=[{"name": "once", "max_attempts": 1}]))
    return feed, feed.broker.provision(kind="worker", grants=[shared_grant("once", feed.filter)])


def test_dead_letters_have_the_workers_text_and_are_retried_or_dropped(one_try, make_driver):
    feed, principal = one_try
    broker = feed.broker
    worker = make_driver(**broker.management_environment())
    worker.call("connect", profile=str(broker.profile(principal)))

    def manage(call, **members):
        return worker.call("typed", call=call, members={"shareGroup": "once", **members})["value"]

    def letters(count):
        return wait_until(lambda: len(found := manage("listDeadLetters")) == count and found, "dead letters")

    feed.publish("first", "second")
    subscription = worker.subscribe(feed.filter, group="once")["subscription"]
    for reason in ("no such file", "é" + "音" * 100):
        worker.call("nack", handle=worker.message()["handle"], delayMs=0, attempted=True, reason=reason)
    first, second = letters(2)
    assert (first["reason"], first["detail"]) == ("refused", "no such file")
    assert second["detail"] == "é" + "音" * 84
    listed = broker.call("listDeadLetters", shareGroup="once")["items"][0]
    assert listed.items() <= first.items()

    assert manage("retryDeadLetters", ids=[]) == {"retried": 0, "expired": 0, "withheld": 0}
    assert manage("dropDeadLetters", ids=[]) == 0
    assert manage("retryDeadLetters", ids=[second["id"]]) == {"retried": 1, "expired": 0, "withheld": 0}
    (again,) = worker.consume(1)
    assert (again["topic"], again["sequence"], again["payload"]) == (feed.topic, 2, b"second")
    assert manage("dropDeadLetters") == 1
    worker.call("unsubscribe", subscription=subscription, forget=False)

    feed.publish("fail")
    worker.call("work", filter=feed.filter, group="once", concurrency=2)
    assert "out of tape" in letters(1)[0]["detail"]


def test_an_older_broker_is_not_sent_the_workers_text(connect, broker, feed, make_relay):
    group, relay = feed.group("three-tries"), make_relay(broker, "plaintext")
    relay.hides_features = True
    worker = connect(broker.profile(group.principal, "plaintext", address=relay.address))
    worker.subscribe(feed.filter, group=group.name)
    feed.publish("job")
    for _ in range(3):
        worker.call("nack", handle=worker.message()["handle"], delayMs=0, attempted=True, reason="text")

    def letters():
        listed = broker.manage().items("listDeadLetters", shareGroup=group.name)
        return [letter for letter in listed if letter["topic"] == feed.topic]

    (letter,) = wait_until(letters, "the dead letter")
    assert (letter["reason"], letter.get("detail", "")) == ("refused", "")
