// The handshake and the record layer. No I/O, clock or randomness of its own.
import {
  createCipheriv,
  createDecipheriv,
  createHash,
  createHmac,
  createPublicKey,
  diffieHellman,
  hkdfSync,
  type KeyObject,
  sign,
} from "node:crypto";

import { NetworkError, UntrustedBrokerError } from "./errors";
import { ByteQueue } from "./queues";

export const HELLO_BYTES = 102;
const TAG_BYTES = 16;
const MAX_PLAINTEXT_BYTES = 65_536;
const RECORDS_PER_KEY = 2 ** 20;

/** What a management client adds to KEY. */
export interface ServiceProof {
  serviceId: string;
  privateKey: KeyObject;
  unixMilliseconds: number;
}

export interface Handshake {
  keyMessage: Buffer;
  sendingKey: Buffer;
  receivingKey: Buffer;
}

function checkHello(hello: Buffer, plane: number, pins: Buffer[]): void {
  if (hello.toString("latin1", 0, 4) !== "PSSP" || hello[4] === 0) {
    throw new UntrustedBrokerError("wrong_listener", "the peer is not an aes-only PSSP listener");
  }
  if (hello[5] !== plane) {
    const wanted = plane ? "management" : "data";
    throw new UntrustedBrokerError(
      "wrong_listener",
      `the peer is not a ${wanted} listener; check the port`,
    );
  }
  const offered = hello.subarray(38, 70);
  if (!pins.some((pin) => pin.equals(offered))) {
    const text = offered.toString("base64url");
    throw new UntrustedBrokerError("pin_mismatch", `the peer's key ${text} matches no pin`);
  }
}

function agree(privateKey: KeyObject, peer: Buffer): Buffer {
  try {
    const key = { kty: "OKP", crv: "X25519", x: peer.toString("base64url") };
    return diffieHellman({ privateKey, publicKey: createPublicKey({ key, format: "jwk" }) });
  } catch {
    // OpenSSL refuses an all-zero result.
    throw new UntrustedBrokerError("wrong_listener", "the peer sent a weak key");
  }
}

function appendProof(hello: Buffer, key: Buffer, proof: ServiceProof): Buffer {
  const serviceId = Buffer.from(proof.serviceId);
  const numbers = Buffer.alloc(9);
  numbers.writeBigUInt64BE(BigInt(proof.unixMilliseconds));
  numbers[8] = serviceId.length;
  const unsigned = Buffer.concat([key, numbers, serviceId]);
  const signed = Buffer.concat([Buffer.from("pssp/1 management"), hello, unsigned]);
  return Buffer.concat([unsigned, sign(null, signed, proof.privateKey)]);
}

/** Checks HELLO against the pins, and derives KEY and the state keys. */
export function answerHello(
  hello: Buffer,
  pins: Buffer[],
  ephemeral: KeyObject,
  salt: Buffer,
  proof?: ServiceProof,
): Handshake {
  const plane = proof ? 1 : 0;
  checkHello(hello, plane, pins);
  // The raw key ends its DER form.
  const own = createPublicKey(ephemeral).export({ type: "spki", format: "der" }).subarray(-32);
  const key = Buffer.concat([Buffer.from("PSSP"), Buffer.of(1, plane), own, salt]);
  const keyMessage = proof ? appendProof(hello, key, proof) : key;
  const secret = Buffer.concat([
    agree(ephemeral, hello.subarray(38, 70)),
    agree(ephemeral, hello.subarray(70, 102)),
  ]);
  const transcript = createHash("sha256").update(hello).update(keyMessage).digest();
  const info = Buffer.concat([Buffer.from("pssp/1 keys"), transcript]);
  const keys = Buffer.from(hkdfSync("sha256", secret, salt, info, 64));
  return { keyMessage, sendingKey: keys.subarray(0, 32), receivingKey: keys.subarray(32) };
}

class Direction {
  #key: Buffer;
  #counter: number;

  constructor(key: Buffer, counter = 0) {
    this.#key = key;
    this.#counter = counter;
  }

  /** Returns the next record's key and nonce. */
  protected advance(): [Buffer, Buffer] {
    if (this.#counter > 0 && this.#counter % RECORDS_PER_KEY === 0) {
      this.#key = createHmac("sha256", this.#key).update("pssp/1 rekey\x01").digest();
    }
    const nonce = Buffer.alloc(12);
    nonce.writeBigUInt64BE(BigInt(this.#counter++), 4);
    return [this.#key, nonce];
  }
}

export class Sealer extends Direction {
  seal(plaintext: Buffer): Buffer {
    const parts: Buffer[] = [];
    for (let start = 0; start < plaintext.length; start += MAX_PLAINTEXT_BYTES) {
      const piece = plaintext.subarray(start, start + MAX_PLAINTEXT_BYTES);
      const length = Buffer.alloc(4);
      length.writeUInt32BE(piece.length + TAG_BYTES);
      const cipher = createCipheriv("aes-256-gcm", ...this.advance()).setAAD(length);
      parts.push(length, cipher.update(piece), cipher.final(), cipher.getAuthTag());
    }
    return Buffer.concat(parts);
  }
}

export class Opener extends Direction {
  readonly #input = new ByteQueue();

  /** Yields the plaintext of each record that these bytes complete. */
  *open(received: Buffer): Generator<Buffer> {
    this.#input.push(received);
    while (this.#input.length >= 4) {
      const length = this.#input.peek(4).readUInt32BE();
      if (length <= TAG_BYTES || length > MAX_PLAINTEXT_BYTES + TAG_BYTES) {
        throw new NetworkError("connection_lost", "a record has an impossible length");
      }
      if (this.#input.length < 4 + length) return;
      yield this.#decrypt(this.#input.take(4 + length));
    }
  }

  #decrypt(record: Buffer): Buffer {
    const decipher = createDecipheriv("aes-256-gcm", ...this.advance());
    decipher.setAAD(record.subarray(0, 4)).setAuthTag(record.subarray(-TAG_BYTES));
    const plaintext = decipher.update(record.subarray(4, -TAG_BYTES));
    try {
      decipher.final();
    } catch {
      throw new NetworkError("connection_lost", "a record was altered");
    }
    return plaintext;
  }
}
