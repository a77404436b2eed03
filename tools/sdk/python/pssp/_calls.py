"""Calls: a command that names a reply topic, and the reply that carries its correlation ID back."""

import asyncio
import logging
import math
import secrets
import time
from contextlib import contextmanager
from typing import Iterator, Mapping

from ._frames import Publication, check_topic
from ._inbox import Inbox, SubscribeOptions
from ._state import ClientState
from .errors import CallFailedError, InvalidRequestError, NetworkError, PsspError
from .message import Message

Reply = bytes | str | None

_REPLY_TOPIC = "mqtt-response-topic"
_CORRELATION = "mqtt-correlation-data"
_FAILURE = "call-error"
_MAX_FAILURE_CHARACTERS = 250
_MAX_TIMEOUT_SECONDS = 86_400

_log = logging.getLogger("pssp")


class Caller:
    """Network thread only. All calls with one reply topic share one QoS 0 subscription."""

    def __init__(self, state: ClientState) -> None:
        self._state = state
        self._inboxes: dict[str, Inbox] = {}
        self._waiting: dict[str, asyncio.Future[Message]] = {}

    async def call(self, topic: str, payload: bytes | str, reply_topic: str,
                   headers: Mapping[str, str | bytes] | None, timeout: float) -> Message:
        if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise InvalidRequestError("invalid_request", "a call's timeout is above 0, up to a day")
        check_topic(reply_topic)
        correlation = secrets.token_urlsafe(16)
        command = Publication.checked(
            topic, payload, expiry_seconds=math.ceil(timeout),
            headers={**(headers or {}), _REPLY_TOPIC: reply_topic, _CORRELATION: correlation})
        command.expires_at = time.monotonic() + timeout
        self._waiting[correlation] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                await asyncio.wrap_future(self._inbox_for(reply_topic).subscribed)
                await self._send(command)
                reply = await self._waiting[correlation]
        except TimeoutError:
            raise NetworkError("timeout", f"no reply from {topic} in {timeout:g} s; "
                               "the command may have been carried out") from None
        finally:
            del self._waiting[correlation]
        if _FAILURE in reply.headers:
            raise CallFailedError("call_failed", f"{topic} answered: {reply.headers[_FAILURE]!r}")
        return reply

    async def _send(self, command: Publication) -> None:
        while (receipt := self._state.try_publish(command)) is None:
            if change := self._state.until_room(command):
                await asyncio.wrap_future(change)
        try:
            await asyncio.wrap_future(receipt)
        except PsspError as error:
            if error.code == "expired":
                raise TimeoutError from None
            raise

    def _inbox_for(self, reply_topic: str) -> Inbox:
        inbox = self._inboxes.get(reply_topic)
        if not inbox or inbox.ended.done():
            inbox = self._state.subscribe(SubscribeOptions(filter=reply_topic, qos=0, sink=self._on_reply))
            self._inboxes[reply_topic] = inbox
        return inbox

    def _on_reply(self, message: Message) -> None:
        waiting = self._waiting.get(message.headers.get(_CORRELATION, ""))
        if waiting and not waiting.done():
            waiting.set_result(message)


class Responder:
    """Answers one command. Any thread may use it."""

    def __init__(self, state: ClientState, command: Message) -> None:
        self._state = state
        self._command = command
        self._topic = command.headers.get(_REPLY_TOPIC)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """An exception goes to the caller. With no caller, it is the handler's failure as usual."""
        try:
            yield
        except Exception as error:
            if self._topic is None:
                raise
            _log.exception("answering %r failed", self._command)
            text = (str(error) or type(error).__name__)[:_MAX_FAILURE_CHARACTERS]
            try:
                self._send(self._topic, b"", {_FAILURE: text.encode(errors="replace")})
            except InvalidRequestError:
                pass  # The reply topic is no topic, which is logged above. A retry cannot mend that.

    def reply(self, payload: Reply) -> None:
        if self._topic is not None:
            self._send(self._topic, b"" if payload is None else payload, {})

    def _send(self, topic: str, payload: bytes | str, headers: dict[str, str | bytes]) -> None:
        if _CORRELATION in self._command.headers:
            headers[_CORRELATION] = self._command.headers[_CORRELATION]
        self._state.publish_reply(Publication.checked(topic, payload, qos=0, headers=headers))
