// The client for the management plane.
import { ClosedError, NetworkError } from "./errors";
import { decodeJson, type Json, Type } from "./frames";
import { type Endpoint, Link } from "./link";
import type {
  Credentials,
  DeadLetter,
  DeliveryGrant,
  ErasureStatus,
  GrantChanges,
  PrincipalErasure,
  PrincipalStatus,
  ProvisionRequest,
  RetriedLetters,
  UpdatedGrants,
} from "./management-types";
import { Deferred } from "./queues";
import { encodeRequest, type Response, retrying } from "./requests";
import {
  checkName,
  checkWholeNumber,
  decodePins,
  DEFAULT_TIMEOUT_MS,
  type ManagementSettings,
  managementSettingsFromEnvironment,
} from "./settings";

const MAX_CONNECTIONS = 8;
const MAX_REQUEST_BYTES = 16 * 2 ** 20; // The broker's own max_request_bytes is usually far lower.

function unixMs(time?: Date | number): number | undefined {
  return time instanceof Date ? time.getTime() : time;
}

function grantsToJson(grants?: readonly DeliveryGrant[]): object[] | undefined {
  return grants?.map((grant) => ({ ...grant, notBefore: unixMs(grant.notBefore) }));
}

/** Runs each request on a connection of its own, so there is nothing to open or close. */
export class Management {
  readonly timeoutMs: number;
  readonly #endpoint: Endpoint;
  readonly #waiting = new Set<() => void>();
  #connections = 0;

  constructor(settings: ManagementSettings = managementSettingsFromEnvironment()) {
    const { host, port, serviceId, privateKey, timeoutMs = DEFAULT_TIMEOUT_MS } = settings;
    checkName("serviceId", serviceId);
    checkWholeNumber("port", port, 65_535);
    const pins = decodePins("pins", settings.pins);
    this.#endpoint = { host, port, pins, service: { serviceId, privateKey } };
    this.timeoutMs = checkWholeNumber("timeoutMs", timeoutMs, 3_600_000);
  }

  /** Creates a principal, or replaces all of one: what the request leaves out is removed. */
  async provisionPrincipal(principal: ProvisionRequest): Promise<Credentials> {
    const { username = principal.clientId, publishTopics = [], subscribeTopics = [] } = principal;
    return this.#call("provisionPrincipal", {
      ...principal,
      username,
      publishTopics,
      subscribeTopics,
      deliveryGrants: grantsToJson(principal.deliveryGrants),
      expiresAt: unixMs(principal.expiresAt),
    });
  }

  /** Ends the principal's connections, and changes nothing but its password. */
  async rotatePassword(
    clientId: string,
  ): Promise<{ clientId: string; username: string; password: string }> {
    return this.#call("rotatePassword", { clientId });
  }

  /** Changes only these grants and the filters that they need, and disconnects nobody. */
  async updateGrants(clientId: string, { add, remove }: GrantChanges): Promise<UpdatedGrants> {
    const members = { clientId, add: grantsToJson(add), remove: grantsToJson(remove) };
    return this.#call("updateGrants", members);
  }

  /** Its permissions, connections and backlog, and what last went wrong for it. */
  async getPrincipal(clientId: string): Promise<PrincipalStatus> {
    return this.#call("getPrincipal", { clientId });
  }

  /** Resolves to false if there was none. */
  async deletePrincipal(clientId: string): Promise<boolean> {
    return (await this.request("deletePrincipal", { clientId })).deleted === true;
  }

  /** Deletes a principal and erases its own topics. Resolves to undefined if there was none. */
  async erasePrincipal(clientId: string): Promise<PrincipalErasure | undefined> {
    const members = { clientId, eraseMessages: true };
    const { deleted, ...erasure } = await this.request("deletePrincipal", members);
    return deleted ? (erasure as unknown as PrincipalErasure) : undefined;
  }

  /** Resolves to the erasure's ID once no client can get those messages any more. */
  async eraseMessages(filter: string, options: { before?: Date | number } = {}): Promise<number> {
    const members = { filter, before: unixMs(options.before) };
    return (await this.request("eraseMessages", members)).erasureId as number;
  }

  /** By default of this service's latest erasure. */
  async eraseStatus(erasureId?: number): Promise<ErasureStatus> {
    return this.#call("eraseStatus", { erasureId });
  }

  /** Yields the dead letters of one group or of all, oldest first. */
  listDeadLetters(shareGroup?: string): AsyncGenerator<DeadLetter, void> {
    const letters: AsyncGenerator<unknown, void> = this.items("listDeadLetters", { shareGroup });
    return letters as AsyncGenerator<DeadLetter, void>;
  }

  /** Gives the group these letters again, or without `ids` all. */
  async retryDeadLetters(shareGroup: string, ids?: readonly number[]): Promise<RetriedLetters> {
    if (ids?.length === 0) return { retried: 0, expired: 0, withheld: 0 };
    return this.#call("retryDeadLetters", { shareGroup, ids });
  }

  /** Discards these letters, or without `ids` all. Resolves to their number. */
  async dropDeadLetters(shareGroup: string, ids?: readonly number[]): Promise<number> {
    if (ids?.length === 0) return 0;
    return (await this.request("dropDeadLetters", { shareGroup, ids })).dropped as number;
  }

  /** Yields the items of every page of a paged operation. */
  async *items(op: string, members: object = {}): AsyncGenerator<Json, void> {
    let page = await this.request(op, members);
    yield* page.items as Json[];
    while (page.next) {
      page = await this.request(op, { ...members, after: page.next });
      yield* page.items as Json[];
    }
  }

  /**
   * Runs any operation and resolves to its `result`. Only an error with `retryAfterMs` is retried:
   * after `connection_lost` or `timeout` the operation may have taken effect, and whether to
   * repeat it is for the caller to say.
   */
  async request(op: string, members: object = {}): Promise<Json> {
    const frame = encodeRequest(1, op, members, MAX_REQUEST_BYTES);
    return retrying(this.timeoutMs, (remainingMs) => this.#exchange(frame, remainingMs));
  }

  async #call<Result>(op: string, members: object): Promise<Result> {
    return (await this.request(op, members)) as Result;
  }

  async #exchange(request: Buffer, timeoutMs: number): Promise<Response> {
    const response = new Deferred<Response>();
    let link: Link | undefined;
    let sent = false;
    const start = (): void => {
      this.#connections++;
      link = new Link(this.#endpoint, {
        onOpen: () => {
          sent = true;
          link?.send(request);
        },
        onFrame: (frame) => {
          if (frame.type === Type.RESPONSE) response.resolve(decodeJson(frame) as Response);
        },
        onClose: (error) => {
          response.reject(error);
          this.#connections--;
          this.#startWaiting();
        },
      });
    };
    const timer = setTimeout(() => {
      const problem = `no answer from the management listener in ${this.timeoutMs} ms`;
      response.reject(new NetworkError(sent ? "timeout" : "connection_failed", problem));
    }, timeoutMs);
    this.#waiting.add(start);
    this.#startWaiting();
    try {
      return await response.promise;
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(start);
      link?.close(new ClosedError("closed", "the request is over"));
    }
  }

  #startWaiting(): void {
    for (const start of this.#waiting) {
      if (this.#connections >= MAX_CONNECTIONS) return;
      this.#waiting.delete(start);
      start();
    }
  }
}
