"""Steers one client through the small program in drivers/ that is written in its language.

A command is a line of JSON with `id` and `do`. Its answer has that `id`, and `result` or `error`; commands
that wait for the broker may be answered out of turn. A line with `event` reports a `message`, a `gap`, a
`retainedEnd`, a subscription that `ended` in an error or `finished` without one, a `notice` that no call
awaits, or that the client `failed` for good. Payloads are hex. No driver settles a message unless it is told
to, or runs a handler: `work` reports each payload as `handling`, dies of "poison", lingers over a first
"slow" and throws at "fail", and `respond` answers "re: <payload>" but fails on "fail". `typed` makes one of
the management client's own calls, and names the members of its result as the protocol does.
"""

import itertools
import json
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import program

from .support import PYTHON, Program

_DRIVERS = Path(__file__).parent / "drivers"
COMMANDS = {
    "cpp": lambda: [program("client-driver")],
    "python": lambda: [*PYTHON, _DRIVERS / "python_driver.py"],
    "node": lambda: ["node", _DRIVERS / "node_driver.mjs"],
}


class ClientError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code = error["code"]
        self.message = error["message"]


@contextmanager
def fails_with(*codes):
    with pytest.raises(ClientError) as caught:
        yield caught
    assert caught.value.code in codes, caught.value


class Driver(Program):
    def __init__(self, language, **variables):
        super().__init__(*COMMANDS[language](), **variables)
        self._ids = itertools.count(1)
        self._unclaimed = []
        self._was_killed = False

    def __exit__(self, kind, *rest):
        try:
            if kind is None and not self._was_killed:  # An orderly end is when LeakSanitizer reports.
                self.process.stdin.close()
                self.finish()
        finally:
            super().__exit__(kind, *rest)

    def kill(self):
        self.process.kill()
        self.expect_to_be_killed()

    def expect_to_be_killed(self):
        self._was_killed = True
        self.finish(-signal.SIGKILL)

    def start(self, do, **members):
        command_id = next(self._ids)
        self.tell(json.dumps({"id": command_id, "do": do, **members}))
        return command_id

    def result(self, command_id):
        answer = self._claim("id", command_id)
        if "error" in answer:
            raise ClientError(answer["error"])
        return answer["result"]

    def call(self, do, **members):
        return self.result(self.start(do, **members))

    def pending(self, member, value):
        """The lines that have come with this member, and are not claimed yet."""
        while self.lines:
            self._unclaimed.append(json.loads(self.lines.pop(0)))
        return [line for line in self._unclaimed if line.get(member) == value]

    def event(self, name):
        return self._claim("event", name)

    def wait_for_notice(self, code):
        """Skips the others, such as those of lost connections."""
        while self.event("notice")["code"] != code:
            pass

    def message(self):
        message = self.event("message")
        return {**message, "payload": bytes.fromhex(message["payload"])}

    def ack(self, message):
        self.call("ack", handle=message["handle"])

    def consume(self, count):
        messages = []
        for _ in range(count):
            messages.append(self.message())
            self.start("ack", handle=messages[-1]["handle"])
        return messages

    def start_publish(self, topic, payloads, **options):
        """Pipelines the payloads. The result's `receipts` has a receipt or an `error` for each."""
        encoded = [(body.encode() if isinstance(body, str) else body).hex() for body in payloads]
        return self.start("publish", topic=topic, payloads=encoded, **options)

    def publish_all(self, topic, payloads, **options):
        return self.result(self.start_publish(topic, payloads, **options))["receipts"]

    def publish(self, topic, payload="", **options):
        return self.receipt(self.start_publish(topic, [payload], **options))

    def receipt(self, command_id):
        (receipt,) = self.result(command_id)["receipts"]
        if "error" in receipt:
            raise ClientError(receipt["error"])
        return receipt

    def subscribe(self, topic_filter, **options):
        return self.call("subscribe", filter=topic_filter, **{"workerId": "w", "window": 16, **options})

    def events(self, *names):
        """Claims the lines with these events that have come, in their order."""
        self.pending("event", None)
        lines = [line for line in self._unclaimed if line.get("event") in names]
        self._unclaimed = [line for line in self._unclaimed if line.get("event") not in names]
        return lines

    def _claim(self, member, value):
        line = self.wait_until(lambda: self.pending(member, value), f"{member} {value}")[0]
        self._unclaimed.remove(line)
        return line
