"""The dashboard in headless Chromium, against the web service and the real broker."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service as DriverService
from selenium.webdriver.common.by import By

from support import wait_until
from support.config import ReservedPort
from support.programs import BUILD_DIR

from .support import CHECKOUT, environment, principal_of
from .webservice import BROKER_OPTIONS, DEVICES, WebService, command_in, variables_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("node_built")]

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, port, token):
        self.driver.get(f"http://127.0.0.1:{port}/")
        self.type("#token", token)

    def type(self, selector, text):
        self.driver.find_element(By.CSS_SELECTOR, selector).send_keys(text + "\n")

    def click(self, selector):
        self.driver.find_element(By.CSS_SELECTOR, selector).click()

    def texts(self, selector):
        """Of the elements that can be seen."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((each) => each.checkVisibility()).map((each) => each.textContent)", selector)

    def expect(self, selector, *texts):
        try:
            wait_until(lambda: self.texts(selector) == list(texts), f"{selector} to be {texts}")
        except BaseException:
            print(self.texts("body"), self.driver.get_log("browser"))
            raise


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "disable-gpu", "disable-dev-shm-usage", "no-first-run", "no-proxy-server",
                 "disable-background-networking", "disable-component-update", "disable-sync", "disable-quic",
                 "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "window-size=1240,720",
                 *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.ignore_local_proxy_environment_variables()
    with webdriver.Chrome(service=DriverService(shutil.which("chromedriver")), options=options) as driver:
        yield driver


@pytest.fixture
def page(chromium):
    yield Page(chromium)
    chromium.get("about:blank")


@pytest.fixture
def broker(make_broker):
    return make_broker(**BROKER_OPTIONS)


@pytest.fixture
def start(launch, broker, tmp_path):
    command = command_in(tmp_path, "--dashboard", CHECKOUT / "tools/examples/dashboard")
    return lambda **variables: WebService(launch(*command, **variables_for(broker), **variables))


def test_the_manuals_steps_show_three_recorders_that_obey(page, stack, tmp_path):
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", (CHECKOUT / "docs/dashboard.md").read_text()))
    ports = {number: ReservedPort() for number in ("16688", "16690", "18083", "18080")}
    for port in ports.values():
        stack.callback(port.release)
    script = re.sub("|".join(ports), lambda found: str(ports[found[0]].number), script)
    (tmp_path / "tools").symlink_to(CHECKOUT / "tools")
    variables = environment(PATH=f"{BUILD_DIR}:{os.environ['PATH']}", no_proxy="127.0.0.1",
                            TMPDIR=str(tmp_path))
    shell = stack.enter_context(subprocess.Popen(
        ["bash", "-ec", script + "read -r; kill $!; wait"], cwd=tmp_path, env=variables, text=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True))
    stack.callback(os.killpg, shell.pid, signal.SIGKILL)
    # The programs that it has started hold its output open, so the shell's own end is watched for.
    os.set_blocking(shell.stdout.fileno(), False)
    printed = bytearray()

    def token():
        assert shell.poll() is None, printed
        printed.extend(shell.stdout.buffer.read() or b"")
        return re.search(r"sign in with (\w+)\n", printed.decode())

    page.open(ports["18080"].number, wait_until(token, "the token")[1])
    page.expect(".name", "Kitchen", "Studio", "Garden")
    page.expect("#summary", "3 of 3 online")
    page.expect(".state dd:first-of-type", "idle", "idle", "idle")
    wait_until(lambda: all(re.fullmatch(r"-\d+ dB", text) for text in page.texts(".decibels")), "levels")

    page.click(".card:nth-child(1) [value=record]")
    page.type(".card:nth-child(2) input", "dance")
    page.expect(".reply", "recording take 1", "Failed: I know record, stop and status", "")
    page.expect(".state dd:first-of-type", "recording", "idle", "idle")
    print(file=shell.stdin, flush=True)  # Ends the last recorder.
    page.expect(".presence", "Online", "Online", "Offline")


def test_a_customer_sees_only_their_devices_and_all_text_as_text(page, start, broker):
    web = start()
    web.register(user="second", body='{"name": "Not yours"}')
    page.open(web.port, "wrong")
    page.expect("#sign-in-problem", "That token is not valid.")

    device = web.register(body=json.dumps({"name": MARKUP}))
    client, topics = broker.connect_mqtt(principal_of(device)), f"/api/devices/{device['id']}"
    client.publish(f"{topics}/heartbeat", json.dumps({MARKUP: MARKUP, "rooms": ["录音"]}), retain=True)
    client.subscribe(f"{topics}/commands")
    page.type("#token", "first-token")
    page.expect(".name", MARKUP)
    page.expect(".state *", MARKUP, MARKUP, "rooms", '["录音"]')

    page.type(".card input", MARKUP)
    (command,) = client.consume()
    assert command.payload == MARKUP.encode() and command.properties["response_topic"] == f"{topics}/replies"
    for correlation, text in ((b"another's", "wrong"), (command.properties["correlation_data"], MARKUP)):
        client.publish(f"{topics}/replies", text, qos=0, correlation_data=correlation)
    page.expect("output *", MARKUP, MARKUP)
    assert page.texts("main img, main b") == [] and page.driver.title == "Recorders"

    client.publish(f"{topics}/heartbeat", b"\xff" + b"x" * 100_000)
    page.expect(".state *", "\ufffd" + "x" * 4095 + "…")
    assert page.driver.execute_script("return document.body.scrollWidth <= innerWidth")
    page.click("#sign-out")
    page.expect("#sign-in h2", "Sign in")


def test_it_outlives_its_credential_and_the_broker(page, start, broker):
    web = start(PSSP_VIEWER_SECONDS="4")
    page.open(web.port, "first-token")
    page.expect("#empty h2", "No recorders yet")
    page.expect("#connection", "Live")
    device = web.register()
    page.expect(".presence", "Never seen")
    heartbeat = f"/api/devices/{device['id']}/heartbeat"

    wait_until(lambda: broker.manage().items("listAudit", action="expirePrincipal"), "an expiry")
    broker.connect_mqtt(principal_of(device)).publish(heartbeat, "before", retain=True)
    page.expect(".state dd", "before")
    page.expect(".presence", "Online")

    broker.kill()
    page.expect("#connection", "Reconnecting")
    broker.start()
    page.expect(".presence", "Offline")
    broker.connect_mqtt(principal_of(device)).publish(heartbeat, "after", retain=True)
    page.expect(".state dd", "after")
    page.expect("#connection", "Live")

    assert web.call("DELETE", f"{DEVICES}/{device['id']}")[0] == 204
    page.expect(".name")
