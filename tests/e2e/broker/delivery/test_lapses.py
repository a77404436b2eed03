"""A message that has expired, is past its age or has been erased: nobody gets it, and nothing counts it."""

import pytest

from support import Feed, Gap, payloads, wait_until


def wait_for_group(feed, **expected):
    def is_so():
        return any(expected.items() <= group.items() for group in feed.broker.call("stats")["groups"])

    wait_until(is_so, f"a group with {expected}")


def take_gaps(subscription, reason, count):
    while count > 0:
        gap = subscription.next_gap()
        assert gap.reason == reason
        count -= gap.messages
    assert count == 0


@pytest.mark.parametrize("count", [200, 2000])
def test_an_expired_message_leaves_the_backlog_wherever_it_lies(make_broker, count):
    feed = Feed(make_broker())
    group, viewer = feed.group(), feed.watch(workerID="viewer")
    feed.watch().unsubscribe()
    for lasting in ("first", "second"):
        for publish_id in [feed.publisher.send_publish(feed.topic, "brief", expiry=1) for _ in range(count)]:
            feed.publisher.puback(publish_id)
        feed.publish(lasting)
    while (first := viewer.consume(1)[0]).payload != b"first":
        pass

    oldest = first.stored_microseconds // 1000
    feed.wait_for_cursor(workerID="w", backlog=2, backlogExact=True, oldestUnackedAt=oldest, gapMessages=0)
    wait_for_group(feed, backlog=2, oldestUnackedAt=oldest, lost=0)
    assert payloads(group.join().consume(2)) == ["first", "second"]
    wait_for_group(feed, backlog=0)


@pytest.mark.parametrize("count", [200, 2000])
def test_a_message_past_its_rules_age_is_a_gap_for_those_who_were_owed_it(make_broker, count):
    feed = Feed(make_broker())
    group = feed.group()
    feed.publish("before")
    feed.publish(*["beat"] * count, level="heart")
    feed.publish("after")
    wait_for_group(feed, backlog=count + 2)
    feed.broker.settings["retention"] = {"rules": [{"filter": f"{feed.root}/heart", "max_age_seconds": 1}]}
    feed.broker.reload()
    feed.wait_for_cursor(backlog=2, backlogExact=True, gapMessages=count)
    wait_for_group(feed, backlog=2, lost=count)

    member, told, got = group.join(), 0, []
    while got[-1:] != [b"after"]:
        event = member.next_event()
        if isinstance(event, Gap):
            assert event.reason == "retention"
            told += event.messages
        else:
            got.append(event.payload)
    assert (told, got) == (count, [b"before", b"after"])
    feed.broker.wait_for_log("(?i)lost")
    # A replay that begins now was never owed them.
    assert payloads(feed.watch(start="earliest").consume(2)) == ["before", "after"]


@pytest.mark.parametrize("cursors", [3, 30])
def test_each_cursor_that_was_owed_erased_messages_hears_how_many(make_broker, cursors):
    feed = Feed(make_broker())
    client, group = feed.connect(), feed.group()
    for worker in range(cursors):
        client.subscribe(feed.filter, workerID=f"away-{worker}").unsubscribe()
    reader, bystander = feed.watch(), feed.watch(workerID="bystander")
    feed.publish(*["secret"] * 5)
    bystander.consume(5), bystander.client.fence()
    reader.ack(*reader.take(5)[:2]), reader.client.fence()

    feed.broker.call("eraseMessages", filter=feed.topic)
    take_gaps(reader, "erased", 3)
    assert {(cursor["backlog"], cursor["backlogExact"]) for cursor in feed.cursors()} == {(0, True)}
    feed.publish("later")
    assert payloads(bystander.consume(1)) == ["later"]

    # A crash in the middle of the erasure may count a message twice.
    wait_until(lambda: feed.broker.call("eraseStatus")["state"] == "done", "the erasure to finish")
    feed.broker.crash_and_restart()
    client = feed.connect()
    returned = [client.subscribe(feed.filter, workerID=f"away-{n}") for n in range(cursors)]
    for away in [group.join(), *returned]:
        take_gaps(away, "erased", 5)
        assert payloads(away.consume(1)) == ["later"]
    assert payloads(feed.watch(workerID="new", start="earliest").consume(1)) == ["later"]


def test_erasure_takes_the_dead_letters_of_its_topics_and_no_others(make_broker):
    feed = Feed(make_broker(groups=[{"name": "once", "max_attempts": 1}]))
    member = feed.group("once").join()
    feed.publish("secret", "retried secret"), feed.publish("innocent", level="b")
    for message in member.take(3):
        member.nack(message)
    management = feed.broker.manage()
    wait_until(lambda: len(management.items("listDeadLetters")) == 3, "the letters")
    member.unsubscribe()
    management.call("retryDeadLetters", shareGroup="once", ids=[management.items("listDeadLetters")[1]["id"]])

    feed.broker.call("eraseMessages", filter=feed.topic)
    assert [letter["topic"] for letter in management.items("listDeadLetters")] == [f"{feed.root}/b"]
    reader = feed.broker.connect(feed.broker.admin).subscribe("$dead/once", start="earliest", until="now")
    assert payloads(reader.consume(1)) == ["innocent"]
    assert reader.until_end("until") == []
    assert management.call("retryDeadLetters", shareGroup="once")["retried"] == 1
    member = feed.group("once").join()
    take_gaps(member, "erased", 1)
    assert payloads(member.consume(1)) == ["innocent"]
