// Where to connect and as whom: profiles and the PSSP_MANAGEMENT_* variables.
import { createPrivateKey, type KeyObject } from "node:crypto";
import { closeSync, openSync, readSync } from "node:fs";
import { dirname, resolve } from "node:path";

import { ConfigurationError, invalidConfiguration } from "./errors";
import { parseFlatToml } from "./flat-toml";

/** A data-plane address, the way to trust it, and one principal's credentials. */
export interface Profile {
  address: string;
  clientId: string;
  username: string;
  password: string;
  security?: "aes-only" | "tls" | "plaintext";
  pins?: readonly string[];
  caFile?: string;
  serverName?: string;
}

/** A management listener and one service's identity. */
export interface ManagementSettings {
  host: string;
  port: number;
  serviceId: string;
  privateKey: KeyObject;
  pins: readonly string[];
  timeoutMs?: number;
}

export const DEFAULT_TIMEOUT_MS = 15_000;
const MAX_SETTINGS_BYTES = 65_536;
const PROFILE_KEYS = new Map<string, keyof Profile>([
  ["address", "address"],
  ["client_id", "clientId"],
  ["username", "username"],
  ["password", "password"],
  ["security", "security"],
  ["pins", "pins"],
  ["ca_file", "caFile"],
  ["server_name", "serverName"],
]);

export function checkName(what: string, value: unknown): void {
  if (typeof value !== "string" || !/^[A-Za-z0-9._:@-]{1,128}$/.test(value)) {
    throw invalidConfiguration(`${what} must be 1 to 128 of A-Z a-z 0-9 . _ - : @`);
  }
}

export function checkWholeNumber(what: string, value: number, most: number): number {
  if (!Number.isInteger(value) || value < 1 || value > most) {
    throw invalidConfiguration(`${what} must be a whole number from 1 to ${most}`);
  }
  return value;
}

export function decodePins(what: string, pins: readonly string[] = []): Buffer[] {
  // The last character of 32 bytes has two bits to spare, which are 0.
  const form = /^[ \t-\r]*[A-Za-z0-9_-]{42}[AEIMQUYcgkosw048]=?[ \t-\r]*$/;
  if (pins.length === 0 || ![...pins].every((pin) => form.test(pin))) {
    throw invalidConfiguration(
      `${what} must hold one or more public keys, each 43 characters of base64url`,
    );
  }
  return pins.map((pin) => Buffer.from(pin.trim(), "base64url"));
}

export function splitAddress(address: string): { host: string; port: number } {
  const form = /^[ \t-\r]*(?:\[([\w.:%-]+)\]|([\w.-]+)):([0-9]+)[ \t-\r]*$/;
  const match = form.exec(address);
  const host = match?.[1] ?? match?.[2];
  const port = Number(match?.[3]);
  if (host === undefined || port < 1 || port > 65_535) {
    throw invalidConfiguration("address must be host:port, or [host]:port for IPv6");
  }
  return { host, port };
}

export function checkProfile(profile: Profile): void {
  splitAddress(profile.address);
  checkName("client_id", profile.clientId);
  checkName("username", profile.username);
  if (typeof profile.password !== "string" || profile.password === "") {
    throw invalidConfiguration("password is missing");
  }
  const security = profile.security ?? "aes-only";
  if (!["aes-only", "tls", "plaintext"].includes(security)) {
    throw invalidConfiguration('security must be "aes-only", "tls" or "plaintext"');
  }
  if (security === "aes-only") {
    decodePins("pins", profile.pins);
  } else if (profile.pins?.length) {
    // Whoever wrote one down believes that it is checked.
    throw invalidConfiguration('pins applies only to security = "aes-only"');
  }
  if (security !== "tls" && [profile.caFile, profile.serverName].some(Boolean)) {
    throw invalidConfiguration('ca_file and server_name apply only to security = "tls"');
  }
}

export function readSmallFile(path: string, maxBytes = MAX_SETTINGS_BYTES): Buffer {
  const content = Buffer.alloc(maxBytes + 1);
  let size = 0;
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    for (let count = 1; count > 0 && size < content.length; size += count) {
      count = readSync(file, content, size, content.length - size, null);
    }
  } catch (error) {
    throw invalidConfiguration(`cannot read ${path}: ${(error as Error).message}`);
  } finally {
    if (file !== undefined) closeSync(file);
  }
  if (size > maxBytes) throw invalidConfiguration(`${path} is larger than ${maxBytes} bytes`);
  return content.subarray(0, size);
}

function parseProfile(content: Buffer): Profile {
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(content);
  } catch {
    throw invalidConfiguration("not UTF-8 text; save it as UTF-8");
  }
  const values = parseFlatToml(text);
  const members: Record<string, unknown> = {};
  for (const [key, value] of values) {
    const member = PROFILE_KEYS.get(key);
    if (!member) throw invalidConfiguration(`unknown key ${JSON.stringify(key)}`);
    if (Array.isArray(value) !== (key === "pins")) {
      throw invalidConfiguration(
        `${key} must be ${key === "pins" ? "an array of strings" : "a string"}`,
      );
    }
    if (value === "") throw invalidConfiguration(`${key} must not be empty`);
    members[member] = value;
  }
  for (const key of ["address", "client_id", "username", "password"]) {
    if (!values.has(key)) throw invalidConfiguration(`${key} is missing`);
  }
  // Keeps the password out of console.log.
  Object.defineProperty(members, Symbol.for("nodejs.util.inspect.custom"), {
    value: () => ({ ...members, password: "<hidden>" }),
  });
  return members as unknown as Profile;
}

/** Reads a profile file. A relative `ca_file` starts at its folder. */
export function loadProfile(path: string): Profile {
  const content = readSmallFile(path);
  try {
    const profile = parseProfile(content);
    if (profile.caFile !== undefined) profile.caFile = resolve(dirname(path), profile.caFile);
    checkProfile(profile);
    return profile;
  } catch (error) {
    if (!(error instanceof ConfigurationError)) throw error;
    throw invalidConfiguration(`${path}: ${error.message}`);
  }
}

function loadServiceKey(path: string): KeyObject {
  const pem = readSmallFile(path);
  try {
    const key = createPrivateKey(pem);
    if (key.asymmetricKeyType === "ed25519") return key;
  } catch {
    // Reported below, in words that say what is wanted.
  }
  throw invalidConfiguration(`${path} is not an unencrypted Ed25519 private key in PKCS#8 PEM`);
}

/** Reads PSSP_MANAGEMENT_*. Several pins are separated by commas. */
export function managementSettingsFromEnvironment(
  environment: Record<string, string | undefined> = process.env,
): ManagementSettings {
  const text = (suffix: string, fallback = ""): string => {
    const value = (environment[`PSSP_MANAGEMENT_${suffix}`] ?? "").trim() || fallback;
    if (!value) throw invalidConfiguration(`PSSP_MANAGEMENT_${suffix} is not set`);
    return value;
  };
  const number = (suffix: string, fallback: number, most: number): number => {
    const digits = /^[0-9]+$/.exec(text(suffix, String(fallback)));
    return checkWholeNumber(`PSSP_MANAGEMENT_${suffix}`, Number(digits?.[0]), most);
  };
  const pins = text("BROKER_PUBLIC_KEY").split(/\s*,\s*/);
  decodePins("PSSP_MANAGEMENT_BROKER_PUBLIC_KEY", pins);
  return {
    host: text("HOST", "127.0.0.1").replace(/^\[(.*)\]$/, "$1"),
    port: number("PORT", 6690, 65_535),
    serviceId: text("SERVICE_ID"),
    privateKey: loadServiceKey(text("PRIVATE_KEY_FILE")),
    pins,
    timeoutMs: number("TIMEOUT_MS", DEFAULT_TIMEOUT_MS, 3_600_000),
  };
}
