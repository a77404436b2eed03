"""Fixtures for the end-to-end tests.

PSSP_BUILD_DIR        where the programs are (default: build)
PSSP_TEST_IO          the broker's backend: io_uring, epoll or auto (default)
PSSP_VECTORS          where the public test vectors are (default: ../shared/vectors)
PSSP_TEST_DEADLINE    seconds before a wait fails (default: 30)
PSSP_TEST_EXHAUSTIVE  1 puts a million messages behind the stuck topic, instead of 70,000
"""

import contextlib
import json
import shutil
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import CHECKOUT, Broker, Feed, unique  # noqa: E402 (must follow the line above)

SHARED_GROUPS = [
    {"name": "ordered", "dispatch": "by_topic"},
    {"name": "impatient", "ack_timeout_seconds": 1},
    {"name": "bounded", "ack_timeout_seconds": 2, "max_processing_seconds": 3},
    {"name": "three-tries", "max_attempts": 3},
]
HAS_FAILED = pytest.StashKey[bool]()
RUN_FOLDER = pytest.StashKey[Path]()


def pytest_configure():
    """Programs would inherit a signal that nohup or a shell has ignored, but they inherit no handler."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Removes a test's folder unless it failed, since each broker allocates tens of MiB.

    This comes after all teardown, which ends the test's programs and may itself fail.
    """
    if (yield).get_result().failed:
        item.stash[HAS_FAILED] = True
    if call.when == "teardown" and HAS_FAILED not in item.stash and "tmp_path" in item.funcargs:
        shutil.rmtree(item.funcargs["tmp_path"], ignore_errors=True)


def pytest_sessionfinish(session):
    """Removes the folders that tests shared."""
    if RUN_FOLDER in session.stash and not session.testsfailed:
        shutil.rmtree(session.stash[RUN_FOLDER], ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def note_run_folder(request, tmp_path_factory):
    request.session.stash[RUN_FOLDER] = tmp_path_factory.getbasetemp()


@pytest.fixture
def make_broker(tmp_path):
    """Makes brokers for this test alone: set up, and serving unless `start=False`. Options are Broker's."""
    with contextlib.ExitStack() as stack:

        def make(start=True, setup=True, **options):
            broker = Broker(tmp_path / unique("broker"), **options)
            stack.callback(lambda: print(broker.log[-6000:]))
            stack.callback(broker.finish)
            if setup:
                broker.setup()
            return broker.start() if setup and start else broker

        yield make


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("shared-broker"), tls=True, groups=SHARED_GROUPS).setup()
    yield broker
    broker.finish()


@pytest.fixture
def broker(shared_broker):
    """A serving broker that other tests use too: keep to `unique` names, and do not stop it."""
    if not shared_broker.running:
        shared_broker.start()
    mark = len(shared_broker.log)
    yield shared_broker
    shared_broker.close_connections()
    print(shared_broker.log[mark:][-6000:])
    shared_broker.check()


@pytest.fixture
def topic():
    """A one-level topic that no other test uses, nor any topic beneath it."""
    return unique("topic")


@pytest.fixture
def feed(broker):
    """Fresh topics on the shared broker."""
    return Feed(broker)


@pytest.fixture(scope="session")
def vectors():
    """The protocol's worked examples."""
    return json.loads((CHECKOUT / "tests/vectors/pssp-1.json").read_text())
