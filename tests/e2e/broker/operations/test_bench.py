"""pssp-bench counts right. Nothing here depends on how fast anything is."""

import json
import socket
import subprocess
import threading
import time

import pytest
from support import Broker
from support.programs import CHECKOUT, program, run


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("bench"), tls=True).setup()
    grants = ["--publish", "bench/+", "--broadcast", "bench/+", "--shared", "workers=bench/+"]
    principal = broker.add_offline("bench", *grants)
    yield broker.start(), principal
    broker.finish()


def bench(*arguments, **options):
    return json.loads(run("pssp-bench", *arguments, "--json", **options).stdout)


def counts(report):
    return report["complete"], report["sent"], report["confirmed"], report["delivered"]


@pytest.mark.parametrize("security", ["aes-only", "tls", "plaintext"])
def test_each_subscriber_counts_every_message_and_leaves_no_cursor(served, security):
    broker, principal = served
    load = "--messages 5000 --publishers 3 --subscribers 2 --topics 7 --qos 1".split()
    report = bench("--profile", broker.profile(principal, security), *load)
    assert counts(report) == (True, 5000, 5000, 10_000)
    cursors = broker.call("listCursors", clientId=principal.client_id)["items"]
    assert not [cursor for cursor in cursors if cursor["mode"] == "broadcast"]


def test_a_group_counts_each_message_once_and_none_of_an_earlier_run(served):
    broker, principal = served
    load = ["--profile", broker.profile(principal), "--qos", 1, "--group", "workers", "--window", 64]
    assert counts(bench(*load, "--subscribers", 0, "--messages", 300)) == (True, 300, 300, 0)
    assert counts(bench(*load, "--subscribers", 3, "--messages", 1000)) == (True, 1000, 1000, 1000)


def test_a_paced_run_times_every_delivery(served):
    broker, principal = served
    report = bench("--profile", broker.profile(principal), "--rate", 5000, "--messages", 200)
    assert counts(report) == (True, 200, 0, 200)
    assert report["samples"] == 200
    latencies = list(report["microseconds"].values())
    assert latencies == sorted(latencies) and latencies[0] > 0


def test_provisioned_devices_connect_as_themselves(served, tmp_path):
    broker, principal = served
    devices = ["--count", 20, "--devices", tmp_path / "devices"]
    bench("provision", *devices, env=broker.management_environment())
    brief = ["--warm-up", 0, "--seconds", 0.01]
    assert bench("connections", *devices, "--profile", broker.profile(principal), *brief)["connections"] == 20
    assert len(broker.call("listCursors", clientId="bench-device-19")["items"]) == 1


def test_a_fleet_publishes_as_its_devices(tmp_path):
    broker = Broker(tmp_path).setup()
    principal = broker.add_offline("reader", "--broadcast", "bench/+")
    try:
        broker.start()
        devices = ["--devices", tmp_path / "devices"]
        bench("provision", "--count", 200, *devices, env=broker.management_environment())
        # The profile's principal may not publish, so only the devices can have.
        common = ["--profile", broker.profile(principal), "--qos", 1]
        fleet = "--publishers 200 --topics 200 --burst 1 --messages 600".split()
        assert counts(bench(*common, *devices, *fleet)) == (True, 600, 600, 600)
        assert broker.call("trace", topic="bench/199", sequence=3)["retained"]
    finally:
        broker.finish()


def test_a_replay_is_complete_only_with_every_message(tmp_path):
    broker = Broker(tmp_path).setup()
    principal = broker.add_offline("bench", "--publish", "bench/+", "--broadcast", "bench/+")
    try:
        common = ["--profile", broker.start().profile(principal), "--qos", 1]
        bench(*common, "--subscribers", 0, "--messages", 50)
        replay = ["replay", *common, "--subscribers", 4]
        assert bench(*replay, "--messages", 50)["delivered"] == 200
        assert not bench(*replay, "--messages", 49, status=1)["complete"]
    finally:
        broker.finish()


@pytest.fixture(params=[[], ["--sync"]], ids=["bare", "synced"])
def relay_target(request, tmp_path):
    command = [program("pssp-bench"), "relay", "--address", "127.0.0.1:0", "--directory", tmp_path]
    command += request.param
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as relay:
        yield ["--protocol", "relay", "--address", relay.stderr.readline().split()[-1]]
        relay.kill()


# The relay reads a large message in several pieces.
@pytest.mark.parametrize("payload", [16, 40_000])
def test_the_relay_answers_each_message_and_passes_it_on_once(relay_target, payload):
    load = "--qos 1 --publishers 5 --subscribers 3 --group workers --messages 500".split()
    assert counts(bench(*relay_target, *load, "--payload", payload)) == (True, 500, 500, 500)


def greet(listener):
    peer = listener.accept()[0]
    peer.sendall(peer.recv(1))
    return peer


def relay_slowly(listener):
    """Holds each read back for 5 ms."""
    with greet(listener) as subscriber, greet(listener) as publisher:
        while received := publisher.recv(65536):
            time.sleep(0.005)
            subscriber.sendall(received)


def test_a_search_finds_no_rate_if_every_message_is_late():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(target=relay_slowly, args=(listener,), daemon=True)
        relay.start()
        target = ["--protocol", "relay", "--address", f"127.0.0.1:{listener.getsockname()[1]}"]
        report = bench(*target, *"--rate 1600 --p99-under 1 --warm-up 0 --seconds 0.02 --trial 0.02".split())
        relay.join()
    assert report["complete"] and report["highestRate"] == 0
    assert [trial["rate"] for trial in report["trials"]] == [1600, 800, 400, 200, 100]


def relay_once(listener, change):
    """Passes on ten payloads of 16 bytes, as `change` leaves them."""
    with greet(listener) as subscriber, greet(listener) as publisher:
        subscriber.sendall(b"".join(change([publisher.recv(16, socket.MSG_WAITALL) for _ in range(10)])))
        subscriber.recv(1)


@pytest.mark.parametrize(
    "change, delivered, status",
    [
        (lambda sent: sent[::-1], 10, 0),
        (lambda sent: sent[1:], 9, 1),
        (lambda sent: sent[1:] + sent[-1:], 10, 1),
    ],
    ids=["reordered", "one lost", "one lost and another repeated"],
)
def test_a_loss_fails_the_run(change, delivered, status):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(target=relay_once, args=(listener, change), daemon=True)
        relay.start()
        target = ["--protocol", "relay", "--address", f"127.0.0.1:{listener.getsockname()[1]}"]
        report = bench(*target, "--payload", 16, "--messages", 10, "--patience", 3, status=status)
        relay.join()
    assert counts(report) == (status == 0, 10, 0, delivered)


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        (["--payload", "3"], 2, "--payload takes a whole number from 16"),
        (["--seconds", "nan"], 2, "--seconds takes"),
        (["--rate"], 2, "--rate needs a value"),
        (["--p99-under", "50"], 2, "a --rate to start from"),
        (["--fast"], 2, "unknown argument '--fast'"),
        (["--prefix", "elsewhere"], 1, "subscribe_not_authorized"),
    ],
)
def test_a_mistake_is_named_in_one_line(served, arguments, status, cause):
    broker, principal = served
    result = run("pssp-bench", "--profile", broker.profile(principal), *arguments, status=status)
    assert cause in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "ours, verdict",
    [
        ([99, 101, 103], "same"),
        ([70, 80, 89], "**worse**"),
        ([70, 80, 120], "within the noise"),
        ([120, 130, 140], "better"),
        ([80], "**worse**, in too few runs to be sure"),
    ],
)
def test_a_build_is_worse_than_its_baseline_only_beyond_the_noise(tmp_path, ours, verdict):
    rates = {"PSSP": ours, "baseline": [90, 100, 110]}
    samples = {name: [{"perSecond": rate} for rate in runs] for name, runs in rates.items()}
    machine = {"processor": "Some CPU", "cpus": 2, "kernel": "6.1", "fileSystem": "ext4", "versions": []}
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"machine": machine, "results": {"QoS 0, 1→1": samples}}))
    command = [CHECKOUT / "bench/compare", "--render", saved, "--output", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Some CPU" in printed and printed.endswith(f"| {verdict} |\n")
