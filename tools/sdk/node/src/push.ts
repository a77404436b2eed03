// Push leases, with which the broker wakes an app that is offline. Times are Unix milliseconds.

/** What the push gateway needs to issue a capability, and the broker's limits. */
export interface PushInfo {
  brokerId: string;
  subject: string;
  maxLeaseSeconds: number;
  maxLeases: number;
  maxFilters: number;
}

export interface PushLease {
  installationId: string;
  /** Above every one that the broker accepted for this installation. */
  generation: number;
  expiresAt: number;
  capability: string;
  workerId: string;
  filters: readonly string[];
}

/** A lease as it is listed. A revoked one has no `workerId` or `filters`. */
export interface PushLeaseStatus {
  installationId: string;
  generation: number;
  state: "active" | "disabled" | "expired" | "revoked";
  expiresAt: number;
  workerId?: string;
  filters?: string[];
}
