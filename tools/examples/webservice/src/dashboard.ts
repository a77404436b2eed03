// Serves the dashboard's files, and MQTT.js beside them.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";

import express from "express";

export function dashboardFiles(folder: string, brokerUrl: URL): express.Router {
  if (!existsSync(join(folder, "index.html"))) {
    throw new Error(`--dashboard: ${folder} has no index.html`);
  }
  // The page shows what devices send, so it may run only its own scripts and reach only the broker.
  // MQTT.js keeps its timers in a worker, which browsers do not slow down in a hidden tab.
  const policy = `default-src 'self'; connect-src 'self' ${brokerUrl.origin}; worker-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`;
  const library = join(dirname(require.resolve("mqtt/package.json")), "dist");
  return express
    .Router()
    .use((_request, response, next) => {
      response.set({ "Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff" });
      next();
    })
    .get("/mqtt.esm.js", express.static(library))
    .use(express.static(folder));
}
