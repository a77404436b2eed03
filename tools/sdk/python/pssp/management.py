"""The asyncio client for the management plane."""

import asyncio
from dataclasses import dataclass, field
from typing import AsyncIterator, Literal, Mapping, Sequence

from ._frames import Type
from ._link import Link
from ._requests import Json, encode_request, result_of, wait_to_retry
from .errors import NetworkError, PsspError
from .settings import ManagementSettings

Kind = Literal["device", "worker", "service"]

_MAX_CONNECTIONS = 8
_MAX_REQUEST_BYTES = 16 << 20  # The broker's own max_request_bytes is usually far lower.


@dataclass(frozen=True)
class Grant:
    """A delivery grant: shared within `group`, or broadcast without one."""

    filter: str
    group: str | None = None

    def to_json(self) -> Json:
        if self.group is None:
            return {"filter": self.filter, "mode": "broadcast"}
        return {"filter": self.filter, "mode": "shared", "shareGroup": self.group}


@dataclass(frozen=True)
class Credentials:
    """A provisioned principal. `password` is shown this once, and is None if it was kept."""

    client_id: str
    username: str
    password: str | None = field(repr=False)
    created: bool


class Management:
    """Runs each request on a connection of its own, so there is nothing to open or close."""

    def __init__(self, settings: ManagementSettings | None = None) -> None:
        self._settings = settings or ManagementSettings.from_environment()
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def provision_principal(self, client_id: str, *, kind: Kind, username: str | None = None,
                                  publish: Sequence[str] = (), subscribe: Sequence[str] = (),
                                  grants: Sequence[Grant] | None = None,
                                  keep_password: bool = False,
                                  if_exists: Literal["replace", "fail"] = "replace") -> Credentials:
        """Creates or replaces a principal. Without `grants`, each of `subscribe` is broadcast."""
        result = await self.request("provisionPrincipal", {
            "clientId": client_id, "username": username or client_id, "kind": kind,
            "publishTopics": publish, "subscribeTopics": subscribe,
            "deliveryGrants": None if grants is None else [grant.to_json() for grant in grants],
            "keepPassword": keep_password, "ifExists": if_exists})
        return Credentials(result["clientId"], result["username"], result.get("password"),
                           result["created"])

    async def delete_principal(self, client_id: str) -> bool:
        """Returns False if there was none."""
        return bool((await self.request("deletePrincipal", {"clientId": client_id}))["deleted"])

    async def items(self, op: str,
                    members: Mapping[str, object] | None = None) -> AsyncIterator[Json]:
        """Yields the items of every page of a paged operation."""
        after: Json = {}
        while True:
            page = await self.request(op, {**(members or {}), **after})
            for item in page["items"]:
                yield item
            if not page.get("next"):
                return
            after = {"after": page["next"]}

    async def request(self, op: str, members: Mapping[str, object] | None = None) -> Json:
        """Runs any operation and returns its `result`.

        Only an error with `retryAfterMs` is retried: after `connection_lost` or `timeout` the
        operation may have taken effect, and whether to repeat it is for the caller to say.
        """
        frame = encode_request(1, op, members or {}, _MAX_REQUEST_BYTES)
        deadline = asyncio.get_running_loop().time() + self._settings.timeout
        in_doubt: PsspError | None = None
        try:
            while True:
                try:
                    return await self._attempt(frame, deadline)
                except PsspError as error:
                    if error.code == "request_timeout":
                        in_doubt = error
                    await wait_to_retry(error, deadline)
        except PsspError as error:
            # A retry's failure would claim that nothing took effect.
            raise in_doubt or error from None

    async def _attempt(self, frame: bytes, deadline: float) -> Json:
        link = Link()
        sent = False
        try:
            async with asyncio.timeout_at(deadline), self._slots:
                await link.open_management(self._settings)
                sent = True
                await link.send(frame)
                return result_of(await link.expect(Type.RESPONSE))
        except TimeoutError:
            raise NetworkError(
                "timeout" if sent else "connection_failed",
                f"no answer from the management listener in {self._settings.timeout:g} s") from None
        except NetworkError as error:
            if sent:
                raise
            raise NetworkError("connection_failed", error.message) from None
        finally:
            link.abort()
