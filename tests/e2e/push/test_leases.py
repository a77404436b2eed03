"""Leases and the outbox at the broker, with the test in the gateway's place."""

import contextlib
import json
import sqlite3
import time
import uuid

import pytest
from support import BrokerError, Service, shared_grant, unique, wait_until
from support.push import BROKER_ID, App

GATEWAY = Service("gateway", {"permissions": ["push.deliver"]})
NO_GRANT = "subscription_delivery_not_authorized"


class Outbox:
    def __init__(self, broker):
        self.broker = broker
        self.sender = broker.provision(publish=["inbox/+", "inbox/+/+"])
        self.reconnect()

    def reconnect(self):
        self.gateway = self.broker.manage(GATEWAY)
        self.publish = self.broker.connect(self.sender).publish

    def claim(self, wait_ms=0, **members):
        self.last = self.gateway.call("claimWakes", brokerId=BROKER_ID, waitMs=wait_ms, **members)
        return self.last["wakes"]

    def claim_one(self):
        (wake,) = wait_until(lambda: self.claim(500), "a wake")
        return {**wake, "claimId": self.last["claimId"]}

    def is_valid(self, wake):
        result = self.gateway.call("revalidateWakes", claimId=wake["claimId"], wakeIds=[wake["wakeId"]])
        return result["valid"] == [wake["wakeId"]]

    def finish(self, wake, outcome="sent", **members):
        results = [{"wakeId": wake["wakeId"], "outcome": outcome, **members}]
        return self.gateway.call("finishWakes", claimId=wake["claimId"], results=results)["applied"]

    def expect_empty(self):
        assert self.claim(100) == []

    def leased_app(self, **options):
        app = App(self.broker, **options)
        app.lease = app.put_lease()
        return app


@pytest.fixture
def make_outbox(make_broker):
    def make(**push):
        push = {"enabled": True, "broker_id": BROKER_ID, "grace_milliseconds": 0, **push}
        return Outbox(make_broker(services=[GATEWAY], push=push))

    return make


@pytest.fixture
def outbox(make_outbox):
    return make_outbox()


def refusal(call, *arguments, **members):
    with pytest.raises(BrokerError) as caught:
        call(*arguments, **members)
    return caught.value.code


def test_push_is_off_unless_configured(make_broker):
    broker = make_broker(services=[GATEWAY])
    app = App(broker)
    assert refusal(app.call, "getPushInfo") == refusal(app.put_lease) == "push_disabled"
    broker.manage(GATEWAY).expect_refused("push_disabled", "claimWakes", brokerId=BROKER_ID)


def test_each_plane_has_its_own_operations(outbox):
    assert refusal(App(outbox.broker).call, "claimWakes", brokerId=BROKER_ID) == "unknown_operation"
    outbox.gateway.expect_refused("unknown_operation", "listPushLeases")
    outbox.broker.manage().expect_refused("management_not_authorized", "claimWakes", brokerId=BROKER_ID)
    for op, members in [
        ("claimWakes", {"brokerId": "other"}),
        ("claimWakes", {"brokerId": BROKER_ID, "limit": 129}),
        ("revalidateWakes", {"claimId": "c", "wakeIds": ["w"] * 129}),
        ("finishWakes", {"claimId": "c", "results": [{"wakeId": "w", "outcome": "lost"}]}),
    ]:
        outbox.gateway.expect_refused("invalid_request", op, **members)


def test_a_lease_is_its_owners_alone(outbox):
    owner, other = outbox.leased_app(), App(outbox.broker)
    other.installation_id = owner.installation_id
    assert other.call("listPushLeases") == {"items": []}
    other.revoke_lease()
    shown = {name: value for name, value in owner.lease.items() if name != "capability"}
    assert owner.call("listPushLeases") == {"items": [{**shown, "state": "active"}]}
    assert owner.call("getPushInfo") == owner.call("getPushInfo") != other.call("getPushInfo")


def test_the_watermark_holds_through_a_tombstone_and_a_crash(outbox):
    app = outbox.leased_app()
    assert app.call("putPushLease", **app.lease)["generation"] == 1
    assert refusal(app.put_lease, generation=1) == "stale_generation"
    assert refusal(app.put_lease, generation=50, filters=["not/granted"]) == NO_GRANT
    app.revoke_lease()
    subject = app.call("getPushInfo")["subject"]
    outbox.broker.crash_and_restart()
    outbox.reconnect()
    app.reconnect()
    assert (app.lease_state(), app.call("getPushInfo")["subject"]) == ("revoked", subject)
    assert refusal(app.call, "putPushLease", **app.lease) == "stale_generation"
    outbox.publish(app.topic)
    app.put_lease()
    assert app.lease_state() == "active"
    outbox.expect_empty()


def test_a_bad_lease_is_refused(outbox):
    app = App(outbox.broker)
    now_ms = int(time.time() * 1000)
    for name, values in {
        "installationId": ["short", "x" * 65, "a b" * 10],
        "generation": [0, "1"],
        "expiresAt": [now_ms - 1, now_ms // 1000 + 60, now_ms + 31 * 86_400_000],
        "capability": ["x" * 4097, "a\nb"],
        "workerID": ["", "a b"],
        "filters": [[], [app.topic] * 2, [f"a/{i}" for i in range(17)], app.topic],
        "surplus": [1],
    }.items():
        for value in values:
            with pytest.raises(BrokerError, match=f"invalid_request.*{name}"):
                app.put_lease(**{name: value})
    for topic_filter in ["#", "+/a", "a/#/b"]:
        assert refusal(app.put_lease, filters=[topic_filter]) == "invalid_filter"
    outbox.broker.call("deletePrincipal", clientId=app.principal.client_id)
    app.principal = outbox.broker.provision(kind="worker", grants=[shared_grant("workers", app.topic)])
    app.reconnect()
    assert refusal(app.put_lease) == NO_GRANT
    assert app.call("listPushLeases") == {"items": []}


def test_quotas_count_active_leases_and_remembered_installations(outbox):
    app = outbox.leased_app()

    def put_another(capability=None):
        return app.put_lease(capability, installationId=str(uuid.uuid4()))

    assert refusal(put_another, app.lease["capability"]) == "capability_in_use"
    for _ in range(15):
        put_another()
    assert refusal(put_another) == "limit_exceeded"
    app.put_lease()
    app.revoke_lease()
    put_another(app.lease["capability"])
    for _ in range(256 - 17):
        app.call("revokePushLease", installationId=str(uuid.uuid4()), generation=1)
    assert refusal(app.call, "revokePushLease", installationId="x" * 22, generation=1) == "limit_exceeded"
    app.revoke_lease()


def test_a_lease_stays_within_the_cursor_limit(make_broker):
    push = {"enabled": True, "broker_id": BROKER_ID}
    app = App(make_broker(push=push, limits={"cursors_per_principal": 1}))
    app.put_lease()
    assert refusal(app.put_lease, workerID="second") == "limit_exceeded"
    assert [lease["workerID"] for lease in app.call("listPushLeases")["items"]] == ["w"]


def test_leases_outlast_a_time_with_push_off(outbox):
    app = outbox.leased_app()
    outbox.broker.settings["push"]["enabled"] = False
    outbox.broker.restart()
    outbox.broker.connect(outbox.sender).publish(app.topic)
    outbox.broker.settings["push"]["enabled"] = True
    outbox.broker.restart()
    outbox.reconnect()
    assert outbox.claim_one()["capability"] == app.lease["capability"]


def test_a_watermark_is_swept_only_when_its_time_is_over(outbox):
    swept, kept = outbox.leased_app(), outbox.leased_app()
    outbox.broker.stop()
    with contextlib.closing(sqlite3.connect(outbox.broker.database)) as database, database:
        database.execute("UPDATE push_leases SET expires_ms = 1")
        statement = "UPDATE push_leases SET keep_until_ms = 2 WHERE installation_id = ?"
        database.execute(statement, [swept.installation_id])
    outbox.broker.start()
    swept.reconnect()
    kept.reconnect()
    wait_until(lambda: not swept.call("listPushLeases")["items"], "the sweep")
    assert kept.lease_state() == "expired"
    assert refusal(kept.put_lease, generation=1) == "stale_generation"


def test_a_burst_makes_one_wake_that_tells_nothing(outbox):
    room = unique("inbox/room")
    app = outbox.leased_app(filters=[room + "/+", room + "/a"])
    outbox.broker.connect(outbox.sender).publish_all((f"{room}/{name}", "secret") for name in "abc" * 50)
    wake = outbox.claim_one()
    assert set(wake) == {"claimId", "wakeId", "capability", "subject", "attempt", "expiresAt"}
    assert not any(text in json.dumps(outbox.last) for text in (room, "secret", app.principal.client_id))
    assert outbox.is_valid(wake) and outbox.finish(wake) == 1
    outbox.expect_empty()


def test_a_message_during_a_send_makes_another_wake(outbox):
    app = outbox.leased_app()
    outbox.publish(app.topic)
    first = outbox.claim_one()
    outbox.publish(app.topic)
    outbox.expect_empty()
    assert outbox.finish(first) == 1
    assert outbox.claim_one()["wakeId"] != first["wakeId"]


def test_only_a_stored_unexpired_message_since_the_lease_began_wakes(outbox):
    app = App(outbox.broker)
    outbox.publish(app.topic, "before the lease")
    app.put_lease()
    outbox.publish("inbox/other")
    outbox.broker.connect(outbox.sender).publish_live(app.topic, "QoS 0")
    outbox.expect_empty()
    outbox.publish(app.topic, expiry=4)
    wake = outbox.claim_one()
    wait_until(lambda: not outbox.is_valid(wake), "the message to expire")
    outbox.expect_empty()


@pytest.mark.parametrize("kind", ["device", "service"])
def test_a_lease_keeps_the_message_for_a_worker_that_never_subscribed(outbox, kind):
    app = outbox.leased_app(kind=kind)
    outbox.publish(app.topic, "kept")
    outbox.claim_one()
    assert app.subscribe().next().payload == b"kept"


def test_only_the_leases_own_worker_settles_a_wake(outbox):
    app = outbox.leased_app()
    own, other = app.subscribe(), app.subscribe(workerID="tablet")
    outbox.publish(app.topic)
    wake = outbox.claim_one()
    other.consume(1)
    message = own.next()
    assert app.lease_state() == "active" and outbox.is_valid(wake)
    own.ack(message)
    assert app.lease_state() == "active" and not outbox.is_valid(wake)


@pytest.mark.parametrize("change", ["revoked lease", "expired lease", "revoked grant", "deleted principal"])
def test_revalidation_sees_what_changed_since_the_claim(outbox, change):
    app = outbox.leased_app()
    if change == "expired lease":
        app.put_lease(expiresAt=int(time.time() * 1000) + 3000)
    outbox.publish(app.topic)
    wake = outbox.claim_one()
    if change == "revoked lease":
        app.revoke_lease()
    elif change == "expired lease":
        wait_until(lambda: app.lease_state() == "expired", "the lease to expire")
    elif change == "revoked grant":
        outbox.broker.provision(app.principal.client_id, "device", subscribe=["inbox/other"])
    else:
        outbox.broker.call("deletePrincipal", clientId=app.principal.client_id)
    assert not outbox.is_valid(wake) and outbox.finish(wake) == 0
    outbox.publish(app.topic)
    outbox.expect_empty()


def test_a_principal_made_anew_inherits_nothing(outbox):
    app = outbox.leased_app()
    subject = app.call("getPushInfo")["subject"]
    outbox.broker.call("deletePrincipal", clientId=app.principal.client_id)
    app.principal = outbox.broker.provision(app.principal.client_id, "device", subscribe=app.filters)
    outbox.broker.restart()
    app.reconnect()
    assert app.call("listPushLeases") == {"items": []}
    assert app.call("getPushInfo")["subject"] != subject


def test_a_lapsed_claim_is_taken_again_and_its_finish_is_stale(make_outbox):
    outbox = make_outbox(claim_seconds=1)
    app = outbox.leased_app()
    outbox.publish(app.topic)
    first, second = outbox.claim_one(), outbox.claim_one()
    assert (second["wakeId"], second["attempt"]) == (first["wakeId"], 2)
    assert not outbox.is_valid(first) and outbox.finish(first, "disabled") == 0
    assert app.lease_state() == "active"


def test_a_dead_token_disables_only_the_generation_that_was_tried(outbox):
    app = outbox.leased_app()
    outbox.publish(app.topic)
    old = outbox.claim_one()
    app.put_lease("second")
    assert outbox.finish(old, "disabled") == 0 and app.lease_state() == "active"
    new = outbox.claim_one()
    assert new["capability"] == "second" and outbox.finish(new, "disabled") == 1
    outbox.broker.restart()
    outbox.reconnect()
    app.reconnect()
    assert app.lease_state() == "disabled"
    outbox.expect_empty()
    app.put_lease("third")
    assert outbox.claim_one()["capability"] == "third"


def test_no_crash_after_the_puback_loses_the_wake(outbox):
    app = outbox.leased_app()
    outbox.publish(app.topic)
    for _ in range(2):  # Before any claim, and during one.
        outbox.broker.crash_and_restart()
        outbox.reconnect()
        wake = outbox.claim_one()
    assert outbox.finish(wake) == 1
    outbox.broker.restart()
    outbox.reconnect()
    outbox.expect_empty()


def test_a_backoff_survives_a_restart(outbox):
    app = outbox.leased_app()
    outbox.publish(app.topic)
    assert outbox.finish(outbox.claim_one(), "retry", retryAfterMs=900_000) == 1
    outbox.broker.restart()
    outbox.reconnect()
    outbox.expect_empty()


@pytest.mark.threads
def test_a_waiting_claim_gets_the_next_wake_and_holds_up_nobody(outbox):
    app = outbox.leased_app()
    request = outbox.gateway.send_request("claimWakes", brokerId=BROKER_ID, waitMs=60_000)
    outbox.broker.call("stats")
    outbox.publish(app.topic)
    assert len(outbox.gateway.result(request)["wakes"]) == 1


def test_a_wait_ends_before_the_request_would_time_out(make_broker):
    push = {"enabled": True, "broker_id": BROKER_ID}
    broker = make_broker(services=[GATEWAY], push=push, management={"request_timeout_seconds": 3})
    assert broker.manage(GATEWAY).call("claimWakes", brokerId=BROKER_ID, waitMs=60_000)["wakes"] == []
