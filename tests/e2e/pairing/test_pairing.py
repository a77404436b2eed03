"""`pssp pair send` and `pssp pair receive`, as two processes with a relay between them."""

import os
import pty
import re
import select
import signal
import socket
import stat
import subprocess
import termios
import unicodedata

import pytest

from support import DEADLINE_SECONDS, make_certificates, program, run
from support.config import ReservedPort

pytest_plugins = ["support.pairing.processes"]


@pytest.fixture
def dead_url():
    port = ReservedPort()
    yield f"ws://{port.address}"
    port.release()


def failure_of(*arguments, **options):
    result = run("pssp", "pair", *arguments, status=None, **options)
    [line] = result.stderr.splitlines()
    assert result.returncode > 0 and result.stdout == ""
    return line


def scan(image):
    return subprocess.run(["zbarimg", "--quiet", "--nodbus", image], capture_output=True, text=True,
                          check=True).stdout.strip()


def test_a_file_moves_privately(rig):
    source, target = rig.meet(rig.relay().url)
    rig.approve(source, target)
    assert rig.output.read_text() == rig.SECRET
    assert stat.S_IMODE(rig.output.stat().st_mode) == 0o600
    assert os.listdir(rig.output.parent) == [rig.output.name]
    for device in (source, target):
        assert 'the file "token.txt" (43 bytes)' in device.output
        assert rig.SECRET not in device.output


def test_over_tls_only_with_a_trusted_certificate(rig):
    files = make_certificates(rig.folder)
    relay = rig.relay("--certificate", files.certificate_file, "--private-key", files.private_key_file)
    assert "certificate is not trusted" in failure_of("send", "--relay", relay.url, "--file", rig.secret_file)
    rig.secret_file.write_bytes(bytes(range(256)))
    source = rig.send(relay.url.replace("127.0.0.1", "localhost"), "--relay-ca", files.ca_file)
    rig.approve(source, rig.receive(source.uri, "--relay", relay.url, "--relay-ca", files.ca_file))
    assert rig.output.read_bytes() == bytes(range(256))


def test_a_certificate_for_another_host_is_refused(rig):
    files = make_certificates(rig.folder, host="other.example")
    relay = rig.relay("--certificate", files.certificate_file, "--private-key", files.private_key_file)
    for url in (relay.url, relay.url.replace("127.0.0.1", "localhost")):
        assert "mismatch" in failure_of("send", "--relay", url, "--relay-ca", files.ca_file,
                                        "--file", rig.secret_file)


def test_several_relays_survive_the_loss_of_one(rig, dead_url):
    first, second = rig.relay(), rig.relay()
    source, target = rig.meet(dead_url, "--relay", first.url, "--relay", second.url)
    assert source.uri.count("relay=") == 2 and f"Skipping relay {dead_url}" in source.output
    first.stop()
    rig.approve(source, target)


def test_zbarimg_reads_the_png_which_then_goes(rig):
    image = rig.folder / "code.png"
    source = rig.send(rig.relay().url, "--png", image)
    assert "QR-Code:" + source.uri == scan(image)
    assert stat.S_IMODE(image.stat().st_mode) == 0o600
    rig.approve(source, rig.receive(scan(image)))
    assert not image.exists()


def test_zbarimg_reads_the_terminal_drawing(rig):
    source = rig.send(rig.relay().url)
    uri = source.uri
    lines = re.findall("\x1b\\[30;107m(.*)\x1b\\[0m", source.output)
    assert len(lines[0]) <= 80
    rows = [bytes(0 if cell in dark else 255 for cell in line for _ in range(4))
            for line in lines for dark in ("▀█", "▄█") for _ in range(4)]
    image = rig.folder / "screen.pgm"
    image.write_bytes(f"P5 {len(rows[0])} {len(rows)} 255\n".encode() + b"".join(rows))
    assert scan(image) == "QR-Code:" + uri


def dark_sixths(character):
    """Numbered from 1 in reading order, as in the characters' Unicode names."""
    older = {" ": "", "▌": "135", "▐": "246", "█": "123456"}
    return older[character] if character in older else unicodedata.name(character).split("SEXTANT-")[1]


def test_the_drawing_stays_whole_in_a_window_of_80_by_24(rig):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [program("pssp"), "pair", "send", "--relay", rig.relay().url, "--file", rig.secret_file]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as source:
        shown, lines = b"", []
        try:
            # A square of modules is whole once it has as many rows as columns.
            while not lines or 3 * len(lines) < 2 * len(lines[0]) - 1:
                assert select.select([screen], [], [], DEADLINE_SECONDS)[0], shown
                shown += os.read(screen, 65536)
                lines = re.findall("\x1b\\[30;107m(.*)\x1b\\[0m\r\n", shown.decode(errors="ignore"))
        finally:
            source.kill()
            os.close(screen)
            os.close(terminal)
    assert len(lines) < 24 and len(lines[0]) <= 80 and shown.endswith(b"\x1b[0m\r\n")
    # A character is twice as high as it is wide: 6 by 12 pixels.
    rows = [bytes(0 if sixth in dark_sixths(cell) else 255 for cell in line for sixth in pixels)
            for line in lines for pixels in ("111222", "333444", "555666") for _ in range(4)]
    image = rig.folder / "screen.pgm"
    image.write_bytes(f"P5 {len(rows[0])} {len(rows)} 255\n".encode() + b"".join(rows))
    assert scan(image) == "QR-Code:" + re.search(r"nostrpair://\S+", shown.decode())[0]


@pytest.mark.parametrize("word, cause", [("n", "refused on"), ("", "refused on"), ("yellow", "refused on"),
                                         ("d", "mismatch")])
@pytest.mark.parametrize("at_source", [True, False])
def test_anything_but_yes_ends_both_sides(rig, at_source, word, cause):
    source, target = rig.meet(rig.relay().url)
    if not at_source:
        source.answer("y")
    refusing, other = (source, target) if at_source else (target, source)
    refusing.answer(word)
    assert cause in refusing.finish(1) and "this device" in refusing.finish(1)
    assert cause in other.finish(1) and "the other device" in other.finish(1)
    rig.assert_nothing_written()


def test_the_end_of_input_refuses(rig):
    source = rig.send(rig.relay().url, stdin=subprocess.DEVNULL)
    target = rig.receive(source.uri)
    assert "refused on the other device" in target.finish(1)
    source.finish(1)


def test_a_yes_typed_before_the_code_does_not_count(rig):
    keyboard, terminal = pty.openpty()
    source = rig.send(rig.relay().url, stdin=terminal)
    os.write(keyboard, b"y\n")
    assert os.read(keyboard, 10).startswith(b"y")
    target = rig.receive(source.uri)
    source.expect(r"\[y\]es")
    os.write(keyboard, b"n\n")
    assert "refused on the other device" in target.finish(1) and "offers" not in target.output
    os.close(keyboard)
    os.close(terminal)


def test_an_interrupt_reaches_the_other_side(rig):
    source, target = rig.meet(rig.relay().url)
    target.process.send_signal(signal.SIGINT)
    assert "interrupted" in target.finish(1)
    assert "refused on the other device" in source.finish(1)


def test_nobody_comes(rig):
    source = rig.send(rig.relay().url, "--timeout", 2)
    assert "timed out waiting for a device" in source.finish(1)
    assert "no longer waiting" in rig.receive(source.uri).finish(1)


def test_nobody_answers(rig):
    source = rig.send(rig.relay().url)
    assert "timed out waiting for an answer" in rig.receive(source.uri, "--timeout", 2).finish(1)
    assert "timed out on the other device" in source.finish(1)
    rig.assert_nothing_written()


def test_a_slow_target_leaves_it_unconfirmed_and_may_still_accept(rig):
    source, target = rig.meet(rig.relay().url, "--step-timeout", 1)
    source.answer("y")
    assert source.finish().startswith("Sent, unconfirmed")
    target.answer("y")
    target.finish()
    assert rig.output.read_text() == rig.SECRET


def test_the_relay_goes_away(rig):
    relay = rig.relay()
    devices = rig.meet(relay.url)
    relay.stop()
    for device in devices:
        assert f"failed at relay {relay.url}" in device.finish(1)
    rig.assert_nothing_written()


def test_an_existing_file_is_never_overwritten(rig):
    source, target = rig.meet(rig.relay().url)
    rig.output.write_text("older")
    assert "already exists" in failure_of("receive", source.uri, "--output", rig.output)
    source.answer("y")
    target.answer("y")
    assert "already exists" in target.finish(1)
    assert "could not store" in source.finish(1)
    assert [path.read_text() for path in rig.output.parent.iterdir()] == ["older"]


def test_the_largest_payload_passes_and_one_byte_more_is_refused_at_once(rig):
    relay = rig.relay()
    rig.secret_file.write_text("x" * 2506)
    assert "too large for the relay" in failure_of("send", "--relay", relay.url, "--file", rig.secret_file)
    rig.secret_file.write_text("x" * 2505)
    rig.approve(*rig.meet(relay.url))


def test_a_larger_payload_needs_a_relay_that_allows_it(rig):
    rig.secret_file.write_text("x" * 60_000)
    source, target = rig.meet(rig.relay().url, "--relay-message-bytes", 100_000)
    source.answer("y")
    assert "may be too large" in source.finish(1)
    roomy = rig.relay("--max-message-bytes", 100_000)
    rig.approve(*rig.meet(roomy.url, "--relay-message-bytes", 100_000))
    assert rig.output.read_text() == "x" * 60_000


def test_an_unreachable_or_silent_relay(rig, dead_url):
    line = failure_of("send", "--relay", dead_url, "--file", rig.secret_file)
    assert f"{dead_url}: Connection refused" in line
    uri = rig.send(rig.relay().url).uri
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"ws://127.0.0.1:{silent.getsockname()[1]}"
        line = failure_of("receive", uri, "--relay", url, "--connect-timeout", 1, "-o", rig.output)
    assert "answer" in line
    rig.assert_nothing_written()


def test_bad_input_ends_with_one_line(rig, dead_url):
    send, receive = ["send", "--relay", dead_url], ["receive", "--output", rig.output]
    for arguments, cause in [
        (receive, "no pairing URI"),
        ([*receive, "https://example"], "malformed pairing URI"),
        ([*receive, "nostrpair://ab?secret=cd&v=2"], "update"),
        (["receive", "--output", rig.folder / "absent" / "file"], "No such file"),
        (["send", "--file", rig.secret_file], "--relay"),
        (["send", "--file", rig.secret_file, "--relay", "relay"], "ws://"),
        (send, "--profile"),
        ([*send, "--file", rig.secret_file, "--profile", rig.secret_file], "exactly one"),
        ([*send, "--file", rig.secret_file, "--publish", "a"], "--provision"),
        ([*send, "--file", rig.folder / "absent"], "No such file"),
        ([*send, "--file", "/dev/null"], "empty"),
        ([*send, "--file", "/dev/zero"], "65535"),
        ([*send, "--profile", rig.secret_file], "not valid TOML"),
        ([*send, "--file", rig.secret_file, "--png", rig.secret_file], "already exists"),
    ]:
        assert cause in failure_of(*arguments), arguments
    rig.assert_nothing_written()
