// The main scenarios with MQTT.js, in both versions on each listener. It prints a line for each that passed.
// Standard input is JSON: {username, password, root, listeners: [{url, ca?, tls?}]}. The principal may publish
// and subscribe to ROOT/+.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { on, once } from "node:events";
import { readFileSync } from "node:fs";
import mqtt from "mqtt";

const { username, password, root, listeners } = JSON.parse(readFileSync(0, "utf8"));
const filter = `${root}/+`;

async function scenarios({ url, ca, tls }, protocolVersion) {
  const secure = tls ? { ca, minVersion: tls, maxVersion: tls } : {};
  const base = { username, password, protocolVersion, reconnectPeriod: 0, connectTimeout: 3_600_000, ...secure };

  async function connect(options = {}) {
    const client = mqtt.connect(url, { ...base, ...options });
    const messages = on(client, "message");
    const [connack] = await once(client, "connect");
    return Object.assign(client, { connack, next: async () => (await messages.next()).value[2] });
  }

  const refused = mqtt.connect(url, { ...base, password: "wrong" });
  assert.equal((await once(refused, "error"))[0].code, protocolVersion === 5 ? 0x86 : 4);
  refused.end(true);

  const lasting = { clientId: `lasting ${url} ${tls} ${protocolVersion}`, clean: false, properties: { sessionExpiryInterval: 600 } };
  const publisher = await connect();
  let subscriber = await connect(lasting);
  assert.equal((await subscriber.subscribeAsync(filter, { qos: 2 }))[0].qos, 2);

  for (const qos of [0, 1, 2]) {
    for (const payload of [Buffer.from("small"), randomBytes(200_000)]) {
      await publisher.publishAsync(`${root}/a`, payload, { qos });
      const message = await subscriber.next();
      assert.ok(message.qos === qos && message.payload.equals(payload), `${payload.length} bytes at QoS ${qos}`);
    }
  }

  if (protocolVersion === 5) {
    const properties = { responseTopic: `${root}/reply`, correlationData: Buffer.from([0, 255]), contentType: "text/plain" };
    await publisher.publishAsync(`${root}/a`, "call", { qos: 1, properties: { ...properties, userProperties: { a: ["1", "2"] } } });
    const { userProperties, ...others } = (await subscriber.next()).properties;
    assert.deepEqual([others, { ...userProperties }], [properties, { a: ["1", "2"] }]);
    await assert.rejects(publisher.publishAsync("forbidden", "x", { qos: 1 }), { code: 0x87 });
  }

  const dying = await connect({ will: { topic: `${root}/will`, payload: "gone", qos: 1 } });
  dying.stream.destroy();
  assert.equal(String((await subscriber.next()).payload), "gone");

  // The library may close before it has acknowledged what it last received, which then comes again.
  await subscriber.endAsync();
  await publisher.publishAsync(`${root}/state`, "while away", { qos: 1, retain: true });
  subscriber = await connect(lasting);
  assert.ok(subscriber.connack.sessionPresent);
  let message = await subscriber.next();
  while (message.dup) message = await subscriber.next();
  assert.equal(String(message.payload), "while away");

  await publisher.subscribeAsync(filter, { qos: 1 });
  message = await publisher.next();
  assert.deepEqual([String(message.payload), message.retain], ["while away", true]);
  await publisher.publishAsync(`${root}/state`, "", { qos: 1, retain: true });
  await Promise.all([publisher.endAsync(), subscriber.endAsync()]);
}

for (const listener of listeners) {
  for (const protocolVersion of [4, 5]) {
    await scenarios(listener, protocolVersion);
    console.log("passed", listener.url, listener.tls ?? "plain", protocolVersion);
  }
}
