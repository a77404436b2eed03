"""The example web service, over HTTP and against the real broker."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import BrokerError, Principal, Service, wait_until
from support.mqtt_wire import Kind

from .support import principal_of
from .webservice import BROKER_OPTIONS, DEVICES, SERVICE, VIEWER, WebService, command_in, variables_for

pytestmark = pytest.mark.usefixtures("node_built")

NOT_AUTHORIZED = 0x87


@pytest.fixture
def broker(make_broker):
    return make_broker(**BROKER_OPTIONS)


@pytest.fixture
def start(launch, broker, tmp_path):
    command, defaults = command_in(tmp_path), variables_for(broker)
    return lambda *options, **variables: launch(*command, *options, **{**defaults, **variables})


@pytest.fixture
def web(start):
    return WebService(start())


def broker_devices(broker):
    return [item["clientId"] for item in broker.manage().items("listPrincipals") if item["kind"] == "device"]


def broker_viewers(broker):
    return broker.manage().items("listPrincipals", clientId="ox-viewer-*")


def stored_topics(broker):
    return [item["topic"] for item in broker.manage().items("listTopics")]


def new_viewer(web, user="first"):
    status, credential = web.call("POST", VIEWER, user)
    assert status == 201, credential
    return Principal(*credential["username"].split("/"), credential["password"])


def stored_files(tmp_path):
    return [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_a_device_gets_its_own_topics_and_a_password_that_is_not_kept(web, broker, tmp_path):
    device, other = web.register(body='{"name": "录音笔"}'.encode()), web.register()
    client, topics = broker.connect(principal_of(device)), f"/api/devices/{device['id']}"
    assert client.publish(f"{topics}/audio/chunks") == client.publish(f"{topics}/heartbeat") == 1
    assert client.subscribe(f"{topics}/commands").suback["mode"] == "broadcast"
    client.expect_subscribe_refused("subscribe_not_authorized", f"/api/devices/{other['id']}/commands")

    endpoint = [device.pop(f"pssp_{name}") for name in ("address", "security", "pins")]
    assert endpoint == [f"127.0.0.1:{broker.port()}", "aes-only", [broker.data_key.pin]]
    password = device.pop("pssp_password")
    assert device["name"] == "录音笔" and device in web.devices()
    kept = [path.read_text() for path in stored_files(tmp_path)]
    assert len(kept) == 2 and password not in "".join(kept + web.program.lines + web.program.error_lines)


def test_only_its_owner_sees_or_deletes_a_device(web, broker):
    device = web.register()
    path, owner_folder = f"{DEVICES}/{device['id']}", hashlib.sha256(b"first").hexdigest()
    for user, status in ((None, 401), ("stranger", 401), ("second", 404)):
        assert web.call("DELETE", path, user)[0] == status
    assert web.call("DELETE", f"{DEVICES}/..%2F{owner_folder}%2F{device['id']}", "second")[0] == 404
    assert web.call("POST", user=None)[0] == 401
    assert web.devices("second") == []

    client = broker.connect(principal_of(device))
    assert [web.call("DELETE", path)[0] for _ in range(2)] == [204, 404]
    with pytest.raises(BrokerError, match="credentials_changed"):
        client.ping()
    assert web.devices() == broker_devices(broker) == []


def test_deleting_a_device_erases_its_messages_and_no_others(web, broker):
    deleted, kept = web.register(), web.register()
    viewer = broker.connect_mqtt(new_viewer(web))
    for device in (deleted, kept):
        broker.connect(principal_of(device)).publish(f"/api/devices/{device['id']}/audio/chunks", "private")
        viewer.publish(f"/api/devices/{device['id']}/commands", "record")
    assert web.call("DELETE", f"{DEVICES}/{deleted['id']}")[0] == 204
    assert sorted(stored_topics(broker)) == [f"$presence/ox-device-{kept['id']}",
                                             f"/api/devices/{kept['id']}/audio/chunks",
                                             f"/api/devices/{kept['id']}/commands"]


def test_an_entry_from_before_erasure_still_registers_and_deletes(make_broker, launch, tmp_path):
    service = Service(SERVICE.id, {
        **SERVICE.entry, "permissions": ["principal.provision", "principal.delete"],
        "publish_topic_patterns": ["/api/devices/*/heartbeat", "/api/devices/*/audio/chunks"],
        "subscribe_topic_patterns": ["/api/devices/*/commands"]})
    broker = make_broker(services=[service])
    web = WebService(launch(*command_in(tmp_path), PSSP_DEVICE_PROVISIONING_ENABLED="true",
                            **broker.management_environment(service)))
    device = web.register()
    assert "pssp_address" not in device and web.call("POST", VIEWER)[1]["error"] == "viewers_disabled"
    assert web.call("DELETE", f"{DEVICES}/{device['id']}")[0] == 204
    assert broker_devices(broker) == []
    wait_until(lambda: "its messages are not erased" in web.program.stderr, "the warning")


def test_a_viewer_reaches_only_its_customers_devices_and_no_audio(web, broker):
    own, other = (web.register(user=user)["id"] for user in ("first", "second"))
    assert web.call("POST", VIEWER, None)[0] == 401
    viewer = broker.connect_mqtt(new_viewer(web))
    assert viewer.subscribe(f"/api/devices/{own}/+", f"$presence/ox-device-{own}") == [1, 1]
    for refused in (f"/api/devices/{other}/+", f"$presence/ox-device-{other}", "/api/devices/+/+",
                    f"/api/devices/{own}/audio/chunks"):
        assert viewer.subscribe(refused) == [NOT_AUTHORIZED]
    for refused in (f"/api/devices/{other}/commands", f"/api/devices/{own}/heartbeat"):
        viewer.expect_ack(Kind.PUBACK, viewer.send_publish(refused, qos=1), NOT_AUTHORIZED)


def test_viewers_are_bounded_and_expire(start, web, broker):
    viewers = [new_viewer(web, "second") for _ in range(33)]
    assert len(broker_viewers(broker)) == 32 and viewers[0].client_id == viewers[-1].client_id

    viewer = broker.connect_mqtt(new_viewer(WebService(start(PSSP_VIEWER_SECONDS="4"))))
    viewer.expect_ended(NOT_AUTHORIZED)
    wait_until(lambda: len(broker_viewers(broker)) == 32, "the viewer's deletion")


def test_with_the_broker_down_nothing_is_half_made_or_half_deleted(web, broker, tmp_path):
    device = web.register()
    broker.stop()
    for method, path in (("POST", DEVICES), ("DELETE", f"{DEVICES}/{device['id']}")):
        status, body = web.call(method, path)
        assert (status, body["error"]) == (503, "broker_unavailable")
    assert len(web.devices()) == len(stored_files(tmp_path)) == 1
    broker.start()
    assert broker_devices(broker) == [device["pssp_client_id"]]
    assert web.call("DELETE", f"{DEVICES}/{device['id']}")[0] == 204


@pytest.mark.slow
def test_a_principal_whose_answer_was_lost_is_deleted_even_after_a_crash(start, broker, make_relay, tmp_path):
    relay = make_relay(broker, "management")
    relay.reply_bytes_allowed = 103  # HELLO and CONNACK, and not the RESPONSE.
    web = WebService(start(PSSP_MANAGEMENT_PORT=str(relay.port)))
    with ThreadPoolExecutor() as background:
        registering = background.submit(web.call, "POST")
        wait_until(lambda: broker_devices(broker), "the principal")
        relay.cut()
        assert registering.result()[0] == 503
    assert web.devices() == []
    web.program.process.kill()

    start(PSSP_MANAGEMENT_TIMEOUT_MS="1000")
    wait_until(lambda: not stored_files(tmp_path), "the sweep")
    assert broker_devices(broker) == []


def test_processes_share_their_devices(start):
    one, another = WebService(start()), WebService(start())
    device = one.register()
    assert another.call("DELETE", f"{DEVICES}/{device['id']}")[0] == 204
    assert one.devices() == []


def test_bad_requests_and_the_limit_on_devices(web, broker):
    for body, status in (("{", 400), ("[]", 400), ('{"name": 5}', 400), (" " * 5000, 413),
                         (json.dumps({"name": "x" * 101}), 400)):
        assert web.call("POST", body=body)[0] == status
    assert web.call("DELETE", f"{DEVICES}/%ff")[0] == 400
    for _ in range(98):
        web.register()
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(lambda _: web.call("POST")[0], range(6)))
    assert set(statuses) == {201, 409} and len(broker_devices(broker)) == 98 + statuses.count(201) <= 100
    assert len(web.call("POST", VIEWER)[1]["devices"]) == len(broker_devices(broker))


def test_the_variables_are_obeyed(start, broker):
    off = WebService(start(PSSP_DEVICE_PROVISIONING_ENABLED="false", PSSP_MANAGEMENT_PRIVATE_KEY_FILE=""))
    status, body = off.call("POST")
    assert (status, body["error"]) == (503, "provisioning_disabled")
    assert WebService(start(PSSP_MANAGEMENT_BROKER_PUBLIC_KEY=broker.data_key.pin)).call("POST")[0] == 502
    assert broker_devices(broker) == []
    for name, value in (("PSSP_DEVICE_PROVISIONING_ENABLED", "ture"), ("PSSP_MANAGEMENT_SERVICE_ID", ""),
                        ("PSSP_MANAGEMENT_TIMEOUT_MS", "15s"), ("PSSP_DEVICE_ADDRESS", "broker"),
                        ("PSSP_DEVICE_PINS", ""), ("PSSP_VIEWER_URL", "http://broker"),
                        ("PSSP_VIEWER_SECONDS", "10m")):
        refusing = start(**{name: value})
        refusing.finish(1)
        assert name in refusing.stderr
