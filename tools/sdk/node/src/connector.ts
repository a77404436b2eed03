// Logs in, keeps the connection alive, and reconnects when that is allowed.
import { randomUUID } from "node:crypto";

import { ClosedError, NetworkError, type PsspError } from "./errors";
import { decodeJson, encodeEmpty, encodeJson, type Frame, Type } from "./frames";
import { type Endpoint, Link } from "./link";
import type { Connack } from "./publish-queue";
import { Deferred } from "./queues";
import { readRoots } from "./roots";
import type { ClientState } from "./state";
import { checkProfile, checkWholeNumber, decodePins, type Profile, splitAddress } from "./settings";

const CONNECT_TIMEOUT_MS = 10_000;
const FIRST_RECONNECT_MS = 100;
const LONGEST_RECONNECT_MS = 5000;
const STEADY_MS = 5000; // A connection that lasted this long starts the backoff afresh.
const FAREWELL_MS = 5000;
const SILENT_PINGS = 3;
const MAX_CONNECT_BYTES = 4096;

export interface ConnectOptions {
  /** Names this publisher for the broker's duplicate check. Default: random. */
  producerId?: string;
  /** Default: 30. */
  keepAliveSeconds?: number;
  /** Default: 10000. */
  connectTimeoutMs?: number;
  /** Keeps trying if the broker cannot be reached at first, as it does later. */
  waitForBroker?: boolean;
  /** The most that unacknowledged publishes may take. Default: 64 MiB. */
  bufferBytes?: number;
  /** Keeps QoS 1 messages in this folder until the broker has them. `connect` then does not wait. */
  spoolDirectory?: string;
  /** Beyond it, `publish` rejects with `spool_full`. Default: 256 MiB. */
  spoolMaxBytes?: number;
}

export interface ConnectorObserver {
  onDisconnect(error: PsspError): void;
  onReconnect(): void;
}

/** Reads the roots anew, so that a running client follows a change of authority. */
function endpointOf(profile: Profile): Endpoint {
  checkProfile(profile);
  const { host, port } = splitAddress(profile.address);
  const { security = "aes-only", caFile, serverName = "" } = profile;
  if (security === "aes-only") return { host, port, pins: decodePins("pins", profile.pins) };
  if (security === "plaintext") return { host, port };
  return { host, port, tls: { ca: readRoots(caFile), serverName: serverName || host } };
}

function encodeConnect(profile: Profile, options: ConnectOptions, producerId: string): Buffer {
  const { clientId, username, password } = profile;
  const { keepAliveSeconds = 30 } = options;
  checkWholeNumber("keepAliveSeconds", keepAliveSeconds, 3600);
  const members = { clientId, username, password, keepAliveSeconds, producerId };
  return encodeJson(Type.CONNECT, members, MAX_CONNECT_BYTES);
}

/** Tries what each connection will need, so that a mistake is thrown before anything is opened. */
export function checkConnectOptions(profile: Profile, options: ConnectOptions): void {
  endpointOf(profile);
  encodeConnect(profile, options, options.producerId ?? randomUUID());
  checkWholeNumber("connectTimeoutMs", options.connectTimeoutMs ?? CONNECT_TIMEOUT_MS, 3_600_000);
}

export class Connector {
  /** Settles with the first connection, or at once with a spool. */
  readonly started = new Deferred<void>();
  /** Resolves to the error that ended it, if any. */
  readonly ended = new Deferred<PsspError | undefined>();
  readonly #profile: Profile;
  readonly #options: ConnectOptions;
  readonly #state: ClientState;
  readonly #observer: ConnectorObserver;
  readonly #timeoutMs: number;
  readonly #timeoutHint: string;
  /** Until the first connection, the time after which no further attempt starts. */
  #giveUpAt?: number;
  #link?: Link;
  #timer?: NodeJS.Timeout; // For login, pings, the next attempt or the farewell: one at a time.
  #backoffMs = FIRST_RECONNECT_MS;
  #connections = 0;
  #stopping = false;

  constructor(
    profile: Profile,
    options: ConnectOptions,
    state: ClientState,
    observer: ConnectorObserver,
  ) {
    this.#profile = { ...profile };
    this.#options = { ...options };
    this.#state = state;
    this.#observer = observer;
    const { connectTimeoutMs = CONNECT_TIMEOUT_MS, waitForBroker } = options;
    this.#timeoutMs = connectTimeoutMs;
    this.#timeoutHint =
      `no login at ${profile.address} in ${connectTimeoutMs} ms; ` +
      `check that it is a listener with security ${profile.security ?? "aes-only"}`;
    if (options.spoolDirectory !== undefined) this.started.resolve();
    else if (!waitForBroker) this.#giveUpAt = performance.now() + connectTimeoutMs;
    this.#attempt();
  }

  stop(): void {
    if (this.#stopping) return;
    this.#stopping = true;
    const hangUp = (): void => this.#link?.close(new ClosedError("closed", "closed"));
    if (this.#state.online) {
      // Waits for the broker to close: a reset could destroy the last acknowledgements.
      this.#state.sayFarewell();
      this.#schedule(FAREWELL_MS, hangUp);
    } else if (this.#link) {
      hangUp();
    } else {
      this.#end();
    }
  }

  #attempt(): void {
    const began = performance.now();
    let endpoint: Endpoint;
    try {
      endpoint = endpointOf(this.#profile);
    } catch (error) {
      // The file of roots may be in the middle of being replaced.
      this.#onClose(new NetworkError("connection_failed", (error as Error).message), 0);
      return;
    }
    const link: Link = new Link(endpoint, {
      onOpen: () => link.send(encodeConnect(this.#profile, this.#options, this.#state.producerId)),
      onFrame: (frame) => this.#onFrame(link, frame),
      onWritable: () => this.#state.flushSoon(),
      onClose: (error) => this.#onClose(error, performance.now() - began),
    });
    this.#link = link;
    this.#schedule(this.#timeoutMs, () => {
      link.close(new NetworkError("connection_failed", this.#timeoutHint));
    });
  }

  #onFrame(link: Link, frame: Frame): void {
    if (frame.type !== Type.CONNACK) {
      this.#state.onFrame(frame);
      return;
    }
    const connack = decodeJson(frame) as Connack;
    this.#giveUpAt = undefined;
    const wasAway = this.#state.unreachable && this.#options.spoolDirectory !== undefined;
    this.#state.onConnected(link, connack);
    this.#ping(link, connack.keepAliveSeconds * 500, 0);
    if (this.#connections++ > 0 || wasAway) this.#observer.onReconnect();
    this.started.resolve();
  }

  // Counts pings and not seconds, so that an event loop that was busy blames nobody.
  #ping(link: Link, intervalMs: number, silent: number): void {
    if (silent === SILENT_PINGS) {
      link.close(new NetworkError("connection_lost", "the broker stopped answering"));
      return;
    }
    const { reads, drains, writable } = link;
    this.#state.send(encodeEmpty(Type.PING));
    this.#schedule(intervalMs, () => {
      // A full socket takes more only once the other side has. On a slow uplink that is the only
      // sign of life, since the PINGs wait behind the upload.
      const alive = link.reads > reads || (!writable && link.drains > drains);
      this.#ping(link, intervalMs, alive ? 0 : silent + 1);
    });
  }

  #onClose(error: PsspError, lastedMs: number): void {
    const { online: wasOnline, unreachable: wasUnreachable } = this.#state;
    this.#link = undefined;
    this.#state.onDisconnected();
    if (lastedMs >= STEADY_MS) this.#backoffMs = FIRST_RECONNECT_MS;
    const delayMs = (error.retryAfterMs ?? 0) + (this.#backoffMs * (1 + Math.random())) / 2;
    this.#backoffMs = Math.min(this.#backoffMs * 2, LONGEST_RECONNECT_MS);
    if (this.#stopping) {
      this.#end();
    } else if (this.#mayRetry(error, delayMs)) {
      this.#schedule(delayMs, () => this.#attempt());
      this.#state.onReconnecting();
      // With a spool, nothing else would tell the application that the broker was never reached.
      const unheard = this.#options.spoolDirectory !== undefined && !wasUnreachable;
      if (wasOnline || unheard) this.#observer.onDisconnect(error);
    } else {
      this.#end(error);
    }
  }

  #mayRetry(error: PsspError, delayMs: number): boolean {
    const invited = error.retryAfterMs !== undefined;
    // The broker has been at this address, so a proxy is answering for it while it restarts.
    if (this.#connections > 0 && error.code === "wrong_listener") return true;
    if (this.#giveUpAt === undefined) return invited || error instanceof NetworkError;
    return invited && performance.now() + delayMs < this.#giveUpAt;
  }

  #end(error?: PsspError): void {
    this.#stopping = true;
    clearTimeout(this.#timer);
    void this.#state.onEnded(error).then(() => {
      const { failure } = this.#state;
      if (failure) this.started.reject(failure);
      this.ended.resolve(failure);
    });
  }

  #schedule(delayMs: number, action: () => void): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, delayMs);
  }
}
