// Keeps a second client out of a spool. Node has no file locks, but the kernel closes a listening
// socket with its process: so each client listens in the folder, and tries the others' sockets.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { type FileHandle, readdir, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";

import { SpoolError } from "./errors";

const PREFIX = "lock-";

async function isAlive(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "");
  } finally {
    socket.destroy();
  }
}

/** Resolves to the function that releases the lock. `folder` must stay open until then. */
export async function lockSpool(directory: string, folder: FileHandle): Promise<() => void> {
  // A socket's path may have only about 100 bytes.
  const base = process.platform === "linux" ? `/proc/self/fd/${folder.fd}` : directory;
  const own = PREFIX + randomBytes(8).toString("hex");
  const server = createServer((socket) => socket.destroy());
  await once(server.listen({ path: `${base}/${own}`, exclusive: true }).unref(), "listening");
  try {
    // Listening comes first, so of two that start together at least one sees the other.
    for (const name of await readdir(directory)) {
      if (!name.startsWith(PREFIX) || name === own) continue;
      if (await isAlive(`${base}/${name}`)) {
        throw new SpoolError("spool_in_use", `another client is using the spool in ${directory}`);
      }
      await rm(`${base}/${name}`, { force: true });
    }
  } catch (error) {
    server.close();
    throw error;
  }
  return () => void server.close();
}
