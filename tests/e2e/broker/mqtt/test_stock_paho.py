"""Paho for Python, in its versions 1 (Debian 12) and 2 (Debian 13)."""

import os
import queue
import socket
import ssl

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from support import DEADLINE_SECONDS, unique
from support.certificates import trusting
from support.mqtt_wire import V5

TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
LISTENERS = [("mqtt", None), ("mqtt-tls", TLS_1_2), ("mqtt-tls", TLS_1_3)]
LISTENERS += [(plane.replace("mqtt", "mqtt-websocket"), tls) for plane, tls in LISTENERS]


def properties_of(packet_type, **values):
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def number(code):
    return getattr(code, "value", code)


class Device:
    """One Paho client on its own thread. What its callbacks get is queued."""

    def __init__(self, broker, principal, version, plane="mqtt", tls=None, name="", lasting=False, will=()):
        options = {"client_id": name or unique("paho"), "protocol": version, "reconnect_on_failure": False}
        options["transport"] = "websockets" if "websocket" in plane else "tcp"
        if hasattr(paho, "CallbackAPIVersion"):
            options["callback_api_version"] = paho.CallbackAPIVersion.VERSION2
        session = {}
        if version == V5:
            expiry = properties_of(PacketTypes.CONNECT, SessionExpiryInterval=600 * lasting)
            session = {"clean_start": not lasting, "properties": expiry}
        else:
            options["clean_session"] = not lasting
        self.client = client = paho.Client(**options)
        self.answers, self.messages = queue.Queue(), queue.Queue()
        client.on_connect = client.on_subscribe = lambda _, __, *answer: self.answers.put(answer)
        client.on_message = lambda _, __, message: self.messages.put(message)
        client.username_pw_set(f"{principal.client_id}/{principal.username}", principal.password)
        if will:
            client.will_set(*will)
        if tls:
            context = trusting(broker.certificates.ca_file)
            context.minimum_version = context.maximum_version = tls
            client.tls_set_context(context)
        client.connect("127.0.0.1", broker.port(plane), keepalive=3600, **session)
        client.loop_start()
        flags, code = self.answers.get(timeout=DEADLINE_SECONDS)[:2]
        assert number(code) == 0
        self.resumed = bool(flags["session present"] if isinstance(flags, dict) else flags.session_present)

    def subscribe(self, topic_filter, qos):
        self.client.subscribe(topic_filter, qos)
        assert [number(code) for code in self.answers.get(timeout=DEADLINE_SECONDS)[1]] == [qos]

    def publish(self, topic, payload, qos=1, **options):
        sent = self.client.publish(topic, payload, qos, **options)
        sent.wait_for_publish(DEADLINE_SECONDS)
        assert sent.is_published()

    def next(self):
        return self.messages.get(timeout=DEADLINE_SECONDS)

    def leave(self):
        self.client.disconnect()
        self.client.loop_stop()


@pytest.fixture
def connect(broker, feed):
    devices = []

    def make(version, *listener, principal=feed.owner, **options):
        devices.append(Device(broker, principal, version, *listener, **options))
        return devices[-1]

    yield make
    for device in devices:
        device.leave()


@pytest.mark.parametrize("plane, tls", LISTENERS)
def test_every_qos_arrives_on_every_listener(feed, connect, version, plane, tls):
    publisher, subscriber = connect(version, plane, tls), connect(version, plane, tls)
    subscriber.subscribe(feed.filter, 2)
    for qos, payload in enumerate([b"live", os.urandom(70_000), b"once"]):
        publisher.publish(feed.topic, payload, qos)
        message = subscriber.next()
        assert (message.topic, message.qos, message.payload) == (feed.topic, qos, payload)


def test_a_lasting_session_gets_what_was_published_while_it_was_away(feed, connect, version):
    device = connect(version, name="meter", lasting=True)
    assert not device.resumed
    device.subscribe(feed.filter, 1)
    device.leave()
    feed.publish("first", "second")
    device = connect(version, name="meter", lasting=True)
    assert device.resumed and [device.next().payload for _ in range(2)] == [b"first", b"second"]


def test_a_retained_will_is_seen_at_once_and_by_a_latecomer(feed, connect, version):
    watcher = connect(version)
    watcher.subscribe(feed.filter, 1)
    connect(version, will=(feed.topic, "offline", 1, True)).client.socket().shutdown(socket.SHUT_WR)
    assert watcher.next().payload == b"offline"
    latecomer = connect(version)
    latecomer.subscribe(feed.filter, 1)
    message = latecomer.next()
    assert (message.payload, message.retain) == (b"offline", True)


def test_it_shares_a_group_with_a_pssp_worker(feed, connect, version):
    group = feed.group()
    worker, device = group.join(), connect(version, principal=group.principal)
    device.subscribe(f"$share/workers/{feed.filter}", 1)
    feed.publish("a", "b")
    assert {worker.next().payload, device.next().payload} == {b"a", b"b"}


def test_properties_reach_a_pssp_client_as_headers_and_come_back(feed, connect):
    device, watcher = connect(V5), feed.watch(workerID="w")
    sent = {"ResponseTopic": "replies/7", "CorrelationData": b"\0\xff", "UserProperty": [("unit", "°C")]}
    device.publish(feed.topic, "21", properties=properties_of(PacketTypes.PUBLISH, **sent))
    headers = watcher.next().headers
    assert headers == {
        "mqtt-response-topic": b"replies/7",
        "mqtt-correlation-data": b"AP8",
        "unit": "°C".encode(),
    }
    device.subscribe(feed.filter, 1)
    feed.publisher.publish(feed.topic, "back", headers=headers)
    properties = device.next().properties
    assert {name: getattr(properties, name) for name in sent} == sent
