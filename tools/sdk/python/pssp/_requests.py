"""Data-plane REQUESTs that await their RESPONSE. Network thread only."""

import asyncio
import itertools
from typing import Any, Callable, Mapping

from ._frames import MAX_JSON_BYTES, Type, encode_json
from .errors import NetworkError, PsspError, error_from_broker

Json = dict[str, Any]

_MAX_AT_ONCE = 16
# Running one of these twice is the same as running it once, so a lost connection resends it.
_REPEATABLE = ("getPushInfo", "putPushLease", "revokePushLease", "listPushLeases")


def encode_request(request_id: int, op: str, members: Mapping[str, object],
                   max_bytes: int = MAX_JSON_BYTES) -> bytes:
    return encode_json(Type.REQUEST, {**members, "id": request_id, "op": op}, max_bytes)


def result_of(response: Mapping[str, Any]) -> Json:
    if "error" in response:
        raise error_from_broker(response["error"])
    return dict(response.get("result", {}))


async def wait_to_retry(error: PsspError, deadline: float) -> None:
    """Sleeps as long as the broker asked, or raises the error if it is final or time is short."""
    if error.retry_after_ms is None:
        raise error
    delay = max(error.retry_after_ms / 1000, 0.01)
    if asyncio.get_running_loop().time() + delay >= deadline:
        raise error
    await asyncio.sleep(delay)


class Requests:
    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._online = asyncio.Event()
        self._slots = asyncio.Semaphore(_MAX_AT_ONCE)

    async def call(self, op: str, members: Mapping[str, object], timeout: float) -> Json:
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout_at(deadline), self._slots:
                while True:
                    try:
                        return result_of(await self._exchange(op, members))
                    except PsspError as error:
                        if error.code != "connection_lost" or op not in _REPEATABLE:
                            await wait_to_retry(error, deadline)
        except TimeoutError:
            raise NetworkError("timeout", f"no answer to {op} in {timeout:g} s") from None

    def on_connected(self) -> None:
        self._online.set()

    def on_disconnected(self) -> None:
        self._online.clear()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(NetworkError(
                    "connection_lost", "the connection ended; the request may have taken effect"))

    def on_response(self, response: Json) -> None:
        answer = self._waiting.get(response["id"])
        if answer and not answer.done():
            answer.set_result(response)

    async def _exchange(self, op: str, members: Mapping[str, object]) -> Json:
        request_id = next(self._ids)
        frame = encode_request(request_id, op, members)
        while not self._online.is_set():
            await self._online.wait()
        self._waiting[request_id] = asyncio.get_running_loop().create_future()
        try:
            self._send(frame)
            return await self._waiting[request_id]
        finally:
            del self._waiting[request_id]
