"""Push leases, with which the broker wakes an app that is offline. Times are Unix milliseconds."""

from dataclasses import dataclass, field
from typing import Literal, Sequence

from ._requests import Json


@dataclass(frozen=True)
class PushInfo:
    """What the push gateway needs to issue a capability, and the broker's limits."""

    broker_id: str
    subject: str
    max_lease_seconds: int
    max_leases: int
    max_filters: int

    @staticmethod
    def from_json(result: Json) -> "PushInfo":
        return PushInfo(result["brokerId"], result["subject"], result["maxLeaseSeconds"],
                        result["maxLeases"], result["maxFilters"])


@dataclass(frozen=True, kw_only=True)
class PushLease:
    """`generation` must be above every one that the broker accepted for this installation."""

    installation_id: str
    generation: int
    expires_at: int
    capability: str = field(repr=False)
    worker_id: str
    filters: Sequence[str]

    def to_json(self) -> Json:
        return {"installationId": self.installation_id, "generation": self.generation,
                "expiresAt": self.expires_at, "capability": self.capability,
                "workerID": self.worker_id, "filters": self.filters}


@dataclass(frozen=True)
class PushLeaseStatus:
    """A lease as it is listed. A revoked one has no `worker_id` or `filters`."""

    installation_id: str
    generation: int
    state: Literal["active", "disabled", "expired", "revoked"]
    expires_at: int
    worker_id: str | None
    filters: Sequence[str]

    @staticmethod
    def from_json(item: Json) -> "PushLeaseStatus":
        return PushLeaseStatus(item["installationId"], item["generation"], item["state"],
                               item["expiresAt"], item.get("workerID"), item.get("filters", []))
