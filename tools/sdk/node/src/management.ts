// The client for the management plane.
import { ClosedError, NetworkError } from "./errors";
import { decodeJson, type Json, Type } from "./frames";
import { type Endpoint, Link } from "./link";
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

export type DeliveryGrant =
  { filter: string; mode: "broadcast" } | { filter: string; mode: "shared"; shareGroup: string };

export interface ProvisionRequest {
  clientId: string;
  /** Default: the client ID. */
  username?: string;
  kind: "device" | "worker" | "service";
  publishTopics?: readonly string[];
  subscribeTopics?: readonly string[];
  /** Default: a broadcast grant for each of `subscribeTopics`. */
  deliveryGrants?: readonly DeliveryGrant[];
  keepPassword?: boolean;
  ifExists?: "replace" | "fail";
}

export interface Credentials {
  clientId: string;
  username: string;
  /** Shown this once. Absent if it was kept. */
  password?: string;
  created: boolean;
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

  /** Creates a principal, or replaces one and rotates its password. */
  async provisionPrincipal(principal: ProvisionRequest): Promise<Credentials> {
    const { username = principal.clientId, publishTopics = [], subscribeTopics = [] } = principal;
    const members = { ...principal, username, publishTopics, subscribeTopics };
    return (await this.request("provisionPrincipal", members)) as unknown as Credentials;
  }

  /** Resolves to false if there was none. */
  async deletePrincipal(clientId: string): Promise<boolean> {
    return (await this.request("deletePrincipal", { clientId })).deleted === true;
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
