// One side of a NIP-AB pairing, with nostr-tools for the relay protocol, events, signatures and NIP-44, and
// Node for ECDH and HKDF. It approves by itself, and reports each step as a line of JSON.
// Usage: node peer.js source RELAY_URL PAYLOAD_TYPE PAYLOAD | node peer.js target URI
import assert from "node:assert/strict";
import { createECDH, hkdfSync, randomBytes, webcrypto } from "node:crypto";
import { finalizeEvent, generateSecretKey, getPublicKey, nip44 } from "nostr-tools";
import { Relay, useWebSocketImplementation } from "nostr-tools/relay";
import WebSocket from "ws";

globalThis.crypto ??= webcrypto; // Node 18 has no such global.
useWebSocketImplementation(WebSocket);

const KIND = 24134;
const privateKey = generateSecretKey();
const publicKey = getPublicKey(privateKey);

const bytes = (hex) => Buffer.from(hex, "hex");
const report = (step) => console.log(JSON.stringify(step));
const derive = (salt, input, label) => Buffer.from(hkdfSync("sha256", input, salt, label, 32));
const sessionId = (secret) => derive(Buffer.alloc(0), secret, "nostr-pair-session-id");

function agree(secret, source, target) {
  const ecdh = createECDH("secp256k1");
  ecdh.setPrivateKey(privateKey);
  const shared = ecdh.computeSecret(bytes("02" + (source === publicKey ? target : source)));
  const sasInput = derive(secret, shared, "nostr-pair-sas-v1");
  report({ code: String(sasInput.readUInt32BE(0) % 1e6).padStart(6, "0") });
  const transcript = Buffer.concat([sessionId(secret), bytes(source), bytes(target), sasInput]);
  return derive(secret, transcript, "nostr-pair-transcript-v1").toString("hex");
}

async function connect(url) {
  const relay = await Relay.connect(url);
  const inbox = [];
  let wake = () => {};
  const onevent = (event) => {
    inbox.push(event);
    wake();
  };
  await new Promise((oneose) => relay.subscribe([{ kinds: [KIND], "#p": [publicKey] }], { onevent, oneose }));
  return {
    send(peer, message) {
      const content = nip44.encrypt(JSON.stringify(message), nip44.getConversationKey(privateKey, peer));
      const created_at = Math.floor(Date.now() / 1000);
      return relay.publish(finalizeEvent({ kind: KIND, created_at, tags: [["p", peer]], content }, privateKey));
    },
    async receive(type) {
      if (inbox.length === 0) await new Promise((resolve) => (wake = resolve));
      const { pubkey, content } = inbox.shift();
      const message = JSON.parse(nip44.decrypt(content, nip44.getConversationKey(privateKey, pubkey)));
      assert.equal(message.type, type);
      return { ...message, pubkey };
    },
  };
}

async function source(url, payload_type, payload) {
  const secret = randomBytes(32);
  const relay = await connect(url);
  report({ uri: `nostrpair://${publicKey}?secret=${secret.toString("hex")}&relay=${encodeURIComponent(url)}&v=1` });
  const offer = await relay.receive("offer");
  assert.equal(offer.session_id, sessionId(secret).toString("hex"));
  assert.equal(offer.version, 1);
  await relay.send(offer.pubkey, { type: "sas-confirm", transcript_hash: agree(secret, publicKey, offer.pubkey) });
  await relay.send(offer.pubkey, { type: "payload", payload_type, payload });
  report({ success: (await relay.receive("complete")).success });
}

async function target(uri) {
  const { host: peer, searchParams } = new URL(uri);
  const secret = bytes(searchParams.get("secret"));
  const relay = await connect(searchParams.get("relay"));
  await relay.send(peer, { type: "offer", session_id: sessionId(secret).toString("hex"), version: 1 });
  const transcriptHash = agree(secret, peer, publicKey);
  assert.equal((await relay.receive("sas-confirm")).transcript_hash, transcriptHash);
  const { payload_type, payload } = await relay.receive("payload");
  await relay.send(peer, { type: "complete", success: true });
  report({ payload_type, payload });
}

const [role, ...rest] = process.argv.slice(2);
await { source, target }[role](...rest);
process.exit(0);
