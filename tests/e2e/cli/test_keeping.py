"""`pssp` on what the broker keeps: recordings, last values, erasure and dead letters."""

import json
import re

from support import Feed, payloads, wait_until

from .support import GATED_JOB, Admin, pssp, refusal, started


def test_a_recording_is_got_out(admin, feed, profile):
    def recording(*flags, **options):
        return pssp("sub", feed.filter, "--profile", profile, "--format", "raw", *flags, **options).stdout

    assert recording("--until", "now") == ""
    feed.publish("a", "b")
    watcher = feed.watch(start="earliest")
    first, second = watcher.take(2)
    watcher.unsubscribe(forget=True)
    stored_ms = second.stored_microseconds // 1000
    wait_until(lambda: feed.broker.next_millisecond() > stored_ms + 1, "a later millisecond")
    feed.publish("c")
    assert recording("--until", "now") == recording("--from", "1h", "--until", "now") == "abc"
    assert recording("--until", f"offset:{first.offset}") == "a"
    assert recording("--from", f"offset:{second.offset}", "--until", f"time:{stored_ms + 1}") == "b"
    assert recording("--until", "1h") == ""
    future = "2100-01-01T00:00:00Z"
    assert "invalid_request" in refusal("sub", feed.filter, "--profile", profile, "--until", future)
    assert feed.cursors() == []

    assert [recording("--until", "now", "--worker-id", "export") for _ in range(2)] == ["abc", ""]
    assert [cursor["workerID"] for cursor in feed.cursors()] == ["export"]
    (row,) = admin.table("topics", feed.filter)
    assert (row["TOPIC"], row["MESSAGES"]) == (feed.topic, "3") and row["FIRST"] <= row["LAST"]


def test_a_recording_with_a_failed_job_is_a_failure(feed, profile):
    feed.publish("a", "b", "c")
    job = '[ "$PSSP_SEQUENCE" != 2 ] && cat'
    result = pssp("sub", feed.filter, "--profile", profile, "--until", "now", "--exec", job, status=1)
    assert result.stdout == "ac" and "failed on 1 message" in result.stderr


def test_a_recording_that_is_stopped_early_says_how_to_continue(feed, profile, subscribe, tmp_path):
    feed.publish("a", "b", "c")
    running = subscribe(feed.filter, profile, "--until", "now", "--exec", GATED_JOB)
    wait_until(lambda: started(tmp_path), "the first job")
    running.process.terminate()
    running.wait_for_remark("stopping")
    (tmp_path / "go").touch()
    first = running.finish(status=1).decode()
    position = re.search(r"continue with --from (\S+)", running.errors)[1]
    flags = ["--from", position, "--until", "now", "--format", "raw", "--profile", profile]
    assert first + pssp("sub", feed.filter, *flags).stdout == "abc"


def test_last_values(feed, profile):
    for value in ("old", "new"):
        pssp("pub", feed.topic, value, "--retain", "--expiry", "1h", "--profile", profile)
    flags = ["--retained", "--qos", 0, "--count", 1, "--format", "json", "--profile", profile]
    message = json.loads(pssp("sub", feed.filter, *flags).stdout)
    assert (message["payload"], message["retained"]) == ("new", True)
    for bad in ("1500ms", "1 month", "0s"):
        assert "--expiry" in refusal("pub", feed.topic, "x", "--expiry", bad, "--profile", profile, status=2)


def test_erasing(make_broker):
    broker = make_broker()
    admin, feed = Admin(broker), Feed(broker)
    device = broker.provision(kind="device", publish=[f"{feed.root}/own"])
    for level in ("a", "own", "kept"):
        feed.publish(level, level=level)
    assert "invalid_filter" in admin.refusal("erase", "a/#/b")
    admin.text("erase", feed.filter, "--before", "1h")
    assert f"{feed.root}/own" in admin.text("delete", device.client_id, "--erase-messages")
    status = admin.json("erase", feed.topic, "--wait")
    assert status["state"] == "done" and admin.json("erase-status") == status
    assert payloads(feed.watch(start="earliest").take(1)) == ["kept"]


def test_dead_letters_are_found_retried_and_dropped(make_broker, subscribe):
    broker = make_broker(groups=[{"name": "once", "max_attempts": 1, "dispatch": "by_topic"}])
    admin, feed = Admin(broker), Feed(broker)
    group = feed.group("once")
    feed.publish("a", "b", "c")
    worker = subscribe(feed.filter, broker.profile(group.principal), "--exec", "exit 3")
    wait_until(lambda: len(admin.json("dead", "list", "once")) == 3, "the dead letters")
    worker.process.terminate()
    worker.finish()
    rows = admin.table("dead", "list")
    assert [(row["SEQUENCE"], row["REASON"], row["DETAIL"]) for row in rows] == [
        (sequence, "refused", "the command exited with status 3") for sequence in "123"
    ]
    assert admin.table("trace", feed.topic, 1)[0]["LETTER"].startswith(rows[0]["LETTER"] + " (refused")

    def screen():
        return pssp("top", "--count", 1, variables=admin.variables).stdout

    wait_until(lambda: re.search(r"\nonce .* 3 +0 +by_topic\n", screen()), "the group's row")
    assert re.search(r"log .* of .*%\).*\nlost to retention 0 +dead letters 3", screen())

    assert admin.text("dead", "retry", "once", rows[1]["LETTER"]) == "Retried 1 dead letter\n"
    assert payloads(group.join().consume(1)) == ["b"]
    assert "--all" in admin.refusal("dead", "drop", "once")
    assert admin.json("dead", "drop", "once", "--all") == {"dropped": 2}
    assert admin.json("dead", "list") == []
