"""The lines of docs/install.md that install from the repository's git URL, run outside the checkout."""

import json
import os
import re
import shutil
import sys
import tomllib

import pytest

from clients.support import NODE_SDK, PYTHON_SDK, Program, check_output, principal_of
from clients.webservice import BROKER_OPTIONS, VIEWER, WebService, variables_for, write_users
from support.programs import CHECKOUT

pytestmark = pytest.mark.slow

PYTHON_PROGRAM = """
import sys, pssp
with pssp.blocking.Client(sys.argv[1]) as client:
    client.publish(sys.argv[2], pssp.__file__)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that matter here, as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in (".gitignore", "package.json", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, folder)
    for name in ("tools/sdk", "tools/examples"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("node_modules", "dist"))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Everything"]):
        check_output(*git, *command)
    return folder


def follow_the_manual(containing, repository, folder, **variables):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (CHECKOUT / "docs/install.md").read_text())
    (script,) = (block for block in blocks if containing in block)
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    check_output("bash", "-ec", script.replace("/path/to/pssp", str(repository)), cwd=folder,
                 env={**inherited, **variables})


def test_the_manifests_at_the_root_agree_with_the_clients_own():
    root, own = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (CHECKOUT, PYTHON_SDK))
    del root["tool"]["setuptools"]["package-dir"]
    root["project"]["readme"] = root["project"]["readme"].removeprefix("tools/sdk/python/")
    assert root == own

    root, own = (json.loads((folder / "package.json").read_text().replace("build-node", "dist"))
                 for folder in (CHECKOUT, NODE_SDK))
    assert root.pop("devDependencies").items() <= own.pop("devDependencies").items()
    del root["//"], root["scripts"], own["scripts"]
    assert root == own


def test_pip(repository, broker, feed, tmp_path):
    # The system has pip, setuptools and cryptography, so no index is needed.
    check_output(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    follow_the_manual("pip install", repository, tmp_path, PATH=f"{tmp_path}/venv/bin:{os.environ['PATH']}",
                      PIP_NO_INDEX="1", PIP_NO_BUILD_ISOLATION="0", PIP_NO_CACHE_DIR="1")
    check_output(tmp_path / "venv/bin/python", "-I", "-c", PYTHON_PROGRAM, broker.profile(feed.owner),
                 feed.topic)
    assert feed.watch(start="earliest").next().payload.startswith(bytes(tmp_path / "venv"))
    assert list((tmp_path / "venv").rglob("pssp/py.typed"))


def test_npm_gives_the_client_to_a_copy_of_the_web_service(repository, make_broker, tmp_path):
    follow_the_manual("examples/webservice", repository, tmp_path, npm_config_prefer_offline="true",
                      npm_config_audit="false")
    copy = tmp_path / "my-service"
    assert not (copy / "node_modules/pssp").is_symlink()
    assert "file:.." not in (copy / "package.json").read_text()
    shutil.copytree(repository / "tools/examples/dashboard", copy / "page")
    broker = make_broker(**BROKER_OPTIONS)
    with Program("node", "dist/main.js", "--users", write_users(tmp_path), "--data", "data", "--port", 0,
                 "--dashboard", "page", cwd=copy, **variables_for(broker)) as program:
        web = WebService(program)
        device = web.register()
        assert web.call("POST", VIEWER)[0] == 201
        assert [web.call("HEAD", path)[0] for path in ("/", "/mqtt.esm.js")] == [200, 200]
    assert broker.connect(principal_of(device)).publish(f"/api/devices/{device['id']}/heartbeat") == 1
