// Keeps a connection to the broker, with a credential that is renewed before it expires.
/* global AbortSignal, EventTarget, CustomEvent, fetch, performance, setTimeout, clearTimeout */
import mqtt from "./mqtt.esm.js";

const DEVICE_LIST_INTERVAL_MS = 5000;
const MAX_RETRY_MS = 5000;
const TIMEOUT_MS = 10_000;
const RENEW_AT = 0.7; // Of a credential's lifetime, which leaves time to try again.
const LOGIN_REFUSED = 0x86;

class SignedOut extends Error {}

const idsOf = (devices) => devices.map((device) => device.id).join();

/**
 * Its events have these details: "devices" the list, "message" MQTT.js's packet, "live" nothing,
 * "interrupted" the reason, and "signed-out" nothing.
 */
export class Feed extends EventTarget {
  #token;
  #credential;
  #client;
  #wake = () => {};

  constructor(token) {
    super();
    this.#token = token;
  }

  /** Runs until the web service refuses the token. */
  async run() {
    for (let failures = 0; ;) {
      let pauseMs;
      try {
        await this.#keepUp();
        failures = 0;
        pauseMs = Math.min(DEVICE_LIST_INTERVAL_MS, this.#credential.renewAt - performance.now());
      } catch (error) {
        if (error instanceof SignedOut) break;
        if (!this.#client?.connected) this.#emit("interrupted", error.message);
        // The pause varies, so that browsers do not all return to a restarted broker at once.
        pauseMs = Math.min(MAX_RETRY_MS, 250 * 2 ** failures++) * (0.5 + Math.random() / 2);
      }
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, pauseMs);
        this.#wake = () => {
          clearTimeout(timer);
          setTimeout(resolve, 250 + 250 * Math.random());
        };
      });
    }
    this.#client?.end(true);
    this.#emit("signed-out");
  }

  async publish(topic, payload, properties) {
    if (!this.#client?.connected) throw new Error("there is no connection");
    await this.#client.publishAsync(topic, payload, { qos: 1, properties });
  }

  async #keepUp() {
    let isCurrent = performance.now() < this.#credential?.renewAt;
    if (isCurrent && this.#client?.connected) {
      // A credential is good only for the devices that there were when it was made.
      const { devices } = await this.#ask("GET", "devices");
      isCurrent = idsOf(devices) === idsOf(this.#credential.devices);
      if (isCurrent && this.#client.connected) return;
    }
    if (!isCurrent) {
      const askedAt = performance.now();
      const credential = await this.#ask("POST", "viewer");
      this.#credential = {
        ...credential,
        renewAt: askedAt + RENEW_AT * 1000 * credential.expires_in,
      };
      this.#emit("devices", credential.devices);
    }
    try {
      await this.#connect(this.#credential);
    } catch (error) {
      // With a connection still open, only a new credential would make the next round try again.
      if (error.code === LOGIN_REFUSED || this.#client?.connected) this.#credential = undefined;
      throw new Error(error.code ? error.message : "the broker does not answer", { cause: error });
    }
    this.#emit("live");
  }

  /** The old connection ends only once the new one has subscribed, so a renewal misses nothing. */
  async #connect({ url, username, password, devices }) {
    const options = { protocolVersion: 5, username, password, keepalive: 15, reconnectPeriod: 0 };
    const client = await mqtt.connectAsync(url, { ...options, connectTimeout: TIMEOUT_MS }, false);
    client.on("error", () => client.end(true));
    client.on("message", (_topic, _payload, packet) => {
      // The old connection's late news could otherwise replace newer values.
      if (this.#client !== client) this.#client?.removeAllListeners("message");
      this.#emit("message", packet);
    });
    const closed = new Promise((resolve) => client.once("close", resolve));
    const filters = devices.flatMap((device) => [
      `/api/devices/${device.id}/+`,
      `$presence/${device.pssp_client_id}`,
    ]);
    try {
      if (filters.length > 0) await Promise.race([client.subscribeAsync(filters), closed]);
      if (!client.connected) throw new Error("closed");
    } catch (error) {
      client.end(true);
      throw error;
    }
    this.#client?.removeAllListeners("message").end();
    this.#client = client;
    closed.then(() => {
      if (this.#client !== client) return;
      this.#emit("interrupted", "the connection to the broker was lost");
      this.#wake();
    });
  }

  async #ask(method, path) {
    const response = await fetch(`api/me/${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.#token}` },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch(() => undefined);
    if (response?.status === 401) throw new SignedOut();
    const body = await response?.json().catch(() => undefined);
    if (response?.ok && body) return body;
    throw new Error(body?.message ?? "the web service does not answer");
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
