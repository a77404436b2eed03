// Credentials for browsers. Each reaches one user's devices, and the broker deletes it when it expires.
import { randomInt } from "node:crypto";

import type { Management } from "pssp";

import { topicsOf } from "./devices";
import type { ViewerSettings } from "./settings";
import type { Device, DeviceStore } from "./store";
import { sha256 } from "./users";

// A user's credentials take these many client IDs in turn, so that asking again and again
// replaces the oldest instead of filling the broker.
const MAX_VIEWERS_PER_USER = 32;

/** What MQTT.js needs, and the devices that it is good for. */
export interface ViewerCredential {
  url: string;
  username: string;
  password?: string;
  expires_at: string;
  /** Seconds, for a browser whose clock is wrong. */
  expires_in: number;
  devices: Device[];
}

export class Viewers {
  private readonly nextTurn = new Map<string, number>();

  constructor(
    private readonly store: DeviceStore,
    private readonly broker: Management,
    readonly settings: ViewerSettings,
  ) {}

  async create(user: string): Promise<ViewerCredential> {
    // The first turn is random, so that processes seldom replace each other's credentials.
    const turn = this.nextTurn.get(user) ?? randomInt(MAX_VIEWERS_PER_USER);
    this.nextTurn.set(user, (turn + 1) % MAX_VIEWERS_PER_USER);
    const clientId = `ox-viewer-${sha256(user).slice(0, 32)}-${turn}`;

    const devices = await this.store.list(user);
    const { url, lifetimeSeconds } = this.settings;
    const expiresAt = new Date(Date.now() + 1000 * lifetimeSeconds);
    const { username, password } = await this.broker.provisionPrincipal({
      clientId,
      kind: "service",
      publishTopics: devices.map((device) => `${topicsOf(device)}/commands`),
      // The + stands for one level, so it leaves out audio/chunks.
      subscribeTopics: devices.flatMap((device) => [
        `${topicsOf(device)}/+`,
        `$presence/${device.pssp_client_id}`,
      ]),
      expiresAt,
    });
    return {
      url: url.href,
      username: `${clientId}/${username}`,
      password,
      expires_at: expiresAt.toISOString(),
      expires_in: lifetimeSeconds,
      devices,
    };
  }
}
