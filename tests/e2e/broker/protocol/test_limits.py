"""Each limit refuses what is over it, names itself, and frees its room again."""

import hashlib
import random
import resource
import time

import pytest

from support import BrokerError, Closed, Feed, Gap, Type, wait_until


def eventually(action):
    """The result of `action`, once the broker has noticed that there is room for it."""

    def attempt():
        try:
            return action()
        except (BrokerError, Closed):
            return None

    return wait_until(attempt, "room under the limit")


def test_connections_per_principal(make_broker):
    feed = Feed(make_broker(limits={"connections_per_principal": 2}))
    first, second = feed.connect(), feed.connect()
    third = feed.broker.open()
    third.send_json(Type.CONNECT, feed.owner.connect_members())
    assert "connections_per_principal" in third.expect_fatal("limit_exceeded")["message"]
    feed.broker.connect(feed.broker.admin)
    first.close()
    eventually(feed.connect)
    second.ping()


def test_max_connections_leaves_management_open(make_broker):
    broker = make_broker(limits={"max_connections": 3})
    clients = [broker.connect(broker.admin) for _ in range(3)]
    with pytest.raises(BrokerError) as refusal:
        broker.connect(broker.admin)
    assert refusal.value.code == "server_busy" and "retryAfterMs" in refusal.value.members
    assert len(broker.manage().items("listConnections")) == 3
    clients[0].close()
    eventually(lambda: broker.connect(broker.admin))


def test_strangers_at_max_pending_logins_hurt_neither_sessions_nor_management(make_broker):
    feed = Feed(make_broker(limits={"max_pending_logins": 8}))
    viewer, publisher = feed.watch(), feed.publisher
    strangers = [feed.broker.dial() for _ in range(40)]
    publisher.publish(feed.topic, "unhindered")
    assert viewer.next().payload == b"unhindered"
    feed.broker.provision()
    for stranger in strangers:
        stranger.close()
    eventually(feed.connect)


def test_strangers_share_an_eighth_of_the_memory_budget(make_broker):
    feed = Feed(make_broker(metrics=True, limits={"memory_budget_bytes": 8 << 20}))
    unfinished_record = (60_000).to_bytes(4, "big") + bytes(50_000)
    strangers = [feed.broker.open() for _ in range(40)]
    for stranger in strangers:
        stranger.send_raw(unfinished_record)
    feed.broker.wait_for_log("their part of limits.memory_budget_bytes")
    fitting = (1 << 20) // (len(unfinished_record) - 8192)
    wait_until(lambda: 0 < feed.broker.metrics()["pssp_pending_logins"] <= fitting, "the rest to be cut")
    assert feed.broker.metrics()["pssp_buffered_bytes"] > len(unfinished_record)
    feed.connect().ping()
    for stranger in strangers:
        stranger.close()
    wait_until(lambda: feed.broker.metrics()["pssp_buffered_bytes"] < len(unfinished_record), "the refund")


def test_many_small_strangers_take_nothing_from_the_memory_budget(make_broker):
    feed = Feed(make_broker(metrics=True, limits={"memory_budget_bytes": 8 << 20}))
    strangers = [feed.broker.open() for _ in range(200)]
    for stranger in strangers:
        stranger.send_raw((60_000).to_bytes(4, "big") + bytes(7000))
    feed.connect().ping()
    metrics = feed.broker.metrics()
    assert metrics["pssp_pending_logins"] == len(strangers)
    assert metrics["pssp_buffered_bytes"] < 7000


@pytest.mark.threads
@pytest.mark.parametrize("qos", [0, 1])
def test_subscriptions_per_principal_counts_across_connections(make_broker, qos):
    feed = Feed(make_broker(limits={"subscriptions_per_principal": 2}))
    first, second = (feed.watch(qos=qos, workerID=name) for name in "ab")
    error = feed.connect().expect_subscribe_refused("limit_exceeded", feed.filter, qos=qos)
    assert "subscriptions_per_principal" in error["message"]
    first.unsubscribe()
    feed.watch(qos=qos, workerID="c")
    second.client.close()
    eventually(lambda: feed.watch(qos=qos, workerID="d"))


def test_cursors_per_principal_counts_those_not_in_use(make_broker):
    feed = Feed(make_broker(limits={"cursors_per_principal": 2}))
    for name in "ab":
        feed.watch(workerID=name).unsubscribe()
    feed.broker.restart()
    error = feed.connect().expect_subscribe_refused("limit_exceeded", feed.filter, workerID="c")
    assert "cursors_per_principal" in error["message"]
    feed.watch(workerID="a").unsubscribe(forget=True)
    feed.watch(workerID="c")


def test_max_topics_refuses_only_new_topics(make_broker):
    feed = Feed(make_broker(limits={"max_topics": 2}))
    for level in "ab":
        feed.publish("first", level=level)
    for sequence in (2, 3):
        publish_id = feed.publisher.send_publish(f"{feed.root}/c")
        error = feed.publisher.expect_error("limit_exceeded")
        assert error["publishId"] == publish_id and "max_topics" in error["message"]
        assert feed.publish("again") == [sequence]
        feed.broker.restart()


@pytest.mark.parametrize("interruption", ["restart", "crash_and_restart"])
def test_a_device_cannot_use_up_the_topics_of_all(make_broker, interruption):
    broker = make_broker(limits={"max_topics_per_device": 2})
    root = Feed(broker).root
    greedy, modest = (broker.provision(kind="device", publish=[f"{root}/+"]) for _ in range(2))
    broker.connect(greedy).publish_all([(f"{root}/1", ""), (f"{root}/2", "")])
    getattr(broker, interruption)()

    client = broker.connect(greedy)
    client.send_publish(f"{root}/3")
    assert "max_topics_per_device (2)" in client.expect_error("limit_exceeded")["message"]
    wait_until(lambda: "a new topic was refused" in broker.log, "the warning")
    assert broker.connect(modest).publish(f"{root}/3") == 1
    assert client.publish_all([(f"{root}/1", ""), (f"{root}/3", "")]) == [2, 2]
    assert broker.connect(broker.admin).publish_all((f"{root}/{n}", "") for n in range(4, 8)) == [1] * 4


def test_messages_larger_than_the_page_cache_and_the_wal_survive_a_crash(make_broker):
    feed = Feed(make_broker(limits={"max_payload_bytes": 12 << 20}))
    payloads = [random.Random(size).randbytes(size) for size in (3 << 20, 12 << 20, 3)]
    feed.publish(*payloads)
    feed.broker.crash_and_restart()
    viewer = feed.watch(start="earliest")
    for payload in payloads:
        message = viewer.next()
        assert hashlib.sha256(message.payload).digest() == hashlib.sha256(payload).digest()
        viewer.ack(message)


def test_a_message_stored_under_a_larger_limit_is_still_delivered(make_broker):
    feed = Feed(make_broker())
    feed.publish(bytes(1 << 20))
    feed.broker.settings["limits"] = {"max_payload_bytes": 1024}
    feed.broker.restart()
    assert len(feed.watch(start="earliest").next().payload) == 1 << 20
    assert feed.publisher.connack["maxPayloadBytes"] == 1024
    feed.publish(bytes(1024))
    feed.publisher.publish_live(feed.topic, bytes(1025))
    feed.publisher.expect_fatal("frame_too_large")


@pytest.mark.threads
def test_a_publisher_that_ignores_its_limits_is_slowed_and_loses_nothing(make_broker):
    feed = Feed(
        make_broker(
            limits={
                "max_unacked_publishes": 64,
                "max_unacked_bytes": 32 * 1024,
                "max_payload_bytes": 16 * 1024,
            }
        )
    )
    assert feed.publish(*[bytes(10)] * 1500, *[bytes(10_000)] * 100) == list(range(1, 1601))


@pytest.mark.threads
def test_stalled_subscribers_together_stay_within_the_memory_budget(make_broker):
    budget, total, chunk = 64 << 20, 160, bytes(64 * 1024)
    feed = Feed(make_broker(limits={"memory_budget_bytes": budget}))
    stalled = [
        feed.connect(security="plaintext", receive_buffer_bytes=4096).subscribe(feed.filter, qos=0)
        for _ in range(60)
    ]
    healthy = feed.watch(qos=0)
    for _ in range(total):
        feed.publisher.publish_live(feed.topic, chunk)
        assert healthy.next().payload == chunk
    assert feed.publish("stored", level="b") == [1]
    slowest = wait_until(lambda: feed.broker.call("stats")["slowest"], "stats to name the slowest")
    assert min(entry["queuedBytes"] for entry in slowest) * len(stalled) <= 2 * budget

    # The broker may have ended those that held the most. One that it kept must be told of every loss.
    kept = {entry["connectionId"] for entry in feed.broker.manage().items("listConnections")}
    survivor = next(each for each in stalled if each.client.connack["connectionId"] in kept)
    for subscription in stalled:
        if subscription is not survivor:
            subscription.client.close()
    accounted = 0
    while accounted < total + 1:
        event = survivor.next_event()
        accounted += event.messages if isinstance(event, Gap) else 1
    assert accounted == total + 1


def test_running_out_of_descriptors_neither_spins_nor_drops_anyone(make_broker):
    feed = Feed(make_broker())
    broker, viewer, publisher = feed.broker, feed.watch(), feed.publisher
    resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (64, 64))
    strangers = [broker.dial() for _ in range(100)]
    broker.wait_for_log("(?i)descriptors|open files")

    lines, cpu_seconds = len(broker.log.splitlines()), broker.cpu_seconds()
    time.sleep(1)
    assert broker.cpu_seconds() - cpu_seconds < 0.2
    assert len(broker.log.splitlines()) - lines <= 3
    publisher.publish(feed.topic, "unhindered")
    assert viewer.next().payload == b"unhindered"

    for stranger in strangers:
        stranger.close()
    eventually(feed.connect).ping()
