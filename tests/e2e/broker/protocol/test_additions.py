"""What CONNACK's `features` names, and grants that change under a live session."""

import time

import pytest

from support import Type, broadcast_grant, payloads, shared_grant, wait_until, wire


def test_connack_names_the_features(feed):
    assert {"retained", "nackReason", "temporary", "until"} <= set(feed.publisher.connack["features"])


@pytest.mark.parametrize("qos", [0, 1])
def test_values_come_first_and_only_they_have_the_flag(feed, qos):
    plain = feed.watch(workerID="plain")
    feed.publisher.publish(feed.topic, "old", retain=True)
    feed.publisher.publish(feed.topic, "value", retain=True)
    assert [message.retained for message in plain.consume(2)] == [False, False]

    watcher = feed.watch(qos=qos, retained=True)
    assert [(value.payload, value.retained) for value in watcher.until_end("retained")] == [(b"value", True)]
    feed.publisher.publish(feed.topic, "update", retain=True)
    update = watcher.next()
    assert (update.payload, update.retained) == (b"update", False)
    assert payloads(plain.consume(1)) == ["update"]


@pytest.mark.threads
def test_a_retained_publish_at_qos_0_keeps_its_place_among_the_others(feed):
    watchers = [feed.watch(qos=0) for _ in range(2)]  # On both cores.
    numbers = [str(number) for number in range(3000)]
    feed.publisher.send(b"".join(wire.publish(feed.topic, text, retain=text == "2000") for text in numbers))
    for watcher in watchers:
        assert payloads(watcher.take(len(numbers))) == numbers
    assert payloads(feed.watch(qos=0, retained=True).until_end("retained")) == ["2000"]


def test_a_stretch_of_the_log_ends_by_itself_and_leaves_no_cursor(feed):
    feed.publish("1", "2", "3")
    reader = feed.watch(start="earliest", until="now", temporary=True, workerID=None)
    feed.publish("later")
    feed.publisher.publish_live(feed.topic, "live")
    feed.publisher.ping()
    first, second, _ = reader.until_end("until")
    reader.expect_quiet()

    for last, expected in ((second.offset, ["1", "2"]), (reader.suback["untilOffset"], ["1", "2", "3"])):
        again = feed.watch(start={"offset": first.offset}, until={"offset": last}, temporary=True)
        assert payloads(again.until_end("until")) == expected
    assert feed.watch(until="now", temporary=True).until_end("until") == []
    feed.broker.close_connections()
    wait_until(lambda: not feed.cursors(), "the end of the temporary cursors")


@pytest.mark.parametrize(
    "members",
    [
        {"until": "latest"},
        {"until": {"offset": 1 << 50}},
        {"until": {"time": int(time.time() + 86_400) * 1000}},
        {"until": "now", "qos": 0},
        {"until": "now", "retained": True},
        {"retained": "yes"},
    ],
    ids=lambda members: ",".join(f"{name} {str(value)[:9]}" for name, value in members.items()),
)
def test_a_request_that_cannot_be_met_is_refused_and_changes_nothing(feed, members):
    feed.connect().expect_subscribe_refused("invalid_request", feed.filter, **members)
    assert not feed.cursors()


@pytest.mark.parametrize("members", [{"retained": True}, {"temporary": True}, {"until": "now"}], ids=str)
def test_a_group_has_none_of_them(feed, members):
    worker = feed.broker.connect(feed.group().principal)
    worker.expect_subscribe_refused("invalid_request", feed.filter, **members)


@pytest.mark.parametrize("reason", [b"x" * 257, b"\xff"], ids=["too long", "no UTF-8"])
def test_the_reason_of_a_msgnack_is_short_text(feed, reason):
    watcher = feed.watch()
    feed.publish("job")
    watcher.nack(watcher.next(), reason="é" * 128)
    watcher.nack(watcher.next(), reason=reason)
    watcher.client.expect_fatal("protocol_error")


@pytest.mark.parametrize("qos, group", [(0, None), (1, None), (1, "workers")])
def test_a_live_session_gains_and_loses_one_grant_and_keeps_the_rest(broker, feed, topic, qos, group):
    viewer = broker.provision(publish=[topic], subscribe=[topic])
    client = broker.connect(viewer)
    kept = client.subscribe(topic)
    client.expect_subscribe_refused("subscribe_not_authorized", feed.filter)

    grant = shared_grant(group, feed.filter) if group else broadcast_grant(feed.filter)
    broker.call("updateGrants", clientId=viewer.client_id, add=[grant])
    added = client.subscribe(feed.filter, qos=qos)
    feed.publish("allowed")
    held = added.next()

    broker.call("updateGrants", clientId=viewer.client_id, remove=[grant])
    feed.publisher.publish_live(feed.topic, "secret")
    feed.publish("secret")
    error = client.expect(Type.ERROR)
    assert (error.flags, error.json["subscriptionId"]) == (0, added.id)
    assert error.json["code"].endswith("_not_authorized")
    if qos:
        added.ack(held)
    client.publish(topic, "still here")
    assert payloads(kept.consume(1)) == ["still here"]
    added.expect_quiet()
    assert not client.pending(Type.UNSUBACK)
