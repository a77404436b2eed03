"""The example web service, over HTTP and against the real broker."""

import hashlib
import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import DEADLINE_SECONDS, BrokerError, Service, wait_until

from .support import CHECKOUT, principal_of

pytestmark = pytest.mark.usefixtures("node_built")

MAIN = CHECKOUT / "tools/examples/webservice/dist/main.js"
DEVICES = "/api/me/devices"
SERVICE = Service("oxrecorder-webservice", {
    "permissions": ["principal.provision", "principal.delete"],
    "principal_kinds": ["device"],
    "client_id_patterns": ["ox-device-*"],
    "username_patterns": ["device-*"],
    "allowed_delivery_modes": ["broadcast"],
    "allowed_share_groups": [],
    "publish_topic_patterns": ["/api/devices/*/heartbeat", "/api/devices/*/audio/chunks"],
    "subscribe_topic_patterns": ["/api/devices/*/commands"],
})


class WebService:
    def __init__(self, program):
        self.program = program
        self.port = int(re.search(r"port (\d+)", program.wait_for("listening"))[1])

    def call(self, method, path=DEVICES, user="first", body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_SECONDS)
        connection.request(method, path, body, {"Authorization": f"Bearer {user}-token"} if user else {})
        with connection.getresponse() as response:
            return response.status, json.loads(response.read() or "{}")

    def register(self, **options):
        status, device = self.call("POST", **options)
        assert status == 201, device
        return device

    def devices(self, user="first"):
        return self.call("GET", user=user)[1]["devices"]


@pytest.fixture
def broker(make_broker):
    return make_broker(services=[SERVICE])


@pytest.fixture
def start(launch, broker, tmp_path):
    users = tmp_path / "users.json"
    users.write_text(json.dumps({user: hashlib.sha256(f"{user}-token".encode()).hexdigest()
                                 for user in ("first", "second")}))
    defaults = {"PSSP_DEVICE_PROVISIONING_ENABLED": "true", **broker.management_environment(SERVICE)}
    return lambda **variables: launch("node", MAIN, "--users", users, "--data", tmp_path / "data",
                                      "--port", 0, **{**defaults, **variables})


@pytest.fixture
def web(start):
    return WebService(start())


def broker_devices(broker):
    return [item["clientId"] for item in broker.manage().items("listPrincipals") if item["kind"] == "device"]


def stored_files(tmp_path):
    return [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_a_device_gets_its_own_topics_and_a_password_that_is_not_kept(web, broker, tmp_path):
    device, other = web.register(body='{"name": "录音笔"}'.encode()), web.register()
    client, topics = broker.connect(principal_of(device)), f"/api/devices/{device['id']}"
    assert client.publish(f"{topics}/audio/chunks") == client.publish(f"{topics}/heartbeat") == 1
    assert client.subscribe(f"{topics}/commands").suback["mode"] == "broadcast"
    client.expect_subscribe_refused("subscribe_not_authorized", f"/api/devices/{other['id']}/commands")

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


def test_the_variables_are_obeyed(start, broker):
    off = WebService(start(PSSP_DEVICE_PROVISIONING_ENABLED="false", PSSP_MANAGEMENT_PRIVATE_KEY_FILE=""))
    status, body = off.call("POST")
    assert (status, body["error"]) == (503, "provisioning_disabled")
    assert WebService(start(PSSP_MANAGEMENT_BROKER_PUBLIC_KEY=broker.data_key.pin)).call("POST")[0] == 502
    assert broker_devices(broker) == []
    for name, value in (("PSSP_DEVICE_PROVISIONING_ENABLED", "ture"), ("PSSP_MANAGEMENT_SERVICE_ID", ""),
                        ("PSSP_MANAGEMENT_TIMEOUT_MS", "15s")):
        refusing = start(**{name: value})
        refusing.finish(1)
        assert name in refusing.stderr
