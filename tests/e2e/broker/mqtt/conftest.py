"""In this folder the shared broker, and so `broker` and `feed`, also has the MQTT listeners."""

import pytest

from support import Broker
from support.mqtt_wire import V3, V5

GROUPS = [{"name": "impatient", "ack_timeout_seconds": 1}]


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mqtt-broker")
    broker = Broker(folder, tls=True, metrics=True, mqtt=True, groups=GROUPS).setup()
    yield broker
    broker.finish()


@pytest.fixture(params=[V3, V5], ids=["3.1.1", "5.0"])
def version(request):
    return request.param
