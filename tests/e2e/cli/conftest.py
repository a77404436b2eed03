import contextlib

import pytest

pytest.register_assert_rewrite(f"{__package__}.support")

from .support import Admin, Running, Terminal  # noqa: E402 (must follow the line above)


@pytest.fixture
def profile(broker, feed):
    return broker.profile(feed.owner)


@pytest.fixture
def admin(broker):
    return Admin(broker)


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal(columns=80)) as opened:
        yield opened


@pytest.fixture
def start(tmp_path):
    """Starts `pssp` in the background, in `tmp_path`."""
    with contextlib.ExitStack() as stack:

        def launch(*arguments, **options):
            running = Running(tmp_path, *arguments, **options)
            stack.callback(running.kill)
            return running

        yield launch


@pytest.fixture
def subscribe(start):
    """Starts `pssp sub`, and waits until it has subscribed."""

    def launch(topic_filter, profile, *flags, **options):
        return start("sub", topic_filter, "--profile", profile, *flags, **options).wait_for_remark(
            "subscribed"
        )

    return launch
