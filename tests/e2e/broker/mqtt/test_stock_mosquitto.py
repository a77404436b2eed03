"""Debian's mosquitto_pub and mosquitto_sub, which have no WebSocket."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from support import DEADLINE_SECONDS
from support.mqtt_wire import V5

# The clients' --tls-version sets only the lowest version, so OpenSSL is told the highest.
OPENSSL_CONF = """openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = default
[default]
MaxProtocol = {}
"""


class Mosquitto:
    def __init__(self, broker, principal, folder, version, tls=None):
        self.environment = {**os.environ, "XDG_CONFIG_HOME": str(folder)}
        for program in ("mosquitto_pub", "mosquitto_sub"):
            (folder / program).write_text(f"-P {principal.password}\n")
        self.options = ["-h", "127.0.0.1", "-p", broker.port("mqtt-tls" if tls else "mqtt")]
        self.options += ["-u", principal.username, "-V", "5" if version == V5 else "311"]
        if tls:
            (folder / "openssl.cnf").write_text(OPENSSL_CONF.format(tls))
            self.environment["OPENSSL_CONF"] = str(folder / "openssl.cnf")
            self.options += ["--cafile", broker.certificates.ca_file, "--tls-version", tls.lower()]

    @contextmanager
    def start(self, program, *arguments):
        # `timeout` ends one that waits in vain, and with it whoever reads its output.
        command = ["timeout", DEADLINE_SECONDS, f"mosquitto_{program}", *self.options, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(list(map(str, command)), env=self.environment, **pipes) as process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, program, *arguments, status=0):
        with self.start(program, *arguments) as process:
            output = process.communicate()[0]
        assert process.returncode == status, output
        return output


@pytest.fixture
def mosquitto(broker, feed, tmp_path, version):
    return Mosquitto(broker, feed.owner, tmp_path, version)


@pytest.mark.parametrize("tls", [None, "TLSv1.2", "TLSv1.3"])
def test_a_subscriber_gets_the_retained_value_and_then_every_qos(broker, feed, tmp_path, version, tls):
    mosquitto = Mosquitto(broker, feed.owner, tmp_path, version, tls)
    mosquitto.run("pub", "-t", feed.topic, "-m", "state", "-q", 1, "-r")
    with mosquitto.start("sub", "-t", feed.filter, "-q", 2, "-C", 4, "-F", "%p %q %r") as subscriber:
        assert subscriber.stdout.readline() == "state 1 1\n"
        for qos in range(3):
            mosquitto.run("pub", "-t", feed.topic, "-m", "news", "-q", qos)
            assert subscriber.stdout.readline() == f"news {qos} 0\n"
        assert subscriber.wait() == 0


def test_a_lasting_session_gets_what_was_published_while_it_was_away(feed, mosquitto):
    session = ["-i", "meter", "-c", "-t", feed.filter, "-q", 1]
    mosquitto.run("sub", *session, "-E")
    feed.publish("first", "second")
    assert mosquitto.run("sub", *session, "-C", 2) == "first\nsecond\n"


def test_a_group_gets_its_backlog(broker, feed, tmp_path, version):
    mosquitto = Mosquitto(broker, feed.group().principal, tmp_path, version)
    feed.publish("job")
    assert mosquitto.run("sub", "-t", f"$share/workers/{feed.filter}", "-q", 1, "-C", 1) == "job\n"


def test_a_wrong_password_is_named(mosquitto, feed, version):
    status = 0x86 if version == V5 else 4
    output = mosquitto.run("pub", "-P", "wrong", "-t", feed.topic, "-m", "x", status=status)
    assert "bad user name or password" in output.lower()
