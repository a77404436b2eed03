"""Follows a page of the manual in one shell, as its reader would.

| Block | The reader |
|---|---|
| `sh` | Runs it. No command may fail, unless the page shows an error of `pssp` as its output |
| `text`, after an `sh` block | Waits until those lines have appeared, in that order. `…` is any text |
| One that begins with a comment `Add to FILE` or `Save as FILE` | Does that |

The only change is that the page's ports are replaced by free ones.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Iterable, Iterator

from support import DEADLINE_SECONDS, wait_until
from support.config import ReservedPort
from support.programs import BUILD_DIR, CHECKOUT, assert_no_sanitizer_report

from .pages import Block

PORTS = re.compile(r"\b(1883|6688|6689|6690|8083|8883)\b")
FILE_COMMENT = re.compile(r"(?:#|<!--) (Add to|Save as) (\S+)")
FINISHED, FAILED = "[the block has finished]", "[a command has failed]"


def shows(output: str, expected: str) -> bool:
    lines = (" ".join(line.split()) for line in output.splitlines())
    wanted = (" ".join(line.split()) for line in expected.splitlines())
    patterns = (".*".join(map(re.escape, line.split("…"))) for line in wanted)
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Reader:
    """Starts in the checkout. At the end of `with`, whatever the page has left running is killed."""

    def __init__(self, folder: Path) -> None:
        self._script, self._terminal = folder / "block.sh", folder / "terminal"
        self._ports: dict[str, ReservedPort] = defaultdict(ReservedPort)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PSSP_")}
        with self._terminal.open("ab") as terminal:
            self._shell = subprocess.Popen(
                ["bash", "-o", "pipefail"], cwd=CHECKOUT, text=True, start_new_session=True,
                env={**inherited, "PSSP_BUILD_DIR": str(BUILD_DIR), "TMPDIR": str(folder),
                     "npm_config_prefer_offline": "true"},
                stdin=subprocess.PIPE, stdout=terminal, stderr=terminal)
        self._type(f"trap 'echo \"{FAILED}\"' ERR")

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()
        for port in self._ports.values():
            port.release()
        print(self.output[-6000:])
        assert_no_sanitizer_report(self.output)

    @property
    def output(self) -> str:
        return self._terminal.read_text(errors="replace")

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self._shell.pid}/cwd").resolve()

    def follow(self, blocks: Iterable[Block]) -> None:
        for _ in self.steps(blocks):
            pass

    def steps(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields each block once it has been dealt with, so that a test can act in between."""
        blocks = list(blocks)
        for block, after in zip(blocks, [*blocks[1:], None]):
            text = PORTS.sub(lambda port: str(self._ports[port[0]].number), block.text)
            if block.language == "sh":
                self._run(text, after.text if after and after.language == "text" else "")
            elif comment := FILE_COMMENT.match(text):
                with (self.folder / comment[2]).open("a" if comment[1] == "Add to" else "w") as file:
                    file.write(text)
            yield block

    def _run(self, script: str, expected: str) -> None:
        start = len(self.output)
        self._script.write_text(script)
        self._type(f". {shlex.quote(str(self._script))} </dev/null; echo '{FINISHED}'")
        wait_until(lambda: FINISHED in self.output[start:], f"the end of:\n{script}", 4 * DEADLINE_SECONDS)
        assert (FAILED in self.output[start:]) == expected.startswith("pssp: "), script + self.output[start:]
        wait_until(lambda: shows(self.output[start:], expected), f"the output:\n{expected}")

    def _type(self, line: str) -> None:
        assert self._shell.stdin
        self._shell.stdin.write(line + "\n")
        self._shell.stdin.flush()
