// Keeps a page current. The node draws every page; this only fetches it again when the node says that it may have changed.

/** Fetching takes no more than one part in this many of the time. */
const SHARE = 10;
const RETRY_MS = 3000;
const LOG_PAUSE_MS = 1000;
/** A page shows no more of a job's output than its end. */
const LOG_CHARS = 1 << 20;
// eslint-disable-next-line no-control-regex -- these are a terminal's colours
const COLOURS = /\x1b\[[\d;]*[A-Za-z]/g;

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName}#${node instanceof Element ? node.getAttribute("id") : ""}`;

/**
 * Makes `shown` like `fresh` in place, so that focus, scrolling and what has been typed all stay.
 * @param {Node} shown
 * @param {Node} fresh
 */
function update(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.isEqualNode(fresh)) return;
  if (fresh.hasAttribute("data-own")) {
    shown.toggleAttribute("data-running", fresh.hasAttribute("data-running"));
    return;
  }
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);

  const spare = Map.groupBy(shown.childNodes, keyOf);
  const pairs = Array.from(fresh.childNodes, (child) => ({ child, kept: spare.get(keyOf(child))?.shift() }));
  for (const left of spare.values()) left.forEach((node) => node.remove());
  pairs.forEach(({ child, kept }, index) => {
    if (kept) update(kept, child);
    if (shown.childNodes[index] !== kept || !kept) shown.insertBefore(kept ?? child, shown.childNodes[index] ?? null);
  });
}

/** @param {boolean} isLive */
function showLive(isLive) {
  document.getElementById("offline")?.toggleAttribute("hidden", isLive);
}

let isStale = false;
let isFetching = false;

async function refresh() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    const began = performance.now();
    try {
      const answer = await fetch(location.href);
      if (answer.redirected || [403, 404].includes(answer.status)) return location.reload();
      if (answer.ok) update(document.body, new DOMParser().parseFromString(await answer.text(), "text/html").body);
      showLive(answer.ok);
      followLogs();
    } catch {
      showLive(false);
    }
    await pause(Math.min((performance.now() - began) * SHARE, RETRY_MS));
  }
  isFetching = false;
}

/** @type {EventSource | undefined} */
let ticks;

/** A browser allows a host only a few connections, so a hidden tab gives its own up. */
function listen() {
  ticks?.close();
  if (document.hidden) return;
  const source = (ticks = new EventSource("/live"));
  source.onmessage = refresh;
  source.onerror = async () => {
    source.close();
    await refresh();
    await pause(RETRY_MS);
    if (ticks === source) listen();
  };
}

/** @type {WeakSet<Element>} */
const followed = new WeakSet();

function followLogs() {
  const pane = document.querySelector("[data-log]");
  if (pane && !followed.has(pane)) {
    followed.add(pane);
    void follow(pane);
  }
}

/** @param {Element} pane */
async function follow(pane) {
  const [decoder, note] = [new TextDecoder(), document.getElementById("log-note")];
  let [offset, text] = [0, ""];
  /** @param {string} words */
  const tell = (words) => note && Object.assign(note, { textContent: words, hidden: !words });
  while (pane.isConnected) {
    const wasRunning = pane.hasAttribute("data-running");
    const answer = await fetch(`${pane.getAttribute("data-log")}&offset=${offset}`).catch(() => undefined);
    const piece = answer?.ok ? await answer.arrayBuffer().catch(() => undefined) : undefined;
    if (!piece) {
      tell("The node that has the output is out of reach. It shows when that node is back.");
      await pause(RETRY_MS);
    } else if (piece.byteLength > 0) {
      const wasAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
      offset += piece.byteLength;
      text = (text + decoder.decode(piece, { stream: true })).slice(-LOG_CHARS);
      pane.textContent = text.replace(COLOURS, "");
      if (wasAtEnd) pane.scrollTop = pane.scrollHeight;
      tell(text.length === LOG_CHARS ? "This is the end of the output. The command “outstation logs” prints all of it." : "");
    } else {
      if (offset === 0) tell(wasRunning ? "It has printed nothing yet." : "It printed nothing.");
      if (!wasRunning) return;
      await pause(LOG_PAUSE_MS);
    }
  }
}

/** @type {WeakSet<EventTarget>} */
let submitted = new WeakSet();

addEventListener("submit", (event) => {
  const [form, question] = [event.target, event.submitter?.dataset["confirm"]];
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  // A double click must not start two runs.
  if (submitted.has(form) || (question && !confirm(question))) event.preventDefault();
  else submitted.add(form);
});
addEventListener("pageshow", () => (submitted = new WeakSet()));

addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// What has just been done is confirmed for a while, and not again when the page is loaded anew.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  setTimeout(() => history.replaceState(null, "", address), 5000);
}

if (!document.querySelector("[data-still]")) {
  document.addEventListener("visibilitychange", listen);
  listen();
}
followLogs();
