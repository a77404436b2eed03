"""Runs the examples in the clients' docs, each of which begins with a comment that names its file."""

import json
import re
import tomllib

import pytest

from support import Service, payloads, shared_grant
from support.config import ReservedPort

from .support import CHECKOUT, NODE_SDK, PYTHON, check_output, environment, principal_of


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (CHECKOUT / page).read_text())


PAGES = [f"docs/{name}.md" for name in ("client-python", "client-node", "spool", "calls")]
EXAMPLES = {block.split()[1]: block
            for page in PAGES for block in blocks(page, "python") + blocks(page, "js")}
EXAMPLES["readme.py"] = blocks("tools/sdk/python/README.md", "python")[0]
EXAMPLES["readme.mjs"] = blocks("tools/sdk/node/README.md", "js")[0]

# The examples that end by themselves, with what they print. The others are workers.
OUTPUT = {
    "publish": ["2 false", "102", "publish_not_authorized"],
    "spool": ["1 0"],
    "numbered": ["0 false", "1 true"],
    "call": ["on"],
    "replay": ["1 waiting"],
    "state": ["jobs/lamp on true", "jobs/a waiting", "jobs/lamp on"],
    "provision": ["true true", "true", "true"],
}


@pytest.mark.usefixtures("node_built")
@pytest.mark.parametrize("name", EXAMPLES)
def test_client_example(name, make_broker, launch, tmp_path):
    broker = make_broker()
    jobs = broker.provision("jobs", publish=["jobs/+", "replies/jobs"], subscribe=["jobs/+", "replies/jobs"])
    worker = broker.provision("worker", "worker", grants=[shared_grant("workers", "jobs/+")])
    for principal in (jobs, worker):
        broker.profile(principal).rename(tmp_path / f"{principal.client_id}.toml")
    broker.connect(jobs).publish("jobs/a", "waiting")
    (tmp_path / name).write_text(EXAMPLES[name])
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/pssp").symlink_to(NODE_SDK)

    interpreter = PYTHON if name.endswith(".py") else ["node"]
    example = launch(*interpreter, name, cwd=tmp_path, **broker.management_environment())
    if expected := OUTPUT.get(name.split(".")[0]):
        assert [line.lower() for line in example.finish()] == expected
    else:
        example.wait_for("waiting")
        if "SIGTERM" in EXAMPLES[name] or name.endswith(".py"):
            example.process.terminate()
            example.finish()
            broker.connect(jobs).publish("jobs/a", "next")
            assert payloads(broker.connect(worker).subscribe("jobs/+").take(1)) == ["next"]
    assert example.stderr == ""


@pytest.mark.usefixtures("node_built")
def test_web_service_example(make_broker, stack, tmp_path):
    (entry,) = tomllib.loads(*blocks("docs/webservice.md", "toml"))["management"]["allowed_services"]
    del entry["ed25519_public_key"]
    service = Service(entry.pop("service_id"), entry)
    broker, port = make_broker(services=[service]), ReservedPort()
    stack.callback(port.release)
    (tmp_path / "tools").symlink_to(CHECKOUT / "tools")

    (script,) = blocks("docs/webservice.md", "sh")
    printed = check_output("bash", "-c", script.replace("8080", str(port.number)), cwd=tmp_path,
                           env=environment(PSSP_DEVICE_PROVISIONING_ENABLED="true", no_proxy="127.0.0.1",
                                           **broker.management_environment(service)))
    device = json.loads(printed.splitlines()[-1])
    assert device["name"] == "Kitchen"
    client = broker.connect(principal_of(device))
    assert client.publish(f"/api/devices/{device['id']}/heartbeat") == 1
