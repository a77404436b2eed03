"""How much memory a broker's process takes."""

import re
from pathlib import Path
from typing import Optional

import pytest

from .broker import Broker


def resident_bytes(broker: Broker, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{broker.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024


def start_measuring(broker: Broker) -> Optional[int]:
    """Resets the kernel's record of the peak, and returns what is resident now."""
    if re.search(rb"__[at]san_init", Path(f"/proc/{broker.pid}/exe").read_bytes()):
        return None
    Path(f"/proc/{broker.pid}/clear_refs").write_text("5")
    return resident_bytes(broker)


def assert_peak_grew_less(broker: Broker, before: Optional[int], limit: int) -> None:
    if before is None:
        pytest.skip("a sanitizer's allocator hides the broker's use of memory")
    else:
        grown = resident_bytes(broker, "VmHWM") - before
        assert grown < limit, f"the peak grew by {grown} bytes"
