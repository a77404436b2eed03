"""Memory stays within the budget, a client that reads is never cut, and the memory comes back."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Feed, wait_until, wire
from support.memory import assert_peak_grew_less, resident_bytes, start_measuring

MIB = 1 << 20
BUDGET = 16 * MIB
# Those of the two cores' rings, which stay in memory once they have been used.
RECEIVE_BUFFER_BYTES = 2 * 4 * MIB
PAYLOAD = random.Random(1).randbytes(MIB)


@pytest.mark.parametrize("qos", [0, 1])
def test_a_large_message_reaches_every_subscriber_on_a_small_budget(make_broker, qos):
    feed = Feed(make_broker(limits={"memory_budget_bytes": BUDGET}))
    viewers = [
        feed.connect(receive_buffer_bytes=65536).subscribe(feed.filter, qos=qos, workerID=f"w{number}")
        for number in range(64)
    ]
    publisher = feed.publisher
    before = start_measuring(feed.broker)
    publisher.publish(feed.topic, PAYLOAD) if qos else publisher.publish_live(feed.topic, PAYLOAD)
    assert all(viewer.next().payload == PAYLOAD for viewer in viewers)
    assert_peak_grew_less(feed.broker, before, 2 * BUDGET)


def test_simultaneous_uploads_wait_for_room_and_the_memory_comes_back(make_broker):
    feed = Feed(make_broker(metrics=True, limits={"memory_budget_bytes": 2 * BUDGET}))
    clients = [feed.connect() for _ in range(100)]
    before = start_measuring(feed.broker)
    upload = wire.publish(feed.topic, PAYLOAD)
    # However slowly the rest arrives, this makes a burst.
    head, rest = upload[:60_000], upload[60_000:]
    for client in clients:
        client.send(head)
    wait_until(lambda: feed.broker.metrics()["pssp_buffered_bytes"] >= len(clients) * len(head), "the burst")
    all_have_begun = threading.Barrier(len(clients))

    def send(client):
        client.send(rest[:-1])
        # Those that wait for room may be stuck in their send, so the others do not wait for them for long.
        with contextlib.suppress(threading.BrokenBarrierError):
            all_have_begun.wait(timeout=1)
        client.send(rest[-1:])
        client.ping()

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(send, clients))
    assert_peak_grew_less(feed.broker, before, 4 * BUDGET)
    # Up to 7 MiB stay beside those buffers, and 17 MiB on epoll if the heap is not trimmed.
    limit = before + 12 * MIB + (RECEIVE_BUFFER_BYTES if "io=io_uring" in feed.broker.log else 0)
    wait_until(lambda: resident_bytes(feed.broker) < limit, "the memory to come back")


def test_the_memory_comes_back_after_uploads_that_were_never_many_at_once(make_broker):
    feed = Feed(make_broker(runtime={"io": "epoll"}, limits={"memory_budget_bytes": 2 * BUDGET}))
    clients = [feed.connect() for _ in range(100)]
    before = start_measuring(feed.broker)
    upload = wire.publish(feed.topic, PAYLOAD)

    def send(client):
        client.send(upload[:-1])
        client.send(upload[-1:])
        client.ping()

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(send, clients))
    assert_peak_grew_less(feed.broker, before, 4 * BUDGET)
    # The two cores' pools would keep 16 MiB.
    wait_until(lambda: resident_bytes(feed.broker) < before + 15 * MIB, "the memory to come back")
