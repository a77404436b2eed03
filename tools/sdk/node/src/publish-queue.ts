// Publishes from acceptance to PUBACK: the buffer, the broker's window and resending.
import { InvalidRequestError, PsspError } from "./errors";
import { type Publication, setPublishId } from "./frames";
import { Change, Deferred, Queue } from "./queues";

const BATCH_BYTES = 2 ** 18;
const BOOKKEEPING_BYTES = 512; // About what an entry and its promise take, so empty payloads count.

/** The outcome of a publish. `sequence` is 0 at QoS 0 and for a duplicate. */
export interface Receipt {
  sequence: number;
  duplicate: boolean;
}

export interface Connack {
  keepAliveSeconds: number;
  maxPayloadBytes: number;
  maxUnackedPublishes: number;
  maxUnackedBytes: number;
  lastPublishId?: number;
}

interface Entry extends Publication {
  receipt: Deferred<Receipt>;
  /** Given at the first sending, and kept for every resend. */
  publishId: number;
}

/** Holds no socket or clock. */
export class PublishQueue {
  readonly changed = new Change();
  /** Set while the broker's storage is full. */
  paused = false;
  unfinished = 0;
  readonly #capacityBytes: number;
  readonly #live = new Queue<Entry>(); // QoS 0, which never waits for the window.
  readonly #queued = new Queue<Entry>();
  readonly #sent = new Map<number, Entry>();
  #limits = { maxPayloadBytes: 0, maxUnackedPublishes: 0, maxUnackedBytes: 0 };
  #usedBytes = 0;
  #sentBytes = 0;
  #lastId = 0;

  constructor(capacityBytes: number) {
    this.#capacityBytes = capacityBytes;
  }

  /** Below the mark at which a producer should wait: a quarter of the capacity. */
  get wantsMore(): boolean {
    return this.#usedBytes < this.#capacityBytes / 4;
  }

  add(publication: Publication): Promise<Receipt> {
    if (this.#usedBytes >= this.#capacityBytes) {
      throw new PsspError("buffer_full", "the publish buffer is full; await client.ready() first");
    }
    const { qos, payloadBytes, frame } = publication;
    const entry = { qos, payloadBytes, frame, receipt: new Deferred<Receipt>(), publishId: 0 };
    (qos ? this.#queued : this.#live).push(entry);
    this.#usedBytes += frame.length + BOOKKEEPING_BYTES;
    this.unfinished++;
    return entry.receipt.promise;
  }

  onConnected(connack: Connack): void {
    this.#limits = connack;
    this.#lastId = Math.max(this.#lastId, connack.lastPublishId ?? 0);
    this.paused = false;
    this.rewind(0);
  }

  /** Queues what was sent from this ID on again, in order and ahead of the rest. */
  rewind(firstId: number): void {
    for (const entry of [...this.#sent.values()].reverse()) {
      if (entry.publishId < firstId) return;
      this.#sent.delete(entry.publishId);
      this.#sentBytes -= entry.frame.length;
      this.#queued.unshift(entry);
    }
  }

  /** Returns the next batch that may be sent. */
  takeFrames(): Buffer[] {
    const frames: Buffer[] = [];
    for (let size = 0, entry; size < BATCH_BYTES && (entry = this.#live.shift());) {
      if (this.#refuseIfTooLarge(entry)) continue;
      frames.push(entry.frame);
      size += entry.frame.length;
      this.#finish(entry, { sequence: 0, duplicate: false });
    }
    for (let size = 0, entry; size < BATCH_BYTES && (entry = this.#nextInWindow());) {
      if (this.#refuseIfTooLarge(entry)) continue;
      entry.publishId ||= ++this.#lastId;
      setPublishId(entry, entry.publishId);
      this.#sent.set(entry.publishId, entry);
      this.#sentBytes += entry.frame.length;
      frames.push(entry.frame);
      size += entry.frame.length;
    }
    return frames;
  }

  settle(publishId: number, outcome: Receipt | PsspError): void {
    const entry = this.#sent.get(publishId);
    if (!entry) return;
    this.#sent.delete(publishId);
    this.#sentBytes -= entry.frame.length;
    this.#finish(entry, outcome);
  }

  failAll(error: PsspError): void {
    this.rewind(0);
    for (let entry; (entry = this.#queued.shift() ?? this.#live.shift());) {
      this.#finish(entry, error);
    }
  }

  #nextInWindow(): Entry | undefined {
    const next = this.#queued.peek();
    if (!next || this.paused || this.#sent.size >= this.#limits.maxUnackedPublishes) return;
    const fits = this.#sentBytes + next.frame.length <= this.#limits.maxUnackedBytes;
    return fits || this.#sent.size === 0 ? this.#queued.shift() : undefined;
  }

  // Decided at sending, because the limit can change with each connection.
  #refuseIfTooLarge(entry: Entry): boolean {
    const limit = this.#limits.maxPayloadBytes;
    if (entry.payloadBytes <= limit) return false;
    const problem = `the payload has ${entry.payloadBytes} bytes; the broker takes ${limit}`;
    this.#finish(entry, new InvalidRequestError("frame_too_large", problem));
    return true;
  }

  #finish(entry: Entry, outcome: Receipt | PsspError): void {
    this.#usedBytes -= entry.frame.length + BOOKKEEPING_BYTES;
    this.unfinished--;
    if (outcome instanceof PsspError) entry.receipt.reject(outcome);
    else entry.receipt.resolve(outcome);
    this.changed.announce();
  }
}
