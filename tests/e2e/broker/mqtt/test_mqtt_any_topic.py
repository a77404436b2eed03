"""A client that may use every topic, as tools and conformance suites expect to."""

import json

import pytest

from support import Broker, payloads
from support.mqtt_wire import V5

TOPICS = ["a", "a/b", "a/", "/a", "/", "x/b", "a/b/c", "a b/ü"]
MATCHES = {
    "#": TOPICS,
    "+": ["a"],
    "+/+": ["a/b", "a/", "/a", "/", "x/b", "a b/ü"],
    "/#": ["/a", "/"],
    "/+": ["/a", "/"],
    "a/#": ["a", "a/b", "a/", "a/b/c"],
    "a/+": ["a/b", "a/"],
    "+/b": ["a/b", "x/b"],
    "A/#": [],
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("any-topic"), mqtt=True, presence={"kinds": ["device"]}).setup()
    grants = ["--narrowable", "#", "--narrowable", "$presence/+"]
    explorer = broker.add_offline("explorer", "--publish", "#", *grants)
    yield broker.start(), explorer
    broker.finish()


@pytest.fixture
def served(prepared):
    return prepared[0]


@pytest.fixture(params=["administrator", "narrowable"])
def connect(prepared, version, request):
    served, explorer = prepared
    principal = explorer if request.param == "narrowable" else served.admin
    yield lambda: served.connect_mqtt(principal, version=version)
    served.close_connections()


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_wildcards_match_live_messages_and_retained_values_as_the_standard_says(connect, qos):
    def topics_until_quiet(client, count):
        topics = sorted(message.topic for message in client.consume(count))
        client.expect_quiet()
        return topics

    early = {text: connect() for text in MATCHES}
    for text, client in early.items():
        assert client.subscribe(text, options=qos) == [qos]
    publisher = connect()
    for topic in TOPICS:
        publisher.publish(topic, "value", qos, retain=True)
    for text, expected in MATCHES.items():
        assert topics_until_quiet(early[text], len(expected)) == sorted(expected), text
        publisher.subscribe(text, options=qos)
        assert topics_until_quiet(publisher, len(expected)) == sorted(expected), text
        publisher.unsubscribe(text)

    for topic in TOPICS:
        publisher.publish(topic, "", qos, retain=True)
    assert payloads(early["#"].consume(len(TOPICS))) == [""] * len(TOPICS)
    publisher.subscribe("#", options=qos)
    publisher.expect_quiet()


def test_one_subscribe_may_have_500_filters_and_name_one_twice(connect, version):
    filters = [f"many/{number}" for number in range(500)]
    client = connect()
    assert client.subscribe(*filters, filters[0]) == [1] * 501
    for topic in (filters[0], filters[-1]):
        client.publish(topic, "once")
        assert client.consume()[0].topic == topic
    client.expect_quiet()
    assert client.unsubscribe(*filters) == [0] * 500 * (version == V5)


def test_presence_counts_mqtt_connections_and_no_wildcard_reaches_it(served, connect, version):
    watcher, everything = connect(), connect()
    everything.subscribe("#")
    device = served.provision(kind="device")
    watcher.subscribe(f"$presence/{device.client_id}")
    served.connect_mqtt(device, version=version).disconnect()
    assert [json.loads(message.payload)["online"] for message in watcher.consume(2)] == [True, False]
    everything.expect_quiet()
