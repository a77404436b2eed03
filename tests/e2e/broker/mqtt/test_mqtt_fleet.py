"""The rules for a whole fleet hold for MQTT: memory stays within the budget, and nobody is held up."""

import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Feed, mqtt_wire, payloads, wait_until
from support.memory import assert_peak_grew_less, start_measuring
from support.mqtt_wire import V3, V5, Kind
from support.programs import run

BUDGET = 16 << 20
PAYLOAD = random.Random(1).randbytes(1_000_000)


@pytest.fixture
def small(make_broker):
    return Feed(make_broker(mqtt=True, limits={"memory_budget_bytes": BUDGET}))


@pytest.mark.parametrize("qos, retain", [(0, False), (1, False), (1, True)], ids=["0", "1", "retained"])
def test_a_large_message_reaches_every_subscriber_on_a_small_budget(small, qos, retain):
    publisher = small.mqtt()
    viewers = [small.mqtt(version=version, receive_buffer_bytes=65536) for version in (V3, V5) * 32]
    before = start_measuring(small.broker)
    if retain:
        publisher.publish(small.topic, PAYLOAD, qos, retain=True)
    for number, viewer in enumerate(viewers, 1):
        viewer.subscribe(small.filter, options=qos, identifier=number)
    if not retain:
        publisher.publish(small.topic, PAYLOAD, qos)
    assert all(viewer.next().payload == PAYLOAD for viewer in viewers)
    assert_peak_grew_less(small.broker, before, 2 * BUDGET)


def test_simultaneous_uploads_wait_for_room(small):
    clients = [small.mqtt() for _ in range(80)]
    before = start_measuring(small.broker)

    def upload(client):
        client.send_publish(small.topic, PAYLOAD, alias=1)
        client.ping()

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(upload, clients))
    assert_peak_grew_less(small.broker, before, 3 * BUDGET)


def test_a_subscriber_that_neither_reads_nor_answers_delays_nobody_and_loses_nothing(feed):
    stalled = feed.watch_mqtt(receive_buffer_bytes=4096)
    reader = feed.watch_mqtt()
    publisher = feed.mqtt()
    topics = [f"{feed.root}/{number}" for number in range(8)]
    for topic in topics:
        publisher.publish(topic, PAYLOAD)
        assert reader.consume()[0].topic == topic
    assert [message.topic for message in stalled.consume(8)] == topics


@pytest.mark.parametrize("question", [Kind.PUBREC, Kind.PUBREL])
def test_a_client_that_asks_without_reading_is_stopped_and_holds_little(small, question):
    greedy = small.mqtt(receive_buffer_bytes=4096)
    bystander = small.watch_mqtt()
    before = start_measuring(small.broker)
    questions = mqtt_wire.ack(question, 9) * 16_384
    greedy.socket.settimeout(0.2)
    with contextlib.suppress(TimeoutError):
        for _ in range(64):
            greedy.socket.sendall(questions)
    bystander.publish(small.topic, "through")
    assert payloads(bystander.consume()) == ["through"]
    assert_peak_grew_less(small.broker, before, 2 * BUDGET)


def test_bad_packets_are_all_counted_and_take_few_lines_of_the_log(make_broker):
    feed = Feed(make_broker(mqtt=True, metrics=True))
    clients = [feed.mqtt() for _ in range(100)]
    for client in clients:
        client.send_publish("a/#")
    for client in clients:
        client.expect_ended(0x81)
    counter = 'pssp_disconnects_total{stage="session",reason="protocol_error"}'
    wait_until(lambda: feed.broker.metrics().get(counter) == len(clients), "all to be counted")
    feed.broker.wait_for_log("a topic may not hold")
    assert feed.broker.log.count("a topic may not hold") < len(clients) / 2


def test_the_shapes_of_the_benchmarks_lose_nothing(make_broker):
    broker = make_broker(start=False, mqtt=True)
    worker = broker.add_offline("worker", "--publish", "bench/+", "--shared", "workers=bench/+")
    broker.start()
    common = ["--protocol", "mqtt", "--address", f"127.0.0.1:{broker.port('mqtt')}", "--json"]
    common += "--qos 1 --payload 16 --window 64 --messages 1000".split()
    for principal, shape, deliveries in [
        (broker.admin, "--publishers 20 --topics 20 --subscribers 20 --pairs", 1000),
        (broker.admin, "--subscribers 20", 20_000),
        (worker, "--publishers 20 --topics 20 --subscribers 5 --group workers", 1000),
    ]:
        printed = run("pssp-bench", "--profile", broker.profile(principal), *common, *shape.split()).stdout
        report = json.loads(printed)
        assert (report["complete"], report["confirmed"], report["delivered"]) == (True, 1000, deliveries)
