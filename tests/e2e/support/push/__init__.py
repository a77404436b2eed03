"""What surrounds the push gateway: a real PostgreSQL, a stand-in for APNs, and devices under a test root.

Nothing here knows an address of Apple's.
"""

from .apns import Apns
from .app import App
from .device import AttestationAuthority, Device
from .gateway import BROKER_ID, Deployment, Gateway
from .postgres import Postgres

__all__ = ["Apns", "App", "AttestationAuthority", "BROKER_ID", "Deployment", "Device", "Gateway", "Postgres"]
