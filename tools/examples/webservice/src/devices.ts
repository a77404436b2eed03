// Keeps the service's devices and the broker's principals in step, whatever fails between them.
import { randomBytes } from "node:crypto";

import { type Management, PsspError } from "pssp";

import type { DeviceEndpoint } from "./settings";
import type { Device, DeviceStore } from "./store";

export const MAX_DEVICES_PER_USER = 100;

export class TooManyDevicesError extends Error {}

export type NewDevice = Device & Partial<DeviceEndpoint> & { pssp_password?: string };

export interface DeviceOptions {
  endpoint?: DeviceEndpoint;
  /** Also lets devices publish what only a viewer reads: their audio level, and replies. */
  hasViewers: boolean;
}

/** What all of a device's topics begin with. */
export function topicsOf(device: Device): string {
  return `/api/devices/${device.id}`;
}

function clientIdOf(deviceId: string): string {
  return `ox-device-${deviceId}`;
}

export class Devices {
  private readonly registering = new Map<string, number>();

  constructor(
    private readonly store: DeviceStore,
    private readonly broker: Management,
    private readonly options: DeviceOptions,
  ) {}

  get sweepIntervalMs(): number {
    return this.broker.timeoutMs;
  }

  /** The password is in the result and nowhere else. */
  async register(user: string, name: string): Promise<NewDevice> {
    const earlier = this.registering.get(user) ?? 0;
    this.registering.set(user, earlier + 1);
    try {
      if (earlier + (await this.store.list(user)).length >= MAX_DEVICES_PER_USER) {
        throw new TooManyDevicesError();
      }
      const id = randomBytes(16).toString("hex");
      const device = {
        id,
        name,
        created_at: new Date().toISOString(),
        pssp_client_id: clientIdOf(id),
        pssp_username: `device-${id}`,
      };
      // Noted first, so that no crash can leave a principal of which this service knows nothing.
      await this.store.addPending(device);
      const password = await this.provision(device);
      await this.store.assign(id, user);
      return { ...device, ...this.options.endpoint, pssp_password: password };
    } finally {
      this.registering.set(user, (this.registering.get(user) ?? 1) - 1);
    }
  }

  /** Deletes a device and its messages. Returns false if this user has no such device. */
  async delete(user: string, id: string): Promise<boolean> {
    const device = await this.store.find(user, id);
    if (!device) return false;
    // The broker goes first: a device that can still log in must stay in its owner's list.
    await this.erase(device.pssp_client_id);
    await this.store.remove(user, device);
    return true;
  }

  /** Deletes the principals of registrations that were cut short. */
  async sweep(): Promise<void> {
    for (const id of await this.store.condemnPending(Date.now() - 2 * this.broker.timeoutMs)) {
      await this.broker.deletePrincipal(clientIdOf(id));
      await this.store.removePending(id);
    }
  }

  private async erase(clientId: string): Promise<void> {
    try {
      await this.broker.erasePrincipal(clientId);
    } catch (error) {
      if (!(error instanceof PsspError && error.code === "management_not_authorized")) throw error;
      // An entry without message.erase must still be able to lock out a lost device.
      await this.broker.deletePrincipal(clientId);
      console.error(`${clientId} is deleted, but its messages are not erased: ${error.message}`);
    }
  }

  private async provision(device: Device): Promise<string | undefined> {
    const topics = topicsOf(device);
    const names = ["heartbeat", "audio/chunks"];
    if (this.options.hasViewers) names.push("level", "replies");
    try {
      const { password } = await this.broker.provisionPrincipal({
        clientId: device.pssp_client_id,
        username: device.pssp_username,
        kind: "device",
        publishTopics: names.map((name) => `${topics}/${name}`),
        subscribeTopics: [`${topics}/commands`],
        ifExists: "fail",
      });
      return password;
    } catch (error) {
      // After any other failure the principal may exist, and is left for `sweep`.
      if (neverTookEffect(error)) await this.store.removePending(device.id);
      throw error;
    }
  }
}

function neverTookEffect(error: unknown): boolean {
  const codes = [
    "connection_failed",
    "pin_mismatch",
    "wrong_listener",
    "management_authentication_failed",
    "management_clock_skew",
    "management_not_authorized",
    "already_exists",
  ];
  return error instanceof PsspError && codes.includes(error.code);
}
