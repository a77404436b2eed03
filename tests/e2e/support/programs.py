"""Finds and runs the built programs."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any, Optional, Sequence, Union

from .waiting import DEADLINE_SECONDS

CHECKOUT = Path(__file__).resolve().parents[3]
BUILD_DIR = Path(os.environ.get("PSSP_BUILD_DIR", CHECKOUT / "build")).resolve()

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")


def program(name: str) -> Path:
    path = BUILD_DIR / name
    assert path.exists(), f"{path} is not built; build it, or point PSSP_BUILD_DIR at a build that has it"
    return path


def vectors_folder() -> Path:
    """Other people's test vectors live beside the checkout, and may be absent."""
    return Path(os.environ.get("PSSP_VECTORS", CHECKOUT.parent / "shared" / "vectors"))


def assert_no_sanitizer_report(output: str) -> None:
    if report := _SANITIZER_REPORT.search(output):
        raise AssertionError("sanitizer report:\n" + output[report.start() :][:8000])


def run(
    name: str,
    *arguments: Union[str, int, Path],
    status: Optional[int] = 0,
    prefix: Sequence[str] = (),
    **options: Any,
) -> "subprocess.CompletedProcess[str]":
    """Runs a built program to its end and checks its exit status, unless `status` is None.

    `options` (input, env, cwd...) go to subprocess.run.
    """
    command = [*prefix, str(program(name)), *map(str, arguments)]
    options.setdefault("input", "")
    options.setdefault("timeout", 2 * DEADLINE_SECONDS)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert_no_sanitizer_report(result.stderr)
    assert status in (None, result.returncode), f"{command} exited with {result.returncode}:\n{result.stderr}"
    return result
