"""Two real devices through a relay that misbehaves. The unit test adversary_test.cpp tries more orders."""

import re

from support import wait_until
from support.pairing.nostr import Signer, session_id, with_id
from support.pairing.scripted_relay import ScriptedRelay

pytest_plugins = ["support.pairing.processes"]

PLANTED = {"type": "payload", "payload_type": "custom", "payload": "planted"}


def key_and_secret(uri):
    return re.match(r"nostrpair://(\w+)\?secret=(\w+)", uri).groups()


def test_noise_around_every_event_changes_nothing(rig):
    stranger = Signer()

    def script(event):
        recipient = event["tags"][0][1]
        lies = [stranger.say(recipient, **message) for message in (
            PLANTED, {"type": "offer", "session_id": "1" * 64}, {"type": "abort", "reason": "timeout"},
            {"type": "sas-confirm", "transcript_hash": "1" * 64}, {"type": "complete", "success": False})]
        altered = {**event, "content": lies[0]["content"]}
        noise = [*lies, *(with_id({**lie, "pubkey": event["pubkey"]}) for lie in lies), altered,
                 with_id(altered), stranger.sign(event), {}, *reversed(relay.published[:-1])]
        return [*noise, event, event, *noise]

    with ScriptedRelay(script) as relay:
        rig.approve(*rig.meet(relay.url))
    assert rig.output.read_text() == rig.SECRET
    assert len(relay.published) == 4
    assert rig.SECRET not in str(relay.published) and not any(map(stranger.open, relay.published))


def test_a_payload_ahead_of_its_confirmation_is_dropped(rig):
    def script(event):
        if len(relay.published) == 2:
            return []
        return [event, relay.published[1]] if len(relay.published) == 3 else [event]

    with ScriptedRelay(script) as relay:
        source = rig.send(relay.url)
        target = rig.receive(source.uri, "--step-timeout", 1)
        source.answer("y")
        target.answer("y")
        assert "timed out waiting for the payload" in target.finish(1)
        assert "timed out on the other device" in source.finish(1)
    rig.assert_nothing_written()


def test_a_relay_that_saw_the_qr_code_shows_up_in_the_codes(rig):
    stranger = Signer()
    with ScriptedRelay(lambda event: []) as relay:
        source = rig.send(relay.url)
        key, secret = key_and_secret(source.uri)
        target = rig.receive(source.uri)
        target_key = wait_until(lambda: relay.published, "the offer")[0]["pubkey"]
        relay.inject(key, stranger.say(key, type="offer", session_id=session_id(secret), version=2))
        source.expect("Refused a device that speaks pairing version 2")
        relay.inject(key, stranger.say(key, type="offer", session_id=session_id(secret)), relay.published[0])
        relay.inject(target_key, stranger.say(target_key, **PLANTED))
        assert source.code != target.code
        source.answer("d")
        assert "mismatch" in source.finish(1)
        target.stop()
    learned = [stranger.open(event) for event in relay.published]
    assert learned == [None, {"type": "abort", "reason": "sas_mismatch"}]
    rig.assert_nothing_written()


def test_a_wrong_transcript_hash_is_a_mismatch(rig):
    source = Signer()
    with ScriptedRelay(lambda event: []) as relay:
        target = rig.receive(f"nostrpair://{source.public}?secret={'1' * 64}&relay={relay.url}")
        key = wait_until(lambda: relay.published, "the offer")[0]["pubkey"]
        relay.inject(key, source.say(key, type="sas-confirm", transcript_hash="2" * 64),
                     source.say(key, **PLANTED))
        assert "this device found a mismatch" in target.finish(1)
    assert source.open(relay.published[1]) == {"type": "abort", "reason": "sas_mismatch"}
    rig.assert_nothing_written()


def test_a_refused_confirmation_holds_back_the_payload(rig):
    with ScriptedRelay(lambda event: [event] if len(relay.published) == 1 else "blocked: \x1b[2J") as relay:
        source, target = rig.meet(relay.url, "--no-qr")
        source.answer("y")
        assert "refused a message: blocked" in source.finish(1) and "\x1b" not in source.output
        target.stop()
    assert len(relay.published) == 2
