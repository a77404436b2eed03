// Who is calling. A real service puts its own sessions or OAuth behind `Authenticate`.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

/** Returns the user that an Authorization header proves, if any. */
export type Authenticate = (authorization: string | undefined) => string | undefined;

export function sha256(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}

function readUsers(path: string): object {
  const text = readFileSync(path, "utf8").replace(/^\uFEFF/, "");
  try {
    const users: unknown = JSON.parse(text);
    if (typeof users === "object" && users !== null && !Array.isArray(users)) return users;
  } catch {
    // Reported below, without the parser's quotation of the file.
  }
  throw new Error(`${path} must be a JSON object of user names and token hashes`);
}

/** Reads `{"user": "SHA-256 of the user's bearer token, in hex"}`. */
export function bearerTokensFromFile(path: string): Authenticate {
  const userByHash = new Map<string, string>();
  for (const [user, hash] of Object.entries(readUsers(path))) {
    const name = JSON.stringify(user);
    if (typeof hash !== "string" || !/^[0-9a-f]{64}$/i.test(hash)) {
      throw new Error(`${path}: ${name} needs a SHA-256 hash in hex`);
    }
    if (userByHash.has(hash.toLowerCase())) throw new Error(`${path}: ${name} repeats a token`);
    userByHash.set(hash.toLowerCase(), user);
  }
  return (authorization) => {
    const token = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
    return token === undefined ? undefined : userByHash.get(sha256(token));
  };
}
