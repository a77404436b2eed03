// The members and results of the management operations: see docs/management.md.
// A time in a request is a Date or Unix milliseconds, and in a result it is Unix milliseconds.

export type DeliveryGrant<Time = Date | number> = {
  filter: string;
  /** Nothing that was stored earlier is delivered. */
  notBefore?: Time;
} & (
  | {
      mode: "broadcast";
      /** Also allows any filter that this one covers. */
      narrowable?: boolean;
    }
  | { mode: "shared"; shareGroup: string }
);

export interface ProvisionRequest {
  clientId: string;
  /** Default: the client ID. */
  username?: string;
  kind: "device" | "worker" | "service";
  publishTopics?: readonly string[];
  subscribeTopics?: readonly string[];
  /** Default: a broadcast grant for each of `subscribeTopics`. */
  deliveryGrants?: readonly DeliveryGrant[];
  /** The broker then ends its connections and deletes it. */
  expiresAt?: Date | number;
  keepPassword?: boolean;
  ifExists?: "replace" | "fail";
  /** Makes every check and changes nothing. */
  dryRun?: boolean;
}

/** What a change took from a principal. */
export interface Removed {
  publishTopics: string[];
  subscribeTopics: string[];
  deliveryGrants: DeliveryGrant<number>[];
  /** The messages that waited for those grants; a lower bound unless `waitingMessagesExact`. */
  waitingMessages: number;
  waitingMessagesExact: boolean;
}

export interface Credentials {
  clientId: string;
  username: string;
  /** Shown this once. Absent if it was kept. */
  password?: string;
  created: boolean;
  removed?: Removed;
  previousUsername?: string;
  previousKind?: string;
  /** In Unix milliseconds. */
  previousExpiresAt?: number;
  /** Those that stay with other options, as they were. */
  previousGrants?: DeliveryGrant[];
}

export interface GrantChanges {
  add?: readonly DeliveryGrant[];
  remove?: readonly DeliveryGrant[];
}

/** What a principal has after `updateGrants`. */
export interface UpdatedGrants {
  clientId: string;
  subscribeTopics: string[];
  deliveryGrants: DeliveryGrant<number>[];
  removed?: Removed;
}

/** A failed login, a refusal or a disconnect. */
export interface PrincipalEvent {
  at: number;
  reason: string;
  detail: string;
  address?: string;
  /** The topic or filter that was refused. */
  subject?: string;
}

export interface PrincipalStatus {
  clientId: string;
  username: string;
  kind: string;
  publishTopics: string[];
  subscribeTopics: string[];
  deliveryGrants: DeliveryGrant<number>[];
  createdAt: number;
  expiresAt?: number;
  online: boolean;
  connectionCount: number;
  connections: Record<string, unknown>[];
  cursorCount: number;
  cursors: Record<string, unknown>[];
  backlog: number;
  backlogExact: boolean;
  rates: { messagesPerSecond: number; bytesPerSecond: number; throttled: boolean };
  lastSeenAt?: number;
  lastFailedLogin?: PrincipalEvent;
  lastRefusal?: PrincipalEvent;
  lastDisconnect?: PrincipalEvent;
}

export interface PrincipalErasure {
  erasureId: number;
  erasedTopics: string[];
  /** Another principal has these too, so they keep their messages. */
  sharedTopics: string[];
}

export interface ErasureStatus {
  erasureId: number;
  /** `done` once the bytes are in none of the broker's files. */
  state: "running" | "done";
  requestedAt: number;
  finishedAt?: number;
}

export interface DeadLetter {
  id: number;
  shareGroup: string;
  filter: string;
  topic: string;
  sequence: number;
  offset: number;
  bytes: number;
  storedAt: number;
  diedAt: number;
  attempts: number;
  /** Such as `refused`, `timeout` or `connection_lost`. */
  reason: string;
  /** The worker's own text. */
  detail?: string;
  /** It is past its own expiry, so a retry leaves it where it is. */
  expired?: boolean;
}

export interface RetriedLetters {
  retried: number;
  expired: number;
  /** They are older than the workers' grants allow, and stay listed. */
  withheld: number;
}
