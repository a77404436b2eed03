/** The base of every error, and the type of those without a class of their own. */
export class PsspError extends Error {
  constructor(
    /** The protocol's code, or one of the client's own. */
    readonly code: string,
    message: string,
    readonly retryAfterMs?: number,
  ) {
    super(message);
    this.name = new.target.name;
  }
}

/** A profile, option, variable or key file cannot be used. */
export class ConfigurationError extends PsspError {}
/** `connection_failed` (no request was sent), `connection_lost` or `timeout` (one may have been). */
export class NetworkError extends PsspError {}
/** The peer did not prove that it is the broker. No credential was sent. */
export class UntrustedBrokerError extends PsspError {}
/** The broker does not accept these credentials, or no longer does. */
export class AuthenticationError extends PsspError {}
/** The principal or service lacks the permission. */
export class NotAuthorizedError extends PsspError {}
/** A topic, filter, payload or request member is not acceptable, or needs a newer broker. */
export class InvalidRequestError extends PsspError {}
/** A newer connection has this subscription or producer ID. */
export class TakenOverError extends PsspError {}
/** One side broke the wire protocol. */
export class ProtocolError extends PsspError {}
/** The client was closed. */
export class ClosedError extends PsspError {}
/** `spool_full`, `spool_in_use` or `spool_failed`. */
export class SpoolError extends PsspError {}
/** The responder got the command, and answered that it failed. */
export class CallFailedError extends PsspError {}

export interface ErrorBody {
  code: string;
  message: string;
  retryAfterMs?: number;
  subscriptionId?: number;
  publishId?: number;
}

const CLASSES = new Map<string, typeof PsspError>([
  ["authentication_failed", AuthenticationError],
  ["credentials_changed", AuthenticationError],
  ["management_authentication_failed", AuthenticationError],
  ["management_clock_skew", AuthenticationError],
  ["invalid_filter", InvalidRequestError],
  ["invalid_request", InvalidRequestError],
  ["invalid_topic", InvalidRequestError],
  ["unknown_operation", InvalidRequestError],
  ["producer_taken_over", TakenOverError],
  ["subscription_taken_over", TakenOverError],
  ["frame_too_large", InvalidRequestError],
  ["protocol_error", ProtocolError],
]);

export function errorFromBroker({ code, message, retryAfterMs }: ErrorBody): PsspError {
  const Kind = code.endsWith("_not_authorized") ? NotAuthorizedError : CLASSES.get(code);
  return new (Kind ?? PsspError)(code, message, retryAfterMs);
}

export function invalidConfiguration(message: string): PsspError {
  return new ConfigurationError("invalid_configuration", message);
}

export function invalidRequest(message: string): PsspError {
  return new InvalidRequestError("invalid_request", message);
}

/** `feature` is a name that the broker's CONNACK lacks. */
export function unsupported(feature: string): PsspError {
  const problem = `the broker lacks the feature "${feature}"; upgrade it`;
  return new InvalidRequestError("unsupported", problem);
}

export function closedError(): PsspError {
  return new ClosedError("closed", "the client was closed");
}

export function malformed(what: string): PsspError {
  return new ProtocolError("protocol_error", `the broker sent a malformed ${what}`);
}

/** Anything else that is thrown while a frame is decoded, such as a read past its end. */
export function asPsspError(error: unknown): PsspError {
  return error instanceof PsspError ? error : malformed(`frame (${String(error)})`);
}
