// Signs in, and joins the feed to the cards.
/* global document, location, sessionStorage, setInterval */
import { Card } from "./card.mjs";
import { Feed } from "./feed.mjs";

const LEVEL_INTERVAL_MS = 150;

const byId = (id) => document.getElementById(id);
const cards = new Map();
const cardsByPresenceTopic = new Map();

function showSummary() {
  const online = [...cards.values()].filter((card) => card.online).length;
  byId("summary").textContent = cards.size > 0 ? `${online} of ${cards.size} online` : "";
}

/** Cards that stay are not touched, so that a renewal does not disturb someone who is typing. */
function showDevices(devices, feed) {
  const ids = new Set(devices.map((device) => device.id));
  for (const [id, card] of cards) {
    if (ids.has(id)) continue;
    card.element.remove();
    cards.delete(id);
  }
  cardsByPresenceTopic.clear();
  for (const device of devices) {
    if (!cards.has(device.id)) {
      cards.set(device.id, new Card(device, feed));
      byId("devices").append(cards.get(device.id).element);
    }
    cardsByPresenceTopic.set(`$presence/${device.pssp_client_id}`, cards.get(device.id));
  }
  byId("empty").hidden = devices.length > 0;
  showSummary();
}

function showMessage(packet) {
  if (cardsByPresenceTopic.has(packet.topic)) {
    cardsByPresenceTopic.get(packet.topic).receivePresence(packet);
    showSummary();
  } else {
    const [id, subject] = packet.topic.split("/").slice(3);
    cards.get(id)?.receive(subject, packet);
  }
}

function showConnection(label, tone, problem) {
  byId("connection").textContent = label;
  byId("connection").className = `badge when-signed-in ${tone}`;
  byId("notice").textContent = problem ? `Not up to date: ${problem}.` : "";
  byId("devices").classList.toggle("stale", Boolean(problem));
}

function showSignIn(problem) {
  sessionStorage.removeItem("token");
  showDevices([]);
  document.body.classList.remove("signed-in");
  byId("sign-in").hidden = false;
  byId("sign-in-problem").textContent = problem;
  byId("token").focus();
}

function signIn(token) {
  sessionStorage.setItem("token", token);
  document.body.classList.add("signed-in");
  byId("sign-in").hidden = byId("empty").hidden = true;
  showConnection("Connecting", "");

  const feed = new Feed(token);
  const on = (type, handle) => feed.addEventListener(type, (event) => handle(event.detail));
  on("devices", (devices) => showDevices(devices, feed));
  on("message", showMessage);
  on("live", () => showConnection("Live", "good"));
  on("interrupted", (reason) => showConnection("Reconnecting", "warning", reason));
  on("signed-out", () => showSignIn("That token is not valid."));
  feed.run();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  event.target.reset();
  if (/^[!-~]{1,4096}$/.test(token)) signIn(token);
  else showSignIn("That token is not valid.");
});
byId("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
setInterval(() => cards.forEach((card) => card.drawLevel()), LEVEL_INTERVAL_MS);

if (sessionStorage.getItem("token")) signIn(sessionStorage.getItem("token"));
else showSignIn("");
