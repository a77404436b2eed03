"""The command under the signals and descriptors that it may inherit or be sent."""

import fcntl
import os
import signal
import subprocess
import sys
import termios

import pytest

from support import Feed, wait_until

from .support import GATED_JOB, refusal, started


def test_ctrl_c_lets_the_running_job_finish(broker, feed, subscribe, tmp_path):
    group = feed.group()
    feed.publish("a")
    worker = subscribe(feed.filter, broker.profile(group.principal), "--exec", GATED_JOB)
    wait_until(lambda: started(tmp_path), "the job")
    os.killpg(worker.process.pid, signal.SIGINT)
    worker.wait_for_remark("stopping")
    (tmp_path / "go").touch()
    assert worker.finish() == b"a"
    feed.wait_for_cursor(backlog=0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_what_ends_the_command_at_once_ends_its_jobs(feed, profile, subscribe, ending):
    worker = subscribe(feed.filter, profile, "--exec", "echo began; exec sleep 60", stdout=subprocess.PIPE)
    feed.publish("a")
    with worker.process.stdout as output:
        assert output.readline() == b"began\n"
        worker.process.terminate()
        worker.wait_for_remark("stopping")
        worker.process.send_signal(ending)
        assert worker.process.communicate(timeout=30) == (b"", None)  # The job held the pipe too.
    assert worker.process.returncode == -ending


def test_a_job_that_the_supervisor_stops_too_is_not_charged(broker, feed, subscribe):
    group = feed.group()
    feed.publish("a")
    worker = subscribe(feed.filter, broker.profile(group.principal), "--exec", "echo $$; exec sleep 60")
    job = int(wait_until(lambda: worker.output, "the job"))
    worker.process.terminate()
    worker.wait_for_remark("stopping")
    os.kill(job, signal.SIGTERM)
    worker.finish()
    assert group.join().next().attempt == 1


def test_ignored_and_blocked_signals_harm_neither_it_nor_its_jobs(feed, profile, subscribe):
    def spoil():
        for number in (signal.SIGCHLD, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    job = "exec grep -E '^Sig(Blk|Ign)' /proc/self/status"
    worker = subscribe(feed.filter, profile, "--exec", job, preexec_fn=spoil)
    feed.publish("a")
    wait_until(lambda: worker.output, "the job")
    feed.wait_for_cursor(backlog=0)
    worker.process.terminate()
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in worker.finish().splitlines()] == [0, 0]


def test_a_closed_output_is_refused_before_anything_is_taken(feed, profile):
    line = refusal("sub", feed.filter, "--profile", profile, preexec_fn=lambda: os.close(1))
    assert "standard output" in line
    assert feed.cursors() == []


def test_closed_input_and_errors_do_not_become_the_connection(feed, profile, start):
    line = refusal("pub", feed.topic, "--lines", "--profile", profile, preexec_fn=lambda: os.close(0))
    assert "standard input" in line
    feed.publish("a")
    flags = ["--from", "earliest", "--count", 1, "--format", "raw", "--profile", profile]
    assert start("sub", feed.filter, *flags, preexec_fn=lambda: (os.close(0), os.close(2))).finish() == b"a"


@pytest.mark.parametrize("flags", [[], ["--exec", "cat; echo"]])
def test_it_ends_with_its_reader(feed, profile, subscribe, flags):
    reader = subscribe(feed.filter, profile, *flags, stdout=subprocess.PIPE)
    feed.publish("first")
    with reader.process.stdout as output:
        assert output.readline().endswith(b"first\n")
    reader.finish(status=1)


def test_descriptors_that_do_not_block_are_waited_for(feed, profile, start, subscribe):
    def unblock():
        os.set_blocking(0, False)
        os.set_blocking(1, False)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "preexec_fn": unblock}
    reader = subscribe(feed.filter, profile, "--count", 1, "--format", "raw", **pipes)
    writer = start("pub", feed.topic, "--file", "-", "--profile", profile, **pipes)
    writer.process.communicate(b"x" * 500_000, timeout=30)
    assert reader.process.communicate(timeout=30)[0] == b"x" * 500_000
    writer.finish()
    reader.finish()


@pytest.mark.parametrize("ending", ["timeout", "sigterm"])
def test_pub_says_how_many_lines_were_not_stored(make_broker, start, ending):
    feed = Feed(make_broker())
    # The timeout also applies to the first line, which must be stored.
    flags = ["--lines", "--json", "--timeout", 3, "--profile", feed.broker.profile(feed.owner)]
    writer = start("pub", feed.topic, *flags, stdin=subprocess.PIPE, bufsize=0)
    with writer.process.stdin as lines:  # It stays open, as behind `tail -f`.
        lines.write(b"a\n")
        wait_until(lambda: writer.output, "the first receipt")
        feed.broker.kill()
        lines.write(b"b\nc\n")
        if ending == "sigterm":
            wait_until(lambda: unread_bytes(lines) == 0, "the lines to be read")
            writer.process.terminate()
        writer.finish(status=1)
    assert "2 messages not stored" in writer.errors.splitlines()[-1]


def test_the_wrong_kind_of_listener_is_named(make_broker):
    broker = make_broker(tls=True, limits={"login_timeout_seconds": 1})
    profile = broker.profile(broker.admin, address=broker.ports["tls"].address)
    assert "security matches" in refusal("pub", "t", "x", "--profile", profile)


def unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
