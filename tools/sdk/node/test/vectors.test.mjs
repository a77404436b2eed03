import assert from "node:assert/strict";
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { answerHello, Opener, Sealer } from "../dist/crypto.js";
import * as frames from "../dist/frames.js";

const path = new URL("../../../../tests/vectors/pssp-1.json", import.meta.url);
const vectors = JSON.parse(readFileSync(path, "utf8"));

const bytes = (hex) => Buffer.from(hex, "hex");
const pkcs8 = (algorithm, seed) =>
  createPrivateKey({
    key: bytes(`302e020100300506032b65${algorithm}04220420${seed}`),
    format: "der",
    type: "pkcs8",
  });
const example = (prefix) =>
  bytes(Object.entries(vectors.frames).find(([name]) => name.startsWith(prefix))[1]);
const parsed = (prefix) => [...new frames.FrameReader().feed(example(prefix))][0];

function shakeHands(plane, hello = bytes(vectors[plane].hello)) {
  const { inputs } = vectors;
  const proof = { ...inputs, privateKey: pkcs8("70", inputs.serviceEd25519Seed) };
  return answerHello(
    hello,
    [Buffer.alloc(32), bytes(vectors[plane].hello).subarray(38, 70)],
    pkcs8("6e", inputs.clientEphemeralPrivate),
    bytes(inputs.salt),
    plane === "management" ? proof : undefined,
  );
}

for (const plane of ["data", "management"]) {
  test(`${plane} handshake`, () => {
    assert.deepEqual(shakeHands(plane), {
      keyMessage: bytes(vectors[plane].key),
      sendingKey: bytes(vectors[plane].clientToBrokerKey),
      receivingKey: bytes(vectors[plane].brokerToClientKey),
    });
  });

  for (const series of ["clientRecords", "clientRecordsAcrossRekey"]) {
    test(`${plane} ${series}`, () => {
      const records = vectors[plane][series];
      const start = [bytes(vectors[plane].clientToBrokerKey), records[0].counter];
      const [sealer, opener] = [new Sealer(...start), new Opener(...start)];
      for (const { plaintext, record } of records) {
        assert.deepEqual(sealer.seal(bytes(plaintext)), bytes(record));
        const opened = [...bytes(record)].flatMap((byte) => [...opener.open(Buffer.of(byte))]);
        assert.deepEqual(opened, [bytes(plaintext)]);
      }
    });
  }
}

test("the broker's first record opens once, and not when altered", () => {
  const { record, plaintext } = vectors.data.brokerFirstRecord;
  const key = bytes(vectors.data.brokerToClientKey);
  const opener = new Opener(key);
  assert.deepEqual([...opener.open(bytes(record))], [bytes(plaintext)]);
  assert.throws(() => [...opener.open(bytes(record))], { code: "connection_lost" });
  for (let at = 0; at < record.length / 2; at++) {
    const altered = Buffer.concat([bytes(record), Buffer.alloc(256)]);
    altered[at] ^= 1;
    assert.throws(() => new Opener(key).open(altered).next(), { code: "connection_lost" });
  }
});

test("a HELLO of a later version is accepted, and a bad one is not", () => {
  const hello = (value, start, end) => bytes(vectors.data.hello).fill(value, start, end);
  assert.equal(shakeHands("data", hello(9, 4, 5)).keyMessage[4], 1);
  assert.throws(() => shakeHands("data", hello(7, 38, 70)), { code: "pin_mismatch" });
  for (const bad of [hello(0, 0, 1), hello(0, 4, 5), hello(1, 5, 6), hello(0, 70, 102)]) {
    assert.throws(() => shakeHands("data", bad), { code: "wrong_listener" });
  }
});

test("frames that the client sends", () => {
  assert.deepEqual(frames.encodePublish("/a/b", "hi", { qos: 0 }).frame, example("PUBLISH QoS 0"));
  const stored = frames.encodePublish("/a/b", "hi", { expirySeconds: 60, headers: { k: "v" } });
  frames.setPublishId(stored, 7);
  assert.deepEqual(stored.frame, example("PUBLISH QoS 1"));
  assert.deepEqual(frames.encodeAck(1, 2, 5), example("MSGACK"));
});

test("frames that the broker sends", () => {
  assert.deepEqual(
    [...frames.decodePuback(parsed("PUBACK").body)],
    [
      { publishId: 7, sequence: 3 },
      { publishId: 8, sequence: 0 },
    ],
  );
  assert.deepEqual(frames.decodeMessage(parsed("MESSAGE")), {
    subscriptionId: 1,
    deliveryId: 2,
    offset: 9,
    sequence: 3,
    storedUnixMicroseconds: 1798156800000000,
    attempt: 2,
    redelivered: true,
    topic: "/a/b",
    headers: [],
    payload: Buffer.from("hi"),
  });
  assert.deepEqual(frames.decodeJson(parsed("UNSUBACK")), { subscriptionId: 1 });
});

test("a MESSAGE that ends before its payload is malformed", () => {
  const frame = parsed("MESSAGE");
  for (let size = 0; size < frame.body.length - 2; size++) {
    const cut = { ...frame, body: frame.body.subarray(0, size) };
    assert.throws(() => frames.decodeMessage(cut), { code: "protocol_error" });
  }
});
