export type { CallOptions, CommandHandler } from "./calls";
export { Client, type ClientEvents, connect } from "./client";
export type { ConnectOptions } from "./connector";
export {
  AuthenticationError,
  CallFailedError,
  ClosedError,
  ConfigurationError,
  InvalidRequestError,
  NetworkError,
  NotAuthorizedError,
  ProtocolError,
  PsspError,
  SpoolError,
  TakenOverError,
  UntrustedBrokerError,
} from "./errors";
export type { Payload, PublishOptions } from "./frames";
export type { SubscribeOptions } from "./inbox";
export { Management } from "./management";
export type {
  Credentials,
  DeadLetter,
  DeliveryGrant,
  ErasureStatus,
  GrantChanges,
  PrincipalErasure,
  PrincipalEvent,
  PrincipalStatus,
  ProvisionRequest,
  Removed,
  RetriedLetters,
  UpdatedGrants,
} from "./management-types";
export { type Gap, Message, type NackOptions } from "./message";
export type { Receipt } from "./publish-queue";
export type { PushInfo, PushLease, PushLeaseStatus } from "./push";
export {
  loadProfile,
  type ManagementSettings,
  managementSettingsFromEnvironment,
  type Profile,
} from "./settings";
export { Subscription } from "./subscription";
