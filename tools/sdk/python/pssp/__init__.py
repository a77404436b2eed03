"""Client for PSSP Broker. The classes here use asyncio; `pssp.blocking` has the others."""

from . import blocking
from .client import Client, Subscription
from .errors import (AuthenticationError, CallFailedError, ClosedError, ConfigurationError,
                     InvalidRequestError, NetworkError, NotAuthorizedError, ProtocolError, PsspError,
                     SpoolError, TakenOverError, UntrustedBrokerError)
from .management import Management
from .management_types import (Credentials, DeadLetter, ErasureStatus, Grant, PrincipalErasure, Removed,
                               RetriedLetters, UpdatedGrants)
from .message import Gap, Message, Receipt
from .push import PushInfo, PushLease, PushLeaseStatus
from .settings import ManagementSettings, Profile

__all__ = [
    "AuthenticationError", "CallFailedError", "Client", "ClosedError", "ConfigurationError",
    "Credentials", "DeadLetter", "ErasureStatus", "Gap", "Grant", "InvalidRequestError", "Management",
    "ManagementSettings", "Message", "NetworkError", "NotAuthorizedError", "PrincipalErasure", "Profile",
    "ProtocolError", "PsspError", "PushInfo", "PushLease", "PushLeaseStatus", "Receipt", "Removed",
    "RetriedLetters", "SpoolError", "Subscription", "TakenOverError", "UntrustedBrokerError",
    "UpdatedGrants", "blocking",
]
