"""The cast that most tests need: a publisher, viewers and groups of workers around one filter."""

import select
from typing import Any, Iterable, Optional, Sequence

from .broker import Broker
from .client import Client, Subscription
from .config import shared_grant, unique
from .mqtt import MqttClient
from .waiting import DEADLINE_SECONDS, wait_until
from .wire import Json, Message, Text


class Feed:
    """The topics `<root>/+`, and an `owner` that may publish and subscribe to them."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.root = unique("feed")
        self.filter = f"{self.root}/+"
        self.topic = f"{self.root}/a"
        self.owner = broker.provision(publish=[self.filter], subscribe=[self.filter])
        self._publisher: Optional[Client] = None
        self._publisher_pid = 0

    @property
    def publisher(self) -> Client:
        """One connection for as long as the broker runs."""
        if self._publisher is None or self._publisher_pid != self.broker.pid:
            self._publisher, self._publisher_pid = self.connect(), self.broker.pid
        return self._publisher

    def connect(self, **options: Any) -> Client:
        return self.broker.connect(self.owner, **options)

    def mqtt(self, identifier: Optional[str] = None, **options: Any) -> MqttClient:
        """An MQTT connection of the owner. `options` are those of `Broker.connect_mqtt`."""
        return self.broker.connect_mqtt(self.owner, identifier, **options)

    def watch_mqtt(self, options: int = 1, **connect_options: Any) -> MqttClient:
        """A new MQTT connection that has subscribed with these options."""
        client = self.mqtt(**connect_options)
        assert client.subscribe(self.filter, options=options) == [options & 3]
        return client

    def publish(self, *bodies: Text, level: str = "a") -> list[int]:
        """Stores the payloads on `<root>/<level>`, and returns their sequences."""
        return self.publisher.publish_all((f"{self.root}/{level}", body) for body in bodies)

    def watch(self, **members: Any) -> Subscription:
        """A broadcast subscription on a new connection."""
        return self.connect().subscribe(self.filter, **members)

    def expect_sentinel(self, *members: Subscription, qos: int = 1) -> None:
        """Proves that nothing more comes: a message that is published now is the next to arrive.

        `members` is one subscription, or all of a group's, which get one each. The oldest message always goes
        first, so a stray one of the same QoS would be ahead of the sentinel.
        """
        sentinels = [unique("sentinel")] * len(members)
        if qos == 1:
            self.publish(*sentinels, level="sentinel")
        else:
            self.publisher.publish_live(f"{self.root}/sentinel", *sentinels)
        arrived = [(member.consume(1) if qos == 1 else member.take(1))[0] for member in members]
        assert [message.payload for message in arrived] == [body.encode() for body in sentinels], arrived

    def group(self, name: str = "workers") -> "Group":
        return Group(self, name)

    def cursors(self) -> list[Json]:
        management = self.broker.manage()
        try:
            return [cursor for cursor in management.items("listCursors") if cursor["filter"] == self.filter]
        finally:
            management.close()

    def wait_for_cursor(self, **expected: Any) -> None:
        """Waits until a cursor on this filter is listed with these members."""
        wait_until(
            lambda: any(expected.items() <= cursor.items() for cursor in self.cursors()),
            f"a cursor with {expected}",
        )


class Group:
    """Holds the group's grant, so its cursor exists from here on."""

    def __init__(self, feed: Feed, name: str) -> None:
        self.feed = feed
        self.name = name
        self.principal = feed.broker.provision(
            kind="worker", publish=[f"{feed.root}/result/+"], grants=[shared_grant(name, feed.filter)]
        )

    def join(self, **members: Any) -> Subscription:
        """A new member on a new connection."""
        members.setdefault("workerID", unique("member"))
        return self.feed.broker.connect(self.principal).subscribe(self.feed.filter, **members)


def next_at_any(subscriptions: Sequence[Subscription]) -> tuple[Subscription, Message]:
    """The next message to reach any of the subscriptions, which must not be over TLS."""
    while True:
        for subscription in subscriptions:
            if subscription.events:
                return subscription, subscription.next()
            subscription.client.raise_pending_error()
        clients = {subscription.client.socket: subscription.client for subscription in subscriptions}
        readable = select.select(list(clients), [], [], DEADLINE_SECONDS)[0]
        assert readable, "no message came"
        for ready in readable:
            clients[ready].pump()


def payloads(messages: Iterable[Message]) -> list[str]:
    return [message.payload.decode() for message in messages]
