"""A caller and a device with just the grants that a call needs."""

from support import unique, wait_until

REPLY_TOPIC = "mqtt-response-topic"
CORRELATION = "mqtt-correlation-data"


def headers_of(message):
    return {name: value.decode() for name, value in message.headers.items()}


class Cast:
    def __init__(self, broker):
        self._broker = broker
        self.commands, self.replies = unique("commands"), unique("replies")
        self.device = broker.provision(kind="device", publish=[self.replies], subscribe=[self.commands])
        self.caller = broker.provision(publish=[self.commands], subscribe=[self.replies])

    def wait_until_commands_are_settled(self):
        def are_settled():
            (cursor,) = self._broker.call("listCursors", clientId=self.device.client_id)["items"]
            return cursor["backlog"] == cursor["inflight"] == 0

        wait_until(are_settled, "the device's acknowledgements")
