// A client's publishing: takes each message into the queue, or into the spool if there is one.
import { invalidRequest, PsspError } from "./errors";
import type { Publication } from "./frames";
import type { PublishQueue, Receipt } from "./publish-queue";
import type { Spooler } from "./spooler";

export class Publisher {
  readonly #queue: PublishQueue;
  readonly #spooler?: Spooler;
  /** 0 if the client numbers the messages itself. */
  #lastChosenId?: number;

  constructor(queue: PublishQueue, spooler?: Spooler) {
    this.#queue = queue;
    this.#spooler = spooler;
  }

  get pending(): number {
    return this.#queue.unfinished + (this.#spooler?.unsettled ?? 0);
  }

  get lastPublishId(): number {
    return this.#spooler?.lastId ?? this.#queue.mark;
  }

  /** Below the level at which a producer should wait: a quarter of the buffer. */
  get wantsMore(): boolean {
    return this.#bufferedBytes < this.#queue.capacityBytes / 4;
  }

  add(publication: Publication): Promise<Receipt> {
    if (this.#bufferedBytes >= this.#queue.capacityBytes) {
      throw new PsspError("buffer_full", "the publish buffer is full; await client.ready() first");
    }
    if (publication.qos === 0) return this.#queue.add(publication);
    this.#checkId(publication.publishId);
    const error = this.#spooler && this.#queue.termsError(publication);
    if (error) throw error;
    const receipt = (this.#spooler ?? this.#queue).add(publication);
    this.#lastChosenId = publication.publishId;
    return receipt;
  }

  get #bufferedBytes(): number {
    return this.#queue.usedBytes + (this.#spooler?.unwrittenBytes ?? 0);
  }

  #checkId(publishId: number): void {
    const previous = this.#lastChosenId;
    if (previous === undefined) return;
    if ((publishId === 0) !== (previous === 0)) {
      throw invalidRequest("give publishId for every QoS 1 message of a client, or for none");
    }
    if (publishId !== 0 && publishId <= previous) {
      throw invalidRequest(`publishId must be above the previous one, ${previous}`);
    }
  }
}
