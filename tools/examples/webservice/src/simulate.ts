// A pretend recorder, for trying the dashboard. It obeys "record", "stop" and "status".
// Usage: node dist/simulate.js < FILE, where FILE holds the answer to POST /api/me/devices.
import { text } from "node:stream/consumers";
import { setInterval as every } from "node:timers/promises";

import { connect, type Profile } from "pssp";

import { type NewDevice, topicsOf } from "./devices";

const SAMPLE_RATE = 16_000;
const CHUNK_MS = 100;

async function readDevice(): Promise<{ topics: string; profile: Profile }> {
  try {
    const device = JSON.parse(await text(process.stdin)) as NewDevice;
    if (device.pssp_address && device.pssp_password) {
      const profile = {
        address: device.pssp_address,
        security: device.pssp_security,
        pins: device.pssp_pins,
        clientId: device.pssp_client_id,
        username: device.pssp_username,
        password: device.pssp_password,
      };
      return { topics: topicsOf(device), profile };
    }
  } catch {
    // Reported below, since the parser's own message could quote the password.
  }
  throw new Error("standard input must be a new device's JSON, with its pssp_address");
}

/** A chunk of a tone, as 16-bit PCM, and its level in dBFS. Its loudness wavers like speech. */
function listen(): { chunk: Buffer; level: number } {
  const seconds = performance.now() / 1000;
  const amplitude = 0.01 + 0.4 * (Math.sin(2.3 * seconds) * Math.sin(0.7 * seconds)) ** 2;
  const samples = Int16Array.from(
    { length: (SAMPLE_RATE * CHUNK_MS) / 1000 },
    (_, n) => 32_767 * amplitude * Math.sin((2 * Math.PI * 440 * n) / SAMPLE_RATE),
  );
  return { chunk: Buffer.from(samples.buffer), level: 20 * Math.log10(amplitude / Math.SQRT2) };
}

async function main(): Promise<void> {
  const { topics, profile } = await readDevice();
  const client = await connect(profile);
  client.on("error", (error) => console.error(String(error)));
  const status = { state: "idle", recordings: 0, format: "16 kHz mono" };
  const report = () =>
    client.publish(`${topics}/heartbeat`, JSON.stringify(status), { retain: true });

  const obey = async (command: string): Promise<string> => {
    if (command === "record" && status.state === "idle") {
      status.state = "recording";
      status.recordings++;
    } else if (command === "stop") {
      status.state = "idle";
    } else if (command !== "record" && command !== "status") {
      throw new Error("I know record, stop and status");
    }
    await report();
    return status.state === "idle" ? "idle" : `recording take ${status.recordings}`;
  };
  await client.respond(`${topics}/commands`, (command) => obey(command.string().trim()), {
    workerId: "recorder",
  });
  await report();
  console.log("ready");

  for await (const hear of every(CHUNK_MS, listen)) {
    const { chunk, level } = hear();
    if (status.state === "recording") await client.publish(`${topics}/audio/chunks`, chunk);
    await client.publish(`${topics}/level`, level.toFixed(1), { qos: 0 });
  }
}

main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
});
