// The certificates that a TLS connection trusts.
import { existsSync } from "node:fs";

import { readSmallFile } from "./settings";

const MAX_ROOTS_BYTES = 4 * 2 ** 20;
// Debian and Alpine; Fedora and RHEL; openSUSE; macOS and the BSDs.
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

function isPresent(path?: string): path is string {
  return path !== undefined && existsSync(path);
}

function readPem(path: string): Buffer {
  return Buffer.from(readSmallFile(path, MAX_ROOTS_BYTES));
}

/**
 * Those of `caFile`, or else the system's, as the C++ and Python clients have them. Node by itself
 * would trust a list that it was built with, which lacks an authority that the machine was given.
 * Undefined leaves it at that list, on a system that has no bundle.
 */
export function readRoots(caFile?: string): Buffer[] | undefined {
  if (caFile) return [readPem(caFile)];
  const bundle = [process.env.SSL_CERT_FILE, ...SYSTEM_BUNDLES].find(isPresent);
  if (bundle === undefined) return undefined;
  // Node leaves these out once it is given roots.
  return [bundle, process.env.NODE_EXTRA_CA_CERTS].filter(isPresent).map(readPem);
}
