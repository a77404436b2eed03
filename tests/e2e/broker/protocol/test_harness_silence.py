"""The harness's proofs that nothing arrives fail when something does, however soon they are asked for."""

import pytest


def test_a_sentinel_finds_a_message_ahead_of_it(feed):
    viewer = feed.watch()
    feed.publish("stray")
    with pytest.raises(AssertionError, match="stray"):
        feed.expect_sentinel(viewer)


def test_a_fence_finds_the_message_that_an_acknowledgement_has_just_made_room_for(feed):
    viewer = feed.watch(maxInflight=1)
    feed.publish(*["stray"] * 101)
    for _ in range(100):
        viewer.ack(viewer.next())
        with pytest.raises(AssertionError, match="stray"):
            viewer.expect_quiet()
