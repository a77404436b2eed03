#!/usr/bin/python3
"""Wakes a second, from QoS 1 publishes to HTTP/2 requests, through a broker, two gateways and PostgreSQL.

Each round publishes one message for every device and ends when the stand-in for APNs has a request for each.
The exit status is 1 if the target is missed.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "e2e"))

from support import DEADLINE_SECONDS  # noqa: E402 (must follow the line above)
from support.push import Apns, App, Deployment, Postgres  # noqa: E402

TARGET_PER_SECOND = 1000


def start(stack: contextlib.ExitStack) -> Deployment:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pssp-bench-")))
    postgres = Postgres(durable=True)
    stack.callback(postgres.finish)
    apns = Apns(folder, brief=True)
    stack.callback(apns.finish)
    deployment = Deployment(folder, postgres.start(), apns, grace_milliseconds=0)
    stack.callback(deployment.finish)
    deployment.broker.settings["runtime"]["network_threads"] = 1
    deployment.broker.setup().start()
    for _ in range(2):
        # The quotas are still charged, but few devices stand in for many.
        gateway = deployment.gateway(limits={"wakes_per_window": 1000, "challenges_per_minute": 1_000_000})
        del gateway.settings["brokers"][0]["workers"]
        gateway.start()
    return deployment


def register_devices(deployment: Deployment, count: int) -> dict[str, str]:
    """Each device's token and topic."""
    topics = {}
    for _ in range(count):
        app, device = App(deployment.broker), deployment.gateways[0].enrolled_device()
        app.register(device)
        app.client.close()
        topics[device.token] = app.topic
    return topics


def run_rounds(deployment: Deployment, topics: dict[str, str], seconds: float) -> list[float]:
    """How long each took."""
    publisher = deployment.broker.connect(deployment.broker.provision(publish=["inbox/+"]))
    durations: list[float] = []
    while sum(durations) < seconds:
        started = time.monotonic()
        publisher.publish_all((topic, bytes(128)) for topic in topics.values())
        while deployment.apns.request_count < (len(durations) + 1) * len(topics):
            assert time.monotonic() < started + DEADLINE_SECONDS, "some devices were not woken"
            time.sleep(0.002)
        durations.append(time.monotonic() - started)
    deployment.wait_for_wakes(len(durations) * len(topics), outcome="sent")
    counts = {len(deployment.apns.wait_for(token)) for token in topics}
    assert counts == {len(durations)}, "a wake was repeated"
    return durations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        deployment = start(stack)
        topics = register_devices(deployment, options.devices)
        durations = run_rounds(deployment, topics, options.seconds)
    rate = len(durations) * options.devices / sum(durations)
    print(f"{len(durations) * options.devices} wakes in {sum(durations):.1f} s, none lost or repeated")
    print(f"rounds: median {statistics.median(durations):.3f} s, slowest {max(durations):.3f} s")
    print(f"{rate:.0f} wakes/s (target: {TARGET_PER_SECOND})")
    return int(rate < TARGET_PER_SECOND)


if __name__ == "__main__":
    sys.exit(main())
