"""What only the Python client has: loops, handlers, signals, the blocking wrapper and its buffers."""

import asyncio
import signal
import threading
import time

import pytest

import pssp
from support import DEADLINE_SECONDS, Feed, Principal, unique, wait_until

from .support import PYTHON

QUICK = (0.01, 0.01)

WORKER = """
import asyncio, select, sys, time
import pssp

def handle(message):
    print("began", message.payload.decode(), message.attempt)
    while not select.select([sys.stdin], [], [], 0)[0]:
        sum(range(100_000))  # Busy on the CPU until the test says so.
    sys.stdin.readline()

async def main():
    async with pssp.Client(sys.argv[2], keep_alive_seconds=2) as client:
        subscription = await client.subscribe(sys.argv[3], worker_id="w", prefetch=int(sys.argv[4]))
        if sys.argv[1] == "run":
            await subscription.run(handle)
        async for message in subscription:
            handle(message)

if sys.argv[1] == "blocking":
    with pssp.blocking.Client(sys.argv[2]) as client:
        for message in client.subscribe(sys.argv[3], worker_id="w", prefetch=int(sys.argv[4])):
            handle(message)
else:
    asyncio.run(main())
"""


@pytest.fixture
def run(broker, feed):
    """Runs a coroutine function with a client of the feed's owner."""
    def run_with_client(test, profile=None, **options):
        async def main():
            async with pssp.Client(profile or broker.profile(feed.owner), drain_on_sigterm=False,
                                   **options) as client:
                return await asyncio.wait_for(test(client), DEADLINE_SECONDS)

        return asyncio.run(main())

    return run_with_client


@pytest.fixture
def blocking(broker, feed):
    with pssp.blocking.Client(broker.profile(feed.owner), drain_on_sigterm=False) as client:
        yield client


def test_a_loop_acknowledges_on_success_and_refuses_with_backoff(run, feed):
    async def test(client):
        subscription = await client.subscribe(feed.filter, worker_id="w", backoff=(0.1, 60))
        feed.publish("fails twice")
        times = []
        async for message in subscription:
            times.append(time.monotonic())
            with message.handling():
                if message.attempt < 3:
                    raise ValueError
                subscription.drain()
        return times

    first, second, third = run(test)
    assert second - first >= 0.09 and third - second >= 0.19
    feed.wait_for_cursor(backlog=0, inflight=0)


def test_a_loop_that_is_left_never_acknowledges(run, feed):
    async def test(client):
        subscription = await client.subscribe(feed.filter, worker_id="w", backoff=QUICK)
        feed.publish("work")
        with pytest.raises(ValueError):
            async for message in subscription:
                raise ValueError
        async for message in subscription:
            break
        async for message in subscription:
            assert message.ack() and not message.ack()
            return message.attempt

    assert run(test) == 3
    feed.wait_for_cursor(backlog=0, inflight=0)


def test_the_blocking_loop_settles_alike(blocking, feed):
    subscription = blocking.subscribe(feed.filter, worker_id="w", backoff=QUICK)
    with pytest.raises(TimeoutError):
        subscription.receive(timeout=0.01)
    assert blocking.publish(feed.topic, "work") == pssp.Receipt(sequence=1, duplicate=False)
    with pytest.raises(ValueError):
        for message in subscription:
            raise ValueError
    for message in subscription:
        subscription.drain()
    assert message.attempt == 2
    feed.wait_for_cursor(backlog=0, inflight=0, members=0)


@pytest.mark.parametrize("style", ["threads", "coroutines", "blocking"])
def test_the_window_follows_the_concurrency(run, blocking, feed, style):
    feed.watch().unsubscribe()
    feed.publish(*"abcdef")
    subscriptions, inflight = [], []

    def inspect():
        inflight.append(feed.cursors()[0]["inflight"])
        if len(inflight) == 2:
            subscriptions[0].drain()

    together = threading.Barrier(3, inspect, DEADLINE_SECONDS)

    async def handler(_):
        await asyncio.to_thread(together.wait)

    async def test(client):
        subscriptions.append(await client.subscribe(feed.filter, worker_id="w", concurrency=3))
        await subscriptions[0].run(handler if style == "coroutines" else lambda _: together.wait())

    if style == "blocking":
        subscriptions.append(blocking.subscribe(feed.filter, worker_id="w", concurrency=3))
        subscriptions[0].run(lambda _: together.wait())
    else:
        run(test)
    assert inflight == [3, 3]
    feed.wait_for_cursor(backlog=0, inflight=0)


@pytest.mark.slow
def test_a_handler_that_is_busy_on_the_cpu_keeps_its_message_and_hoards_no_other(launch, make_broker):
    feed = Feed(make_broker(groups=[{"name": "slow", "ack_timeout_seconds": 2}]))
    group = feed.group("slow")
    feed.publish("long", "short")
    worker = launch(*PYTHON, "-c", WORKER, "loop", feed.broker.profile(group.principal), feed.filter, 0)
    worker.wait_for("began long 1")
    colleague = group.join()
    (short,) = colleague.consume(1)
    assert (short.payload, short.redelivered) == (b"short", False)
    colleague.expect_quiet(4)  # Past the ack timeout and the keepalive.
    worker.tell("")
    feed.wait_for_cursor(backlog=0, inflight=0)
    assert (worker.lines, worker.stderr) == (["began long 1"], "")


@pytest.mark.parametrize("style", ["loop", "run", "blocking"])
def test_sigterm_finishes_the_message_in_hand_and_hands_back_the_rest(launch, broker, feed, style):
    group = feed.group()
    feed.publish("in hand", "prefetched")
    worker = launch(*PYTHON, "-c", WORKER, style, broker.profile(group.principal), feed.filter, 1)
    worker.wait_for("began in hand")
    feed.wait_for_cursor(inflight=2)
    worker.process.terminate()
    (returned,) = group.join().consume(1)
    assert (returned.payload, returned.attempt) == (b"prefetched", 1)
    worker.tell("")
    assert worker.finish() == ["began in hand 1"]
    feed.wait_for_cursor(backlog=0, inflight=0)


def test_a_second_sigterm_ends_the_process(launch, broker, feed):
    group = feed.group()
    feed.publish("endless", "prefetched")
    worker = launch(*PYTHON, "-c", WORKER, "loop", broker.profile(group.principal), feed.filter, 1)
    worker.wait_for("began")
    worker.process.terminate()
    group.join().next()
    worker.process.terminate()
    worker.finish(-signal.SIGTERM)


def test_a_full_buffer_holds_the_publisher_back_and_close_admits_a_loss(broker, feed, make_relay):
    relay = make_relay(broker)
    client = pssp.blocking.Client(broker.profile(feed.owner, address=relay.address), buffer_bytes=250_000)
    client.connect()
    relay.mute()
    receipts = [client.start_publish(feed.topic, bytes(100_000)) for _ in range(3)]
    with pytest.raises(TimeoutError):
        client.start_publish(feed.topic, "no room", timeout=0.1)
    relay.refusing = True
    relay.cut()
    with pytest.raises(pssp.ClosedError, match="3 publishes"):
        client.close(timeout=0.1)
    assert all(isinstance(receipt.exception(), pssp.ClosedError) for receipt in receipts)


def test_tasks_enter_a_full_buffer_in_order(run, feed):
    async def test(client):
        return await asyncio.gather(*(client.publish(feed.topic) for _ in range(100)))

    assert [receipt.sequence for receipt in run(test, buffer_bytes=10_000)] == list(range(1, 101))


def test_a_producer_that_never_waits_still_lets_its_receipts_arrive(run, feed):
    async def test(client):
        first = await client.start_publish(feed.topic)
        feed.watch(start="earliest").next()
        for _ in range(5000):  # Fewer than fill the buffer.
            await client.start_publish(feed.topic, qos=0)
        return first.done()

    assert run(test)


def test_unread_qos_0_is_bounded_and_counted(blocking, feed):
    gaps = []
    subscription = blocking.subscribe(feed.filter, qos=0, on_gap=gaps.append)
    for _ in range(20):
        blocking.publish(feed.topic, bytes(1 << 20), qos=0)
        blocking.publish(f"{feed.root}/pace", qos=0)
        with pytest.raises(pssp.InvalidRequestError):
            blocking.request("noSuchOperation")
    subscription.unsubscribe()
    received = list(subscription)
    assert 0 < sum(len(message.payload) for message in received) <= 16 << 20
    assert [(gap.reason, gap.messages) for gap in gaps] == [("slow_consumer", 40 - len(received))]


def test_cancelling_a_receive_loses_nothing(run, feed):
    async def test(client):
        subscription = await client.subscribe(feed.filter, qos=0)
        feed.publisher.publish_live(feed.topic, *map(str, range(300)))
        received = []
        while len(received) < 300:
            receiving = asyncio.create_task(subscription.receive())
            await asyncio.sleep(0)
            if not receiving.cancel():
                received.append(int(receiving.result().payload))
        return received

    assert run(test) == list(range(300))


def test_wait_for_broker_outlasts_a_late_start(make_broker):
    broker, errors = make_broker(start=False), []
    client = pssp.blocking.Client(broker.profile(broker.admin), wait_for_broker=True, on_error=errors.append)
    connecting = threading.Thread(target=client.connect, daemon=True)
    connecting.start()
    wait_until(lambda: errors, "a failed attempt")
    broker.start()
    wait_until(lambda: client.connected, "the connection")
    client.close()
    assert isinstance(errors[0], pssp.NetworkError)


def test_errors_have_types_and_secrets_stay_out_of_reprs(blocking, broker, feed):
    with pytest.raises(pssp.NotAuthorizedError):
        blocking.publish("elsewhere")
    with pytest.raises(pssp.InvalidRequestError, match="worker_id"):
        blocking.subscribe(feed.filter)
    for members in ({"n": 1 << 53}, {"text": "\ud800"}, {"text": "x" * 65536}, {"set": set()}):
        with pytest.raises(pssp.InvalidRequestError, match="cannot send"):
            blocking.request("op", members)
    with pytest.raises(pssp.AuthenticationError):
        pssp.blocking.Client(broker.profile(feed.owner, password="wrong")).connect()
    assert feed.owner.password not in repr(pssp.Profile.load(broker.profile(feed.owner)))


def test_typed_management(broker, feed):
    settings = pssp.ManagementSettings.from_environment(broker.management_environment())
    management, names = pssp.blocking.Management(settings), [unique("worker") for _ in range(3)]
    for name in names:
        made = management.provision_principal(name, kind="worker", subscribe=[feed.filter],
                                              grants=[pssp.Grant(feed.filter, "workers")])
    assert made.created and made.password not in repr(made)
    member = broker.connect(Principal(made.client_id, made.username, made.password))
    assert member.subscribe(feed.filter).suback["shareGroup"] == "workers"
    assert management.provision_principal(name, kind="worker", keep_password=True).password is None
    assert set(names) <= {item["clientId"] for item in management.items("listPrincipals", {"limit": 2})}
    assert [management.delete_principal(name) for _ in range(2)] == [True, False]


def test_push_leases(make_broker, run):
    broker = make_broker(push={"enabled": True, "broker_id": "home"})
    profile = broker.profile(broker.provision(kind="device", subscribe=["inbox/a"]))
    lease = pssp.PushLease(installation_id="i" * 22, generation=1, capability="opaque", worker_id="app",
                           expires_at=int(time.time() * 1000) + 600_000, filters=["inbox/a"])

    async def put(client):
        await client.put_push_lease(lease)
        return await client.push_info(), await client.list_push_leases()

    info, listed = run(put, profile)
    assert (info.broker_id, info.max_filters) == ("home", 16)
    assert listed == [pssp.PushLeaseStatus("i" * 22, 1, "active", lease.expires_at, "app", ["inbox/a"])]
    with pssp.blocking.Client(profile) as client:
        client.revoke_push_lease(lease.installation_id, 2)
        assert [status.state for status in client.list_push_leases()] == ["revoked"]
        with pytest.raises(pssp.PsspError, match="stale_generation"):
            client.put_push_lease(lease)
