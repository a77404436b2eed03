import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { resolve as resolvePath } from "node:path";

import { answer, Caller, type CallOptions, type CommandHandler } from "./calls";
import { checkConnectOptions, type ConnectOptions, Connector } from "./connector";
import { ClosedError, invalidConfiguration, type PsspError } from "./errors";
import { encodePublish, type Json, type Payload, type PublishOptions } from "./frames";
import type { SubscribeOptions } from "./inbox";
import type { Gap, Message } from "./message";
import type { Receipt } from "./publish-queue";
import type { PushInfo, PushLease, PushLeaseStatus } from "./push";
import { retrying } from "./requests";
import {
  checkName,
  checkWholeNumber,
  DEFAULT_TIMEOUT_MS,
  loadProfile,
  type Profile,
} from "./settings";
import { Spool } from "./spool";
import { ClientState, type PublishSettings } from "./state";
import { Subscription } from "./subscription";

export interface ClientEvents {
  /** The message is acknowledged once every listener has returned or resolved. */
  message: [topic: string, payload: Buffer, message: Message];
  gap: [gap: Gap];
  /** The connection was lost, and the client is trying to get it back. */
  disconnect: [error: PsspError];
  reconnect: [];
  /** An error that no promise reports, such as one that a callback threw. */
  error: [error: unknown];
  close: [error?: PsspError];
}

async function publishSettingsOf(options: ConnectOptions): Promise<PublishSettings> {
  const { producerId = randomUUID(), spoolDirectory } = options;
  const { bufferBytes = 64 * 2 ** 20, spoolMaxBytes = 256 * 2 ** 20 } = options;
  checkName("producerId", producerId);
  checkWholeNumber("bufferBytes", bufferBytes, 2 ** 40);
  checkWholeNumber("spoolMaxBytes", spoolMaxBytes, 2 ** 50);
  if (spoolDirectory === undefined) return { producerId, bufferBytes, spoolMaxBytes };
  if (spoolDirectory === "") throw invalidConfiguration("spoolDirectory is empty");
  if (options.producerId !== undefined) {
    throw invalidConfiguration("a spool keeps its own producer ID, so leave producerId out");
  }
  const spool = await Spool.open(resolvePath(spoolDirectory));
  return { producerId, bufferBytes, spoolMaxBytes, spool };
}

/** A connection to the broker that mends itself. Made by `connect`. */
export class Client extends EventEmitter<ClientEvents> {
  readonly #state: ClientState;
  readonly #connector: Connector;
  readonly #caller: Caller;
  readonly #subscriptions = new Set<Subscription>();
  #endIsAwaited = false;

  private constructor(profile: Profile, options: ConnectOptions, settings: PublishSettings) {
    super();
    // Listeners run apart from the socket's handler, so what they throw cannot break it.
    this.#state = new ClientState(settings, {
      onGap: (gap) => queueMicrotask(() => this.#reportGap(gap)),
      onNotice: (error) => this.#report(error),
      onSpoolFailure: () => this.#connector.stop(),
    });
    this.#caller = new Caller(this.#state);
    this.#connector = new Connector(profile, options, this.#state, {
      onDisconnect: (error) => queueMicrotask(() => this.emit("disconnect", error)),
      onReconnect: () => queueMicrotask(() => this.emit("reconnect")),
    });
  }

  /** @internal */
  static async open(profile: Profile, options: ConnectOptions): Promise<Client> {
    checkConnectOptions(profile, options);
    const settings = await publishSettingsOf(options);
    const client = new Client(profile, options, settings);
    await client.#connector.started.promise;
    void client.#connector.ended.promise.then((error) => client.#onEnded(error));
    return client;
  }

  /** The highest ID that is on the broker's disk, or with a spool on this device's. */
  get lastPublishId(): number {
    return this.#state.publisher.lastPublishId;
  }

  /** How many messages wait for the broker, in memory and in the spool. */
  get pendingPublishes(): number {
    return this.#state.publisher.pending;
  }

  /** The protocol's additions that the broker named at the latest connection. */
  get features(): readonly string[] {
    return this.#state.features;
  }

  get connected(): boolean {
    return this.#state.online;
  }

  /**
   * Resolves once a QoS 1 message is on the broker's disk, however many reconnects that takes;
   * with a spool, once it is on this device's disk.
   * Messages go out in the order of the calls, so there is no need to await each.
   */
  async publish(
    topic: string,
    payload: Payload = "",
    options: PublishOptions = {},
  ): Promise<Receipt> {
    return this.#state.publish(encodePublish(topic, payload, options));
  }

  /** Back-pressure for a producer that does not await its receipts: resolves when it may go on. */
  async ready(): Promise<void> {
    while (!this.#state.publisher.wantsMore) await this.#state.publishes.changed.wait();
  }

  /** Resolves when every publish has the broker's answer, those in the spool included. */
  async flush(): Promise<void> {
    while (this.pendingPublishes > 0) {
      if (this.#state.error) throw this.#state.error; // What is in the spool outlasts the client.
      await this.#state.publishes.changed.wait();
    }
  }

  /**
   * Resolves once the broker has confirmed it. Messages go to `options.callback`, or else to the
   * client's 'message' listeners if it has any by now, or else to whoever iterates over it.
   */
  async subscribe(filter: string, options: SubscribeOptions = {}): Promise<Subscription> {
    const inbox = this.#state.subscribe(filter, options);
    await inbox.subscribed.promise;
    const subscription = new Subscription(inbox);
    this.#subscriptions.add(subscription);
    void subscription.closed().then(() => this.#subscriptions.delete(subscription));
    const emit = (message: Message): Promise<unknown> => this.#emitMessage(message);
    const callback = options.callback ?? (this.listenerCount("message") > 0 ? emit : undefined);
    if (callback) {
      subscription.dispatch(callback, (error) => {
        // What ends the whole client ends each subscription too, and is told once.
        if (error === undefined || error !== this.#state.failure) this.#report(error);
      });
    }
    return subscription;
  }

  /** Sends a command that expires with the timeout, and resolves to the first reply to it. */
  call(topic: string, payload: Payload, options: CallOptions): Promise<Message> {
    return this.#caller.call(topic, payload, options);
  }

  /** Subscribes, and sends the caller of each command what the handler returns, or throws. */
  respond(
    filter: string,
    handler: CommandHandler,
    options: Omit<SubscribeOptions, "callback" | "manualAck"> = {},
  ): Promise<Subscription> {
    const callback = (command: Message): Promise<void> =>
      answer(this.#state, command, handler, (error) => this.#report(error));
    // A command that waited here behind others could be carried out long after it expired.
    const concurrency = options.concurrency ?? 1;
    return this.subscribe(filter, { ...options, concurrency, callback });
  }

  /** Runs a data-plane operation and resolves to its `result`. */
  request(
    op: string,
    members: object = {},
    { timeoutMs = DEFAULT_TIMEOUT_MS } = {},
  ): Promise<Json> {
    return retrying(timeoutMs, (remainingMs) => this.#state.request(op, members, remainingMs));
  }

  async pushInfo(): Promise<PushInfo> {
    return (await this.request("getPushInfo")) as unknown as PushInfo;
  }

  async putPushLease({ workerId, ...lease }: PushLease): Promise<void> {
    await this.request("putPushLease", { ...lease, workerID: workerId });
  }

  async revokePushLease(installationId: string, generation: number): Promise<void> {
    await this.request("revokePushLease", { installationId, generation });
  }

  async listPushLeases(): Promise<PushLeaseStatus[]> {
    const items = (await this.request("listPushLeases")).items as Json[];
    return items.map(
      ({ workerID, ...rest }) => ({ ...rest, workerId: workerID }) as PushLeaseStatus,
    );
  }

  /** Drains every subscription, then closes. */
  async drain(): Promise<void> {
    await Promise.all([...this.#subscriptions].map((subscription) => subscription.drain()));
    await this.close();
  }

  /** Gives publishes `timeoutMs` to finish, and rejects if some did not. */
  async close({ timeoutMs = 10_000 } = {}): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    const expiry = new Promise((resolve) => (timer = setTimeout(resolve, timeoutMs)));
    await Promise.race([this.#untilClosable(), expiry]);
    clearTimeout(timer);
    this.#connector.stop();
    await this.closed();
    const { abandoned } = this.#state;
    if (abandoned > 0) {
      throw new ClosedError("closed", `closed with ${abandoned} publishes not acknowledged`);
    }
  }

  /** Resolves when the client has ended: to the error, if one ended it. */
  closed(): Promise<PsspError | undefined> {
    this.#endIsAwaited = true;
    return this.#connector.ended.promise;
  }

  /** As `flush`, but the spool does not wait for a broker that is away. */
  async #untilClosable(): Promise<void> {
    const state = this.#state;
    while (
      !state.error &&
      (state.unreachable ? state.publishes.unfinished : this.pendingPublishes) > 0
    ) {
      await state.publishes.changed.wait();
    }
  }

  #onEnded(error?: PsspError): void {
    if (error) {
      this.#report(error);
      // With the socket gone the program will end, and a supervisor must not take that for success.
      const listeners = this.listenerCount("error") + this.listenerCount("close");
      if (listeners === 0 && !this.#endIsAwaited && !this.#state.failureWasThrown)
        process.exitCode ??= 1;
    }
    queueMicrotask(() => this.emit("close", error));
  }

  async #emitMessage(message: Message): Promise<void> {
    const listeners = this.rawListeners("message") as ((...values: unknown[]) => unknown)[];
    if (listeners.length === 0) throw new Error("a message came with no 'message' listener left");
    for (const listener of listeners) {
      await listener.call(this, message.topic, message.payload, message);
    }
  }

  #reportGap(gap: Gap): void {
    if (!this.emit("gap", gap)) process.emitWarning(`pssp: lost messages: ${JSON.stringify(gap)}`);
  }

  #report(error: unknown): void {
    queueMicrotask(() => {
      if (this.listenerCount("error") > 0) this.emit("error", error);
      else process.emitWarning(error instanceof Error ? error : String(error));
    });
  }
}

/** Connects with a profile, or the path of one. Rejects if the first connection fails. */
export async function connect(
  profile: Profile | string,
  options: ConnectOptions = {},
): Promise<Client> {
  return Client.open(typeof profile === "string" ? loadProfile(profile) : profile, options);
}
