"""How `serve` sets itself up: threads, the I/O backend, ports and systemd."""

import os
import resource
import socket
import sys
from pathlib import Path

import pytest

from support import DEADLINE_SECONDS, Feed, Type

WITHOUT_IO_URING = [sys.executable, str(Path(__file__).parents[2] / "support" / "without_io_uring.py")]
CPUS = sorted(os.sched_getaffinity(0))


def threads(broker):
    """The CPUs of each thread, by name."""
    tasks = Path(f"/proc/{broker.pid}/task").iterdir()
    return {(task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name)) for task in tasks}


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_threads_are_named_and_pinned(make_broker):
    first, last = CPUS[0], CPUS[-1]
    runtime = {"network_threads": None, "cores": [last], "persistence_core": first, "hash_workers": 1}
    placed = threads(make_broker(runtime=runtime))
    assert placed["pssp-core-0"] == {last}
    assert placed["pssp-storage"] == {first}
    for name in ("pssp-control", "pssp-hash-0", "pssp-heavy-0"):
        assert placed[name] == set(CPUS) - {last}, name
    assert "pssp-core-1" not in placed and "pssp-broker" in placed


def test_defaults_work_on_one_cpu(make_broker):
    broker = make_broker(start=False, runtime={"network_threads": None})
    broker.command_prefix = ["taskset", "--cpu-list", str(CPUS[-1])]
    assert Feed(broker.start()).publish("x") == [1]
    assert [name for name in threads(broker) if "core" in name] == ["pssp-core-0"]


def test_a_cpu_that_is_not_allowed_is_refused_with_those_that_are(make_broker):
    broker = make_broker(start=False)
    broker.settings["runtime"].update(network_threads=None, cores=[CPUS[-1] + 1])
    errors = broker.offline("serve", status=1, prefix=["taskset", "--cpu-list", str(CPUS[-1])]).stderr
    assert "allowed" in errors and str(CPUS[-1]) in errors.rpartition("allowed")[2]


def test_auto_falls_back_to_epoll_and_says_why(make_broker):
    broker = make_broker(start=False, runtime={"io": "auto"})
    broker.command_prefix = WITHOUT_IO_URING
    feed = Feed(broker.start())
    assert "seccomp" in broker.wait_for_log("falling back to epoll")
    assert "io=epoll" in broker.wait_for_log(r"\bready\b")
    viewer = feed.watch()
    feed.publish("over epoll")
    assert viewer.next().payload == b"over epoll"


def test_insisting_on_io_uring_exits_with_the_remedy(make_broker):
    broker = make_broker(start=False, runtime={"io": "io_uring"})
    errors = broker.offline("serve", status=1, prefix=WITHOUT_IO_URING).stderr
    assert all(words in errors for words in ("seccomp", "kernel.io_uring_disabled", "epoll"))


def test_a_port_in_use_is_named_and_nothing_is_left_running(make_broker):
    broker = make_broker(start=False)
    with socket.create_server(("127.0.0.1", broker.port("management"))):
        assert f"127.0.0.1:{broker.port('management')}" in broker.offline("serve", status=1).stderr
    broker.start()


def test_the_limit_on_open_files_is_raised(make_broker):
    broker = make_broker(start=False)
    broker.command_prefix = ["prlimit", "--nofile=100:900"]
    assert resource.prlimit(broker.start().pid, resource.RLIMIT_NOFILE) == (900, 900)


def test_systemd_is_told_of_readiness_and_stopping(make_broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")  # The kernel picks an abstract name.
        manager.settimeout(DEADLINE_SECONDS)
        broker = make_broker(start=False)
        broker.environment["NOTIFY_SOCKET"] = "@" + manager.getsockname()[1:].decode()
        broker.start()
        assert manager.recv(100) == b"READY=1"
        broker.stop()
        assert manager.recv(100) == b"STOPPING=1"


@pytest.mark.threads
def test_guesses_at_a_chosen_password_keep_out_neither_devices_nor_services(make_broker):
    broker = make_broker(start=False, runtime={"hash_workers": 1}, passwords={"chosen_passes": 8},
                         limits={"login_timeout_seconds": 300})
    person = broker.add_offline("person", password="a long passphrase")
    broker.start()
    guessers = [broker.open("plaintext") for _ in range(200)]
    for guesser in guessers:
        guesser.send_json(Type.CONNECT, {**person.connect_members(), "password": "guess"})
    broker.wait_for_log("server_busy")
    broker.connect(broker.provision(kind="device")).ping()
    assert broker.log.count("wrong password") < 100, "the device waited behind the guesses"

    # Guesses whose connection has gone are withdrawn.
    broker.close_connections()
    broker.connect(person).ping()
