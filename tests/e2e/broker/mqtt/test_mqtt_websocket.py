"""MQTT in WebSocket frames, with websocket-client as the other side."""

import http.client
import os
from contextlib import closing

import pytest
import websocket
from websocket import ABNF

from support import DEADLINE_SECONDS, mqtt_wire
from support.certificates import trusting
from support.mqtt_wire import V5, Kind


@pytest.fixture(params=["mqtt-websocket", "mqtt-websocket-tls"])
def browser(request, broker):
    # The library gets a connected socket, so that it looks for no proxy.
    raw = broker.dial(request.param).socket
    if request.param.endswith("tls"):
        raw = trusting(broker.certificates.ca_file).wrap_socket(raw, server_hostname="localhost")
    with raw:
        yield websocket.create_connection("ws://h/any", DEADLINE_SECONDS, socket=raw, subprotocols=["mqtt"])


def receive(browser, count):
    """The next packets. Each frame must hold whole ones."""
    packets = []
    while len(packets) < count:
        frame = browser.recv_frame()
        assert (frame.opcode, frame.fin) == (ABNF.OPCODE_BINARY, 1)
        stream = bytearray(frame.data)
        while packet := mqtt_wire.take_packet(V5, stream):
            packets.append(packet)
        assert not stream
    return packets


def expect_close(browser, status):
    frame = browser.recv_frame()
    assert (frame.opcode, frame.data) == (ABNF.OPCODE_CLOSE, status.to_bytes(2, "big"))
    assert browser.sock.recv(1) == b""


def log_in(browser, principal):
    browser.send_binary(principal.mqtt_connect(V5))
    assert receive(browser, 1)[0].reason == 0


@pytest.mark.parametrize("frame_bytes", [1, 7, 1000])
def test_packets_need_not_follow_frames(browser, feed, frame_bytes):
    stream = feed.owner.mqtt_connect(V5) + mqtt_wire.subscribe(V5, 1, [(feed.filter, 0)])
    stream += mqtt_wire.publish(V5, feed.topic, "named", alias=1)
    stream += mqtt_wire.publish(V5, "", "aliased", alias=1)
    for at in range(0, len(stream), frame_bytes):
        browser.send_binary(stream[at : at + frame_bytes])
    connack, suback, *messages = receive(browser, 4)
    assert (connack.reason, suback.reasons) == (0, [0])
    assert [(each.topic, each.payload, each.properties) for each in messages] == [
        (feed.topic, b"named", {}),
        (feed.topic, b"aliased", {}),
    ]


def test_large_and_small_packets_stay_whole_in_their_frames(browser, feed):
    log_in(browser, feed.owner)
    browser.send_binary(mqtt_wire.subscribe(V5, 1, [(feed.filter, 1)]))
    assert receive(browser, 1)[0].kind == Kind.SUBACK
    payloads = [os.urandom(size) for size in (10, 900_000, 0, 70_000, 100, 20_000) * 2]
    feed.publish(*payloads)
    assert [message.payload for message in receive(browser, len(payloads))] == payloads


@pytest.mark.parametrize("logged_in", [False, True])
def test_a_ping_gets_its_pong_and_a_text_frame_ends_the_connection(browser, feed, logged_in):
    if logged_in:
        log_in(browser, feed.owner)
    browser.ping("still there?")
    frame = browser.recv_frame()
    assert (frame.opcode, frame.data) == (ABNF.OPCODE_PONG, b"still there?")
    browser.send("text")
    expect_close(browser, 1003)


def test_a_close_frame_is_echoed_and_sends_the_will(browser, feed):
    watcher = feed.watch(workerID="w")
    browser.send_binary(feed.owner.mqtt_connect(V5, will=mqtt_wire.Will(feed.topic, "tab closed", 1)))
    assert receive(browser, 1)[0].reason == 0
    browser.send_close(1001)
    expect_close(browser, 1001)
    assert watcher.next().payload == b"tab closed"


def test_a_refusal_comes_before_the_close_frame(browser):
    browser.send_binary(mqtt_wire.connect(V5, "c", "nobody", "wrong"))
    assert receive(browser, 1)[0].reason == 0x86
    expect_close(browser, 1000)


def test_whoever_comes_to_the_wrong_listener_is_told(broker, feed):
    visitor = http.client.HTTPConnection("127.0.0.1", broker.port("mqtt-websocket"), DEADLINE_SECONDS)
    with closing(visitor):
        visitor.request("GET", "/")
        response = visitor.getresponse()
        assert (response.status, response.read()) == (400, b"this listener serves only MQTT over WebSocket\n")
    device = broker.dial("mqtt-websocket")
    device.send(feed.owner.mqtt_connect(V5))
    assert device.socket.recv(12) == b"HTTP/1.1 400"
