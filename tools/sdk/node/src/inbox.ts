// One subscription across connections: its buffer, its unsettled deliveries and its end.
import { randomUUID } from "node:crypto";

import { invalidRequest, NetworkError, type PsspError, unsupported } from "./errors";
import {
  type Delivery,
  encodeAck,
  encodeJson,
  encodeNack,
  encodeWait,
  type Json,
  Type,
} from "./frames";
import { type Gap, Message, type NackOptions } from "./message";
import { Change, Deferred, Queue } from "./queues";

const LIVE_BUFFER_BYTES = 16 * 2 ** 20;
const BOOKKEEPING_BYTES = 256;
// A group's worker writes its answers ahead of the usual batch at most this often. So a crash repeats no more
// finished work than this, and quick handlers still share their writes.
const ANSWER_LAG_MS = 1;
// Each of these members of SUBSCRIBE needs the feature of the same name.
const FEATURE_MEMBERS = ["retained", "temporary", "until"];

type Position = { offset: number } | { time: Date | number };
/** The `of` of an END. It waits in the buffer, behind the messages that came before it. */
type EndMarker = "retained" | "until";

export interface SubscribeOptions {
  qos?: 0 | 1;
  /** Names a broadcast cursor, so it is required at QoS 1 without `group` or `temporary`. */
  workerId?: string;
  group?: string;
  from?: "resume" | "latest" | "earliest" | Position;
  ifNew?: "latest" | "earliest";
  /** Begins with the retained value of each topic, and does so again after a reconnect. */
  retained?: boolean;
  /** Called once all of those values have been handed out. */
  onRetainedEnd?: () => void;
  /** Its cursor is not stored, and ends with the connection. */
  temporary?: boolean;
  /** It ends after the last message up to here, inclusive. */
  until?: "now" | Position;
  /** Called for each message, which is acknowledged when it returns and refused if it throws. */
  callback?: (message: Message) => unknown;
  /** How many callbacks may run at once. Default: 1. */
  concurrency?: number;
  /** Default: `concurrency` if that or `group` is given, and otherwise the broker's. */
  maxInflight?: number;
  maxInflightBytes?: number;
  /** Leaves every `ack` to the application. */
  manualAck?: boolean;
  /** The delay after a first failure, which doubles with each attempt, and its ceiling. */
  backoffMs?: readonly [first: number, longest: number];
}

export interface Suback {
  subscriptionId: number;
  resumed: boolean;
  shareGroup?: string;
  ackTimeoutSeconds?: number;
  untilOffset?: number;
}

export interface InboxOwner {
  send(frame: Buffer): void;
  /** Offers the socket what `send` has queued. False if that was nothing. */
  writeNow(): boolean;
  onGap(gap: Gap): void;
  report(error: unknown): void;
  onEnded(inbox: Inbox): void;
}

function positionToJson(position?: string | Position): unknown {
  const isTime = typeof position === "object" && "time" in position;
  return isTime ? { time: Number(position.time) } : position;
}

function firstMembers(filter: string, options: SubscribeOptions): Json {
  const { qos = 1, workerId, group, from, concurrency = 1 } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > 65_535) {
    throw invalidRequest("concurrency must be a whole number from 1 to 65535");
  }
  // An older broker refuses a member that it does not know, even if it is false.
  const additions = {
    retained: options.retained ? true : undefined,
    temporary: options.temporary ? true : undefined,
    until: positionToJson(options.until),
  };
  if (qos === 0) return { filter, qos, shareGroup: group, ...additions };
  // A group owns the cursor, so any name will do. A broadcast cursor is found by it.
  if (workerId === undefined && group === undefined && !options.temporary) {
    throw invalidRequest("QoS 1 needs a group, or a workerId to resume under");
  }
  return {
    filter,
    qos,
    shareGroup: group,
    workerID: workerId ?? randomUUID(),
    from: positionToJson(from),
    ifNew: options.ifNew,
    maxInflight: options.maxInflight ?? (group === undefined ? options.concurrency : concurrency),
    maxInflightBytes: options.maxInflightBytes,
    ...additions,
  };
}

function liveBytes({ payload, topic, rawHeaders }: Message): number {
  const fixed = payload.length + topic.length + BOOKKEEPING_BYTES;
  return rawHeaders.reduce((sum, [name, value]) => sum + name.length + value.length, fixed);
}

/** Holds no socket or timer. */
export class Inbox {
  readonly subscribed = new Deferred<void>();
  /** Resolves to the error that ended it, if any. */
  readonly ended = new Deferred<PsspError | undefined>();
  suback?: Suback;
  /** 0 while the current connection does not know it. */
  subscriptionId = 0;
  /** Whether a `for await` loop has been begun on it. */
  isIterated = false;
  /** QoS 0: gets each message at once, instead of `receive`. */
  sink?: (message: Message) => void;
  readonly #owner: InboxOwner;
  readonly #members: Json;
  readonly #changed = new Change();
  readonly #buffer = new Queue<Message | EndMarker>();
  // Delivery IDs live only here and go with their connection, so a message from an earlier one
  // has no number that could name another.
  readonly #unsettled = new Map<Message, number>();
  readonly #inHand = new Set<Message>();
  #features: readonly string[] = [];
  #bufferedLiveBytes = 0;
  #droppedLive = 0;
  #nextWriteAt = 0;
  #state: "active" | "stopping" | "ended" = "active";
  #forget = false;
  #error?: PsspError;

  constructor(
    readonly filter: string,
    readonly options: SubscribeOptions,
    owner: InboxOwner,
  ) {
    this.#owner = owner;
    this.#members = firstMembers(filter, options);
    encodeJson(Type.SUBSCRIBE, { ...this.#members, subscriptionId: 2 ** 32 });
  }

  /** Returns the next message, or undefined at the end. */
  async receive(): Promise<Message | undefined> {
    for (;;) {
      this.#reportDrops();
      const message = this.#buffer.shift();
      if (typeof message === "string") {
        this.#pass(message);
        continue;
      }
      if (message) {
        if (message.qos) this.#inHand.add(message);
        else this.#bufferedLiveBytes -= liveBytes(message);
        return message;
      }
      if (this.#error) throw this.#error;
      if (this.#state !== "active") return undefined;
      await this.#changed.wait();
    }
  }

  /** Called just before a handler, which may kill the process and must not take finished work. */
  writeAnswers(): void {
    if (this.suback?.shareGroup === undefined || performance.now() < this.#nextWriteAt) return;
    if (this.#owner.writeNow()) this.#nextWriteAt = performance.now() + ANSWER_LAG_MS;
  }

  ack(message: Message): boolean {
    const deliveryId = this.#release(message);
    if (deliveryId) this.#owner.send(encodeAck(this.subscriptionId, deliveryId));
    return deliveryId !== 0;
  }

  nack(message: Message, { delayMs, attempted = true, reason }: NackOptions): boolean {
    const [first, longest] = this.options.backoffMs ?? [1000, 60_000];
    const delay = delayMs ?? Math.min(first * 2 ** Math.min(message.attempt - 1, 32), longest);
    const deliveryId = this.#release(message);
    if (!deliveryId) return false;
    const text = this.#features.includes("nackReason") ? reason : undefined;
    this.#owner.send(encodeNack(this.subscriptionId, deliveryId, delay, attempted, text));
    return true;
  }

  /** Unsubscribes. With `drain`, what the application has in hand can still be settled. */
  stop(drain: boolean, forget = false): void {
    if (this.#state === "ended" || (drain && this.#state === "stopping")) return;
    this.#state = "stopping";
    this.#forget ||= forget;
    if (this.subscriptionId) this.#sendUnsubscribe(drain);
    if (drain) for (const message of this.#bufferedDeliveries()) this.#handBack(message);
    this.#discardBufferedDeliveries();
    if (!this.subscriptionId && !this.#forget) this.onEnded();
    this.#changed.announce();
  }

  /** Resolves once the application has settled all that it took. */
  async idle(): Promise<void> {
    while (this.#inHand.size > 0) await this.#changed.wait();
  }

  onConnected(subscriptionId: number, features: readonly string[] = []): void {
    this.subscriptionId = subscriptionId;
    this.#features = features;
    const missing = FEATURE_MEMBERS.find((name) => this.#members[name] && !features.includes(name));
    if (missing) {
      this.onEnded(unsupported(missing));
      return;
    }
    this.#owner.send(encodeJson(Type.SUBSCRIBE, { ...this.#members, subscriptionId }));
    // A cursor can be forgotten only through a subscription.
    if (this.#state === "stopping") this.#sendUnsubscribe(false);
  }

  onDisconnected(): void {
    this.subscriptionId = 0;
    this.#unsettled.clear();
    this.#discardBufferedDeliveries();
    if (this.#state === "stopping" && !this.#forget) this.onEnded();
  }

  /** Another connection would not find a temporary cursor again. */
  onReconnecting(): void {
    if (!this.suback || !this.options.temporary) return;
    this.onEnded(
      new NetworkError("connection_lost", "a temporary cursor ends with its connection"),
    );
  }

  onEndMarker(of: string): void {
    if (this.#state !== "active" || (of !== "retained" && of !== "until")) return;
    this.#buffer.push(of);
    this.#changed.announce();
  }

  onSuback(suback: Suback): void {
    if (!this.suback) {
      this.suback = suback;
      this.#members.from = undefined;
      // Or "now" would move with each reconnect.
      if (suback.untilOffset !== undefined) this.#members.until = { offset: suback.untilOffset };
      this.subscribed.resolve();
    } else if (!suback.resumed && this.#state === "active") {
      const reason = this.options.qos === 0 ? "reconnected" : "not_resumed";
      this.#owner.onGap({ filter: this.filter, reason });
    }
  }

  onMessage(delivery: Delivery): void {
    const message = new Message(delivery, this);
    if (this.sink) {
      this.sink(message);
      return;
    }
    if (message.qos) {
      this.#unsettled.set(message, delivery.deliveryId);
      if (this.#state !== "active") {
        this.#handBack(message);
        return;
      }
      this.#dropDeliveryTakenBack();
    } else if (this.#bufferedLiveBytes < LIVE_BUFFER_BYTES) {
      this.#bufferedLiveBytes += liveBytes(message);
    } else {
      // Not reading the socket instead would stall a handler that awaits its own publish.
      this.#droppedLive++;
      return;
    }
    this.#buffer.push(message);
    this.#changed.announce();
  }

  /** Extends the ack timer, but only for an application that is at work. */
  onWaitDue(): void {
    if (this.#inHand.size === 0) return;
    // Which delivery the timer runs on is the broker's knowledge, so name them all.
    for (const id of this.#unsettled.values())
      this.#owner.send(encodeWait(this.subscriptionId, id));
  }

  onEnded(error?: PsspError): void {
    if (this.#state === "ended") return;
    this.#state = "ended";
    this.#error = error;
    this.#unsettled.clear();
    this.#discardBufferedDeliveries();
    this.#owner.onEnded(this);
    if (error) this.subscribed.reject(error);
    else this.subscribed.resolve();
    this.ended.resolve(error);
    this.#changed.announce();
  }

  #pass(marker: EndMarker): void {
    try {
      if (marker === "until") this.stop(true);
      else this.options.onRetainedEnd?.();
    } catch (error) {
      this.#owner.report(error);
    }
  }

  #bufferedDeliveries(): Message[] {
    return this.#buffer
      .toArray()
      .filter((item): item is Message => item instanceof Message && item.qos === 1);
  }

  #sendUnsubscribe(drain: boolean): void {
    const members = { subscriptionId: this.subscriptionId, drain, forget: this.#forget };
    this.#owner.send(encodeJson(Type.UNSUBSCRIBE, members));
  }

  #handBack(message: Message): void {
    this.nack(message, { delayMs: 0, attempted: false });
  }

  #release(message: Message): number {
    const deliveryId = this.#unsettled.get(message) ?? 0;
    this.#unsettled.delete(message);
    this.#inHand.delete(message);
    if (this.#state !== "active") this.#changed.announce();
    return deliveryId;
  }

  #reportDrops(): void {
    const messages = this.#droppedLive;
    this.#droppedLive = 0;
    if (messages) this.#owner.onGap({ filter: this.filter, reason: "slow_consumer", messages });
  }

  /** The broker sends QoS 1 and end markers again; QoS 0 that has arrived is still handed out. */
  #discardBufferedDeliveries(): void {
    this.#buffer.removeIf((item) => typeof item === "string" || item.qos === 1);
  }

  /** More than a window can wait here only after a group's broker timed the oldest out. */
  #dropDeliveryTakenBack(): void {
    const window = (this.#members.maxInflight as number | undefined) ?? 256;
    if (this.#unsettled.size <= window) return;
    const waiting = this.#bufferedDeliveries();
    const oldest = waiting[0];
    if (!oldest || waiting.length < window) return;
    this.#buffer.removeIf((message) => message === oldest);
    this.#unsettled.delete(oldest);
  }
}
