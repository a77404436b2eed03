"""Runs the commands of driver.py on the Python client."""

import asyncio
import dataclasses
import json
import os
import re
import signal
import ssl
import sys
from datetime import datetime, timezone

import pssp


def create_context_as_python_3_13(*, create=ssl.create_default_context, **options):
    """So that the scenarios meet its stricter defaults on any version."""
    context = create(**options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


ssl.create_default_context = create_context_as_python_3_13


def emit(**members):
    sys.stdout.write(json.dumps(members) + "\n")


def describe(error):
    return {"code": error.code, "message": error.message}


def time_of(unix_ms):
    return unix_ms and datetime.fromtimestamp(unix_ms / 1000, timezone.utc)


def position_of(position):
    return position.get("offset") or time_of(position["time"]) if isinstance(position, dict) else position


def grants_of(grants):
    return [pssp.Grant.from_json(grant) for grant in grants]


def as_protocol_has_it(value):
    names = {"publish": "publishTopics", "subscribe": "subscribeTopics", "grants": "deliveryGrants",
             "group": "shareGroup"}
    if isinstance(value, pssp.Grant):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {names.get(name) or re.sub("_(.)", lambda match: match[1].upper(), name):
                as_protocol_has_it(member) for name, member in vars(value).items() if member is not None}
    if isinstance(value, list):
        return [as_protocol_has_it(item) for item in value]
    return round(value.timestamp() * 1000) if isinstance(value, datetime) else value


# Through the blocking client, which makes the asyncio client's calls.
TYPED = {
    "provision": lambda management, clientId, kind, subscribeTopics=(), deliveryGrants=None, expiresAt=None,
    dryRun=False:
        management.provision_principal(clientId, kind=kind, subscribe=subscribeTopics, dry_run=dryRun,
                                       grants=deliveryGrants and grants_of(deliveryGrants),
                                       expires_at=time_of(expiresAt)),
    "rotatePassword": lambda management, clientId: management.rotate_password(clientId),
    "updateGrants": lambda management, clientId, add=(), remove=():
        management.update_grants(clientId, add=grants_of(add), remove=grants_of(remove)),
    "getPrincipal": lambda management, clientId: management.get_principal(clientId),
    "erasePrincipal": lambda management, clientId: management.erase_principal(clientId),
    "eraseMessages": lambda management, filter, before=None:
        management.erase_messages(filter, before=time_of(before)),
    "eraseStatus": lambda management, erasureId=None: management.erase_status(erasureId),
    "listDeadLetters": lambda management, shareGroup: management.list_dead_letters(shareGroup),
    "retryDeadLetters": lambda management, shareGroup, ids=None:
        management.retry_dead_letters(shareGroup, ids),
    "dropDeadLetters": lambda management, shareGroup, ids=None: management.drop_dead_letters(shareGroup, ids),
}


class Driver:
    def __init__(self):
        self.client = None
        self.subscriptions = []
        self.messages = []
        self.tasks = set()

    def spawn(self, coroutine):
        self.tasks.add(asyncio.create_task(coroutine))

    async def answer(self, id, do, **members):
        try:
            emit(id=id, result=await getattr(self, do)(**members) or {})
        except pssp.PsspError as error:
            emit(id=id, error=describe(error))

    async def connect(self, profile, producerId=None, keepAliveSeconds=30, spool=None,
                      spoolMaxBytes=256 << 20):
        self.client = pssp.Client(profile, producer_id=producerId, keep_alive_seconds=keepAliveSeconds,
                                  spool_directory=spool, spool_max_bytes=spoolMaxBytes,
                                  on_error=lambda error: emit(event="notice", **describe(error)))
        await self.client.connect()
        self.spawn(self.report_failure())

    async def report_failure(self):
        if error := await self.client.wait_closed():
            emit(event="failed", **describe(error))

    async def load(self, profile):
        pssp.Profile.load(profile)

    async def state(self):
        return {"lastPublishId": self.client.last_publish_id, "pending": self.client.pending_publishes}

    async def features(self):
        return {"names": list(self.client.features)}

    async def flush(self):
        await self.client.flush()

    async def work(self, filter, group, concurrency):
        async def handle(message):
            emit(event="handling", payload=message.payload.decode())
            if message.payload == b"poison":
                os.kill(os.getpid(), signal.SIGKILL)
            if message.payload == b"fail":
                raise RuntimeError("out of tape")
            if message.payload == b"slow" and not message.redelivered:
                await asyncio.sleep(60)

        subscription = await self.client.subscribe(filter, group=group, concurrency=concurrency,
                                                   prefetch=8 if concurrency == 1 else 0)
        self.spawn(subscription.run(handle))

    async def call(self, topic, payload, replyTopic, timeoutMs):
        reply = await self.client.call(topic, payload, reply_topic=replyTopic, timeout=timeoutMs / 1000)
        return {"payload": reply.payload.decode()}

    async def respond(self, filter):
        def answer(command):
            if command.payload == b"fail":
                raise RuntimeError("out of tape")
            return b"re: " + command.payload

        self.spawn((await self.client.subscribe(filter, worker_id="w")).respond(answer))

    async def publish(self, topic, payloads, qos=1, headers=None, expirySeconds=None, publishId=None,
                      retain=False):
        pending = [await self.client.start_publish(topic, bytes.fromhex(payload), qos=qos, headers=headers,
                                                   expiry_seconds=expirySeconds, retain=retain,
                                                   publish_id=publishId and publishId + number)
                   for number, payload in enumerate(payloads)]
        return {"receipts": [{"error": describe(outcome)} if isinstance(outcome, pssp.PsspError)
                             else {"sequence": outcome.sequence, "duplicate": outcome.duplicate}
                             for outcome in await asyncio.gather(*pending, return_exceptions=True)]}

    async def subscribe(self, filter, workerId, window, qos=1, group=None, start="resume", ifNew=None,
                        retained=False, temporary=False, until=None):
        subscription = await self.client.subscribe(
            filter, qos=qos, worker_id=workerId, group=group, start=position_of(start), if_new=ifNew,
            concurrency=window, retained=retained, on_retained_end=lambda: emit(event="retainedEnd"),
            temporary=temporary, until=position_of(until),
            on_gap=lambda gap: emit(event="gap", reason=gap.reason, messages=gap.messages or 0,
                                    throughOffset=gap.through_offset or 0))
        self.subscriptions.append(subscription)
        self.spawn(self.report_messages(subscription))
        return {"subscription": len(self.subscriptions) - 1, "resumed": subscription.resumed,
                "group": subscription.group or ""}

    async def report_messages(self, subscription):
        try:
            while message := await subscription.receive():
                self.messages.append(message)
                emit(event="message", handle=len(self.messages) - 1, topic=message.topic, qos=message.qos,
                     payload=message.payload.hex(), headers=message.headers, offset=message.offset,
                     sequence=message.sequence, attempt=message.attempt, redelivered=message.redelivered,
                     retained=message.retained,
                     storedAt=int(message.stored_at.timestamp() * 1000) if message.qos else 0)
            emit(event="finished")
        except pssp.PsspError as error:
            emit(event="ended", **describe(error))

    async def ack(self, handle):
        self.messages[handle].ack()

    async def nack(self, handle, delayMs, attempted, reason=""):
        self.messages[handle].nack(delayMs / 1000, attempted=attempted, reason=reason)

    async def drain(self, subscription):
        self.subscriptions[subscription].drain()

    async def unsubscribe(self, subscription, forget):
        await self.subscriptions[subscription].unsubscribe(forget=forget)

    async def request(self, op, members):
        return await self.client.request(op, members)

    async def manage(self, op, members):
        return await pssp.Management().request(op, members)

    async def typed(self, call, members):
        return {"value": as_protocol_has_it(TYPED[call](pssp.blocking.Management(), **members))}

    async def close(self):
        await self.client.close()


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        driver.spawn(driver.answer(**json.loads(line)))


asyncio.run(main())
