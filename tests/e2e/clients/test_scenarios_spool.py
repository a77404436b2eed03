"""Every client: the spool, and publish IDs of the application's own."""

import os
import shutil
import time

import pytest

from support import Feed, payloads, program, wait_until

from .calls import headers_of
from .driver import Driver, fails_with

SPOOLED = {"sequence": 0, "duplicate": False}
DUPLICATE = {"sequence": 0, "duplicate": True}


@pytest.fixture
def relay(make_relay, broker):
    return make_relay(broker)


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "a folder with a long name, 音频" / ("x" * 120)


@pytest.fixture
def profile(broker, feed, relay):
    return broker.profile(feed.owner, address=relay.address)


@pytest.fixture
def record(connect, profile, spool):
    """Starts a client on the test's spool."""
    return lambda **options: connect(profile, **{"spool": str(spool), **options})


def stored(feed):
    """Every payload that the broker has on the feed's topic."""
    (end,) = feed.publish("end")
    return payloads(feed.watch(workerID="auditor", start="earliest").consume(end))[:-1]


def test_a_kill_during_an_outage_after_a_lost_receipt_loses_and_doubles_nothing(record, feed, relay):
    client, viewer = record(), feed.watch()
    client.publish(feed.topic, "confirmed")
    client.call("flush")
    relay.mute()
    client.publish(feed.topic, "receipt lost")
    viewer.take(2)
    relay.go_down()
    assert client.publish(feed.topic, "offline", headers={"k": "v"}) == SPOOLED
    client.kill()

    client = record()
    assert client.call("state")["lastPublishId"] == 3
    client.publish(feed.topic, "after the restart")
    relay.refusing = False
    client.call("flush")
    assert client.call("state") == {"lastPublishId": 4, "pending": 0}
    assert headers_of(viewer.next()) == {"k": "v"}
    assert stored(feed) == ["confirmed", "receipt lost", "offline", "after the restart"]


def test_a_backlog_larger_than_the_window_keeps_its_order_and_frees_the_disk(record, feed, relay, spool):
    relay.go_down()
    bodies = [f"{n:04}" * 10_000 for n in range(60)]
    for _ in range(2):
        client = record(spoolMaxBytes=2_500_000)
        client.publish_all(feed.topic, bodies)
        relay.refusing = False
        client.call("flush")
        client.call("close")
        relay.go_down()
    assert stored(feed) == bodies * 2
    assert sum(file.stat().st_size for file in spool.iterdir()) < 3_000_000


def test_closing_waits_for_a_broker_that_is_there_and_not_for_one_that_is_away(record, feed, relay):
    relay.go_down()
    client = record()
    client.publish(feed.topic, "kept")
    client.call("close")
    relay.refusing = False
    record().call("close")
    assert stored(feed) == ["kept"]


def test_a_full_spool_refuses_what_is_new_and_keeps_what_it_has(record, feed, relay):
    relay.go_down()
    client = record(spoolMaxBytes=2500)
    client.publish_all(feed.topic, ["a" * 1000, "b" * 1000])
    client.kill()
    client = record(spoolMaxBytes=2500)
    with fails_with("spool_full"):
        client.publish(feed.topic, "c" * 1000)
    relay.refusing = False
    client.call("flush")
    client.publish(feed.topic, "d" * 1000)
    client.call("flush")
    assert [body[0] for body in stored(feed)] == ["a", "b", "d"]


@pytest.mark.slow
def test_time_in_the_spool_counts_towards_the_expiry(record, feed, relay):
    relay.go_down()
    client = record()
    client.publish(feed.topic, "expires in the spool", expirySeconds=1)
    client.publish(feed.topic, "expires at the broker", expirySeconds=3)
    client.publish(feed.topic, "lasts", expirySeconds=3600)
    client.kill()
    time.sleep(2)
    relay.refusing = False
    client = record()
    client.call("flush")
    client.wait_for_notice("expired")
    time.sleep(1.1)  # At most one of its three seconds was left when it was stored.
    assert feed.watch(start="earliest").next().payload == b"lasts"


@pytest.mark.parametrize("tear", ["cut short", "zeroed"])
def test_a_torn_last_write_costs_only_itself(record, feed, relay, spool, tear):
    relay.go_down()
    client = record()
    client.publish(feed.topic, "whole")
    client.publish(feed.topic, "torn" * 100)
    client.kill()
    (file,) = [*spool.glob("*-wal"), *spool.glob("*.spool")]
    size = file.stat().st_size
    os.truncate(file, size - 50)
    if tear == "zeroed":
        with file.open("ab") as damaged:
            damaged.write(b"\0" * 49 + b"\xff")

    client = record()
    client.publish(feed.topic, "next")
    client.kill()
    relay.refusing = False
    record().call("flush")
    assert stored(feed) == ["whole", "next"]


def test_a_second_client_is_refused_until_the_first_has_gone(record, feed):
    first = record()
    with fails_with("spool_in_use"):
        record()
    first.publish(feed.topic, "unharmed")
    first.kill()
    record().call("flush")
    assert stored(feed) == ["unharmed"]


def test_a_spool_restored_from_a_backup_does_not_pass_new_messages_off_as_old(record, feed, relay, spool):
    record().call("close")
    backup = shutil.copytree(spool, spool.with_name("backup"))
    client = record()
    client.publish(feed.topic, "original")
    client.call("close")
    relay.go_down()
    client = record(spool=str(backup))
    client.publish_all(feed.topic, ["copy 1", "copy 2"])
    client.kill()
    relay.refusing = False
    record(spool=str(backup)).call("flush")
    assert stored(feed) == ["original", "copy 1", "copy 2"]


def test_a_refused_message_is_reported_and_blocks_nothing(record, feed, relay):
    relay.go_down()
    client = record()
    client.publish("forbidden", "x")
    client.publish(feed.topic, "permitted")
    viewer = feed.watch()
    relay.refusing = False
    client.wait_for_notice("publish_not_authorized")
    assert viewer.next().payload == b"permitted"
    wait_until(lambda: client.call("state")["pending"] == 0, "an empty spool")


def test_messages_outlast_a_password_that_is_wrong(record, connect, broker, feed, relay, spool):
    relay.go_down()
    client = connect(broker.profile(feed.owner, address=relay.address, password="wrong"), spool=str(spool))
    client.publish(feed.topic, "kept")
    relay.refusing = False
    assert client.event("failed")["code"] == "authentication_failed"
    with fails_with("authentication_failed"):
        client.call("flush")
    client.kill()
    record().call("flush")
    assert stored(feed) == ["kept"]


def test_a_publish_returns_only_after_its_sync_and_never_after_a_failed_one(
        make_driver, profile, feed, spool, tmp_path):
    switches = tmp_path / "switches"
    switches.mkdir()
    client = make_driver(LD_PRELOAD=str(program("tests/e2e/support/libsync_faults.so")),
                         PSSP_SYNC_FAULTS=str(switches), UV_USE_IO_URING="0",
                         ASAN_OPTIONS=os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
    client.call("connect", profile=str(profile), spool=str(spool))
    (switches / "stall").touch()
    publishing = client.start_publish(feed.topic, ["x"])
    wait_until((switches / "stalled").exists, "a sync")
    assert client.call("state")["lastPublishId"] == 0
    assert not client.pending("id", publishing)
    (switches / "fail").touch()
    (switches / "stall").unlink()
    with fails_with("spool_failed"):
        client.receipt(publishing)
    assert client.event("failed")["code"] == "spool_failed"


def test_a_folder_that_cannot_be_a_spool_is_named(record, spool, language):
    spool.parent.mkdir()
    spool.touch()
    with fails_with("spool_failed") as caught:
        record()
    assert spool.name in caught.value.message
    spool.unlink()
    spool.mkdir()
    (spool / ("spool.db" if language == "node" else "000000000001.spool")).touch()
    with fails_with("spool_failed") as caught:
        record()
    assert "another format" in caught.value.message
    with fails_with("invalid_configuration"):
        record(producerId="mine")


@pytest.mark.parametrize("writer, reader", [("cpp", "python"), ("python", "cpp")])
def test_cpp_and_python_read_each_others_spools(writer, reader, profile, feed, relay, spool):
    relay.go_down()
    for language in (writer, reader):
        with Driver(language) as client:
            client.call("connect", profile=str(profile), spool=str(spool))
            client.publish(feed.topic, language, headers={"k": "v"}, expirySeconds=3600)
            relay.refusing = language == writer
            client.call("close" if language == writer else "flush")
    assert stored(feed) == [writer, reader]


@pytest.mark.parametrize("keeper", ["spool", "broker"])
def test_own_ids_make_publishing_again_harmless(connect, profile, feed, spool, keeper):
    options = {"spool": str(spool)} if keeper == "spool" else {"producerId": "recorder"}
    client = connect(profile, **options)
    assert client.call("state")["lastPublishId"] == 0
    client.publish_all(feed.topic, ["a", "b"], publishId=2**53 - 3)
    assert client.call("state")["lastPublishId"] == 2**53 - 2
    for wrong in ({"publishId": 2**53 - 2}, {}, {"publishId": 2**53 - 1, "qos": 0}):
        with fails_with("invalid_request"):
            client.publish(feed.topic, "out of order", **wrong)
    client.kill()

    client = connect(profile, **options)
    assert client.call("state")["lastPublishId"] == 2**53 - 2
    again, new = client.publish_all(feed.topic, ["b", "c"], publishId=2**53 - 2)
    assert again == DUPLICATE and not new["duplicate"]
    client.call("flush")
    assert stored(feed) == ["a", "b", "c"]


def test_a_broker_that_is_down_at_the_start_gets_the_spool_later(connect, make_broker, spool):
    feed = Feed(make_broker())
    feed.broker.stop()
    client = connect(feed.broker.profile(feed.owner), spool=str(spool))
    assert client.publish(feed.topic, "early") == SPOOLED
    feed.broker.start()
    client.call("flush")
    assert stored(feed) == ["early"]
