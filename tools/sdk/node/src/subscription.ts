import { invalidRequest, type PsspError } from "./errors";
import type { Inbox } from "./inbox";
import type { Message } from "./message";

function reasonOf(thrown: unknown): string | undefined {
  if (thrown instanceof Error) return `${thrown.name}: ${thrown.message}`;
  return typeof thrown === "string" ? thrown : undefined;
}

/** Messages for one filter. It outlives reconnections. */
export class Subscription implements AsyncIterable<Message> {
  readonly #inbox: Inbox;
  #callbacks?: Promise<unknown>;

  /** @internal */
  constructor(inbox: Inbox) {
    this.#inbox = inbox;
  }

  get filter(): string {
    return this.#inbox.filter;
  }

  /** The share group that the broker put it in; undefined for a broadcast subscription. */
  get group(): string | undefined {
    return this.#inbox.suback?.shareGroup;
  }

  /** Whether its cursor existed before. */
  get resumed(): boolean {
    return this.#inbox.suback?.resumed ?? false;
  }

  /** Resolves when it has ended: to the error, such as a takeover, if one ended it. */
  closed(): Promise<PsspError | undefined> {
    return this.#inbox.ended.promise;
  }

  /**
   * Each message is acknowledged when the loop comes back for the next. An iterator cannot tell
   * `break` from an exception, so leaving the loop refuses the message unless it was settled.
   */
  async *[Symbol.asyncIterator](): AsyncGenerator<Message, void> {
    if (this.#callbacks) {
      throw invalidRequest("this subscription's messages go to a callback or 'message' listener");
    }
    this.#inbox.isIterated = true;
    for (let message; (message = await this.#inbox.receive());) {
      this.#inbox.writeAnswers();
      if (this.#inbox.options.manualAck) {
        yield message;
        continue;
      }
      try {
        yield message;
        message.ack();
      } finally {
        message.nack();
      }
    }
  }

  /** Takes no more work, and resolves once the messages in hand are settled. */
  async drain(): Promise<void> {
    this.#inbox.stop(true);
    await this.#callbacks;
    await this.#inbox.idle();
    await this.closed();
  }

  /** Ends it now, returning what is unsettled. `forget` deletes a broadcast cursor. */
  async unsubscribe({ forget = false }: { forget?: boolean } = {}): Promise<void> {
    this.#inbox.stop(false, forget);
    const error = await this.closed();
    if (error && forget) throw error;
  }

  /** @internal Runs `concurrency` callbacks at a time, and reports what they throw. */
  dispatch(callback: (message: Message) => unknown, report: (error: unknown) => void): void {
    const { concurrency = 1, manualAck } = this.#inbox.options;
    const work = async (): Promise<void> => {
      for (let message; (message = await this.#inbox.receive());) {
        this.#inbox.writeAnswers();
        try {
          await callback(message);
          if (!manualAck) message.ack();
        } catch (error) {
          message.nack({ reason: reasonOf(error) });
          report(error);
        }
      }
    };
    this.#callbacks = Promise.allSettled(Array.from({ length: concurrency }, work));
    void this.closed().then((error) => {
      if (error) report(error);
    });
  }
}
