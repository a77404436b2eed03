"""Every client: retained values, a stretch of the log, and a broker that has neither."""

import pytest

from support import Feed, payloads

from .driver import fails_with


@pytest.fixture
def client(connect, broker, feed):
    return connect(broker.profile(feed.owner))


def values_up_to_the_end_marker(client):
    """The retained values by their topic's last level. Nothing else may come ahead of the marker."""
    client.wait_until(lambda: client.pending("event", "retainedEnd"), "the end of the retained values")
    *messages, marker = client.events("message", "retainedEnd")
    assert marker["event"] == "retainedEnd" and all(message["retained"] for message in messages)
    for message in messages:
        client.ack(message)
    return {message["topic"].split("/")[-1]: bytes.fromhex(message["payload"]) for message in messages}


@pytest.mark.parametrize("qos", [0, 1])
def test_the_values_come_first_and_then_the_live_stream(client, feed, qos):
    assert {"retained", "nackReason", "temporary", "until"} <= set(client.call("features")["names"])
    client.publish_all(feed.topic, ["old", "new"], retain=True, qos=qos)
    client.publish_all(f"{feed.root}/cleared", ["value", ""], retain=True, qos=qos)
    client.call("flush")
    client.publish(f"{feed.root}/b", "other", retain=True)
    client.publish(f"{feed.root}/b", "not retained")

    client.subscribe(feed.filter, qos=qos, retained=True)
    assert values_up_to_the_end_marker(client) == {"a": b"new", "b": b"other"}
    client.publish(feed.topic, "live", retain=True)
    message = client.message()
    assert (message["payload"], message["retained"]) == (b"live", False)


def test_the_values_come_again_after_a_reconnect(connect, broker, feed, make_relay, client):
    relay = make_relay(broker)
    viewer = connect(broker.profile(feed.owner, address=relay.address))
    viewer.subscribe(feed.filter, qos=0, retained=True)
    assert values_up_to_the_end_marker(viewer) == {}
    relay.go_down()
    client.publish(feed.topic, "meanwhile", retain=True)
    relay.refusing = False
    assert values_up_to_the_end_marker(viewer) == {"a": b"meanwhile"}


def test_a_spool_keeps_the_flag(connect, broker, feed, make_relay, client, tmp_path):
    relay = make_relay(broker)
    relay.go_down()
    profile, spool = broker.profile(feed.owner, address=relay.address), str(tmp_path / "spool")
    recorder = connect(profile, spool=spool)
    recorder.publish(f"{feed.root}/plain", "before", headers={"h": "1"})
    recorder.publish(feed.topic, "value", retain=True)
    recorder.publish(f"{feed.root}/b", "with headers", retain=True, headers={"h": "2"})
    recorder.kill()

    relay.refusing = False
    connect(profile, spool=spool).call("flush")
    client.subscribe(feed.filter, retained=True)
    assert values_up_to_the_end_marker(client) == {"a": b"value", "b": b"with headers"}


def test_a_stretch_ends_by_itself_and_leaves_no_cursor(client, feed):
    feed.publish("a", "b", "c")
    client.subscribe(feed.filter, start="earliest", until="now", temporary=True, window=1)
    feed.publish("later")
    messages = client.consume(3)
    client.event("finished")
    assert [message["payload"] for message in messages] == [b"a", b"b", b"c"]

    client.subscribe(feed.filter, start="earliest", until={"offset": messages[0]["offset"]}, temporary=True)
    assert client.consume(1)[0]["payload"] == b"a"
    client.event("finished")
    assert client.events("message") == [] and feed.cursors() == []


def test_a_reconnect_keeps_the_end_but_not_a_temporary_cursor(connect, broker, feed, make_relay):
    relay = make_relay(broker)
    client = connect(broker.profile(feed.owner, address=relay.address))
    feed.publish("a", "b")
    client.subscribe(feed.filter, start="earliest", until="now", window=1)
    client.subscribe(feed.filter, temporary=True)
    assert client.message()["payload"] == b"a"
    relay.go_down()
    assert client.event("ended")["code"] == "connection_lost"
    feed.publish("later")
    relay.refusing = False
    assert [message["payload"] for message in client.consume(2)] == [b"a", b"b"]
    client.event("finished")
    assert client.events("message") == []


def test_an_older_broker_gets_nothing_that_it_lacks(connect, broker, make_relay, tmp_path):
    feed, relay = Feed(broker), make_relay(broker, "plaintext")
    relay.hides_features = True
    profile = broker.profile(feed.owner, "plaintext", address=relay.address)
    client = connect(profile)
    assert client.call("features")["names"] == []
    for qos in (0, 1):
        with fails_with("unsupported") as caught:
            client.publish(feed.topic, "refused", retain=True, qos=qos)
        assert '"retained"' in caught.value.message
    for member, value in {"retained": True, "temporary": True, "until": "now"}.items():
        with fails_with("unsupported") as caught:
            client.subscribe(feed.filter, **{member: value})
        assert f'"{member}"' in caught.value.message
    assert client.publish(feed.topic, "plain")["sequence"] == 1 and relay.connections == 1

    # What was queued before the broker was known.
    relay.refusing = True
    recorder = connect(profile, spool=str(tmp_path / "spool"))
    recorder.publish(feed.topic, "refused", retain=True)
    recorder.publish(feed.topic, "spooled")
    relay.refusing = False
    recorder.wait_for_notice("unsupported")
    assert payloads(feed.watch(start="earliest").take(2)) == ["plain", "spooled"]
