"""Every client: asking a device, and answering as one."""

import time

import pytest

from support import wait_until

from .calls import CORRELATION, REPLY_TOPIC, Cast, headers_of
from .driver import fails_with


@pytest.fixture
def cast(broker):
    return Cast(broker)


def ask(client, cast, payload, timeout_ms=30_000, **overrides):
    members = {"topic": cast.commands, "replyTopic": cast.replies, **overrides}
    return client.start("call", payload=payload, timeoutMs=timeout_ms, **members)


def test_calls_share_a_reply_topic_and_each_gets_its_own_answer(connect, broker, cast):
    caller, device = connect(broker.profile(cast.caller)), broker.connect(cast.device)
    commands = device.subscribe(cast.commands)
    calls = {payload: ask(caller, cast, payload) for payload in ("a", "b", "c")}
    device.publish(cast.replies, "a stray reply")
    for command in reversed(commands.consume(3)):
        assert headers_of(command)[REPLY_TOPIC] == cast.replies
        correlation = {CORRELATION: headers_of(command)[CORRELATION]}
        device.publish(cast.replies, command.payload.upper(), headers=correlation)
    assert [caller.result(call)["payload"] for call in calls.values()] == ["A", "B", "C"]


def test_a_responder_answers_and_its_failure_reaches_the_caller(connect, broker, cast):
    caller, device = connect(broker.profile(cast.caller)), connect(broker.profile(cast.device))
    early = ask(caller, cast, "before the device listens")
    device.call("respond", filter=cast.commands)
    assert caller.result(early) == {"payload": "re: before the device listens"}
    with fails_with("call_failed") as caught:
        caller.result(ask(caller, cast, "fail"))
    assert "out of tape" in caught.value.message
    cast.wait_until_commands_are_settled()


def test_a_responder_outlasts_commands_that_it_cannot_answer(connect, broker, cast):
    caller = broker.connect(cast.caller)
    replies = caller.subscribe(cast.replies, qos=0)
    connect(broker.profile(cast.device)).call("respond", filter=cast.commands)
    caller.publish(cast.commands, "no reply topic")
    for reply_topic in ("a/#", "", "forbidden", cast.replies):
        caller.publish(cast.commands, "x", headers={REPLY_TOPIC: reply_topic})
    reply = replies.next()
    assert (reply.payload, headers_of(reply)) == (b"re: x", {})
    cast.wait_until_commands_are_settled()


@pytest.mark.slow
def test_a_command_expires_with_its_timeout_wherever_it_waits(connect, broker, cast, make_relay):
    relay = make_relay(broker)
    caller = connect(broker.profile(cast.caller, address=relay.address))
    with fails_with("timeout"):
        caller.result(ask(caller, cast, "waits at the broker", 900))
    relay.go_down()
    with fails_with("timeout"):
        caller.result(ask(caller, cast, "waits in the caller", 100))
    broker.next_millisecond()  # What has reached the broker is stored by now, with an expiry of one second.
    time.sleep(1.1)
    relay.refusing = False
    wait_until(lambda: caller.call("state")["pending"] == 0, "the reconnection")
    caller.publish(cast.commands, "sentinel")
    assert broker.connect(cast.device).subscribe(cast.commands).next().payload == b"sentinel"


def test_a_call_that_is_not_permitted_fails_at_once(connect, broker, cast):
    caller = connect(broker.profile(cast.caller))
    for code, overrides in (("publish_not_authorized", {"topic": "forbidden"}),
                            ("subscribe_not_authorized", {"replyTopic": "forbidden"}),
                            ("invalid_topic", {"replyTopic": "a/+"})):
        with fails_with(code):
            caller.result(ask(caller, cast, "x", 3_600_000, **overrides))


def test_closing_ends_a_call(connect, broker, cast):
    caller = connect(broker.profile(cast.caller))
    commands = broker.connect(cast.device).subscribe(cast.commands)
    call = ask(caller, cast, "x", 3_600_000)
    commands.next()
    caller.call("close")
    with fails_with("closed"):
        caller.result(call)
