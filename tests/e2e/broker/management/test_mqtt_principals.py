"""Changes to a principal reach its MQTT connections, and the sessions and wills that it has left behind."""

import time

import pytest

from support import Broker, Feed, Principal, broadcast_grant, shared_grant, unique, wait_until
from support.mqtt_wire import V5, Kind, Will

BAD_CREDENTIALS, NOT_AUTHORIZED = 0x86, 0x87
LASTING = {"clean": False, "session_expiry": 3600}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"), mqtt=True)
    broker.service.entry["allow_narrowable_grants"] = True
    yield broker.setup().start()
    broker.finish()


@pytest.fixture
def feed(broker):
    yield Feed(broker)
    broker.close_connections()


def now_ms():
    return int(time.time() * 1000)


def expect_no_login(broker, principal):
    client = broker.dial_mqtt()
    client.send(principal.mqtt_connect(V5, "s", **LASTING))
    assert client.next(Kind.CONNACK).reason == BAD_CREDENTIALS


def leave_session(broker, principal, *filters):
    client = broker.connect_mqtt(principal, "s", **LASTING)
    assert client.subscribe(*filters) == [1] * len(filters)
    client.disconnect()


def test_a_session_outlasts_a_new_password_but_its_connection_and_wills_do_not(broker, feed):
    old = broker.provision(publish=[feed.topic], subscribe=[f"{feed.root}/in"])
    viewer = feed.watch()
    leave_session(broker, old, f"{feed.root}/in")
    delayed = Will(feed.topic, "delayed", 1, properties={"will_delay": 3600})
    broker.connect_mqtt(old, "away", will=delayed, **LASTING).disconnect(0x04)
    online = broker.connect_mqtt(old, "online", will=Will(feed.topic, "at once", 1))

    new = Principal.from_json(broker.call("rotatePassword", clientId=old.client_id))
    online.expect_ended(NOT_AUTHORIZED)
    expect_no_login(broker, old)
    # A clean start ends the session, which would publish a will that still waited.
    broker.connect_mqtt(new, "away")
    feed.expect_sentinel(viewer)
    feed.publish("waiting", level="in")
    resumed = broker.connect_mqtt(new, "s", **LASTING)
    assert resumed.connack.session_present and resumed.next().payload == b"waiting"


def test_a_session_that_is_away_loses_what_was_narrowed_from_a_revoked_grant(broker, feed):
    grant = {**broadcast_grant(feed.filter), "narrowable": True}
    app = broker.provision(grants=[grant])
    leave_session(broker, app, feed.topic)
    feed.publish("waiting")
    result = broker.call("updateGrants", clientId=app.client_id, remove=[grant])
    assert result["removed"]["waitingMessages"] == 1
    resumed = broker.connect_mqtt(app, "s", **LASTING)
    feed.publish("later")
    resumed.expect_quiet()
    assert resumed.subscribe(feed.topic) == [NOT_AUTHORIZED]
    assert broker.manage().items("listCursors", clientId=app.client_id) == []


def test_a_worker_cannot_narrow_its_way_out_of_its_group_or_choose_another(broker, feed):
    wide = {**broadcast_grant("+/+"), "narrowable": True}
    worker = broker.provision(kind="worker", grants=[shared_grant("workers", feed.filter), wide])
    client = broker.connect_mqtt(worker)
    refused = (feed.topic, "+/a", f"$share/workers/{feed.topic}", f"$share/others/{feed.filter}")
    assert client.subscribe(*refused) == [NOT_AUTHORIZED] * len(refused)
    assert client.subscribe(f"{unique('other')}/a") == [1]


@pytest.mark.parametrize("qos", [0, 1])
def test_not_before_hides_the_previous_owners_retained_value(broker, feed, qos):
    feed.publisher.publish(feed.topic, "the previous owner's", retain=True)
    boundary = broker.next_millisecond()
    feed.publisher.publish(f"{feed.root}/b", "the new owner's", retain=True)
    app = broker.provision(grants=[{**broadcast_grant(feed.filter), "notBefore": boundary}])
    client = broker.connect_mqtt(app)
    assert client.subscribe(feed.filter, options=qos) == [qos]
    assert client.consume()[0].payload == b"the new owner's"
    client.expect_quiet()


def test_a_principal_that_expires_leaves_no_will_and_no_session_to_its_successor(broker, feed):
    viewer = feed.watch()
    commands = f"{feed.root}/in"
    browser = broker.provision(publish=[feed.topic], subscribe=[commands])
    leave_session(broker, browser, commands)
    request = {"clientId": browser.client_id, "username": browser.username, "kind": "service",
               "publishTopics": [feed.topic], "subscribeTopics": [commands], "keepPassword": True}
    delayed = Will(feed.topic, "delayed", 1, properties={"will_delay": 3600})
    broker.connect_mqtt(browser, "away", will=delayed, **LASTING).disconnect(0x04)
    management = broker.manage()
    management.call("provisionPrincipal", expiresAt=now_ms() + 2500, **request)
    wait_until(lambda: not management.items("listPrincipals", clientId=browser.client_id), "its expiry")
    expect_no_login(broker, browser)

    successor = broker.provision(browser.client_id, publish=[feed.topic], subscribe=[commands])
    for identifier in ("s", "away"):
        assert not broker.connect_mqtt(successor, identifier, **LASTING).connack.session_present
    feed.expect_sentinel(viewer)
