"""Runs the commands of the tutorial and the guides, taken from the pages themselves."""

import contextlib
import os
import re

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from support import wait_until
from support.programs import CHECKOUT

from .pages import Block, Page
from .reader import Reader, shows

pytestmark = pytest.mark.slow

TUTORIAL = Page(CHECKOUT / "docs/tutorial.md")
GUIDES = [*sorted((CHECKOUT / "docs/guides").glob("*.md")), CHECKOUT / "docs/calls.md"]


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as made:
        yield made


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    for flag in ("headless", "disable-gpu", "disable-dev-shm-usage", "disable-background-networking",
                 "no-proxy-server", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                 *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.ignore_local_proxy_environment_variables()
    with webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options) as browser:
        yield browser


def test_the_tutorial(reader):
    steps = reader.steps(TUTORIAL.blocks)

    def follow_through(text):
        assert any(text in block.text for block in steps), f"the tutorial has no block with {text!r}"

    def expect_on_the_page(line):
        wait_until(lambda: shows(browser.find_element(By.TAG_NAME, "pre").text, line), f"{line} on the page")

    follow_through("Save as watch.html")
    with chromium() as browser:
        browser.get((reader.folder / "watch.html").as_uri())
        (password,) = re.findall(r"Password \(shown once\): (\S+)", reader.output)
        browser.find_element(By.TAG_NAME, "input").send_keys(password + "\n")
        expect_on_the_page('$presence/kitchen …"online":true…')
        expect_on_the_page("recorders/kitchen/state idle")
        follow_through("commands recording")
        expect_on_the_page("recorders/kitchen/state recording")
        follow_through("kill $recorder")
        expect_on_the_page('$presence/kitchen …"online":false…')
    follow_through("kill $broker")
    assert list(steps) == []


@pytest.mark.parametrize("path", GUIDES, ids=lambda path: path.stem)
def test_a_guide(path, reader):
    reader.follow(block for block in TUTORIAL.blocks if block.heading == "Start a broker")
    reader.follow(Page(path).blocks)


def test_the_reader_notices_a_failure_and_a_wrong_output(reader):
    with pytest.raises(AssertionError, match="a command has failed"):
        reader.follow([Block("", "sh", "false | cat\necho the last one succeeds\n")])
    assert shows("a  1\nnoise\nb 2\n", "a 1\nb …\n")
    assert not shows("b 2\na 1\n", "a 1\nb …\n") and not shows("a 12\n", "a 1\n")
