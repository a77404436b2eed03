"""What eraseMessages and deletePrincipal are asked to erase, and what they refuse."""

import time

import pytest

from support import Broker, Feed, wait_until


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"), presence={"kinds": ["device"]})
    broker.service.entry["permissions"].append("message.erase")
    yield broker.setup().start()
    broker.finish()


def stored(broker, topic_filter):
    topics = broker.manage().items("listTopics", filter=topic_filter)
    return {each["topic"]: each["messages"] for each in topics}


def test_a_bad_request_erases_nothing(broker):
    feed = Feed(broker)
    feed.publish("kept")
    management = broker.manage()
    for code, words, members in [
        ("invalid_filter", "filter", {"filter": f"{feed.root}/#/a"}),
        ("invalid_filter", "filter", {"filter": ""}),
        ("invalid_request", "filter", {}),
        ("invalid_request", "future", {"filter": feed.topic, "before": int(time.time() * 1000) + 3_600_000}),
        ("invalid_request", "like seconds", {"filter": feed.topic, "before": int(time.time())}),
        ("invalid_request", "before", {"filter": feed.topic, "before": "yesterday"}),
        ("invalid_request", "befor", {"filter": feed.topic, "befor": 1}),
    ]:
        assert words in management.expect_refused(code, "eraseMessages", **members)["message"]
    assert stored(broker, feed.filter) == {feed.topic: 1}


def test_an_erasure_reaches_up_to_its_time_and_is_audited(broker):
    feed = Feed(broker)
    viewer = feed.watch()
    feed.publish("early")
    viewer.ack(viewer.next())
    management = broker.manage()
    before = management.call("trace", topic=feed.topic, sequence=1)["storedAt"] + 1
    assert broker.next_millisecond() >= before
    feed.publish("late")
    erasure = management.call("eraseMessages", filter=feed.topic, before=before)
    assert stored(broker, feed.filter) == {feed.topic: 1}
    trace = management.call("trace", topic=feed.topic, sequence=1)
    assert (trace["retained"], trace["items"][0]["state"]) == (False, "gone")
    (entry,) = management.items("listAudit", action="eraseMessages", target=feed.topic)
    assert entry["outcome"] == "ok" and str(before) in entry["detail"]
    assert management.call("eraseStatus", **erasure)["requestedAt"] >= before


def test_a_deleted_sender_leaves_the_commands_that_wait_for_a_device(broker, topic):
    device = broker.provision(kind="device", subscribe=[topic])
    app = broker.provision(publish=[topic])
    broker.connect(broker.admin).publish(topic, "start")
    result = broker.call("deletePrincipal", clientId=app.client_id, eraseMessages=True)
    assert (result["erasedTopics"], result["sharedTopics"]) == ([], [topic])
    assert broker.connect(device).subscribe(topic).next().payload == b"start"


def test_a_deleted_device_takes_its_own_topics_and_its_presence_along(broker, topic):
    audio, commands, log, news = (f"{topic}/{name}" for name in ("audio", "commands", "log", "news"))
    wildcard = f"{topic}/wild/+"
    device = broker.provision(kind="device", publish=[audio, log, wildcard], subscribe=[commands, news])
    broker.provision(kind="device", publish=[log], subscribe=[news])
    app = broker.provision(publish=[commands], subscribe=[audio])
    viewers = [broker.provision(kind=kind, subscribe=[audio]) for kind in ("device", "service")]
    client = broker.connect(device)
    for name in (audio, commands, log, news, f"{topic}/wild/1"):
        broker.connect(broker.admin).publish(name, "x")
    presence = f"$presence/{device.client_id}"
    wait_until(lambda: stored(broker, presence), "its presence")

    for viewer in viewers:
        result = broker.call("deletePrincipal", clientId=viewer.client_id, eraseMessages=True)
        assert result["erasedTopics"] == []
    result = broker.call("deletePrincipal", clientId=device.client_id, eraseMessages=True)
    assert (result["erasedTopics"], result["sharedTopics"]) == ([audio, commands], [log, news])
    client.expect_fatal("credentials_changed")
    assert broker.call("deletePrincipal", clientId=device.client_id, eraseMessages=True) == {"deleted": False}
    assert stored(broker, f"{topic}/#") == {log: 1, news: 1, f"{topic}/wild/1": 1}

    # Neither the end of its connection nor the next start may report it offline.
    for _ in range(2):
        broker.connect(app).publish(commands)
        assert stored(broker, presence) == {}
        broker.crash_and_restart()
