// Calls: a command that names a reply topic, and the reply that carries its correlation ID back.
import { randomBytes } from "node:crypto";

import {
  CallFailedError,
  closedError,
  InvalidRequestError,
  invalidRequest,
  NetworkError,
  PsspError,
} from "./errors";
import { encodePublish, encodeTopic, type Payload } from "./frames";
import type { Inbox } from "./inbox";
import type { Message } from "./message";
import { Deferred } from "./queues";
import type { ClientState } from "./state";

const REPLY_TOPIC = "mqtt-response-topic";
const CORRELATION = "mqtt-correlation-data";
const FAILURE = "call-error";
const MAX_FAILURE_CHARACTERS = 250;
const MAX_TIMEOUT_MS = 86_400_000;

export interface CallOptions {
  /** A topic that this principal may subscribe to, and the responder may publish to. */
  replyTopic: string;
  /** Default: 10000. The command expires with it. */
  timeoutMs?: number;
  headers?: Record<string, Payload>;
}

/** What it returns is the reply, and what it throws the caller's `call_failed`. */
export type CommandHandler = (
  command: Message,
) => Payload | undefined | Promise<Payload | undefined>;

/** All calls with one reply topic share one QoS 0 subscription. */
export class Caller {
  readonly #state: ClientState;
  readonly #inboxes = new Map<string, Inbox>();
  readonly #waiting = new Map<string, { replyTopic: string; reply: Deferred<Message> }>();

  constructor(state: ClientState) {
    this.#state = state;
  }

  async call(topic: string, payload: Payload, options: CallOptions): Promise<Message> {
    const { replyTopic, timeoutMs = 10_000 } = options;
    if (!(timeoutMs > 0 && timeoutMs <= MAX_TIMEOUT_MS)) {
      throw invalidRequest("a call's timeout is above 0, up to a day");
    }
    encodeTopic(replyTopic);
    const correlation = randomBytes(16).toString("base64url");
    const command = encodePublish(topic, payload, {
      headers: { ...options.headers, [REPLY_TOPIC]: replyTopic, [CORRELATION]: correlation },
      expirySeconds: Math.ceil(timeoutMs / 1000),
    });
    command.expiresAt = performance.now() + timeoutMs;
    const reply = new Deferred<Message>();
    this.#inboxFor(replyTopic)
      .subscribed.promise.then(() =>
        this.#waiting.has(correlation) ? this.#state.publish(command) : undefined,
      )
      .catch((error: unknown) => {
        if (!(error instanceof PsspError && error.code === "expired")) reply.reject(error as Error);
      });
    this.#waiting.set(correlation, { replyTopic, reply });
    const problem = `no reply from ${topic} in ${timeoutMs} ms; the command may have been carried out`;
    const timer = setTimeout(() => reply.reject(new NetworkError("timeout", problem)), timeoutMs);
    try {
      const message = await reply.promise;
      const failure = message.headers[FAILURE];
      if (failure === undefined) return message;
      throw new CallFailedError("call_failed", `${topic} answered: ${JSON.stringify(failure)}`);
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(correlation);
    }
  }

  #inboxFor(replyTopic: string): Inbox {
    let inbox = this.#inboxes.get(replyTopic);
    if (!inbox) {
      inbox = this.#state.subscribe(replyTopic, { qos: 0 });
      inbox.sink = (message) => {
        this.#waiting.get(message.headers[CORRELATION] ?? "")?.reply.resolve(message);
      };
      this.#inboxes.set(replyTopic, inbox);
      void inbox.ended.promise.then((error) => {
        this.#inboxes.delete(replyTopic);
        for (const call of this.#waiting.values()) {
          if (call.replyTopic === replyTopic) call.reply.reject(error ?? closedError());
        }
      });
    }
    return inbox;
  }
}

/** Runs the handler and replies. With no caller, an exception is the handler's failure as usual. */
export async function answer(
  state: ClientState,
  command: Message,
  handler: CommandHandler,
  report: (error: unknown) => void,
): Promise<void> {
  const { [REPLY_TOPIC]: topic, [CORRELATION]: correlation } = command.headers;
  if (topic === undefined) {
    await handler(command);
    return;
  }
  const send = (payload: Payload, headers: Record<string, string>): void => {
    if (correlation !== undefined) headers[CORRELATION] = correlation;
    const publication = encodePublish(topic, payload, { qos: 0, headers });
    const tooLarge = state.publishes.termsError(publication);
    if (tooLarge) throw tooLarge;
    state.publish(publication).catch(report);
  };
  try {
    send((await handler(command)) ?? "", {});
  } catch (error) {
    report(error);
    const text = error instanceof Error ? error.message : String(error);
    try {
      send("", { [FAILURE]: text.slice(0, MAX_FAILURE_CHARACTERS) });
    } catch (unsent) {
      // A reply topic that is no topic has been reported above, and a retry cannot mend it.
      if (!(unsent instanceof InvalidRequestError)) throw unsent;
    }
  }
}
