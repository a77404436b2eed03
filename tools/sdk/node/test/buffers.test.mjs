import assert from "node:assert/strict";
import { test } from "node:test";

import { encodePublish } from "../dist/frames.js";
import { Inbox } from "../dist/inbox.js";
import { PublishQueue } from "../dist/publish-queue.js";

const limits = { maxPayloadBytes: 100, maxUnackedPublishes: 3, maxUnackedBytes: 1000 };
const sentIds = (publishes) =>
  publishes.takeFrames().map((frame) => Number(frame.readBigUInt64BE(6)));

function queueWith(count, connack) {
  const publishes = new PublishQueue(2 ** 20);
  publishes.onConnected({ ...limits, ...connack });
  for (let i = 0; i < count; i++) publishes.add(encodePublish("t", "x".repeat(83), {}));
  return publishes;
}

function inboxWith(options, count, delivery) {
  const gaps = [];
  const sent = [];
  const owner = { send: (frame) => sent.push(frame), onGap: (gap) => gaps.push(gap), onEnded() {} };
  const inbox = new Inbox("t", options, owner);
  inbox.onConnected(1);
  sent.length = 0;
  for (let n = 1; n <= count; n++) inbox.onMessage({ topic: "t", headers: [], ...delivery(n) });
  return { inbox, gaps, sent };
}

test("the broker's window holds in count and in bytes, and always admits one", () => {
  assert.deepEqual(sentIds(queueWith(5)), [1, 2, 3]);
  assert.deepEqual(sentIds(queueWith(5, { maxUnackedBytes: 200 })), [1, 2]);
  assert.deepEqual(sentIds(queueWith(5, { maxUnackedBytes: 1 })), [1]);
});

test("a resend keeps its ID, and new ones are above the broker's mark", () => {
  const publishes = queueWith(5, { lastPublishId: 10 });
  assert.deepEqual(sentIds(publishes), [11, 12, 13]);
  publishes.settle(11, { sequence: 1, duplicate: false });
  publishes.onConnected({ ...limits, lastPublishId: 2 ** 40 });
  assert.deepEqual(sentIds(publishes), [12, 13, 2 ** 40 + 1]);
  publishes.rewind(13);
  assert.deepEqual(sentIds(publishes), [13, 2 ** 40 + 1]);
});

test("QoS 0 beyond the buffer is dropped and counted", async () => {
  const payload = Buffer.alloc(2 ** 20);
  const { inbox, gaps } = inboxWith({ qos: 0 }, 20, () => ({ deliveryId: 0, payload }));
  inbox.onEnded();
  let received = 0;
  while (await inbox.receive()) received++;
  assert.equal(received, 16);
  assert.deepEqual(gaps, [{ filter: "t", reason: "slow_consumer", messages: 4 }]);
});

test("deliveries that timed out unread neither pile up nor extend the ack timer", async () => {
  const delivery = (n) => ({ deliveryId: n, sequence: n, payload: Buffer.alloc(0) });
  const { inbox, sent } = inboxWith({ group: "g", concurrency: 2 }, 50, delivery);
  inbox.onWaitDue();
  assert.deepEqual(sent, []);
  assert.equal((await inbox.receive()).sequence, 49);
  inbox.onWaitDue();
  assert.equal(sent.length, 2);
});
