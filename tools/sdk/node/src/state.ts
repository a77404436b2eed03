// What a client keeps across connections, and what each frame does to it.
import { closedError, type ErrorBody, errorFromBroker, type PsspError } from "./errors";
import {
  decodeJson,
  decodeMessage,
  decodePuback,
  encodeEmpty,
  type Frame,
  type Publication,
  Type,
} from "./frames";
import { Inbox, type Suback, type SubscribeOptions } from "./inbox";
import type { Link } from "./link";
import type { Gap } from "./message";
import { type Connack, PublishQueue, type Receipt } from "./publish-queue";
import { Publisher } from "./publisher";
import { Requests, type Response } from "./requests";
import type { Spool } from "./spool";
import { Spooler } from "./spooler";

export interface ClientStateObserver {
  onGap(gap: Gap): void;
  /** An error that no caller awaits: a refused QoS 0 publish, or storage that is full. */
  onNotice(error: unknown): void;
  /** The spool cannot be written, which ends the client. */
  onSpoolFailure(error: PsspError): void;
}

export interface PublishSettings {
  producerId: string;
  bufferBytes: number;
  spool?: Spool;
  spoolMaxBytes: number;
}

export class ClientState {
  readonly publishes: PublishQueue;
  readonly publisher: Publisher;
  /** From the latest CONNACK. */
  features: readonly string[] = [];
  /** The latest connection, or attempt at one, has ended. */
  unreachable = false;
  /** How many publishes were unfinished when the application closed it. */
  abandoned = 0;
  /** The error that ended it, if any. */
  failure?: PsspError;
  /** Whether the failure rejected a publish or a loop that the application was waiting on. */
  failureWasThrown = false;
  readonly #observer: ClientStateObserver;
  readonly #producerId: string;
  readonly #spooler?: Spooler;
  readonly #requests = new Requests();
  readonly #inboxes = new Set<Inbox>();
  readonly #byId = new Map<number, Inbox>();
  readonly #timers = new Set<NodeJS.Timeout>(); // All end with the connection.
  #link?: Link;
  #control: Buffer[] = [];
  #lastSubscriptionId = 0;
  #flushScheduled = false;
  #error?: PsspError;

  constructor(settings: PublishSettings, observer: ClientStateObserver) {
    this.publishes = new PublishQueue(settings.bufferBytes);
    this.#observer = observer;
    this.#producerId = settings.producerId;
    this.#spooler =
      settings.spool &&
      new Spooler(settings.spool, settings.spoolMaxBytes, {
        queue: this.publishes,
        onFed: () => this.flushSoon(),
        report: (error) => observer.onNotice(error),
        fail: (error) => {
          this.#error = this.failure = error;
          observer.onSpoolFailure(error);
        },
      });
    this.publisher = new Publisher(this.publishes, this.#spooler);
  }

  get producerId(): string {
    return this.#spooler?.producerId ?? this.#producerId;
  }

  /** Why it takes no more: it was closed, or it failed. */
  get error(): PsspError | undefined {
    return this.#error;
  }

  get online(): boolean {
    return this.#link !== undefined;
  }

  publish(publication: Publication): Promise<Receipt> {
    if (this.#error) throw this.#error;
    this.flushSoon();
    return this.publisher.add(publication);
  }

  subscribe(filter: string, options: SubscribeOptions): Inbox {
    if (this.#error) throw this.#error;
    const inbox = new Inbox(filter, options, {
      send: (frame) => this.send(frame),
      writeNow: () => this.#writeControlNow(),
      onGap: (gap) => this.#observer.onGap(gap),
      report: (error) => this.#observer.onNotice(error),
      onEnded: (ended) => {
        this.#inboxes.delete(ended);
        this.#byId.delete(ended.subscriptionId);
      },
    });
    this.#inboxes.add(inbox);
    this.#attach(inbox);
    return inbox;
  }

  request(op: string, members: object, timeoutMs: number): Promise<Response> {
    if (this.#error) throw this.#error;
    this.flushSoon();
    return this.#requests.exchange(op, members, timeoutMs);
  }

  /** Queues a frame that means something only on the current connection. */
  send(frame: Buffer): void {
    if (!this.#link) return;
    this.#control.push(frame);
    this.flushSoon();
  }

  /** All that one pass of the event loop produces goes out in one write. */
  flushSoon(): void {
    if (this.#flushScheduled) return;
    this.#flushScheduled = true;
    setImmediate(() => {
      this.#flushScheduled = false;
      if (!this.#link?.writable) return;
      const frames = this.#control.concat(this.#requests.takeFrames(), this.publishes.takeFrames());
      this.#control = [];
      if (frames.length === 0) return;
      this.#link.send(Buffer.concat(frames));
      this.flushSoon();
    });
  }

  /** Sends the last acknowledgements and DISCONNECT; nothing is sent after them. */
  sayFarewell(): void {
    this.#link?.send(Buffer.concat([...this.#control, encodeEmpty(Type.DISCONNECT)]));
    this.onDisconnected();
  }

  onConnected(link: Link, connack: Connack): void {
    this.#spooler?.onConnected(connack.lastPublishId ?? 0);
    this.unreachable = false;
    this.#link = link;
    this.features = connack.features ?? [];
    this.#lastSubscriptionId = 0;
    this.publishes.onConnected(connack);
    for (const inbox of this.#inboxes) this.#attach(inbox);
    this.flushSoon();
  }

  onDisconnected(): void {
    this.#link = undefined;
    this.unreachable = true;
    this.#spooler?.onDisconnected();
    this.publishes.changed.announce();
    this.#control = [];
    this.#byId.clear();
    for (const timer of this.#timers) clearTimeout(timer);
    this.#timers.clear();
    this.#requests.onDisconnected();
    for (const inbox of this.#inboxes) inbox.onDisconnected();
  }

  /** Follows `onDisconnected` if there will be another attempt. */
  onReconnecting(): void {
    for (const inbox of this.#inboxes) inbox.onReconnecting();
  }

  async onEnded(cause?: PsspError): Promise<void> {
    this.failure ??= cause;
    this.#error = this.failure ?? closedError();
    if (this.#spooler) await this.#spooler.stop();
    const error = this.failure;
    if (!error) this.abandoned = this.publishes.unfinished;
    this.failureWasThrown =
      this.publishes.unfinished > 0 || [...this.#inboxes].some((inbox) => inbox.isIterated);
    this.publishes.failAll(this.#error);
    this.#requests.failAll(this.#error);
    for (const inbox of this.#inboxes) inbox.onEnded(inbox.suback ? error : this.#error);
  }

  /** Skips the types that it does not know. */
  onFrame(frame: Frame): void {
    switch (frame.type) {
      case Type.MESSAGE: {
        const delivery = decodeMessage(frame);
        this.#byId.get(delivery.subscriptionId)?.onMessage(delivery);
        break;
      }
      case Type.PUBACK:
        for (const { publishId, sequence } of decodePuback(frame.body)) {
          this.publishes.settle(publishId, { sequence, duplicate: sequence === 0 });
        }
        this.flushSoon();
        break;
      case Type.SUBACK:
        this.#onSuback(decodeJson(frame) as Suback);
        break;
      case Type.UNSUBACK:
        this.#byId.get((decodeJson(frame) as { subscriptionId: number }).subscriptionId)?.onEnded();
        break;
      case Type.GAP: {
        const { subscriptionId, ...gap } = decodeJson(frame) as Gap & { subscriptionId: number };
        const inbox = this.#byId.get(subscriptionId);
        if (inbox) this.#observer.onGap({ ...gap, filter: inbox.filter });
        break;
      }
      case Type.END: {
        const { subscriptionId, of } = decodeJson(frame) as { subscriptionId: number; of: string };
        this.#byId.get(subscriptionId)?.onEndMarker(of);
        break;
      }
      case Type.RESPONSE:
        this.#requests.onResponse(decodeJson(frame) as Response);
        this.flushSoon();
        break;
      case Type.ERROR:
        this.#onRefusal(decodeJson(frame) as ErrorBody);
        break;
    }
  }

  #writeControlNow(): boolean {
    if (this.#control.length === 0 || !this.#link?.writable) return false;
    this.#link.send(Buffer.concat(this.#control));
    this.#control = [];
    return true;
  }

  #onSuback(suback: Suback): void {
    const { subscriptionId, ackTimeoutSeconds } = suback;
    this.#byId.get(subscriptionId)?.onSuback(suback);
    if (ackTimeoutSeconds) this.#keepWaiting(subscriptionId, (ackTimeoutSeconds * 1000) / 3);
  }

  #keepWaiting(subscriptionId: number, intervalMs: number): void {
    const inbox = this.#byId.get(subscriptionId);
    inbox?.onWaitDue();
    if (inbox) this.#after(intervalMs, () => this.#keepWaiting(subscriptionId, intervalMs));
  }

  #onRefusal(body: ErrorBody): void {
    const error = errorFromBroker(body);
    const { subscriptionId, publishId, retryAfterMs } = body;
    if (subscriptionId !== undefined) {
      const inbox = this.#byId.get(subscriptionId);
      this.#byId.delete(subscriptionId);
      if (retryAfterMs === undefined) {
        inbox?.onEnded(error);
      } else if (inbox) {
        inbox.onDisconnected();
        this.#after(retryAfterMs, () => this.#attach(inbox));
      }
    } else if (publishId === undefined) {
      this.#observer.onNotice(error);
    } else if (retryAfterMs === undefined) {
      this.publishes.settle(publishId, error);
      this.flushSoon();
    } else {
      this.publishes.rewind(publishId);
      this.publishes.paused = true;
      this.#after(retryAfterMs, () => {
        this.publishes.paused = false;
        this.flushSoon();
      });
      this.#observer.onNotice(error);
    }
  }

  #attach(inbox: Inbox): void {
    if (!this.#link || !this.#inboxes.has(inbox)) return;
    this.#byId.set(++this.#lastSubscriptionId, inbox);
    inbox.onConnected(this.#lastSubscriptionId, this.features);
  }

  #after(delayMs: number, action: () => void): void {
    if (!this.#link) return;
    const timer = setTimeout(
      () => {
        this.#timers.delete(timer);
        action();
      },
      Math.max(delayMs, 10),
    );
    this.#timers.add(timer);
  }
}
