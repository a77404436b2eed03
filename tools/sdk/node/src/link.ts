// One connection that carries frames, over any of the transports.
import { generateKeyPairSync, type KeyObject, randomBytes } from "node:crypto";
import * as net from "node:net";
import * as tls from "node:tls";

import { answerHello, HELLO_BYTES, Opener, Sealer } from "./crypto";
import {
  asPsspError,
  type ErrorBody,
  errorFromBroker,
  NetworkError,
  type PsspError,
  UntrustedBrokerError,
} from "./errors";
import { decodeJson, FATAL, type Frame, FrameReader, NotFramesError, Type } from "./frames";
import { ByteQueue } from "./queues";

const ALPN = "pssp/1";
const MAGIC = "PSSP";
// Node gives an address up for the next after this long. Its own 250 ms is too short for a slow link.
const NEXT_ADDRESS_MS = 2000;
const WRITE_BYTES = 2 ** 16; // Output goes in slices, so that the progress of a large frame shows.

export interface Endpoint {
  host: string;
  port: number;
  /** Present for aes-only and the management plane. */
  pins?: Buffer[];
  service?: { serviceId: string; privateKey: KeyObject };
  tls?: { ca?: Buffer[]; serverName: string };
}

export interface LinkHandler {
  /** The peer has proved itself, so the first frame may be sent. */
  onOpen(): void;
  /** Any frame but a fatal ERROR. What it throws ends the link. */
  onFrame(frame: Frame): void;
  onWritable?(): void;
  /** Called once, and nothing after it. */
  onClose(error: PsspError): void;
}

function dial({ host, port, tls: secure }: Endpoint): net.Socket {
  // Node 18 tries only a name's first address unless it is told otherwise.
  const where = {
    host,
    port,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: NEXT_ADDRESS_MS,
  };
  if (!secure) return net.connect(where);
  return tls.connect({
    ...where,
    ca: secure.ca,
    servername: net.isIP(secure.serverName) ? undefined : secure.serverName,
    checkServerIdentity: (_host, peer) => tls.checkServerIdentity(secure.serverName, peer),
    rejectUnauthorized: true, // Whatever NODE_TLS_REJECT_UNAUTHORIZED says.
    minVersion: "TLSv1.3",
    ALPNProtocols: [ALPN],
  });
}

function wrongListener(problem: string): PsspError {
  return new UntrustedBrokerError("wrong_listener", problem);
}

export class Link {
  /** Rises whenever bytes arrive, even in the middle of a frame. */
  reads = 0;
  /** Rises whenever the socket has taken the output that it was given. */
  drains = 0;
  readonly #endpoint: Endpoint;
  readonly #handler: LinkHandler;
  readonly #socket: net.Socket;
  readonly #hello = new ByteQueue();
  readonly #unsent = new ByteQueue();
  readonly #frames = new FrameReader();
  #hasHadFrame = false;
  #sealer?: Sealer;
  #opener?: Opener;
  #state: "opening" | "open" | "closed" = "opening";

  constructor(endpoint: Endpoint, handler: LinkHandler) {
    this.#endpoint = endpoint;
    this.#handler = handler;
    this.#socket = dial(endpoint).setNoDelay();
    this.#socket.on(endpoint.tls ? "secureConnect" : "connect", () => this.#onConnect());
    this.#socket.on("data", (chunk: Buffer) => this.#onData(chunk));
    this.#socket.on("drain", () => this.#onDrain());
    this.#socket.on("error", (error) => this.close(this.#explain(error)));
    this.#socket.on("close", () => this.close(this.#lost(this.#explainClose())));
  }

  /** False while the socket is full; `onWritable` follows. */
  get writable(): boolean {
    return this.#state === "open" && this.#socket.writable && !this.#socket.writableNeedDrain;
  }

  send(frames: Buffer): void {
    if (!this.#socket.writable) return;
    this.#unsent.push(this.#sealer?.seal(frames) ?? frames);
    this.#write();
  }

  close(error: PsspError): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    this.#socket.destroy();
    this.#handler.onClose(error);
  }

  #write(): void {
    while (this.#unsent.length > 0 && this.#socket.writable && !this.#socket.writableNeedDrain) {
      this.#socket.write(this.#unsent.take(Math.min(this.#unsent.length, WRITE_BYTES)));
    }
  }

  #onDrain(): void {
    this.drains++;
    this.#write();
    if (this.writable) this.#handler.onWritable?.();
  }

  #onConnect(): void {
    if (this.#socket instanceof tls.TLSSocket && this.#socket.alpnProtocol !== ALPN) {
      this.close(wrongListener(`the peer does not offer ${ALPN}`));
    } else if (!this.#endpoint.pins) {
      this.#open();
    }
  }

  #open(): void {
    this.#state = "open";
    this.#handler.onOpen();
  }

  #onData(chunk: Buffer): void {
    this.reads++;
    try {
      if (this.#opener) {
        for (const plaintext of this.#opener.open(chunk)) this.#onPlaintext(plaintext);
      } else if (this.#endpoint.pins) {
        this.#onHelloBytes(chunk, this.#endpoint.pins);
      } else {
        this.#onPlaintext(chunk);
      }
    } catch (error) {
      this.close(this.#blame(error));
    }
  }

  #blame(error: unknown): PsspError {
    if (this.#state === "opening" && error instanceof NetworkError) {
      return wrongListener("the peer did not prove that it holds the pinned key");
    }
    if (error instanceof NotFramesError && !this.#hasHadFrame) return wrongListener(error.message);
    return asPsspError(error);
  }

  #onHelloBytes(chunk: Buffer, pins: Buffer[]): void {
    this.#hello.push(chunk);
    const start = this.#hello.peek(Math.min(this.#hello.length, MAGIC.length)).toString("latin1");
    if (!MAGIC.startsWith(start)) {
      throw wrongListener("the peer is no aes-only PSSP listener; check the port and security");
    }
    if (this.#hello.length < HELLO_BYTES) return;
    const { service } = this.#endpoint;
    const handshake = answerHello(
      this.#hello.take(HELLO_BYTES),
      pins,
      generateKeyPairSync("x25519").privateKey,
      randomBytes(32),
      service && { ...service, unixMilliseconds: Date.now() },
    );
    this.send(handshake.keyMessage);
    this.#sealer = new Sealer(handshake.sendingKey);
    this.#opener = new Opener(handshake.receivingKey);
    if (this.#hello.length > 0) this.#onData(this.#hello.take(this.#hello.length));
  }

  #onPlaintext(bytes: Buffer): void {
    for (const frame of this.#frames.feed(bytes)) {
      if (this.#state === "closed") return;
      this.#hasHadFrame = true;
      if (frame.type === Type.ERROR && frame.flags & FATAL) {
        throw errorFromBroker(decodeJson(frame) as ErrorBody);
      }
      if (this.#state === "open") this.#handler.onFrame(frame);
      else if (frame.type === (this.#endpoint.service ? Type.CONNACK : Type.READY)) this.#open();
    }
  }

  #explain(error: NodeJS.ErrnoException): PsspError {
    const { host, port } = this.#endpoint;
    const cause = error.message.trim() || (error.code ?? "unknown error");
    if (this.#state !== "opening") return this.#lost(cause);
    // What the network does to a TLS handshake has a system call or is a reset; the rest is TLS.
    const fromNetwork = error.code !== "EPROTO" && (error.syscall ?? error.code === "ECONNRESET");
    if (this.#endpoint.tls && !fromNetwork && !(error instanceof AggregateError)) {
      // Node sets this only when it is the certificate that failed.
      return (this.#socket as { authorizationError?: unknown }).authorizationError
        ? new UntrustedBrokerError("certificate_rejected", `${host}:${port}: ${cause}`)
        : wrongListener(`${host}:${port}: ${cause}; check the port and security`);
    }
    return this.#lost(cause);
  }

  #explainClose(): string {
    return this.#endpoint.pins && this.reads === 0
      ? "no greeting came; check the port, and that security matches the listener's"
      : "closed by the peer";
  }

  #lost(cause: string): PsspError {
    const { host, port } = this.#endpoint;
    return this.#state === "opening"
      ? new NetworkError("connection_failed", `cannot reach ${host}:${port}: ${cause}`)
      : new NetworkError("connection_lost", `the connection to the broker ended: ${cause}`);
  }
}
