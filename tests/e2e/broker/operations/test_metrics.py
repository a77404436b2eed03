"""/metrics, /healthz and /readyz, and the dashboard and alerts that read them."""

import json
import re
import shutil
import signal
import socket
import subprocess

import pytest

from support import DEADLINE_SECONDS, BrokerError, Feed, Principal, Type, shared_grant, wait_until
from support.disks import FaultyDisk
from support.programs import CHECKOUT

ALERTS = CHECKOUT / "deploy/prometheus/alerts.yml"
DASHBOARD = CHECKOUT / "deploy/grafana/pssp-broker.json"


def total(samples, name):
    return sum(value for series, value in samples.items() if name in (series, series.partition("{")[0]))


def wait_for_metrics(broker, expected):
    """A bare name stands for the sum of its series."""

    def matching():
        samples = broker.metrics()
        return all(total(samples, name) == value for name, value in expected.items()) and samples

    return wait_until(matching, str(expected))


def dial_http(broker):
    return socket.create_connection(("127.0.0.1", broker.port("metrics")), DEADLINE_SECONDS)


def promtool(*arguments, text=""):
    path = shutil.which("promtool") or shutil.which(CHECKOUT / "build-tools/promtool")
    if not path:
        pytest.skip("promtool is missing: run tools/checks/unpack-promtool")
    result = subprocess.run([path, *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.threads
def test_metrics_count_what_happened_and_name_no_device(make_broker):
    broker = make_broker(metrics=True)
    feed = Feed(broker)
    worker = feed.group().join(maxInflight=2)
    feed.publish(*"abcde")
    worker.ack(worker.next())
    with pytest.raises(BrokerError):
        broker.connect(Principal("stranger", "stranger", "guess"))
    feed.connect().disconnect()

    samples = wait_for_metrics(broker, {
        "pssp_logins_total": 3,
        "pssp_core_connections": 2,
        "pssp_core_messages_in_total": 5,
        "pssp_core_messages_out_total": 3,
        "pssp_messages_stored_total": 5,
        "pssp_commit_messages_sum": 5,
        "pssp_messages_acknowledged_total": 1,
        'pssp_group_members{group="workers"}': 1,
        'pssp_group_inflight_messages{group="workers"}': 2,
        'pssp_group_backlog_messages{group="workers"}': 4,
        'pssp_disconnects_total{stage="login",reason="authentication_failed"}': 1,
        'pssp_disconnects_total{stage="session",reason="disconnect"}': 1,
        'pssp_management_requests_total{outcome="ok"}': 2,
    })
    assert 0 < samples['pssp_group_oldest_unacked_age_seconds{group="workers"}'] < 4 * DEADLINE_SECONDS
    assert samples["pssp_commit_duration_seconds_count"] > 0
    assert total(samples, "pssp_core_busy_seconds_total") > 0
    assert not any(word in "".join(samples) for word in (feed.owner.client_id, feed.root, "stranger"))


def test_refused_topics_are_counted(make_broker):
    broker = make_broker(metrics=True, limits={"max_topics": 1})
    client = broker.connect(broker.admin)
    client.publish("first")
    client.send_publish("second")
    assert client.expect(Type.ERROR).json["code"] == "limit_exceeded"
    wait_for_metrics(broker, {"pssp_topics_refused_total": 1, "pssp_topics": 1, "pssp_topic_limit": 1})
    assert broker.call("stats")["storage"]["topicsRefused"] == 1


def test_retained_values_dead_letters_and_erasures_are_counted(make_broker):
    broker = make_broker(start=False, metrics=True, groups=[{"name": "workers", "max_attempts": 1}])
    broker.service.entry["permissions"].append("message.erase")
    feed = Feed(broker.start())
    worker = feed.group().join()
    feed.publisher.publish(feed.topic, bytes(1000), retain=True)
    worker.nack(worker.next())
    kept = ("pssp_retained_bytes", "pssp_dead_letter_bytes")
    samples = wait_for_metrics(broker, {"pssp_retained_values": 1, "pssp_group_dead_letters": 1})
    assert all(1000 <= samples[name] < 2000 for name in kept)

    worker.client.disconnect()
    feed.publish("unread")
    broker.call("eraseMessages", filter=feed.topic)
    gone = (*kept, "pssp_retained_values", "pssp_group_dead_letters", "pssp_group_backlog_messages")
    wait_for_metrics(broker, {**dict.fromkeys(gone, 0), "pssp_messages_erased_unread_total": 1})


def test_promtool_accepts_the_metrics(make_broker):
    broker = make_broker(metrics=True)
    broker.provision(kind="worker", grants=[shared_grant("workers", 'a"\\b'), shared_grant("workers", "c")])
    wait_until(lambda: 'pssp_group_members{group="workers"}' in broker.metrics(), "the group's figures")
    promtool("check", "metrics", text=broker.fetch("/metrics")[1])


def test_alert_rules_pass_their_tests():
    tests = ALERTS.with_name("alerts_test.yml")
    promtool("test", "rules", tests)
    assert set(re.findall(r"alert: (\w+)", ALERTS.read_text())) == set(
        re.findall(r"alertname: (\w+)", tests.read_text()))


def test_dashboard_queries_are_valid(tmp_path):
    targets = [target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    rules = [{"record": f"query{index}", "expr": re.sub(r"\$__\w+", "5m", target["expr"])}
             for index, target in enumerate(targets)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_dashboard_alerts_and_manual_name_the_metrics_that_exist(make_broker):
    text = make_broker(metrics=True).fetch("/metrics")[1]
    declared = set(re.findall(r"^# TYPE (\w+)", text, re.M))
    existing = declared | set(re.findall(r"^\w+", text, re.M))
    for path in (ALERTS, DASHBOARD):
        named = set(re.findall(r"pssp_\w+", path.read_text()))
        assert named and named <= existing, path
    assert set(re.findall(r"pssp_\w+", (CHECKOUT / "docs/monitoring.md").read_text())) == declared


def test_http_requests_good_and_bad(make_broker):
    broker = make_broker(metrics=True)
    idlers = [dial_http(broker) for _ in range(80)]
    assert broker.fetch("/healthz") == broker.fetch("/readyz?verbose") == (200, "ok\n")
    assert broker.fetch("/metrics", "HEAD") == (200, "")
    assert broker.fetch("/metrics/x")[0] == 404
    assert broker.fetch("/metrics", "POST")[0] == 405
    assert idlers[0].recv(1) == b"", "the oldest idle connection makes room"
    for request, status in [
        (b"PSSP\x01\x00", b"400"),
        (b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 20_000, b"431"),
        (b"GET /healthz HTTP/1.0\r\n\r\n", b"200"),
    ]:
        with dial_http(broker) as connection:
            connection.sendall(request[:5])
            connection.sendall(request[5:])
            assert connection.makefile("rb").read().split()[1] == status
    for idler in idlers:
        idler.close()


def test_a_stopping_broker_is_alive_but_not_ready(make_broker):
    broker = make_broker(start=False, metrics=True)
    disk = FaultyDisk(broker)
    feed = Feed(broker.start())
    publisher = feed.publisher
    with disk.syncs("stall"):
        publisher.send_publish(feed.topic, "holds up the stop")
        disk.wait_for_stall()
        broker.send_signal(signal.SIGTERM)
        broker.wait_for_log("stopping")
        assert broker.fetch("/readyz") == (503, "the broker is stopping\n")
        assert broker.fetch("/healthz")[0] == 200
    publisher.close()
    assert broker.wait_for_exit() == 0


@pytest.mark.slow
def test_a_stalled_disk_ends_readiness_until_it_recovers(make_broker):
    broker = make_broker(start=False, metrics=True)
    disk = FaultyDisk(broker)
    feed = Feed(broker.start())
    publisher = feed.publisher
    with disk.syncs("stall"):
        publisher.send_publish(feed.topic, "stuck")
        wait_for_metrics(broker, {"pssp_ready": 0})
        assert broker.fetch("/readyz") == (503, "the persistence thread is stalled\n")
    wait_until(lambda: broker.fetch("/readyz")[0] == 200, "readiness")
