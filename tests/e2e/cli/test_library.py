"""The C++ programs that need a broker, and the demo."""

import re
import subprocess

import pytest

from support import DEADLINE_SECONDS, Feed, run
from support.programs import BUILD_DIR, CHECKOUT

from .support import environment


def run_live_tests(broker, security, selection):
    feed = Feed(broker)
    variables = environment(PSSP_PROFILE=broker.profile(feed.owner, security), PSSP_TEST_ROOT=feed.root)
    result = run("tests/unit/client/live_test", selection, env=variables, status=None)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert re.search(r"[1-9]\d* passed", result.stdout)


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_the_clients_threads(broker, security):
    run_live_tests(broker, security, "--test-case-exclude=a lease*")


def test_the_lease_calls(make_broker):
    broker = make_broker(push={"enabled": True, "broker_id": "home"})
    run_live_tests(broker, "aes-only", "--test-case=a lease*")


def test_the_documented_example(make_broker):
    broker = make_broker()
    variables = environment(PSSP_PROFILE=broker.profile(broker.admin), **broker.management_environment())
    printed = run("tests/unit/client/example", env=variables).stdout
    assert printed.splitlines() == [
        "stored as 3",
        "jobs/resize #1 a.png",
        "jobs/resize #2 b.png",
        "jobs/resize #3 c.png",
    ]


def test_the_demo_loses_nothing():
    result = subprocess.run(
        [CHECKOUT / "tools/demo"],
        env=environment(PSSP_BUILD_DIR=BUILD_DIR),
        capture_output=True,
        text=True,
        timeout=6 * DEADLINE_SECONDS,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "got it and finished it" in result.stdout
    assert "got the 18 chunks stored while it was away" in result.stdout
    assert result.stdout.count("72 intact, 0 missing") == 2
