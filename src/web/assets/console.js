// Keeps a page current. The node draws every page; this only fetches it again when the node says that it may have changed.

/** Fetching takes no more than one part in this many of the time. */
const SHARE = 10;
const RETRY_MS = 3000;
/** The node ticks every 5 s at the latest, so a connection that is silent for this long is dead. */
const SILENCE_MS = 15_000;
const FETCH_MS = 60_000;
/** Each look at a job's output may cross a paid link, so the pause doubles while the job prints nothing. */
const LOG_PAUSE_MS = { least: 1000, most: 8000 };
/** For so long, buttons that have just come to a place take no press. */
const SETTLE_MS = 700;
/** A page shows no more of a job's output than its end. */
const LOG_CHARS = 1 << 20;
// eslint-disable-next-line no-control-regex -- these set a terminal's colours, cursor and title
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-~])/g;

/**
 * Much as a terminal would show it, where a progress bar draws over itself.
 * @param {string} output
 */
function asShown(output) {
  const lines = output.replace(ESCAPES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast((part) => part) ?? "").join("\n");
}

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

/** @type {WeakMap<Element, string>} */
const places = new WeakMap();

/** A press that was meant for one question must not answer the one that has taken its place. */
function settleAnswers() {
  for (const answers of document.querySelectorAll(".answers")) {
    const place = answers instanceof HTMLElement ? `${answers.offsetLeft} ${answers.offsetTop}` : "";
    if (places.get(answers) !== place) answers.animate({ pointerEvents: ["none", "none"], opacity: [0.3, 1] }, SETTLE_MS);
    places.set(answers, place);
  }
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
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_MS) });
      if (answer.redirected || [403, 404].includes(answer.status)) return location.reload();
      if (answer.ok) update(document.body, new DOMParser().parseFromString(await answer.text(), "text/html").body);
      showLive(answer.ok);
      settleAnswers();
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
/** @type {ReturnType<typeof setTimeout> | undefined} */
let redial;

/** @param {number} ms */
function listenAgainIn(ms) {
  clearTimeout(redial);
  redial = setTimeout(() => {
    if (ticks?.readyState !== EventSource.CLOSED) showLive(false);
    listen();
  }, ms);
}

/** A browser allows a host only a few connections, so a hidden tab gives its own up. */
function listen() {
  ticks?.close();
  clearTimeout(redial);
  if (document.hidden) return;
  ticks = new EventSource("/live");
  listenAgainIn(SILENCE_MS);
  ticks.onmessage = () => {
    listenAgainIn(SILENCE_MS);
    void refresh();
  };
  ticks.onerror = () => {
    ticks?.close();
    listenAgainIn(RETRY_MS);
    void refresh();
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
  let [offset, text, isCut, rest] = [0, "", false, LOG_PAUSE_MS.least];
  /** @param {string} words */
  const tell = (words) => note && Object.assign(note, { textContent: words, hidden: !words });
  while (pane.isConnected) {
    while (document.hidden) await pause(LOG_PAUSE_MS.least);
    const wasRunning = pane.hasAttribute("data-running");
    const place = offset === 0 ? `last=${LOG_CHARS}` : `offset=${offset}`;
    const answer = await fetch(`${pane.getAttribute("data-log")}&${place}`).catch(() => undefined);
    const piece = answer?.ok ? await answer.arrayBuffer().catch(() => undefined) : undefined;
    if (!piece) {
      tell("The node that has the output is out of reach. It shows when that node is back.");
      await pause(RETRY_MS);
    } else if (piece.byteLength > 0) {
      const wasAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
      const start = Number(answer?.headers.get("Outstation-Offset"));
      text = (text + decoder.decode(piece, { stream: true })).slice(-LOG_CHARS);
      isCut ||= start > offset || text.length === LOG_CHARS;
      offset = start + piece.byteLength;
      rest = LOG_PAUSE_MS.least;
      const [shown, fresh] = [pane.textContent ?? "", asShown(text)];
      // What is selected stays so.
      if (fresh.startsWith(shown)) pane.append(fresh.slice(shown.length));
      else pane.textContent = fresh;
      if (wasAtEnd) pane.scrollTop = pane.scrollHeight;
      tell(isCut ? "This is the end of the output. The command “outstation logs” prints all of it." : "");
    } else {
      if (offset === 0) tell(wasRunning ? "It has printed nothing yet." : "It printed nothing.");
      else if (!isCut) tell("");
      if (!wasRunning) return;
      for (let ms = 0; ms < rest && pane.hasAttribute("data-running"); ms += LOG_PAUSE_MS.least) await pause(LOG_PAUSE_MS.least);
      rest = Math.min(2 * rest, LOG_PAUSE_MS.most);
    }
  }
}

/**
 * Paging and filtering come back to their part of a long page.
 * @param {Element} control
 * @param {string} url
 */
function keepingPlace(control, url) {
  const section = control.closest("section[id]");
  return section && scrollY > 0 ? Object.assign(new URL(url), { hash: section.id }).href : url;
}

addEventListener("click", ({ target }) => {
  const link = target instanceof Element ? target.closest(".pager a, .chips a, .grid th a") : null;
  if (link instanceof HTMLAnchorElement) link.href = keepingPlace(link, link.href);
});

/** @type {WeakSet<EventTarget>} */
let submitted = new WeakSet();

addEventListener("submit", (event) => {
  const [form, question] = [event.target, event.submitter?.dataset["confirm"]];
  if (!(form instanceof HTMLFormElement)) return;
  if (form.method !== "post") return void (form.action = keepingPlace(form, form.action));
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
settleAnswers();
followLogs();
