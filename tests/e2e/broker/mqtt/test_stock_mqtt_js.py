"""npm's MQTT.js as a client, and its mqtt-packet as a second opinion on the codec."""

import json
import shutil
import subprocess

import pytest

from support import CHECKOUT, DEADLINE_SECONDS, program


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """Runs a script of support/mqtt_peer, and returns what it printed."""
    folder = tmp_path_factory.mktemp("mqtt-js") / "peer"
    shutil.copytree(CHECKOUT / "tests/e2e/support/mqtt_peer", folder)
    install = ["npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder, check=True, timeout=300)

    def run(script, *arguments, input=""):
        command = ["node", folder / script, *map(str, arguments)]
        patience = 4 * DEADLINE_SECONDS
        result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=patience)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_the_codec_agrees_with_mqtt_packet(node):
    assert node("check_codec.js", program("mqtt-codec-driver"), 1, 600) == "600 packets of 10 types agree\n"


def test_mqtt_js_does_the_main_scenarios_on_every_listener(broker, feed, node):
    ca = broker.certificates.ca_file.read_text()
    listeners = []
    for scheme, plane in (("mqtt", "mqtt"), ("ws", "mqtt-websocket")):
        listeners.append({"url": f"{scheme}://127.0.0.1:{broker.port(plane)}"})
        secure_url = f"{scheme}s://127.0.0.1:{broker.port(plane + '-tls')}"
        listeners += [{"url": secure_url, "ca": ca, "tls": tls} for tls in ("TLSv1.2", "TLSv1.3")]
    owner = feed.owner
    login = {"username": f"{owner.client_id}/{owner.username}", "password": owner.password}
    printed = node("scenarios.js", input=json.dumps({**login, "root": feed.root, "listeners": listeners}))
    assert printed.count("passed") == 12
