"""An independent peer, built on npm's nostr-tools, pairs through our relay in each role."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["support.pairing.processes"]


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nostr") / "peer"
    shutil.copytree(Path(__file__).parents[1] / "support" / "pairing" / "nostr_peer", folder)
    subprocess.run(["npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"],
                   cwd=folder, check=True, timeout=300)
    return folder / "peer.js"


def code_of(device):
    return device.expect(r'"code":"(\d{6})"')[1]


def test_nostr_tools_as_the_target(rig, peer):
    text = 'quotes " and \\ and é😀\ttabs\r\n'
    rig.secret_file.write_bytes(text.encode())
    source = rig.send(rig.relay().url)
    target = rig.start("node", peer, "target", source.uri)
    assert source.code == code_of(target)
    source.answer("y")
    assert source.finish().startswith("Paired: ")
    assert json.loads(target.finish()) == {"payload_type": "custom", "payload": text}


@pytest.mark.parametrize("payload_type, payload", [("custom", '{"app":"com.example","data":"é"}'),
                                                   ("bunker", "bunker://example")])
def test_nostr_tools_as_the_source(rig, peer, payload_type, payload):
    source = rig.start("node", peer, "source", rig.relay().url, payload_type, payload)
    target = rig.receive(source.uri)
    assert target.code == code_of(source)
    target.answer("y")
    target.finish()
    assert json.loads(source.finish()) == {"success": True}
    assert rig.output.read_bytes() == payload.encode()
    assert "a secret that it does not describe" in target.output
