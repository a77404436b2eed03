"""tools/run, `meson install` and the Debian package, all from the build that is under test."""

import contextlib
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest

from support import DEADLINE_SECONDS, wait_until
from support.config import ReservedPort
from support.process import ServerProcess
from support.programs import BUILD_DIR, CHECKOUT

PROGRAMS = ["pssp", "pssp-bench", "pssp-broker", "pssp-pair-relay", "pssp-push-gateway"]


def build_option(name):
    options = json.loads((BUILD_DIR / "meson-info/intro-buildoptions.json").read_text())
    return next(option["value"] for option in options if option["name"] == name)


needs_full_build = pytest.mark.skipif(
    not all((BUILD_DIR / name).exists() for name in ["build.ninja", *PROGRAMS])
    or build_option("b_sanitize") != "none",
    reason="PSSP_BUILD_DIR is no Meson folder with every program built, without sanitizers")


def call(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL,
                            timeout=6 * DEADLINE_SECONDS, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@contextlib.contextmanager
def serving(log_file, command, **environment):
    server = ServerProcess(log_file)
    server.environment = environment
    try:
        server.launch(list(map(str, command)))
        yield server
    finally:
        server.finish()


@pytest.fixture(scope="module")
def outside():
    """A folder that another user can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def package(outside):
    built = call(CHECKOUT / "tools/package", "--build-dir", BUILD_DIR, "--output", outside)
    return Path(built.stdout.strip())


def unpack(package, root):
    call("dpkg-deb", "--raw-extract", package, root)
    return root


def do_the_main_job(programs, folder):
    """A device's message survives a restart and reaches a worker that joined through the management plane."""
    folder.mkdir()
    as_user = ["env", "--chdir", folder]
    if os.getuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        as_user += ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    broker, pssp, config = [*as_user, programs / "pssp-broker"], programs / "pssp", ["--config", "pssp.toml"]
    ports = ReservedPort(), ReservedPort()

    call(*broker, "init", ".", "--port", ports[0].number, "--management-port", ports[1].number)
    call(*broker, "setup", *config)
    call(*broker, "principal", "add", "d", "--kind", "device", "--publish", "audio/d", *config,
         "--profile-out", "d.toml")
    management = (folder / "management.env").read_text().split()
    with serving(folder / "log", [*broker, "serve", *config]) as server:
        assert Path(f"/proc/{server.pid}/status").read_text().split("Uid:")[1].split()[0] != "0"
        call(*as_user, "env", *management, pssp, "admin", "provision", "w", "--kind", "worker", "--shared",
             "workers=audio/+", "--profile", "d.toml", "--profile-out", "w.toml")
        call(*as_user, pssp, "pub", "--profile", "d.toml", "audio/d", "chunk one", "--qos", 1)
    with serving(folder / "log", [*broker, "serve", *config]):
        received = call(*as_user, pssp, "sub", "--profile", "w.toml", "audio/+", "--count", 1)
    assert "chunk one" in received.stdout
    for port in ports:
        port.release()


def test_tools_run_prints_lines_that_work_and_keeps_its_data(tmp_path):
    pssp, data = BUILD_DIR / "pssp", tmp_path / "my data"
    environment = {"PSSP_BUILD_DIR": str(BUILD_DIR), "PSSP_DATA_DIR": str(data)}
    command = [CHECKOUT / "tools/run"]

    def printed_lines(server):
        wait_until(lambda: " admin provision " in server.log, "the instructions")
        return [line for line in server.log.splitlines() if line.startswith("  ")]

    with socket.socket() as squatter:
        with contextlib.suppress(OSError):  # It is busy either way.
            squatter.bind(("127.0.0.1", 6688))
            squatter.listen()
        with serving(tmp_path / "first.log", command, **environment) as server:
            publish, _, add_worker = printed_lines(server)
            assert "Port 6688 is busy" in server.log and "password:" in server.log
            call("bash", "-c", publish, cwd="/")
            call("bash", "-c", add_worker, cwd="/")
            wait_until(lambda: "mosquitto_sub" in server.log, "the lines for MQTT")
            mqtt_publish, mqtt_subscribe = re.findall(r"(?m)^XDG_CONFIG_HOME=.*", server.log)
            call("bash", "-c", mqtt_publish, cwd="/")
            assert call("bash", "-c", mqtt_subscribe + " -C 1", cwd="/").stdout == "demo/mqtt hello\n"
            call(pssp, "pub", "--profile", data / "admin.toml", "/api/devices/1/audio/chunks", "first chunk")
            assert "first chunk" in call(pssp, "sub", "--profile", data / "audio-worker-a.toml",
                                         "/api/devices/+/audio/chunks", "--count", 1).stdout
            assert ".lock" in call(*command, status=1, env={**os.environ, **environment}).stderr

    with serving(tmp_path / "second.log", command, **environment) as server:
        assert "hello" in call("bash", "-c", printed_lines(server)[1] + " --count 1", cwd="/").stdout
        assert "password:" not in server.log


def test_the_containers_entry_point_fills_an_empty_volume_once(tmp_path):
    def enter(*command):
        return call(CHECKOUT / "deploy/container/entrypoint", *command, cwd=tmp_path,
                    env={"PATH": f"{BUILD_DIR}:{os.defpath}"})

    first = enter("pssp-broker", "check-config", "--config", "pssp.toml")
    config, profile = (tomllib.loads((tmp_path / name).read_text()) for name in ("pssp.toml", "admin.toml"))
    assert [listener["bind"] for listener in config["listeners"]] == ["0.0.0.0:6688"]
    assert f"http://{config['metrics']['bind']}/readyz" in (CHECKOUT / "Containerfile").read_text()
    assert profile["password"] not in first.stdout + first.stderr
    second = enter("printenv", "PSSP_MANAGEMENT_SERVICE_ID")
    assert (second.stdout, second.stderr) == ("local-deployment\n", "")


@needs_full_build
def test_meson_install_does_the_main_job(outside):
    call("meson", "install", "-C", BUILD_DIR, "--no-rebuild", "--destdir", outside / "installed")
    prefix = build_option("prefix")
    do_the_main_job(outside / "installed" / prefix.lstrip("/") / "bin", outside / "installed-data")


@needs_full_build
def test_the_package_does_the_main_job(package, outside):
    root = unpack(package, outside / "unpacked")
    assert sorted(path.name for path in (root / "usr/bin").iterdir()) == PROGRAMS
    depends = call("dpkg-deb", "--field", package, "Depends").stdout
    assert "libsqlite3" in depends and "ca-certificates" in depends
    do_the_main_job(root / "usr/bin", outside / "unpacked-data")


@needs_full_build
def test_the_package_has_man_pages_and_completion(package, tmp_path):
    share = unpack(package, tmp_path / "root") / "usr/share"

    def read(page):
        return call("man", "--warnings", "--local-file", share / "man" / page,
                    env={**os.environ, "MANWIDTH": "200", "LC_ALL": "C"})

    pages = {name: read(f"man1/{name}.1.gz") for name in PROGRAMS}
    assert [page.stderr for page in pages.values()] == [""] * len(PROGRAMS)
    assert re.search(r"principal add.*--shared GROUP=FILTER.*a share", pages["pssp-broker"].stdout, re.S)
    assert all(re.search(rf"NAME\s+{name} - \w", page.stdout) for name, page in pages.items())
    for page in pages.values():
        assert re.search(r"(?ms)^EXAMPLES$.*^FILES$.*^ENVIRONMENT$.*^EXIT STATUS$", page.stdout)
    sources = [*CHECKOUT.glob("src/cli/*.cpp"), *CHECKOUT.glob("src/client/*.cpp")]
    client_variables = re.findall(r'"(PSSP_[A-Z_]+)', "".join(path.read_text() for path in sources))
    assert client_variables and [name for name in client_variables if name not in pages["pssp"].stdout] == []

    configuration = read("man5/pssp.toml.5.gz")
    keys = re.findall(r"(?m)^\| `(\w+)`", (CHECKOUT / "docs/configuration.md").read_text())
    assert keys and [key for key in keys if key not in configuration.stdout] == []
    assert configuration.stderr == "" and not re.search(r"\]\(|\|-|`", configuration.stdout)

    def complete(program, *words):
        script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _pssp_complete; echo "${COMPREPLY[@]}"'
        return call("bash", "-c", script, share / "bash-completion/completions" / program,
                    share.parent / "bin" / program, *words).stdout.split()

    assert complete("pssp-broker", "se") == ["setup", "serve"]
    assert complete("pssp-broker", "principal", "r") == ["rotate"]
    assert complete("pssp-broker", "principal", "add", "list", "--s") == ["--subscribe", "--shared"]
    assert complete("pssp-push-gateway", "m") == ["migrate"]
    assert complete("pssp-push-gateway", "serve", "--c") == ["--config"]


@needs_full_build
def test_the_units_pass_verification(package, tmp_path):
    root = unpack(package, tmp_path / "root")
    folder = root / "usr/lib/systemd/system"
    units = sorted(path.name for path in folder.iterdir())
    assert units == ["pssp-broker.service", "pssp-pair-relay.service", "pssp-push-gateway.service"]
    # systemd finds a bare name under either prefix.
    assert all("\nExecStart=pssp-" in (folder / unit).read_text() for unit in units)
    # What the units refer to outside the package.
    shutil.copytree("/lib/systemd/system", folder, symlinks=True, dirs_exist_ok=True)
    (root / "bin").mkdir()
    shutil.copy("/bin/true", root / "bin/kill")
    assert call("systemd-analyze", "verify", "--man=no", f"--root={root}", *units).stderr == ""


@needs_full_build
@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files to another user")
def test_the_package_prepares_its_user_and_keys_once(package, outside):
    root = unpack(package, outside / "configured")
    (root / "etc").mkdir()
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()

    def configure():
        call(root / "DEBIAN/postinst", "configure", env={**os.environ, "DPKG_ROOT": str(root)})
        return (root / "etc/passwd").read_text(), (root / "etc/pssp/data.key").read_text()

    users, key = configure()
    assert configure() == (users, key)
    _, _, user, group, *_ = re.search("(?m)^pssp:.*", users)[0].split(":")
    as_pssp = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
    assert "warning" not in call(*as_pssp, root / "usr/bin/pssp-broker", "setup", "--config",
                                 root / "etc/pssp/pssp.toml").stderr
    assert (root / "var/lib/pssp/pssp.db").exists()
    call(*as_pssp, "test", "-r", root / "etc/pssp/deployment.pem", status=1)
    call(*as_pssp, "test", "-w", root / "etc/pssp/pssp.toml", status=1)
