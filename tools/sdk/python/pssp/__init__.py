"""Client for PSSP Broker. The classes here use asyncio; `pssp.blocking` has the others."""

from . import blocking
from .client import Client, Subscription
from .errors import (AuthenticationError, CallFailedError, ClosedError, ConfigurationError,
                     InvalidRequestError, NetworkError, NotAuthorizedError, ProtocolError, PsspError,
                     SpoolError, TakenOverError, UntrustedBrokerError)
from .management import Credentials, Grant, Management
from .message import Gap, Message, Receipt
from .push import PushInfo, PushLease, PushLeaseStatus
from .settings import ManagementSettings, Profile

__all__ = [
    "AuthenticationError", "CallFailedError", "Client", "ClosedError", "ConfigurationError",
    "Credentials", "Gap", "Grant", "InvalidRequestError", "Management", "ManagementSettings",
    "Message", "NetworkError", "NotAuthorizedError", "Profile", "ProtocolError", "PsspError",
    "PushInfo", "PushLease", "PushLeaseStatus", "Receipt", "SpoolError", "Subscription",
    "TakenOverError", "UntrustedBrokerError", "blocking",
]
