"""What a client keeps across connections, and what each frame does to it."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any, Callable, Mapping

from . import _frames
from ._frames import Frame, Publication, Type
from ._futures import promise
from ._inbox import Inbox, SubscribeOptions
from ._publish_queue import PublishQueue
from ._requests import Json, Requests
from .errors import ClosedError, PsspError, error_from_broker
from .message import Receipt


class ClientState:
    """Any thread may call the methods down to `call_soon`; the rest are the network thread's."""

    def __init__(self, loop: asyncio.AbstractEventLoop, buffer_bytes: int,
                 on_error: Callable[[PsspError], object]) -> None:
        self.online = False
        self.has_output = asyncio.Event()
        self._loop = loop
        self._on_error = on_error
        self._lock = threading.RLock()
        self._publishes = PublishQueue(buffer_bytes)
        self._requests = Requests(self.send)
        self._request_tasks: set[asyncio.Task[None]] = set()
        self._inboxes: list[Inbox] = []
        self._by_id: dict[int, Inbox] = {}
        self._last_subscription_id = 0  # Never restarts, so an ID also names its connection.
        self._control: list[bytes] = []
        self._wake_requested = False
        self._error: PsspError | None = None

    def try_publish(self, publication: Publication) -> Future[Receipt] | None:
        """Returns None if the buffer is full."""
        with self._lock:
            self._check_open()
            if not self._publishes.has_room():
                return None
            self._wake()
            return self._publishes.add(publication)

    def until_room(self) -> Future[None] | None:
        with self._lock:
            return None if self._publishes.has_room() else self._publishes.changed.add()

    def until_flushed(self) -> Future[None] | None:
        with self._lock:
            return self._publishes.changed.add() if self._publishes.unfinished else None

    def subscribe(self, options: SubscribeOptions) -> Inbox:
        inbox = Inbox(options, self._lock, self.send)
        with self._lock:
            self._check_open()
            self._inboxes.append(inbox)
            inbox.ended.add_done_callback(lambda _: self._remove(inbox))
            self._attach(inbox)
        return inbox

    def request(self, op: str, members: Mapping[str, object], timeout: float) -> Future[Json]:
        answer: Future[Json] = promise()

        async def call() -> None:
            try:
                answer.set_result(await self._requests.call(op, members, timeout))
            except Exception as error:
                answer.set_exception(error)

        def finish(task: asyncio.Task[None]) -> None:
            self._request_tasks.discard(task)
            if not answer.done():
                answer.set_exception(self._error)

        def start() -> None:
            if self._error:
                answer.set_exception(self._error)
                return
            task = self._loop.create_task(call())
            self._request_tasks.add(task)
            task.add_done_callback(finish)

        with self._lock:
            self._check_open()
            self.call_soon(start)
        return answer

    def send(self, frame: bytes) -> None:
        """Queues a frame that means something only on the current connection."""
        with self._lock:
            if self.online:
                self._control.append(frame)
                self._wake()

    def call_soon(self, action: Callable[[], object]) -> None:
        """Runs it on the network thread, if that still runs. Takes no lock, so signals may call."""
        try:
            self._loop.call_soon_threadsafe(action)
        except RuntimeError:
            pass

    def take_output(self) -> bytes:
        with self._lock:
            self._wake_requested = False
            frames, self._control = self._control, []
            return b"".join(frames + self._publishes.take_frames(self._loop.time()))

    def take_farewell(self) -> bytes:
        """Returns the last acknowledgements and DISCONNECT; nothing is sent after them."""
        with self._lock:
            frames = self._control + [_frames.encode(Type.DISCONNECT)]
            self.on_disconnected()
            return b"".join(frames)

    def on_connected(self, connack: Mapping[str, Any]) -> None:
        with self._lock:
            self.online = True
            self._publishes.on_connected(connack)
            self._requests.on_connected()
            for inbox in list(self._inboxes):
                self._attach(inbox)

    def on_disconnected(self) -> None:
        with self._lock:
            self.online = False
            self._control = []
            self._by_id.clear()
            self._requests.on_disconnected()
            for inbox in list(self._inboxes):
                inbox.on_disconnected()

    def on_ended(self, error: PsspError | None) -> int:
        """Fails all that is unfinished, and returns how many publishes that was."""
        with self._lock:
            self._error = error or ClosedError("closed", "the client was closed")
            unfinished = self._publishes.unfinished
            self._publishes.fail_all(self._error)
            for inbox in list(self._inboxes):
                inbox.on_ended(error if inbox.subscribed.done() else self._error)
            return unfinished

    def on_frame(self, frame: Frame) -> None:
        """Raises a fatal ERROR."""
        with self._lock:
            if frame.type == Type.MESSAGE:
                delivery = _frames.decode_message(frame)
                if inbox := self._by_id.get(delivery.subscription_id):
                    inbox.on_message(delivery)
            elif frame.type == Type.PUBACK:
                for publish_id, sequence in _frames.decode_puback(frame.body):
                    self._publishes.settle(publish_id, Receipt(sequence, duplicate=sequence == 0))
                self.has_output.set()
            elif frame.type == Type.RESPONSE:
                self._requests.on_response(frame.json())
            elif frame.type == Type.ERROR:
                if frame.flags & _frames.FATAL:
                    raise error_from_broker(frame.json())
                self._on_refusal(frame.json())
            elif frame.type in (Type.SUBACK, Type.UNSUBACK, Type.GAP):
                self._on_subscription_frame(frame.type, frame.json())

    def _on_subscription_frame(self, kind: int, body: Json) -> None:
        inbox = self._by_id.get(body["subscriptionId"])
        if not inbox:
            return
        if kind == Type.GAP:
            inbox.on_gap(body["reason"], body.get("messages"), body.get("throughOffset"))
        elif kind == Type.UNSUBACK:
            inbox.on_ended(None)
        else:
            inbox.on_suback(body)
            if timeout := body.get("ackTimeoutSeconds"):
                self._keep_waiting(inbox, timeout / 3)

    def _on_refusal(self, body: Json) -> None:
        error = error_from_broker(body)
        delay = None if error.retry_after_ms is None else max(error.retry_after_ms / 1000, 0.01)
        if "subscriptionId" in body:
            inbox = self._by_id.pop(body["subscriptionId"], None)
            if inbox and delay is None:
                inbox.on_ended(error)
            elif inbox and delay:
                inbox.on_disconnected()
                self._loop.call_later(delay, self._attach, inbox)
        elif "publishId" in body and delay is None:
            self._publishes.settle(body["publishId"], error)
            self.has_output.set()
        else:
            if "publishId" in body and delay:
                self._publishes.rewind(body["publishId"], self._loop.time() + delay)
                # A timer may fire one clock tick early, and find the queue still paused.
                self._loop.call_later(delay + 0.02, self.has_output.set)
            self._loop.call_soon(self._on_error, error)

    def _keep_waiting(self, inbox: Inbox, interval: float) -> None:
        subscription_id = inbox.subscription_id

        def tick() -> None:
            with self._lock:
                if subscription_id in self._by_id:
                    inbox.on_wait_due()
                    self._loop.call_later(interval, tick)

        self._loop.call_later(interval, tick)

    def _attach(self, inbox: Inbox) -> None:
        with self._lock:
            if self.online and not inbox.subscription_id and not inbox.ended.done():
                self._last_subscription_id += 1
                self._by_id[self._last_subscription_id] = inbox
                inbox.on_connected(self._last_subscription_id)

    def _remove(self, inbox: Inbox) -> None:
        self._inboxes.remove(inbox)
        self._by_id.pop(inbox.subscription_id, None)

    def _check_open(self) -> None:
        if self._error:
            raise self._error.with_traceback(None)

    def _wake(self) -> None:
        if not self._wake_requested:
            self._wake_requested = True
            self.call_soon(self.has_output.set)
