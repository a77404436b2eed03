"""An app's side of the broker: a principal, its topic and its lease."""

import time
import uuid
from typing import Any, Optional

from support import Broker, BrokerError, Subscription, unique
from support.wire import Json, Type

from .device import Device


class App:
    """Connected but not subscribed, which is offline as far as wakes go."""

    def __init__(self, broker: Broker, kind: str = "device", filters: Optional[list[str]] = None) -> None:
        self.broker = broker
        self.topic = unique("inbox/user")
        self.filters = filters or [self.topic]
        self.principal = broker.provision(kind=kind, subscribe=self.filters)
        self.installation_id = str(uuid.uuid4())
        self.generation = 0
        self.reconnect()

    def reconnect(self) -> None:
        self.client = self.broker.connect(self.principal)

    def call(self, op: str, **members: Any) -> Json:
        self.client.send_json(Type.REQUEST, {"id": 1, "op": op, **members})
        response = self.client.expect(Type.RESPONSE).json
        if "error" in response:
            raise BrokerError(response["error"])
        result: Json = response["result"]
        return result

    def put_lease(self, capability: Optional[str] = None, **members: Any) -> Json:
        """At the next generation. Returns the request's members."""
        self.generation += 1
        lease = {
            "installationId": self.installation_id,
            "generation": self.generation,
            "expiresAt": int(time.time() + 3600) * 1000,
            "capability": capability or unique("capability"),
            "workerID": "w",
            "filters": self.filters,
            **members,
        }
        assert self.call("putPushLease", **lease) == {key: lease[key] for key in ("generation", "expiresAt")}
        return lease

    def revoke_lease(self) -> None:
        self.generation += 1
        self.call("revokePushLease", installationId=self.installation_id, generation=self.generation)

    def register(self, device: Device, **fields: Any) -> str:
        """Delegates at the gateway and leases at the broker. Returns the capability."""
        info = self.call("getPushInfo")
        status, body = device.delegate(info["subject"], **{"broker_id": info["brokerId"], **fields})
        assert status == 201, body
        self.put_lease(body["capability"])
        return str(body["capability"])

    def lease_state(self) -> str:
        leases = self.call("listPushLeases")["items"]
        return str(next(each["state"] for each in leases if each["installationId"] == self.installation_id))

    def subscribe(self, **members: Any) -> Subscription:
        return self.client.subscribe(self.filters[0], **members)
