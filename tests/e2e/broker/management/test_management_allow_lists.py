"""A service can do what its entry lists, and nothing else; a refusal changes nothing and is audited."""

import pytest

from support import Broker, Service, broadcast_grant, shared_grant, unique

CHUNKS = "/api/devices/+/audio/chunks"

WEB_ENTRY = {
    "permissions": ["principal.provision", "principal.delete"],
    "principal_kinds": ["device"],
    "client_id_patterns": ["ox-device-*"],
    "username_patterns": ["device-*"],
    "allowed_delivery_modes": ["broadcast"],
    "allowed_share_groups": [],
    "publish_topic_patterns": ["/api/devices/*/heartbeat", "/api/devices/*/audio/chunks", "*/status"],
    "subscribe_topic_patterns": ["/api/devices/*/commands"],
}
WEB = Service("oxrecorder-webservice", WEB_ENTRY)
CREATOR = Service("creator", {**WEB_ENTRY, "permissions": ["principal.provision"]})
DELETER = Service("deleter", {**WEB_ENTRY, "permissions": ["principal.delete"]})
DEPLOYER = Service(
    "deployer",
    {
        "permissions": ["principal.provision"],
        "principal_kinds": ["worker"],
        "client_id_patterns": ["audio-*-worker"],
        "username_patterns": ["*"],
        "allowed_delivery_modes": ["shared"],
        "allowed_share_groups": ["audio-workers"],
        "publish_topic_patterns": [],
        "subscribe_topic_patterns": [CHUNKS],
    },
)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"), services=[WEB, CREATOR, DELETER, DEPLOYER])
    yield broker.setup().start()
    broker.finish()


def device(**changes):
    return {
        "clientId": unique("ox-device"),
        "username": unique("device"),
        "kind": "device",
        "publishTopics": ["/api/devices/7/heartbeat", "/api/devices/7/audio/chunks"],
        "subscribeTopics": ["/api/devices/7/commands"],
        **changes,
    }


def worker(**changes):
    return {
        "clientId": unique("audio") + "-worker",
        "username": unique("worker"),
        "kind": "worker",
        "publishTopics": [],
        "subscribeTopics": [CHUNKS],
        "deliveryGrants": [shared_grant("audio-workers", CHUNKS)],
        **changes,
    }


def expect_refusal(broker, service, op, request, code="management_not_authorized"):
    """Returns the message, having checked that nothing changed but the audit trail."""
    inspector = broker.manage()
    before = [inspector.items(listing) for listing in ("listPrincipals", "listCursors")]
    error = broker.manage(service).expect_refused(code, op, **request)
    assert "retryAfterMs" not in error
    assert [inspector.items(listing) for listing in ("listPrincipals", "listCursors")] == before
    row = next(row for row in inspector.items("listAudit") if service.id in row["actor"])
    assert (row["action"], row["outcome"]) == (op, code), row
    broker.close_connections()
    return error["message"]


def test_a_device_and_a_worker_are_provisioned_and_meet(broker):
    clients = []
    for service, request in ((WEB, device()), (DEPLOYER, worker())):
        result = broker.manage(service).call("provisionPrincipal", **request)
        assert result.pop("created") is True
        assert (result["clientId"], result["username"]) == (request["clientId"], request["username"])
        clients.append(broker.open())
        clients[-1].login(result)
        row = next(row for row in broker.manage().items("listAudit") if row["target"] == request["clientId"])
        assert service.id in row["actor"] and row["action"] == "provisionPrincipal"
    assert clients[0].subscribe("/api/devices/7/commands").suback["mode"] == "broadcast"
    clients[0].publish("/api/devices/7/audio/chunks", "audio")
    assert clients[1].subscribe(CHUNKS).next().payload == b"audio"


@pytest.mark.parametrize(
    "member, value",
    [
        ("kind", "worker"),
        ("kind", "administrator"),
        ("clientId", "other-1"),
        ("clientId", "x-ox-device-1"),
        ("clientId", "OX-DEVICE-1"),
        ("username", "admin"),
        ("publishTopics", ["/api/devices/7/heartbeat", "/api/devices/7/commands"]),
        *(
            ("publishTopics", [topic])
            for topic in (
                "#",
                "/api/devices/7/#",
                "/api/devices/+/heartbeat",
                "/api/devices/*/heartbeat",
                "/api/devices//heartbeat",
                "/api/devices/a*/heartbeat",
                "/api/devices/7/8/heartbeat",
                "/api/devices/7/heartbeat/",
                "/api/devices/7",
                "api/devices/7/heartbeat",
                "/api/devices/$7/heartbeat",
                "$SYS/status",
            )
        ),
        ("subscribeTopics", ["/api/devices/+/commands"]),
        ("subscribeTopics", ["/api/devices/7/heartbeat"]),
        ("deliveryGrants", [shared_grant("audio-workers", "/api/devices/7/commands")]),
    ],
    ids=lambda value: f"{value!s:.50}",
)
def test_the_web_service_is_held_to_its_entry(broker, member, value):
    assert member in expect_refusal(broker, WEB, "provisionPrincipal", device(**{member: value}))


@pytest.mark.parametrize(
    "changes",
    [
        {"clientId": "audio-1-worker-2"},
        {"publishTopics": ["/api/devices/7/heartbeat"]},
        {"subscribeTopics": [CHUNKS, "/api/devices/7/audio/chunks"]},
        {"subscribeTopics": ["/api/devices/#"]},
        {"deliveryGrants": [broadcast_grant(CHUNKS)]},
        {"deliveryGrants": [shared_grant("audio-workers-2", CHUNKS)]},
    ],
    ids=lambda changes: f"{changes!s:.70}",
)
def test_the_deployer_is_held_to_its_entry(broker, changes):
    assert next(iter(changes)) in expect_refusal(broker, DEPLOYER, "provisionPrincipal", worker(**changes))


def test_an_implied_broadcast_grant_is_checked_like_an_explicit_one(broker):
    request = worker()
    del request["deliveryGrants"]
    assert "broadcast" in expect_refusal(broker, DEPLOYER, "provisionPrincipal", request)


def test_a_glob_star_matches_nothing_too(broker):
    assert broker.manage(WEB).call("provisionPrincipal", **device(clientId="ox-device-"))["created"]


def test_each_operation_needs_its_permission(broker):
    request = device()
    identity = {"clientId": request["clientId"]}
    assert "principal.provision" in expect_refusal(broker, DELETER, "provisionPrincipal", request)
    broker.manage(CREATOR).call("provisionPrincipal", **request)
    assert "principal.delete" in expect_refusal(broker, CREATOR, "deletePrincipal", identity)
    assert "broker.inspect" in expect_refusal(broker, WEB, "listPrincipals", {})
    assert "broker.operate" in expect_refusal(broker, WEB, "startBackup", {})
    assert broker.manage(DELETER).call("deletePrincipal", **identity) == {"deleted": True}


@pytest.mark.parametrize("stored", [{"kind": "worker"}, {"username": "not-a-device"}], ids=str)
def test_another_services_principal_is_neither_overwritten_nor_deleted(broker, stored):
    theirs = broker.call("provisionPrincipal", **device(publishTopics=[], **stored))
    expect_refusal(broker, WEB, "provisionPrincipal", device(clientId=theirs["clientId"]))
    expect_refusal(broker, WEB, "deletePrincipal", {"clientId": theirs["clientId"]})
    broker.open().login(theirs)


def test_a_client_id_outside_the_entry_cannot_be_deleted(broker):
    assert "clientId" in expect_refusal(broker, WEB, "deletePrincipal", {"clientId": "someone-else"})


def test_no_service_can_touch_an_administrator(broker):
    connection = broker.open()
    connection.login(broker.admin.connect_members())
    management = broker.manage()
    request = device(clientId=broker.admin.client_id, username=broker.admin.username)
    management.expect_refused("management_not_authorized", "provisionPrincipal", **request)
    management.expect_refused(
        "management_not_authorized", "provisionPrincipal", **device(kind="administrator")
    )
    management.expect_refused("management_not_authorized", "deletePrincipal", clientId=broker.admin.client_id)
    connection.ping()
    broker.connect(broker.admin)


@pytest.mark.parametrize(
    "changes",
    [
        {"deliveryGrant": []},
        {"password": "chosen"},
        {"kind": "robot"},
        {"clientId": "ox-device-a b"},
        {"username": ""},
        {"publishTopics": "/api/devices/7/heartbeat"},
        {"publishTopics": [7]},
        {"keepPassword": "yes"},
        {"ifExists": "ignore"},
        {"deliveryGrants": [broadcast_grant("/api/devices/8/commands")]},
        {"deliveryGrants": [{"filter": "/api/devices/7/commands", "mode": "shared"}]},
        {"deliveryGrants": [{"filter": "/api/devices/7/commands", "mode": "exclusive"}]},
        {"deliveryGrants": [{**broadcast_grant("/api/devices/7/commands"), "shareGroup": "audio-workers"}]},
        {"deliveryGrants": [{**broadcast_grant("/api/devices/7/commands"), "group": "audio-workers"}]},
    ],
    ids=lambda changes: f"{changes!s:.110}",
)
def test_errors_of_shape_come_before_errors_of_permission(broker, changes):
    expect_refusal(broker, DELETER, "provisionPrincipal", device(**changes), "invalid_request")


def test_if_exists_fail(broker):
    request = device(ifExists="fail")
    created = broker.manage(WEB).call("provisionPrincipal", **request)
    expect_refusal(broker, WEB, "provisionPrincipal", {**request, "publishTopics": []}, "already_exists")
    broker.open().login(created)
