// The spool's files: records are appended to the newest, and the oldest is deleted once the broker
// has all of its messages. One operation runs at a time.
import { randomBytes } from "node:crypto";
import { type FileHandle, mkdir, open, readdir, readFile, unlink } from "node:fs/promises";
import { dirname, join } from "node:path";

import { SpoolError } from "./errors";
import { lockSpool } from "./spool-lock";
import {
  decodeRecord,
  encodeRecord,
  hasRecordAfter,
  type Progress,
  type Row,
} from "./spool-records";

const FILE_BYTES = 2 ** 20; // A new file is begun once the newest has this many.
const FILE_NAME = /^[0-9]{12}\.spool$/;
const MESSAGE_OVERHEAD_BYTES = 50; // With a frame's own 14, as the other clients count.

interface SpoolFile {
  number: number;
  size: number;
  lastId: number;
  /** The records before this have been given out by `read`. */
  readThrough: number;
}

export function countedBytes(frame: Buffer): number {
  return frame.length + MESSAGE_OVERHEAD_BYTES;
}

export function newProducerId(): string {
  return randomBytes(16).toString("hex");
}

export function spoolFailure(directory: string, cause: unknown): SpoolError {
  if (cause instanceof SpoolError) return cause;
  const problem = cause instanceof Error ? cause.message : String(cause);
  return new SpoolError("spool_failed", `cannot use the spool in ${directory}: ${problem}`);
}

async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path, "r");
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Syncs the name of each new folder, or a power cut could take the whole spool. */
async function makeDirectory(directory: string): Promise<void> {
  const first = await mkdir(directory, { recursive: true, mode: 0o700 });
  for (let made = directory; first && made.startsWith(first); made = dirname(made)) {
    await withFile(dirname(made), (parent) => parent.sync());
  }
}

export class Spool {
  progress: Progress = { producerId: "", lastId: 0, sentThrough: 0, settledThrough: 0 };
  readonly atStart = { messages: 0, bytes: 0 };
  readonly #files: SpoolFile[] = [];
  #folder?: FileHandle;
  #newest?: FileHandle;
  #unlock?: () => void;

  private constructor(readonly directory: string) {}

  /** `directory` is absolute. */
  static async open(directory: string): Promise<Spool> {
    const spool = new Spool(directory);
    try {
      await makeDirectory(directory);
      spool.#folder = await open(directory, "r");
      spool.#unlock = await lockSpool(directory, spool.#folder);
      await spool.#recover();
      return spool;
    } catch (error) {
      await spool.close();
      throw spoolFailure(directory, error);
    }
  }

  /** Resolves once all of it is on disk. */
  async commit(rows: readonly Row[], progress: Progress): Promise<void> {
    let file = this.#files.at(-1);
    if (!file || file.size >= FILE_BYTES) {
      file = { number: (file?.number ?? 0) + 1, size: 0, lastId: 0, readThrough: 0 };
      await this.#openNewest(file);
      this.#files.push(file);
    }
    const record = encodeRecord(rows, progress, file.size);
    await this.#newest?.appendFile(record);
    await this.#newest?.datasync();
    file.size += record.length;
    file.lastId = progress.lastId;
    this.progress = progress;
    // The newest file stays, since its last record holds the progress.
    for (let oldest; (oldest = this.#files[0]) && oldest !== file;) {
      if (oldest.lastId > progress.settledThrough) break;
      await unlink(this.#path(oldest));
      this.#files.shift();
    }
  }

  /** Whether `read` has more to give. */
  get hasUnread(): boolean {
    return this.#files.some((file) => file.readThrough < file.size);
  }

  /** The next messages, each of them once, and at most one file's. */
  async read(): Promise<Row[]> {
    const file = this.#files.find(({ readThrough, size }) => readThrough < size);
    if (!file) return [];
    const start = file.readThrough;
    const bytes = Buffer.allocUnsafe(file.size - start);
    const { bytesRead } = await withFile(this.#path(file), (handle) =>
      handle.read(bytes, 0, bytes.length, start),
    );
    const rows: Row[] = [];
    while (file.readThrough < file.size) {
      const at = file.readThrough;
      const record = decodeRecord(bytes.subarray(at - start, bytesRead), at);
      if (!record) throw this.#damage(file, at);
      for (const row of record.rows) if (this.#isUnsettled(row)) rows.push(row);
      file.readThrough += record.size;
    }
    return rows;
  }

  async close(): Promise<void> {
    await this.#newest?.close();
    this.#unlock?.();
    await this.#folder?.close();
  }

  async #recover(): Promise<void> {
    const names = await readdir(this.directory);
    if (names.includes("spool.db")) {
      throw new Error("it was written by the C++ or Python client, which have another format");
    }
    for (const name of names.filter((each) => FILE_NAME.test(each)).sort()) {
      this.#files.push({ number: parseInt(name, 10), size: 0, lastId: 0, readThrough: 0 });
    }
    for (const file of this.#files) await this.#scan(file);
    // Only the last record says what is settled, so the counting takes a second pass.
    while (this.hasUnread) {
      for (const { frame } of await this.read()) {
        this.atStart.messages++;
        this.atStart.bytes += countedBytes(frame);
      }
    }
    for (const file of this.#files) file.readThrough = 0;
    const newest = this.#files.at(-1);
    if (newest) await this.#openNewest(newest);
    if (this.progress.producerId === "") {
      await this.commit([], { ...this.progress, producerId: newProducerId() });
    }
  }

  async #scan(file: SpoolFile): Promise<void> {
    const bytes = await readFile(this.#path(file));
    for (let record; (record = decodeRecord(bytes.subarray(file.size), file.size));) {
      this.progress = record.progress;
      file.size += record.size;
    }
    file.lastId = this.progress.lastId;
    if (file.size === bytes.length) return;
    if (file !== this.#files.at(-1) || hasRecordAfter(bytes, file.size)) {
      throw this.#damage(file, file.size);
    }
  }

  /** Cuts off a torn last write, and syncs what a killed process had written but not synced. */
  async #openNewest(file: SpoolFile): Promise<void> {
    await this.#newest?.close();
    this.#newest = await open(this.#path(file), "a", 0o600);
    await this.#newest.truncate(file.size);
    await this.#newest.sync();
    await this.#folder?.sync();
  }

  #isUnsettled(row: Row): boolean {
    return row.publishId > this.progress.settledThrough;
  }

  #damage(file: SpoolFile, position: number): Error {
    return new Error(`${this.#path(file)} is damaged at byte ${position}`);
  }

  #path({ number }: SpoolFile): string {
    return join(this.directory, `${String(number).padStart(12, "0")}.spool`);
  }
}
