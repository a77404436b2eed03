"""What is measured, and the targets that it is held against."""

import statistics
from dataclasses import dataclass, replace
from typing import Callable, Optional, Sequence

from . import bystander
from .runs import CHUNK_BYTES, Case, Procedure, Report, chunks, fleet, idle_devices, reconnect, trickle
from .servers import DEVICES, GROUP, RETAINED_BYTES, Setup

Samples = dict[str, list[Report]]  # One row's reports, by the name of the case.

RATE = "perSecond"
COST = "serverNanosecondsPerMessage"
P50 = "microseconds/50"
P99 = "microseconds/99"
HIGHEST = "highestRate"
HIGHEST_COST = f"atHighestRate/{COST}"
WRITTEN = "writtenPerByte"
OPENSSL = "PSSP, OpenSSL alone"
ONE_CREDENTIAL = "PSSP, one credential"
MQTT = "PSSP, MQTT"


def baseline_name(name: str) -> str:
    return name.replace("PSSP", "baseline", 1)


def values(samples: Samples, name: str, figure: str) -> list[float]:
    """`figure` is a member of a report, or a path to one."""
    outer, _, inner = figure.partition("/")
    found = [report[outer] for report in samples.get(name, ()) if outer in report]
    return [float(value[inner] if inner else value) for value in found if not inner or inner in value]


def median(samples: Samples, name: str, figure: str) -> Optional[float]:
    found = values(samples, name, figure)
    return statistics.median(found) if found else None


@dataclass(frozen=True)
class Target:
    """`figure` of the case `ours`, by itself or divided by the lowest median among `others`."""

    wording: str
    figure: str
    others: Sequence[str] = ()
    at_least: float = 0
    at_most: float = float("inf")
    ours: str = "PSSP"
    show: Callable[[float], str] = "{:.2f} ×".format

    def measured(self, samples: Samples) -> Optional[float]:
        """None unless all of our runs, and some of each other's, gave the figure."""
        own = values(samples, self.ours, self.figure)
        others = [median(samples, name, self.figure) or 0 for name in self.others if name in samples]
        if not own or len(own) < len(samples[self.ours]) or not all(others) or (self.others and not others):
            return None
        return statistics.median(own) / min(others, default=1)

    def is_met(self, measured: float) -> bool:
        return self.at_least <= measured <= self.at_most


@dataclass(frozen=True)
class Row:
    key: str
    work: str
    cases: Sequence[Case]
    targets: Sequence[Target] = ()
    tabulated: bool = True  # Otherwise it is only plotted.


def kib(size: float) -> str:
    return f"{size / 1024:.1f} KiB"


def on_each(servers: Sequence[str], load: str, setup: Setup = Setup()) -> list[Case]:
    return [Case(server, load, setup=setup) for server in servers]


def tenfold(what: str, load: str, small: int, setup: Setup = Setup(), preload: str = "") -> Row:
    """`load` or `preload` has a {} for the size."""
    sizes = (small, 10 * small)
    cases = [Case("PSSP", load.format(n), f"PSSP, {n:,}", setup, preload.format(n)) for n in sizes]
    growth = Target(
        "cost rises under 25%",
        COST,
        [cases[0].name],
        at_most=1.25,
        ours=cases[1].name,
        show=lambda ratio: f"{ratio - 1:+.0%}",
    )
    return Row("scale", f"{what}, {small:,} → {10 * small:,}", cases, [growth])


def sweep(qos: int, servers: Sequence[str], rates: Sequence[int]) -> Row:
    load = f"--qos {qos} --retain {RETAINED_BYTES} --rate"
    cases = [
        Case(server, f"{load} {rate}", f"{server} at {rate}", PACED, once=True)
        for rate in rates
        for server in servers
    ]
    return Row("load", f"QoS {qos} latency against load", cases, tabulated=False)


def to_full_log(setup: Setup) -> Case:
    return Case("PSSP", f"{TO_GROUP} --topics 10000", setup=setup, preload=FILL_LOG.format(10_000))


def with_openssl_alone(load: str) -> list[Case]:
    return [Case("PSSP", load, OPENSSL, build="openssl")]


def over_mqtt(load: str, setup: Setup = Setup(), procedure: Optional[Procedure] = None) -> Case:
    return Case("PSSP", load, MQTT, replace(setup, mqtt=True), procedure=procedure)


def fleet_row(payload_bytes: int, targets: Sequence[Target], one_credential: bool = False) -> Row:
    load = (
        f"--qos 1 --subscribers 3 --group {GROUP} --publishers {DEVICES} --topics {DEVICES} --burst 1 "
        f"--payload {payload_bytes} --rate 10000 --p99-under 50 --retain {4 * RETAINED_BYTES}"
    )
    own = Setup(paced=True, group=True, retention=False, devices=True)
    cases = [Case("PSSP", load, setup=own, procedure=fleet), over_mqtt(load, own, fleet)]
    if one_credential:
        shared = replace(own, devices=False, one_credential=True)
        cases.append(Case("PSSP", load, ONE_CREDENTIAL, shared, procedure=fleet))
    cases += [Case(peer, load, setup=PACED, procedure=fleet) for peer in [*DURABLE_PEERS, *RELAYS]]
    cost = Target("CPU at the highest rate within 1.5 × the relay", HIGHEST_COST, ["bare relay"], at_most=1.5)
    mqtt = [
        Target("over MQTT, p50 within 15% of PSSP's", P50, ["PSSP"], at_most=1.15, ours=MQTT),
        Target("the same for p99", P99, ["PSSP"], at_most=1.15, ours=MQTT),
        Target("the same for the highest rate", HIGHEST, ["PSSP"], at_least=0.85, ours=MQTT),
    ]
    return Row(f"fleet-{payload_bytes}", f"Fleet, {payload_bytes:,} bytes", cases, [*targets, cost, *mqtt])


def open_mqtt_rows(key: str, shape: str, publishers: int, load: str, group: bool = False) -> list[Row]:
    """One scenario of the Open MQTT Benchmark Suite's basic set: at its own pace, then as fast as it goes."""
    load = f"--qos 1 --payload 16 --window 64 --publishers {publishers} --topics {publishers} {load}"
    work = f"MQTT QoS 1, {shape}"
    setup = Setup(group=group, one_credential=True)
    # A run that loses a message fails.
    whole = Target("nothing lost", "complete", at_least=1, ours=MQTT, show=lambda _: "none")
    thrice = Target("3 × Mosquitto", RATE, ["Mosquitto"], at_least=3, ours=MQTT)

    paced = f"{load} --burst 1 --rate {publishers}"
    slow = [over_mqtt(paced, setup), *on_each(MQTT_PEERS, paced, PACED)]
    slow = [replace(case, once=True, procedure=trickle) for case in slow]
    rows = [Row(key, f"{work}, each at 1/s", slow, [whole])]
    for burst in (1, 16):
        flat_out = f"{load} --burst {burst}"
        cases = [over_mqtt(flat_out, setup), *on_each(MQTT_PEERS, flat_out)]
        rows.append(Row(key, f"{work}, {burst} a write", cases, [whole, thrice]))
    return rows


def bystander_row(
    key: str, what: str, procedure: Procedure, devices: bool = False, elsewhere: Optional[Procedure] = None
) -> Row:
    """`elsewhere` gives the same work to another broker."""
    setup = Setup(retention=False, metrics=True, devices=devices)
    cases = [Case("PSSP", "", setup=setup, procedure=procedure)]
    if elsewhere:
        cases.append(Case("PSSP", "", "PSSP, work on another broker", setup, procedure=elsewhere))
    targets = [Target("2 × its p99 without", "slowdown", at_most=2)]
    if devices:
        targets.append(Target("no command lost", "lost", at_most=0, show="{:,.0f}".format))
    return Row(key, f"A bystander during {what}", cases, targets)


MQTT_PEERS = ["Mosquitto", "other MQTT"]
LIVE_PEERS = ["NATS", "Redis", "Mosquitto", "other MQTT"]
FAST_DURABLE_PEERS = ["JetStream", "Redis", "Mosquitto", "other MQTT"]
DURABLE_PEERS = [*FAST_DURABLE_PEERS, "synced JetStream"]
RELAYS = ["bare relay", "synced relay"]
PACED = Setup(paced=True)
IN_GROUP = Setup(group=True)
TO_GROUP = f"--qos 1 --subscribers 3 --group {GROUP} --retain {RETAINED_BYTES}"
# Reaches the retention limit, so that retention works from the start of the measured run.
FILL_LOG = TO_GROUP + " --topics {} --messages 500000"
TWO_CORES = ["network_threads = 2"]
BUSY_POLL = ["busy_poll_microseconds = 500"]
# 512 chunks are the 8 MiB that a connection may leave unacknowledged.
AUDIO = f"--payload {CHUNK_BYTES} --window 512"
MQTT_TWICE_NATS = Target("over MQTT, 2 × NATS", RATE, ["NATS"], at_least=2, ours=MQTT)

ROWS = [
    fleet_row(
        128,
        [
            Target("p50 at 10,000/s within 0.5 × synced Redis", P50, ["Redis"], at_most=0.5),
            Target("p99 no worse than synced Redis", P99, ["Redis"], at_most=1),
            Target("the same p50, on one credential", P50, ["Redis"], at_most=0.5, ours=ONE_CREDENTIAL),
            Target("the same p99, on one credential", P99, ["Redis"], at_most=1, ours=ONE_CREDENTIAL),
        ],
        one_credential=True,
    ),
    fleet_row(3200, [Target("highest rate 2 × synced Redis", HIGHEST, ["Redis"], at_least=2)]),
    Row(
        "pair",
        "QoS 0, 1→1",
        on_each(["PSSP", *LIVE_PEERS, "bare relay"], "")
        + [Case("PSSP", "", "PSSP, two threads", Setup(runtime=TWO_CORES))]
        + [over_mqtt("")]
        + with_openssl_alone(""),
        [
            Target("3 × NATS", RATE, ["NATS"], at_least=3),
            Target("the same, with OpenSSL alone", RATE, ["NATS"], at_least=3, ours=OPENSSL),
            MQTT_TWICE_NATS,
        ],
    ),
    Row("tls", "QoS 0, 1→1 over `tls`", on_each(["PSSP"], "", Setup(tls=True))),
    Row(
        "tls",
        "QoS 1, 10,000 topics → a group of 3, over `tls`",
        [to_full_log(replace(IN_GROUP, tls=True))],
    ),
    Row(
        "fan-out",
        "QoS 0, 1→100",
        # Mosquitto would need many seconds to drain a full window, and is no faster with one.
        on_each(["PSSP", "NATS", "Redis", "other MQTT", "bare relay"], "--subscribers 100")
        + [Case("Mosquitto", "--subscribers 100 --window 256"), over_mqtt("--subscribers 100")]
        + with_openssl_alone("--subscribers 100"),
        [Target("2 × NATS", RATE, ["NATS"], at_least=2), MQTT_TWICE_NATS],
    ),
    # The subscriber's window is 4 messages for each publisher, or 64 for those whose turn it is.
    *(
        Row(
            "fan-in",
            f"QoS 0, 1,000→1 by wildcard, {burst} a write",
            on_each(["PSSP", *LIVE_PEERS], f"--publishers 1000 --topics 1000 --burst {burst}"),
            [Target("2 × NATS", RATE, ["NATS"], at_least=2)],
        )
        for burst in (4, 64)
    ),
    Row(
        "latency-0",
        "QoS 0 latency at 5,000/s",
        on_each(["PSSP", *LIVE_PEERS, "bare relay"], "--rate 5000", PACED)
        + [Case("PSSP", "--rate 5000", "PSSP, two threads", Setup(runtime=TWO_CORES))]
        + [Case("PSSP", "--rate 5000", "PSSP, busy polling", Setup(runtime=BUSY_POLL))],
        [
            Target("p50 within 1.15 × the bare relay", P50, ["bare relay"], at_most=1.15),
            Target("p99 no worse than any peer", P99, LIVE_PEERS, at_most=1),
        ],
    ),
    Row(
        "group",
        "QoS 1, 10,000 topics → a group of 3",
        [to_full_log(IN_GROUP)]
        + on_each(FAST_DURABLE_PEERS, f"{TO_GROUP} --topics 10000", IN_GROUP)
        # It syncs for each message, and with a full window would finish none in a short run.
        + on_each(["synced JetStream"], f"{TO_GROUP} --topics 10000 --window 64"),
        [
            Target("10 × synced Redis streams", RATE, ["Redis"], at_least=10),
            Target("4 × unsynced JetStream", RATE, ["JetStream"], at_least=4),
        ],
    ),
    Row(
        "broadcast",
        "QoS 1, 1→1,000",
        # The slowest peers would need many seconds to drain a larger window. Synced JetStream needs
        # them for this one.
        on_each(
            ["PSSP", *FAST_DURABLE_PEERS],
            f"--qos 1 --subscribers 1000 --window 64 --retain {RETAINED_BYTES}",
        ),
    ),
    Row(
        "latency-1",
        "QoS 1 latency at 5,000/s",
        on_each(
            ["PSSP", *DURABLE_PEERS, "synced relay"], f"--qos 1 --rate 5000 --retain {RETAINED_BYTES}", PACED
        )
        + [Case("plain append", "disk")],
        [
            Target("p50 within 1.4 × one `fdatasync`", P50, ["plain append"], at_most=1.4),
            Target("p99 no worse than synced Redis", P99, ["Redis"], at_most=1),
        ],
    ),
    Row(
        "audio",
        "QoS 1, 16 KiB chunks → a group of 3",
        [Case("PSSP", f"{TO_GROUP} {AUDIO}", setup=IN_GROUP, procedure=chunks)]
        + on_each(["Redis"], f"{TO_GROUP} {AUDIO}")
        + [Case("plain append", f"disk {AUDIO} --batch 512")],
        [
            Target("90% of plain synced appends", RATE, ["plain append"], at_least=0.9, show="{:.0%}".format),
            Target("1.1 bytes written for each", WRITTEN, at_most=1.1, show="{:.2f}".format),
        ],
    ),
    bystander_row("retention", "retention", bystander.retention),
    bystander_row("carry-over", f"retention of {DEVICES:,} backlogs", bystander.retention, devices=True),
    bystander_row("backup", "backups", bystander.backup),
    bystander_row(
        "catch-up",
        f"the catching up of {bystander.READERS} readers",
        bystander.catching_up,
        elsewhere=bystander.catching_up_elsewhere,
    ),
    Row(
        "devices",
        f"{DEVICES:,} devices",
        # The relay passes on as many messages as the devices send PINGs.
        [
            Case("PSSP", "", setup=Setup(devices=True), once=True, procedure=reconnect),
            Case("bare relay", f"--rate {DEVICES // 30} --payload 26"),
        ],
        [
            Target("back within 15 s of a restart", "secondsToConnect", at_most=15, show="{:.1f} s".format),
            Target("no session dropped", "sessionsDropped", at_most=0, show="{:.0f}".format),
            Target("4 KiB of RSS each, idle at QoS 1", "serverBytesPerConnection", at_most=4096, show=kib),
            Target("the same, at QoS 0", "liveBytesPerConnection", at_most=4096, show=kib),
            Target("idle CPU under 1%, a PING each 30 s", "serverCpu", at_most=0.01, show="{:.2%}".format),
            Target("the same, a PING each hour", "silentServerCpu", at_most=0.01, show="{:.2%}".format),
        ],
    ),
    *open_mqtt_rows("mqtt-pairs", "1,000→1,000 in pairs", 1000, "--subscribers 1000 --pairs"),
    *open_mqtt_rows("mqtt-fan-out", "1→1,000", 1, "--subscribers 1000"),
    *open_mqtt_rows("mqtt-group", "1,000 → a group of 5", 1000, f"--subscribers 5 --group {GROUP}", True),
    Row(
        "mqtt-devices",
        f"{DEVICES:,} MQTT devices",
        [replace(over_mqtt("", Setup(devices=True), idle_devices), once=True)],
        [
            Target("4 KiB of RSS each, idle", "bareBytesPerConnection", at_most=4096, ours=MQTT, show=kib),
            Target("subscribed at QoS 0", "liveBytesPerConnection", at_most=4096, ours=MQTT, show=kib),
            Target("subscribed at QoS 1", "serverBytesPerConnection", at_most=4096, ours=MQTT, show=kib),
        ],
    ),
    tenfold("QoS 0 topics", "--topics {}", 1_000),
    tenfold("QoS 1 topics", TO_GROUP + " --topics {}", 10_000, IN_GROUP, FILL_LOG),
    tenfold("Subscriptions", "--topics 10000 --bystanders {}", 400),
    tenfold(
        "Stored messages",
        "--qos 1 --topics 10000",
        200_000,
        Setup(retention=False),
        preload="--qos 1 --topics 10000 --subscribers 0 --messages {}",
    ),
    sweep(0, ["PSSP", "NATS", "Redis"], [10_000, 100_000, 300_000, 1_000_000]),
    sweep(1, ["PSSP", "JetStream", "Redis"], [10_000, 30_000, 100_000]),
]
