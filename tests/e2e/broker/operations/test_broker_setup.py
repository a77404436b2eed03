"""`pssp-broker init`, `check-config`, `doctor` and the key commands."""

import base64
import os
import re
import shlex
import stat
import tomllib

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from support import crypto, make_certificates, run
from support.config import write_private
from support.programs import CHECKOUT


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def pin_of(private_text):
    private = X25519PrivateKey.from_private_bytes(base64.urlsafe_b64decode(private_text.strip() + "="))
    return crypto.base64url(crypto.public_bytes(private))


def filled_in(example):
    text = (CHECKOUT / "deploy" / example).read_text()
    return re.sub(r"REPLACE_WITH_\w+", lambda _: crypto.base64url(os.urandom(32)), text)


def test_version_and_usage():
    assert re.fullmatch(r"pssp-broker \d+\.\d+\.\d+\n", run("pssp-broker", "--version").stdout)
    assert "check-config" in run("pssp-broker", status=2).stderr
    assert "--config is required" in run("pssp-broker", "serve", status=2).stderr
    assert "sevre" in run("pssp-broker", "sevre", status=2).stderr


def test_init_writes_private_files_that_check_without_a_warning(tmp_path):
    folder = tmp_path / 'it\'s "new" $HOME @PORT@' / "broker"
    run("pssp-broker", "init", folder, "--port", 7001, "--management-port", 7002)

    assert mode(folder) == 0o700
    assert {mode(path) for path in folder.iterdir() if path.is_file()} == {0o600}
    checked = run("pssp-broker", "check-config", "--config", folder / "pssp.toml")
    assert checked.stderr == ""
    assert f"127.0.0.1:7001, aes-only, pin {pin_of((folder / 'data.key').read_text())}" in checked.stdout
    assert not list(folder.glob("pssp.db*"))

    shell = ["bash", "-c", f'set -a; . {shlex.quote(str(folder / "management.env"))}; '
             '"$0" management-service-public-key --private-key-file "$PSSP_MANAGEMENT_PRIVATE_KEY_FILE"; '
             'echo "$PSSP_MANAGEMENT_PORT" "$PSSP_MANAGEMENT_BROKER_PUBLIC_KEY"']
    [service] = tomllib.loads((folder / "pssp.toml").read_text())["management"]["allowed_services"]
    assert run("pssp-broker", prefix=shell).stdout.split() == [
        service["ed25519_public_key"], "7002", pin_of((folder / "management.key").read_text())]
    assert "message.erase" in service["permissions"] and service["allow_narrowable_grants"]


def test_every_setting_that_init_comments_out_is_a_real_one(tmp_path):
    run("pssp-broker", "init", tmp_path)
    config = tmp_path / "pssp.toml"
    text, count = re.subn(r"(?m)^# (\w+ = |\[\[)", r"\1", config.read_text())
    assert count > 10
    config.write_text(text.replace("[2, 3]", f"[{min(os.sched_getaffinity(0))}]"))
    run("pssp-broker", "check-config", "--config", config)


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "management.key").write_text("precious")
    assert "management.key already exists" in run("pssp-broker", "init", tmp_path, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("management.key", "precious")]


@pytest.mark.parametrize("port", [0, 70000, "http", 6690])
def test_init_refuses_a_bad_port(tmp_path, port):
    result = run("pssp-broker", "init", tmp_path / "new", "--port", port, status=None)
    assert result.returncode != 0 and "--port" in result.stderr
    assert not (tmp_path / "new").exists()


def test_listener_keys_are_printed_alone(tmp_path):
    first, second = (run("pssp-broker", "generate-aes-only-private-key").stdout for _ in range(2))
    assert re.fullmatch(r"[\w-]{43}\n", first) and first != second
    key_file = write_private(tmp_path / "key", first.encode())
    derived = run("pssp-broker", "aes-only-public-key", "--private-key-file", key_file)
    assert (derived.stdout, derived.stderr) == (pin_of(first) + "\n", "")

    key_file.chmod(0o644)
    exposed = run("pssp-broker", "aes-only-public-key", "--private-key-file", key_file)
    assert exposed.stdout == derived.stdout and "chmod 600" in exposed.stderr

    pasted = run("pssp-broker", "aes-only-public-key", f"--private-key-file={first.strip()}", status=1)
    assert "looks like the key itself" in pasted.stderr and first.strip() not in pasted.stderr


def test_a_service_key_is_private_pkcs8_and_never_overwritten(tmp_path):
    key_file = tmp_path / "service.pem"
    option = ("--private-key-file", key_file)
    printed = run("pssp-broker", "generate-management-service-key", *option).stdout
    pem = key_file.read_bytes()
    assert mode(key_file) == 0o600 and pem.startswith(b"-----BEGIN PRIVATE KEY-----")
    private = serialization.load_pem_private_key(pem, None)
    assert printed == crypto.base64url(crypto.public_bytes(private)) + "\n"

    assert run("pssp-broker", "generate-management-service-key", *option, status=1).stdout == ""
    assert key_file.read_bytes() == pem
    assert run("pssp-broker", "management-service-public-key", *option).stdout == printed
    assert "X25519" in run("pssp-broker", "aes-only-public-key", *option, status=1).stderr


@pytest.mark.parametrize("example", ["pssp.aes-only.example.toml", "pssp.tls.example.toml"])
def test_the_examples_load_once_their_keys_are_filled_in(tmp_path, example):
    make_certificates(tmp_path, "broker.example.com")
    config = write_private(tmp_path / "pssp.toml", filled_in(example).encode())
    checked = run("pssp-broker", "check-config", "--config", config)
    assert checked.stderr == "" and "/var/lib/pssp/backups, every 1d, keeping 7" in checked.stdout


def test_certificates_are_checked(tmp_path):
    config = write_private(tmp_path / "pssp.toml", filled_in("pssp.tls.example.toml").encode())

    def complaint(status):
        return run("pssp-broker", "check-config", "--config", config, status=status).stderr

    assert re.search(r"pssp.toml:\d+: listeners.certificate_file: .*server.pem does not exist", complaint(1))
    make_certificates(tmp_path, valid_days=-1)
    assert "has expired" in complaint(0)
    make_certificates(tmp_path / "other").private_key_file.replace(tmp_path / "server.key")
    assert "server.key as the unencrypted PEM key" in complaint(1)


def test_check_config_works_beside_a_running_broker(make_broker):
    assert "is valid" in make_broker().offline("check-config").stdout


@pytest.mark.parametrize("command", ["check-config", "serve"])
def test_serve_and_check_config_refuse_alike(make_broker, command):
    broker = make_broker(start=False)
    broker.settings["limits"] = {"max_topcs": 5}
    refusal = broker.offline(command, status=1).stderr
    assert re.search(r"pssp.toml:\d+: limits.max_topcs: unknown key; did you mean max_topics\?", refusal)

    cpu = min(os.sched_getaffinity(0))
    broker.settings.update(limits={}, runtime={"cores": [cpu + 1]})
    refusal = broker.offline(command, status=1, prefix=["taskset", "-c", str(cpu)]).stderr
    assert f"runtime.cores: CPU {cpu + 1} is not allowed; this process may use {cpu}." in refusal


def test_doctor_reports_and_suggests_a_runtime_that_serves(make_broker):
    broker = make_broker(start=False)
    broker.command_prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    before = set(broker.folder.iterdir())
    report = broker.offline("doctor").stdout

    for subject in ("io_uring", "open files", "siblings", "NUMA", "isolated", "network interrupts",
                    "governor"):
        assert f"#   {subject}" in report
    assert re.search(r"sync time: +median \d+ us", report)
    assert set(broker.folder.iterdir()) == before
    broker.settings["runtime"] = tomllib.loads(report)["runtime"]
    assert broker.settings["runtime"]["network_threads"] == 1
    assert broker.start().connect(broker.admin).publish("a", "b") == 1
