"""From a publish to APNs: the real broker, two real gateways and PostgreSQL."""

import base64
import json
import re

import pytest
from support import wait_until
from support.push import App
from support.push.apns import write_provider_key

BODY = {"aps": {"alert": {"body": "You have new messages"}, "sound": "default", "mutable-content": 1}}


class Scene:
    def __init__(self, deployment):
        self.deployment, self.broker, self.apns = deployment, deployment.broker, deployment.apns
        self.gateways = [deployment.gateway(), deployment.gateway()]

    def start(self, replicas=2, **push):
        self.broker.settings["push"].update(push)
        self.broker.setup().start()
        self.sender = self.broker.provision(publish=["inbox/+"])
        self.publisher = self.broker.connect(self.sender)
        for gateway in self.gateways[:replicas]:
            gateway.start()
        return self

    def phone(self, *answers):
        """An app that has registered. APNs will give its notifications these answers first."""
        app = App(self.broker)
        app.device = self.gateways[0].enrolled_device()
        app.device.gateway = next(each for each in reversed(self.gateways) if each.running)
        app.capability = app.register(app.device)
        self.apns.script(app.device.token, *answers)
        return app

    def publish(self, *apps):
        self.publisher.publish_all((app.topic, "confidential") for app in apps)

    def notifications(self, app):
        return self.apns.requests[app.device.token]

    def wait_for_notification(self, app, count=1):
        return self.apns.wait_for(app.device.token, count)

    def wake(self, app):
        """Publishes, and waits until the broker knows that the wake was sent."""
        count, sent = len(self.notifications(app)), self.deployment.wakes(outcome="sent")
        self.publish(app)
        self.deployment.wait_for_wakes(sent + 1, outcome="sent")
        return self.wait_for_notification(app, count + 1)[-1]

    def stop_gateways(self):
        for gateway in self.gateways:
            gateway.stop()

    def metric(self, name, **labels):
        return sum(gateway.metric(name, **labels) for gateway in self.gateways if gateway.running)


@pytest.fixture
def scene(deployment):
    return Scene(deployment)


@pytest.mark.threads
def test_an_offline_app_is_woken_reconnects_and_reads_its_message(scene):
    app = scene.start().phone()
    app.client.close()
    notification = scene.wake(app)
    assert json.loads(notification["body"]) == BODY
    assert not any(text in json.dumps(notification) for text in (app.topic, app.principal.client_id))
    app.reconnect()
    assert app.subscribe().next().payload == b"confidential"
    assert len(scene.notifications(app)) == 1


def test_an_online_app_is_not_woken(scene):
    scene.start(grace_milliseconds=3000)
    online, offline = scene.phone(), scene.phone()
    subscription = online.subscribe()
    scene.publish(online)
    subscription.consume(1)
    scene.wake(offline)  # Published later, so the online app's turn has passed.
    assert scene.notifications(online) == [] and scene.deployment.wakes() == 1


@pytest.mark.threads
def test_two_gateways_wake_each_of_many_apps_once_over_lasting_connections(scene):
    scene.start()
    apps = [scene.phone() for _ in range(30)]
    for round_number in (1, 2):
        scene.publish(*apps)
        scene.deployment.wait_for_wakes(len(apps) * round_number, outcome="sent")
    notifications = [each for app in apps for each in scene.wait_for_notification(app, 2)]
    assert len(notifications) == len({each["headers"]["apns-id"] for each in notifications}) == 60
    assert len({each["connection"] for each in notifications}) <= 2
    assert len({each["headers"]["authorization"] for each in notifications}) <= 2


def test_a_gateway_killed_mid_claim_loses_nothing(scene):
    app = scene.start(replicas=1, claim_seconds=3).phone({"hold": True})
    scene.publish(app)
    scene.wait_for_notification(app)
    scene.gateways[0].kill()
    scene.gateways[1].start()
    scene.deployment.wait_for_wakes(outcome="sent")
    assert len({each["headers"]["apns-id"] for each in scene.wait_for_notification(app, 2)}) == 1


def test_a_wake_that_was_sent_is_not_sent_again_when_the_broker_missed_the_news(scene):
    app = scene.start(replicas=1).phone({"hold": True})
    scene.publish(app)
    scene.wait_for_notification(app)
    scene.broker.stop()
    scene.apns.release(app.device.token)
    scene.broker.start()
    scene.deployment.wait_for_wakes(outcome="sent", cause="replay")
    assert len(scene.notifications(app)) == 1


def test_registering_anew_while_a_wake_waits_wakes_only_the_new_endpoint(scene):
    app = scene.start().phone()
    old_token = app.device.token
    scene.stop_gateways()
    scene.publish(app)
    # A replica that cannot reach the broker serves the API while the wake waits.
    api = scene.deployment.gateway()
    api.settings["brokers"][0]["service_id"] = "unknown"
    app.device.gateway = api.start()
    assert app.device.rotate()[0] == 200
    app.register(app.device)
    scene.gateways[0].start()
    scene.wait_for_notification(app)
    assert scene.apns.requests[old_token] == []


def test_the_death_of_an_old_token_does_not_disable_the_new_one(scene):
    app = scene.start().phone({"hold": True})
    old_token = app.device.token
    scene.publish(app)
    scene.wait_for_notification(app)
    assert app.device.rotate()[0] == 200
    app.register(app.device)
    scene.apns.release(old_token, status=410, reason="Unregistered")
    scene.deployment.wait_for_wakes(outcome="disabled")
    scene.deployment.wait_for_wakes(outcome="sent")
    assert app.lease_state() == "active"
    scene.wake(app)
    assert len(scene.apns.requests[old_token]) == 1


def test_a_revoked_grant_stops_the_wake(scene):
    scene.start()
    revoked, control = scene.phone(), scene.phone()
    scene.stop_gateways()
    scene.publish(revoked, control)
    scene.broker.provision(revoked.principal.client_id, "device", subscribe=["inbox/other"])
    for gateway in scene.gateways:
        gateway.start()
    scene.deployment.wait_for_wakes(outcome="sent")
    assert scene.wait_for_notification(control) and scene.notifications(revoked) == []


def test_a_capability_is_useless_under_another_principal(scene):
    owner = scene.start().phone()
    other = App(scene.broker)
    other.call("getPushInfo")
    other.put_lease(owner.capability)
    scene.publish(other)
    scene.deployment.wait_for_wakes(outcome="dead", cause="no_authority")
    assert scene.notifications(owner) == []
    scene.wake(owner)


def test_a_capability_ends_with_its_authority(scene):
    for gateway in scene.gateways:
        brokers = gateway.settings["brokers"]
        brokers.append({**brokers[0], "broker_id": "other"})
    scene.start()
    apps = [scene.phone() for _ in range(7)]
    assert apps[0].device.revoke_delegation()[0] == apps[1].device.revoke()[0] == 200
    assert apps[2].device.rotate()[0] == 200
    assert apps[3].device.delegate(apps[3].call("getPushInfo")["subject"])[0] == 201
    apps[4].register(apps[4].device, broker_id="other")
    apps[5].put_lease(apps[5].capability[:-8] + "A" * 8)
    expired = apps[6].device.handle
    scene.deployment.sql(f"UPDATE delegations SET expires_at = 1 WHERE installation = '{expired}'")
    before = scene.apns.request_count
    scene.publish(*apps)
    scene.deployment.wait_for_wakes(len(apps), outcome="dead", cause="no_authority")
    assert scene.apns.request_count == before


def test_no_file_dump_log_or_metric_holds_a_plain_token(scene):
    app = scene.start().phone()
    scene.wake(app)
    dump = scene.deployment.postgres.dump(scene.deployment.database)
    metrics = "".join(gateway.health("/metrics")[1] for gateway in scene.gateways).encode()
    scene.broker.stop()
    broker_files = b"".join(path.read_bytes() for path in scene.broker.stored_files())
    logs = "".join(process.log for process in [scene.broker, *scene.gateways]).encode()
    assert app.device.handle.encode() in dump and app.capability.encode() in broker_files
    token = bytes.fromhex(app.device.token)
    spellings = [token, token.hex().encode()]
    spellings += [encode(token)[:40] for encode in (base64.b64encode, base64.urlsafe_b64encode)]
    for spelling in spellings + [each.hex().encode() for each in spellings]:
        assert not any(spelling in place for place in (dump, broker_files, logs, metrics))
    assert not any(text.encode() in dump for text in (app.topic, app.principal.client_id, "confidential"))


def test_an_outage_of_postgresql_loses_no_wake(scene):
    app = scene.start(max_attempts=1).phone()
    scene.deployment.postgres.stop()
    scene.publish(app)
    scene.deployment.wait_for_wakes(outcome="postponed", cause="database_unavailable")
    assert scene.gateways[0].post("/v1/installations/challenges", {"v": 1})[0] == 503
    assert scene.notifications(app) == []
    scene.deployment.postgres.start()
    scene.wait_for_notification(app)


def test_a_wake_over_the_quota_waits_for_the_next_window(scene):
    for gateway in scene.gateways:
        gateway.settings["limits"] = {"wakes_per_window": 1, "wake_window_seconds": 3600}
    app = scene.start(max_attempts=1).phone()
    scene.wake(app)
    scene.publish(app)
    scene.deployment.wait_for_wakes(outcome="postponed", cause="rate_limited")
    assert len(scene.notifications(app)) == 1
    scene.deployment.sql("UPDATE quotas SET expires_at = 1")
    app.put_lease(app.capability)  # Rather than wait out the hour.
    scene.wait_for_notification(app, 2)


def answers(status, reasons):
    return [{"status": status, "reason": reason} for reason in reasons.split()]


DEAD_TOKEN = answers(410, "Unregistered ExpiredToken")
TRANSIENT = answers(429, "TooManyRequests") + answers(400, "IdleTimeout")
SERVER_ERROR = answers(500, "InternalServerError") + answers(503, "ServiceUnavailable Shutdown")
NEVER_AGAIN = answers(400, "BadDeviceToken DeviceTokenNotForTopic") + answers(403, "Forbidden")
CONFIGURATION = (
    answers(403, "BadCertificate BadCertificateEnvironment InvalidProviderToken MissingProviderToken")
    + answers(403, "BadEnvironmentKeyIdInToken BadEnvironmentKeyInToken UnrelatedKeyIdInToken")
    + answers(429, "TooManyProviderTokenUpdates")
    + answers(400, "BadTopic MissingTopic TopicDisallowed")
)
PERMANENT = (
    answers(400, "BadCollapseId BadExpirationDate BadMessageId BadPriority DuplicateHeaders InvalidPushType")
    + answers(400, "MissingDeviceToken PayloadEmpty")
    + answers(404, "BadPath")
    + answers(405, "MethodNotAllowed")
    + answers(413, "PayloadTooLarge")
)


def test_every_answer_of_apns_has_its_consequence(scene):
    for gateway in scene.gateways:
        gateway.settings["apps"][0]["apns"]["server_error_delay_seconds"] = 1
    scene.start()
    for table, outcome, cause in [
        (DEAD_TOKEN, "disabled", "dead_token"),
        (NEVER_AGAIN, "dead", "configuration_fault"),
        (CONFIGURATION, "retry", "configuration_fault"),
        (PERMANENT, "dead", "permanent_fault"),
        (TRANSIENT, "retry", "transient"),
        (SERVER_ERROR, "retry", "server_error"),
    ]:
        apps = [scene.phone(answer) for answer in table]
        scene.publish(*apps)
        scene.deployment.wait_for_wakes(len(table), outcome=outcome, cause=cause)
        for app, answer in zip(apps, table):
            assert scene.metric("apns_replies_total", reason=answer["reason"]) == 1
            assert app.lease_state() == ("disabled" if table is DEAD_TOKEN else "active")
            count = 2 if table in (TRANSIENT, SERVER_ERROR) else 1
            assert len(scene.wait_for_notification(app, count)) == count, answer
    assert scene.metric("configuration_faults_total") == len(NEVER_AGAIN + CONFIGURATION)


def test_an_unknown_reason_is_logged_as_clean_text(scene):
    scene.publish(scene.start(replicas=1).phone({"status": 400, "reason": "Something\x1b[2J\nNew"}))
    wait_until(lambda: "unknown reason" in scene.gateways[0].log, "the log line")
    log = scene.gateways[0].log
    assert re.search(r'reason="400 Something\S+New"', log) and "\x1b" not in log
    wait_until(lambda: scene.metric("apns_replies_total", reason="Unknown") == 1, "the metric")


def test_a_refused_token_is_left_alone_for_a_day_or_until_something_changes(scene):
    app = scene.start(replicas=1).phone(*answers(400, "BadDeviceToken") * 4)
    deployment, bystander = scene.deployment, scene.phone()

    def expect_wake(cause):
        count = deployment.wakes(outcome="dead", cause=cause)
        scene.publish(app)
        deployment.wait_for_wakes(count + 1, outcome="dead", cause=cause)

    def present_the_token_anew():
        assert app.device.rotate(app.device.token)[0] == 200
        app.register(app.device)

    def mend_the_settings():
        scene.gateways[0].stop()
        same_server_respelt = scene.apns.url.replace("127.0.0.1:", "127.0.0.1:0")
        scene.gateways[1].settings["apps"][0]["apns"]["url"] = same_server_respelt
        scene.gateways[1].start()

    def let_a_day_pass():
        deployment.sql("UPDATE quotas SET expires_at = expires_at - 86400")

    expect_wake("configuration_fault")
    for sent, change in enumerate([let_a_day_pass, present_the_token_anew, mend_the_settings], 1):
        expect_wake("refused_token")
        assert len(scene.wait_for_notification(app, sent)) == sent and app.lease_state() == "active"
        change()
        expect_wake("configuration_fault")
    scene.wake(bystander)


def test_a_token_that_died_before_it_was_registered_is_not_disabled(scene):
    app = scene.start().phone({"status": 410, "reason": "Unregistered", "timestamp": 1_600_000_000_000})
    scene.publish(app)
    scene.deployment.wait_for_wakes(outcome="dead", cause="token_in_doubt")
    assert app.lease_state() == "active"


def test_retry_after_is_obeyed(scene):
    app = scene.start().phone({"status": 503, "reason": "ServiceUnavailable", "retryAfter": "1"})
    scene.publish(app)
    first, second = scene.wait_for_notification(app, 2)
    assert second["at"] - first["at"] >= 990


def test_an_expired_provider_token_is_replaced_and_the_wake_resent_at_once(scene):
    app = scene.start(max_attempts=1).phone({"status": 403, "reason": "ExpiredProviderToken"})
    scene.wake(app)
    first, second = scene.wait_for_notification(app, 2)
    assert first["headers"]["authorization"] != second["headers"]["authorization"]


def test_goaway_and_a_dropped_connection_lose_nothing(scene):
    scene.start(replicas=1)
    first = scene.wake(scene.phone())
    apps = [scene.phone(*script) for script in [(), [{"goaway": True}], (), (), [{"drop": True}], (), ()]]
    scene.publish(*apps)
    scene.deployment.wait_for_wakes(1 + len(apps), outcome="sent")
    assert all(scene.wait_for_notification(app) for app in apps)
    assert scene.wake(apps[0])["connection"] != first["connection"]


def test_a_batch_that_finds_its_connection_closed_uses_up_no_attempt(scene):
    scene.start(replicas=1, max_attempts=1, grace_milliseconds=200)
    apps = [scene.phone() for _ in range(10)]
    scene.wake(scene.phone({"goaway": True}))
    scene.publish(*apps)
    scene.deployment.wait_for_wakes(1 + len(apps), outcome="sent")


def test_a_connection_that_replaces_another_starts_with_one_stream(scene):
    scene.start(replicas=1)
    holder, apps = scene.phone({"hold": True}), [scene.phone() for _ in range(10)]
    scene.publish(holder)
    first = scene.wait_for_notification(holder)[0]
    # The gateway is busy, so these wait with the broker and come as one batch.
    scene.publish(*apps)
    scene.apns.release(holder.device.token, goaway=True)
    scene.deployment.wait_for_wakes(1 + len(apps), outcome="sent")
    # A stream beyond the limit is refused, which leaves a gap in the numbers or costs another connection.
    sent = [scene.wait_for_notification(app)[0] for app in apps]
    assert {each["connection"] for each in sent} == {first["connection"] + 1}
    assert sorted(each["stream"] for each in sent) == list(range(1, 2 * len(apps), 2))


def test_a_silent_apns_is_given_up_on_and_tried_again(scene):
    scene.gateways[0].settings["apps"][0]["apns"]["timeout_seconds"] = 2
    app = scene.start(replicas=1).phone({"hold": True})
    scene.wake(app)
    assert len(scene.wait_for_notification(app, 2)) >= 2


@pytest.mark.parametrize("fault", ["key", "certificate"])
def test_a_wrong_key_or_certificate_disables_nothing(scene, tmp_path, fault):
    apns = scene.gateways[0].settings["apps"][0]["apns"]
    if fault == "key":
        write_provider_key(tmp_path / "other.p8")
        apns["key_file"] = "other.p8"
    else:
        apns["ca_file"] = str(scene.deployment.authority.root_file)
    app = scene.start(replicas=1).phone()
    scene.publish(app)
    scene.deployment.wait_for_wakes(outcome="retry")
    assert app.lease_state() == "active"
    if fault == "key":
        assert scene.metric("configuration_faults_total") == 1
        assert scene.metric("apns_replies_total", reason="InvalidProviderToken") == 1
    else:
        assert scene.notifications(app) == [] and "no reply from APNs" in scene.gateways[0].log


def test_a_background_push_has_its_own_body(scene):
    scene.gateways[0].settings["apps"][0]["apns"]["push_type"] = "background"
    notification = scene.wake(scene.start(replicas=1).phone())
    assert json.loads(notification["body"]) == {"aps": {"content-available": 1}}


def test_both_keyrings_can_be_rotated(scene):
    app = scene.start(replicas=1).phone()
    deployment, gateway = scene.deployment, scene.gateways[0]
    gateway.stop()
    deployment.add_key("capability", "c2")
    deployment.add_key("token", "t2")
    assert gateway.command("reseal").stdout == "Tokens resealed: 1\n"
    keyring = deployment.folder / "token.keys"
    keyring.write_text(keyring.read_text().splitlines()[0])
    gateway.start()
    scene.wake(app)
    assert app.register(app.device).startswith("c2.")

    gateway.stop()
    deployment.add_key("token", "t3", keep_others=False)
    assert "put the old key back" in gateway.command("reseal", status=1).stderr
    gateway.start()
    scene.publish(app)
    deployment.wait_for_wakes(outcome="retry", cause="unknown_key")
    assert gateway.metric("configuration_faults_total") >= 1 and app.lease_state() == "active"


def test_a_gateway_outlasts_its_broker(scene):
    app = scene.start().phone()
    scene.broker.kill()
    wait_until(lambda: scene.metric("broker_workers_connected") == 0, "the gateways to notice")
    scene.broker.start()
    scene.publisher = scene.broker.connect(scene.sender)
    scene.wake(app)
