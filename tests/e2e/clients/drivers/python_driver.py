"""Runs the commands of driver.py on the Python client."""

import asyncio
import json
import os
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

    async def flush(self):
        await self.client.flush()

    async def work(self, filter, group, concurrency):
        async def handle(message):
            emit(event="handling", payload=message.payload.decode())
            if message.payload == b"poison":
                os.kill(os.getpid(), signal.SIGKILL)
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

    async def publish(self, topic, payloads, qos=1, headers=None, expirySeconds=None, publishId=None):
        pending = [await self.client.start_publish(topic, bytes.fromhex(payload), qos=qos, headers=headers,
                                                   expiry_seconds=expirySeconds,
                                                   publish_id=publishId and publishId + number)
                   for number, payload in enumerate(payloads)]
        return {"receipts": [{"error": describe(outcome)} if isinstance(outcome, pssp.PsspError)
                             else {"sequence": outcome.sequence, "duplicate": outcome.duplicate}
                             for outcome in await asyncio.gather(*pending, return_exceptions=True)]}

    async def subscribe(self, filter, workerId, window, qos=1, group=None, start="resume", ifNew=None):
        if isinstance(start, dict):
            start = start.get("offset") or datetime.fromtimestamp(start["time"] / 1000, timezone.utc)
        subscription = await self.client.subscribe(
            filter, qos=qos, worker_id=workerId, group=group, start=start, if_new=ifNew, concurrency=window,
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
                     storedAt=int(message.stored_at.timestamp() * 1000) if message.qos else 0)
        except pssp.PsspError as error:
            emit(event="ended", **describe(error))

    async def ack(self, handle):
        self.messages[handle].ack()

    async def nack(self, handle, delayMs, attempted):
        self.messages[handle].nack(delayMs / 1000, attempted=attempted)

    async def drain(self, subscription):
        self.subscriptions[subscription].drain()

    async def unsubscribe(self, subscription, forget):
        await self.subscriptions[subscription].unsubscribe(forget=forget)

    async def request(self, op, members):
        return await self.client.request(op, members)

    async def manage(self, op, members):
        return await pssp.Management().request(op, members)

    async def close(self):
        await self.client.close()


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        driver.spawn(driver.answer(**json.loads(line)))


asyncio.run(main())
