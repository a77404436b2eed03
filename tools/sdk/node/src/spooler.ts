// Writes publishes to the device's disk, and feeds them from there to the queue. All that arrives
// during one sync shares the next.
import { NetworkError, PsspError, SpoolError } from "./errors";
import { decodePublish, type Publication } from "./frames";
import { BOOKKEEPING_BYTES, type PublishQueue, type Receipt } from "./publish-queue";
import { Change, Deferred, Queue } from "./queues";
import { countedBytes, newProducerId, type Spool, spoolFailure } from "./spool";
import type { Row } from "./spool-records";

const FEED_BYTES = 2 ** 20; // More is read while less than this awaits the broker's answer.
const COMMIT_BYTES = 2 ** 20;
// What is settled is noted with the next publish, and gets a sync of its own only after this long.
const NOTE_SETTLED_AFTER_MS = 1000;

interface Unwritten extends Row {
  receipt: Deferred<Receipt>;
}

interface Fed {
  publishId: number;
  countedBytes: number;
  settled: boolean;
}

export interface SpoolerOwner {
  queue: PublishQueue;
  onFed(): void;
  report(error: PsspError): void;
  fail(error: PsspError): void;
}

export class Spooler {
  producerId: string;
  /** Those that are still being written count. */
  unsettled: number;
  unwrittenBytes = 0;
  readonly #spool: Spool;
  readonly #maxBytes: number;
  readonly #owner: SpoolerOwner;
  readonly #work = new Change();
  readonly #unwritten = new Queue<Unwritten>();
  readonly #fed = new Queue<Fed>();
  readonly #finished: Promise<void>;
  #usedBytes: number;
  #fedBytes = 0;
  #lastAcceptedId: number;
  #settledThrough: number;
  #noteTimer?: NodeJS.Timeout;
  #noteIsDue = false;
  #lastWasExpired = false;
  #online = false;
  #stopping = false;

  constructor(spool: Spool, maxBytes: number, owner: SpoolerOwner) {
    this.#spool = spool;
    this.#maxBytes = maxBytes;
    this.#owner = owner;
    this.producerId = spool.progress.producerId;
    this.unsettled = spool.atStart.messages;
    this.#usedBytes = spool.atStart.bytes;
    this.#lastAcceptedId = spool.progress.lastId;
    this.#settledThrough = spool.progress.settledThrough;
    this.#finished = this.#run();
  }

  get lastId(): number {
    return this.#spool.progress.lastId;
  }

  add({ publishId: chosenId, frame }: Publication): Promise<Receipt> {
    const publishId = chosenId || this.#lastAcceptedId + 1;
    if (publishId <= this.#lastAcceptedId) return Promise.resolve({ sequence: 0, duplicate: true });
    if (this.#usedBytes + countedBytes(frame) > this.#maxBytes) {
      const limit = `has no room for this message within its ${this.#maxBytes} bytes`;
      throw new SpoolError("spool_full", `the spool in ${this.#spool.directory} ${limit}`);
    }
    const receipt = new Deferred<Receipt>();
    this.#unwritten.push({ publishId, spooledUnixMs: Date.now(), frame, receipt });
    this.#lastAcceptedId = publishId;
    this.#usedBytes += countedBytes(frame);
    this.unwrittenBytes += frame.length + BOOKKEEPING_BYTES;
    this.unsettled++;
    this.#work.announce();
    return receipt.promise;
  }

  onConnected(mark: number): void {
    if (mark > this.#spool.progress.sentThrough) {
      // The broker would take new messages for ones that it has, and drop them.
      this.producerId = newProducerId();
      throw new NetworkError(
        "connection_failed",
        `the spool in ${this.#spool.directory} is a copy of one that went on without it, ` +
          "so it takes a new producer ID",
      );
    }
    this.#online = true;
    this.#work.announce();
  }

  onDisconnected(): void {
    this.#online = false;
  }

  /** Writes what it has accepted, and closes the files. */
  stop(): Promise<void> {
    this.#stopping = true;
    this.#work.announce();
    return this.#finished;
  }

  async #run(): Promise<void> {
    try {
      while (!this.#stopping || this.#mustCommit()) {
        if (!this.#mustCommit() && !this.#mustFeed()) await this.#work.wait();
        if (this.#mustCommit()) await this.#commit();
        if (this.#mustFeed()) this.#feed(await this.#spool.read());
      }
    } catch (cause) {
      // After a failed write or sync the file's state is unknown, so nothing more is promised.
      const error = spoolFailure(this.#spool.directory, cause);
      this.#owner.fail(error);
      for (let row; (row = this.#unwritten.shift());) row.receipt.reject(error);
      this.unwrittenBytes = 0;
    } finally {
      clearTimeout(this.#noteTimer);
      await this.#spool.close();
    }
  }

  #mustCommit(): boolean {
    const saved = this.#spool.progress;
    if (this.#unwritten.length > 0 || this.producerId !== saved.producerId) return true;
    if (this.#online && saved.sentThrough < saved.lastId) return true;
    return (this.#noteIsDue || this.#stopping) && this.#settledThrough > saved.settledThrough;
  }

  #mustFeed(): boolean {
    const { producerId, sentThrough, lastId } = this.#spool.progress;
    const maySend = this.#online && producerId === this.producerId && sentThrough === lastId;
    return maySend && this.#fedBytes < FEED_BYTES && this.#spool.hasUnread;
  }

  async #commit(): Promise<void> {
    const rows: Unwritten[] = [];
    for (let size = 0, row; size < COMMIT_BYTES && (row = this.#unwritten.shift());) {
      rows.push(row);
      size += countedBytes(row.frame);
    }
    const lastId = rows.at(-1)?.publishId ?? this.lastId;
    clearTimeout(this.#noteTimer);
    this.#noteTimer = undefined;
    this.#noteIsDue = false;
    try {
      await this.#spool.commit(rows, {
        producerId: this.producerId,
        lastId,
        sentThrough: this.#online ? lastId : this.#spool.progress.sentThrough,
        settledThrough: this.#settledThrough,
      });
    } catch (error) {
      for (const row of rows.reverse()) this.#unwritten.unshift(row);
      throw error;
    }
    for (const { frame, receipt } of rows) {
      this.unwrittenBytes -= frame.length + BOOKKEEPING_BYTES;
      receipt.resolve({ sequence: 0, duplicate: false });
    }
    this.#owner.queue.changed.announce();
  }

  #feed(rows: readonly Row[]): void {
    for (const { publishId, spooledUnixMs, frame } of rows) {
      const publication = decodePublish(frame, publishId);
      if (publication.expirySeconds) {
        const ageMs = Math.max(Date.now() - spooledUnixMs, 0);
        publication.expiresAt = performance.now() + publication.expirySeconds * 1000 - ageMs;
      }
      const fed = { publishId, countedBytes: countedBytes(frame), settled: false };
      this.#fed.push(fed);
      this.#fedBytes += fed.countedBytes;
      this.#owner.queue.addSpooled(publication, (outcome) => this.#settle(fed, outcome));
    }
    this.#owner.onFed();
  }

  #settle(fed: Fed, outcome: Receipt | PsspError): void {
    const expired = outcome instanceof PsspError && outcome.code === "expired";
    // A long outage can expire very many, so a run of them is reported once.
    if (outcome instanceof PsspError && !(expired && this.#lastWasExpired)) {
      this.#owner.report(outcome);
    }
    this.#lastWasExpired = expired;
    fed.settled = true;
    for (let oldest; (oldest = this.#fed.peek())?.settled; this.#fed.shift()) {
      this.#settledThrough = oldest.publishId;
      this.#fedBytes -= oldest.countedBytes;
      this.#usedBytes -= oldest.countedBytes;
      this.unsettled--;
    }
    this.#noteTimer ??= setTimeout(() => {
      this.#noteIsDue = true;
      this.#work.announce();
    }, NOTE_SETTLED_AFTER_MS).unref();
    this.#work.announce();
  }
}
