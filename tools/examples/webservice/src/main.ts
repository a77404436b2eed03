import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

import { Management } from "pssp";

import { createApp } from "./app";
import { Devices } from "./devices";
import { DeviceStore } from "./store";
import { bearerTokensFromFile } from "./users";

const USAGE = "usage: node dist/main.js --users FILE --data FOLDER [--host HOST] [--port PORT]";

function provisioningEnabled(): boolean {
  const value = (process.env.PSSP_DEVICE_PROVISIONING_ENABLED ?? "").trim().toLowerCase();
  if (["true", "1"].includes(value)) return true;
  if (["false", "0", ""].includes(value)) return false;
  throw new Error("PSSP_DEVICE_PROVISIONING_ENABLED must be true or false");
}

async function sweepForever(devices: Devices, intervalMs: number): Promise<never> {
  for (;;) {
    await devices.sweep().catch((error: unknown) => {
      console.error(`cannot clean up unfinished devices yet: ${String(error)}`);
    });
    await sleep(intervalMs, undefined, { ref: false });
  }
}

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: {
      users: { type: "string" },
      data: { type: "string" },
      host: { type: "string", default: "127.0.0.1" },
      port: { type: "string", default: "8080" },
    },
  });
  if (values.users === undefined || values.data === undefined) throw new Error(USAGE);
  const broker = provisioningEnabled() ? new Management() : undefined;
  const authenticate = bearerTokensFromFile(values.users);
  const store = await DeviceStore.open(values.data);
  const devices = broker && new Devices(store, broker);

  const server = createApp(authenticate, store, devices).listen(Number(values.port), values.host);
  await once(server, "listening");
  process.once("SIGTERM", () => server.close());
  if (devices) void sweepForever(devices, broker.timeoutMs);
  const { port } = server.address() as AddressInfo;
  console.log(`listening on port ${port}; provisioning is ${devices ? "on" : "off"}`);
}

main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
});
