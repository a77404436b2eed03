"""Every client: a message that kills its worker takes no other with it."""


def handled(worker):
    return [line["payload"] for line in worker.pending("event", "handling")]


def test_finished_work_is_acknowledged_before_the_next_handler_can_kill(connect, broker, feed):
    group = feed.group()
    feed.publish("good", "poison")
    worker = connect(broker.profile(group.principal))
    worker.start("work", filter=feed.filter, group=group.name, concurrency=1)
    worker.expect_to_be_killed()
    assert handled(worker) == ["good", "poison"]
    assert group.join().next().payload == b"poison"
