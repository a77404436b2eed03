"""Errors. Each carries the protocol's code, or one of the client's own."""

from typing import Any, Mapping


class PsspError(Exception):
    """The base of every error, and the type of those without a class of their own."""

    def __init__(self, code: str, message: str, retry_after_ms: int | None = None) -> None:
        super().__init__(code, message, retry_after_ms)
        self.code = code
        self.message = message
        self.retry_after_ms = retry_after_ms

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ConfigurationError(PsspError):
    """A profile, variable or key file cannot be used."""


class NetworkError(PsspError):
    """`connection_failed` (no request was sent), `connection_lost` or `timeout` (one may have been)."""


class UntrustedBrokerError(PsspError):
    """The peer did not prove that it is the broker. No credential was sent."""


class AuthenticationError(PsspError):
    """The broker does not accept these credentials, or no longer does."""


class NotAuthorizedError(PsspError):
    """The principal or service lacks the permission."""


class InvalidRequestError(PsspError):
    """A topic, filter, payload or request member is not acceptable, or needs a newer broker."""


class TakenOverError(PsspError):
    """A newer connection has this subscription or producer ID."""


class ProtocolError(PsspError):
    """One side broke the wire protocol."""


class ClosedError(PsspError):
    """The client was closed, or belongs to the process before a fork."""


class SpoolError(PsspError):
    """`spool_full`, `spool_in_use` or `spool_failed`."""


class CallFailedError(PsspError):
    """The responder got the command, and answered that it failed."""


_CLASSES: dict[str, type[PsspError]] = {
    "authentication_failed": AuthenticationError,
    "credentials_changed": AuthenticationError,
    "management_authentication_failed": AuthenticationError,
    "management_clock_skew": AuthenticationError,
    "invalid_filter": InvalidRequestError,
    "invalid_request": InvalidRequestError,
    "invalid_topic": InvalidRequestError,
    "unknown_operation": InvalidRequestError,
    "producer_taken_over": TakenOverError,
    "subscription_taken_over": TakenOverError,
    "frame_too_large": InvalidRequestError,
    "protocol_error": ProtocolError,
}


def unsupported(feature: str) -> InvalidRequestError:
    """`feature` is a name that the broker's CONNACK lacks."""
    return InvalidRequestError("unsupported", f'the broker lacks the feature "{feature}"; upgrade it')


def error_from_broker(body: Mapping[str, Any]) -> PsspError:
    """Builds the error that an ERROR frame, or the `error` of a RESPONSE, describes."""
    code = str(body.get("code", "protocol_error"))
    kind = _CLASSES.get(code, PsspError)
    if code.endswith("_not_authorized"):
        kind = NotAuthorizedError
    return kind(code, str(body.get("message", "")), body.get("retryAfterMs"))
