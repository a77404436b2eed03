"""A client's publishing: takes each message into the queue, or into the spool if there is one."""

from concurrent.futures import Future

from ._frames import Publication
from ._futures import Outcome
from ._publish_queue import PublishQueue
from ._spooler import Spooler
from .errors import InvalidRequestError
from .message import Receipt


class Publisher:
    """The client state's lock guards it."""

    def __init__(self, queue: PublishQueue, spooler: Spooler | None) -> None:
        self._queue = queue
        self._spooler = spooler
        self._last_chosen_id: int | None = None  # 0 if the client numbers the messages itself.

    @property
    def pending(self) -> int:
        return self._queue.unfinished + (self._spooler.unsettled if self._spooler else 0)

    @property
    def last_publish_id(self) -> int:
        return self._spooler.last_id if self._spooler else self._queue.mark

    def try_add(self, publication: Publication) -> Outcome[Receipt] | None:
        """Returns None if the buffer is full."""
        if not self._has_room(publication):
            return None
        if not publication.qos:
            return self._queue.add(publication)
        self._check_id(publication.publish_id)
        if self._spooler:
            self._queue.check_terms(publication)
        receipt = (self._spooler or self._queue).add(publication)
        self._last_chosen_id = publication.publish_id
        return receipt

    def until_room(self, publication: Publication) -> Future[None] | None:
        return None if self._has_room(publication) else self._queue.changed.add()

    def _has_room(self, publication: Publication) -> bool:
        if self._spooler and publication.qos:
            return self._spooler.unwritten_bytes < self._queue.capacity_bytes
        return self._queue.has_room()

    def _check_id(self, publish_id: int) -> None:
        if self._last_chosen_id is None:
            return
        if bool(publish_id) != bool(self._last_chosen_id):
            raise InvalidRequestError(
                "invalid_request", "give publish_id for every QoS 1 message of a client, or for none")
        if 0 < publish_id <= self._last_chosen_id:
            raise InvalidRequestError(
                "invalid_request", f"publish_id must be above the previous one, {self._last_chosen_id}")
