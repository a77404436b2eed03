"""Dead letters as an operator finds, retries and drops them."""

import time

import pytest

from support import Feed, payloads, shared_grant, unique, wait_until

MAX_BYTES = 16 << 20
CHUNK = bytes(64 * 1024)


def make_feed(make_broker, dispatch="round_robin", ack_timeout_seconds=600, **retention):
    groups = [
        {"name": name, "max_attempts": 1, "dispatch": dispatch, "ack_timeout_seconds": ack_timeout_seconds}
        for name in ("once", "other")
    ]
    return Feed(make_broker(groups=groups, retention=retention))


def letters(feed, group="once", **members):
    management = feed.broker.manage()
    try:
        return management.items("listDeadLetters", shareGroup=group, **members)
    finally:
        management.close()


def wait_for_letters(feed, sequences, group="once"):
    def listed():
        found = letters(feed, group)
        return [found] if [letter["sequence"] for letter in found] == list(sequences) else None

    return wait_until(listed, f"the dead letters {sequences}")[0]


def retry(feed):
    return feed.broker.call("retryDeadLetters", shareGroup="once")


def refuse(member, count):
    for _ in range(count):
        member.nack(member.next())


def flood(feed):
    """Turns the log over twice, on a topic that the feed's cursors are not owed."""
    other = Feed(feed.broker)
    other.publish(*[CHUNK] * (2 * MAX_BYTES // len(CHUNK)))
    wait_until(lambda: not feed.broker.call("trace", topic=other.topic, sequence=1)["retained"], "retention")


def test_a_letter_says_why_it_died(make_broker):
    feed = make_feed(make_broker, ack_timeout_seconds=1)
    group = feed.group("once")
    member = group.join()
    feed.publish("lost")
    lost = member.next()
    member.client.close()
    wait_until(lambda: letters(feed), "the first letter")
    member = group.join()
    feed.publish("timed out")
    member.next()
    wait_for_letters(feed, [1, 2])
    feed.broker.settings["groups"][0]["ack_timeout_seconds"] = 600
    feed.broker.restart()
    member = group.join()
    feed.publish("refused")
    member.nack(member.next(), reason="no codec for 'é'\nsecond line")

    found = wait_for_letters(feed, [1, 2, 3])
    # On a slow machine the timer may beat the lost connection.
    assert found[0]["reason"] == "connection_lost" or found[0]["diedAt"] - found[0]["storedAt"] >= 1000
    assert [(letter["reason"], letter.get("detail")) for letter in found[1:]] == [
        ("timeout", None),
        ("refused", "no codec for 'é'\nsecond line"),
    ]
    expected = {"shareGroup": "once", "filter": feed.filter, "topic": feed.topic, "attempts": 1}
    assert {**expected, "offset": lost.offset, "storedAt": lost.stored_microseconds // 1000}.items() <= found[
        0
    ].items()
    assert "second line" in feed.broker.wait_for_log("became a dead letter.*no codec")
    (traced,) = feed.broker.call("trace", topic=feed.topic, sequence=3)["items"]
    assert (traced["state"], traced["deadLetter"]) == ("dead_lettered", found[2])
    wait_until(lambda: [g["deadLetters"] for g in feed.broker.call("stats")["groups"]] == [3], "the count")


@pytest.mark.parametrize("dispatch", ["round_robin", "by_topic"])
def test_a_retry_is_the_original_again_and_goes_to_its_group_alone(make_broker, dispatch):
    feed = make_feed(make_broker, dispatch)
    member, colleague, viewer = feed.group("once").join(), feed.group("other").join(), feed.watch()
    feed.publisher.publish(feed.topic, "poison", headers={"trace": "t1"})
    original = member.next()
    member.nack(original)
    colleague.consume(1), viewer.consume(1)
    wait_for_letters(feed, [1])

    assert retry(feed) == {"retried": 1, "expired": 0, "withheld": 0}
    again = member.next()
    for field in ("topic", "sequence", "offset", "stored_microseconds", "headers", "payload", "attempt"):
        assert getattr(again, field) == getattr(original, field)
    assert again.redelivered and letters(feed) == []
    member.nack(again, reason="still")
    assert wait_for_letters(feed, [1])[0]["detail"] == "still"

    feed.broker.call("retryDeadLetters", shareGroup="once")
    member.consume(1)
    feed.publish("sentinel")
    assert [payloads(each.consume(1)) for each in (member, colleague, viewer)] == [["sentinel"]] * 3
    member.client.fence()
    feed.broker.restart()
    assert letters(feed) == []


@pytest.mark.parametrize("count", [30, 300])
def test_letters_are_paged_and_chosen_by_id(make_broker, count):
    feed = make_feed(make_broker)
    member, colleague = feed.group("once").join(), feed.group("other").join()
    feed.publish(*map(str, range(count)))
    refuse(member, count), refuse(colleague, 1)
    ids = [letter["id"] for letter in wait_for_letters(feed, range(1, count + 1))]
    (foreign,) = wait_for_letters(feed, [1], "other")
    assert [letter["id"] for letter in letters(feed, limit=7)] == ids

    management = feed.broker.manage()
    assert len(management.items("listDeadLetters")) == count + 1
    for op in ("retryDeadLetters", "dropDeadLetters"):
        management.expect_refused("not_found", op, shareGroup="once", ids=[ids[0], foreign["id"]])
        management.expect_refused("not_found", op, shareGroup="nobody")
    assert management.call("dropDeadLetters", shareGroup="once", ids=[ids[0], ids[0]]) == {"dropped": 1}
    assert management.call("retryDeadLetters", shareGroup="once", ids=[ids[5], ids[2]])["retried"] == 2
    assert payloads(member.consume(2)) == ["2", "5"]
    assert management.call("retryDeadLetters", shareGroup="once")["retried"] == count - 3
    assert payloads(member.consume(count - 3)) == [str(n) for n in range(count) if n not in (0, 2, 5)]
    assert letters(feed) == [] and letters(feed, "other") == [foreign]
    feed.expect_sentinel(member)


def test_a_flood_evicts_no_letter(make_broker):
    feed = make_feed(make_broker, max_bytes=MAX_BYTES)
    group = feed.group("once")
    member = group.join()
    feed.publish("poison")
    refuse(member, 1)
    listed = wait_for_letters(feed, [1])
    member.unsubscribe()
    # The group loses these, and with them the stretch of the log that has the letter's original.
    backlog = feed.publish(*[CHUNK] * 32)
    flood(feed)
    feed.broker.crash_and_restart()
    flood(feed)

    assert letters(feed) == listed
    reader = feed.broker.connect(feed.broker.admin).subscribe("$dead/once", start="earliest")
    assert reader.next().payload == b"poison"
    assert feed.broker.call("retryDeadLetters", shareGroup="once")["retried"] == 1
    feed.wait_for_cursor(backlog=1, backlogExact=True, oldestUnackedAt=listed[0]["storedAt"])
    feed.broker.crash_and_restart()
    member = group.join()
    assert member.next_gap().messages == len(backlog)
    again = member.consume(1)[0]
    assert (again.topic, again.sequence, again.payload) == (feed.topic, 1, b"poison")
    feed.expect_sentinel(member)


def test_a_letter_that_was_retried_and_failed_again_survives_a_crash(make_broker):
    feed = make_feed(make_broker)
    group = feed.group("once")
    member = group.join()
    feed.publish("poison")
    for _ in range(3):
        refuse(member, 1)
        wait_for_letters(feed, [1])
        feed.broker.call("retryDeadLetters", shareGroup="once")
    refuse(member, 1)
    feed.broker.crash_and_restart()

    member = group.join()

    def is_listed():
        member.client.fence()
        refuse(member, len(member.events))
        return letters(feed)

    assert [letter["sequence"] for letter in wait_until(is_listed, "the letter")] == [1]


@pytest.mark.parametrize("limit", ["dead_letters_per_group", "dead_letter_max_bytes"])
def test_beyond_a_limit_the_fullest_group_gives_up_its_oldest(make_broker, limit):
    payload = bytes(240 * 1024)
    feed = make_feed(make_broker, **{limit: 3 if limit == "dead_letters_per_group" else 1 << 20})
    member, colleague = feed.group("once").join(), feed.group("other").join(maxInflight=1)
    feed.publish(payload)
    refuse(colleague, 1)
    wait_for_letters(feed, [1], "other")
    for _ in range(9):
        refuse(member, 1)
        feed.publish(payload)
    refuse(member, 1)
    wait_for_letters(feed, [8, 9, 10])
    assert len(letters(feed, "other")) == 1
    feed.broker.wait_for_log(f"given up.*{limit}")


def test_a_letter_goes_at_its_topics_age_and_an_expired_one_is_not_retried(make_broker):
    feed = make_feed(make_broker)
    member = feed.group("once").join()
    feed.publish("old", level="short")
    refuse(member, 1)
    # An expiry that is met before the delivery makes no letter, so it is tried until one is long enough.
    for expiry in (2, 16):
        feed.publisher.publish(feed.topic, "late", expiry=expiry)
        member.client.fence()
        if member.events:
            break
    late = member.next()
    member.nack(late)
    wait_for_letters(feed, [1, late.sequence])
    time.sleep(max(0, late.stored_microseconds / 1e6 + expiry + 0.01 - time.time()))

    feed.broker.settings["retention"]["rules"] = [{"filter": f"{feed.root}/short", "max_age_seconds": 1}]
    feed.broker.reload()
    feed.broker.wait_for_log("given up.*max_age_seconds")
    assert retry(feed) == {"retried": 0, "expired": 1, "withheld": 0}
    assert [(letter["topic"], letter["expired"]) for letter in letters(feed)] == [(feed.topic, True)]
    feed.expect_sentinel(member)


def test_deleting_a_groups_cursor_takes_its_letters(make_broker):
    feed = make_feed(make_broker)
    group = feed.group("once")
    member = group.join()
    feed.publish("poison")
    refuse(member, 1)
    wait_for_letters(feed, [1])
    feed.broker.call("deletePrincipal", clientId=group.principal.client_id)
    feed.broker.call("deleteCursor", cursorId=feed.cursors()[0]["cursorId"])
    feed.broker.provision(unique("worker"), "worker", grants=[shared_grant("once", feed.filter)])
    assert letters(feed) == []
    feed.broker.restart()
    assert feed.broker.call("listDeadLetters")["items"] == []
