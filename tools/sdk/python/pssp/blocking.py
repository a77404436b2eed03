"""The same clients for programs without asyncio. Any thread may call them."""

import asyncio
import inspect
import time
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import datetime
from typing import Any, AsyncIterator, Callable, Coroutine, Iterator, Literal, Mapping, Sequence, TypeVar

from . import management
from ._calls import Reply, Responder
from ._client_base import ClientBase
from ._frames import Publication
from ._inbox import Start, SubscribeOptions, Until, log_gap
from ._requests import Json
from ._sigterm import drain_on_sigterm
from ._subscription import LoopMessage, SubscriptionBase
from .errors import PsspError
from .management_types import (Credentials, DeadLetter, ErasureStatus, Grant, Kind, PrincipalErasure,
                               RetriedLetters, UpdatedGrants)
from .message import Gap, Message, Receipt
from .push import PushInfo, PushLease, PushLeaseStatus
from .settings import ManagementSettings

__all__ = ["Client", "Management", "Subscription"]

_T = TypeVar("_T")


class _Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._at = None if timeout is None else time.monotonic() + timeout

    def wait(self, future: Future[_T]) -> _T:
        try:
            return future.result(None if self._at is None else self._at - time.monotonic())
        finally:
            future.cancel()


class Subscription(SubscriptionBase):
    """See `pssp.Subscription`."""

    def __iter__(self) -> Iterator[Message]:
        current = LoopMessage()
        while message := self.receive():
            current.message = message
            yield message
            current.complete()

    def receive(self, timeout: float | None = None) -> Message | None:
        """Returns the next message for the caller to settle, or None at the end.

        Raises TimeoutError if neither comes within `timeout`.
        """
        deadline = _Deadline(timeout)
        while isinstance(item := self._poll(), Future):
            deadline.wait(item)
        return item

    def run(self, handler: Callable[[Message], object]) -> None:
        """Handles messages on `concurrency` threads until the subscription ends."""
        if inspect.iscoroutinefunction(handler):
            raise TypeError("a coroutine function needs the asyncio client, pssp.Client")

        def work() -> None:
            while message := self.receive():
                with message.handling():
                    if inspect.isawaitable(handler(message)):
                        raise TypeError("the handler returned an awaitable, which nothing awaits")

        concurrency = self._inbox.options.concurrency
        with ThreadPoolExecutor(concurrency, "pssp-handler") as threads:
            try:
                for worker in as_completed([threads.submit(work) for _ in range(concurrency)]):
                    worker.result()
            finally:
                self.drain()  # Or the threads would outlive a KeyboardInterrupt.

    def respond(self, handler: Callable[[Message], Reply]) -> None:
        if inspect.iscoroutinefunction(handler):
            raise TypeError("a coroutine function needs the asyncio client, pssp.Client")

        def answer(command: Message) -> None:
            responder = Responder(self._state, command)
            with responder.reporting_failure():
                responder.reply(handler(command))

        self.run(answer)

    def drain(self) -> None:
        self._inbox.stop(drain=True)

    def unsubscribe(self, *, forget: bool = False, timeout: float | None = None) -> None:
        self._inbox.stop(drain=False, forget=forget)
        self._inbox.ended.result(timeout)


class Client(ClientBase):
    """See `pssp.Client`. A `timeout` raises TimeoutError, and withdraws nothing."""

    def __enter__(self) -> "Client":
        return self.connect()

    def __exit__(self, _kind: object, exception: BaseException | None,
                 _traceback: object) -> None:
        self._note_exit(exception)
        self.close()

    def connect(self) -> "Client":
        try:
            self._start().result()
        except KeyboardInterrupt:
            self._started.stop()
            raise
        return self

    def publish(self, topic: str, payload: bytes | str = b"", *, qos: int = 1,
                headers: Mapping[str, str | bytes] | None = None,
                expiry_seconds: int | None = None, publish_id: int | None = None,
                retain: bool = False, timeout: float | None = None) -> Receipt:
        deadline = _Deadline(timeout)
        return deadline.wait(self.start_publish(topic, payload, qos=qos, headers=headers,
                                                expiry_seconds=expiry_seconds, publish_id=publish_id,
                                                retain=retain, timeout=timeout))

    def start_publish(self, topic: str, payload: bytes | str = b"", *, qos: int = 1,
                      headers: Mapping[str, str | bytes] | None = None,
                      expiry_seconds: int | None = None, publish_id: int | None = None,
                      retain: bool = False, timeout: float | None = None) -> Future[Receipt]:
        """Callbacks added to the future run on the client's own threads, and must not block."""
        deadline = _Deadline(timeout)
        publication = Publication.checked(topic, payload, qos, headers, expiry_seconds, publish_id, retain)
        while (receipt := self._state.try_publish(publication)) is None:
            if change := self._state.until_room(publication):
                deadline.wait(change)
        return receipt

    def flush(self, timeout: float | None = None) -> None:
        deadline = _Deadline(timeout)
        while change := self._state.until_flushed():
            deadline.wait(change)

    def subscribe(self, filter: str, *, qos: int = 1, worker_id: str | None = None,
                  group: str | None = None, start: Start = "resume",
                  if_new: Literal["latest", "earliest"] | None = None,
                  concurrency: int = 1, prefetch: int = 0, max_inflight_bytes: int | None = None,
                  backoff: tuple[float, float] = (1.0, 60.0),
                  on_gap: Callable[[Gap], object] = log_gap, retained: bool = False,
                  on_retained_end: Callable[[], object] | None = None, temporary: bool = False,
                  until: Until | None = None) -> Subscription:
        inbox = self._state.subscribe(SubscribeOptions(
            filter=filter, qos=qos, worker_id=worker_id, group=group, start=start, if_new=if_new,
            concurrency=concurrency, prefetch=prefetch, max_inflight_bytes=max_inflight_bytes,
            backoff=backoff, on_gap=on_gap, retained=retained, on_retained_end=on_retained_end,
            temporary=temporary, until=until))
        if self._drain_on_sigterm:
            drain_on_sigterm(inbox, self._state)
        inbox.subscribed.result()
        return Subscription(inbox, self._state)

    def call(self, topic: str, payload: bytes | str = b"", *, reply_topic: str,
             headers: Mapping[str, str | bytes] | None = None, timeout: float = 10.0) -> Message:
        return self._call(topic, payload, reply_topic, headers, timeout).result()

    def request(self, op: str, members: Mapping[str, object] | None = None, *,
                timeout: float = 15.0) -> Json:
        return self._state.request(op, dict(members or {}), timeout).result()

    def push_info(self) -> PushInfo:
        return PushInfo.from_json(self.request("getPushInfo"))

    def put_push_lease(self, lease: PushLease) -> None:
        self.request("putPushLease", lease.to_json())

    def revoke_push_lease(self, installation_id: str, generation: int) -> None:
        self.request("revokePushLease",
                     {"installationId": installation_id, "generation": generation})

    def list_push_leases(self) -> list[PushLeaseStatus]:
        result = self.request("listPushLeases")
        return [PushLeaseStatus.from_json(item) for item in result["items"]]

    def close(self, timeout: float = 10.0) -> None:
        if not self._needs_closing:
            return
        try:
            deadline = _Deadline(timeout)
            with suppress(TimeoutError):
                while change := self._state.until_closable():
                    deadline.wait(change)
        finally:
            self._started.stop()
        self.wait_closed()
        self._check_nothing_lost()

    def wait_closed(self, timeout: float | None = None) -> PsspError | None:
        return self._until_stopped().result(timeout)


async def _collect(items: AsyncIterator[_T]) -> list[_T]:
    return [item async for item in items]


class Management:
    """See `pssp.Management`."""

    def __init__(self, settings: ManagementSettings | None = None) -> None:
        self._settings = settings or ManagementSettings.from_environment()

    def provision_principal(self, client_id: str, *, kind: Kind, username: str | None = None,
                            publish: Sequence[str] = (), subscribe: Sequence[str] = (),
                            grants: Sequence[Grant] | None = None, keep_password: bool = False,
                            if_exists: Literal["replace", "fail"] = "replace",
                            expires_at: datetime | None = None, dry_run: bool = False) -> Credentials:
        return self._run(lambda client: client.provision_principal(
            client_id, kind=kind, username=username, publish=publish, subscribe=subscribe,
            grants=grants, keep_password=keep_password, if_exists=if_exists, expires_at=expires_at,
            dry_run=dry_run))

    def rotate_password(self, client_id: str) -> Credentials:
        return self._run(lambda client: client.rotate_password(client_id))

    def update_grants(self, client_id: str, *, add: Sequence[Grant] = (),
                      remove: Sequence[Grant] = ()) -> UpdatedGrants:
        return self._run(lambda client: client.update_grants(client_id, add=add, remove=remove))

    def get_principal(self, client_id: str) -> Json:
        return self._run(lambda client: client.get_principal(client_id))

    def delete_principal(self, client_id: str) -> bool:
        return self._run(lambda client: client.delete_principal(client_id))

    def erase_principal(self, client_id: str) -> PrincipalErasure | None:
        return self._run(lambda client: client.erase_principal(client_id))

    def erase_messages(self, filter: str, *, before: datetime | None = None) -> int:
        return self._run(lambda client: client.erase_messages(filter, before=before))

    def erase_status(self, erasure_id: int | None = None) -> ErasureStatus:
        return self._run(lambda client: client.erase_status(erasure_id))

    def list_dead_letters(self, group: str | None = None) -> list[DeadLetter]:
        return self._run(lambda client: _collect(client.list_dead_letters(group)))

    def retry_dead_letters(self, group: str, ids: Sequence[int] | None = None) -> RetriedLetters:
        return self._run(lambda client: client.retry_dead_letters(group, ids))

    def drop_dead_letters(self, group: str, ids: Sequence[int] | None = None) -> int:
        return self._run(lambda client: client.drop_dead_letters(group, ids))

    def items(self, op: str, members: Mapping[str, object] | None = None) -> list[Json]:
        return self._run(lambda client: _collect(client.items(op, members)))

    def request(self, op: str, members: Mapping[str, object] | None = None) -> Json:
        return self._run(lambda client: client.request(op, members))

    def _run(self, call: Callable[[management.Management], Coroutine[Any, Any, _T]]) -> _T:
        # On a thread, because this one may have a running loop, as in a notebook.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(
                lambda: asyncio.run(call(management.Management(self._settings)))).result()
