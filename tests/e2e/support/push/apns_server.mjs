// Stands in for APNs on loopback: it checks each request as Apple documents, and answers as it is told to.
// Usage: node apns_server.mjs SETTINGS_JSON
// Commands come as JSON lines on standard input and events leave on standard output; see apns.py.
import { createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http2";
import { createInterface } from "node:readline";
import { createServer as createTlsServer } from "node:tls";

const settings = JSON.parse(process.argv[2]);
const providerKey = createPublicKey(settings.providerPublicKey);
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

const scripts = new Map(); // Device token to the answers that it has coming.
const held = new Map(); // Device token to the function that answers its open request.
const verified = new Map(); // JWT to its time of issue.
const sessions = new Map();
let sessionCount = 0;

const emit = (event) => process.stdout.write(JSON.stringify(event) + "\n");
const decode = (part) => JSON.parse(Buffer.from(part, "base64url"));

function issuedAt(jwt) {
  if (!verified.has(jwt) && /^[\w-]+\.[\w-]+\.[\w-]{86}$/.test(jwt)) {
    const [header, claims, signature] = jwt.split(".");
    const key = { key: providerKey, dsaEncoding: "ieee-p1363" };
    const signed = verify("sha256", Buffer.from(`${header}.${claims}`), key, Buffer.from(signature, "base64url"));
    const { alg, kid, iss, iat } = signed ? { ...decode(header), ...decode(claims) } : {};
    if (alg === "ES256" && kid === settings.keyId && iss === settings.teamId) verified.set(jwt, iat);
  }
  return verified.get(jwt);
}

function refusal(headers, body) {
  const refuse = (status, reason) => ({ status, reason });
  if (headers[":method"] !== "POST") return refuse(405, "MethodNotAllowed");
  if (!/^\/3\/device\/([0-9a-f]{2})+$/.test(headers[":path"])) return refuse(404, "BadPath");
  if (!headers.authorization?.startsWith("bearer ")) return refuse(403, "MissingProviderToken");
  const iat = issuedAt(headers.authorization.slice("bearer ".length));
  if (!Number.isInteger(iat)) return refuse(403, "InvalidProviderToken");
  if (Math.abs(Date.now() / 1000 - iat) > 3600) return refuse(403, "ExpiredProviderToken");
  if (headers["apns-topic"] !== settings.topic) return refuse(400, "BadTopic");
  if (!UUID.test(headers["apns-id"])) return refuse(400, "BadMessageId");
  if (!/^\d{1,10}$/.test(headers["apns-expiration"])) return refuse(400, "BadExpirationDate");
  if (!body) return refuse(400, "PayloadEmpty");
  const type = JSON.parse(body).aps.alert ? "alert" : "background";
  if (headers["apns-push-type"] !== type) return refuse(400, "InvalidPushType");
  if (headers["apns-priority"] !== (type === "alert" ? "10" : "5")) return refuse(400, "BadPriority");
  return undefined;
}

function respond(stream, id, { status = 200, reason, timestamp, retryAfter, goaway }) {
  if (stream.destroyed) return;
  if (goaway) stream.session.goaway(0, stream.id, Buffer.from('{"reason":"Shutdown"}'));
  stream.respond({ ":status": status, "apns-id": id, ...(retryAfter && { "retry-after": retryAfter }) });
  stream.end(reason && JSON.stringify({ reason, timestamp }));
}

function handle(stream, headers, body) {
  const session = stream.session;
  const state = sessions.get(session);
  if (!state) return;
  const token = headers[":path"].split("/").pop();
  const refused = refusal(headers, body);
  if (!refused && !state.authenticated) {
    state.authenticated = true;
    session.settings({ maxConcurrentStreams: 1000 });
  }
  const answer = refused ?? scripts.get(token)?.shift() ?? {};
  const detail = settings.brief ? {} : { headers, body };
  emit({ token, at: Date.now(), connection: state.number, stream: stream.id, refused: refused?.reason, ...detail });
  if (answer.hold) {
    held.set(token, (later) => respond(stream, headers["apns-id"], later));
  } else if (answer.drop) {
    session.destroy();
  } else {
    respond(stream, headers["apns-id"], answer);
  }
}

const server = createServer({
  settings: { maxConcurrentStreams: 1 }, // Until a JWT has been accepted.
});
server.on("session", (session) => {
  sessions.set(session, { number: ++sessionCount, authenticated: false });
  session.on("close", () => sessions.delete(session));
  session.on("error", () => {});
});
server.on("stream", (stream, headers) => {
  let body = "";
  stream.on("data", (chunk) => (body += chunk));
  stream.on("end", () => handle(stream, headers, body));
  stream.on("error", () => {});
});

// As across a real network, a client can send its first requests before it has heard the limit on streams.
const ROUND_TRIP_MS = 20;
const tls = createTlsServer({
  cert: readFileSync(settings.certificateFile),
  key: readFileSync(settings.privateKeyFile),
  ALPNProtocols: ["h2"],
});
tls.on("secureConnection", (socket) => {
  socket.on("error", () => {});
  setTimeout(() => socket.destroyed || server.emit("connection", socket), ROUND_TRIP_MS);
});
tls.listen(0, "127.0.0.1", () => emit({ port: tls.address().port }));

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { token, answers, release } = JSON.parse(line);
    if (answers) scripts.set(token, answers);
    if (release) held.get(token)(release);
    emit({ done: true });
  })
  .on("close", () => process.exit(0));
