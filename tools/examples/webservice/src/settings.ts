// The environment variables, besides the PSSP_MANAGEMENT_* ones that the client reads.

/** Where a new device finds the broker, and how it knows it. */
export interface DeviceEndpoint {
  pssp_address: string;
  pssp_security: "aes-only" | "tls";
  pssp_pins?: string[];
}

export interface ViewerSettings {
  /** The broker's MQTT listener for WebSocket, as browsers reach it. */
  url: URL;
  /** The entry under which viewers are made. It has the same key as the entry for devices. */
  serviceId: string;
  lifetimeSeconds: number;
}

function variable(name: string): string {
  return (process.env[name] ?? "").trim();
}

export function provisioningEnabled(): boolean {
  const value = variable("PSSP_DEVICE_PROVISIONING_ENABLED").toLowerCase();
  if (["true", "1"].includes(value)) return true;
  if (["false", "0", ""].includes(value)) return false;
  throw new Error("PSSP_DEVICE_PROVISIONING_ENABLED must be true or false");
}

export function deviceEndpoint(): DeviceEndpoint | undefined {
  const address = variable("PSSP_DEVICE_ADDRESS");
  const security = variable("PSSP_DEVICE_SECURITY");
  const pinList = variable("PSSP_DEVICE_PINS");
  if (!address && !security && !pinList) return undefined;
  const port = Number(/^(?:\[[\w.:%-]+\]|[\w.-]+):(\d+)$/.exec(address)?.[1]);
  if (!(port >= 1 && port <= 65_535)) {
    throw new Error("PSSP_DEVICE_ADDRESS must be host:port, or [host]:port for IPv6");
  }
  if (security === "tls") {
    if (pinList) throw new Error("PSSP_DEVICE_PINS applies only to aes-only, and not to tls");
    return { pssp_address: address, pssp_security: security };
  }
  if (!["", "aes-only"].includes(security)) {
    throw new Error("PSSP_DEVICE_SECURITY must be aes-only or tls");
  }
  const pins = pinList.split(",").map((pin) => pin.trim());
  if (!pins.every((pin) => /^[\w-]{43}$/.test(pin))) {
    throw new Error("PSSP_DEVICE_PINS must be keys of 43 characters, with commas between");
  }
  return { pssp_address: address, pssp_security: "aes-only", pssp_pins: pins };
}

function webSocketUrl(text: string): URL {
  try {
    const url = new URL(text);
    if (["ws:", "wss:"].includes(url.protocol) && !url.username && !url.password) return url;
  } catch {
    // Reported below, in words that say what is wanted.
  }
  throw new Error("PSSP_VIEWER_URL must be a ws:// or wss:// address, without a login");
}

export function viewerSettings(): ViewerSettings | undefined {
  const url = variable("PSSP_VIEWER_URL");
  const serviceId = variable("PSSP_VIEWER_SERVICE_ID");
  if (!url && !serviceId) return undefined;
  if (!/^[\w.:@-]{1,128}$/.test(serviceId)) {
    throw new Error("PSSP_VIEWER_SERVICE_ID must be the service_id of the entry for viewers");
  }
  const lifetimeSeconds = Number(variable("PSSP_VIEWER_SECONDS") || 600);
  if (!Number.isInteger(lifetimeSeconds) || lifetimeSeconds < 2 || lifetimeSeconds > 86_400) {
    throw new Error("PSSP_VIEWER_SECONDS must be a whole number from 2 to 86400");
  }
  return { url: webSocketUrl(url), serviceId, lifetimeSeconds };
}
