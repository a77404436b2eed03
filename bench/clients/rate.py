"""One measurement of the Python client, for ./run, which describes the arguments and the output."""

import sys
import time

import pssp


def publish(client: pssp.blocking.Client, waits: bool, topic: str, payload: bytes, most: int,
            end: float) -> int:
    send = client.publish if waits else client.start_publish
    count = 0
    while count < most and time.monotonic() < end:
        send(topic, payload)
        count += 1
    client.flush()
    return count


def work(client: pssp.blocking.Client, topic: str, most: int, end: float) -> int:
    subscription = client.subscribe(topic, group="workers", prefetch=255)
    count = 0
    for _ in subscription:
        count += 1
        if count == most or time.monotonic() >= end:
            subscription.drain()
    return count


def main(profile: str, mode: str, topic: str, size: str, most: str, milliseconds: str, spool: str) -> None:
    with pssp.blocking.Client(profile, spool_directory=spool or None) as client:
        client.publish("warm-up")
        client.flush()
        start = time.monotonic()
        end = start + int(milliseconds) / 1000
        count = (work(client, topic, int(most), end) if mode == "work"
                 else publish(client, mode == "each", topic, bytes(int(size)), int(most), end))
        print(count, time.monotonic() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
