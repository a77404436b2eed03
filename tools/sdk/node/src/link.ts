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
import { decodeJson, FATAL, type Frame, FrameReader, Type } from "./frames";
import { ByteQueue } from "./queues";

const ALPN = "pssp/1";
const WRITE_BYTES = 2 ** 16; // Output goes in slices, so that the progress of a large frame shows.

export interface Endpoint {
  host: string;
  port: number;
  /** Present for aes-only and the management plane. */
  pins?: Buffer[];
  service?: { serviceId: string; privateKey: KeyObject };
  tls?: { ca?: Buffer; serverName: string };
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
  if (!secure) return net.connect({ host, port });
  return tls.connect({
    host,
    port,
    ca: secure.ca,
    servername: net.isIP(secure.serverName) ? undefined : secure.serverName,
    checkServerIdentity: (_host, peer) => tls.checkServerIdentity(secure.serverName, peer),
    rejectUnauthorized: true, // Whatever NODE_TLS_REJECT_UNAUTHORIZED says.
    minVersion: "TLSv1.3",
    ALPNProtocols: [ALPN],
  });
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
    this.#socket.on("close", () => this.close(this.#lost("closed by the peer")));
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
      this.close(
        new UntrustedBrokerError("certificate_rejected", `the peer does not offer ${ALPN}`),
      );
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
      const unproved = this.#state === "opening" && error instanceof NetworkError;
      const problem = "the peer did not prove that it holds the pinned key";
      this.close(
        unproved ? new UntrustedBrokerError("wrong_listener", problem) : asPsspError(error),
      );
    }
  }

  #onHelloBytes(chunk: Buffer, pins: Buffer[]): void {
    this.#hello.push(chunk);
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
      return new UntrustedBrokerError("certificate_rejected", `${host}:${port}: ${cause}`);
    }
    return this.#lost(cause);
  }

  #lost(cause: string): PsspError {
    const { host, port } = this.#endpoint;
    return this.#state === "opening"
      ? new NetworkError("connection_failed", `cannot reach ${host}:${port}: ${cause}`)
      : new NetworkError("connection_lost", `the connection to the broker ended: ${cause}`);
  }
}
