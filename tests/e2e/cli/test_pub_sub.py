"""`pssp pub` and `pssp sub`."""

import base64
import json
import os
import subprocess

import pytest

from support import Feed, payloads, wait_until

from .support import pssp, refusal


@pytest.mark.parametrize("security", ["aes-only", "tls", "plaintext"])
@pytest.mark.parametrize("qos", [0, 1])
def test_a_message_goes_from_pub_to_sub(broker, feed, subscribe, security, qos):
    profile = broker.profile(feed.owner, security)
    reader = subscribe(feed.filter, profile, "--count", 1, "--qos", qos)
    assert pssp("pub", feed.topic, "héllo", "--qos", qos, variables={"PSSP_PROFILE": profile}).stderr == ""
    assert reader.finish().decode() == f"{feed.topic} héllo\n"


def test_lines_keep_their_order_and_bytes(feed, profile):
    watcher = feed.watch()
    lines = ["first", "", "x" * 200_000, *map(str, range(3000)), "no newline"]
    printed = pssp(
        "pub", feed.topic, "--lines", "--json", "--profile", profile, input="\n".join(lines)
    ).stdout
    assert [json.loads(line)["sequence"] for line in printed.splitlines()] == list(range(1, len(lines) + 1))
    assert payloads(watcher.consume(len(lines))) == lines


def test_each_format_carries_any_bytes(feed, profile, subscribe, tmp_path):
    content = b"\x1b[2J\n" + bytes(range(256)) * 4095
    (tmp_path / "file").write_bytes(content)
    readers = {
        name: subscribe(feed.filter, profile, "--count", 1, "--format", name, "--worker-id", name)
        for name in ("text", "raw", "json")
    }
    pssp("pub", feed.topic, "--file", tmp_path / "file", "--header", "k=a=b", "--profile", profile)
    assert readers["raw"].finish() == content
    assert readers["text"].finish().decode().removesuffix("\n").isprintable()
    message = json.loads(readers["json"].finish())
    assert base64.b64decode(message["payloadBase64"]) == content
    assert (message["sequence"], message["attempt"], message["headers"]) == (1, 1, {"k": "a=b"})


def test_count_acknowledges_what_it_wrote_and_no_more(feed, profile):
    feed.publish(*map(str, range(40)))
    read = ["sub", feed.filter, "--profile", profile, "--format", "json", "--count"]
    printed = pssp(*read, 20, "--from", "earliest").stdout + pssp(*read, 2).stdout
    messages = list(map(json.loads, printed.splitlines()))
    assert [(message["payload"], message["attempt"]) for message in messages] == [
        (str(n), 1) for n in range(22)
    ]
    again = pssp(*read, 1, "--from", f"offset:{messages[5]['offset']}", "--forget").stdout
    assert json.loads(again)["payload"] == "5"
    assert feed.cursors() == []


def test_a_message_that_could_not_be_written_is_not_acknowledged(feed, profile, subscribe):
    read_end, write_end = os.pipe()
    reader = subscribe(feed.filter, profile, "--worker-id", "w", stdout=write_end)
    os.close(read_end)
    os.close(write_end)
    feed.publish("precious")
    reader.finish(status=1)
    assert "standard output" in reader.errors.splitlines()[-1]
    message = feed.watch().next()
    assert (message.payload, message.attempt) == (b"precious", 1)


def test_both_sit_out_a_crash_of_the_broker(make_broker, start, subscribe):
    broker = make_broker()
    feed = Feed(broker)
    profile = broker.profile(feed.owner)
    reader = subscribe(feed.filter, profile, "--format", "raw")
    writer = start("pub", feed.topic, "--lines", "--profile", profile, stdin=subprocess.PIPE, bufsize=0)
    writer.process.stdin.write(b"a\n")
    wait_until(lambda: reader.output == b"a", "the first line")
    broker.kill()
    writer.process.stdin.write(b"b\nc\n")
    writer.process.stdin.close()
    writer.wait_for_remark("reconnecting")
    broker.start()
    writer.finish()
    wait_until(lambda: reader.output.endswith(b"bc"), "the rest")
    reader.process.terminate()
    assert reader.finish() in (b"abc", b"aabc")
    assert feed.publish("d") == [4]


def test_pub_gives_up_on_a_broker_that_stays_away(make_broker, start):
    broker = make_broker()
    feed = Feed(broker)
    # The timeout also applies to the first line, which must be stored.
    flags = ["--lines", "--json", "--timeout", 3, "--profile", broker.profile(feed.owner)]
    writer = start("pub", feed.topic, *flags, stdin=subprocess.PIPE, bufsize=0)
    writer.process.stdin.write(b"a\n")
    wait_until(lambda: writer.output, "the first receipt")
    broker.kill()
    writer.process.stdin.write(b"b\n")
    writer.process.stdin.close()
    assert len(writer.finish(status=1).splitlines()) == 1
    assert "timeout" in writer.errors.splitlines()[-1]


def test_a_subscriber_that_is_taken_over_says_what_to_do(feed, profile, subscribe):
    first = subscribe(feed.filter, profile)
    subscribe(feed.filter, profile)
    first.finish(status=1)
    assert "subscription_taken_over" in first.errors and "--worker-id" in first.errors


def test_connection_failures_say_what_to_check(broker, feed, make_broker):
    def failure(security="aes-only", **overrides):
        return refusal("pub", feed.topic, "x", "--profile", broker.profile(feed.owner, security, **overrides))

    stopped = make_broker(setup=False)
    assert "pin_mismatch" in failure(pins=[stopped.data_key.pin])
    assert "management listener" in failure(address=broker.ports["management"].address)
    assert "broker is running" in failure(address=stopped.ports["aes-only"].address)
    assert "security" in failure("plaintext", address=broker.ports["aes-only"].address)
    assert "security" in failure("tls", address=broker.ports["aes-only"].address)
    assert "server_name" in failure("tls", server_name="elsewhere.test")
    line = failure(password="not-the-password")
    assert "authentication_failed" in line and "not-the-password" not in line


@pytest.mark.parametrize("flags", [["--qos", 0], ["--qos", 1], ["--json"]])
def test_a_refused_publish_fails(profile, flags):
    assert "publish filters" in refusal(
        "pub", "elsewhere", "--lines", *flags, "--profile", profile, input="a\nb\n"
    )


def test_a_refused_subscription_fails(feed, profile):
    assert "subscribe filters" in refusal("sub", "elsewhere", "--profile", profile)
    assert "grant for exactly" in refusal("sub", feed.topic, "--profile", profile)


def test_an_oversized_line_stops_after_those_before_it(feed, profile):
    text = "good\n" + "x" * (2 << 20) + "\nlater\n"
    assert "1048576" in refusal("pub", feed.topic, "--lines", "--profile", profile, input=text)
    assert "1048576" in refusal("pub", feed.topic, "--file", "/dev/zero", "--profile", profile)
    assert feed.publish("next") == [2]


@pytest.mark.parametrize(
    "arguments, status, named",
    [
        (["pub", "t", "x"], 1, "PSSP_PROFILE"),
        (["pub", "t", "x", "--profile", "absent.toml"], 1, "absent.toml"),
        (["pub", "t"], 1, "exactly one"),
        (["pub", "t/#", "x"], 1, "invalid_topic"),
        (["pub", "t", "x", "--header", "k"], 1, "NAME=VALUE"),
        (["pub", "t", "x", "--qos", "2"], 2, "0 to 1"),
        (["pub", "t", "x", "--expiry", "-1"], 2, "--expiry"),
        (["sub", "t", "--from", "yesterday"], 1, "no position"),
        (["sub", "t", "--jobs", "2"], 2, "--exec"),
    ],
)
def test_bad_arguments_are_named(arguments, status, named):
    assert named in refusal(*arguments, status=status)
