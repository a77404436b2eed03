"""The Python client in a program that forks, exits, retries or forgets to look."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import pssp
from support import DEADLINE_SECONDS, Feed

from .calls import Cast
from .support import PYTHON, silent_address

PRELUDE = """
import asyncio, multiprocessing, os, signal, sys
import pssp
profile, topic_filter, topic = sys.argv[1:]
"""

ENDINGS = {
    "exit in a handler": """
with pssp.blocking.Client(profile) as client:
    client.subscribe(topic_filter, worker_id="w", concurrency=3, backoff=(0, 0)).run(lambda _: sys.exit(7))
""",
    "exit in a coroutine": """
async def handle(message):
    sys.exit(7)

async def main():
    async with pssp.Client(profile) as client:
        await (await client.subscribe(topic_filter, worker_id="w", backoff=(0, 0))).run(handle)

asyncio.run(main())
""",
    "exit in a loop": """
with pssp.blocking.Client(profile) as client:
    for message in client.subscribe(topic_filter, worker_id="w", backoff=(0, 0)):
        sys.exit(7)
""",
    "exit after receive": """
with pssp.blocking.Client(profile) as client:
    client.subscribe(topic_filter, worker_id="w").receive()
    sys.exit(7)
""",
}


@pytest.fixture
def script(launch, broker, feed):
    def run(text, principal=feed.owner):
        return launch(*PYTHON, "-c", PRELUDE + text, broker.profile(principal), feed.filter, feed.topic)

    return run


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_message_that_ends_the_program_is_charged(script, feed, ending):
    group = feed.group()
    feed.publish("poison")
    script(ENDINGS[ending], group.principal).finish(7)
    assert group.join().next().attempt > 1


def test_awaiting_a_cancelled_task_is_charged_and_being_cancelled_is_not(broker, feed):
    group, attempts = feed.group(), []
    feed.publish("work")

    async def main():
        async def handle(message):
            attempts.append(message.attempt)
            other = asyncio.create_task(asyncio.Event().wait())
            (other if message.attempt == 1 else worker).cancel()
            await other

        async with pssp.Client(broker.profile(group.principal), drain_on_sigterm=False) as client:
            subscription = await client.subscribe(feed.filter, worker_id="w", backoff=(0, 0))
            worker = asyncio.create_task(subscription.run(handle))
            await asyncio.wait([worker], timeout=DEADLINE_SECONDS)

    asyncio.run(main())
    assert attempts == [1, 2] and group.join().next().attempt == 2


def test_children_die_of_sigterm_as_usual(script):
    assert script("""
context = multiprocessing.get_context("fork")
with pssp.blocking.Client(profile) as client:
    client.subscribe(topic_filter, worker_id="w")
    for _ in range(10):
        with context.Pool(2) as pool:
            pool.map(abs, [-1, -2])
        child = context.Process(target=signal.pause)
        child.start()
        child.terminate()
        child.join()
        print(child.exitcode)
""").finish() == ["-15"] * 10


def test_a_child_cannot_use_the_client_and_does_not_harm_it(script, feed, tmp_path):
    program = script(f"""
with pssp.blocking.Client(profile, spool_directory={str(tmp_path / "spool")!r}) as client:
    subscription = client.subscribe(topic_filter, worker_id="w")
    client.publish(topic, "before")
    if os.fork() == 0:
        for use in (lambda: client.publish(topic), subscription.receive, client.flush, client.connect,
                    client.wait_closed, lambda: client.request("getPushInfo")):
            try:
                use()
            except pssp.ClosedError as error:
                print("fork" in error.message)
        sys.exit()
    os.wait()
    print(sorted(os.listdir({str(tmp_path / "spool")!r})))
    print(subscription.receive().payload.decode())
""")
    assert program.finish() == ["True"] * 6 + ["['spool.db', 'spool.db-wal']", "before"]


def test_an_error_that_nobody_collects_is_logged(script):
    program = script("""
with pssp.blocking.Client(profile) as client:
    client.start_publish("dropped")
    kept, collected = client.start_publish("kept"), client.start_publish("collected")
    client.flush()
    collected.exception()
os._exit(0)
""")
    program.finish()
    assert program.stderr.count("publish_not_authorized") == 2


def test_connect_may_be_tried_again(make_broker):
    feed = Feed(make_broker())
    feed.broker.stop()
    profile = feed.broker.profile(feed.owner)
    client, patient = pssp.blocking.Client(profile), pssp.Client(profile, wait_for_broker=True)
    with pytest.raises(pssp.NetworkError):
        client.connect()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(patient.connect(), 0.01)
        feed.broker.start()
        async with patient:
            return await patient.publish(feed.topic)

    assert asyncio.run(main()).sequence == 1
    with client:
        assert client.publish(feed.topic).sequence == 2


def test_the_next_address_is_tried_when_the_first_is_silent(broker, feed, monkeypatch):
    with silent_address(broker.port()) as silent:
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, broker.port()))
                 for host in (silent, "127.0.0.1")]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        with pssp.blocking.Client(broker.profile(feed.owner, address=f"two.test:{broker.port()}")) as client:
            assert client.connected


def test_a_blocking_responder_and_caller(broker):
    cast = Cast(broker)
    with (pssp.blocking.Client(broker.profile(cast.device), drain_on_sigterm=False) as device,
          pssp.blocking.Client(broker.profile(cast.caller)) as caller, ThreadPoolExecutor() as threads):
        commands = device.subscribe(cast.commands, worker_id="w")
        threads.submit(commands.respond, lambda command: command.payload.upper())
        try:
            assert caller.call(cast.commands, "ping", reply_topic=cast.replies).payload == b"PING"
        finally:
            commands.drain()
