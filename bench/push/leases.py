#!/usr/bin/python3
"""What push leases cost those who publish on other topics.

pssp-bench publishes at QoS 1, as fast as it can, to two brokers in turn: one with push off and one that holds
the leases. The result is the median ratio of neighbouring runs. The exit status is 1 if the target is missed.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Callable

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "e2e"))

from support import Broker, run, unique  # noqa: E402 (must follow the line above)
from support.push import BROKER_ID, App  # noqa: E402

TARGET_RATIO = 0.95
LEASES_PER_PRINCIPAL = 16
CAPABILITY_BYTES = 320  # About the size of a real one.
LOAD = "--qos 1 --subscribers 0 --topics 1000 --payload 128 --warm-up 0.1 --seconds 0.3 --json".split()
CPUS = sorted(os.sched_getaffinity(0))


def on_cpu(cpu: int) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu)]


def add_leases(broker: Broker, count: int) -> None:
    """Each has a filter of its own, half of them with a wildcard."""
    for first in range(0, count, LEASES_PER_PRINCIPAL):
        numbers = range(first, min(first + LEASES_PER_PRINCIPAL, count))
        app = App(broker, filters=[f"inbox/{number}" + "/+" * (number % 2) for number in numbers])
        for topic_filter in app.filters:
            capability = unique("capability").ljust(CAPABILITY_BYTES, "x")
            app.put_lease(capability, installationId=str(uuid.uuid4()), filters=[topic_filter])
        app.client.close()


def start(stack: contextlib.ExitStack, leases: int) -> Callable[[], float]:
    """Returns a function that measures the messages a second."""
    broker = Broker(
        Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pssp-bench-"))),
        runtime={"network_threads": 1},
        retention={"max_bytes": 256 << 20},
        push={"enabled": leases > 0, "broker_id": BROKER_ID},
    )
    stack.callback(broker.finish)
    broker.command_prefix = on_cpu(CPUS[0])
    add_leases(broker.setup().start(), leases)
    profile = broker.profile(broker.provision(publish=["bench/+"], subscribe=["bench/+"]))

    def measure() -> float:
        report = run("pssp-bench", "--profile", profile, *LOAD, prefix=on_cpu(CPUS[-1])).stdout
        return float(json.loads(report)["perSecond"])

    return measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=10_000)
    parser.add_argument("--pairs", type=int, default=40)
    options = parser.parse_args()
    rates: tuple[list[float], list[float]] = ([], [])
    with contextlib.ExitStack() as stack:
        brokers = start(stack, 0), start(stack, options.leases)
        for pair in range(options.pairs):
            for side in (pair % 2, 1 - pair % 2):
                rates[side].append(brokers[side]())
    ratios = sorted(leased / plain for plain, leased in zip(*rates))
    # The ranks that hold the true median between them 95 times in 100.
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))))
    ratio = statistics.median(ratios)
    print(f"push off: {statistics.median(rates[0]):.0f} messages/s")
    print(f"{options.leases} leases: {statistics.median(rates[1]):.0f} messages/s")
    print(f"ratio {ratio:.3f}, 95% interval {ratios[outside]:.3f} to {ratios[-1 - outside]:.3f}", end=" ")
    print(f"(target: above {TARGET_RATIO})")
    return int(ratio <= TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
