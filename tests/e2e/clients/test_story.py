"""The example that has every part in it."""

import re

import pytest

from support.programs import BUILD_DIR, assert_no_sanitizer_report

from .support import CHECKOUT, PYTHON, check_output


@pytest.mark.slow
@pytest.mark.usefixtures("node_built")
def test_a_recording_survives_the_death_of_the_recorder_a_worker_and_the_broker(tmp_path):
    folder = tmp_path / "story"
    told = check_output(*PYTHON, CHECKOUT / "tools/examples/story/story.py", "--build", BUILD_DIR,
                        "--folder", folder)
    original = (folder / "tone.wav").read_bytes()
    (rebuilt,) = folder.glob("*-take1.wav")
    assert rebuilt.read_bytes() == original

    kills = [int(at) for at in re.findall(r"Killed .* at byte (\d+)", told)]
    assert len(kills) == 2 and max(kills) < len(original), "both must fall within the recording"
    outage = re.search(r"(\d+) bytes .* not acknowledged.* (\d+) bytes only in", told)
    lost, spooled = map(int, outage.groups())
    assert lost > 0 and spooled > 0, "the recorder must die with both"
    assert "nothing is stored twice" in told
    logs = {log.stem: log.read_text() for log in folder.glob("*.log")}
    assert not any("Traceback" in log for log in logs.values()), "a chunk came out of order"
    assert_no_sanitizer_report("".join(logs.values()))
