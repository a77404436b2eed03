// REQUEST and RESPONSE, as both planes have them, and the data plane's requests in progress.
import { setTimeout as sleep } from "node:timers/promises";

import { type ErrorBody, errorFromBroker, NetworkError, PsspError } from "./errors";
import { encodeJson, type Json, Type } from "./frames";
import { Deferred } from "./queues";

const MAX_AT_ONCE = 16;
// Running one of these twice is the same as running it once, so a lost connection resends it.
const REPEATABLE = ["getPushInfo", "putPushLease", "revokePushLease", "listPushLeases"];

export interface Response {
  id: number;
  result?: Json;
  error?: ErrorBody;
}

export function encodeRequest(id: number, op: string, members: object, maxBytes?: number): Buffer {
  return encodeJson(Type.REQUEST, { ...members, id, op }, maxBytes);
}

/**
 * Repeats an attempt while it fails with `retryAfterMs` and there is time. After `request_timeout`
 * any failure is reported as that, since a later one would claim that nothing took effect.
 */
export async function retrying(
  timeoutMs: number,
  attempt: (remainingMs: number) => Promise<Response>,
): Promise<Json> {
  const deadline = performance.now() + timeoutMs;
  let inDoubt: PsspError | undefined;
  for (;;) {
    try {
      const { result = {}, error } = await attempt(Math.max(deadline - performance.now(), 1));
      if (error) throw errorFromBroker(error);
      return result;
    } catch (error) {
      if (!(error instanceof PsspError)) throw error;
      if (error.code === "request_timeout") inDoubt = error;
      if (error.retryAfterMs === undefined) throw inDoubt ?? error;
      const delayMs = Math.max(error.retryAfterMs, 10);
      if (performance.now() + delayMs >= deadline) throw inDoubt ?? error;
      await sleep(delayMs);
    }
  }
}

interface Exchange {
  frame: Buffer;
  repeatable: boolean;
  response: Deferred<Response>;
}

export class Requests {
  readonly #unsent = new Map<number, Exchange>();
  readonly #sent = new Map<number, Exchange>();
  #lastId = 0;

  /** Queues a request; `takeFrames` returns it when its turn has come. */
  async exchange(op: string, members: object, timeoutMs: number): Promise<Response> {
    const id = ++this.#lastId;
    const response = new Deferred<Response>();
    const exchange = {
      frame: encodeRequest(id, op, members),
      repeatable: REPEATABLE.includes(op),
      response,
    };
    this.#unsent.set(id, exchange);
    const timer = setTimeout(() => {
      response.reject(new NetworkError("timeout", `no answer to ${op} in time`));
    }, timeoutMs);
    try {
      return await response.promise;
    } finally {
      clearTimeout(timer);
      exchange.repeatable = false; // Nobody waits for it any more.
      this.#unsent.delete(id);
    }
  }

  takeFrames(): Buffer[] {
    const frames: Buffer[] = [];
    for (const [id, exchange] of this.#unsent) {
      if (this.#sent.size >= MAX_AT_ONCE) break;
      this.#unsent.delete(id);
      this.#sent.set(id, exchange);
      frames.push(exchange.frame);
    }
    return frames;
  }

  onResponse(response: Response): void {
    this.#sent.get(response.id)?.response.resolve(response);
    this.#sent.delete(response.id);
  }

  onDisconnected(): void {
    const problem = "the connection ended; the request may have taken effect";
    for (const [id, exchange] of this.#sent) {
      if (exchange.repeatable) this.#unsent.set(id, exchange);
      else exchange.response.reject(new NetworkError("connection_lost", problem));
    }
    this.#sent.clear();
  }

  failAll(error: PsspError): void {
    for (const { response } of [...this.#sent.values(), ...this.#unsent.values()]) {
      response.reject(error);
    }
  }
}
