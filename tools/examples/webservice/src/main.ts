import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

import { Management, managementSettingsFromEnvironment } from "pssp";

import { createApp, type Parts } from "./app";
import { dashboardFiles } from "./dashboard";
import { Devices } from "./devices";
import { deviceEndpoint, provisioningEnabled, viewerSettings } from "./settings";
import { DeviceStore } from "./store";
import { bearerTokensFromFile } from "./users";
import { Viewers } from "./viewers";

const USAGE =
  "usage: node dist/main.js --users FILE --data FOLDER [--dashboard FOLDER] [--host HOST] [--port PORT]";

async function sweepForever(devices: Devices): Promise<never> {
  for (;;) {
    await devices.sweep().catch((error: unknown) => {
      console.error(`cannot clean up unfinished devices yet: ${String(error)}`);
    });
    await sleep(devices.sweepIntervalMs, undefined, { ref: false });
  }
}

function brokerParts(store: DeviceStore): Parts {
  const management = managementSettingsFromEnvironment();
  const viewing = viewerSettings();
  const options = { endpoint: deviceEndpoint(), hasViewers: viewing !== undefined };
  const devices = new Devices(store, new Management(management), options);
  if (!viewing) return { devices };
  const broker = new Management({ ...management, serviceId: viewing.serviceId });
  return { devices, viewers: new Viewers(store, broker, viewing) };
}

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: {
      users: { type: "string" },
      data: { type: "string" },
      dashboard: { type: "string" },
      host: { type: "string", default: "127.0.0.1" },
      port: { type: "string", default: "8080" },
    },
  });
  if (values.users === undefined || values.data === undefined) throw new Error(USAGE);
  const authenticate = bearerTokensFromFile(values.users);
  const store = await DeviceStore.open(values.data);
  const { devices, viewers }: Parts = provisioningEnabled() ? brokerParts(store) : {};
  let dashboard;
  if (values.dashboard !== undefined) {
    if (!viewers) throw new Error("--dashboard needs provisioning to be on, and PSSP_VIEWER_URL");
    dashboard = dashboardFiles(values.dashboard, viewers.settings.url);
  }

  const app = createApp(authenticate, store, { devices, viewers, dashboard });
  const server = app.listen(Number(values.port), values.host);
  await once(server, "listening");
  process.once("SIGTERM", () => server.close());
  if (devices) void sweepForever(devices);
  const { port } = server.address() as AddressInfo;
  console.log(`listening on port ${port}; provisioning is ${devices ? "on" : "off"}`);
}

main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
});
