"""Runs the real broker and talks to it over real sockets.

The client here is written from docs/protocol.md alone and shares no code with the product, so the two cannot
agree on a mistake. It does nothing by itself (no keepalive, reconnect or acknowledgement) and sends any bytes
that it is given.
"""

from .broker import Broker, Principal
from .certificates import Certificates, make_certificates
from .client import Client, Subscription
from .config import Service, broadcast_grant, shared_grant, unique
from .connection import BrokerError, Closed
from .feed import Feed, next_at_any, payloads
from .management import Management
from .mqtt import MqttClient
from .programs import CHECKOUT, program, run, vectors_folder
from .waiting import DEADLINE_SECONDS, EXHAUSTIVE, wait_until
from .wire import Frame, Gap, Message, Type

__all__ = [
    "Broker",
    "BrokerError",
    "CHECKOUT",
    "Certificates",
    "Client",
    "Closed",
    "DEADLINE_SECONDS",
    "EXHAUSTIVE",
    "Feed",
    "Frame",
    "Gap",
    "Management",
    "Message",
    "MqttClient",
    "Principal",
    "Service",
    "Subscription",
    "Type",
    "broadcast_grant",
    "make_certificates",
    "next_at_any",
    "payloads",
    "program",
    "run",
    "shared_grant",
    "unique",
    "vectors_folder",
    "wait_until",
]
