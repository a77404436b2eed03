"""`pssp pub --spool`, `pssp flush` and publish IDs."""

import json
import subprocess

import pytest

from clients.relay import Relay
from support import payloads

from .support import pssp, refusal


@pytest.fixture
def relay(broker):
    with Relay(broker.port()) as started:
        yield started


@pytest.fixture
def spooling(broker, feed, relay, tmp_path):
    return ["--spool", tmp_path / "spool", "--profile", broker.profile(feed.owner, address=relay.address)]


def test_what_is_published_during_an_outage_is_sent_by_a_later_run(feed, relay, spooling):
    viewer = feed.watch()
    relay.go_down()
    assert "holds 2 messages" in pssp("pub", feed.topic, "--lines", *spooling, input="a\nb\n").stderr
    assert "holds 2 messages" in pssp("flush", "--timeout", 1, *spooling, status=1).stderr
    relay.refusing = False
    assert pssp("pub", feed.topic, "c", *spooling).stderr == ""
    assert pssp("flush", *spooling).stderr == ""
    assert payloads(viewer.consume(3)) == ["a", "b", "c"]
    feed.expect_sentinel(viewer)


def test_a_kill_after_a_lost_receipt_doubles_nothing(feed, relay, spooling, start):
    viewer = feed.watch()
    writer = start("pub", feed.topic, "--lines", *spooling, stdin=subprocess.PIPE, bufsize=0)
    writer.process.stdin.write(b"a\n")
    viewer.consume(1)
    assert "spool_in_use" in refusal("flush", *spooling)
    relay.mute()
    writer.process.stdin.write(b"b\n")
    viewer.consume(1)
    writer.kill()
    writer.process.stdin.close()
    pssp("flush", *spooling)
    feed.expect_sentinel(viewer)


def test_a_full_spool_waits_for_the_broker_and_then_says_what_it_did_not_take(feed, relay, spooling):
    lines, small = [f"{n:0500}" for n in range(12)], ["--spool-max-bytes", 2000, "--timeout"]
    viewer = feed.watch()
    pssp("pub", feed.topic, "--lines", *small, 30, *spooling, input="\n".join(lines))
    assert payloads(viewer.consume(12)) == lines
    relay.go_down()
    failed = pssp("pub", feed.topic, "--lines", *small, 1, *spooling, input="\n".join(lines), status=1)
    assert "holds 3 messages, and did not take 9 messages" in failed.stderr


def test_flush_does_not_take_a_misspelt_folder_for_an_empty_spool(profile, tmp_path):
    assert "no spool" in refusal("flush", "--spool", tmp_path / "absent", "--profile", profile)


def test_numbered_lines_can_be_published_again(feed, profile):
    command = ["pub", feed.topic, "--lines", "--json", "--producer-id", "import", "--publish-id", 1]
    pssp(*command, "--profile", profile, input="a\nb\n")
    printed = pssp(*command, "--profile", profile, input="a\nb\nc\n").stdout
    assert [json.loads(line)["sequence"] for line in printed.splitlines()] == [0, 0, 3]
