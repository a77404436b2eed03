"""The scenario of a message that kills every worker that it reaches."""

from support import wait_until


def expect_only_the_poison_to_be_set_aside(feed, bodies, start_worker):
    """The feed has the group "three-tries". `start_worker` returns a process that dies of "poison"."""
    admin = feed.broker.connect(feed.broker.admin)
    dead = admin.subscribe("$dead/three-tries", start="latest")
    feed.publish(*bodies)

    def is_done():
        (cursor,) = feed.cursors()
        return cursor["backlog"] == cursor["inflight"] == 0

    # One worker may die with several messages out, three with the poison alone, and one does the rest.
    for _ in range(5):
        worker = start_worker()
        wait_until(lambda: worker.poll() is not None or is_done(), "the worker's death, or the end")
        if is_done():
            break
    assert is_done()
    assert dead.next().payload == b"poison"
    dead.expect_quiet()
