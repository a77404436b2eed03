"""A broker whose standard error is a pipe that nobody reads."""

import fcntl
import json
import os
import select
import signal
import subprocess

import pytest

from support import DEADLINE_SECONDS, wait_until
from support.programs import program

WARNINGS_PER_RELOAD = 255


class PipedBroker:
    """Each reload logs WARNINGS_PER_RELOAD long warnings, and then that it has reloaded."""

    def __init__(self, broker):
        self.broker = broker
        broker.settings["rate_limits"] = [{"messages_per_second": 1000}] * (WARNINGS_PER_RELOAD + 1)
        broker.config_file = broker.folder / ("long" * 60)
        broker.write_config()
        self.reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        command = [program("pssp-broker"), "serve", "--config", broker.config_file]
        self.process = subprocess.Popen(command, stderr=writer)
        os.close(writer)
        self.unread = b""
        self.reloads = 0

    def read_until(self, words):
        """The lines up to and including the first with these words."""
        lines = []
        while not lines or words not in lines[-1]["message"]:
            while b"\n" not in self.unread:
                assert select.select([self.reader], [], [], DEADLINE_SECONDS)[0]
                chunk = os.read(self.reader, 1 << 16)
                assert chunk, f"the log ended without {words!r}"
                self.unread += chunk
            line, _, self.unread = self.unread.partition(b"\n")
            lines.append(json.loads(line))
        return lines

    def reload(self):
        self.reloads += 1
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.broker.metrics()["pssp_reloads_total"] == self.reloads, "the reload")

    def dropped(self):
        return self.broker.metrics()["pssp_log_dropped_total"]


@pytest.fixture
def piped(make_broker):
    piped = PipedBroker(make_broker(start=False, metrics=True, log={"format": "json"}))
    try:
        piped.read_until("ready")
        yield piped
    finally:
        piped.process.kill()
        piped.process.wait()
        os.close(piped.reader)


def test_logins_and_a_stop_are_served_while_the_pipe_is_full(piped):
    piped.reload()
    piped.broker.connect(piped.broker.provision()).disconnect()
    piped.process.terminate()
    assert piped.process.wait(DEADLINE_SECONDS) == 0


def test_every_line_is_written_or_counted_as_dropped(piped):
    while piped.dropped() == 0:
        assert piped.reloads < 30
        piped.reload()
    dropped = piped.dropped()

    lines = piped.read_until("were dropped")
    piped.process.terminate()
    lines += piped.read_until("stopped")[:-2]
    reports = [line["dropped"] for line in lines if "dropped" in line]
    assert sum(reports) == dropped
    assert len(lines) - len(reports) + dropped == piped.reloads * (WARNINGS_PER_RELOAD + 1)


def test_what_is_queued_at_a_stop_is_still_written(piped):
    piped.reload()
    piped.process.terminate()
    lines = piped.read_until("stopped")
    assert len(lines) == WARNINGS_PER_RELOAD + 3
    assert piped.process.wait(DEADLINE_SECONDS) == 0
