// Compares the broker's MQTT codec with mqtt-packet, on seeded random packets of every type that a client sends.
// mqtt-packet writes each packet and reads the answer that codec_driver.cpp makes of it.
// Usage: node check_codec.js DRIVER SEED COUNT

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import mqttPacket from "mqtt-packet";

const [driver, seed, count] = process.argv.slice(2);

let state = Number(seed);
function below(limit) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return Math.floor((state / 2 ** 32) * limit);
}
const pick = (...choices) => choices[below(choices.length)];
const flag = () => pick(false, true);
const list = (least, most, make) => Array.from({ length: least + below(most - least + 1) }, make);
const text = (most = 12) => list(1, most, () => pick("a", "Z", " ", "é", "語", "😀", "\ufffd")).join("");
const binary = (most) => Buffer.from(list(1, most, () => below(256)));
const topic = () => list(1, 4, () => text()).join("/");
const positive = (bits) => pick(1, 2 ** bits - 1, 1 + below(2 ** bits - 1));
// Keeps each member or not.
const some = (members) => Object.fromEntries(Object.entries(members).filter(flag));
const userProperties = () => ({ [`k${text()}`]: text(200), twice: [text(), text()] });

function message(v5) {
  const properties = some({
    payloadFormatIndicator: flag(),
    messageExpiryInterval: positive(32),
    contentType: text(),
    responseTopic: topic(),
    correlationData: binary(40),
    userProperties: userProperties(),
  });
  const payload = Buffer.alloc(pick(0, 1, 100 + below(30), 16300 + below(90)), binary(9));
  return { topic: topic(), payload, qos: below(3), retain: flag(), properties: v5 ? properties : {} };
}

// Each makes a packet, what the driver must read from it, and the packets that it must answer with.
const makers = {
  connect(v5) {
    const properties = !v5 ? {} : some({
      sessionExpiryInterval: positive(32),
      receiveMaximum: positive(16),
      maximumPacketSize: positive(32),
      topicAliasMaximum: below(65536),
      requestResponseInformation: flag(),
      requestProblemInformation: flag(),
      userProperties: userProperties(),
    });
    const login = { keepalive: below(65536), clientId: text(), username: text() };
    const packet = { ...login, password: binary(60), clean: flag(), protocolVersion: v5 ? 5 : 4, properties };
    const read = { ...login, password: packet.password.toString("hex"), problems: properties.requestProblemInformation ?? true };
    const announced = {
      receiveMaximum: properties.receiveMaximum ?? 65535,
      maximumPacketSize: properties.maximumPacketSize ?? 268435460,
      topicAliasMaximum: 16,
      sessionExpiryInterval: properties.sessionExpiryInterval ?? 0,
      assignedClientIdentifier: login.clientId,
    };
    const answers = [{ cmd: "connack", sessionPresent: !packet.clean, properties: v5 ? announced : {} }];
    if (flag()) {
      const will = message(v5);
      read.willDelay = v5 ? positive(32) : 0;
      packet.will = { ...will, properties: { ...will.properties, willDelayInterval: read.willDelay } };
      answers.push({ cmd: "publish", ...will });
    }
    return { packet, read, answers };
  },

  publish(v5) {
    const sent = message(v5);
    if (sent.qos > 0) Object.assign(sent, { messageId: positive(16), dup: flag() });
    const alias = v5 ? below(17) : 0;
    const identified = v5 && sent.qos > 0 ? { subscriptionIdentifier: sent.messageId * 4096 } : {};
    return {
      packet: { ...sent, properties: { ...(alias ? { topicAlias: alias } : {}), ...sent.properties } },
      read: { alias },
      answers: [{ cmd: "publish", ...sent, properties: { ...sent.properties, ...identified } }],
    };
  },

  subscribe(v5) {
    const wanted = list(1, 40, () => {
      const [group, filter] = [pick("", "", "g.1"), pick("#", `+/${topic()}`, `${topic()}/#`)];
      const options = { nl: v5 && !group && flag(), rap: v5 && flag(), rh: v5 ? below(3) : 0 };
      return { topic: group ? `$share/${group}/${filter}` : filter, qos: below(3), group, filter, ...options };
    });
    const [messageId, identifier] = [positive(16), v5 ? pick(0, positive(28)) : 0];
    const properties = { ...some({ userProperties: userProperties() }), ...(identifier ? { subscriptionIdentifier: identifier } : {}) };
    return {
      packet: { messageId, subscriptions: wanted, properties },
      read: { identifier, filters: wanted.map((each) => [each.group, each.filter, each.nl, each.rap, each.rh]) },
      answers: [{ cmd: "suback", messageId, granted: wanted.map((each) => each.qos), properties: v5 ? { reasonString: "why" } : {} }],
    };
  },

  unsubscribe(v5) {
    const [messageId, filters] = [positive(16), list(1, 40, topic)];
    return {
      packet: { messageId, unsubscriptions: filters, properties: some({ userProperties: userProperties() }) },
      read: { identifier: 0, filters: filters.map((filter) => ["", filter, false, false, 0]) },
      answers: [{ cmd: "unsuback", messageId, ...(v5 ? { granted: filters.map(() => 0) } : {}) }],
    };
  },

  disconnect(v5) {
    if (!v5) return { packet: {}, read: {}, answers: [] };
    const [reasonCode, properties, expiry] = [pick(0, 4, 0x80, 0x98), some({ reasonString: text() }), positive(32)];
    return {
      packet: { reasonCode, properties: { ...properties, sessionExpiryInterval: expiry } },
      read: { expiry },
      answers: [{ cmd: "disconnect", reasonCode, properties }],
    };
  },

  pingreq: () => ({ packet: {}, read: {}, answers: [{ cmd: "pingresp" }] }),
};
for (const [cmd, failure] of [["puback", 0x87], ["pubrec", 0x97], ["pubrel", 0x92], ["pubcomp", 0x92]]) {
  makers[cmd] = (v5) => {
    const outcome = v5 && flag() ? { reasonCode: failure, properties: { reasonString: text(60) } } : {};
    const packet = { messageId: positive(16), ...outcome };
    return { packet, read: {}, answers: [{ cmd, ...packet }] };
  };
}

function parse(bytes, protocolVersion) {
  const packets = [];
  const parser = mqttPacket.parser({ protocolVersion }).on("packet", (packet) => packets.push(packet));
  assert.equal(parser.parse(bytes), 0, "bytes are left over");
  return packets;
}

// Drops the difference between objects with and without a prototype.
const plain = (value) => JSON.parse(JSON.stringify(value));

const cases = list(Number(count), Number(count), () => {
  const [cmd, protocolVersion] = [pick("connect", "publish", ...Object.keys(makers)), pick(4, 5, 5)];
  const made = makers[cmd](protocolVersion === 5);
  return { ...made, cmd, protocolVersion, hex: mqttPacket.generate({ cmd, ...made.packet }, { protocolVersion }).toString("hex") };
});
const input = cases.map((each) => `${each.protocolVersion} ${each.hex}\n`).join("");
const lines = execFileSync(driver, { input, maxBuffer: 2 ** 28, encoding: "utf8" }).trimEnd().split("\n");
assert.equal(lines.length, cases.length);

cases.forEach((each, index) => {
  try {
    const { answer, answerBytes, ...read } = JSON.parse(lines[index]);
    assert.deepEqual(read, each.read);
    if (each.cmd === "publish") assert.equal(answerBytes, answer.length / 2);
    const answers = parse(Buffer.from(answer, "hex"), each.protocolVersion);
    assert.equal(answers.length, each.answers.length);
    each.answers.forEach((expected, at) => {
      const got = { properties: {}, ...answers[at] };
      for (const name of Object.keys(expected)) {
        // Equal payloads are too large to be worth turning into JSON.
        if (name === "payload") assert.ok(got.payload.equals(expected.payload), "the payloads differ");
        else assert.deepEqual(plain(got[name]), plain(expected[name]));
      }
    });
  } catch (error) {
    console.error(`${each.cmd} of level ${each.protocolVersion}: ${each.hex.slice(0, 2000)}`);
    throw error;
  }
});
console.log(`${cases.length} packets of ${new Set(cases.map((each) => each.cmd)).size} types agree`);
