"""`pssp call` and `pssp sub --reply`."""

import pytest

from clients.calls import Cast

from .support import pssp, refusal


@pytest.fixture
def cast(broker):
    return Cast(broker)


@pytest.fixture
def call(broker, cast):
    return ["call", cast.commands, "--reply-topic", cast.replies, "--profile", broker.profile(cast.caller)]


def test_a_commands_output_is_the_reply_and_its_failure_the_callers(broker, cast, call, subscribe):
    job = 'body=$(cat); [ "$body" != fail ] || exit 3; echo "re: $body"'
    subscribe(cast.commands, broker.profile(cast.device), "--reply", "--exec", job)
    assert pssp(*call, "héllo").stdout == "re: héllo\n"
    assert pssp(*call, "--file", "-", input="piped").stdout == "re: piped\n"
    line = refusal(*call, "fail")
    assert "call_failed" in line and "status 3" in line
    cast.wait_until_commands_are_settled()


def test_a_device_that_does_not_answer_is_a_timeout(call):
    assert "no reply" in refusal(*call, "--timeout", 1)
