// One device on the page. Whatever it or its owner wrote goes in through textContent, never as HTML.
/* global TextDecoder, clearTimeout, crypto, document, setTimeout */

const MAX_TEXT_BYTES = 4096;
const MAX_STATE_ROWS = 20;
const REPLY_SECONDS = 10;
const SILENCE_DB = -60;
const LEVEL_BARS = 60;

function textOf(payload) {
  const text = new TextDecoder().decode(payload.subarray(0, MAX_TEXT_BYTES));
  return payload.length > MAX_TEXT_BYTES ? `${text}…` : text;
}

/** The members of a JSON object, and none for anything else. */
function membersOf(text) {
  try {
    return text.trimStart().startsWith("{") ? JSON.parse(text) : {};
  } catch {
    return {};
  }
}

function textElement(tag, value) {
  const element = document.createElement(tag);
  element.textContent = typeof value === "string" ? value : JSON.stringify(value);
  return element;
}

export class Card {
  element = document.querySelector("#card").content.firstElementChild.cloneNode(true);
  online = false;
  #topics;
  #feed;
  #levels = new Array(LEVEL_BARS).fill(undefined);
  #loudest;
  #call;

  constructor(device, feed) {
    this.#topics = `/api/devices/${device.id}`;
    this.#feed = feed;
    this.#part(".name").textContent = this.#part(".name").title = device.name || "Unnamed recorder";
    this.#part(".id").textContent = device.id;
    this.#part(".presence").textContent = "Never seen";
    this.#showState("");

    for (const button of this.element.querySelectorAll("button[value]")) {
      button.addEventListener("click", () => this.#send(button.value));
    }
    this.#part("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send(this.#part("input").value);
      event.target.reset();
    });
  }

  /** `subject` is the last level of the topic. */
  receive(subject, { payload, properties }) {
    const text = textOf(payload);
    if (subject === "heartbeat") this.#showState(text);
    else if (subject === "level") this.#noteLevel(Number.parseFloat(text));
    else if (subject === "replies") this.#takeReply(text, properties);
  }

  receivePresence({ payload }) {
    this.online = membersOf(textOf(payload)).online === true;
    this.#part(".presence").textContent = this.online ? "Online" : "Offline";
    this.#part(".presence").classList.toggle("good", this.online);
  }

  /** Adds a bar for the loudest level since the last call, so drawing does not depend on a device's rate. */
  drawLevel() {
    this.#levels = [...this.#levels.slice(1), this.#loudest];
    this.#loudest = undefined;
    const bars = this.#levels.map((level = SILENCE_DB, index) => {
      const height = Math.max(1, 54 * (1 - level / SILENCE_DB));
      return `M${5 * index + 2.5} ${30 - height / 2}v${height}`;
    });
    this.#part(".level path").setAttribute("d", bars.join(""));
    const latest = this.#levels.slice(-10).findLast((level) => level !== undefined);
    this.#part(".decibels").textContent =
      latest === undefined ? "no signal" : `${Math.round(latest)} dB`;
  }

  #noteLevel(level) {
    if (!Number.isNaN(level))
      this.#loudest = Math.min(0, Math.max(level, this.#loudest ?? SILENCE_DB));
  }

  #showState(text) {
    const rows = Object.entries(membersOf(text))
      .slice(0, MAX_STATE_ROWS)
      .flatMap(([name, value]) => [textElement("dt", name), textElement("dd", value)]);
    if (rows.length === 0) rows.push(textElement("dd", text || "Nothing reported yet"));
    this.#part(".state").replaceChildren(...rows);
    this.#part(".state").classList.toggle("quiet", text === "");
  }

  /** Makes a call, as docs/calls.md describes. A newer one takes the place of one that still waits. */
  async #send(command) {
    clearTimeout(this.#call?.timer);
    const late = () => this.#finishCall(`No reply in ${REPLY_SECONDS} seconds`, true);
    const call = {
      correlation: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      timer: setTimeout(late, 1000 * REPLY_SECONDS),
    };
    this.#call = call;
    this.#part(".command").textContent = command;
    this.#showReply("Waiting for the reply…", false);
    try {
      await this.#feed.publish(`${this.#topics}/commands`, command, {
        responseTopic: `${this.#topics}/replies`,
        correlationData: call.correlation,
        // A device that returns tomorrow must not obey what its owner has given up on.
        messageExpiryInterval: REPLY_SECONDS,
      });
    } catch (error) {
      if (this.#call === call) this.#finishCall(`Not confirmed: ${error.message}`, true);
    }
  }

  #takeReply(text, { correlationData, userProperties } = {}) {
    if (!correlationData || textOf(correlationData) !== this.#call?.correlation) return;
    const failure = userProperties?.["call-error"];
    if (failure === undefined) this.#finishCall(text || "Done", false);
    else this.#finishCall(`Failed: ${failure}`, true);
  }

  #finishCall(text, hasFailed) {
    clearTimeout(this.#call.timer);
    this.#call = undefined;
    this.#showReply(text, hasFailed);
  }

  #showReply(text, hasFailed) {
    this.#part(".reply").textContent = text;
    this.#part(".reply").classList.toggle("problem", hasFailed);
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
