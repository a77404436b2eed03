"""Two customers on one broker: each service is held to its entry, and neither reaches the other."""

import time
from contextlib import closing

import pytest

from support import Broker, Principal, Service, broadcast_grant, shared_grant, unique, wait_until


def service_of(customer, name=None, **changes):
    devices = f"/{customer}/devices"
    return Service(name or customer, {
        "permissions": ["principal.provision", "principal.delete", "message.erase"],
        "principal_kinds": ["device", "worker"],
        "client_id_patterns": [f"{customer}-*"],
        "username_patterns": [f"{customer}-*"],
        "allowed_delivery_modes": ["broadcast", "shared"],
        "allowed_share_groups": [f"{customer}-workers"],
        "allow_narrowable_grants": True,
        "publish_topic_patterns": [f"{devices}/{{id}}/audio"],
        "subscribe_topic_patterns": [f"{devices}/{{id}}/commands", f"{devices}/+/audio"],
        **changes,
    })


ACME, BOLT = service_of("acme"), service_of("bolt")
STRICT = service_of("acme", "strict", allow_narrowable_grants=None, permissions=["principal.provision"])
DELETER = service_of("acme", "deleter", permissions=["principal.delete"])
# Its client IDs are Acme's, so only the stored username keeps it out.
NEIGHBOUR = service_of("acme", "neighbour", username_patterns=["other-*"])


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"), services=[ACME, BOLT, STRICT, DELETER, NEIGHBOUR])
    yield broker.setup().start()
    broker.finish()


class Device:
    """It is online, has stored a recording, and has a command waiting."""

    def __init__(self, broker, service, name=None):
        self.broker = broker
        self.name = name or unique("d")
        self.id = f"{service.id}-{self.name}"
        self.audio = f"/{service.id}/devices/{self.name}/audio"
        self.commands = f"/{service.id}/devices/{self.name}/commands"
        self.request = {"clientId": self.id, "username": self.id, "kind": "device",
                        "publishTopics": [self.audio], "subscribeTopics": [self.commands]}
        created = broker.manage(service).call("provisionPrincipal", **self.request)
        self.principal = Principal.from_json(created)
        self.client = broker.connect(self.principal)
        self.client.publish(self.audio, "recording")
        broker.connect(broker.admin).publish(self.commands, "start")

    def expect_untouched(self):
        assert self.client.subscribe(self.commands).next().payload == b"start"
        assert self.broker.connect(self.principal).publish(self.audio) == 2
        replay = self.broker.connect(self.broker.admin).subscribe(self.audio, start="earliest")
        assert replay.next().payload == b"recording"


@pytest.fixture
def ours(broker):
    yield Device(broker, ACME)
    broker.close_connections()

    # The next test compares listings, which must not change meanwhile.
    def is_at_rest():
        with closing(broker.manage()) as inspector:
            cursors = inspector.items("listCursors")
            return not inspector.items("listConnections") and not any(each["members"] for each in cursors)

    wait_until(is_at_rest, "the connections to end")


@pytest.fixture
def theirs(broker, ours):
    return Device(broker, BOLT, ours.name)


def expect_refused(broker, service, op, code="management_not_authorized", **request):
    """Returns the message, having checked that nothing changed but the audit trail."""
    inspector = broker.manage()
    listings = ("listPrincipals", "listCursors", "listTopics", "listConnections")
    before = [inspector.items(listing) for listing in listings]
    message = broker.manage(service).expect_refused(code, op, **request)["message"]
    row = inspector.call("listAudit", actor=service.id, limit=1)["items"][0]
    assert [inspector.items(listing) for listing in listings] == before
    assert (row["action"], row["outcome"]) == (op, code)
    return message


def wait_until_erased(broker, service):
    """Until then the listings may change by themselves."""
    management = broker.manage(service)
    wait_until(lambda: management.call("eraseStatus")["state"] == "done", "the erasure to finish")


def narrowable(topic_filter):
    return {**broadcast_grant(topic_filter), "narrowable": True}


@pytest.mark.parametrize("service", [BOLT, NEIGHBOUR], ids=lambda service: service.id)
def test_no_operation_reaches_another_customers_principal(broker, ours, service):
    for op, members in [
        ("getPrincipal", {}),
        ("rotatePassword", {}),
        ("updateGrants", {"add": [broadcast_grant("/acme/devices/+/audio")]}),
        ("updateGrants", {"remove": [broadcast_grant(ours.commands)]}),
        ("deletePrincipal", {"eraseMessages": True}),
    ]:
        expect_refused(broker, service, op, clientId=ours.id, **members)
    for members in ({"dryRun": True}, {"expiresAt": int(time.time() * 1000) + 60_000}):
        request = {**ours.request, "username": "other-1", **members}
        expect_refused(broker, service, "provisionPrincipal", **request)
    ours.expect_untouched()


def test_no_grant_reaches_another_customers_topics(broker, ours, theirs):
    for grant in [
        broadcast_grant(theirs.commands),
        {**broadcast_grant(theirs.audio), "notBefore": 1},
        narrowable("/bolt/devices/+/audio"),
        narrowable("/+/devices/+/audio"),
        narrowable("/acme/#"),
        shared_grant("acme-workers", "/bolt/devices/+/audio"),
        shared_grant("bolt-workers", "/acme/devices/+/audio"),
    ]:
        allowed = broadcast_grant("/acme/devices/+/audio")
        expect_refused(broker, ACME, "updateGrants", clientId=ours.id, add=[allowed, grant])
        request = {**ours.request, "subscribeTopics": [grant["filter"]], "deliveryGrants": [grant]}
        expect_refused(broker, ACME, "provisionPrincipal", **request)

    broker.manage(ACME).call("updateGrants", clientId=ours.id, add=[narrowable("/acme/devices/+/audio")])
    for wider in (theirs.audio, "/+/devices/+/audio", "/acme/devices/+/+", "/acme/devices/#", "#"):
        ours.client.expect_subscribe_refused("subscribe_not_authorized", wider)
    theirs.expect_untouched()


def test_no_erasure_reaches_another_customers_messages(broker, ours, theirs):
    for topic_filter in (theirs.audio, "/+/devices/+/audio", "/acme/#", "#", "/acme/devices/+/commands",
                         f"$presence/{theirs.id}", "$dead/bolt-workers"):
        expect_refused(broker, ACME, "eraseMessages", filter=topic_filter)
    erasure = broker.manage(ACME).call("eraseMessages", filter="/acme/devices/+/audio")
    wait_until_erased(broker, ACME)
    expect_refused(broker, BOLT, "eraseStatus", "not_found", **erasure)
    assert broker.manage(ACME).call("eraseStatus")["erasureId"] == erasure["erasureId"]
    broker.manage(ACME).call("deletePrincipal", clientId=ours.id, eraseMessages=True)
    assert broker.manage().items("listTopics", filter=f"/acme/devices/{ours.name}/#") == []
    wait_until_erased(broker, ACME)
    theirs.expect_untouched()


def test_the_whole_brokers_lists_and_letters_need_their_own_permissions(broker, ours):
    for op in ("listTopics", "listDeadLetters", "listPrincipals", "listAudit"):
        assert "broker.inspect" in expect_refused(broker, ACME, op)
    for op in ("retryDeadLetters", "dropDeadLetters"):
        assert "broker.operate" in expect_refused(broker, ACME, op, shareGroup="acme-workers")


def test_each_addition_needs_its_permission(broker, ours):
    for service, op, members, named in [
        (DELETER, "rotatePassword", {"clientId": ours.id}, "principal.provision"),
        (DELETER, "updateGrants", {"clientId": ours.id, "add": []}, "principal.provision"),
        (DELETER, "deletePrincipal", {"clientId": ours.id, "eraseMessages": True}, "message.erase"),
        (STRICT, "eraseMessages", {"filter": ours.audio}, "message.erase"),
        (STRICT, "eraseStatus", {}, "message.erase"),
        (STRICT, "updateGrants", {"clientId": ours.id, "add": [narrowable("/acme/devices/+/audio")]},
         "allow_narrowable_grants"),
    ]:
        assert named in expect_refused(broker, service, op, **members)
    for service in (DELETER, STRICT):
        assert broker.manage(service).call("getPrincipal", clientId=ours.id)["backlog"] == 1
    ours.expect_untouched()


def test_id_ties_a_device_to_its_own_topics(broker, ours):
    other_id = unique("acme-other")
    other = {**ours.request, "clientId": other_id, "publishTopics": [], "subscribeTopics": []}
    for changes in [
        {"publishTopics": [ours.audio]},
        {"subscribeTopics": [ours.commands]},
        {"publishTopics": ["/acme/devices/{id}/audio"]},
        {"clientId": "acme-", "publishTopics": ["/acme/devices//audio"]},
    ]:
        expect_refused(broker, ACME, "provisionPrincipal", **{**other, **changes})
    broker.manage(ACME).call("provisionPrincipal", **other)
    expect_refused(broker, ACME, "updateGrants", clientId=other_id, add=[broadcast_grant(ours.commands)])


def test_what_an_operator_has_granted_is_not_the_services_to_take(broker, ours):
    """A new password would give the service the grant, and erasing would reach the topic."""
    secret = unique("secret")
    extended = {"publishTopics": [ours.audio, secret], "subscribeTopics": [ours.commands, f"{secret}/in"]}
    broker.call("provisionPrincipal", keepPassword=True, **{**ours.request, **extended})
    for op, members in [("rotatePassword", {}), ("deletePrincipal", {"eraseMessages": True})]:
        assert secret not in expect_refused(broker, ACME, op, clientId=ours.id, **members)
    expect_refused(broker, ACME, "updateGrants", clientId=ours.id, remove=[broadcast_grant(f"{secret}/in")])
    assert broker.manage(ACME).call("deletePrincipal", clientId=ours.id) == {"deleted": True}


def test_no_service_changes_an_administrator(broker):
    for op in ("rotatePassword", "updateGrants"):
        expect_refused(broker, broker.service, op, clientId="admin")
    assert broker.call("getPrincipal", clientId="admin")["kind"] == "administrator"
