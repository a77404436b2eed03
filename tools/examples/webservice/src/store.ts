// Which user owns which device. A file for each device and a rename for each change, so that
// several processes can share the folder. A real service would use a table in its own database.
//
//   pending/ID        a principal that may exist in the broker, and that nobody owns yet
//   users/HASH/ID     a device that its user has been given
import { mkdir, open, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { join } from "node:path";

import { sha256 } from "./users";

export interface Device {
  id: string;
  name: string;
  created_at: string;
  pssp_client_id: string;
  pssp_username: string;
}

const DEVICE_ID = /^[0-9a-f]{32}$/;

async function ifPresent<T>(operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}

/** Syncs a folder, or writes a new file and syncs that. */
async function sync(path: string, content?: string): Promise<void> {
  const file = await open(path, content === undefined ? "r" : "wx", 0o600);
  try {
    if (content !== undefined) await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
}

export class DeviceStore {
  private constructor(
    private readonly pending: string,
    private readonly users: string,
  ) {}

  static async open(folder: string): Promise<DeviceStore> {
    const store = new DeviceStore(join(folder, "pending"), join(folder, "users"));
    await mkdir(store.pending, { recursive: true, mode: 0o700 });
    await mkdir(store.users, { recursive: true, mode: 0o700 });
    return store;
  }

  async addPending(device: Device): Promise<void> {
    await sync(join(this.pending, device.id), JSON.stringify(device));
    await sync(this.pending);
  }

  /** Gives a pending device to a user. Fails if it has been condemned meanwhile. */
  async assign(id: string, user: string): Promise<void> {
    if (await mkdir(this.folderOf(user), { recursive: true, mode: 0o700 })) await sync(this.users);
    await rename(join(this.pending, id), join(this.folderOf(user), id));
    await sync(this.folderOf(user));
  }

  /** Returns the devices that have been pending since before then, and bars their assignment. */
  async condemnPending(beforeUnixMs: number): Promise<string[]> {
    const condemned: string[] = [];
    for (const name of await readdir(this.pending)) {
      const id = name.replace(/\.condemned$/, "");
      const path = join(this.pending, name);
      const status = DEVICE_ID.test(id) ? await ifPresent(stat(path)) : undefined;
      if (!status || status.mtimeMs >= beforeUnixMs) continue;
      if (await ifPresent(rename(path, this.condemnedPath(id)).then(() => true)))
        condemned.push(id);
    }
    return condemned;
  }

  async removePending(id: string): Promise<void> {
    await rm(join(this.pending, id), { force: true });
    await rm(this.condemnedPath(id), { force: true });
  }

  /** Looks only among this user's devices. */
  async find(user: string, id: string): Promise<Device | undefined> {
    if (!DEVICE_ID.test(id)) return undefined;
    const text = await ifPresent(readFile(join(this.folderOf(user), id), "utf8"));
    return text === undefined ? undefined : (JSON.parse(text) as Device);
  }

  async list(user: string): Promise<Device[]> {
    const ids = (await ifPresent(readdir(this.folderOf(user)))) ?? [];
    const devices = await Promise.all(ids.map((id) => this.find(user, id)));
    return devices
      .filter((device) => device !== undefined)
      .sort((a, b) => a.created_at.localeCompare(b.created_at));
  }

  async remove(user: string, device: Device): Promise<void> {
    await rm(join(this.folderOf(user), device.id), { force: true });
    await sync(this.folderOf(user));
  }

  private folderOf(user: string): string {
    return join(this.users, sha256(user));
  }

  private condemnedPath(id: string): string {
    return join(this.pending, `${id}.condemned`);
  }
}
