"""A device pairs, and then uses the broker."""

import signal

import pytest

from support import run, unique

pytest_plugins = ["support.pairing.processes"]


def publish_from(profile, broker, topic):
    subscription = broker.connect(broker.provision(subscribe=[topic])).subscribe(topic)
    run("pssp", "pub", topic, "hello", "--profile", profile)
    assert subscription.next().payload == b"hello"


def exists(broker, client_id):
    return broker.call("deletePrincipal", clientId=client_id)["deleted"]


@pytest.fixture
def device_id():
    return unique("recorder")


@pytest.fixture
def provision(rig, broker, device_id, topic):
    def start(*flags, url=None):
        return rig.send(url or rig.relay().url, "--provision", device_id, "--kind", "device",
                        "--publish", topic, "--address", broker.ports["aes-only"].address,
                        "--pin=" + broker.data_key.pin, *flags, env=broker.management_environment())

    return start


@pytest.mark.parametrize("security", ["aes-only", "tls"])
def test_a_profile_moves_and_publishes(rig, broker, topic, security):
    principal = broker.provision(publish=[topic])
    source, target = rig.meet(rig.relay().url, "--profile", broker.profile(principal, security))
    rig.approve(source, target)
    for device in (source, target):
        assert f'a PSSP profile for "{principal.client_id}"' in device.output
        assert principal.password not in device.output
    assert str(broker.folder) not in rig.output.read_text()
    publish_from(rig.output, broker, topic)


def test_a_provisioned_device_publishes_until_it_is_revoked(rig, broker, provision, device_id, topic):
    source = provision()
    rig.approve(source, rig.receive(source.uri))
    publish_from(rig.output, broker, topic)
    assert exists(broker, device_id)
    assert run("pssp", "pub", topic, "again", "--profile", rig.output, status=None).returncode != 0


@pytest.mark.parametrize("ending", ["source refuses", "target refuses", "timeout", "interrupt", "too large"])
def test_the_principal_goes_when_pairing_fails(rig, broker, provision, device_id, ending):
    flags = {"timeout": ["--timeout", 1], "too large": ["--relay-message-bytes", 512]}.get(ending, [])
    source = provision(*flags)
    if ending == "interrupt":
        assert source.uri
        source.process.send_signal(signal.SIGTERM)
    elif ending.endswith("refuses"):
        target = rig.receive(source.uri)
        source.answer("n" if ending == "source refuses" else "y")
        if ending == "target refuses":
            target.answer("n")
    assert source.finish(1).endswith(f'the principal "{device_id}" was deleted again')
    assert not exists(broker, device_id)
    rig.assert_nothing_written()


def test_the_principal_stays_when_the_target_may_have_it(rig, broker, provision, device_id):
    source = provision("--step-timeout", 1)
    rig.receive(source.uri)
    source.answer("y")
    assert source.finish().startswith("Sent, unconfirmed")
    assert exists(broker, device_id)


def test_an_existing_principal_is_left_alone(broker, provision, device_id):
    principal = broker.provision(device_id, kind="device")
    assert "exists" in provision().finish(1)
    broker.connect(principal)
