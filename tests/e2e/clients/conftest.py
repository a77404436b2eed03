import contextlib
import sys

import pytest

from .driver import COMMANDS, Driver
from .relay import Relay
from .support import CHECKOUT, PYTHON_SDK, Program, check_output

sys.path.insert(0, str(PYTHON_SDK))


@pytest.fixture(scope="session")
def node_built():
    check_output(CHECKOUT / "tools/sdk/build")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture(params=COMMANDS)
def language(request):
    if request.param == "node":
        request.getfixturevalue("node_built")
    return request.param


@pytest.fixture
def make_driver(language, stack):
    return lambda **variables: stack.enter_context(Driver(language, **variables))


@pytest.fixture
def connect(make_driver):
    """Makes a client in each language in turn, connected with a profile."""
    def make(profile, **options):
        driver = make_driver()
        driver.call("connect", profile=str(profile), **options)
        return driver

    return make


@pytest.fixture
def make_relay(stack):
    return lambda broker, plane="aes-only": stack.enter_context(Relay(broker.port(plane)))


@pytest.fixture
def launch(stack):
    return lambda *command, **options: stack.enter_context(Program(*command, **options))
