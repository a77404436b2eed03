"""The network thread: connects, moves bytes, keeps the connection alive and reconnects.

It has an event loop of its own, so PING and MSGWAIT go out while the application's is busy.
"""

import asyncio
import random
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Callable, Coroutine

from . import _frames
from ._frames import Type
from ._futures import promise
from ._link import Link, tls_context
from ._state import ClientState, PublishSettings
from .errors import ClosedError, ConfigurationError, NetworkError, PsspError
from .settings import Profile

_FIRST_RECONNECT_SECONDS = 0.1
_LONGEST_RECONNECT_SECONDS = 5.0
_STEADY_SECONDS = 5.0  # A connection that lasted this long starts the backoff afresh.
_FAREWELL_SECONDS = 5.0
_MAX_CONNECT_BYTES = 4096
_SILENT_PINGS = 3


@dataclass(frozen=True)
class ConnectorOptions:
    profile: Profile
    keep_alive_seconds: int
    connect_timeout: float
    wait_for_broker: bool
    on_error: Callable[[PsspError], object]

    def connect_frame(self, producer_id: str) -> bytes:
        return _frames.encode_json(Type.CONNECT, {
            "clientId": self.profile.client_id, "username": self.profile.username,
            "password": self.profile.password, "keepAliveSeconds": self.keep_alive_seconds,
            "producerId": producer_id}, _MAX_CONNECT_BYTES)


class Connector:
    """One life of a client, from `connect()` to its end."""

    def __init__(self, options: ConnectorOptions, publishing: PublishSettings,
                 stopped: Future[PsspError | None]) -> None:
        self.state = ClientState(publishing, options.on_error)
        self.started: Future[None] = promise()  # At the first connection, or at once with a spool.
        self.given_up = 0  # Publishes that were unfinished at the close.
        # Without DISCONNECT, the broker counts the end against the messages in hand.
        self.leave_abruptly = False
        self._options = options
        self._stopped = stopped
        self._stop_requested = False
        self._has_connected = False
        if publishing.spool_directory:
            self.started.set_result(None)
        threading.Thread(target=self._run_thread, name="pssp-network", daemon=True).start()

    @property
    def has_given_up(self) -> bool:
        """It will never have started, so the application may try again with a new one."""
        return self.started.exception() is not None if self.started.done() else self._stop_requested

    def stop(self) -> None:
        self._stop_requested = True
        self.state.call_soon(self.state.must_stop.set)

    def _run_thread(self) -> None:
        error = None
        with asyncio.Runner(loop_factory=lambda: self.state.loop) as runner:
            try:
                runner.run(self._stay_connected())
            except PsspError as fatal:
                error = fatal
            except Exception as cause:  # Such as a missing member. Nobody may be left waiting.
                error = _frames.malformed(f"frame ({cause!r})")
                error.__cause__ = cause
            error, unfinished = self.state.on_ended(error)
        self.given_up = 0 if error else unfinished
        had_started = self.started.done()
        if not had_started:
            self.started.set_exception(error or ClosedError("closed", "the client was closed"))
        self._stopped.set_result(error)
        if error and had_started:
            self._options.on_error(error)

    def _may_retry(self, error: PsspError) -> bool:
        if error.retry_after_ms is not None or isinstance(error, NetworkError):
            return True
        # The broker has been at this address, so a proxy is answering for it while it restarts.
        return self._has_connected and error.code == "wrong_listener"

    async def _stay_connected(self) -> None:
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._options.connect_timeout
        backoff = _FIRST_RECONNECT_SECONDS
        while not self.state.must_stop.is_set():
            began = loop.time()
            try:
                await self._connect_and_serve()
            except PsspError as error:
                if not self._may_retry(error):
                    raise
                if loop.time() - began >= _STEADY_SECONDS:
                    backoff = _FIRST_RECONNECT_SECONDS
                delay = (error.retry_after_ms or 0) / 1000 + random.uniform(backoff / 2, backoff)
                backoff = min(backoff * 2, _LONGEST_RECONNECT_SECONDS)
                if not self.started.done() and not self._options.wait_for_broker:
                    if error.retry_after_ms is None or loop.time() + delay >= give_up_at:
                        raise
                self.state.on_reconnecting()
                loop.call_soon(self._options.on_error, error)
                await _first_of(self.state.must_stop.wait(), asyncio.sleep(delay))

    async def _connect_and_serve(self) -> None:
        link = Link()
        try:
            connack = await _first_of(self._log_in(link), self.state.must_stop.wait())
            if self.state.must_stop.is_set():
                return
            self.state.on_connected(connack, link.write_now)
            self._has_connected = True
            if not self.started.done():
                self.started.set_result(None)
            await _first_of(self._read(link), self._write(link), self.state.must_stop.wait(),
                            self._ping(link, connack["keepAliveSeconds"] / 2))
            await self._say_farewell(link)
        finally:
            self.state.on_disconnected()
            link.abort()

    async def _log_in(self, link: Link) -> dict[str, Any]:
        profile, timeout = self._options.profile, self._options.connect_timeout
        try:
            async with asyncio.timeout(timeout):
                # The roots are read anew, so that a running client follows a change of authority.
                await link.open_data(profile, tls_context(profile))
                await link.send(self._options.connect_frame(self.state.producer_id))
                return await link.expect(Type.CONNACK)
        except ConfigurationError as error:  # The file of roots may be half written.
            raise NetworkError("connection_failed", error.message) from None
        except TimeoutError:
            raise NetworkError(
                "connection_failed", f"no login at {profile.address} in {timeout:g} "
                f"s; check that it is a listener with security {profile.security}") from None

    async def _read(self, link: Link) -> None:
        while True:
            for frame in await link.receive():
                self.state.on_frame(frame)
            await asyncio.sleep(0)  # A socket that is never empty must not starve the writer.

    async def _write(self, link: Link) -> None:
        while True:
            self.state.has_output.clear()
            if output := self.state.take_output():
                await link.send(output)
                await asyncio.sleep(0)
            else:
                await self.state.has_output.wait()

    async def _ping(self, link: Link, interval: float) -> None:
        # Counts pings and not seconds, so that a process that was suspended blames nobody.
        silent = 0
        while silent < _SILENT_PINGS:
            signs_of_life = link.signs_of_life
            self.state.send(_frames.encode(Type.PING))
            await asyncio.sleep(interval)
            silent = silent + 1 if link.signs_of_life == signs_of_life else 0
        raise NetworkError("connection_lost", "the broker stopped answering")

    async def _say_farewell(self, link: Link) -> None:
        """Waits for the broker to close: a reset could destroy the last acknowledgements."""
        try:
            async with asyncio.timeout(_FAREWELL_SECONDS):
                farewell = b"" if self.leave_abruptly else _frames.encode(Type.DISCONNECT)
                await link.send(self.state.take_last_answers() + farewell)
                if self.leave_abruptly:
                    return
                while True:
                    for frame in await link.receive():
                        self.state.on_frame(frame)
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
