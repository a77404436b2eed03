"""Man pages and completion from the help text of CLI11 2.5, which is newer than Debian's."""

import os
import subprocess

import pytest

from support import CHECKOUT

# As 2.5.0 prints them, but for a space at the end of most lines, which the fixture adds.
TOP = """The broker


demo [OPTIONS] [SUBCOMMAND]


OPTIONS:
  -h,     --help              Print this help message and exit

SUBCOMMANDS:
  generate-aes-only-private-keyPrint a new key
  add                         Create a principal, and show its password once, in a line that is
                              long enough to wrap
"""
ADD = """Create a principal


demo add [OPTIONS] client-id


POSITIONALS:
  client-id TEXT REQUIRED     The ID

OPTIONS:
  -h,     --help              Print this help message and exit
  -c,     --config FILE REQUIRED
                              The configuration
          --subscribe FILTER  Allow subscribing there; also a broadcast grant, unless
                              --shared is given
"""
KEY = "Print a new key\n\n\ndemo generate-aes-only-private-key [OPTIONS]\n"


@pytest.fixture
def program(tmp_path):
    for word, screen in {"--help": TOP, "add": ADD, "generate-aes-only-private-key": KEY}.items():
        lines = (line + " " * line.startswith(" ") for line in screen.split("\n"))
        (tmp_path / f"demo.{word}").write_text("\n".join(lines))
    (tmp_path / "demo").write_text('#!/bin/sh\nexec cat "$0.$1"\n')
    (tmp_path / "demo").chmod(0o755)
    return tmp_path / "demo"


def test_the_man_page_has_every_command_and_option(program, tmp_path):
    environment = {**os.environ, "MESON_INSTALL_DESTDIR_PREFIX": str(tmp_path)}
    command = [CHECKOUT / "deploy/write-man-pages", ".", "man", "1", "demo"]
    subprocess.run(command, env=environment, check=True)
    page = (tmp_path / "man/man1/demo.1").read_text().replace("\\&", "").replace("\\-", "-")
    for part in (
        "demo - The broker\n.SH SYNOPSIS\n.B demo [OPTIONS] [SUBCOMMAND]\n",
        '.SS "demo generate-aes-only-private-key"\nPrint a new key\n',
        ".B demo add [OPTIONS] client-id\n.TP\n.B client-id TEXT REQUIRED\nThe ID\n",
        ".B -c, --config FILE REQUIRED\nThe configuration\n",
        ".B --subscribe FILTER\nAllow subscribing there; also a broadcast grant, unless --shared is given\n",
    ):
        assert part in page


@pytest.mark.parametrize(
    "words, offered",
    [([""], "generate-aes-only-private-key add"), (["add", "--"], "--help --config --subscribe")],
)
def test_completion_offers_them(program, words, offered):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _pssp_complete; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", script, CHECKOUT / "deploy/completion.bash", program, *words]
    assert subprocess.check_output(command, text=True).strip() == offered
