// Publishes from acceptance to PUBACK: the buffer, the broker's window and resending.
import { InvalidRequestError, PsspError, unsupported } from "./errors";
import { isRetained, type Publication, setExpiry, setPublishId, topicOfExpiring } from "./frames";
import { Change, Deferred, Queue } from "./queues";

const BATCH_BYTES = 2 ** 18;
/** About what an entry and its promise take, so that empty payloads count too. */
export const BOOKKEEPING_BYTES = 512;

/** The outcome of a publish. `sequence` is 0 at QoS 0, for a duplicate and with a spool. */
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
  features?: string[];
}

interface Entry extends Publication {
  /** A message from the spool has a function instead, and the spool counts it. */
  observer: Deferred<Receipt> | ((outcome: Receipt | PsspError) => void);
}

// Spelt out, because copying by a spread is several times slower.
function entryOf(publication: Publication, observer: Entry["observer"]): Entry {
  const { qos, payloadBytes, frame, publishId, expirySeconds, expiresAt } = publication;
  return { qos, payloadBytes, frame, publishId, expirySeconds, expiresAt, observer };
}

/** Holds no socket or timer. */
export class PublishQueue {
  readonly changed = new Change();
  /** Set while the broker's storage is full. */
  paused = false;
  unfinished = 0;
  usedBytes = 0;
  /** The highest ID that the broker has stored. */
  mark = 0;
  readonly #live = new Queue<Entry>(); // QoS 0, which never waits for the window.
  readonly #queued = new Queue<Entry>();
  readonly #sent = new Map<number, Entry>();
  #limits = { maxPayloadBytes: Infinity, maxUnackedPublishes: 0, maxUnackedBytes: 0 };
  #mayRetain = true;
  #sentBytes = 0;
  #lastId = 0;
  #deferredId = 0; // After `storage_full`, the broker drops all until this one comes again.

  constructor(readonly capacityBytes: number) {}

  add(publication: Publication): Promise<Receipt> {
    const receipt = new Deferred<Receipt>();
    (publication.qos ? this.#queued : this.#live).push(entryOf(publication, receipt));
    this.usedBytes += publication.frame.length + BOOKKEEPING_BYTES;
    this.unfinished++;
    return receipt.promise;
  }

  /** `onSettled` is not called if the client ends first: the message then stays in the spool. */
  addSpooled(publication: Publication, onSettled: (outcome: Receipt | PsspError) => void): void {
    this.#queued.push(entryOf(publication, onSettled));
  }

  /** Why the broker of the latest connection, if there has been one, cannot take it. */
  termsError(publication: Publication): PsspError | undefined {
    if (!this.#mayRetain && isRetained(publication)) return unsupported("retained");
    const { payloadBytes } = publication;
    const limit = this.#limits.maxPayloadBytes;
    if (payloadBytes <= limit) return undefined;
    const problem = `the payload has ${payloadBytes} bytes; the broker takes ${limit}`;
    return new InvalidRequestError("frame_too_large", problem);
  }

  onConnected(connack: Connack): void {
    this.#limits = connack;
    this.#mayRetain = connack.features?.includes("retained") ?? false;
    this.mark = connack.lastPublishId ?? 0;
    this.#lastId = Math.max(this.#lastId, this.mark);
    this.paused = false;
    this.rewind(0);
  }

  /** Queues what was sent from this ID on again, in order and ahead of the rest. */
  rewind(firstId: number): void {
    this.#deferredId = firstId;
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
      if (this.#refuseIfAgainstTerms(entry)) continue;
      frames.push(entry.frame);
      size += entry.frame.length;
      this.#finish(entry, { sequence: 0, duplicate: false });
    }
    for (let size = 0, entry; size < BATCH_BYTES && (entry = this.#nextInWindow());) {
      if (this.#refuseIfAgainstTerms(entry) || this.#refuseIfExpired(entry)) continue;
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
    if (!(outcome instanceof PsspError)) this.mark = Math.max(this.mark, publishId);
    this.#finish(entry, outcome);
  }

  failAll(error: PsspError): void {
    this.rewind(0);
    for (let entry; (entry = this.#queued.shift() ?? this.#live.shift());) {
      if (entry.observer instanceof Deferred) this.#finish(entry, error);
    }
    this.changed.announce();
  }

  #nextInWindow(): Entry | undefined {
    const next = this.#queued.peek();
    if (!next || this.paused || this.#sent.size >= this.#limits.maxUnackedPublishes) return;
    const fits = this.#sentBytes + next.frame.length <= this.#limits.maxUnackedBytes;
    return fits || this.#sent.size === 0 ? this.#queued.shift() : undefined;
  }

  // Decided at sending, because the terms can change with each connection.
  #refuseIfAgainstTerms(entry: Entry): boolean {
    const error = this.termsError(entry);
    if (error) this.#finish(entry, error);
    return error !== undefined;
  }

  /** Otherwise shortens its expiry to what is left. */
  #refuseIfExpired(entry: Entry): boolean {
    if (entry.expiresAt === undefined) return false;
    const leftSeconds = Math.ceil((entry.expiresAt - performance.now()) / 1000);
    const awaited = entry.publishId !== 0 && entry.publishId === this.#deferredId;
    if (leftSeconds <= 0 && !awaited) {
      const problem = `a message for ${topicOfExpiring(entry)} expired before it could be sent`;
      this.#finish(entry, new PsspError("expired", problem));
      return true;
    }
    setExpiry(entry, Math.max(1, Math.min(leftSeconds, entry.expirySeconds)));
    return false;
  }

  #finish({ observer, frame }: Entry, outcome: Receipt | PsspError): void {
    if (observer instanceof Deferred) {
      this.usedBytes -= frame.length + BOOKKEEPING_BYTES;
      this.unfinished--;
      if (outcome instanceof PsspError) observer.reject(outcome);
      else observer.resolve(outcome);
    } else {
      observer(outcome);
    }
    this.changed.announce();
  }
}
