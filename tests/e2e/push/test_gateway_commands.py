"""Setting the gateway up."""

import copy
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import program, run, vectors_folder
from support.programs import CHECKOUT

PROGRAM = "pssp-push-gateway"


def test_serve_asks_for_migrate_and_replicas_may_race_to_run_it(deployment):
    replicas = [deployment.gateway() for _ in range(3)]
    assert "run `pssp-push-gateway migrate`" in replicas[0].command("serve", status=1).stderr
    with ThreadPoolExecutor(3) as pool:
        steps = sorted(pool.map(lambda each: each.command("migrate").stdout.split()[-1], replicas))
    assert steps == ["0", "0", "1"]
    deployment.sql("INSERT INTO schema_migrations (version) VALUES (99)")
    assert "upgrade pssp-push-gateway" in replicas[0].command("serve", status=1).stderr


def test_serve_needs_no_right_to_change_the_schema(deployment):
    deployment.gateway().command("migrate")
    role = f"runtime_{deployment.database}"
    deployment.sql(f"CREATE ROLE {role} LOGIN")
    deployment.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    gateway = deployment.gateway(database={"url": deployment.postgres.url(deployment.database, role)})
    gateway.command("check-config")
    gateway.launch([str(program(PROGRAM)), "serve", "--config", str(gateway.config_file)])
    assert gateway.enrolled_device().delegate()[0] == 201


def test_a_bad_setting_is_named_and_no_secret_is_shown(deployment):
    gateway = deployment.gateway()
    valid = gateway.settings
    for path, value, words in [
        ("api.bnd", "x", "bind"),
        ("api.audience", "https://push.example.com/", "nothing after it"),
        ("api.private_key_file", str(deployment.apns.key_file), "api.certificate_file"),
        ("database.url", "postgresql://user:hunter2@[", "database.url"),
        ("keys.token_file", "capability.keys", "shares a key"),
        ("keys.token_file", "t1:hunter2", "file that exists"),
        ("limits.wakes_per_window", 0, "limits.wakes_per_window"),
        ("apps.team_id", "short", "10 characters"),
        ("apps.apns.url", None, "apns.url"),
        ("apps.apns.url", "http://127.0.0.1:1", "https://"),
        ("apps.apns.key_file", "token.keys", ".p8"),
        ("apps.attest.root_sha256", None, "not the Apple App Attestation Root CA"),
        ("brokers.pins", ["hunter2"], "public key"),
        ("brokers.private_key_file", str(deployment.apns.key_file), "private_key_file"),
        ("brokers", None, "[[brokers]]"),
    ]:
        table = gateway.settings = copy.deepcopy(valid)
        *parents, key = path.split(".")
        for name in parents:
            table = table[name][0] if name in ("apps", "brokers") else table.setdefault(name, {})
        table[key] = value
        message = gateway.command("check-config", status=1).stderr
        assert words in message and gateway.config_file.name in message, path
        assert "hunter2" not in message and message.count("\n") == 1


def test_plain_http_is_for_loopback_only(deployment):
    gateway = deployment.gateway(api={"certificate_file": None, "private_key_file": None})
    gateway.settings["api"]["bind"] = "0.0.0.0:8443"
    assert "loopback" in gateway.command("check-config", status=1).stderr


def test_the_example_configuration_is_valid_once_its_files_exist(deployment):
    apple_root = vectors_folder() / "app-attest" / "Apple_App_Attestation_Root_CA.pem"
    if not apple_root.exists():
        pytest.skip("the App Attest vectors are absent")
    folder, apns = deployment.folder, deployment.apns
    for source, name in [
        (apple_root, apple_root.name),
        (apns.key_file, "AuthKey_KEY1234567.p8"),
        (apns.certificates.certificate_file, "fullchain.pem"),
        (apns.certificates.private_key_file, "privkey.pem"),
        (deployment.settings["brokers"][0]["private_key_file"], "service.pem"),
    ]:
        shutil.copy(source, folder / name)
    (folder / "database.url").write_text(deployment.settings["database"]["url"] + "\r\n", "utf-8-sig")
    example = (CHECKOUT / "deploy" / "push-gateway.example.toml").read_text()
    example = re.sub(r'(?m)^url = ".*"', f'url = "{apns.url}"', example)
    example = example.replace("BROKER_PUBLIC_KEY", deployment.broker.management_key.pin)
    (folder / "example.toml").write_text(example)
    run(PROGRAM, "check-config", "--config", folder / "example.toml")


def test_wrong_usage_says_what_is_wrong():
    assert "migrate" in run(PROGRAM, "--help").stdout
    for arguments, words in [
        ((), "a command is needed"),
        (("srve",), "unknown command srve"),
        (("serve",), "--config FILE"),
        (("serve", "--config"), "needs a file"),
        (("serve", "--fast"), "unknown option --fast"),
    ]:
        assert words in run(PROGRAM, *arguments, status=2).stderr
    assert "1 to 32" in run(PROGRAM, "keygen", "a.b", status=1).stderr
