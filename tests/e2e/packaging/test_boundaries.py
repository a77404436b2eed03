"""tools/checks/boundaries, on small made-up checkouts."""

import subprocess

import pytest

from support import CHECKOUT

HEADERS = [
    "include/pssp/client.h",
    "src/broker/messages/events.h",
    "src/broker/network/core.h",
    "src/broker/persistence/store/log.h",
    "src/broker/threads.h",
    "src/client/engine.h",
    "src/common/base/text.h",
    "src/pairing/commands/commands.h",
    "src/pairing/relay/relay.h",
    "tests/unit/support/files.h",
]


def check(checkout, source, line):
    for name, text in {**dict.fromkeys(HEADERS, ""), source: f"#include <vector>\n{line}\n"}.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    return subprocess.run([CHECKOUT / "tools/checks/boundaries", checkout], capture_output=True, text=True)


@pytest.mark.parametrize(
    "source, line",
    [
        ("src/broker/network/a.cpp", '#include "broker/persistence/store/log.h"'),
        ("src/broker/network/a.cpp", "#include <broker/persistence/store/log.h>"),
        ("src/broker/network/pssp/a.h", '#include "../../persistence/store/log.h"'),
        ("src/broker/control/a.cpp", '  #  include "broker/messages/../network/core.h"  // Why not.'),
        ("src/broker/persistence/a.cpp", '#include "broker/threads.h"'),
        ("src/broker/messages/a.h", '#include "broker/network/core.h"'),
        ("src/common/io/a.h", '#include "pssp/client.h"'),
        ("src/push_gateway/a.cpp", '#include "client/engine.h"'),
        ("src/cli/a.cpp", '#include "pairing/relay/relay.h"'),
        ("src/client/a.cpp", '#include "unit/support/files.h"'),
        ("include/pssp/a.h", '#include "common/base/text.h"'),
    ],
)
def test_a_crossing_fails_with_its_file_and_line(tmp_path, source, line):
    result = check(tmp_path, source, line)
    assert result.returncode == 1 and result.stderr.startswith(f"{source}:2: may not include ")


@pytest.mark.parametrize(
    "source, line",
    [
        ("src/broker/network/a.cpp", '#include "broker/messages/events.h"'),
        ("src/broker/network/pssp/a.cpp", '#include "../core.h"'),
        ("src/broker/a.cpp", '#include "broker/network/core.h"'),
        ("src/cli/a.cpp", '#include "pairing/commands/commands.h"'),
        ("src/common/io/a.h", '// #include "broker/threads.h"'),
    ],
)
def test_what_the_design_allows_passes(tmp_path, source, line):
    result = check(tmp_path, source, line)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_new_program_must_be_given_its_boundaries(tmp_path):
    result = check(tmp_path, "src/newcomer/main.cpp", "")
    assert result.returncode == 1 and "src/newcomer/main.cpp: belongs to no part" in result.stderr
