"""What a client keeps across connections, and what each frame does to it."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Coroutine, Mapping, TypeVar

from . import _frames
from ._fork import ProcessLock
from ._frames import Frame, Publication, Type
from ._futures import promise
from ._inbox import Inbox, SubscribeOptions
from ._publish_queue import PublishQueue
from ._publisher import Publisher
from ._requests import Json, Requests
from ._spool import Spool
from ._spooler import Spooler, SpoolerOwner
from .errors import ClosedError, PsspError, error_from_broker
from .message import Receipt

_T = TypeVar("_T")


@dataclass(frozen=True)
class PublishSettings:
    producer_id: str
    buffer_bytes: int
    spool_directory: Path | None
    spool_max_bytes: int


class ClientState:
    """Any thread may call the methods down to `call_soon`; the rest are the network thread's."""

    def __init__(self, settings: PublishSettings, on_error: Callable[[PsspError], object]) -> None:
        spool = Spool(settings.spool_directory) if settings.spool_directory else None
        self.loop = asyncio.new_event_loop()
        self.online = False
        self.features: frozenset[str] = frozenset()  # From the latest CONNACK.
        self.has_output = asyncio.Event()
        self.must_stop = asyncio.Event()
        self._on_error = on_error
        self._lock = ProcessLock()
        self._producer_id = settings.producer_id
        self._publishes = PublishQueue(settings.buffer_bytes)
        owner = SpoolerOwner(self._lock, self._publishes, self._wake, self._report, self._fail)
        self._spooler = Spooler(spool, settings.spool_max_bytes, owner) if spool else None
        self._publisher = Publisher(self._publishes, self._spooler)
        self._requests = Requests(self.send)
        self._tasks: set[asyncio.Task[None]] = set()
        self._inboxes: list[Inbox] = []
        self._by_id: dict[int, Inbox] = {}
        self._last_subscription_id = 0  # Never restarts, so an ID also names its connection.
        self._control: list[bytes] = []
        self._write_now: Callable[[bytes], None] | None = None
        self._wake_requested = False
        self._is_unreachable = False  # The latest connection, or attempt at one, has ended.
        self._error: PsspError | None = None
        self._spool_failure: PsspError | None = None

    @property
    def is_inherited(self) -> bool:
        return self._lock.is_inherited

    @property
    def producer_id(self) -> str:
        return self._spooler.producer_id if self._spooler else self._producer_id

    @property
    def last_publish_id(self) -> int:
        with self._lock:
            return self._publisher.last_publish_id

    @property
    def pending_publishes(self) -> int:
        with self._lock:
            return self._publisher.pending

    def check_process(self) -> None:
        with self._lock:
            pass

    def try_publish(self, publication: Publication) -> Future[Receipt] | None:
        """Returns None if the buffer is full."""
        with self._lock:
            self._check_open()
            if not (self._spooler and publication.qos):
                self._wake()
            return self._publisher.try_add(publication)

    def publish_reply(self, publication: Publication) -> None:
        """Never waits, since the responder may be running on an event loop."""
        with self._lock:
            self._publishes.check_terms(publication)
            if self.try_publish(publication) is None:
                raise PsspError("buffer_full", "the publish buffer has no room for the reply")

    def until_room(self, publication: Publication) -> Future[None] | None:
        with self._lock:
            self._check_open()
            return self._publisher.until_room(publication)

    def until_flushed(self) -> Future[None] | None:
        with self._lock:
            if not self._publisher.pending:
                return None
            self._check_open()  # What is in the spool outlasts the client.
            return self._publishes.changed.add()

    def until_closable(self) -> Future[None] | None:
        """As `until_flushed`, but the spool does not wait for a broker that is away."""
        with self._lock:
            must_wait = self._publishes.unfinished if self._is_unreachable else self._publisher.pending
            return self._publishes.changed.add() if must_wait and not self._error else None

    def log_uncollected_errors(self) -> None:
        with self._lock:
            for receipt in list(self._publishes.refused):
                receipt.log_if_uncollected()

    def has_messages_in_hand(self) -> bool:
        with self._lock:
            return any(inbox.has_messages_in_hand for inbox in self._inboxes)

    def subscribe(self, options: SubscribeOptions) -> Inbox:
        inbox = Inbox(options, self._lock, self.send, self._until_answers_written)
        with self._lock:
            self._check_open()
            self._inboxes.append(inbox)
            inbox.ended.add_done_callback(lambda _: self._remove(inbox))
            self._attach(inbox)
        return inbox

    def request(self, op: str, members: Mapping[str, object], timeout: float) -> Future[Json]:
        return self.run(lambda: self._requests.call(op, members, timeout))

    def run(self, work: Callable[[], Coroutine[Any, Any, _T]]) -> Future[_T]:
        """Runs a coroutine on the network thread. The client's end fails it."""
        answer: Future[_T] = promise()

        async def call() -> None:
            try:
                answer.set_result(await work())
            except Exception as error:
                answer.set_exception(error)

        def finish(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not answer.done():
                answer.set_exception(self._error)

        def start() -> None:
            if self._error:
                answer.set_exception(self._error)
                return
            task = self.loop.create_task(call())
            self._tasks.add(task)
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

    def _until_answers_written(self) -> Future[None] | None:
        """Resolves once the frames given to `send` have been offered to the socket."""
        if not self.online:
            return None
        written: Future[None] = promise()

        def write() -> None:
            with self._lock:
                frames, self._control = self._control, []
            if frames and self._write_now:
                self._write_now(b"".join(frames))
            written.set_result(None)

        self.call_soon(write)
        return written

    def call_soon(self, action: Callable[[], object]) -> None:
        """Runs it on the network thread, if that still runs. Takes no lock, so signals may call."""
        try:
            self.loop.call_soon_threadsafe(action)
        except RuntimeError:
            pass

    def take_output(self) -> bytes:
        with self._lock:
            self._wake_requested = False
            frames, self._control = self._control, []
            return b"".join(frames + self._publishes.take_frames(self.loop.time()))

    def take_last_answers(self) -> bytes:
        """Nothing is sent after them."""
        with self._lock:
            frames = self._control
            self.on_disconnected()
            return b"".join(frames)

    def on_connected(self, connack: Mapping[str, Any], write_now: Callable[[bytes], None]) -> None:
        with self._lock:
            if self._spooler:
                self._spooler.on_connected(connack.get("lastPublishId", 0))
            self.online, self._is_unreachable = True, False
            self.features = frozenset(connack.get("features", ()))
            self._write_now = write_now
            self._publishes.on_connected(connack)
            self._requests.on_connected()
            for inbox in list(self._inboxes):
                self._attach(inbox)

    def on_disconnected(self) -> None:
        with self._lock:
            self.online, self._is_unreachable = False, True
            self._control = []
            self._write_now = None
            if self._spooler:
                self._spooler.on_disconnected()
                self._publishes.changed.wake()
            self._by_id.clear()
            self._requests.on_disconnected()
            for inbox in list(self._inboxes):
                inbox.on_disconnected()

    def on_reconnecting(self) -> None:
        """Follows `on_disconnected` if there will be another attempt."""
        with self._lock:
            for inbox in list(self._inboxes):
                inbox.on_reconnecting()

    def on_ended(self, error: PsspError | None) -> tuple[PsspError | None, int]:
        """Fails all that is unfinished. Returns the cause, and how many publishes were given up."""
        if self._spooler:
            with self._lock:
                self._error = error or ClosedError("closed", "the client was closed")
                self._spooler.stop()
            self._spooler.join()
        with self._lock:
            error = error or self._spool_failure
            self._error = error or ClosedError("closed", "the client was closed")
            unfinished = self._publishes.unfinished
            self._publishes.fail_all(self._error)
            for inbox in list(self._inboxes):
                inbox.on_ended(error if inbox.subscribed.done() else self._error)
            return error, unfinished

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
            elif frame.type in (Type.SUBACK, Type.UNSUBACK, Type.GAP, Type.END):
                self._on_subscription_frame(frame.type, frame.json())

    def _on_subscription_frame(self, kind: int, body: Json) -> None:
        inbox = self._by_id.get(body["subscriptionId"])
        if not inbox:
            return
        if kind == Type.GAP:
            inbox.on_gap(body["reason"], body.get("messages"), body.get("throughOffset"))
        elif kind == Type.END:
            inbox.on_end_marker(body["of"])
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
                self.loop.call_later(delay, self._attach, inbox)
        elif "publishId" in body and delay is None:
            self._publishes.settle(body["publishId"], error)
            self.has_output.set()
        else:
            if "publishId" in body and delay:
                self._publishes.rewind(body["publishId"], self.loop.time() + delay)
                # A timer may fire one clock tick early, and find the queue still paused.
                self.loop.call_later(delay + 0.02, self.has_output.set)
            self.loop.call_soon(self._on_error, error)

    def _keep_waiting(self, inbox: Inbox, interval: float) -> None:
        subscription_id = inbox.subscription_id

        def tick() -> None:
            with self._lock:
                if subscription_id in self._by_id:
                    inbox.on_wait_due()
                    self.loop.call_later(interval, tick)

        self.loop.call_later(interval, tick)

    def _attach(self, inbox: Inbox) -> None:
        with self._lock:
            if self.online and not inbox.subscription_id and not inbox.ended.done():
                self._last_subscription_id += 1
                self._by_id[self._last_subscription_id] = inbox
                inbox.on_connected(self._last_subscription_id, self.features)

    def _remove(self, inbox: Inbox) -> None:
        self._inboxes.remove(inbox)
        self._by_id.pop(inbox.subscription_id, None)

    def _report(self, error: PsspError) -> None:
        self.call_soon(lambda: self._on_error(error))

    def _fail(self, error: PsspError) -> None:
        self._error = self._spool_failure = error
        self.call_soon(self.must_stop.set)

    def _check_open(self) -> None:
        if self._error:
            raise self._error.with_traceback(None)

    def _wake(self) -> None:
        if not self._wake_requested:
            self._wake_requested = True
            self.call_soon(self.has_output.set)
