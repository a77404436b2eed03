"""Tests wait for conditions. The deadline only decides how long a failure takes."""

import os
import time
from typing import Callable, Optional, TypeVar

DEADLINE_SECONDS = float(os.environ.get("PSSP_TEST_DEADLINE", "30"))
# Between two looks at a condition. A benchmark that times one lowers it.
longest_pause_seconds = 0.1
EXHAUSTIVE = os.environ.get("PSSP_TEST_EXHAUSTIVE") == "1"

T = TypeVar("T")


def wait_until(condition: Callable[[], Optional[T]], what: str, seconds: float = DEADLINE_SECONDS) -> T:
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g} s for {what}")
        pause = min(pause, longest_pause_seconds)
        time.sleep(pause)
        pause *= 1.5
    return value
