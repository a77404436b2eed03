// Runs the commands of driver.py on the Node client.
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import {
  connect,
  loadProfile,
  Management,
  PsspError,
} from "../../../../tools/sdk/node/dist/index.js";

const emit = (members) => console.log(JSON.stringify(members));
const subscriptions = [];
const messages = [];
let client;

function describe(error) {
  if (!(error instanceof PsspError)) throw error;
  return { code: error.code, message: error.message };
}

async function reportMessages(subscription) {
  try {
    for await (const message of subscription) {
      emit({
        ...message,
        event: "message",
        handle: messages.push(message) - 1,
        payload: message.payload.toString("hex"),
        headers: message.headers,
        rawHeaders: undefined,
        storedAt: message.storedAt?.getTime() ?? 0,
      });
    }
    emit({ event: "finished" });
  } catch (error) {
    emit({ event: "ended", ...describe(error) });
  }
}

const asDate = (unixMs) => unixMs && new Date(unixMs);
const withDates = (grants) =>
  grants?.map((grant) => ({ ...grant, notBefore: asDate(grant.notBefore) }));

const typed = {
  provision: (management, members) =>
    management.provisionPrincipal({
      ...members,
      deliveryGrants: withDates(members.deliveryGrants),
      expiresAt: asDate(members.expiresAt),
    }),
  rotatePassword: (management, { clientId }) => management.rotatePassword(clientId),
  updateGrants: (management, { clientId, add, remove }) =>
    management.updateGrants(clientId, { add: withDates(add), remove }),
  getPrincipal: (management, { clientId }) => management.getPrincipal(clientId),
  erasePrincipal: (management, { clientId }) => management.erasePrincipal(clientId),
  eraseMessages: (management, { filter, before }) =>
    management.eraseMessages(filter, { before: asDate(before) }),
  eraseStatus: (management, { erasureId }) => management.eraseStatus(erasureId),
  async listDeadLetters(management, { shareGroup }) {
    const letters = [];
    for await (const letter of management.listDeadLetters(shareGroup)) letters.push(letter);
    return letters;
  },
  retryDeadLetters: (management, { shareGroup, ids }) =>
    management.retryDeadLetters(shareGroup, ids),
  dropDeadLetters: (management, { shareGroup, ids }) => management.dropDeadLetters(shareGroup, ids),
};

const commands = {
  async connect({ profile, producerId, keepAliveSeconds, spool, spoolMaxBytes }) {
    client = await connect(profile, {
      producerId,
      keepAliveSeconds,
      spoolDirectory: spool,
      spoolMaxBytes,
    });
    client.on("error", (error) =>
      emit({ event: "notice", code: error.code ?? "handler_failed", message: error.message }),
    );
    client.on("close", (error) => error && emit({ event: "failed", ...describe(error) }));
    client.on("gap", ({ reason, messages = 0, throughOffset = 0 }) => {
      emit({ event: "gap", reason, messages, throughOffset });
    });
  },
  async publish({ topic, payloads, qos, headers, expirySeconds, publishId, retain }) {
    const pending = [];
    for (const payload of payloads) {
      await client.ready();
      const options = {
        qos,
        headers,
        expirySeconds,
        retain,
        publishId: publishId && publishId + pending.length,
      };
      const receipt = client.publish(topic, Buffer.from(payload, "hex"), options);
      pending.push(receipt.catch((error) => ({ error: describe(error) })));
    }
    return { receipts: await Promise.all(pending) };
  },
  async subscribe({
    filter,
    workerId,
    window,
    qos,
    group,
    start,
    ifNew,
    retained,
    temporary,
    until,
  }) {
    const options = { qos, workerId, group, ifNew, from: start, maxInflight: window };
    const subscription = await client.subscribe(filter, {
      ...options,
      manualAck: true,
      retained,
      temporary,
      until,
      onRetainedEnd: () => emit({ event: "retainedEnd" }),
    });
    reportMessages(subscription);
    const { resumed, group: granted = "" } = subscription;
    return { subscription: subscriptions.push(subscription) - 1, resumed, group: granted };
  },
  async work({ filter, group, concurrency }) {
    const callback = async (message) => {
      writeSync(1, JSON.stringify({ event: "handling", payload: message.string() }) + "\n");
      if (message.string() === "poison") process.kill(process.pid, "SIGKILL");
      if (message.string() === "fail") throw new Error("out of tape");
      if (message.string() === "slow" && !message.redelivered) await sleep(60_000);
    };
    // With neither a group nor a concurrency named, the window is the broker's default.
    await client.subscribe(
      filter,
      concurrency > 1 ? { group, concurrency, callback } : { workerId: "w", callback },
    );
  },
  async call({ topic, payload, replyTopic, timeoutMs }) {
    return { payload: (await client.call(topic, payload, { replyTopic, timeoutMs })).string() };
  },
  async respond({ filter }) {
    const answer = (command) => {
      if (command.string() === "fail") throw new Error("out of tape");
      return `re: ${command.string()}`;
    };
    await client.respond(filter, answer, { workerId: "w" });
  },
  load: ({ profile }) => void loadProfile(profile),
  state: () => ({ lastPublishId: client.lastPublishId, pending: client.pendingPublishes }),
  features: () => ({ names: client.features }),
  flush: () => client.flush(),
  ack: ({ handle }) => void messages[handle].ack(),
  nack: ({ handle, delayMs, attempted, reason }) =>
    void messages[handle].nack({ delayMs, attempted, reason }),
  drain: ({ subscription }) => void subscriptions[subscription].drain(),
  unsubscribe: ({ subscription, forget }) => subscriptions[subscription].unsubscribe({ forget }),
  request: ({ op, members }) => client.request(op, members),
  manage: ({ op, members }) => new Management().request(op, members),
  typed: async ({ call, members }) => ({
    value: (await typed[call](new Management(), members)) ?? null,
  }),
  close: () => client.close(),
};

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const command = JSON.parse(line);
    try {
      emit({ id: command.id, result: (await commands[command.do](command)) ?? {} });
    } catch (error) {
      emit({ id: command.id, error: describe(error) });
    }
  })
  .on("close", () => process.exit());
