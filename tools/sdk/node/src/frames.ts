// Frames: their layout, and the checks that keep a bad argument from ending a connection.
import { InvalidRequestError, invalidRequest, malformed, ProtocolError } from "./errors";
import { ByteQueue } from "./queues";

export const Type = {
  CONNECT: 0x01,
  CONNACK: 0x02,
  ERROR: 0x03,
  PING: 0x04,
  PONG: 0x05,
  DISCONNECT: 0x06,
  READY: 0x07,
  PUBLISH: 0x10,
  PUBACK: 0x11,
  SUBSCRIBE: 0x20,
  SUBACK: 0x21,
  UNSUBSCRIBE: 0x22,
  UNSUBACK: 0x23,
  MESSAGE: 0x24,
  MSGACK: 0x25,
  MSGNACK: 0x26,
  MSGWAIT: 0x27,
  GAP: 0x28,
  END: 0x29,
  REQUEST: 0x30,
  RESPONSE: 0x31,
} as const;

export const FATAL = 0x01;
const QOS_1 = 0x01;
const HEADERS = 0x02;
const EXPIRY = 0x04;
const REDELIVERED = 0x08;
const RETAINED = 0x10;
const NOT_ATTEMPTED = 0x01;

const HEADER_BYTES = 6;
const EXPIRY_AT = HEADER_BYTES + 8;
const MAX_INCOMING_BYTES = 2 ** 30;
const MAX_JSON_BYTES = 65_536;
const MAX_HEADERS_BYTES = 8192;
const MAX_NACK_DELAY_MS = 3_600_000;
const MAX_NACK_REASON_BYTES = 256;
const LONE_SURROGATE = /\p{Surrogate}/u;

export interface Frame {
  type: number;
  flags: number;
  body: Buffer;
}

export type Json = Record<string, unknown>;
export type Payload = string | Uint8Array;

export interface PublishOptions {
  /** 1 (default): stored and acknowledged. 0: only for those subscribed now. */
  qos?: 0 | 1;
  headers?: Record<string, Payload>;
  expirySeconds?: number;
  /** Rises with each message. Give it for every QoS 1 message of a client, or for none. */
  publishId?: number;
  /** Makes it the topic's retained value, or with an empty payload clears that. */
  retain?: boolean;
}

/** The bytes are those of another protocol. */
export class NotFramesError extends ProtocolError {}

export class FrameReader {
  readonly #input = new ByteQueue();

  /** Yields each frame that these bytes complete. */
  *feed(received: Buffer): Generator<Frame> {
    this.#input.push(received);
    while (this.#input.length >= HEADER_BYTES) {
      const length = this.#input.peek(4).readUInt32BE();
      if (length > MAX_INCOMING_BYTES) {
        throw new NotFramesError(
          "protocol_error",
          "the peer does not send PSSP frames; check the address and the security mode",
        );
      }
      if (this.#input.length < HEADER_BYTES + length) return;
      const whole = this.#input.take(HEADER_BYTES + length);
      yield { type: whole.readUInt8(4), flags: whole.readUInt8(5), body: whole.subarray(6) };
    }
  }
}

export function decodeJson(frame: Frame): unknown {
  return JSON.parse(frame.body.toString());
}

// Every u64 in the protocol is below 2^53.
export function readU64(bytes: Buffer, at: number): number {
  return bytes.readUInt32BE(at) * 2 ** 32 + bytes.readUInt32BE(at + 4);
}

export function writeU64(bytes: Buffer, value: number, at: number): void {
  bytes.writeUInt32BE(Math.floor(value / 2 ** 32), at);
  bytes.writeUInt32BE(value >>> 0, at + 4);
}

/** A frame whose body the caller fills completely. */
function allocate(type: number, flags: number, bodyBytes: number): Buffer {
  const frame = Buffer.allocUnsafe(HEADER_BYTES + bodyBytes);
  frame.writeUInt32BE(bodyBytes);
  frame[4] = type;
  frame[5] = flags;
  return frame;
}

export function encodeEmpty(type: number): Buffer {
  return allocate(type, 0, 0);
}

function checkJson(value: unknown, depth: number): void {
  if (typeof value === "number" && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER)) {
    throw invalidRequest("a number is not below 2^53");
  }
  if (typeof value === "string" && LONE_SURROGATE.test(value)) {
    throw invalidRequest("a string is not valid Unicode");
  }
  if (typeof value === "bigint") throw invalidRequest("JSON cannot hold a bigint");
  if (typeof value === "object" && value !== null) {
    if (depth > 16) throw invalidRequest("the members are nested more than 16 deep");
    for (const item of Object.entries(value).flat()) checkJson(item, depth + 1);
  }
}

export function encodeJson(type: number, members: object, maxBytes = MAX_JSON_BYTES): Buffer {
  checkJson(members, 1);
  const text = JSON.stringify(members);
  const size = Buffer.byteLength(text);
  if (size > maxBytes) throw invalidRequest(`the members take more than ${maxBytes} bytes`);
  const frame = allocate(type, 0, size);
  frame.write(text, HEADER_BYTES);
  return frame;
}

function toBytes(what: string, value: Payload): Uint8Array {
  if (typeof value === "string") return Buffer.from(value);
  if (value instanceof Uint8Array) return value;
  throw invalidRequest(`${what} must be a string, Buffer or Uint8Array`);
}

function withLength(bytes: Uint8Array): Uint8Array[] {
  return [Buffer.of(bytes.length >> 8, bytes.length & 0xff), bytes];
}

export function encodeTopic(topic: string): Uint8Array[] {
  const bytes = toBytes("a topic", topic);
  if (/[+#\p{Control}\p{Surrogate}]/u.test(topic)) {
    throw new InvalidRequestError(
      "invalid_topic",
      "a topic is Unicode text without wildcards or control characters",
    );
  }
  if (bytes.length < 1 || bytes.length > 512 || topic.split("/").length > 32) {
    throw new InvalidRequestError(
      "invalid_topic",
      "a topic has 1 to 512 bytes and up to 32 levels",
    );
  }
  return withLength(bytes);
}

function encodeHeaders(headers: [string, Payload][]): Uint8Array[] {
  const block = Buffer.concat(
    headers.flatMap(([name, value]) => {
      const key = Buffer.from(name);
      if (key.length < 1 || key.length > 255) {
        throw invalidRequest("a header name has 1 to 255 bytes");
      }
      return [Buffer.of(key.length), key, ...withLength(toBytes("a header value", value))];
    }),
  );
  if (block.length > MAX_HEADERS_BYTES) {
    throw invalidRequest(`headers take more than ${MAX_HEADERS_BYTES} bytes`);
  }
  return withLength(block);
}

/** A checked PUBLISH with its own copy of the payload. */
export interface Publication {
  qos: 0 | 1;
  payloadBytes: number;
  frame: Buffer;
  /** 0 until the first sending, unless it was chosen. */
  publishId: number;
  expirySeconds: number;
  /** As `performance.now()`, if the time before the broker has it counts towards the expiry. */
  expiresAt?: number;
}

export function encodePublish(
  topic: string,
  payload: Payload,
  options: PublishOptions,
): Publication {
  const { qos = 1, expirySeconds, publishId } = options;
  if (![0, 1].includes(qos)) throw invalidRequest("qos must be 0 or 1");
  if (publishId !== undefined && !(qos && Number.isSafeInteger(publishId) && publishId > 0)) {
    throw invalidRequest("publishId needs QoS 1 and a whole number above 0, below 2^53");
  }
  const parts: Uint8Array[] = [Buffer.alloc(HEADER_BYTES + 8 * qos)];
  let flags = (qos ? QOS_1 : 0) | (options.retain ? RETAINED : 0);
  if (expirySeconds !== undefined) {
    if (!qos || expirySeconds < 1 || expirySeconds >>> 0 !== expirySeconds) {
      throw invalidRequest("expirySeconds needs QoS 1 and a whole number above 0");
    }
    const expiry = Buffer.alloc(4);
    expiry.writeUInt32BE(expirySeconds);
    parts.push(expiry);
    flags |= EXPIRY;
  }
  parts.push(...encodeTopic(topic));
  const headers = Object.entries(options.headers ?? {});
  if (headers.length > 0) {
    parts.push(...encodeHeaders(headers));
    flags |= HEADERS;
  }
  const bytes = toBytes("a payload", payload);
  const frame = Buffer.concat([...parts, bytes]);
  frame.writeUInt32BE(frame.length - HEADER_BYTES);
  frame[4] = Type.PUBLISH;
  frame[5] = flags;
  return {
    qos,
    payloadBytes: bytes.length,
    frame,
    publishId: publishId ?? 0,
    expirySeconds: expirySeconds ?? 0,
  };
}

/** Takes up again a QoS 1 frame that `encodePublish` made. */
export function decodePublish(frame: Buffer, publishId: number): Publication {
  const flags = frame.readUInt8(5);
  const expirySeconds = flags & EXPIRY ? frame.readUInt32BE(EXPIRY_AT) : 0;
  let at = EXPIRY_AT + (expirySeconds ? 4 : 0);
  at += 2 + frame.readUInt16BE(at);
  if (flags & HEADERS) at += 2 + frame.readUInt16BE(at);
  return { qos: 1, payloadBytes: frame.length - at, frame, publishId, expirySeconds };
}

export function isRetained({ frame }: Publication): boolean {
  return (frame.readUInt8(5) & RETAINED) !== 0;
}

/** For a publication that has an expiry. */
export function topicOfExpiring({ frame }: Publication): string {
  return sized(frame, EXPIRY_AT + 4, 2).toString();
}

/** For a publication that has an expiry. */
export function setExpiry({ frame }: Publication, seconds: number): void {
  frame.writeUInt32BE(seconds, EXPIRY_AT);
}

export function setPublishId(publication: Publication, publishId: number): void {
  writeU64(publication.frame, publishId, HEADER_BYTES);
}

export function* decodePuback(body: Buffer): Generator<{ publishId: number; sequence: number }> {
  if (body.length === 0 || body.length % 16 !== 0) throw malformed("PUBACK");
  for (let at = 0; at < body.length; at += 16) {
    yield { publishId: readU64(body, at), sequence: readU64(body, at + 8) };
  }
}

/** A decoded MESSAGE. The five numbers after the subscription are 0 at QoS 0. */
export interface Delivery {
  subscriptionId: number;
  deliveryId: number;
  offset: number;
  sequence: number;
  storedUnixMicroseconds: number;
  attempt: number;
  redelivered: boolean;
  topic: string;
  headers: [string, Buffer][];
  payload: Buffer;
  retained?: true;
}

/** Reads a length of `width` bytes, and returns that many bytes. */
function sized(bytes: Buffer, at: number, width: number): Buffer {
  const start = at + width;
  const end = start > bytes.length ? start : start + bytes.readUIntBE(at, width);
  if (end > bytes.length) throw malformed("MESSAGE");
  return bytes.subarray(start, end);
}

function decodeHeaders(block: Buffer): [string, Buffer][] {
  const headers: [string, Buffer][] = [];
  for (let at = 0; at < block.length;) {
    const name = sized(block, at, 1);
    const value = sized(block, at + 1 + name.length, 2);
    headers.push([name.toString(), value]);
    at += 3 + name.length + value.length;
  }
  return headers;
}

export function decodeMessage({ flags, body: shared }: Frame): Delivery {
  const body = Buffer.from(shared); // Or a small message that is kept would keep its whole record.
  const stored = (flags & QOS_1) !== 0;
  let at = stored ? 38 : 4;
  const topic = sized(body, at, 2);
  at += 2 + topic.length;
  const block = flags & HEADERS ? sized(body, at, 2) : undefined;
  const delivery: Delivery = {
    subscriptionId: body.readUInt32BE(0),
    deliveryId: stored ? readU64(body, 4) : 0,
    offset: stored ? readU64(body, 12) : 0,
    sequence: stored ? readU64(body, 20) : 0,
    storedUnixMicroseconds: stored ? readU64(body, 28) : 0,
    attempt: stored ? body.readUInt16BE(36) : 0,
    redelivered: (flags & REDELIVERED) !== 0,
    topic: topic.toString(),
    headers: block ? decodeHeaders(block) : [],
    payload: body.subarray(block ? at + 2 + block.length : at),
  };
  if (flags & RETAINED) delivery.retained = true;
  return delivery;
}

function encodeAnswer(
  type: number,
  flags: number,
  subscriptionId: number,
  deliveryId: number,
  tail?: number,
): Buffer {
  const frame = allocate(type, flags, tail === undefined ? 12 : 16);
  frame.writeUInt32BE(subscriptionId, HEADER_BYTES);
  writeU64(frame, deliveryId, HEADER_BYTES + 4);
  if (tail !== undefined) frame.writeUInt32BE(tail, HEADER_BYTES + 12);
  return frame;
}

export function encodeAck(subscriptionId: number, firstDeliveryId: number, count = 1): Buffer {
  return encodeAnswer(Type.MSGACK, 0, subscriptionId, firstDeliveryId, count);
}

export function encodeNack(
  subscriptionId: number,
  deliveryId: number,
  delayMs: number,
  attempted: boolean,
  reason = "",
): Buffer {
  const delay = Math.max(0, Math.min(delayMs, MAX_NACK_DELAY_MS)) >>> 0;
  const flags = attempted ? 0 : NOT_ATTEMPTED;
  const answer = encodeAnswer(Type.MSGNACK, flags, subscriptionId, deliveryId, delay);
  const text = Buffer.alloc(MAX_NACK_REASON_BYTES);
  // `write` stops before a character that does not fit.
  const frame = Buffer.concat([answer, text.subarray(0, text.write(reason))]);
  frame.writeUInt32BE(frame.length - HEADER_BYTES);
  return frame;
}

export function encodeWait(subscriptionId: number, deliveryId: number): Buffer {
  return encodeAnswer(Type.MSGWAIT, 0, subscriptionId, deliveryId);
}
