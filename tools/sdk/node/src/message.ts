import type { Delivery } from "./frames";

/** Messages that a subscription will never get. `messages` is absent when nobody can count. */
export interface Gap {
  filter: string;
  reason: string;
  messages?: number;
  throughOffset?: number;
}

export interface NackOptions {
  /** How long until it comes again. Default: the subscription's backoff. */
  delayMs?: number;
  /** False if no work was tried, so that it does not count towards `max_attempts`. */
  attempted?: boolean;
  /** Why it failed, which a dead letter keeps. Cut to 256 bytes. */
  reason?: string;
}

/** @internal */
export interface Origin {
  ack(message: Message): boolean;
  nack(message: Message, options: NackOptions): boolean;
}

/** One delivery. `offset`, `sequence` and `attempt` are 0 at QoS 0. */
export class Message {
  readonly topic: string;
  readonly payload: Buffer;
  /** In order, with repeated names and binary values intact. */
  readonly rawHeaders: readonly (readonly [string, Buffer])[];
  readonly qos: 0 | 1;
  readonly offset: number;
  readonly sequence: number;
  readonly attempt: number;
  readonly redelivered: boolean;
  /** It is one of the retained values with which the subscription began. */
  readonly retained: boolean;
  readonly #storedUnixMicroseconds: number;
  readonly #origin: Origin;

  /** @internal */
  constructor(delivery: Delivery, origin: Origin) {
    this.topic = delivery.topic;
    this.payload = delivery.payload;
    this.rawHeaders = delivery.headers;
    this.qos = delivery.deliveryId ? 1 : 0;
    this.offset = delivery.offset;
    this.sequence = delivery.sequence;
    this.attempt = delivery.attempt;
    this.redelivered = delivery.redelivered;
    this.retained = delivery.retained ?? false;
    this.#storedUnixMicroseconds = delivery.storedUnixMicroseconds;
    this.#origin = origin;
  }

  /** As text. Of a repeated name, the last. */
  get headers(): Record<string, string> {
    return Object.fromEntries(this.rawHeaders.map(([name, value]) => [name, value.toString()]));
  }

  /** When the broker stored it; undefined at QoS 0. */
  get storedAt(): Date | undefined {
    return this.qos ? new Date(this.#storedUnixMicroseconds / 1000) : undefined;
  }

  string(): string {
    return this.payload.toString();
  }

  json(): unknown {
    return JSON.parse(this.string());
  }

  /**
   * False means that nothing was sent: it is QoS 0 or already settled, or its connection or
   * subscription has ended, in which case the broker delivers it again.
   */
  ack(): boolean {
    return this.#origin.ack(this);
  }

  /** Refuses it, so that it comes again. Returns as `ack` does. */
  nack(options: NackOptions = {}): boolean {
    return this.#origin.nack(this, options);
  }
}
