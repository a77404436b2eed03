"""`pssp-pair-relay`, and `pssp pair` with a person at the keyboard."""

import contextlib
import os
import re
import subprocess

import pytest

from support import DEADLINE_SECONDS, program, unique, wait_until
from support.process import ServerProcess
from support.programs import assert_no_sanitizer_report


class Relay(ServerProcess):
    def __init__(self, folder, *flags):
        super().__init__(folder / f"{unique('relay')}.log")
        self.launch([str(program("pssp-pair-relay")), "--bind", "127.0.0.1:0", *map(str, flags)])
        found = re.search(r"wss?://127\.0\.0\.1:(\d+)", self.log)
        self.url, self.port = found[0], int(found[1])


class Device:
    def __init__(self, folder, command, env=None, stdin=subprocess.PIPE):
        self._out, self._err = (folder / unique(name) for name in ("stdout", "stderr"))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(list(map(str, command)), stdin=stdin, stdout=out, stderr=err,
                                            env={**os.environ, **(env or {})}, bufsize=0)

    @property
    def output(self):
        return self._out.read_text() + self._err.read_text(errors="replace")

    def expect(self, pattern):
        def find():
            running = self.process.poll() is None
            found = re.search(pattern, self.output)
            assert found or running, f"exited without printing {pattern!r}:\n{self.output}"
            return found

        return wait_until(find, repr(pattern))

    @property
    def uri(self):
        return self.expect(r"nostrpair://\S+v=1")[0]

    @property
    def code(self):
        return "".join(self.expect(r"Code: (\d{3}) (\d{3})").groups())

    def type(self, line):
        self.process.stdin.write(line.encode() + b"\n")

    def answer(self, word):
        self.expect(r"\[y\]es")
        self.type(word)

    def finish(self, status=0):
        """Waits for the exit, and returns the last line."""
        assert self.process.wait(DEADLINE_SECONDS) == status, self.output
        assert_no_sanitizer_report(self.output)
        return self.output.splitlines()[-1]

    def stop(self):
        self.process.kill()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()


class Rig:
    """Starts processes for one test, and ends them after it."""

    SECRET = "s3cret-" + "x" * 36

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.secret_file = folder / "token.txt"
        self.secret_file.write_text(self.SECRET)
        (folder / "new").mkdir()
        self.output = folder / "new" / "received"

    def relay(self, *flags):
        relay = Relay(self.folder, *flags)
        self._stack.callback(relay.finish)
        return relay

    def start(self, *command, **options):
        device = Device(self.folder, command, **options)
        self._stack.callback(device.stop)
        return device

    def send(self, url, *flags, **options):
        what = [] if {"--file", "--profile", "--provision"} & set(flags) else ["--file", self.secret_file]
        return self.start(program("pssp"), "pair", "send", "--relay", url, *what, *flags, **options)

    def receive(self, uri, *flags):
        device = self.start(program("pssp"), "pair", "receive", "--output", self.output, *flags)
        device.type(uri)
        return device

    def meet(self, url, *flags, **options):
        """A source and a target that show the same code."""
        source = self.send(url, *flags, **options)
        target = self.receive(source.uri)
        assert source.code == target.code
        return source, target

    @staticmethod
    def approve(source, target):
        for device in (source, target):
            device.answer("y")
        assert target.finish().startswith("Paired: ")
        assert source.finish().startswith("Paired: ")

    def assert_nothing_written(self):
        assert not list(self.output.parent.iterdir())


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(tmp_path, stack)
