"""What the asyncio and the blocking client share: the options, and starting and stopping."""

import logging
import os
import uuid
from concurrent.futures import Future
from pathlib import Path
from typing import Callable, Mapping

from ._calls import Caller
from ._connector import Connector, ConnectorOptions
from ._futures import promise
from ._link import tls_context
from ._state import ClientState, PublishSettings
from .errors import ClosedError, PsspError
from .message import Message, is_handler_failure
from .settings import Profile, check_name, invalid

_log = logging.getLogger("pssp")


def log_error(error: PsspError) -> None:
    _log.warning("%s", error)


class ClientBase:
    def __init__(self, profile: Profile | str | os.PathLike[str], *,
                 producer_id: str | None = None, keep_alive_seconds: int = 30,
                 connect_timeout: float = 10.0, wait_for_broker: bool = False,
                 buffer_bytes: int = 16 << 20, drain_on_sigterm: bool = True,
                 spool_directory: str | os.PathLike[str] | None = None,
                 spool_max_bytes: int = 256 << 20,
                 on_error: Callable[[PsspError], object] = log_error) -> None:
        profile = profile if isinstance(profile, Profile) else Profile.load(profile)
        if spool_directory is not None and producer_id is not None:
            raise invalid("a spool keeps its own producer ID, so leave producer_id out")
        producer_id = uuid.uuid4().hex if producer_id is None else producer_id
        check_name("producer_id", producer_id)
        if not isinstance(keep_alive_seconds, int) or not 1 <= keep_alive_seconds <= 3600:
            raise invalid("keep_alive_seconds must be a whole number from 1 to 3600")
        if min(buffer_bytes, spool_max_bytes) < 1 or connect_timeout <= 0:
            raise invalid("buffer_bytes, spool_max_bytes and connect_timeout must be above 0")
        if spool_directory == "":
            raise invalid("spool_directory is empty")
        self._options = ConnectorOptions(profile, keep_alive_seconds, connect_timeout,
                                         wait_for_broker, on_error)
        # What each connection will need is tried now, so that a mistake is raised here.
        self._options.connect_frame(producer_id)
        tls_context(profile)
        self._publish_settings = PublishSettings(
            producer_id, buffer_bytes,
            None if spool_directory is None else Path(spool_directory).absolute(), spool_max_bytes)
        self._drain_on_sigterm = drain_on_sigterm
        self._connector: Connector | None = None
        self._stopped: Future[PsspError | None] = promise()

    @property
    def connected(self) -> bool:
        return self._connector is not None and self._state.online and not self._state.is_inherited

    @property
    def features(self) -> frozenset[str]:
        """The protocol's additions that the broker named at the latest connection."""
        return self._state.features

    @property
    def last_publish_id(self) -> int:
        """The highest ID that is on the broker's disk, or with a spool on this device's."""
        return self._state.last_publish_id

    @property
    def pending_publishes(self) -> int:
        """How many messages wait for the broker, in memory and in the spool."""
        return self._state.pending_publishes

    @property
    def _started(self) -> Connector:
        if not self._connector:
            raise ClosedError("closed", "the client is not connected; use `with` or connect()")
        return self._connector

    @property
    def _state(self) -> ClientState:
        return self._started.state

    @property
    def _needs_closing(self) -> bool:
        return self._connector is not None and not self._state.is_inherited

    def _start(self) -> Future[None]:
        if self._connector:
            self._state.check_process()
        if not self._connector or self._connector.has_given_up:
            stopped = promise() if self._connector else self._stopped
            self._connector = Connector(self._options, self._publish_settings, stopped)
            self._stopped = stopped
            self._caller = Caller(self._state)
        return self._connector.started

    def _until_stopped(self) -> Future[PsspError | None]:
        if self._connector:
            self._state.check_process()
        return self._stopped

    def _note_exit(self, exception: BaseException | None) -> None:
        """Leaving `with` by a failure must not look to the broker like an orderly stop."""
        if exception and self._needs_closing and is_handler_failure(exception):
            self._started.leave_abruptly = self._state.has_messages_in_hand()

    def _check_nothing_lost(self) -> None:
        self._state.log_uncollected_errors()
        if given_up := self._started.given_up:
            raise ClosedError("closed", f"closed with {given_up} publishes not acknowledged")

    def _call(self, topic: str, payload: bytes | str, reply_topic: str,
              headers: Mapping[str, str | bytes] | None, timeout: float) -> Future[Message]:
        return self._state.run(
            lambda: self._caller.call(topic, payload, reply_topic, headers, timeout))
