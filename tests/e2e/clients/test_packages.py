"""Each client's package installs, and works outside the checkout."""

import json
import os
import shlex
import shutil
import sys

import pytest

from support.programs import BUILD_DIR

from .support import CHECKOUT, NODE_SDK, PYTHON_SDK, check_output

pytestmark = pytest.mark.slow

CPP_PROGRAM = """
#include <pssp/client.h>
#include <pssp/management.h>

int main(int, char** argv) {
  pssp::ManagementClient(pssp::ManagementOptions::from_environment()).request("stats");
  pssp::Client(pssp::Profile::load(argv[1])).publish_and_wait(argv[2], "from C++");
}
"""

PYTHON_PROGRAM = """
import sys
import pssp

with pssp.blocking.Client(sys.argv[1]) as client:
    receipt: pssp.Receipt = client.publish(sys.argv[2], "from Python")
print(pssp.__file__)
"""

TYPESCRIPT_PROGRAM = """
import { connect, type Receipt } from "pssp";

void connect(process.argv[2]).then(async (client) => {
  const receipt: Receipt = await client.publish(process.argv[3], "from Node");
  console.log(receipt.sequence);
  await client.close();
});
"""


def test_a_program_builds_against_meson_install(broker, feed, tmp_path):
    options_file = BUILD_DIR / "meson-info/intro-buildoptions.json"
    if not options_file.exists():
        pytest.skip(f"{BUILD_DIR} is not a Meson build folder")
    options = {option["name"]: option["value"] for option in json.loads(options_file.read_text())}
    check_output("meson", "install", "-C", BUILD_DIR, "--no-rebuild", "--destdir", tmp_path / "root")
    prefix = tmp_path / "root" / options["prefix"].lstrip("/")
    libraries = prefix / options["libdir"]
    environment = {**os.environ, **broker.management_environment(), "LD_LIBRARY_PATH": str(libraries),
                   "PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(check_output("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs",
                                     "pssp", env=environment))
    assert not any(str(CHECKOUT / "include") in flag or str(BUILD_DIR) in flag for flag in flags)
    if options["b_sanitize"] != "none":
        flags.append(f"-fsanitize={options['b_sanitize']}")
    (tmp_path / "program.cpp").write_text(CPP_PROGRAM)
    check_output("g++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "program.cpp", *flags, cwd=tmp_path)
    check_output(tmp_path / "a.out", broker.profile(feed.owner), feed.topic, env=environment)
    assert feed.watch(start="earliest").next().payload == b"from C++"


def test_the_wheel(broker, feed, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    source = shutil.copytree(PYTHON_SDK, tmp_path / "source")  # Building litters its folder.
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
    check_output(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", source, cwd=tmp_path)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("pssp-*-py3-none-any.whl")

    check_output(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    check_output(python, *pip[1:], "install", "--no-index", wheel, env=environment)
    (tmp_path / "program.py").write_text(PYTHON_PROGRAM)
    module = check_output(python, "program.py", broker.profile(feed.owner), feed.topic, cwd=tmp_path,
                          env=environment)
    assert module.startswith(str(tmp_path / "venv"))
    assert list((tmp_path / "venv").rglob("pssp/py.typed"))
    assert feed.watch(start="earliest").next().payload == b"from Python"


@pytest.mark.usefixtures("node_built")
def test_the_npm_tarball_serves_import_require_and_typescript(broker, feed, tmp_path):
    # Packed from a copy, because packing compiles again, under the feet of other tests.
    source = tmp_path / "source"
    shutil.copytree(NODE_SDK, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(NODE_SDK / "node_modules")
    check_output("npm", "pack", "--pack-destination", tmp_path, cwd=source)
    shutil.rmtree(source)
    (tarball,) = tmp_path.glob("pssp-*.tgz")

    (tmp_path / "package.json").write_text("{}")
    check_output("npm", "install", "--offline", "--no-audit", "--no-fund", tarball, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "node_modules").glob("[!.]*")] == ["pssp"]
    for name in ("program.mts", "program.cts"):
        (tmp_path / name).write_text(TYPESCRIPT_PROGRAM)
    check_output(NODE_SDK / "node_modules/.bin/tsc", "--strict", "--module", "node16", "--target", "es2022",
                 "--lib", "es2022", "--typeRoots", NODE_SDK / "node_modules/@types", "--types", "node",
                 "--skipDefaultLibCheck", "program.mts", "program.cts", cwd=tmp_path)
    profile = broker.profile(feed.owner)
    assert [check_output("node", name, profile, feed.topic, cwd=tmp_path)
            for name in ("program.mjs", "program.cjs")] == ["1\n", "2\n"]
