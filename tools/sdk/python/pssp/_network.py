"""The network thread: connects, moves bytes, keeps the connection alive and reconnects.

It has an event loop of its own, so PING and MSGWAIT go out while the application's is busy.
"""

import asyncio
import logging
import os
import random
import threading
import uuid
from concurrent.futures import Future
from typing import Any, Callable, Coroutine

from . import _frames
from ._frames import Type
from ._futures import promise
from ._link import Link, tls_context
from ._state import ClientState
from .errors import ClosedError, NetworkError, PsspError
from .settings import Profile, check_name, invalid

_FIRST_RECONNECT_SECONDS = 0.1
_LONGEST_RECONNECT_SECONDS = 5.0
_STEADY_SECONDS = 5.0  # A connection that lasted this long starts the backoff afresh.
_FAREWELL_SECONDS = 5.0
_MAX_CONNECT_BYTES = 4096
_SILENT_PINGS = 3

_log = logging.getLogger("pssp")


def log_error(error: PsspError) -> None:
    _log.warning("%s", error)


class NetworkClient:
    """What the asyncio and the blocking client share."""

    def __init__(self, profile: Profile | str | os.PathLike[str], *,
                 producer_id: str | None = None, keep_alive_seconds: int = 30,
                 connect_timeout: float = 10.0, wait_for_broker: bool = False,
                 buffer_bytes: int = 16 << 20, drain_on_sigterm: bool = True,
                 on_error: Callable[[PsspError], object] = log_error) -> None:
        self._profile = profile if isinstance(profile, Profile) else Profile.load(profile)
        producer_id = uuid.uuid4().hex if producer_id is None else producer_id
        check_name("producer_id", producer_id)
        if not isinstance(keep_alive_seconds, int) or not 1 <= keep_alive_seconds <= 3600:
            raise invalid("keep_alive_seconds must be a whole number from 1 to 3600")
        if buffer_bytes < 1 or connect_timeout <= 0:
            raise invalid("buffer_bytes and connect_timeout must be above 0")
        self._connect_frame = _frames.encode_json(Type.CONNECT, {
            "clientId": self._profile.client_id, "username": self._profile.username,
            "password": self._profile.password, "keepAliveSeconds": keep_alive_seconds,
            "producerId": producer_id}, _MAX_CONNECT_BYTES)
        self._tls = tls_context(self._profile)
        self._connect_timeout = connect_timeout
        self._wait_for_broker = wait_for_broker
        self._buffer_bytes = buffer_bytes
        self._drain_on_sigterm = drain_on_sigterm
        self._on_error = on_error
        self._started: ClientState | None = None
        self._first_connection: Future[None] = promise()
        self._stopped: Future[int] = promise()  # The number of publishes that were given up.
        self._failure: PsspError | None = None
        self._closing = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._started is not None and self._started.online

    @property
    def _state(self) -> ClientState:
        if not self._started:
            raise ClosedError("closed", "the client is not connected; use `with` or connect()")
        return self._started

    def _start(self) -> Future[None]:
        if not self._started:
            loop = asyncio.new_event_loop()
            self._started = ClientState(loop, self._buffer_bytes, self._on_error)
            threading.Thread(target=self._run_thread, args=(loop,), name="pssp-network",
                             daemon=True).start()
        return self._first_connection

    def _stop(self) -> Future[int]:
        self._state.call_soon(self._closing.set)
        return self._stopped

    @staticmethod
    def _check_nothing_lost(given_up: int) -> None:
        if given_up:
            raise ClosedError("closed", f"closed with {given_up} publishes not acknowledged")

    def _run_thread(self, loop: asyncio.AbstractEventLoop) -> None:
        error = None
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                runner.run(self._stay_connected())
            except PsspError as fatal:
                error = fatal
            except Exception as cause:  # Such as a missing member. Nobody may be left waiting.
                error = _frames.malformed(f"frame ({cause!r})")
                error.__cause__ = cause
            given_up = self._state.on_ended(error)
        if not self._first_connection.done():
            self._first_connection.set_exception(
                error or ClosedError("closed", "the client was closed"))
        self._failure = error
        self._stopped.set_result(0 if error else given_up)
        if error and not self._first_connection.exception():
            self._on_error(error)

    async def _stay_connected(self) -> None:
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._connect_timeout
        backoff = _FIRST_RECONNECT_SECONDS
        while not self._closing.is_set():
            began = loop.time()
            try:
                await self._connect_and_serve()
            except PsspError as error:
                if error.retry_after_ms is None and not isinstance(error, NetworkError):
                    raise
                if loop.time() - began >= _STEADY_SECONDS:
                    backoff = _FIRST_RECONNECT_SECONDS
                delay = (error.retry_after_ms or 0) / 1000 + random.uniform(backoff / 2, backoff)
                backoff = min(backoff * 2, _LONGEST_RECONNECT_SECONDS)
                if not self._first_connection.done() and not self._wait_for_broker:
                    if error.retry_after_ms is None or loop.time() + delay >= give_up_at:
                        raise
                loop.call_soon(self._on_error, error)
                await _first_of(self._closing.wait(), asyncio.sleep(delay))

    async def _connect_and_serve(self) -> None:
        link = Link()
        try:
            connack = await _first_of(self._log_in(link), self._closing.wait())
            if self._closing.is_set():
                return
            self._state.on_connected(connack)
            if not self._first_connection.done():
                self._first_connection.set_result(None)
            await _first_of(self._read(link), self._write(link), self._closing.wait(),
                            self._ping(link, connack["keepAliveSeconds"] / 2))
            await self._say_farewell(link)
        finally:
            self._state.on_disconnected()
            link.abort()

    async def _log_in(self, link: Link) -> dict[str, Any]:
        try:
            async with asyncio.timeout(self._connect_timeout):
                await link.open_data(self._profile, self._tls)
                await link.send(self._connect_frame)
                return await link.expect(Type.CONNACK)
        except TimeoutError:
            raise NetworkError(
                "connection_failed", f"no login at {self._profile.address} in {self._connect_timeout:g} "
                f"s; check that it is a listener with security {self._profile.security}") from None

    async def _read(self, link: Link) -> None:
        while True:
            for frame in await link.receive():
                self._state.on_frame(frame)
            await asyncio.sleep(0)  # A socket that is never empty must not starve the writer.

    async def _write(self, link: Link) -> None:
        while True:
            self._state.has_output.clear()
            if output := self._state.take_output():
                await link.send(output)
                await asyncio.sleep(0)
            else:
                await self._state.has_output.wait()

    async def _ping(self, link: Link, interval: float) -> None:
        # Counts pings and not seconds, so that a process that was suspended blames nobody.
        silent = 0
        while silent < _SILENT_PINGS:
            signs_of_life = link.signs_of_life
            self._state.send(_frames.encode(Type.PING))
            await asyncio.sleep(interval)
            silent = silent + 1 if link.signs_of_life == signs_of_life else 0
        raise NetworkError("connection_lost", "the broker stopped answering")

    async def _say_farewell(self, link: Link) -> None:
        """Waits for the broker to close: a reset could destroy the last acknowledgements."""
        try:
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await link.send(self._state.take_farewell())
                while True:
                    for frame in await link.receive():
                        self._state.on_frame(frame)
        except (TimeoutError, PsspError):
            pass


async def _first_of(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """Returns or raises the outcome of the first to finish, and cancels the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
