"""The asyncio client for the management plane."""

import asyncio
from datetime import datetime
from typing import AsyncIterator, Literal, Mapping, Sequence

from ._frames import Type, unix_milliseconds
from ._link import Link
from ._requests import Json, encode_request, result_of, wait_to_retry
from .errors import NetworkError, PsspError
from .management_types import (Credentials, DeadLetter, ErasureStatus, Grant, Kind, PrincipalErasure,
                               RetriedLetters, UpdatedGrants)
from .settings import ManagementSettings

__all__ = ["Credentials", "Grant", "Kind", "Management"]

_MAX_CONNECTIONS = 8
_MAX_REQUEST_BYTES = 16 << 20  # The broker's own max_request_bytes is usually far lower.


class Management:
    """Runs each request on a connection of its own, so there is nothing to open or close."""

    def __init__(self, settings: ManagementSettings | None = None) -> None:
        self._settings = settings or ManagementSettings.from_environment()
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def provision_principal(self, client_id: str, *, kind: Kind, username: str | None = None,
                                  publish: Sequence[str] = (), subscribe: Sequence[str] = (),
                                  grants: Sequence[Grant] | None = None,
                                  keep_password: bool = False,
                                  if_exists: Literal["replace", "fail"] = "replace",
                                  expires_at: datetime | None = None,
                                  dry_run: bool = False) -> Credentials:
        """Creates a principal, or replaces all of one: what the call leaves out is removed.

        Without `grants`, each of `subscribe` is broadcast.
        """
        return Credentials.from_json(await self.request("provisionPrincipal", {
            "clientId": client_id, "username": username or client_id, "kind": kind,
            "publishTopics": publish, "subscribeTopics": subscribe,
            "deliveryGrants": None if grants is None else [grant.to_json() for grant in grants],
            "keepPassword": keep_password, "ifExists": if_exists,
            "expiresAt": expires_at and unix_milliseconds(expires_at), "dryRun": dry_run or None}))

    async def rotate_password(self, client_id: str) -> Credentials:
        """Ends the principal's connections, and changes nothing but its password."""
        return Credentials.from_json(await self.request("rotatePassword", {"clientId": client_id}))

    async def update_grants(self, client_id: str, *, add: Sequence[Grant] = (),
                            remove: Sequence[Grant] = ()) -> UpdatedGrants:
        """Changes only these grants and the filters that they need, and disconnects nobody."""
        return UpdatedGrants.from_json(await self.request("updateGrants", {
            "clientId": client_id, "add": [grant.to_json() for grant in add],
            "remove": [grant.to_json() for grant in remove]}))

    async def get_principal(self, client_id: str) -> Json:
        """Its permissions, connections and backlog, and what last went wrong for it."""
        return await self.request("getPrincipal", {"clientId": client_id})

    async def delete_principal(self, client_id: str) -> bool:
        """Returns False if there was none."""
        return bool((await self.request("deletePrincipal", {"clientId": client_id}))["deleted"])

    async def erase_principal(self, client_id: str) -> PrincipalErasure | None:
        """Deletes a principal and erases its own topics. Returns None if there was none."""
        result = await self.request("deletePrincipal", {"clientId": client_id, "eraseMessages": True})
        return PrincipalErasure.from_json(result) if result["deleted"] else None

    async def erase_messages(self, filter: str, *, before: datetime | None = None) -> int:
        """Returns the erasure's ID once no client can get those messages any more."""
        members = {"filter": filter, "before": before and unix_milliseconds(before)}
        return int((await self.request("eraseMessages", members))["erasureId"])

    async def erase_status(self, erasure_id: int | None = None) -> ErasureStatus:
        """By default of this service's latest erasure."""
        return ErasureStatus.from_json(await self.request("eraseStatus", {"erasureId": erasure_id}))

    async def list_dead_letters(self, group: str | None = None) -> AsyncIterator[DeadLetter]:
        """Yields the dead letters of one group or of all, oldest first."""
        async for item in self.items("listDeadLetters", {"shareGroup": group}):
            yield DeadLetter.from_json(item)

    async def retry_dead_letters(self, group: str, ids: Sequence[int] | None = None) -> RetriedLetters:
        """Gives the group these letters again, or without `ids` all."""
        result = await self._act_on_letters("retryDeadLetters", group, ids)
        return RetriedLetters(result.get("retried", 0), result.get("expired", 0), result.get("withheld", 0))

    async def drop_dead_letters(self, group: str, ids: Sequence[int] | None = None) -> int:
        """Discards these letters, or without `ids` all. Returns their number."""
        return int((await self._act_on_letters("dropDeadLetters", group, ids)).get("dropped", 0))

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

    async def _act_on_letters(self, op: str, group: str, ids: Sequence[int] | None) -> Json:
        if ids is not None and not ids:
            return {}
        return await self.request(op, {"shareGroup": group, "ids": ids and list(ids)})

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
