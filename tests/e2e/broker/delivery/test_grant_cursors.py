"""What grants mean for cursors: notBefore, narrowing, and changing one grant of several."""

import time

import pytest

from support import Feed, Service, broadcast_grant, payloads, shared_grant, unique, wait_until
from support.broker import DEFAULT_GROUPS
from support.config import unrestricted_service


def update(feed, principal, **members):
    return feed.broker.call("updateGrants", clientId=principal.client_id, **members)


@pytest.mark.parametrize("count", [100, 1000])
def test_no_replay_reaches_behind_not_before(feed, count):
    feed.publish(*["previous owner"] * count)
    grant = {**broadcast_grant(feed.filter), "notBefore": feed.broker.next_millisecond()}
    feed.publish("new owner")
    app = feed.broker.provision(grants=[grant])
    wishes = [{"start": start} for start in ("earliest", {"offset": 1}, {"time": 0})]
    for wish in [*wishes, {"ifNew": "earliest"}, {"start": "earliest", "temporary": True}]:
        reader = feed.broker.connect(app).subscribe(feed.filter, workerID=unique("w"), **wish)
        assert payloads(reader.consume(1)) == ["new owner"]

    cursor = feed.cursors()[0]
    feed.broker.call("moveCursor", cursorId=cursor["cursorId"], to="earliest")
    feed.wait_for_cursor(cursorId=cursor["cursorId"], backlog=1, backlogExact=True)


def test_raising_not_before_takes_back_what_waits_without_a_gap(feed):
    app = feed.broker.provision(grants=[broadcast_grant(feed.filter)])
    feed.broker.connect(app).subscribe(feed.filter, workerID="away").unsubscribe()
    client = feed.broker.connect(app)
    readers = [client.subscribe(feed.filter, maxInflight=1, temporary=flag) for flag in (False, True)]
    feed.publish("out already", "waiting")
    held = [reader.next() for reader in readers]
    update(feed, app, add=[{**broadcast_grant(feed.filter), "notBefore": feed.broker.next_millisecond()}])
    assert [cursor["backlog"] for cursor in feed.cursors()] == [0, 0]

    feed.publish("new owner")
    for reader, message in zip(readers, held):
        reader.nack(message)
        assert payloads(reader.consume(1)) == ["new owner"]
    assert payloads(client.subscribe(feed.filter, workerID="away").consume(1)) == ["new owner"]


def test_not_before_survives_a_crash_and_hides_the_dead_letters_of_earlier_messages(make_broker):
    feed = Feed(make_broker(groups=[{"name": "once", "max_attempts": 1}]))
    group, app = feed.group("once"), feed.broker.provision(grants=[broadcast_grant(feed.filter)])
    feed.broker.connect(app).subscribe(feed.filter).unsubscribe()
    feed.publish("previous owner")
    since = {"notBefore": feed.broker.next_millisecond()}
    update(feed, app, add=[{**broadcast_grant(name), **since} for name in (feed.filter, "$dead/once")])
    feed.broker.crash_and_restart()
    assert feed.broker.call("getPrincipal", clientId=app.client_id)["backlog"] == 0

    reader, member = feed.broker.connect(app).subscribe("$dead/once"), group.join()
    feed.publish("new owner")
    for message in member.take(2):
        member.nack(message)
    assert payloads(reader.consume(1)) == ["new owner"]


def test_a_not_before_that_is_still_to_come_holds_back_what_is_stored_meanwhile(feed):
    not_before = int(time.time() * 1000) + 500
    app = feed.broker.provision(grants=[{**broadcast_grant(feed.filter), "notBefore": not_before}])
    reader, viewer = feed.broker.connect(app).subscribe(feed.filter), feed.watch()
    while True:
        feed.publish("tick")
        first = viewer.consume(1)[0]
        if first.stored_microseconds >= not_before * 1000:
            break
        time.sleep(0.05)
    assert reader.next().offset == first.offset


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("is_mqtt", [False, True])
def test_a_not_before_that_is_still_to_come_holds_back_live_messages(make_broker, is_mqtt, is_shared):
    feed = Feed(make_broker(mqtt=True))
    grant = shared_grant("workers", feed.filter) if is_shared else broadcast_grant(feed.filter)

    def beginning_in(milliseconds):
        return {**grant, "notBefore": int(time.time() * 1000) + milliseconds}

    app = feed.broker.provision(grants=[beginning_in(29_000)])
    if is_mqtt:
        client = feed.broker.connect_mqtt(app)
        client.subscribe(feed.filter)
        events = client.packets
    else:
        client = feed.broker.connect(app)
        events = client.subscribe(feed.filter, **({} if is_shared else {"qos": 0})).events
    other = feed.group().join() if is_shared else feed.watch(qos=0)

    def tick():
        feed.publisher.publish_live(feed.topic, "tick")
        client.fence()
        return events

    for _ in range(2):
        # In a group, the other member gets both.
        feed.publisher.publish_live(feed.topic, "early", "early")
        assert payloads(other.take(2)) == ["early"] * 2
        update(feed, app, add=[soon := beginning_in(200)])
        wait_until(tick, "the grant to begin")
        assert time.time() * 1000 >= soon["notBefore"]

        for _ in range(2):  # A tick that was still on its way to the member would be a GAP for the other.
            feed.publisher.ping()
        update(feed, app, add=[beginning_in(29_000)])
        feed.publisher.publish_live(feed.topic, "mark")
        while other.next().payload != b"mark":
            pass
        client.fence()
        assert not {b"early", b"mark"} & {event.payload for event in events}
        events.clear()


@pytest.mark.parametrize("name", ["workers", "ordered"])
def test_a_member_with_not_before_waits_until_its_group_is_past_it(make_broker, name):
    feed = Feed(make_broker(groups=[{"name": "ordered", "dispatch": "by_topic"}]))
    group = feed.group(name)
    feed.publish("early")
    grant = {**shared_grant(name, feed.filter), "notBefore": feed.broker.next_millisecond()}
    newcomer = feed.broker.provision(kind="worker", grants=[grant])
    latecomer = feed.broker.connect(newcomer).subscribe(feed.filter)
    latecomer.expect_quiet()
    feed.broker.wait_for_log(rf"warning a group waits for a member .* shareGroup={name} ")
    veteran = group.join()
    assert payloads(veteran.consume(1)) == ["early"]
    veteran.unsubscribe()
    feed.publish("late")
    assert payloads(latecomer.consume(1)) == ["late"]

    latecomer.client.fence()
    feed.broker.call("moveCursor", cursorId=feed.cursors()[0]["cursorId"], to="earliest")
    latecomer.expect_quiet()
    # Now no grant of the group allows the early message, so nobody is to wait for it.
    feed.broker.call("deletePrincipal", clientId=group.principal.client_id)
    assert payloads(latecomer.consume(1)) == ["late"]


def test_a_retry_leaves_the_letters_that_would_halt_the_group(make_broker):
    feed = Feed(make_broker(groups=[{"name": "once", "max_attempts": 1}]))
    group = feed.group("once")

    def retry():
        result = feed.broker.call("retryDeadLetters", shareGroup="once")
        return result["retried"], result["withheld"]

    veteran = group.join()
    feed.publish("early")
    grant = {**shared_grant("once", feed.filter), "notBefore": feed.broker.next_millisecond()}
    newcomer = feed.broker.provision(kind="worker", grants=[grant])
    feed.publish("late")
    for message in veteran.take(2):
        veteran.nack(message)
    wait_until(lambda: len(feed.broker.call("listDeadLetters")["items"]) == 2, "the letters")
    veteran.unsubscribe()

    latecomer = feed.broker.connect(newcomer).subscribe(feed.filter)
    assert retry() == (1, 1)
    feed.publish("next")
    assert payloads(latecomer.consume(2)) == ["late", "next"]
    latecomer.unsubscribe()
    assert retry() == (0, 1)  # The latecomer could be the next to join.

    veteran = group.join()
    assert retry() == (1, 0)
    assert payloads(veteran.consume(1)) == ["early"]
    assert "a group waits" not in feed.broker.log


@pytest.mark.parametrize("devices", [5, 50])
def test_revoking_a_narrowable_grant_ends_its_cursors_and_no_other(make_broker, devices):
    entry = {**unrestricted_service(DEFAULT_GROUPS).entry, "allow_narrowable_grants": True}
    service = Service("tenants", entry)
    feed = Feed(make_broker(services=[service]))
    other, management = Feed(feed.broker), feed.broker.manage(service)
    wide = {**broadcast_grant(feed.filter), "narrowable": True}
    app = feed.broker.provision(grants=[broadcast_grant(other.filter)])
    client = feed.broker.connect(app)
    client.subscribe(other.filter).unsubscribe()
    other.publish("kept")

    management.call("updateGrants", clientId=app.client_id, add=[wide])
    for device in range(devices):
        client.subscribe(f"{feed.root}/{device}").unsubscribe()
        feed.publish("one", "two", level=str(device))
    # Changing another grant leaves the narrowed cursors where they are.
    added = management.call("updateGrants", clientId=app.client_id, add=[broadcast_grant("x")])
    assert "removed" not in added
    assert management.call("getPrincipal", clientId=app.client_id)["backlog"] == 2 * devices + 1

    removed = management.call("updateGrants", clientId=app.client_id, remove=[wide])["removed"]
    assert (removed["waitingMessages"], removed["waitingMessagesExact"]) == (2 * devices, True)
    assert [cursor["filter"] for cursor in management.items("listCursors")] == [other.filter]
    assert payloads(client.subscribe(other.filter).consume(1)) == ["kept"]
