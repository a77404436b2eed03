// Keeps the service's devices and the broker's principals in step, whatever fails between them.
import { randomBytes } from "node:crypto";

import { type Management, PsspError } from "pssp";

import type { Device, DeviceStore } from "./store";

export const MAX_DEVICES_PER_USER = 100;

export class TooManyDevicesError extends Error {}

function clientIdOf(deviceId: string): string {
  return `ox-device-${deviceId}`;
}

export class Devices {
  private readonly registering = new Map<string, number>();

  constructor(
    private readonly store: DeviceStore,
    private readonly broker: Management,
  ) {}

  /** The password is in the result and nowhere else. */
  async register(user: string, name: string): Promise<Device & { pssp_password?: string }> {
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
      return { ...device, pssp_password: password };
    } finally {
      this.registering.set(user, (this.registering.get(user) ?? 1) - 1);
    }
  }

  /** Returns false if this user has no such device. */
  async delete(user: string, id: string): Promise<boolean> {
    const device = await this.store.find(user, id);
    if (!device) return false;
    // The broker goes first: a device that can still log in must stay in its owner's list.
    await this.broker.deletePrincipal(device.pssp_client_id);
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

  private async provision(device: Device): Promise<string | undefined> {
    const topics = `/api/devices/${device.id}`;
    try {
      const { password } = await this.broker.provisionPrincipal({
        clientId: device.pssp_client_id,
        username: device.pssp_username,
        kind: "device",
        publishTopics: [`${topics}/heartbeat`, `${topics}/audio/chunks`],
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
