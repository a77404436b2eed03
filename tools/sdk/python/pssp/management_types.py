"""The arguments and results of the management operations: see docs/management.md."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Literal

from ._frames import unix_milliseconds
from ._requests import Json

Kind = Literal["device", "worker", "service"]


def _time(unix_ms: int) -> datetime:
    return datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=unix_ms)


@dataclass(frozen=True)
class Grant:
    """A delivery grant: shared within `group`, or broadcast without one."""

    filter: str
    group: str | None = None
    narrowable: bool = False  # Also allows any filter that this one covers.
    not_before: datetime | None = None  # Nothing that was stored earlier is delivered.

    def to_json(self) -> Json:
        members: Json = {"filter": self.filter, "mode": "broadcast"}
        if self.group is not None:
            members |= {"mode": "shared", "shareGroup": self.group}
        if self.narrowable:
            members["narrowable"] = True
        if self.not_before:
            members["notBefore"] = unix_milliseconds(self.not_before)
        return members

    @staticmethod
    def from_json(members: Json) -> "Grant":
        return Grant(members["filter"], members.get("shareGroup"), members.get("narrowable", False),
                     _time(members["notBefore"]) if "notBefore" in members else None)


@dataclass(frozen=True)
class Removed:
    """What a change took from a principal, and how many messages waited for those grants."""

    publish: list[str]
    subscribe: list[str]
    grants: list[Grant]
    waiting_messages: int
    waiting_messages_exact: bool  # Otherwise it is a lower bound.

    @staticmethod
    def from_result(result: Json) -> "Removed | None":
        if not (members := result.get("removed")):
            return None
        return Removed(members["publishTopics"], members["subscribeTopics"],
                       [Grant.from_json(grant) for grant in members["deliveryGrants"]],
                       members["waitingMessages"], members["waitingMessagesExact"])


@dataclass(frozen=True)
class Credentials:
    """A provisioned principal. `password` is shown this once, and is None if it was kept."""

    client_id: str
    username: str
    password: str | None = field(repr=False)
    created: bool
    removed: Removed | None = field(default=None, hash=False)
    previous_username: str | None = None
    previous_kind: str | None = None
    previous_expires_at: datetime | None = None
    previous_grants: tuple[Grant, ...] = ()  # Those that stay with other options, as they were.

    @staticmethod
    def from_json(result: Json) -> "Credentials":
        return Credentials(result["clientId"], result["username"], result.get("password"),
                           result.get("created", False), Removed.from_result(result),
                           result.get("previousUsername"), result.get("previousKind"),
                           _time(result["previousExpiresAt"]) if "previousExpiresAt" in result else None,
                           tuple(Grant.from_json(grant) for grant in result.get("previousGrants", ())))


@dataclass(frozen=True)
class UpdatedGrants:
    """What a principal has after `update_grants`."""

    subscribe: list[str]
    grants: list[Grant]
    removed: Removed | None

    @staticmethod
    def from_json(result: Json) -> "UpdatedGrants":
        return UpdatedGrants(result["subscribeTopics"],
                             [Grant.from_json(grant) for grant in result["deliveryGrants"]],
                             Removed.from_result(result))


@dataclass(frozen=True)
class PrincipalErasure:
    """Another principal has the `shared_topics` too, so they keep their messages."""

    erasure_id: int
    erased_topics: list[str]
    shared_topics: list[str]

    @staticmethod
    def from_json(result: Json) -> "PrincipalErasure":
        return PrincipalErasure(result["erasureId"], result["erasedTopics"], result["sharedTopics"])


@dataclass(frozen=True)
class ErasureStatus:
    """`state` is "running", and "done" once the bytes are in none of the broker's files."""

    erasure_id: int
    state: str
    requested_at: datetime
    finished_at: datetime | None

    @staticmethod
    def from_json(result: Json) -> "ErasureStatus":
        return ErasureStatus(result["erasureId"], result["state"], _time(result["requestedAt"]),
                             _time(result["finishedAt"]) if "finishedAt" in result else None)


@dataclass(frozen=True)
class DeadLetter:
    id: int
    group: str
    filter: str
    topic: str
    sequence: int
    offset: int
    bytes: int
    stored_at: datetime
    died_at: datetime
    attempts: int
    reason: str  # Such as "refused", "timeout" or "connection_lost".
    detail: str  # The worker's own text.
    expired: bool  # It is past its own expiry, so a retry leaves it where it is.

    @staticmethod
    def from_json(item: Json) -> "DeadLetter":
        return DeadLetter(item["id"], item["shareGroup"], item["filter"], item["topic"], item["sequence"],
                          item["offset"], item["bytes"], _time(item["storedAt"]), _time(item["diedAt"]),
                          item["attempts"], item["reason"], item.get("detail", ""),
                          item.get("expired", False))


@dataclass(frozen=True)
class RetriedLetters:
    retried: int
    expired: int
    withheld: int  # They are older than the workers' grants allow, and stay listed.
