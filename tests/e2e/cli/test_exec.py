"""`pssp sub --exec`."""

import json

from clients.poison import expect_only_the_poison_to_be_set_aside
from support import Feed, payloads, wait_until

from .support import GATED_JOB, started


def test_the_job_gets_the_message_as_data(feed, profile, subscribe, tmp_path):
    job = 'printf "%s\\n" "$PSSP_TOPIC" "$PSSP_SEQUENCE" "$PSSP_HEADERS"; cat'
    worker = subscribe(
        feed.filter, profile, "--count", 1, "--exec", job, variables={"PSSP_SEQUENCE": "stale"}
    )
    topic = f"{feed.root}/$(touch injected)"
    feed.publisher.publish(topic, "`touch injected`", headers={"k": "v"})
    printed_topic, sequence, headers, payload = worker.finish().decode().splitlines()
    assert (printed_topic, sequence, payload) == (topic, "1", "`touch injected`")
    assert json.loads(headers) == {"k": "v"}
    assert not (tmp_path / "injected").exists()
    feed.wait_for_cursor(backlog=0)


def test_a_failing_job_is_retried_until_it_is_a_dead_letter(broker, feed, subscribe):
    group = feed.group("three-tries")
    job = 'body=$(cat); echo "$body $PSSP_ATTEMPT"; [ "$body" != poison ]'
    worker = subscribe(feed.filter, broker.profile(group.principal), "--exec", job)
    dead = broker.connect(broker.admin).subscribe("$dead/three-tries", start="latest")
    feed.publish("poison", "fine")
    assert dead.next().payload == b"poison"
    worker.process.terminate()
    assert sorted(worker.finish().splitlines()) == [b"fine 1", b"poison 1", b"poison 2", b"poison 3"]
    assert worker.errors.count("exited with status 1") == 3


def test_a_long_job_keeps_its_message(make_broker, subscribe, tmp_path):
    feed = Feed(broker := make_broker(groups=[{"name": "slow", "ack_timeout_seconds": 2}]))
    group = feed.group("slow")
    worker = subscribe(feed.filter, broker.profile(group.principal), "--count", 1, "--exec", GATED_JOB)
    feed.publish("slow")
    wait_until(lambda: started(tmp_path), "the job")
    rival = group.join()
    rival.expect_quiet(4)  # Twice the group's timeout.
    (tmp_path / "go").touch()
    assert worker.finish() == b"slow"


def test_the_window_is_the_number_of_jobs(broker, feed, subscribe, tmp_path):
    group = feed.group()
    feed.publish("a", "b", "c", "d")
    subscribe(feed.filter, broker.profile(group.principal), "--jobs", 2, "--exec", GATED_JOB)
    wait_until(lambda: started(tmp_path) == ["started-1", "started-2"], "two jobs at once")
    assert payloads(group.join().take(2)) == ["c", "d"]


def test_count_holds_with_several_jobs(feed, profile, subscribe):
    worker = subscribe(feed.filter, profile, "--jobs", 4, "--count", 3, "--worker-id", "w", "--exec", "cat")
    feed.publish(*"abcdefgh")
    done = worker.finish().decode()
    assert len(done) == 3
    assert sorted([*done, *payloads(feed.watch().take(5))]) == list("abcdefgh")


def test_sigterm_lets_the_running_job_finish(broker, feed, subscribe, tmp_path):
    group = feed.group()
    feed.publish("a")
    worker = subscribe(feed.filter, broker.profile(group.principal), "--exec", GATED_JOB)
    wait_until(lambda: started(tmp_path), "the job")
    worker.process.terminate()
    worker.wait_for_remark("stopping")
    (tmp_path / "go").touch()
    assert worker.finish() == b"a"
    feed.publish("b")
    assert payloads(group.join().take(1)) == ["b"]


def test_a_job_that_kills_the_worker_takes_no_other_with_it(broker, feed, start, tmp_path):
    job = """case $(cat) in
      poison) kill -9 $PPID ;;
      *) [ "$PSSP_REDELIVERED" = 1 ] || exec sleep 60; touch done ;;
    esac"""
    flags = ["--jobs", 2, "--exec", job, "--profile", broker.profile(feed.group("three-tries").principal)]
    expect_only_the_poison_to_be_set_aside(feed, ["good", "poison"],
                                           lambda: start("sub", feed.filter, *flags).process)
    assert (tmp_path / "done").exists()


def test_jobs_can_hold_several_chunks_of_a_stream(make_broker, subscribe, tmp_path):
    feed = Feed(make_broker(groups=[{"name": "speech", "dispatch": "by_topic", "max_inflight_per_topic": 3}]))
    profile = feed.broker.profile(feed.group("speech").principal)
    subscribe(feed.filter, profile, "--jobs", 4, "--exec", GATED_JOB)
    feed.publish(*"abcd")
    wait_until(lambda: len(started(tmp_path)) == 3, "three jobs")
    feed.wait_for_cursor(inflight=3)
