"""Every client: a message that kills its worker takes no other with it."""

import pytest

from support import Feed, payloads

from .poison import expect_only_the_poison_to_be_set_aside


def handled(worker):
    return [line["payload"] for line in worker.pending("event", "handling")]


def test_finished_work_is_acknowledged_before_the_next_handler_can_kill(connect, broker, feed):
    group = feed.group()
    feed.publish("good", "poison")
    worker = connect(broker.profile(group.principal))
    worker.start("work", filter=feed.filter, group=group.name, concurrency=1)
    worker.expect_to_be_killed()
    assert handled(worker) == ["good", "poison"]
    assert group.join().next().payload == b"poison"


@pytest.mark.parametrize("concurrency, first", [(1, "good"), (2, "slow")], ids=["prefetch", "concurrency"])
def test_only_the_poison_is_set_aside(connect, broker, feed, concurrency, first):
    group, workers = feed.group("three-tries"), []

    def start_worker():
        workers.append(connect(broker.profile(group.principal)))
        workers[-1].start("work", filter=feed.filter, group=group.name, concurrency=concurrency)
        return workers[-1].process

    expect_only_the_poison_to_be_set_aside(feed, [first, "poison", "behind"], start_worker)
    for worker in workers:
        worker.kill()
    assert {first, "behind"} <= {payload for worker in workers for payload in handled(worker)}


def test_a_worker_can_hold_several_chunks_of_a_stream(connect, make_broker):
    feed = Feed(make_broker(groups=[{"name": "speech", "dispatch": "by_topic", "max_inflight_per_topic": 4}]))
    group, chunks = feed.group("speech"), [str(n) for n in range(10)]
    worker = connect(feed.broker.profile(group.principal))
    worker.subscribe(feed.filter)
    feed.publish(*chunks)
    for message in [worker.message() for _ in range(4)]:
        worker.ack(message)
    assert [worker.message()["payload"].decode() for _ in range(4)] == chunks[4:8]
    feed.wait_for_cursor(inflight=4)
    worker.kill()
    assert payloads(group.join().consume(6)) == chunks[4:]
