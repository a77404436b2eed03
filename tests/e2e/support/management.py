"""The management plane."""

import time
from typing import Any

from .config import Service
from .connection import BrokerError, Connection
from .wire import Json, Type


class Management(Connection):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.connack: Json = {}
        self._last_id = 0

    def send_key(self, service: Service, skew_seconds: float = 0) -> bytes:
        """Answers HELLO as `service`, and returns the KEY that was sent."""
        handshake = self.read_hello()
        key = handshake.signed_key(service.id, service.key, int((time.time() + skew_seconds) * 1000))
        self.start_records(handshake, key)
        return key

    def login(self, service: Service) -> None:
        self.send_key(service)
        self.connack = self.expect(Type.CONNACK).json

    def send_request(self, op: str, **members: Any) -> int:
        self._last_id += 1
        self.send_json(Type.REQUEST, {"id": self._last_id, "op": op, **members})
        return self._last_id

    def result(self, request_id: int) -> Json:
        """The result in the next RESPONSE. Raises BrokerError if that has an error."""
        response = self.expect(Type.RESPONSE).json
        assert response["id"] == request_id
        if "error" in response:
            raise BrokerError(response["error"])
        result: Json = response["result"]
        return result

    def call(self, op: str, **members: Any) -> Json:
        return self.result(self.send_request(op, **members))

    def items(self, op: str, **members: Any) -> list[Json]:
        """Every page of a paged operation."""
        page = self.call(op, **members)
        items: list[Json] = page["items"]
        while "next" in page:
            page = self.call(op, after=page["next"], **members)
            items += page["items"]
        return items

    def expect_refused(self, code: str, op: str, **members: Any) -> Json:
        try:
            result = self.call(op, **members)
        except BrokerError as error:
            assert (error.code, error.fatal) == (code, False), error
            return error.members
        raise AssertionError(f"{op} was not refused: {result}")
