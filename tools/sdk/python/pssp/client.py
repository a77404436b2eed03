"""The asyncio client for the data plane."""

import asyncio
import inspect
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any, AsyncIterator, Awaitable, Callable, Literal, Mapping

from ._calls import Reply, Responder
from ._client_base import ClientBase
from ._frames import Publication
from ._inbox import Start, SubscribeOptions, Until, log_gap
from ._requests import Json
from ._sigterm import drain_on_sigterm
from ._subscription import LoopMessage, SubscriptionBase
from .errors import PsspError
from .message import Gap, Message, Receipt
from .push import PushInfo, PushLease, PushLeaseStatus

_PUBLISHES_PER_YIELD = 128


class Subscription(SubscriptionBase):
    """Messages for one filter. It outlives reconnections."""

    def __aiter__(self) -> AsyncIterator[Message]:
        """Each message is acknowledged when the loop comes back, and refused if it is left."""
        return _Loop(self)

    async def receive(self) -> Message | None:
        """Returns the next message for the caller to settle, or None at the end."""
        while isinstance(item := self._poll(), Future):
            await asyncio.wrap_future(item)
        return item

    async def run(self, handler: Callable[[Message], object]) -> None:
        """Handles `concurrency` messages at a time until the subscription ends.

        A coroutine function runs on this event loop, and any other on threads.
        """
        await self._work_with(handler, lambda message, outcome: outcome)

    async def respond(self, handler: Callable[[Message], Reply | Awaitable[Reply]]) -> None:
        """As `run`, and sends the caller of each command what the handler returns, or raises."""

        async def answer(command: Message, outcome: Awaitable[Any]) -> None:
            responder = Responder(self._state, command)
            with responder.reporting_failure():
                responder.reply(await outcome)

        await self._work_with(handler, answer)

    async def _work_with(self, handler: Callable[[Message], object],
                         finish: Callable[[Message, Awaitable[Any]], Awaitable[object]]) -> None:
        concurrency = self._inbox.options.concurrency
        threads = ThreadPoolExecutor(concurrency, "pssp-handler")
        is_async = inspect.iscoroutinefunction(handler)

        async def invoke(message: Message) -> object:
            outcome = (handler(message) if is_async
                       else await asyncio.wrap_future(threads.submit(handler, message)))
            return await outcome if inspect.isawaitable(outcome) else outcome

        async def work() -> None:
            while message := await self.receive():
                with message.handling():
                    await finish(message, invoke(message))

        try:
            outcomes = await asyncio.gather(*(work() for _ in range(concurrency)),
                                            return_exceptions=True)
        finally:
            threads.shutdown(wait=False)
        for outcome in outcomes:
            if outcome is not None:
                raise outcome

    def drain(self) -> None:
        """Takes no more work. Loops end after the message in hand, which still counts."""
        self._inbox.stop(drain=True)

    async def unsubscribe(self, *, forget: bool = False) -> None:
        """Ends it now, returning what is unsettled. `forget` deletes a broadcast cursor."""
        self._inbox.stop(drain=False, forget=forget)
        await asyncio.wrap_future(self._inbox.ended)


class _Loop(AsyncIterator[Message]):
    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._current = LoopMessage()

    async def __anext__(self) -> Message:
        self._current.complete()
        self._current.message = await self._subscription.receive()
        if self._current.message is None:
            raise StopAsyncIteration
        return self._current.message


class Client(ClientBase):
    """A connection to the broker that mends itself. Use it with `async with`."""

    _publish_count = 0

    async def __aenter__(self) -> "Client":
        return await self.connect()

    async def __aexit__(self, _kind: object, exception: BaseException | None,
                        _traceback: object) -> None:
        self._note_exit(exception)
        await self.close()

    async def connect(self) -> "Client":
        try:
            await asyncio.wrap_future(self._start())
        except asyncio.CancelledError:
            self._started.stop()
            raise
        return self

    async def publish(self, topic: str, payload: bytes | str = b"", *, qos: int = 1,
                      headers: Mapping[str, str | bytes] | None = None,
                      expiry_seconds: int | None = None, publish_id: int | None = None,
                      retain: bool = False) -> Receipt:
        """Returns once a QoS 1 message is on the broker's disk, however many reconnects it takes.

        With a spool, it returns once the message is on this device's disk.
        Cancelling the wait does not withdraw a message that the buffer has accepted.
        """
        return await (await self.start_publish(topic, payload, qos=qos, headers=headers,
                                               expiry_seconds=expiry_seconds, publish_id=publish_id,
                                               retain=retain))

    async def start_publish(self, topic: str, payload: bytes | str = b"", *, qos: int = 1,
                            headers: Mapping[str, str | bytes] | None = None,
                            expiry_seconds: int | None = None, publish_id: int | None = None,
                            retain: bool = False) -> asyncio.Future[Receipt]:
        """Waits only for room in the buffer, and returns the future receipt."""
        publication = Publication.checked(topic, payload, qos, headers, expiry_seconds, publish_id, retain)
        async with self._publish_order:
            self._publish_count += 1
            if self._publish_count % _PUBLISHES_PER_YIELD == 0:
                # A producer that never has to wait would let receipts pile up in the event loop.
                await asyncio.sleep(0)
            while (receipt := self._state.try_publish(publication)) is None:
                if change := self._state.until_room(publication):
                    await asyncio.wrap_future(change)
        return asyncio.wrap_future(receipt)

    async def flush(self) -> None:
        """Waits until every publish has the broker's answer, those in the spool included."""
        while change := self._state.until_flushed():
            await asyncio.wrap_future(change)

    async def subscribe(self, filter: str, *, qos: int = 1, worker_id: str | None = None,
                        group: str | None = None, start: Start = "resume",
                        if_new: Literal["latest", "earliest"] | None = None,
                        concurrency: int = 1, prefetch: int = 0,
                        max_inflight_bytes: int | None = None,
                        backoff: tuple[float, float] = (1.0, 60.0),
                        on_gap: Callable[[Gap], object] = log_gap, retained: bool = False,
                        on_retained_end: Callable[[], object] | None = None, temporary: bool = False,
                        until: Until | None = None) -> Subscription:
        """Returns once the broker has confirmed it. The window is `concurrency + prefetch`."""
        inbox = self._state.subscribe(SubscribeOptions(
            filter=filter, qos=qos, worker_id=worker_id, group=group, start=start, if_new=if_new,
            concurrency=concurrency, prefetch=prefetch, max_inflight_bytes=max_inflight_bytes,
            backoff=backoff, on_gap=on_gap, retained=retained, on_retained_end=on_retained_end,
            temporary=temporary, until=until))
        if self._drain_on_sigterm:
            drain_on_sigterm(inbox, self._state)
        try:
            await asyncio.wrap_future(inbox.subscribed)
        except asyncio.CancelledError:
            inbox.stop(drain=False)
            raise
        return Subscription(inbox, self._state)

    async def call(self, topic: str, payload: bytes | str = b"", *, reply_topic: str,
                   headers: Mapping[str, str | bytes] | None = None, timeout: float = 10.0) -> Message:
        """Sends a command that expires with the timeout, and returns the first reply to it."""
        return await asyncio.wrap_future(self._call(topic, payload, reply_topic, headers, timeout))

    async def request(self, op: str, members: Mapping[str, object] | None = None, *,
                      timeout: float = 15.0) -> Json:
        """Runs a data-plane operation and returns its `result`."""
        return await asyncio.wrap_future(self._state.request(op, dict(members or {}), timeout))

    async def push_info(self) -> PushInfo:
        return PushInfo.from_json(await self.request("getPushInfo"))

    async def put_push_lease(self, lease: PushLease) -> None:
        await self.request("putPushLease", lease.to_json())

    async def revoke_push_lease(self, installation_id: str, generation: int) -> None:
        await self.request("revokePushLease",
                           {"installationId": installation_id, "generation": generation})

    async def list_push_leases(self) -> list[PushLeaseStatus]:
        result = await self.request("listPushLeases")
        return [PushLeaseStatus.from_json(item) for item in result["items"]]

    async def close(self, timeout: float = 10.0) -> None:
        """Gives publishes `timeout` seconds to finish, and raises ClosedError if some did not."""
        if not self._needs_closing:
            return
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while change := self._state.until_closable():
                        await asyncio.wrap_future(change)
        finally:
            self._started.stop()
        await self.wait_closed()
        self._check_nothing_lost()

    async def wait_closed(self) -> PsspError | None:
        """Waits for the client's end, and returns the error if one ended it."""
        return await asyncio.wrap_future(self._until_stopped())

    @cached_property
    def _publish_order(self) -> asyncio.Lock:
        """Lets tasks into a full buffer in the order in which they came."""
        return asyncio.Lock()
