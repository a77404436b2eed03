"""What bad clients can, and cannot, do to the log."""

import json

from support import Type, wire


def fail_login(broker, **members):
    client = broker.open("plaintext")
    client.send_json(
        Type.CONNECT, {**broker.admin.connect_members(), "password": "not-the-password", **members}
    )
    client.expect(Type.ERROR)
    client.close()


def test_each_kind_of_bad_input_is_logged_with_its_reason(make_broker):
    broker = make_broker()
    fail_login(broker)
    broker.wait_for_log("authentication_failed|wrong password")
    broker.connect(broker.admin).send(wire.frame(0x7F))
    broker.wait_for_log("protocol_error")
    mark = len(broker.log)
    broker.connect(broker.admin).send_raw(b"\x00\x00\x00\x20" + bytes(32))
    broker.wait_for_log("record", mark)
    assert "not-the-password" not in broker.log


def test_a_flood_of_bad_clients_does_not_flood_the_log(make_broker):
    broker = make_broker()
    sessions = [broker.connect(broker.admin, "plaintext") for _ in range(150)]
    guessers = [broker.open("plaintext") for _ in range(150)]
    mark = len(broker.log)
    with broker.paused():  # The log's limit is by the second, so they all come at once.
        for guesser, session in zip(guessers, sessions):
            guesser.send_json(Type.CONNECT, {**broker.admin.connect_members(), "password": "wrong"})
            session.send(wire.frame(0x7F))
    for guesser, session in zip(guessers, sessions):
        guesser.expect_fatal("authentication_failed")
        session.expect_fatal("protocol_error")
    broker.stop()
    assert 2 <= len(broker.log[mark:].splitlines()) < 150


def test_a_client_cannot_forge_a_line_or_have_a_payload_logged(make_broker):
    forged = 'x\n{"level":"error","message":"forged"}\n\x1b[2J'
    for log_format in ("text", "json"):
        broker = make_broker(log={"level": "debug", "format": log_format})
        fail_login(broker, clientId=forged)
        client = broker.connect(broker.provision(publish=["a"], subscribe=["a"]))
        client.publish("a", "a private payload")
        client.send_publish(forged)
        client.expect_error("invalid_topic")
        client.expect_subscribe_refused("invalid_request", "a", **{forged: 1})
        broker.manage().expect_refused("unknown_operation", forged)
        broker.stop()
        assert "a private payload" not in broker.log and "\x1b" not in broker.log
        assert forged.splitlines()[1] not in broker.log.splitlines()
        if log_format == "json":
            assert all(isinstance(json.loads(line), dict) for line in broker.log.splitlines())
