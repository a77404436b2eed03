"""Topics, filters, and who may use them."""

import pytest

from support import broadcast_grant, payloads, shared_grant, wire

TOPICS = ["a", "A", "/a", "a/", "a/b", "a//b", "a/b/c", "ab", "/", "设备/心跳", "a/$b", "a b/%_*'\""]

MATCHES = {
    "#": TOPICS,
    "a": ["a"],
    "+": ["a", "A", "ab"],
    "/+": ["/a", "/"],
    "a/+": ["a/", "a/b", "a/$b"],
    "a/#": ["a", "a/", "a/b", "a//b", "a/b/c", "a/$b"],
    "a/+/#": ["a/", "a/b", "a//b", "a/b/c", "a/$b"],
    "+/+/+": ["a//b", "a/b/c"],
    "a//b": ["a//b"],
    "设备/+": ["设备/心跳"],
    "a b/%_*'\"": ["a b/%_*'\""],
    "b/#": [],
}


def test_filters_match_alike_live_stored_and_after_a_restart(make_broker):
    broker = make_broker(start=False)
    principal = broker.add_offline("everywhere", "--publish", "#")
    publisher, viewer = broker.start().connect(principal), broker.connect(broker.admin)

    def check(*tables):
        for subscriptions in tables:
            for name, expected in MATCHES.items():
                assert [m.topic for m in subscriptions[name].take(len(expected))] == expected, name
        publisher.publish_live("only/the/hash/matches", "sentinel")
        assert all(subscriptions["#"].next().payload == b"sentinel" for subscriptions in tables)
        viewer.fence()
        assert not any(viewer.events.values())

    live, stored = ({name: viewer.subscribe(name, qos=qos) for name in MATCHES} for qos in (0, 1))
    for topic in TOPICS:
        publisher.publish_live(topic, "live")
    check(live, stored)
    publisher.publish_all((topic, "stored") for topic in TOPICS)
    check(live, stored)

    broker.restart()
    publisher, viewer = broker.connect(principal), broker.connect(broker.admin)
    check({name: viewer.subscribe(name) for name in MATCHES})


BAD_NAMES = ["", "a" * 513, "a/" * 32 + "a", "a\nb", "a\0b", "a\x7fb"]


@pytest.mark.parametrize(
    "name",
    [*BAD_NAMES, "a/+", "a/#", "a+b", b"a\xff", b"\xc0\xaf", b"\xed\xa0\x80"],
    ids=lambda name: f"{name!a:.20}",
)
def test_invalid_topic_is_refused_ahead_of_permission(feed, name):
    publish_id = feed.publisher.send_publish(name)
    assert feed.publisher.expect_error("invalid_topic")["publishId"] == publish_id
    assert feed.publish("still connected") == [1]


@pytest.mark.parametrize("name", [*BAD_NAMES, "a/#/b", "a#", "a/b+", "##"], ids=lambda name: f"{name!a:.20}")
def test_invalid_filter_is_refused_ahead_of_permission(feed, name):
    feed.connect().expect_subscribe_refused("invalid_filter", name)


def test_a_topic_may_have_32_levels(make_broker):
    broker = make_broker(start=False)
    principal = broker.add_offline("deep", "--publish", "#")
    viewer = broker.start().connect(broker.admin).subscribe("+/" * 31 + "+")
    broker.connect(principal).publish("a/" * 31 + "a", "deepest")
    assert viewer.next().payload == b"deepest"


def test_publishing_outside_the_filters_is_refused_and_reaches_nobody(feed):
    outside = f"{feed.root}/a/b"
    viewer = feed.broker.connect(feed.broker.admin).subscribe(f"{feed.root}/#")
    publish_id = feed.publisher.send_publish(outside, "stored")
    error = feed.publisher.expect_error("publish_not_authorized")
    assert error["publishId"] == publish_id and "retryAfterMs" not in error
    feed.publisher.publish_live(outside, "live")
    assert feed.publisher.expect_error("publish_not_authorized")["topic"] == outside
    feed.publish("allowed")
    assert viewer.next().payload == b"allowed"


def test_qos0_refusals_are_rate_limited(feed):
    feed.publisher.send(wire.publish("forbidden") * 1000)
    feed.publisher.expect_error("publish_not_authorized")
    feed.publisher.ping()


def test_dollar_topics_are_the_brokers(make_broker):
    broker = make_broker(start=False, presence={"kinds": ["device"]})
    principal = broker.add_offline("everywhere", "--publish", "#", "--subscribe", "#")
    client, admin = broker.start().connect(principal), broker.connect(broker.admin)
    for connection in (client, admin):
        for topic in ("$presence/x", "$dead/workers", "$other"):
            connection.send_publish(topic)
            connection.expect_error("publish_not_authorized")
    client.expect_subscribe_refused("subscribe_not_authorized", "$presence/#")

    wildcards = [admin.subscribe(name, qos=qos) for name in ("#", "+/+") for qos in (0, 1)]
    presence = admin.subscribe("$presence/#")
    broker.connect(broker.provision("device", kind="device"))
    assert presence.next().topic == "$presence/device"
    client.publish("a/b", "ordinary")
    assert payloads(subscription.next() for subscription in wildcards) == ["ordinary"] * 4


def test_subscribing_needs_a_covering_filter_and_an_exact_grant(feed):
    client = feed.connect()
    for qos in (0, 1):
        for wider in (f"{feed.root}/#", "+/+", "#", "elsewhere"):
            client.expect_subscribe_refused("subscribe_not_authorized", wider, qos=qos)
        client.expect_subscribe_refused("subscription_delivery_not_authorized", feed.topic, qos=qos)
    assert client.subscribe(feed.filter).suback == {
        "subscriptionId": client.last_subscription_id,
        "qos": 1,
        "mode": "broadcast",
        "resumed": False,
    }


@pytest.mark.parametrize(
    "held, asked, result",
    [
        (["broadcast"], None, "broadcast"),
        (["workers"], None, "workers"),
        (["workers"], "workers", "workers"),
        (["workers", "broadcast"], None, "broadcast"),
        (["workers", "broadcast"], "workers", "workers"),
        (["workers", "other-workers"], "other-workers", "other-workers"),
        (["workers", "other-workers"], None, None),
        (["workers"], "other-workers", None),
        (["broadcast"], "workers", None),
        ([], None, None),
    ],
    ids=str,
)
def test_which_grant_a_subscription_gets(broker, topic, held, asked, result):
    grants = [broadcast_grant(topic) if name == "broadcast" else shared_grant(name, topic) for name in held]
    client = broker.connect(broker.provision(subscribe=[topic], grants=grants))
    if result is None:
        client.expect_subscribe_refused("subscription_delivery_not_authorized", topic, shareGroup=asked)
        return
    suback = client.subscribe(topic, shareGroup=asked).suback
    expected = ("broadcast", None, None) if result == "broadcast" else ("shared", result, 30)
    assert (suback["mode"], suback.get("shareGroup"), suback.get("ackTimeoutSeconds")) == expected


def test_an_administrator_may_watch_anything_but_join_no_group(feed):
    admin = feed.broker.connect(feed.broker.admin)
    for name in (feed.topic, "$dead/#", "$presence/+"):
        assert admin.subscribe(name, qos=0).suback["mode"] == "broadcast"
    admin.expect_subscribe_refused("subscription_delivery_not_authorized", feed.filter, shareGroup="workers")
